"""`[kafka]`."""

from typing import Any, Literal

from pydantic import Field

from streamer.settings.section import Seconds, Section, TopicName


class KafkaSettings(Section):
    bootstrap_servers: str = "127.0.0.1:9092"
    input_topic: TopicName = "readings"
    client: Literal["confluent", "kafka-python"] = "confluent"
    session_timeout: Seconds = 45.0
    worker_id: TopicName | None = None
    properties: dict[str, Any] = Field(default={}, repr=False)
