"""Where to draw a sensor's curve and its recent readings. The page's template turns this into SVG.

Positions are percentages of the plot's width and height, so that its text keeps one size on any screen.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from streamer.model.results import Floats

_SMALLEST = 1e-200
_MOST_TICKS = 6
_TIME_STEPS = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21600, 43200, 86400)
_TIME_FORMS = ((30, "%H:%M:%S"), (10800, "%H:%M"), (43200, "%d %b %H:%M"), (86400, "%d %b"))
LAST_DATE = 2.5e11
"""Epoch seconds, a little short of the year 10000."""
_TRIMMED = 0.05
_FENCE = 1.5
"""How far a value may lie from the bulk, in widths of the bulk, and still be given room."""

Ticks = list[tuple[float, str]]
Points = list[tuple[float, float]]


@dataclass(frozen=True, slots=True)
class Plot:
    x_label: str
    x_ticks: Ticks
    y_ticks: Ticks
    line: Points
    band: Points
    references: Points
    off_scale: Points
    """Values that would flatten the rest, each at the edge that it lies beyond."""
    marks: list[float]
    """Where along x the readings lie."""


def curve_plot(sensor: Mapping[str, Any]) -> Plot | None:
    """`sensor` is an answer of `/api/sensor`."""
    if not sensor["curve"]:
        return None
    feature = sensor["curve"]["feature"]
    curve = {name: np.array(values, float) for name, values in sensor["curve"].items() if name != "feature"}
    marks = np.array([reading["x"][sensor["features"].index(feature)] for reading in sensor["readings"]])
    references = curve["reference_x"], curve["reference_y"]
    return _plot(feature, _number_ticks, curve["x"], curve, references, marks)


def readings_plot(sensor: Mapping[str, Any]) -> Plot | None:
    """Each recent prediction as it was made, against time, or in order where some have no time."""
    readings, references = _columns(sensor["readings"]), _columns(sensor["references"])
    time, no_marks = readings["time"] / 1000, np.zeros(0)
    if not np.all(np.abs(time) < LAST_DATE):
        count = np.arange(1.0, len(time) + 1)
        return _plot("reading", _number_ticks, count, readings, (count, readings["y"]), no_marks)
    # References are kept for longer than readings, and those before the first reading are left out.
    shown = references["time"] / 1000 >= time.min(initial=math.inf)
    order = np.argsort(time, kind="stable")
    in_order = {name: column[order] for name, column in readings.items()}
    points = references["time"][shown] / 1000, references["y"][shown]
    return _plot("time (UTC)", _time_ticks, time[order], in_order, points, no_marks)


def usual_span(values: Floats, margin: float = 0.0) -> tuple[float, float]:
    """A range that holds the values but for a few far from the rest, and is never empty."""
    kept = np.sort(values[np.isfinite(values)])
    trimmed = math.ceil(_TRIMMED * len(kept))
    if len(kept) >= 5 and (bulk := kept[-1 - trimmed] - kept[trimmed]) > 0:
        kept = kept[(kept >= kept[trimmed] - _FENCE * bulk) & (kept <= kept[-1 - trimmed] + _FENCE * bulk)]
    low, high = (float(kept[0]), float(kept[-1])) if len(kept) else (0.0, 0.0)
    distinct = high - low > max(1e-14 * abs(high), _SMALLEST)
    room = margin * (high - low) if distinct else max(1e-9 * abs(high), 1.0)
    return low - room, high + room


def _columns(rows: list[dict[str, Any]]) -> dict[str, Floats]:
    return {
        name: np.array([row[name] for row in rows], float) for name in ("time", "y", "mean", "lower", "upper")
    }


def _plot(
    label: str,
    ticks: Callable[[float, float], Ticks],
    x: Floats,
    predicted: Mapping[str, Floats],
    references: tuple[Floats, Floats],
    marks: Floats,
) -> Plot | None:
    mean, lower, upper = predicted["mean"], predicted["lower"], predicted["upper"]
    if not np.isfinite(mean).any():
        return None
    # The first intervals of a key can be a thousand times the later ones, and are left to run off the plot.
    widths = (upper - lower)[np.isfinite(upper - lower)]
    reach = float(np.median(widths)) if len(widths) else 0.0
    shown = [mean, np.maximum(lower, mean - reach), np.minimum(upper, mean + reach), references[1]]
    x_span, y_span = usual_span(x), usual_span(np.concatenate(shown), margin=0.05)

    def across(values: Any) -> list[float]:
        return list(np.interp(values, x_span, (0, 100)).round(2).tolist())

    def down(values: Any) -> list[float]:
        return list(np.interp(values, y_span, (100, 0)).round(2).tolist())

    def points(x: Floats, y: Floats, chosen: Any = True) -> Points:
        drawn = np.isfinite(y) & chosen
        return list(zip(across(x[drawn]), down(y[drawn]), strict=True))

    def inside(x: Floats, y: Floats) -> Any:
        return (x == np.clip(x, *x_span)) & (y == np.clip(y, *y_span))

    on_axis = x == np.clip(x, *x_span)
    return Plot(
        label,
        [(across([value])[0], text) for value, text in ticks(*x_span)],
        [(down([value])[0], text) for value, text in _number_ticks(*y_span)],
        points(x, mean, on_axis),
        points(x, upper, on_axis) + points(x, lower, on_axis)[::-1],
        points(*references, inside(*references)),
        points(*references, ~inside(*references)) + points(x, mean, ~inside(x, mean)),
        across(marks),
    )


def _round_step(low: float, high: float) -> float:
    rough = (high - low) / _MOST_TICKS
    decade = 10.0 ** math.floor(math.log10(rough))
    return next(decade * factor for factor in (1, 2, 5, 10, 20) if decade * factor >= rough)


def _multiples(low: float, high: float, step: float) -> list[float]:
    return [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _number_ticks(low: float, high: float) -> Ticks:
    step = _round_step(low, high)
    digits = max(6, math.ceil(math.log10(max(abs(low), abs(high)) / step)) + 1)
    return [(value, f"{value:.{digits}g}") for value in _multiples(low, high, step)]


def _time_ticks(low: float, high: float) -> Ticks:
    if high - low < 3:
        step, form = _round_step(low, high), "%M:%S.%f"
    elif step := next((step for step in _TIME_STEPS if step >= (high - low) / _MOST_TICKS), 0):
        form = next(form for longest, form in _TIME_FORMS if step <= longest)
    else:
        step, form = 86400 * _round_step(low / 86400, high / 86400), "%Y-%m-%d"
    return [
        (
            value,
            datetime.fromtimestamp(max(value, 0), UTC).strftime(form).removesuffix("000" * ("%f" in form)),
        )
        for value in _multiples(low, high, step)
    ]
