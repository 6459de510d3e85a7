"""A count of all the worker's keys, and the choice of those that get series, made in short steps."""

from collections import Counter
from collections.abc import Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from streamer.model.pool.estimate import FleetCurve
from streamer.model.results import STATUSES, Floats, Integers
from streamer.monitor import metrics
from streamer.monitor.attention import REASONS, Columns
from streamer.monitor.silence import fleet_time
from streamer.monitor.table import KeyTable, Moment, Sensors, TableId
from streamer.settings.http import HttpSettings

LISTED = ("mean", "half_width", "recent_error", "recent_coverage", "reference_age", "reading_age", "frozen")
"""The figures that a census keeps for every key, so that keys can be listed without the loop."""

_SLOTS_A_STEP = 8192
_CLOCKS_SAMPLED = 4096
_INCUMBENT = 1.0
"""In log2 of the error: a key must be twice as bad to displace one that is shown, so series do not churn."""
_PINNED = 1e9
_DESCRIBED = 24
"""Coefficients cost far more than a key's summary, so a census brings only so many up to date."""


@dataclass(slots=True)
class KeyCounts:
    """Numbers of keys, which add up across partitions and workers."""

    statuses: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    in_need: int = 0
    frozen: int = 0
    at_site: Counter[str] = field(default_factory=Counter)
    disputed_at_site: Counter[str] = field(default_factory=Counter)
    buckets: dict[str, Integers] = field(
        default_factory=lambda: {
            each.figure: np.zeros(len(each.bounds), int) for each in metrics.DISTRIBUTIONS
        }
    )
    sums: dict[str, float] = field(
        default_factory=lambda: {each.figure: 0.0 for each in metrics.DISTRIBUTIONS}
    )

    def count(self, columns: Columns, *, with_sites: bool) -> None:
        by_status = np.bincount(columns["status"], minlength=len(STATUSES)).tolist()
        self.statuses.update(dict(zip(STATUSES, by_status, strict=True)))
        self.reasons.update({reason: int(np.count_nonzero(columns[reason])) for reason in REASONS})
        self.in_need += int(np.count_nonzero(np.any([columns[reason] for reason in REASONS], axis=0)))
        self.frozen += int(np.count_nonzero(columns["frozen"]))
        if with_sites:
            self.at_site.update(filter(None, columns["site"].tolist()))
            self.disputed_at_site.update(filter(None, columns["site"][columns["disputed"]].tolist()))
        for each in metrics.DISTRIBUTIONS:
            # NaN sorts after infinity, so a key whose figure is undefined falls in no bucket.
            values = np.sort(columns[each.figure])
            self.buckets[each.figure] += values.searchsorted(each.bounds, "right")
            self.sums[each.figure] += float(values.sum(where=np.isfinite(values)))

    def add(self, other: "KeyCounts") -> None:
        self.statuses.update(other.statuses)
        self.reasons.update(other.reasons)
        self.in_need += other.in_need
        self.frozen += other.frozen
        self.at_site.update(other.at_site)
        self.disputed_at_site.update(other.disputed_at_site)
        for figure in other.buckets:
            self.buckets[figure] += other.buckets[figure]
            self.sums[figure] += other.sums[figure]


class Coefficients(NamedTuple):
    mean: list[float]
    std_error: list[float]
    version: tuple[object, ...]
    """Figures of the key that change whenever its posterior does."""
    census: int
    """The number of the census that worked these out."""


@dataclass(frozen=True, slots=True)
class Share:
    """One table's part of a census."""

    terms: tuple[str, ...]
    counts: KeyCounts
    listed: list[Sensors]
    """Every key, with its status, its reasons and the figures in `LISTED`."""
    shown: Sensors
    """The keys that have series of their own, with all their figures."""
    coefficients: Mapping[str, Coefficients]
    """Of the keys shown."""
    pool: FleetCurve | None
    """The fleet's curve, as this partition knows it."""


@dataclass(frozen=True, eq=False)
class Census:
    """Never changed once made, so any thread may read it."""

    shares: Mapping[TableId, Share] = field(default_factory=dict)
    moment: Moment = Moment(np.nan, np.nan, ())  # noqa: RUF009
    number: int = 0

    def of_partitions(self, numbers: Collection[int]) -> "Census":
        return replace(
            self, shares={name: each for name, each in self.shares.items() if name.partition in numbers}
        )

    def counts(self, target: str | None = None) -> KeyCounts:
        """Of one target, or of all: a key then counts once for each of its targets."""
        total = KeyCounts()
        for name, share in self.shares.items():
            if target in (None, name.target):
                total.add(share.counts)
        return total

    def pool(self, target: str) -> FleetCurve | None:
        """The newest estimate of the fleet's curve that any partition has taken."""
        known = [share.pool for name, share in self.shares.items() if name.target == target and share.pool]
        return max(known, key=lambda pool: pool.number, default=None)


def take_census(
    tables: Sequence[KeyTable], previous: Census, http: HttpSettings, wall_time: float, split: Collection[str]
) -> Generator[None, None, Census]:
    """Count every key, and choose those to show. The calibrators may move on between steps."""
    for table in tables:
        yield from table.refresh()
    stride = 1 + sum(map(len, tables)) // _CLOCKS_SAMPLED
    clocks = np.concatenate([np.zeros(0), *(table.clocks(stride) for table in tables)])
    moment = Moment(wall_time, fleet_time(clocks), split)

    counts = {table: KeyCounts() for table in tables}
    listed: dict[KeyTable, list[Sensors]] = {table: [] for table in tables}
    choice = _Choice(http.max_key_series // len(metrics.KEY_FIGURES))
    for table in tables:
        for start in range(0, len(table), _SLOTS_A_STEP):
            sensors = table.assess_range(start, start + _SLOTS_A_STEP, moment)
            counts[table].count(sensors.columns, with_sites=table.calibrator.join is not None)
            kept = {name: sensors.columns[name] for name in ("status", *REASONS, *LISTED)}
            listed[table].append(replace(sensors, columns=kept))
            choice.consider(table, sensors)
            yield
        if table.name in previous.shares:
            choice.consider(
                table, table.assess_now(previous.shares[table.name].shown.keys, moment), _INCUMBENT
            )
        if http.pinned_keys:
            choice.consider(table, table.assess_now(http.pinned_keys, moment), _PINNED)
        yield

    chosen = choice.within(http.max_key_series)
    shown = {}
    for table in tables:
        shown[table] = table.assess_now(chosen.get(table, ()), moment)
        table.follow_many(shown[table].keys, len(shown[table].keys) / max(1, sum(map(len, chosen.values()))))
        yield

    coefficients = yield from _work_out_coefficients(shown, previous)
    shares = {
        each.name: Share(
            each.calibrator.spec.terms,
            counts[each],
            listed[each],
            shown[each],
            coefficients[each],
            each.calibrator.bank.fleet_curve(),
        )
        for each in tables
    }
    return Census(shares, moment, previous.number + 1)


class _Choice:
    """Keeps the keys of highest rank as a census passes over them."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._floor = -np.inf
        """The rank that a key must beat."""
        self._best: dict[tuple[KeyTable, str], tuple[float, int]] = {}
        """Each candidate's rank, and how many series it would take."""

    def consider(self, table: KeyTable, sensors: Sensors, bonus: float = 0.0) -> None:
        ranks: Floats = sensors.columns["rank"] + bonus
        rows = np.flatnonzero(ranks > self._floor)
        if len(rows) > self._most:
            rows = rows[np.argpartition(-ranks[rows], self._most)[: self._most]]
        series = metrics.series_of_keys(sensors.columns, len(table.calibrator.spec.terms))
        for row, rank, cost in zip(rows.tolist(), ranks[rows].tolist(), series[rows].tolist(), strict=True):
            self._best[table, sensors.keys[row]] = rank, cost
        if len(self._best) > 2 * self._most:
            self._best = dict(self._ranked()[: self._most])
            self._floor = min(self._best.values())[0]

    def within(self, series: int) -> dict[KeyTable, list[str]]:
        """The best keys whose series together are no more than these."""
        chosen: dict[KeyTable, list[str]] = {}
        for (table, key), (_, cost) in self._ranked():
            if (series := series - cost) < 0:
                break
            chosen.setdefault(table, []).append(key)
        return chosen

    def _ranked(self) -> list[tuple[tuple[KeyTable, str], tuple[float, int]]]:
        return sorted(self._best.items(), key=lambda item: item[1], reverse=True)


def _work_out_coefficients(
    shown: Mapping[KeyTable, Sensors], previous: Census
) -> Generator[None, None, dict[KeyTable, dict[str, Coefficients]]]:
    """For every key that is newly shown, and for the changed ones that have waited longest."""
    found: dict[KeyTable, dict[str, Coefficients]] = {}
    new, changed = [], []
    for table, sensors in shown.items():
        known = share.coefficients if (share := previous.shares.get(table.name)) else {}
        found[table] = {key: known[key] for key in sensors.keys if key in known}
        # As text, since NaN is not equal to itself.
        figures = (map(repr, sensors.columns[name].tolist()) for name in ("n", "calibration", "entropy"))
        for key, version in zip(sensors.keys, zip(*figures, strict=True), strict=True):
            if key not in known:
                new.append((table, key, version))
            elif known[key].version != version:
                changed.append((table, key, version))
    changed.sort(key=lambda each: found[each[0]][each[1]].census)
    due: dict[KeyTable, dict[str, tuple[object, ...]]] = {}
    for table, key, version in new + changed[:_DESCRIBED]:
        due.setdefault(table, {})[key] = version
    for table, wanted in due.items():
        still_held = filter(table.calibrator.slots.__contains__, wanted)
        while keys := list(islice(still_held, _DESCRIBED)):
            for key, posterior in zip(keys, table.calibrator.describe(keys), strict=True):
                mean, std_error = posterior.mean.tolist(), posterior.std_error.tolist()
                found[table][key] = Coefficients(mean, std_error, wanted[key], previous.number + 1)
            yield
    return found
