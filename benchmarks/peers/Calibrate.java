// The worker's job on Kafka Streams, exactly once, with a textbook square-root filter for each key and target.
// Usage: java Calibrate.java BOOTSTRAP NAME INPUT OUTPUT THREADS COMMIT_MS TARGETS
// A message is one reading, or a list of them, which is answered in one message. A reading has time, x0, x1
// and x2, and its references: y with one target, and y0, y1, ... with several.
import com.fasterxml.jackson.core.*;
import java.io.*;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.util.*;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.*;

public class Calibrate implements FixedKeyProcessor<String, byte[], byte[]> {
    static final int TERMS = 4, WIDTH = TERMS + 1;
    // A filter is the rows of [R | z], then the residual sum of squares, the count and the last reference's time.
    static final int RESIDUAL = TERMS * WIDTH, COUNT = RESIDUAL + 1, LAST_TIME = COUNT + 1, CELLS = LAST_TIME + 1;
    static final JsonFactory JSON = JsonFactory.builder()
        .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER).enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER).build();

    final int targets;
    final double[] state, references, basis = new double[TERMS], work = new double[WIDTH];
    final ByteArrayOutputStream answer = new ByteArrayOutputStream();
    FixedKeyProcessorContext<String, byte[]> context;
    KeyValueStore<String, byte[]> store;
    long time;
    boolean learned;

    Calibrate(int targets) {
        this.targets = targets;
        state = new double[targets * CELLS];
        references = new double[targets];
    }

    public void init(FixedKeyProcessorContext<String, byte[]> context) {
        this.context = context;
        store = context.getStateStore("filters");
    }

    public void process(FixedKeyRecord<String, byte[]> record) {
        byte[] stored = store.get(record.key());
        if (stored == null) Arrays.fill(state, 0);
        else ByteBuffer.wrap(stored).asDoubleBuffer().get(state);
        learned = false;
        answer.reset();
        try (JsonParser in = JSON.createParser(record.value()); JsonGenerator out = JSON.createGenerator(answer)) {
            if (in.nextToken() == JsonToken.START_ARRAY) {
                out.writeStartArray();
                while (in.nextToken() == JsonToken.START_OBJECT) calibrate(record.key(), in, out);
                out.writeEndArray();
            } else calibrate(record.key(), in, out);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        if (learned) {
            ByteBuffer bytes = ByteBuffer.allocate(8 * state.length);
            bytes.asDoubleBuffer().put(state);
            store.put(record.key(), bytes.array());
        }
        context.forward(record.withValue(answer.toByteArray()));
    }

    void calibrate(String key, JsonParser in, JsonGenerator out) throws IOException {
        read(in);
        out.writeStartObject();
        out.writeStringField("key", key);
        out.writeNumberField("time", time);
        if (targets == 1) predict(0, out);
        else {
            out.writeObjectFieldStart("targets");
            for (int target = 0; target < targets; target++) {
                out.writeObjectFieldStart(target == 0 ? "t0" : target == 1 ? "t1" : "t2");
                predict(target, out);
                out.writeEndObject();
            }
            out.writeEndObject();
        }
        out.writeEndObject();
        for (int target = 0; target < targets; target++) if (!Double.isNaN(references[target])) learn(target);
    }

    void read(JsonParser in) throws IOException {
        Arrays.fill(references, Double.NaN);
        basis[0] = 1;
        for (String name; (name = in.nextFieldName()) != null; ) {
            if (in.nextToken() == JsonToken.VALUE_NULL) continue;
            switch (name) {
                case "time" -> time = in.getLongValue();
                case "x0", "x1", "x2" -> basis[1 + name.charAt(1) - '0'] = in.getDoubleValue();
                case "y" -> references[0] = in.getDoubleValue();
                case "y0", "y1", "y2" -> references[name.charAt(1) - '0'] = in.getDoubleValue();
                default -> in.skipChildren();
            }
        }
    }

    // Solving R'u = x gives the mean u'z and the leverage u'u.
    void predict(int target, JsonGenerator out) throws IOException {
        int filter = target * CELLS;
        double count = state[filter + COUNT], mean = 0, leverage = 0;
        for (int i = 0; i < TERMS; i++) {
            double sum = basis[i];
            for (int j = 0; j < i; j++) sum -= state[filter + j * WIDTH + i] * work[j];
            work[i] = sum / state[filter + i * WIDTH + i];
            mean += work[i] * state[filter + i * WIDTH + TERMS];
            leverage += work[i] * work[i];
        }
        boolean ready = count > TERMS + 2;
        double noise = ready ? state[filter + RESIDUAL] / (count - TERMS) : Double.NaN;
        double halfWidth = 1.96 * Math.sqrt(noise * (1 + leverage));
        write(out, "mean", mean);
        write(out, "variance", noise * (1 + leverage));
        write(out, "model_variance", noise * leverage);
        write(out, "lower", mean - halfWidth);
        write(out, "upper", mean + halfWidth);
        write(out, "y", references[target]);
        out.writeNumberField("n", (long) count);
        write(out, "reference_age", count > 0 ? (time - state[filter + LAST_TIME]) / 1000 : Double.NaN);
        out.writeStringField("status", ready ? "ok" : "warming_up");
    }

    static void write(JsonGenerator out, String name, double value) throws IOException {
        if (Double.isFinite(value)) out.writeNumberField(name, value);
        else out.writeNullField(name);
    }

    // One Givens rotation for each term.
    void learn(int target) {
        int filter = target * CELLS;
        System.arraycopy(basis, 0, work, 0, TERMS);
        work[TERMS] = references[target];
        for (int i = 0; i < TERMS; i++) {
            int row = filter + i * WIDTH;
            double length = Math.sqrt(state[row + i] * state[row + i] + work[i] * work[i]);
            if (length == 0) continue;
            double cosine = state[row + i] / length, sine = work[i] / length;
            for (int j = i; j < WIDTH; j++) {
                double kept = state[row + j];
                state[row + j] = cosine * kept + sine * work[j];
                work[j] = cosine * work[j] - sine * kept;
            }
        }
        state[filter + RESIDUAL] += work[TERMS] * work[TERMS];
        state[filter + COUNT]++;
        state[filter + LAST_TIME] = time;
        learned = true;
    }

    public static void main(String[] arguments) throws IOException {
        Properties properties = new Properties();
        properties.put("bootstrap.servers", arguments[0]);
        properties.put("application.id", arguments[1]);
        properties.put("num.stream.threads", arguments[4]);
        properties.put("commit.interval.ms", arguments[5]);
        properties.put("processing.guarantee", "exactly_once_v2");
        properties.put("state.dir", Files.createTempDirectory(java.nio.file.Path.of("."), "state").toString());
        properties.put("statestore.cache.max.bytes", 256 << 20);
        properties.put("producer.compression.type", "lz4");
        properties.put("producer.batch.size", 256 << 10);
        properties.put("consumer.max.poll.records", 10_000);
        int targets = Integer.parseInt(arguments[6]);
        var text = Serdes.String();
        var bytes = Serdes.ByteArray();
        StreamsBuilder builder = new StreamsBuilder();
        builder.addStateStore(
            Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore("filters"), text, bytes).withCachingEnabled());
        builder.stream(arguments[2], org.apache.kafka.streams.kstream.Consumed.with(text, bytes))
            .processValues(() -> new Calibrate(targets), "filters")
            .to(arguments[3], org.apache.kafka.streams.kstream.Produced.with(text, bytes));
        KafkaStreams streams = new KafkaStreams(builder.build(), properties);
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }
}
