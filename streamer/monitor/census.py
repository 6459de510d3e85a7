"""A count of the whole fleet, and the choice of the keys to show, made in steps short enough for the loop."""

from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from streamer.model.results import STATUSES, Floats, Integers
from streamer.monitor.attention import REASONS, Columns
from streamer.monitor.metrics import DISTRIBUTIONS
from streamer.monitor.silence import fleet_time
from streamer.monitor.watch import Sensors, Watch

_SLOTS_A_STEP = 4096
_CLOCKS_SAMPLED = 4096
_INCUMBENT = 1.0
"""In log2 of the error: a key must be twice as bad to displace one that is shown, so series do not churn."""
_PINNED = 1e9
_REWORKED = 24
"""Coefficients cost far more than a key's summary, so a census brings only so many up to date."""


@dataclass(slots=True)
class Counts:
    """Numbers of keys, which add up across partitions and workers."""

    statuses: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    in_need: int = 0
    buckets: dict[str, Integers] = field(
        default_factory=lambda: {each.figure: np.zeros(len(each.bounds), np.int64) for each in DISTRIBUTIONS}
    )

    def count(self, columns: Columns) -> None:
        by_status = np.bincount(columns["status"], minlength=len(STATUSES)).tolist()
        self.statuses.update(dict(zip(STATUSES, by_status, strict=True)))
        self.reasons.update({reason: int(np.count_nonzero(columns[reason])) for reason in REASONS})
        self.in_need += int(np.count_nonzero(np.any([columns[reason] for reason in REASONS], axis=0)))
        for each in DISTRIBUTIONS:
            # NaN sorts after infinity, so a key whose figure is undefined falls in no bucket.
            self.buckets[each.figure] += np.sort(columns[each.figure]).searchsorted(each.bounds, "right")

    def add(self, other: "Counts") -> None:
        self.statuses.update(other.statuses)
        self.reasons.update(other.reasons)
        self.in_need += other.in_need
        for figure, buckets in other.buckets.items():
            self.buckets[figure] += buckets


@dataclass(frozen=True, slots=True)
class Coefficients:
    mean: list[float]
    std_error: list[float]
    version: tuple[int, str]
    """The key's count of references and its entropy, which change whenever the posterior does."""
    census: int
    """The number of the census that worked these out."""


@dataclass(frozen=True, slots=True)
class Share:
    """One partition's part of a census."""

    counts: Counts
    shown: Sensors
    coefficients: Mapping[str, Coefficients]
    """Of the keys shown."""


@dataclass(frozen=True, slots=True)
class Census:
    """Never changed once made, so any thread may read it."""

    shares: Mapping[int, Share] = field(default_factory=dict)
    fleet_time: float = np.nan
    number: int = 0

    def without(self, partition: int) -> "Census":
        shares = {held: share for held, share in self.shares.items() if held != partition}
        return replace(self, shares=shares)

    def counts(self) -> Counts:
        total = Counts()
        for share in self.shares.values():
            total.add(share.counts)
        return total


def take_census(
    watches: Sequence[Watch], previous: Census, limit: int, pinned: Sequence[str]
) -> Generator[None, None, Census]:
    """Count every key and choose up to `limit` to show. The calibrators may move on between steps."""
    for watch in watches:
        yield from watch.refresh()
    stride = 1 + sum(map(len, watches)) // _CLOCKS_SAMPLED
    now = fleet_time(np.concatenate([np.zeros(0), *(watch.clocks(stride) for watch in watches)]))

    counts = {watch.partition: Counts() for watch in watches}
    best = np.zeros((3, 0))  # The rank, partition and slot of each candidate.
    for watch in watches:
        share = previous.shares.get(watch.partition)
        favoured = [
            (_held(watch, share.shown.keys if share else []), _INCUMBENT),
            (_held(watch, pinned), _PINNED),
        ]
        for start in range(0, len(watch), _SLOTS_A_STEP):
            slots = watch.used_slots(start, start + _SLOTS_A_STEP)
            columns = watch.assess(slots, now)
            counts[watch.partition].count(columns)
            ranks = columns["rank"] + sum(
                bonus * np.isin(slots, chosen) for chosen, bonus in favoured if len(chosen)
            )
            best = _highest(np.hstack([best, [ranks, np.full(len(slots), watch.partition), slots]]), limit)
            yield

    shown = {}
    for watch in watches:
        slots = best[2, best[1] == watch.partition].astype(np.int64)
        keys = [key for key in map(watch.calibrator.keys.__getitem__, slots.tolist()) if key is not None]
        shown[watch] = watch.look(keys, now)
        watch.follow_many(watch.slots_of(keys), len(keys) / max(limit, 1))
        yield

    coefficients = yield from _work_out_coefficients(shown, previous)
    shares = {
        each.partition: Share(counts[each.partition], shown[each], coefficients[each]) for each in watches
    }
    return Census(shares, now, previous.number + 1)


def _work_out_coefficients(
    shown: Mapping[Watch, Sensors], previous: Census
) -> Generator[None, None, dict[Watch, dict[str, Coefficients]]]:
    """For every key that is newly shown, and for the changed ones that have waited longest."""
    found: dict[Watch, dict[str, Coefficients]] = {}
    new, changed = [], []
    for watch, sensors in shown.items():
        known = share.coefficients if (share := previous.shares.get(watch.partition)) else {}
        found[watch] = {key: known[key] for key in sensors.keys if key in known}
        versions = zip(sensors.columns["n"].tolist(), map(float.hex, sensors.columns["entropy"]), strict=True)
        for key, version in zip(sensors.keys, versions, strict=True):
            if key not in known:
                new.append((watch, key, version))
            elif known[key].version != version:
                changed.append((watch, key, version))
    changed.sort(key=lambda each: found[each[0]][each[1]].census)
    due: dict[Watch, dict[str, tuple[int, str]]] = {}
    for watch, key, version in new + changed[:_REWORKED]:
        due.setdefault(watch, {})[key] = version
    for watch, wanted in due.items():
        remaining = iter(wanted)
        while keys := list(islice(filter(watch.calibrator.slots.__contains__, remaining), _REWORKED)):
            for key, posterior in zip(keys, watch.calibrator.describe(keys), strict=True):
                figures = posterior.mean.tolist(), posterior.std_error.tolist()
                found[watch][key] = Coefficients(*figures, wanted[key], previous.number + 1)
            yield
    return found


def _held(watch: Watch, keys: Sequence[str]) -> Integers:
    return watch.slots_of([key for key in keys if key in watch.calibrator.slots])


def _highest(candidates: Floats, limit: int) -> Floats:
    if candidates.shape[1] <= limit:
        return candidates
    return candidates[:, np.argpartition(-candidates[0], limit)[:limit]]
