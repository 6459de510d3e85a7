"""`streamer send` and `streamer simulate`: publish messages to one of the user's topics."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from zlib import crc32

from streamer.backends.kafka.clients import connect
from streamer.backends.kafka.clients.base import TopicPartition
from streamer.backends.kafka.topics import await_topics
from streamer.formats.outgoing import Messages
from streamer.settings import Settings

log = logging.getLogger(__name__)


def send(settings: Settings, batches: Iterable[Messages], topic: str) -> None:
    """Keys are placed by CRC-32, as librdkafka does, whichever client sends them."""
    sent = 0
    with connect(settings) as client:
        if not client.topics([topic]):
            client.create_topic(topic, -1, -1, {})
            log.info("created %s with the broker's defaults", topic)
        partitions = await_topics(client, [topic])[topic].partitions
        with client.writer() as writer:
            for keys, values in batches:
                rows = defaultdict(list)
                for row, key in enumerate(keys):
                    rows[crc32(key or b"") % partitions].append(row)
                for partition, own in rows.items():
                    writer.write(
                        TopicPartition(topic, partition),
                        map(keys.__getitem__, own),
                        map(values.__getitem__, own),
                    )
                writer.flush()
                sent += len(values)
    log.info("sent %d messages to %s", sent, topic)
