"""The ceiling of kafka-python: copy a topic in transactions of a second, and do nothing else.

Usage: copy_kafka_python.py BOOTSTRAP GROUP INPUT OUTPUT
"""

import gc
import signal
import sys
import threading
import time

from kafka import KafkaConsumer, KafkaProducer
from kafka.structs import OffsetAndMetadata


def copy(bootstrap: str, group: str, source: str, target: str) -> None:
    common = {"bootstrap_servers": bootstrap, "metrics_enabled": False}
    consumer = KafkaConsumer(
        source,
        group_id=group,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        **common,
    )
    producer = KafkaProducer(
        transactional_id=group, batch_size=256 << 10, linger_ms=20, retry_backoff_ms=5, **common
    )
    producer.init_transactions()
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    gc.freeze()
    gc.set_threshold(500_000)
    while not stopping.is_set():
        if not (fetched := consumer.poll(500, 2000)):
            continue
        producer.begin_transaction()
        deadline, positions = time.monotonic() + 1, {}
        while fetched:
            for place, messages in fetched.items():
                for message in messages:
                    producer.send(target, message.value, message.key, None, place.partition)
                positions[place] = OffsetAndMetadata(messages[-1].offset + 1, "", -1)
            fetched = consumer.poll(20, 2000) if time.monotonic() < deadline else {}
        producer.send_offsets_to_transaction(positions, consumer.group_metadata())
        producer.commit_transaction()


if __name__ == "__main__":
    copy(*sys.argv[1:])
