"""The metrics in Prometheus's text format. This runs on the thread of the request, from copies alone."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import prometheus_client

from streamer.engine.join import OUTCOMES
from streamer.formats.columns import REASONS as REJECT_REASONS
from streamer.model.results import STATUSES
from streamer.monitor import metrics
from streamer.monitor.attention import REASONS
from streamer.monitor.census import Census
from streamer.monitor.metrics import Metric
from streamer.monitor.observer import Monitor

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MOST_SITES = 500


class Buckets(NamedTuple):
    """The value of a histogram."""

    cumulative: tuple[int, ...]
    total: float


Sample = tuple[Any, ...]
"""The values of a metric's labels, and then its own value: a number or `Buckets`."""
Samples = Iterator[tuple[Metric, Sequence[Sample]]]


def expose(monitor: Monitor) -> bytes:
    by_metric: dict[Metric, list[Sample]] = {
        metric: [] for metric in (*metrics.SERVICE, *metrics.FLEET, *metrics.KEY)
    }

    def add(target: str, found: Samples) -> None:
        for metric, samples in found:
            # NaN, which stands for a figure that is not defined, is the one value that differs from itself.
            by_metric[metric] += [(target, *sample) for sample in samples if sample[-1] == sample[-1]]

    census = monitor.census
    add("", _service(monitor))
    for target in monitor.settings.by_target:
        add(target, _fleet(census, target))
        add(target, _keys(census, target))

    registry = prometheus_client.CollectorRegistry()
    prometheus_client.ProcessCollector(registry=registry)
    parts = [prometheus_client.generate_latest(registry)]
    for metric, samples in by_metric.items():
        parts.append(_text(monitor.settings.name, metric, tuple(samples)))
        time.sleep(0)  # Let the loop have the interpreter without waiting for a switch.
    return b"".join(parts)


def _service(monitor: Monitor) -> Samples:
    store, health, partitions = monitor.store, monitor.health, monitor.partitions.values()
    for metric, value in (
        (metrics.EVENTS, store.events),
        (metrics.SKIPPED, store.skipped),
        (metrics.ABORTS, store.aborts),
        (metrics.PARTITIONS, len(partitions)),
        (metrics.HEALTHY, not health.why_unhealthy()),
        (metrics.READY, not health.why_not_ready()),
        (metrics.FAILING, health.failing_seconds),
        (metrics.KEY_LIMIT, monitor.fullness),
        (metrics.MONITOR_TIME, store.census_seconds),
    ):
        yield metric, [(value,)]
    # A counter that first appears above zero shows no increase, so each label starts at zero.
    yield metrics.REJECTS, list((dict.fromkeys(REJECT_REASONS, 0) | store.rejects).items())
    yield metrics.REFERENCES, list((dict.fromkeys(OUTCOMES, 0) | store.references).items())
    yield metrics.LAG, [(*place, messages) for place, messages in store.lag.items()]
    for metric, histogram in (
        (metrics.LATENCY, store.latency),
        (metrics.COMMIT_TIME, store.commit_time),
        (metrics.RESTORE_TIME, store.restore_time),
    ):
        cumulative = accumulate(histogram.counts[bucket] for bucket in range(len(metric.bounds)))
        yield metric, [(Buckets(tuple(cumulative), histogram.total),)]


def _fleet(census: Census, target: str) -> Samples:
    counts = census.counts(target)
    yield metrics.KEYS, [(status, counts.statuses[status]) for status in STATUSES]
    yield metrics.KEYS_IN_NEED, [(reason, counts.reasons[reason]) for reason in REASONS]
    yield metrics.KEYS_FROZEN, [(counts.frozen,)]
    for metric in metrics.DISTRIBUTIONS:
        yield metric, [(Buckets(tuple(counts.buckets[metric.figure].tolist()), counts.sums[metric.figure]),)]

    disputed = counts.disputed_at_site
    sites = sorted(counts.at_site, key=lambda site: (-disputed[site], -counts.at_site[site]))[:MOST_SITES]
    yield metrics.SITE_KEYS, [(site, counts.at_site[site]) for site in sites]
    yield metrics.SITE_DISPUTED, [(site, disputed[site]) for site in sites]

    if pool := census.pool(target):
        yield metrics.POOL_KEYS, [(pool.anchors,)]
        yield metrics.POOL_COEFFICIENT, list(zip(pool.terms, pool.mean.tolist(), strict=True))
        yield metrics.POOL_SPREAD, list(zip(pool.terms, pool.spread.tolist(), strict=True))


def _keys(census: Census, target: str) -> Samples:
    shares = [share for name, share in census.shares.items() if name.target == target]
    # By key, since a split key is in two partitions, and Prometheus refuses a series that comes twice.
    sensors = {sensor["key"]: sensor for share in shares for sensor in share.shown.records()}.items()
    curves = {key: (share.terms, known) for share in shares for key, known in share.coefficients.items()}
    yield metrics.KEYS_SHOWN, [(len(sensors),)]
    for metric in metrics.KEY_FIGURES:
        yield metric, [(key, sensor[metric.figure]) for key, sensor in sensors]
    yield metrics.KEY_STATUS, [(key, sensor["status"], 1) for key, sensor in sensors]
    yield metrics.KEY_ATTENTION, [(key, each, 1) for key, sensor in sensors for each in sensor["attention"]]
    yield metrics.KEY_FROZEN, [(key, 1) for key, sensor in sensors if sensor["frozen"]]
    yield metrics.KEY_SITE, [(key, sensor["site"], 1) for key, sensor in sensors if sensor["site"]]
    for key, (terms, known) in curves.items():
        yield metrics.COEFFICIENT, [(key, *pair) for pair in zip(terms, known.mean, strict=True)]
        yield metrics.STD_ERROR, [(key, *pair) for pair in zip(terms, known.std_error, strict=True)]


class _Collector(NamedTuple):
    family: prometheus_client.Metric

    def collect(self) -> list[prometheus_client.Metric]:
        return [self.family]


@lru_cache(maxsize=len(metrics.SERVICE) + len(metrics.FLEET) + len(metrics.KEY))
def _text(fleet: str, metric: Metric, samples: Iterable[Sample]) -> bytes:
    """Writing the text is most of a scrape's cost, and a quiet fleet's changes only in its ages."""
    family = prometheus_client.Metric(metric.name.removesuffix("_total"), metric.help, metric.kind)
    for target, *values, value in samples:
        labels = {"fleet": fleet, **dict(zip(metric.labels, map(str, values), strict=True))}
        if target:
            labels["target"] = target
        if isinstance(value, Buckets):
            for bound, count in zip(metric.bounds, value.cumulative, strict=True):
                edge = "+Inf" if math.isinf(bound) else str(float(bound))
                family.add_sample(f"{metric.name}_bucket", {**labels, "le": edge}, count)
            family.add_sample(f"{metric.name}_count", labels, value.cumulative[-1])
            family.add_sample(f"{metric.name}_sum", labels, value.total)
        else:
            family.add_sample(metric.name, labels, value)
    return prometheus_client.generate_latest(_Collector(family))
