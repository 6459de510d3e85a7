"""The two Kafka client libraries, behind one interface."""

from streamer.backends.kafka.clients.base import Client
from streamer.settings import Settings


def connect(settings: Settings) -> Client:
    if settings.kafka.client == "confluent":
        from streamer.backends.kafka.clients.confluent import ConfluentClient

        return ConfluentClient(settings.kafka, group=settings.name)
    from streamer.backends.kafka.clients.kafka_python import PythonClient

    return PythonClient(settings.kafka, group=settings.name)
