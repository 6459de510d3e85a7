"""A backlog on Kafka: Streamer against its peers, and against itself on other input."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.lab import Lab
from benchmarks.table import Row, at_least, per_second
from benchmarks.watch import Timing
from benchmarks.workloads import Workload

PLAIN = Workload()
MANY_KEYS = replace(PLAIN, keys=100_000)
BATCHED = replace(PLAIN, events=8_000_000, per_message=100, answer_in_one=True)
_THREADS = (1, 2)
GROWTH_HEADER = ("backlog", "events a second", "worker's CPU an event", "broker's CPU an event")


def plain(lab: Lab) -> Iterator[Row]:
    yield _against_streams(lab, "Kafka backlog, 1,000 keys", PLAIN, 1.5)
    ours, copy = lab.timing("confluent", PLAIN), lab.timing("copy_confluent", PLAIN)
    yield Row("the same", f"{ours.rate / copy.rate:.0%} of the copy loop", "", None, _rates(ours, copy))


def keys(lab: Lab) -> Iterator[Row]:
    yield _against_streams(lab, "100,000 keys", MANY_KEYS, 1.5)


def sparse(lab: Lab) -> Iterator[Row]:
    yield _against_streams(lab, "y in one event of 60", replace(PLAIN, referenced=1 / 60), 1.5)


def targets(lab: Lab) -> Iterator[Row]:
    yield _against_streams(lab, "three targets", replace(PLAIN, events=2_500_000, targets=3), 2)


def batched(lab: Lab) -> Iterator[Row]:
    yield _against_streams(lab, "100 readings a message, answered in one", BATCHED, 2)


def pool(lab: Lab) -> Iterator[Row]:
    ours, usual = (
        lab.timing("confluent", replace(MANY_KEYS, form="pooled")),
        lab.timing("confluent", MANY_KEYS),
    )
    yield at_least(
        "the pool, 100,000 keys",
        ours.rate / usual.rate,
        0.9,
        "{:.0%} of the rate without",
        _rates(ours, usual),
    )


def growth(lab: Lab) -> Iterator[list[str]]:
    short = replace(PLAIN, events=2_000_000)
    variants = {
        "1,000 keys, 4 terms, 4 partitions": PLAIN,
        "1 key": replace(short, keys=1),
        "100,000 keys": MANY_KEYS,
        "8 terms": replace(short, features=7, events=1_000_000),
        "16 terms": replace(short, features=15, events=600_000),
        "32 terms": replace(short, features=31, events=300_000),
        "64 partitions": replace(short, partitions=64),
        "nested JSON with ISO times": replace(short, form="nested"),
        "1% bad messages": replace(short, form="spoiled"),
        "two derived features": replace(PLAIN, form="derived"),
        "`input.key` routing": replace(short, form="routed"),
        "the reference join": replace(short, form="joined"),
    }
    for label, workload in variants.items():
        yield _costs(label, lab.timing("confluent", workload))
    yield _costs("two workers", lab.timing("confluent", PLAIN, workers=2))
    yield _costs("the kafka-python client", lab.timing("kafka-python", PLAIN))


def _costs(label: str, timing: Timing) -> list[str]:
    broker = 1e6 * timing.broker_cpu_seconds / timing.events
    rate = per_second(timing.rate).removesuffix("/s")
    return [label, rate, f"{timing.cpu_microseconds:.2f} µs", f"{broker:.2f} µs" if broker else ""]


def _rates(ours: Timing, theirs: Timing) -> str:
    return f"{per_second(ours.rate)} and {per_second(theirs.rate)}"


def _against_streams(lab: Lab, work: str, workload: Workload, target: float) -> Row:
    """Streams is given whichever number of threads suits it best."""
    by_threads = {threads: lab.timing("streams", workload, workers=threads) for threads in _THREADS}
    threads, theirs = max(by_threads.items(), key=lambda each: each[1].rate)
    ours = lab.timing("confluent", workload)
    basis = f"{_rates(ours, theirs)} with {threads} thread{'s' * (threads > 1)}"
    return at_least(work, ours.rate / theirs.rate, target, "{:.2f} times Streams", basis)
