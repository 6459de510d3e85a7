"""A worker that is caught up: how soon a prediction can be read, and what waiting costs."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from benchmarks.lab import SCRAPE_SECONDS, Lab, scraped_worker
from benchmarks.table import Row, at_most
from benchmarks.watch import cpu_seconds
from benchmarks.workloads import Workload
from tests.harness import reader

_RATE = 5000
_WARM_UP_SECONDS = 20
"""For the broker, which compiles its path for small transactions only after thousands of them."""
_SECONDS = 15
_KEYS = 20_000
_HISTORY = 30
"""Readings that each key has had before, so that it is calibrated and checkpoints are in steady state."""
_EMPTY = Workload(events=0)


def latency(lab: Lab) -> Iterator[Row]:
    with lab.fleet(_EMPTY) as fleet, scraped_worker(fleet) as worker:
        worker.wait_ready()
        delays, written = _caught_up(lab, _EMPTY, fleet.name)
        time.sleep(1)
        idle = _share_of_core(psutil.Process(worker.process.pid), 2 * SCRAPE_SECONDS * lab.scale)
    with lab.peer("streams", other := replace(_EMPTY, keys=2), threads=2, commit_ms=100) as (name, _):
        _, theirs = _caught_up(lab, other, name)
    median, p99, longest = 1000 * np.quantile(delays, [0.5, 0.99, 1])
    basis = f"median {median:.0f} ms, longest {longest:.0f} ms"
    yield at_most("caught up at 5,000 events a second, 20,000 keys", p99, 50, "p99 {:.0f} ms", basis)
    if theirs:  # The logs of a broker that the lab did not start cannot be seen.
        basis = f"{written:.0f} and {theirs:.0f} bytes an event"
        yield at_most("the same, bytes to the broker", written / theirs, 1, "{:.2f} times Streams", basis)
    yield at_most("an idle worker", idle, 0.02, "{:.1%} of a core")


def _caught_up(lab: Lab, empty: Workload, name: str) -> tuple[np.ndarray, float]:
    """The delay of each timed event, and the bytes that the broker stored for each."""
    warm_up, timed = (round(_RATE * seconds * lab.scale) for seconds in (_WARM_UP_SECONDS, _SECONDS))
    keys = max(1, round(_KEYS * lab.scale))
    history = keys * _HISTORY
    load = Workload(events=history + warm_up + timed, keys=keys)
    messages = [message for keys, values in load.messages() for message in zip(keys, values, strict=True)]
    source, output = lab.input_topic(empty), f"{name}.predictions"
    with reader(lab.bootstrap) as consumer:
        consumer.assign([TopicPartition(output, at, OFFSET_BEGINNING) for at in range(load.partitions)])
        producer = Producer({"bootstrap.servers": lab.bootstrap, "enable.idempotence": True, "linger.ms": 1})
        producer.list_topics(source)
        send = partial(_delays, producer, source, consumer)
        send(messages[:history], 10 * _RATE)
        send(messages[history : history + warm_up], _RATE)
        before = lab.log_sizes(name)
        delays = send(messages[history + warm_up :], _RATE)
    return delays, sum(
        max(size - before.get(path, 0), 0) for path, size in lab.log_sizes(name).items()
    ) / timed


def _delays(
    producer: Producer, source: str, consumer: Consumer, messages: list[tuple[str, bytes]], rate: float
) -> np.ndarray:
    """Seconds from when each message was due to be sent until its prediction was read."""
    decode = msgspec.json.Decoder(msgspec.defstruct("Timed", [("time", int)])).decode
    numbers = {(key.encode(), decode(value).time): number for number, (key, value) in enumerate(messages)}
    delays = np.empty(len(messages))
    start, sent = time.monotonic(), 0
    while numbers:
        elapsed = time.monotonic() - start
        assert elapsed < len(messages) / rate + 120, f"{len(numbers)} predictions never came"
        for key, value in messages[sent : int(elapsed * rate)]:
            producer.produce(source, value, key)
            sent += 1
        producer.poll(0)
        predictions = consumer.consume(1000, 0.001)
        elapsed = time.monotonic() - start
        for prediction in predictions:
            number = numbers.pop((prediction.key(), decode(prediction.value()).time))
            delays[number] = elapsed - number / rate
    return delays


def _share_of_core(process: psutil.Process, seconds: float) -> float:
    before = cpu_seconds(process)
    time.sleep(seconds)
    return (cpu_seconds(process) - before) / seconds
