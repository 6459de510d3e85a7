"""One stopwatch for every program on Kafka: its output topics, as the broker reports them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import psutil
from confluent_kafka import OFFSET_BEGINNING, IsolationLevel, KafkaException, Message, TopicPartition
from confluent_kafka.admin import OffsetSpec

from tests.harness import admin_client, reader

_PATIENCE_SECONDS = 600
_WARM_UP = 0.3
"""The share of a backlog that is not timed, so that a JVM has compiled its code."""


@dataclass(frozen=True)
class Timing:
    events: int
    seconds: float
    cpu_seconds: float
    """Of all the program's threads."""
    broker_cpu_seconds: float = 0.0

    @property
    def rate(self) -> float:
        return self.events / self.seconds

    @property
    def cpu_microseconds(self) -> float:
        """For an event."""
        return 1e6 * self.cpu_seconds / self.events


def cpu_seconds(*processes: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


class Logs:
    """Some topics of one number of partitions, which need not exist yet."""

    def __init__(self, bootstrap: str, topics: Sequence[str], partitions: int) -> None:
        self._bootstrap = bootstrap
        self._admin = admin_client(bootstrap)
        self._topics = topics
        self._places = [TopicPartition(topic, number) for topic in topics for number in range(partitions)]

    def exist(self) -> bool:
        return set(self._topics) <= self._admin.list_topics(timeout=60).topics.keys()

    def visible(self) -> int:
        """Committed records, and a marker for each partition of each transaction."""
        return sum(self._ends(IsolationLevel.READ_COMMITTED).values())

    def count(self) -> int:
        """Committed records, by reading them all."""
        ends = {place: end for place, end in self._ends(IsolationLevel.READ_COMMITTED).items() if end}
        unread = [TopicPartition(place.topic, place.partition, OFFSET_BEGINNING) for place in ends]
        records = 0
        with reader(self._bootstrap) as consumer:
            consumer.assign(unread)
            while unread:
                messages = consumer.consume(5000, 0.05)
                assert not any(map(Message.error, messages))
                records += len(messages)
                unread = [place for place in consumer.position(unread) if place.offset < ends[place]]
        return records

    def consumed_by(self, group: str) -> int:
        with reader(self._bootstrap, group=group) as consumer:
            return sum(max(place.offset, 0) for place in consumer.committed(self._places, 60))

    def _ends(self, isolation: IsolationLevel) -> dict[TopicPartition, int]:
        request = dict.fromkeys(self._places, OffsetSpec.latest())
        for _ in range(100):
            try:
                answers = self._admin.list_offsets(request, isolation_level=isolation)
                return {place: answer.result().offset for place, answer in answers.items()}
            except KafkaException:  # A new topic has no leader for a moment.
                time.sleep(0.05)
        raise TimeoutError(f"Kafka gives no offsets for {self._topics}")


def time_output(
    results: Logs,
    records: int,
    seconds: float,
    warm_up_limit: float,
    programs: Sequence[psutil.Process],
    broker: Sequence[psutil.Process],
) -> Timing:
    """From the first commit past the warm-up to the last record's, or else to the first after `seconds`."""

    def wait(condition: Callable[[], object], interval: float) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            assert all(each.status() != psutil.STATUS_ZOMBIE for each in programs), "the program has ended"
            assert time.monotonic() < deadline, "the program makes no progress"
            time.sleep(interval)

    def clocks() -> tuple[float, float, float]:
        return time.monotonic(), cpu_seconds(*programs), cpu_seconds(*broker)

    def next_commit(least: float) -> int:
        wait(lambda: results.visible() >= least, 0.02)
        time.sleep(0.02)  # A commit reaches its partitions one by one.
        return min(results.visible(), records)

    wait(results.exist, 0.05)
    start, before = clocks(), 0
    if (warm := next_commit(min(_WARM_UP * records, warm_up_limit))) < records:
        start, before = clocks(), warm
    wait(lambda: results.visible() >= records or time.monotonic() > start[0] + seconds, 0.04)
    after = next_commit(min(results.visible() + 1, records))
    return Timing(after - before, *(to - at for at, to in zip(start, clocks(), strict=True)))
