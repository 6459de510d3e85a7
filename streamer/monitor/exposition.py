"""A board in Prometheus's text format. This runs on the thread of the request, from copies alone."""

import math
import time
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

import prometheus_client

from streamer.events.columns import REASONS as REJECT_REASONS
from streamer.model.results import STATUSES
from streamer.monitor import metrics
from streamer.monitor.attention import REASONS
from streamer.monitor.board import Board, Histogram
from streamer.monitor.census import Census
from streamer.monitor.metrics import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_OUTCOMES = ("learned", "sparse", "unmatched", "repeated", "late")

Family = prometheus_client.Metric


def expose(board: Board) -> bytes:
    registry = prometheus_client.CollectorRegistry()
    registry.register(_Scrape(board))
    prometheus_client.ProcessCollector(registry=registry)
    return prometheus_client.generate_latest(registry)


class _Scrape:
    def __init__(self, board: Board) -> None:
        self._board = board

    def collect(self) -> Iterator[Family]:
        census = self._board.census
        yield from self._service()
        yield from self._fleet(census)
        for family in self._keys(census):
            yield family
            time.sleep(0)  # These are long: let the loop have the interpreter without waiting for a switch.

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

    def _keys(self, census: Census) -> Iterator[Family]:
        sensors = [sensor for share in census.shares.values() for sensor in share.shown.records()]
        for metric in metrics.KEY_FIGURES:
            yield self._family(metric, [(sensor["key"], sensor[metric.figure]) for sensor in sensors])
        yield self._family(metrics.KEY_STATUS, [(sensor["key"], sensor["status"], 1) for sensor in sensors])
        needs = [(sensor["key"], reason, 1) for sensor in sensors for reason in sensor["attention"]]
        yield self._family(metrics.KEY_ATTENTION, needs)
        terms, means, errors = self._board.settings.spec.terms, [], []
        for share in census.shares.values():
            for key, known in share.coefficients.items():
                means += [(key, *pair) for pair in zip(terms, known.mean, strict=True)]
                errors += [(key, *pair) for pair in zip(terms, known.std_error, strict=True)]
        yield self._family(metrics.COEFFICIENT, means)
        yield self._family(metrics.STD_ERROR, errors)

    def _family(self, metric: Metric, samples: Iterable[tuple[Any, ...]]) -> Family:
        """Each sample is its labels' values and then its own. One that is undefined is left out."""
        family = Family(metric.name.removesuffix("_total"), metric.help, metric.kind)
        for *labels, value in samples:
            if not math.isnan(value):
                named = dict(zip(metric.labels, map(str, labels), strict=True))
                family.add_sample(metric.name, {"fleet": self._board.settings.name, **named}, value)
        return family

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
