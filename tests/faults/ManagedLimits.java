// Imitates what managed clusters let a topic set. The start of a topic's name chooses the provider.
import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.InvalidConfigurationException;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

public class ManagedLimits implements CreateTopicPolicy {
    static final Set<String> SERVERLESS = Set.of(
        "cleanup.policy", "compression.type", "max.message.bytes", "message.timestamp.type", "retention.bytes", "retention.ms");

    public void validate(RequestMetadata request) {
        String topic = request.topic();
        request.configs().forEach((name, value) -> {
            boolean large = name.equals("max.message.bytes") && Long.parseLong(value) > 8_388_608;
            boolean small = name.equals("segment.bytes") && Long.parseLong(value) < 52_428_800;
            if (topic.startsWith("confluent-cloud") && (large || small)
                || topic.startsWith("msk-serverless") && (large || !SERVERLESS.contains(name))
                || topic.startsWith("msk-express") && Set.of("min.insync.replicas", "unclean.leader.election.enable").contains(name))
                throw new PolicyViolationException(name + " cannot be " + value);
            if (topic.startsWith("redpanda") && name.equals("segment.ms") || topic.startsWith("uncompacted") && value.equals("compact"))
                throw new InvalidConfigurationException(name + " cannot be " + value);
        });
    }

    public void configure(Map<String, ?> settings) {}

    public void close() {}
}
