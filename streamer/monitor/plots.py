"""Where to draw a sensor's curve and its recent readings. The page's template turns this into SVG."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from streamer.model.results import Floats
from streamer.monitor.api import Sensor
from streamer.monitor.recent import COLUMNS

LEFT, RIGHT, TOP, BOTTOM = 58, 610, 8, 176
_CURVE_POINTS = 60
_SMALLEST = 1e-200
_TIME_STEPS = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21600, 43200, 86400)
_LAST_DATE = 2.5e11
"""Epoch seconds, a little short of the year 10000."""

Ticks = list[tuple[float, str]]
Points = list[tuple[float, float]]


@dataclass(frozen=True, slots=True)
class Plot:
    """In the coordinates of the picture."""

    x_label: str
    x_ticks: Ticks
    y_ticks: Ticks
    line: Points
    band: Points
    references: Points
    marks: list[float]
    """Where along x the readings lie."""


def curve_plot(sensor: Sensor, feature: int, name: str) -> Plot | None:
    """The calibration along one feature, with the others held at their centres."""
    centre, low, high = sensor.model.feature_ranges(0)
    read, referenced = sensor.readings[:, len(COLUMNS) :], sensor.references[:, len(COLUMNS) :]
    if not sensor.figures["n"] or not np.isfinite(centre).all():
        return None

    def along(values: Floats) -> Floats:
        x = np.tile(centre, (len(values), 1))
        x[:, feature] = values
        return x

    span = _span(np.concatenate([[low[feature], high[feature]], read[:, feature], referenced[:, feature]]))
    grid = np.linspace(*span, _CURVE_POINTS)
    curve = sensor.predict(along(grid))
    # Each reference is moved by what the other features explain, so that it can be compared with this curve.
    explained = (
        sensor.predict(np.ascontiguousarray(referenced)).mean
        - sensor.predict(along(referenced[:, feature])).mean
    )
    references = (referenced[:, feature], sensor.references[:, COLUMNS.index("y")] - explained)
    return _plot(
        name, _number_ticks, grid, (curve.mean, curve.lower, curve.upper), references, read[:, feature]
    )


def history_plot(sensor: Sensor) -> Plot | None:
    """Each recent prediction as it was made, against time, or in order where some have no time."""
    time, y, mean, lower, upper = sensor.readings[:, : len(COLUMNS)].T
    if np.all(np.abs(time) < 1000 * _LAST_DATE):
        order, x, label, ticks = np.argsort(time, kind="stable"), time / 1000, "time (UTC)", _time_ticks
    else:
        order, x, label, ticks = np.arange(len(y)), np.arange(1.0, len(y) + 1), "reading", _number_ticks
    return _plot(label, ticks, x[order], (mean[order], lower[order], upper[order]), (x, y), x[:0])


def _plot(
    label: str,
    ticks: Callable[[float, float], Ticks],
    x: Floats,
    predicted: tuple[Floats, Floats, Floats],
    references: tuple[Floats, Floats],
    marks: Floats,
) -> Plot | None:
    mean, lower, upper = predicted
    if not np.isfinite(mean).any():
        return None
    # The first intervals of a key can be a thousand times the later ones, and are left to run off the plot.
    widths = (upper - lower)[np.isfinite(upper - lower)]
    reach = float(np.median(widths)) if len(widths) else 0.0
    shown = [mean, np.maximum(lower, mean - reach), np.minimum(upper, mean + reach), references[1]]
    x_span, y_span = _span(x), _span(np.concatenate(shown), margin=0.05)

    def across(values: Floats) -> list[float]:
        return list(np.interp(values, x_span, (LEFT, RIGHT)).round(1).tolist())

    def down(values: Floats) -> list[float]:
        return list(np.interp(values, y_span, (BOTTOM, TOP)).round(1).tolist())

    def points(x: Floats, y: Floats) -> Points:
        defined = np.isfinite(y)
        return list(zip(across(x[defined]), down(y[defined]), strict=True))

    return Plot(
        label,
        [(across(np.array([value]))[0], text) for value, text in ticks(*x_span)],
        [(down(np.array([value]))[0], text) for value, text in _number_ticks(*y_span)],
        points(x, mean),
        points(x, upper) + points(x, lower)[::-1],
        points(*references),
        across(marks),
    )


def _span(values: Floats, margin: float = 0.0) -> tuple[float, float]:
    """A range that holds the values and is never empty."""
    finite = values[np.isfinite(values)]
    low, high = float(finite.min()), float(finite.max())
    room = (
        margin * (high - low)
        if high - low > max(1e-14 * abs(high), _SMALLEST)
        else max(1e-9 * abs(high), 1.0)
    )
    return low - room, high + room


def _round_step(low: float, high: float) -> float:
    rough = (high - low) / 6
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
    elif step := next((step for step in _TIME_STEPS if step >= (high - low) / 6), 0):
        form = "%H:%M:%S" if step < 60 else "%H:%M" if step < 7200 else "%d %b %H:%M"
    else:
        step, form = 86400 * _round_step(low / 86400, high / 86400), "%Y-%m-%d"
    return [
        (
            value,
            datetime.fromtimestamp(max(value, 0), UTC).strftime(form).removesuffix("000" * ("%f" in form)),
        )
        for value in _multiples(low, high, step)
    ]
