"""A backlog on Kafka: Streamer against its peers, and against itself on other input."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.lab import Lab
from benchmarks.table import Row, at_least, at_most, per_second
from benchmarks.watch import Timing
from benchmarks.workloads import Workload

PLAIN = Workload()
MANY_KEYS = replace(PLAIN, keys=100_000)
HOT_KEY = replace(PLAIN, keys=1)
GROWTH_HEADER = ("backlog", "events a second", "worker's CPU an event", "broker's CPU an event")


def plain(lab: Lab) -> Iterator[Row]:
    # Most other rows are ratios to this one. Its runs take turns, so that a slow spell falls on both.
    for runs in 1, 2, 3:
        copy, ours = lab.timing("copy_confluent", PLAIN, runs), lab.timing("confluent", PLAIN, runs)
    yield _against_quix("Kafka, 1,000 keys", ours, lab.timing("quix_river", PLAIN), 25)
    yield _against_copy("Kafka, 1,000 keys", ours, copy, 0.5)


def keys(lab: Lab) -> Iterator[Row]:
    for work, workload, target in ("100,000 keys", MANY_KEYS, 15), ("one hot key", HOT_KEY, 25):
        yield _against_quix(
            work, lab.timing("confluent", workload), lab.timing("quix_river", workload), target
        )


def batched(lab: Lab) -> Iterator[Row]:
    ours = lab.timing("confluent", replace(PLAIN, events=3_000_000, per_message=100))
    yield _against_quix("100 readings a message", ours, lab.timing("quix_river", PLAIN), 50)


def formats(lab: Lab) -> Iterator[Row]:
    yield _against_plain(lab, "nested JSON with ISO times", replace(PLAIN, form="nested"), 1.5)
    yield _against_plain(lab, "1% bad messages", replace(PLAIN, form="spoiled"), 1.5)


def routing(lab: Lab) -> Iterator[Row]:
    yield _against_plain(lab, "`input.key` routing", replace(PLAIN, form="routed"), 2.2)
    yield _against_plain(lab, "the reference join", replace(PLAIN, form="joined"), 2.2)


def kafka_python(lab: Lab) -> Iterator[Row]:
    ours, copy = lab.timing("kafka-python", PLAIN), lab.timing("copy_kafka_python", PLAIN)
    yield _against_copy("kafka-python client", ours, copy, 0.7)


def growth(lab: Lab) -> Iterator[list[str]]:
    short = replace(PLAIN, events=1_000_000)
    variants = {
        "2,000,000 events, 1,000 keys, 4 terms, 4 partitions": PLAIN,
        "800,000 events": replace(PLAIN, events=800_000),
        "8,000,000 events": replace(PLAIN, events=8_000_000),
        "1 key": HOT_KEY,
        "100,000 keys": MANY_KEYS,
        "1,000,000 keys": replace(PLAIN, keys=1_000_000),
        "2 terms": replace(short, features=1),
        "8 terms": replace(short, features=7),
        "16 terms": replace(short, features=15, events=500_000),
        "32 terms": replace(short, features=31, events=250_000),
        "1 partition": replace(short, partitions=1),
        "64 partitions": replace(short, partitions=64),
    }
    for label, workload in variants.items():
        yield _costs(label, lab.timing("confluent", workload))
    yield _costs("two workers", lab.timing("confluent", PLAIN, workers=2))


def _costs(label: str, timing: Timing) -> list[str]:
    broker = 1e6 * timing.broker_cpu_seconds / timing.events
    rate = per_second(timing.rate).removesuffix("/s")
    return [label, rate, f"{timing.cpu_microseconds:.2f} µs", f"{broker:.2f} µs" if broker else ""]


def _rates(ours: Timing, theirs: Timing) -> str:
    return f"{per_second(ours.rate)} and {per_second(theirs.rate)}"


def _against_quix(work: str, ours: Timing, quix: Timing, target: float) -> Row:
    return at_least(work, ours.rate / quix.rate, target, "{:.1f} times Quix", _rates(ours, quix))


def _against_copy(work: str, ours: Timing, copy: Timing, target: float) -> Row:
    return at_least(work, ours.rate / copy.rate, target, "{:.0%} of the copy loop", _rates(ours, copy))


def _against_plain(lab: Lab, work: str, workload: Workload, target: float) -> Row:
    ours, usual = lab.timing("confluent", workload), lab.timing("confluent", PLAIN)
    return at_most(work, usual.rate / ours.rate, target, "{:.2f} times the plain cost", per_second(ours.rate))
