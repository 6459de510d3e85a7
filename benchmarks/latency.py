"""A worker that is caught up: how soon a prediction can be read, and what waiting costs."""

import time
from collections.abc import Iterator

import msgspec
import numpy as np
import psutil
from confluent_kafka import OFFSET_BEGINNING, Producer, TopicPartition

from benchmarks.lab import SCRAPE_SECONDS, Lab, scraped_worker
from benchmarks.table import Row, at_most
from benchmarks.watch import cpu_seconds
from benchmarks.workloads import Workload
from tests.harness import reader

_RATE = 5000
_WARM_UP_SECONDS = 20
"""For the broker, which compiles its path for small transactions only after thousands of them."""
_SECONDS = 15


def latency(lab: Lab) -> Iterator[Row]:
    empty = Workload(events=0)
    warm_up, timed = (round(_RATE * seconds * lab.scale) for seconds in (_WARM_UP_SECONDS, _SECONDS))
    with lab.fleet(empty) as fleet, scraped_worker(fleet) as worker:
        worker.wait_ready()
        load = Workload(events=warm_up + timed)
        delays = _delays(lab.bootstrap, lab.input_topic(empty), f"{fleet.name}.predictions", load)
        time.sleep(1)
        idle = _share_of_core(psutil.Process(worker.process.pid), 2 * SCRAPE_SECONDS * lab.scale)
    median, p99, longest = 1000 * np.quantile(delays[warm_up:], [0.5, 0.99, 1])
    basis = f"median {median:.0f} ms, longest {longest:.0f} ms"
    yield at_most("produce to visible, 5,000 events a second", p99, 50, "p99 {:.1f} ms", basis)
    yield at_most("an idle worker", idle, 0.02, "{:.1%} of a core")


def _delays(bootstrap: str, source: str, output: str, workload: Workload) -> np.ndarray:
    """Seconds from when each message was due to be sent until its prediction was read."""
    messages = [message for keys, values in workload.messages() for message in zip(keys, values, strict=True)]
    decode = msgspec.json.Decoder(msgspec.defstruct("Timed", [("time", int)])).decode
    numbers = {(key.encode(), decode(value).time): number for number, (key, value) in enumerate(messages)}
    delays = np.empty(len(messages))
    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True, "linger.ms": 1})
    producer.list_topics(source)
    with reader(bootstrap) as consumer:
        consumer.assign([TopicPartition(output, at, OFFSET_BEGINNING) for at in range(workload.partitions)])
        start, sent = time.monotonic(), 0
        while numbers:
            elapsed = time.monotonic() - start
            assert elapsed < len(messages) / _RATE + 120, f"{len(numbers)} predictions never came"
            for key, value in messages[sent : int(elapsed * _RATE)]:
                producer.produce(source, value, key)
                sent += 1
            producer.poll(0)
            predictions = consumer.consume(1000, 0.001)
            elapsed = time.monotonic() - start
            for prediction in predictions:
                number = numbers.pop((prediction.key(), decode(prediction.value()).time))
                delays[number] = elapsed - number / _RATE
    return delays


def _share_of_core(process: psutil.Process, seconds: float) -> float:
    before = cpu_seconds(process)
    time.sleep(seconds)
    return (cpu_seconds(process) - before) / seconds
