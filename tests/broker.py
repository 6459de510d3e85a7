"""Real Apache Kafka for tests and benchmarks. `python -m tests.broker` runs one until it is stopped."""

import base64
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.support import free_port, unavailable, wait_for

# 4.3.0 to 4.4.0 drop the end-of-transaction markers of a partition with no leader: see docs/guarantees.md.
KAFKA_VERSION = "4.1.1"
IMAGE = f"apache/kafka:{KAFKA_VERSION}"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "streamer-tests"
POM = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>streamer</groupId><artifactId>test-broker</artifactId><version>1</version><dependencies>
<dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
<version>{KAFKA_VERSION}</version></dependency>
<dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId>
<version>1.7.36</version></dependency>
</dependencies></project>"""
LIGHT_JVM = ("-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")

# Kafka's defaults, but for its internal topics, which are small here, and its waits before it lets
# a group form or a session be short.
PROPERTIES = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 500,
    "log.cleaner.dedupe.buffer.size": 32 << 20,
}


def replication(nodes):
    return {
        "default.replication.factor": nodes,
        "min.insync.replicas": nodes // 2 + 1,
        "offsets.topic.replication.factor": nodes,
        "transaction.state.log.replication.factor": nodes,
        "transaction.state.log.min.isr": nodes // 2 + 1,
    }


@contextmanager
def shared_broker():
    """The address of a broker that tests share, and so must not disturb."""
    if address := os.environ.get("STREAMER_TEST_BOOTSTRAP"):
        yield address
    elif docker_answers():
        with container() as address:
            yield address
    else:
        with Cluster() as cluster:
            yield cluster.bootstrap


def docker_answers():
    import docker

    with suppress(docker.errors.DockerException):
        return docker.from_env(timeout=5).ping()
    return False


@contextmanager
def container():
    """testcontainers' own KafkaContainer is written for another image, and sets up no transaction log."""
    from testcontainers.core.container import DockerContainer

    port = free_port()
    properties = PROPERTIES | replication(1)
    properties |= {
        "node.id": 1,
        "controller.quorum.voters": "1@localhost:9093",
        "listeners": "PLAINTEXT://:9092,INTERNAL://:9094,CONTROLLER://:9093",
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port},INTERNAL://localhost:9094",
        "inter.broker.listener.name": "INTERNAL",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
    }
    kafka = DockerContainer(IMAGE)
    # `with_bind_ports` takes no address, and would open the port to the whole network.
    kafka.ports["9092/tcp"] = ("127.0.0.1", port)
    for name, value in properties.items():
        kafka.with_env("KAFKA_" + name.upper().replace(".", "_"), str(value))
    with kafka:
        wait_for(lambda: brokers_at(f"127.0.0.1:{port}"), 120, "Kafka to start")
        yield f"127.0.0.1:{port}"


def brokers_at(bootstrap):
    """The ids of the brokers that serve clients now."""
    admin = AdminClient({"bootstrap.servers": bootstrap, "log_level": 0, "reconnect.backoff.max.ms": 100})
    with suppress(KafkaException):
        return set(admin.list_topics(timeout=1).brokers)
    return set()


def kafka_jars():
    """Apache's jars, fetched by Maven on first use."""
    jars = CACHE / f"kafka-{KAFKA_VERSION}"
    if not shutil.which("java"):
        unavailable("this test needs Apache Kafka: install Java 17 or later, and Maven")
    if not jars.exists():
        if not shutil.which("mvn"):
            unavailable("this test needs Apache Kafka, whose jars Maven fetches: install Maven")
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as project:
            Path(project, "pom.xml").write_text(POM)
            fetch = ["mvn", "--batch-mode", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
            done = subprocess.run(fetch, cwd=project, capture_output=True, text=True)
            if done.returncode:
                unavailable(f"Maven could not fetch Apache Kafka:\n{done.stdout[-2000:]}")
            with suppress(OSError):  # Another test run got there first.
                Path(project, "jars").rename(jars)
    return jars


class Cluster:
    """Brokers on the local JVM, numbered from 1, that a test may kill and start again.

    `listeners` adds to the plain one: {"SECURE": "SASL_SSL"} is then at `address(1, "SECURE")`.
    `plugins` are folders of classes for the brokers to load.
    """

    def __init__(self, size=1, properties=None, listeners=None, format_options=(), jvm=LIGHT_JVM, plugins=()):
        self.nodes = range(1, size + 1)
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"} | (listeners or {})
        self._ports = {(node, listener): free_port() for node in self.nodes for listener in self._protocols}
        self._properties = PROPERTIES | replication(size) | (properties or {})
        self._format_options = format_options
        self._java = ["java", *jvm, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp"]
        self._java.append(os.pathsep.join([f"{kafka_jars()}/*", *map(str, plugins)]))
        self._processes = {}
        self.bootstrap = ",".join(map(self.address, self.nodes))

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="streamer-kafka-"))
        try:
            self._format()
            self.start(*self.nodes)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill(*self._processes)
        shutil.rmtree(self._folder)

    def address(self, node, listener="PLAINTEXT"):
        return f"127.0.0.1:{self._ports[node, listener]}"

    def start(self, *nodes):
        """Return once these brokers serve clients."""
        for node in nodes:
            with (self._folder / f"{node}.log").open("ab") as log:
                command = [*self._java, "kafka.Kafka", self._folder / f"{node}.properties"]
                self._processes[node] = subprocess.Popen(command, stdout=log, stderr=log)
        for node in nodes:
            wait_for(lambda node=node: self._serves(node), 180, f"broker {node} to start")

    def kill(self, *nodes):
        for node in nodes:
            process = self._processes.pop(node)
            process.kill()
            process.wait()

    def _serves(self, node):
        assert self._processes[node].poll() is None, (self._folder / f"{node}.log").read_text()[-4000:]
        return node in brokers_at(self.address(node))

    def _format(self):
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        formatting = []
        for node in self.nodes:
            path = self._folder / f"{node}.properties"
            path.write_text("".join(f"{name}={value}\n" for name, value in self._settings(node).items()))
            command = [*self._java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}"]
            command += ["--config", path, *self._format_options]
            formatting.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT))
        for process in formatting:
            output = process.communicate()[0]
            assert process.returncode == 0, output.decode()

    def _settings(self, node):
        return self._properties | {
            "node.id": node,
            "log.dirs": self._folder / str(node),
            "controller.quorum.voters": ",".join(f"{n}@{self.address(n, 'CONTROLLER')}" for n in self.nodes),
            "listeners": ",".join(f"{name}://{self.address(node, name)}" for name in self._protocols),
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
        }


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), shared_broker() as bootstrap:
        print(f"export STREAMER_TEST_BOOTSTRAP={bootstrap}", flush=True)
        signal.pause()
