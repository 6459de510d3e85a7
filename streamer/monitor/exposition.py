"""A board in Prometheus's text format. This runs on the thread of the request, from copies alone."""

import math
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import prometheus_client

from streamer.formats.columns import REASONS as REJECT_REASONS
from streamer.model.results import STATUSES
from streamer.monitor import metrics
from streamer.monitor.attention import REASONS
from streamer.monitor.board import Board, Histogram
from streamer.monitor.census import Census
from streamer.monitor.metrics import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_OUTCOMES = ("learned", "sparse", "unmatched", "repeated", "late")

Family = prometheus_client.Metric
Sample = tuple[Any, ...]
"""Its labels' values, and then its own."""


def expose(board: Board) -> bytes:
    scrape, registry = _Scrape(board), prometheus_client.CollectorRegistry()
    registry.register(scrape)
    prometheus_client.ProcessCollector(registry=registry)
    parts = [prometheus_client.generate_latest(registry)]
    for metric, samples in scrape.key_samples():
        defined = tuple(sample for sample in samples if not math.isnan(sample[-1]))
        parts.append(_text(board.settings.name, metric, defined))
        time.sleep(0)  # These are long: let the loop have the interpreter without waiting for a switch.
    return b"".join(parts)


@lru_cache(maxsize=len(metrics.KEY))
def _text(fleet: str, metric: Metric, samples: tuple[Sample, ...]) -> bytes:
    """Spelling series is most of a scrape's cost, and a quiet fleet's change only in their ages."""
    return prometheus_client.generate_latest(_OneFamily(_family(fleet, metric, samples)))


def _family(fleet: str, metric: Metric, samples: Iterable[Sample]) -> Family:
    family = Family(metric.name.removesuffix("_total"), metric.help, metric.kind)
    for *labels, value in samples:
        named = dict(zip(metric.labels, map(str, labels), strict=True))
        family.add_sample(metric.name, {"fleet": fleet, **named}, value)
    return family


class _OneFamily(NamedTuple):
    family: Family

    def collect(self) -> list[Family]:
        return [self.family]


class _Scrape:
    def __init__(self, board: Board) -> None:
        self._board, self._census = board, board.census

    def collect(self) -> Iterator[Family]:
        yield from self._service()
        yield from self._fleet(self._census)

    def _service(self) -> Iterator[Family]:
        board, totals = self._board, self._board.totals
        for metric, value in (
            (metrics.EVENTS, totals.events),
            (metrics.SKIPPED, totals.skipped),
            (metrics.ABORTS, board.aborts),
            (metrics.PARTITIONS, len(board.watches)),
            (metrics.HEALTHY, board.healthy),
            (metrics.READY, board.ready),
            (metrics.MONITOR_TIME, board.monitor_seconds),
        ):
            yield self._family(metric, [(value,)])
        # A counter that first appears above zero shows no increase, so each reason starts at zero.
        yield self._family(metrics.REJECTS, (dict.fromkeys(REJECT_REASONS, 0) | totals.rejects).items())
        yield self._family(metrics.REFERENCES, (dict.fromkeys(_OUTCOMES, 0) | totals.references).items())
        yield self._family(metrics.LAG, [(*place, messages) for place, messages in board.lag.items()])
        yield self._histogram(metrics.LATENCY, board.latency)
        yield self._histogram(metrics.COMMIT_TIME, board.commit_time)
        yield self._histogram(metrics.RESTORE_TIME, board.restore_time)

    def _fleet(self, census: Census) -> Iterator[Family]:
        counts = census.counts()
        yield self._family(metrics.KEYS, [(status, counts.statuses[status]) for status in STATUSES])
        yield self._family(metrics.KEYS_IN_NEED, [(reason, counts.reasons[reason]) for reason in REASONS])
        yield self._family(
            metrics.KEYS_SHOWN, [(sum(len(each.shown.keys) for each in census.shares.values()),)]
        )
        for metric in metrics.DISTRIBUTIONS:
            yield self._buckets(metric, counts.buckets[metric.figure].tolist())

    def key_samples(self) -> Iterator[tuple[Metric, list[Sample]]]:
        shares = self._census.shares.values()
        sensors = [sensor for share in shares for sensor in share.shown.records()]
        for metric in metrics.KEY_FIGURES:
            yield metric, [(sensor["key"], sensor[metric.figure]) for sensor in sensors]
        yield metrics.KEY_STATUS, [(sensor["key"], sensor["status"], 1) for sensor in sensors]
        needs = [(sensor["key"], reason, 1) for sensor in sensors for reason in sensor["attention"]]
        yield metrics.KEY_ATTENTION, needs
        terms, means, errors = self._board.settings.spec.terms, [], []
        for share in shares:
            for key, known in share.coefficients.items():
                means += [(key, *pair) for pair in zip(terms, known.mean, strict=True)]
                errors += [(key, *pair) for pair in zip(terms, known.std_error, strict=True)]
        yield metrics.COEFFICIENT, means
        yield metrics.STD_ERROR, errors

    def _family(self, metric: Metric, samples: Iterable[Sample]) -> Family:
        return _family(self._board.settings.name, metric, samples)

    def _buckets(self, metric: Metric, cumulative: Iterable[int]) -> Family:
        family = self._family(metric, [])
        for bound, count in zip(metric.bounds, cumulative, strict=True):
            labels = {
                "fleet": self._board.settings.name,
                "le": "+Inf" if math.isinf(bound) else str(float(bound)),
            }
            family.add_sample(f"{metric.name}_bucket", labels, count)
        return family

    def _histogram(self, metric: Metric, histogram: Histogram) -> Family:
        cumulative = list(accumulate(histogram.counts[bucket] for bucket in range(len(metric.bounds))))
        family = self._buckets(metric, cumulative)
        family.add_sample(f"{metric.name}_count", {"fleet": self._board.settings.name}, cumulative[-1])
        family.add_sample(f"{metric.name}_sum", {"fleet": self._board.settings.name}, histogram.total)
        return family
