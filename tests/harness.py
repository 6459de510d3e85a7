"""Topics and worker processes, as tests and benchmarks on a real broker need them."""

import json
import os
import signal
import subprocess
import time
import urllib.request
import uuid
from contextlib import suppress
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from tests.support import STREAMER, free_port, wait_for

CLIENTS = ("confluent", "kafka-python")
QUICK = {"log_level": 0, "retry.backoff.ms": 10, "reconnect.backoff.max.ms": 200}


def unique_name(prefix="test"):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def write_config(folder, bootstrap, name, **sections):
    """Write `<name>.toml`, with the input topic `<name>.in`; `kafka={"client": ...}` adds to a section."""
    sections["kafka"] = {"bootstrap_servers": bootstrap, "input_topic": f"{name}.in"} | sections.get(
        "kafka", {}
    )
    sections.setdefault("http", {"port": 0})
    path = Path(folder, f"{name}.toml")
    path.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in {"name": name, **sections}.items()))
    return path


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, default=str)


def admin_client(bootstrap):
    """Keep it in a variable while its futures are pending."""
    return AdminClient({"bootstrap.servers": bootstrap, **QUICK})


def create_topic(bootstrap, topic, partitions=1, config=None):
    admin = admin_client(bootstrap)
    admin.create_topics([NewTopic(topic, partitions, config=config or {})])[topic].result(60)
    wait_for(lambda: partition_count(bootstrap, topic) == partitions, what=f"the topic {topic}")


def topic_config(bootstrap, topic):
    admin, resource = admin_client(bootstrap), ConfigResource("topic", topic)
    return {
        name: each.value for name, each in admin.describe_configs([resource])[resource].result(60).items()
    }


def delete_topics(bootstrap, prefix):
    admin = admin_client(bootstrap)
    if topics := [topic for topic in admin.list_topics(timeout=60).topics if topic.startswith(prefix)]:
        for deletion in admin.delete_topics(topics).values():
            deletion.result(60)


def partition_count(bootstrap, topic):
    """0 for a topic that does not exist."""
    admin = admin_client(bootstrap)
    found = admin.list_topics(timeout=60).topics.get(topic)
    return len(found.partitions) if found else 0


def produce(bootstrap, topic, messages, properties=None):
    """Send each (key, value) or (key, value, partition). A value that is a dict goes as JSON."""
    failures = []
    producer = Producer(
        {"bootstrap.servers": bootstrap, "enable.idempotence": True, "queue.buffering.max.messages": 0}
        | {"delivery.report.only.error": True, "on_delivery": lambda error, _: failures.append(error)}
        | QUICK
        | (properties or {})
    )
    for key, value, *partition in messages:
        producer.produce(topic, json.dumps(value) if isinstance(value, dict) else value, key, *partition)
    assert producer.flush(120) == 0 and not failures, failures


def reader(bootstrap, isolation="read_committed", group=None):
    """A consumer for `assign`, which joins no group and commits nothing."""
    return Consumer(
        {"bootstrap.servers": bootstrap, "group.id": group or unique_name(), "isolation.level": isolation}
        | {"enable.auto.commit": False, "fetch.wait.max.ms": 250, "fetch.queue.backoff.ms": 10}
        | QUICK
    )


def end_offsets(bootstrap, topic):
    """Each partition's true end, past any open transaction."""
    places = [TopicPartition(topic, partition) for partition in range(partition_count(bootstrap, topic))]

    def ends():
        with suppress(KafkaException):  # A new partition is listed a moment before it has a leader.
            return [consumer.get_watermark_offsets(place, timeout=60)[1] for place in places]

    with reader(bootstrap, "read_uncommitted") as consumer:
        return wait_for(ends, what=f"the offsets of {topic}") if places else []


def read_topic(bootstrap, topic, isolation="read_committed", seconds=120):
    """The topic's messages to its present end, by partition and offset. Waits out open transactions."""
    ends = {partition: end for partition, end in enumerate(end_offsets(bootstrap, topic)) if end}
    messages, deadline = [], time.monotonic() + seconds
    with reader(bootstrap, isolation) as consumer:
        unread = [TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in ends]
        consumer.assign(unread)
        while unread:
            assert time.monotonic() < deadline, f"gave up reading {unread}, to end at {ends}"
            messages += (message for message in consumer.consume(10_000, 0.05) if not message.error())
            unread = [place for place in consumer.position(unread) if place.offset < ends[place.partition]]
    return sorted(messages, key=lambda message: (message.partition(), message.offset()))


def read_json(bootstrap, topic):
    return [json.loads(message.value()) for message in read_topic(bootstrap, topic)]


def launch(arguments, log, env, command=STREAMER):
    with log.open("ab") as file:
        return subprocess.Popen([*command, *arguments], stdout=file, stderr=file, env=os.environ | env)


class Worker:
    """`streamer run` in its own process, on its own HTTP port, killed at the end of a `with` block."""

    def __init__(self, config, *arguments, env=None, launch=launch):
        self.port = free_port()
        self._log = Path(config).with_name(unique_name("worker") + ".log")
        self._log.touch()
        env = {"STREAMER_HTTP__PORT": str(self.port)} | (env or {})
        self.process = launch(["run", str(config), *arguments], self._log, env)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def log(self):
        return self._log.read_text()

    def get(self, path):
        """The body at this HTTP path; None unless the worker answers with success."""
        with (
            suppress(OSError),
            urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=10) as page,
        ):
            return page.read().decode()
        return None

    def wait_ready(self, seconds=120):
        def ready():
            assert self.process.poll() is None, self.log
            return self.get("/readyz") is not None

        wait_for(ready, seconds, "the worker to be ready")
        return self

    def wait(self, status=0, seconds=120):
        """Wait for the worker to exit with this status, and return its log."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        assert self.process.returncode == status, f"exit status {self.process.returncode}:\n{self.log}"
        return self.log

    def stop(self, status=0, seconds=120):
        self.process.send_signal(signal.SIGTERM)
        return self.wait(status, seconds)

    def kill(self):
        self.process.kill()
        self.process.wait()
