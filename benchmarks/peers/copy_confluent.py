"""The ceiling of confluent-kafka: copy a topic in transactions of a second, and do nothing else.

Usage: copy_confluent.py BOOTSTRAP GROUP INPUT OUTPUT
"""

import gc
import signal
import sys
import threading
import time
from collections import deque
from itertools import repeat

from confluent_kafka import Consumer, Message, Producer


def copy(bootstrap: str, group: str, source: str, target: str) -> None:
    common = {"bootstrap.servers": bootstrap, "retry.backoff.ms": 2, "socket.nagle.disable": True}
    consumer = Consumer(
        common
        | {"group.id": group, "isolation.level": "read_committed", "auto.offset.reset": "earliest"}
        | {"enable.auto.commit": False, "enable.auto.offset.store": False, "fetch.queue.backoff.ms": 10}
    )
    producer = Producer(
        common
        | {"transactional.id": group, "delivery.report.only.error": True, "linger.ms": 20}
        | {"queue.buffering.max.messages": 0}
    )
    producer.list_topics(target)
    producer.init_transactions()
    consumer.subscribe([source])
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    gc.disable()
    while not stopping.is_set():
        if not (messages := consumer.consume(2000, 0.02)):
            continue
        producer.begin_transaction()
        deadline = time.monotonic() + 1
        while messages:
            # No Python frame runs for a message.
            columns = (map(get, messages) for get in (Message.value, Message.key, Message.partition))
            deque(map(producer.produce, repeat(target), *columns), 0)
            messages = consumer.consume(2000, 0.02) if time.monotonic() < deadline else []
        positions = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
        producer.commit_transaction()


if __name__ == "__main__":
    copy(*sys.argv[1:])
