"""Notices a reference whose times are out by whole hours: a wrong time zone, or an hour-ending stamp."""

import logging
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from streamer.engine.join.sites import Sites
from streamer.formats.cells import coded
from streamer.formats.columns import Readings
from streamer.model.results import Floats
from streamer.runtime.ports import Commit, Observer
from streamer.settings import Settings

log = logging.getLogger(__name__)

_HOUR = 3_600_000.0
_BIN = _HOUR / 4
"""Readings are summed in bins this long, which suits every time zone."""
_SHIFTS = np.arange(-24, 25)
# A sample is enough, and keeps the cost small however long the input is.
_MOST_SENSORS, _MOST_BINS, _MOST_READINGS = 8, 50_000, 2_000_000
_FEWEST_PERIODS = 24
_FAR_BETTER = 0.6
"""A shift is reported if it leaves at most this share of the variance that no shift leaves."""
_LEAST_R2 = 0.6


class ShiftCheck(Observer):
    """Give it the references, then the readings (or let it follow a replay), then ask for `warnings`."""

    def __init__(self, settings: Settings) -> None:
        self._targets = {name: _Sample(each) for name, each in settings.by_target.items()}

    def add_references(self, references: Readings) -> None:
        for name, sample in self._targets.items():
            sample.add_references(references.of_target(name)[1])

    def add_readings(self, readings: Readings) -> None:
        for name, sample in self._targets.items():
            if not sample.full:
                sample.add_readings(readings.of_target(name)[1])

    def committed(self, commit: Commit) -> None:
        for effects in commit.effects:
            for predicted in effects.predicted:
                self.add_readings(predicted.readings)

    def warn(self) -> list[str]:
        """Log a sentence for each target whose reference fits far better when moved, and return them."""
        warnings = [sentence for name, sample in self._targets.items() for sentence in sample.advice(name)]
        for sentence in warnings:
            log.warning("%s", sentence)
        return warnings


class _Sample:
    """The references of one target, and the binned readings of a few of its sensors."""

    def __init__(self, settings: Settings) -> None:
        self._reference = settings.reference
        self._sites = Sites(settings) if settings.reference else None
        self._periods: dict[str, list[Floats]] = defaultdict(list)
        """By site: rows of start, end and y."""
        self._bins: dict[tuple[str, str], list[Floats]] = {}
        """By key and site: rows of the bin's start, its count of readings, and the sum of each feature."""
        self._bin_count = self._reading_count = 0

    @property
    def full(self) -> bool:
        return self._bin_count >= _MOST_BINS or self._reading_count >= _MOST_READINGS

    def add_references(self, references: Readings) -> None:
        """Without `[reference]`, these are readings that carry their own y."""
        start = end = references.time
        if self._reference:
            start, end = self._reference.periods(references.time, references.end)
        start = start // _BIN * _BIN
        periods = np.column_stack([start, np.maximum(end, start + _BIN), references.y])
        sites = coded(references.keys)
        for code, rows in _groups(sites.codes, np.isfinite(periods).all(axis=1)):
            self._periods[sites.names[code]].append(periods[rows])

    def add_readings(self, readings: Readings) -> None:
        self._reading_count += len(readings)
        keys = coded(readings.keys)
        sites = coded(self._sites.of(readings)) if self._sites else keys
        usable = np.array([name in self._periods for name in sites.names], np.bool_)[sites.codes]
        if len(self._bins) == _MOST_SENSORS:
            chosen = {key for key, _ in self._bins}
            usable &= np.array([name in chosen for name in keys.names], np.bool_)[keys.codes]
        pairs = keys.codes.astype(np.int64) * len(sites.names) + sites.codes
        for pair, rows in _groups(pairs, usable & np.isfinite(readings.time)):
            key, site = divmod(pair, len(sites.names))
            sensor = keys.names[key], sites.names[site]
            if sensor in self._bins or len(self._bins) < _MOST_SENSORS:
                starts, bin_of_row = np.unique(readings.time[rows] // _BIN * _BIN, return_inverse=True)
                sums = [np.bincount(bin_of_row, column) for column in (None, *readings.x[rows].T)]
                self._bins.setdefault(sensor, []).append(np.column_stack([starts, *sums]))
                self._bin_count += len(starts)

    def advice(self, target: str) -> Iterator[str]:
        with np.errstate(all="ignore"):
            shares = np.array(
                [
                    _unexplained(np.concatenate(bins), np.concatenate(self._periods[site])[:_MOST_BINS])
                    for (_, site), bins in self._bins.items()
                ]
            ).reshape(-1, len(_SHIFTS))
        unshifted = len(_SHIFTS) // 2
        shares = shares[np.isfinite(shares[:, unshifted])]
        if not len(shares):
            return
        typical = np.median(np.nan_to_num(shares, nan=1.0), axis=0)
        best = int(typical.argmin())
        if typical[best] < min(_FAR_BETTER * typical[unshifted] - 1e-9, 1 - _LEAST_R2):
            hours = int(_SHIFTS[best])
            yield (
                f"the reference{f' of {target}' * bool(target)} fits far better when it is moved "
                f"{abs(hours)} hour{'s' * (abs(hours) > 1)} {'later' if hours > 0 else 'earlier'} "
                f"(R² {1 - typical[best]:.2f}, against {1 - typical[unshifted]:.2f} as it is): "
                f"{self._likely_cause(hours)}"
            )

    def _likely_cause(self, hours: int) -> str:
        if not self._reference:
            return "check the time zones and the hour-ending stamps of the files that were merged"
        zones = "check the time zones, input.timezone and reference.input.timezone"
        stamp, step = ("start", 1) if self._reference.stamp == "end" else ("end", -1)
        if hours * 3600 == step * self._reference.period:
            return (
                f'if its times mark the {stamp} of each period, set reference.stamp = "{stamp}"; else {zones}'
            )
        return zones


def _groups(codes: np.ndarray, usable: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each code, with the usable rows that have it."""
    rows = np.flatnonzero(usable)
    rows = rows[np.argsort(codes[rows], kind="stable")]
    distinct, starts = np.unique(codes[rows], return_index=True)
    return zip(distinct.tolist(), np.split(rows, starts[1:]), strict=False)


def _unexplained(bins: Floats, periods: Floats) -> Floats:
    """For each shift of the reference, the share of its variance that least squares leaves."""
    bins = bins[np.argsort(bins[:, 0])]
    totals = np.cumsum(np.vstack([np.zeros(bins.shape[1] - 1), bins[:, 1:]]), axis=0)
    shares = np.full(len(_SHIFTS), np.nan)
    for index, hours in enumerate(_SHIFTS):
        first, last = np.searchsorted(bins[:, 0], periods[:, :2].T + hours * _HOUR)
        met = last > first
        if met.sum() >= _FEWEST_PERIODS + 3 * totals.shape[1]:
            sums = totals[last[met]] - totals[first[met]]
            x, y = sums[:, 1:] / sums[:, :1], periods[met, 2]
            x, y = np.nan_to_num((x - x.mean(axis=0)) / x.std(axis=0), posinf=0, neginf=0), y - y.mean()
            shares[index] = np.var(y - x @ np.linalg.lstsq(x, y)[0]) / np.var(y)
    return shares
