"""A key's life, thinned to what a plot can show without losing a peak or a cycle."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from streamer.formats.spool import Rows, join_rows
from streamer.model.results import CHANGED, DISPUTED, OUTLIER, STUCK, Floats
from streamer.report.holdout import scored

FLAGGED = (OUTLIER, CHANGED, DISPUTED, STUCK)
_MILLISECONDS_AN_HOUR = 3_600_000


class Trace:
    """Takes a key's points in time order. Of each bin of them, it keeps the lowest and the highest."""

    def __init__(self, points: int, references: int, bins: int) -> None:
        self._bin_size = -(-points // bins)
        self._sampled_share = max(2 * bins, 200) / max(references, 1)
        self._random = np.random.default_rng(0)
        self._outline: list[Rows] = []
        self._sample: list[Rows] = []
        self._by_hour = np.zeros((3, 24))
        self.last_reading: np.void | None = None

    @property
    def thinned(self) -> bool:
        return self._bin_size > 2

    @property
    def outline(self) -> Rows:
        """For plots over time."""
        return join_rows(self._outline)

    @property
    def sample(self) -> Rows:
        """For scatter plots: points with references, drawn at random, and the extremes."""
        return join_rows(self._sample)

    def daily_cycle(self) -> tuple[Floats, Floats] | None:
        """The mean reference and held-out value in each hour of the day, if most hours have several."""
        count, y, value = self._by_hour
        return (y / count, value / count) if np.median(count) >= 2 else None

    def add(self, points: Rows) -> None:
        error = points["y"] - points["published"]
        published = np.where(points["joined"], np.nan, points["published"])
        columns = [points["y"], error, published]
        columns += [np.where(points["status"] == status, error, np.nan) for status in FLAGGED]
        self._outline.append(points[_extremes(columns, self._bin_size)])

        references = points[~np.isnan(points["y"])]
        extremes = _extremes([references[name] for name in ("y", "raw", "held_out")], len(references))
        self._sample.append(references[extremes | (self._random.random(len(extremes)) < self._sampled_share)])

        pairs = scored(references[np.isfinite(references["time"])])
        hours = (pairs["time"] // _MILLISECONDS_AN_HOUR % 24).astype(np.int64)
        self._by_hour += [np.bincount(hours, each, 24) for each in (None, pairs["y"], pairs["held_out"])]
        if len(readings := np.flatnonzero(~points["joined"])):
            self.last_reading = points[readings[-1:]][0]


def _extremes(columns: list[Floats], bin_size: int) -> NDArray[np.bool_]:
    """Marks the first row of each bin, and those that hold a column's lowest and highest value in it."""
    count = len(columns[0])
    if bin_size <= 2:
        return np.ones(count, np.bool_)
    starts = np.arange(0, count, bin_size)
    padded = np.full((len(columns), len(starts) * bin_size), np.nan)
    padded[:, :count] = columns
    bins = padded.reshape(len(columns), -1, bin_size)
    kept = np.zeros(count, np.bool_)
    for signed in (bins, -bins):
        kept[starts + np.where(np.isnan(signed), np.inf, signed).argmin(axis=2)] = True
    kept[[0, -1]] = True
    return kept


def follow(stretches: Iterable[Rows], traces: Mapping[int, Trace]) -> None:
    """Give each trace its slot's points, from stretches that are sorted by slot."""
    for points in stretches:
        slots = np.ascontiguousarray(points["slot"])
        for slot, trace in traces.items():
            start, stop = np.searchsorted(slots, [slot, slot + 1])
            if start < stop:
                trace.add(points[start:stop])
