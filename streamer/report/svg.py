"""Charts that fit any width. The marks are SVG that stretches, and the labels are HTML that does not.

A chart is plain data, which the page's template draws.
"""

from dataclasses import dataclass, field
from datetime import UTC
from functools import lru_cache
from typing import NamedTuple

import matplotlib.dates
import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from streamer.model.results import Floats

SIZE = 1000
"""Of the drawing area, each way, in the SVG's own units."""
_MILLISECONDS_A_DAY = 86_400_000
_ROUND_NUMBERS = MaxNLocator(5, steps=[1, 2, 5, 10])


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    dated: bool = False
    """Whether the values are epoch milliseconds."""

    def share(self, values: Floats) -> Floats:
        return (values - self.low) / (self.high - self.low)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The place of each tick, in percent, and its text."""
        values, texts = (_date_ticks if self.dated else _number_ticks)(self.low, self.high)
        places = np.round(100 * self.share(values), 1).tolist()
        return [(place, text) for place, text in zip(places, texts, strict=True) if 0 <= place <= 100]


def axis_for(label: str, *columns: Floats) -> Axis:
    """An axis that holds every value but the wild few that would flatten the rest."""
    values = np.sort(np.concatenate([np.ravel(column) for column in columns]))
    values = values[np.isfinite(values)]
    if not len(values):
        return Axis(label, 0, 1)
    low, high = values[len(values) // 20], values[-1 - len(values) // 20]
    if high > low:
        values = values[(values >= low - 5 * (high - low)) & (values <= high + 5 * (high - low))]
    margin = max(0.04 * (np.ptp(values) or abs(values[0]) or 1.0), 1e-12 * abs(values[0]))
    return Axis(label, float(values[0] - margin), float(values[-1] + margin))


def _number_ticks(low: float, high: float) -> tuple[Floats, list[str]]:
    values = np.asarray(_ROUND_NUMBERS.tick_values(low, high))
    step = values[1] - values[0]
    digits = int(np.log10(abs(values).max() / step)) + 2
    values[abs(values) < step / 2] = 0
    return values, [f"{value:.{max(digits, 6)}g}" for value in values]


@lru_cache(maxsize=64)  # The keys of a fleet mostly share their first and last times.
def _date_ticks(low: float, high: float) -> tuple[Floats, list[str]]:
    dates = matplotlib.dates
    ends = dates.num2date([low / _MILLISECONDS_A_DAY, high / _MILLISECONDS_A_DAY], UTC)  # type: ignore[no-untyped-call]
    locator = dates.AutoDateLocator(UTC, minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
    days = np.asarray(locator.tick_values(*ends))  # type: ignore[no-untyped-call]
    forms = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%M:%S"]
    firsts = ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"]
    formatter = dates.ConciseDateFormatter(locator, UTC, formats=forms, zero_formats=firsts)  # type: ignore[no-untyped-call]
    return days * _MILLISECONDS_A_DAY, formatter.format_ticks(days)  # type: ignore[no-untyped-call]


class Mark(NamedTuple):
    style: str
    """Classes of the page's style sheet."""
    path: str
    label: str


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis
    shape: str = "small"
    """Or "wide" or "strip", which both take a whole row of the page."""
    marks: list[Mark] = field(default_factory=list)
    off_scale: list[tuple[float, str]] = field(default_factory=list)
    """Where values leave the chart: the place in percent, and "above" or "below"."""
    beyond: list[float] = field(default_factory=list)
    """Those values."""

    @property
    def furthest(self) -> list[float]:
        """The lowest value below the scale and the highest above it, where there are any."""
        lowest, highest = min(self.beyond), max(self.beyond)
        return [lowest] * (lowest < self.y.low) + [highest] * (highest > self.y.high)

    def line(self, x: Floats, y: Floats, style: str, label: str = "") -> None:
        """A line that is broken wherever x or y is NaN."""
        pieces = (_path(self._place(x[rows], y[rows])) + "h0" for rows in _unbroken(x, y))
        self._add(f"line {style}", "".join(pieces), label)

    def band(self, x: Floats, lower: Floats, upper: Floats, style: str, label: str = "") -> None:
        outlines = (
            self._place(np.r_[x[rows], x[rows][::-1]], np.r_[lower[rows], upper[rows][::-1]])
            for rows in _unbroken(x, lower, upper)
        )
        self._add(f"band {style}", "".join(_path(outline) + "z" for outline in outlines), label)

    def dots(self, x: Floats, y: Floats, style: str, label: str = "") -> None:
        """Dots, which are smaller as they get many. One that is off the scale is drawn at its edge."""
        known = np.isfinite(x + y)
        places = dict.fromkeys(map(tuple, self._place(x[known], y[known]).clip(0, SIZE).tolist()))
        size = "few" if len(places) <= 60 else "many"
        self._add(f"dots {size} {style}", "".join(f"M{x} {y}h0" for x, y in places), label)

    def mark_off_scale(self, x: Floats, y: Floats) -> None:
        """Put an arrow at the edge for each value that the axes cannot hold."""
        places = np.round(100 * self.x.share(x).clip(0, 1))
        for side, off in (("above", y > self.y.high), ("below", y < self.y.low)):
            off &= np.isfinite(places)
            self.off_scale += [(place, side) for place in np.unique(places[off]).tolist()]
            self.beyond += y[off].tolist()

    def _add(self, style: str, path: str, label: str) -> None:
        if path:
            self.marks.append(Mark(style, path, label))

    def _place(self, x: Floats, y: Floats) -> NDArray[np.int64]:
        shares = np.column_stack([self.x.share(x), 1 - self.y.share(y)])
        return np.asarray(np.rint(SIZE * shares.clip(-9, 10)), np.int64)


def _path(places: NDArray[np.int64]) -> str:
    return "M" + " ".join(map(str, places.ravel().tolist()))


def _unbroken(*columns: Floats) -> list[slice]:
    """The stretches in which every column is finite."""
    edges = np.flatnonzero(np.diff(np.isfinite(columns).all(axis=0), prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]
