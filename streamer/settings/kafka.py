"""`[kafka]`."""

from collections.abc import Iterator
from datetime import datetime
from itertools import starmap
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError, field_validator
from pydantic_settings import NoDecode

from streamer.settings.section import Names, Seconds, Section, TopicName, read_secret

_NAMES, _TOPIC_NAMES = TypeAdapter(Names), TypeAdapter(tuple[TopicName, ...])

# Properties are kept under librdkafka's names. These are kafka-python's for the same things.
PYTHON_NAMES = {
    "sasl.username": "sasl_plain_username",
    "sasl.password": "sasl_plain_password",
    "ssl.ca.location": "ssl_cafile",
    "ssl.certificate.location": "ssl_certfile",
    "ssl.key.location": "ssl_keyfile",
    "ssl.key.password": "ssl_password",
    "ssl.crl.location": "ssl_crlfile",
    "ssl.cipher.suites": "ssl_ciphers",
}
_SYNONYMS = {python.replace("_", "."): name for name, python in PYTHON_NAMES.items()} | {
    "sasl.mechanisms": "sasl.mechanism",
    "compression.codec": "compression.type",
    "log.level": "log_level",
}
_OWN_SETTINGS = {
    "bootstrap.servers": "kafka.bootstrap_servers",
    "metadata.broker.list": "kafka.bootstrap_servers",
    "group.id": "name",
    "group.instance.id": "kafka.worker_id",
    "transactional.id": "kafka.worker_id",
    "session.timeout.ms": "kafka.session_timeout",
    "transaction.timeout.ms": "kafka.transaction_timeout",
}
_GUARDED = {
    "acks",
    "allow.auto.create.topics",
    "api.version",
    "auto.commit.enable",
    "auto.commit.interval.ms",
    "auto.offset.reset",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "group.protocol",
    "group.remote.assignor",
    "isolation.level",
    "message.send.max.retries",
    "partition.assignment.strategy",
    "partitioner",
    "queue.buffering.max.kbytes",
    "queue.buffering.max.messages",
    "request.required.acks",
    "retries",
}


class KafkaSettings(Section):
    bootstrap_servers: str = Field(default="127.0.0.1:9092", min_length=1)
    input_topic: Annotated[TopicName | tuple[TopicName, ...], NoDecode] = "readings"
    start: Literal["earliest", "latest"] | datetime = "earliest"
    client: Literal["confluent", "kafka-python"] = "confluent"
    session_timeout: Seconds = 45.0
    # Brokers look for expired transactions every 10 s, so a dead worker's is gone within 15 s.
    transaction_timeout: Seconds = Field(default=4.0, ge=1)
    worker_id: TopicName | None = None
    skip_lost_input: bool = False
    properties: dict[str, str] = Field(default={}, repr=False)

    @property
    def input_topics(self) -> tuple[str, ...]:
        return (self.input_topic,) if isinstance(self.input_topic, str) else self.input_topic

    @property
    def heartbeat_interval(self) -> float:
        """Members hear of a rebalance through their heartbeats, so this is how long one takes."""
        return min(1.0, self.session_timeout / 4)

    @property
    def rebalance_timeout(self) -> float:
        return max(60.0, self.session_timeout)

    @field_validator("input_topic", mode="plain")
    @classmethod
    def _one_or_several(cls, value: object) -> str | tuple[str, ...]:
        try:
            topics = _TOPIC_NAMES.validate_python(_NAMES.validate_python(value))
        except ValidationError:
            raise ValueError("write a topic's name (letters, digits, . _ -), or a list of names") from None
        return topics[0] if len(topics) == 1 else topics

    @field_validator("start", mode="before")
    @classmethod
    def _word_or_time(cls, value: object) -> object:
        try:
            return value if value in ("earliest", "latest") else datetime.fromisoformat(str(value))
        except ValueError:
            raise ValueError('write "earliest", "latest" or a time such as "2025-06-01T00:00:00Z"') from None

    @field_validator("properties", mode="before")
    @classmethod
    def _spell_one_way(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        pairs = starmap(_from_file, _flatten(table))
        properties = {_SYNONYMS.get(name, name): value for name, value in pairs}
        for name in properties:
            # librdkafka also takes a topic's properties under this prefix.
            bare = name.removeprefix("default.topic.config.").removeprefix("topic.")
            if bare in _OWN_SETTINGS:
                raise ValueError(f"{name} is set through {_OWN_SETTINGS[bare]}")
            if bare in _GUARDED:
                raise ValueError(f"{name} cannot be set: the exactly-once guarantee depends on it")
        return properties


def _from_file(name: str, value: str) -> tuple[str, str]:
    """`sasl.password = { file = "/run/secrets/password" }` gives a property the text of that file."""
    # librdkafka has properties of its own that end like this.
    if name.endswith(".file") and not name.startswith("sasl.oauthbearer.assertion."):
        return name.removesuffix(".file"), read_secret(value)
    return name, value


def _flatten(table: dict[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    """TOML makes tables of unquoted dotted keys, and a variable's name has underscores for dots."""
    for key, value in table.items():
        name = prefix + key.lower().replace("_", ".")
        if isinstance(value, dict):
            yield from _flatten(value, f"{name}.")
        elif isinstance(value, bool):
            yield name, str(value).lower()
        elif isinstance(value, str | int | float):
            yield name, str(value)
        else:
            raise ValueError(f"{name} must be text, a number, true or false")
