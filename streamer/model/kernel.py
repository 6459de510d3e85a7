"""The loop over a batch of events: predict each, then learn it. Every entry point runs this one."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from streamer.model import textbook
from streamer.model.basis import expand
from streamer.model.clock import note_reading, since_reference, tick
from streamer.model.compiled import Cells, at, helper, kernel, source_digest
from streamer.model.layout import (
    CENTRES,
    COUNT,
    DOF,
    LAST_HALF_WIDTH,
    LAST_MODEL_VARIANCE,
    LAST_STATUS,
    LAST_VARIANCE,
    LOWER,
    MEAN,
    MODEL_VARIANCE,
    RECENT_COVERAGE,
    RECENT_SQUARED_ERROR,
    RECENT_WEIGHT,
    REFERENCE_AGE,
    REFERENCE_CLOCK,
    SQUARED_SCALE,
    TARGET_CENTRE,
    UPPER,
    VARIANCE,
    Shape,
)
from streamer.model.results import OK, STALE, WARMING_UP
from streamer.model.student import quantile

RECENT_REFERENCES = 100


@helper
def _mean_basis(shape: Shape, row: Cells, x: Cells, readings: int, basis: Cells, spare: Cells) -> None:
    expand(shape, x, at(row, CENTRES), basis)
    for reading in range(1, readings):
        expand(shape, at(x, reading * shape.features), at(row, CENTRES), spare)
        for term in range(shape.terms):
            basis[term] += (spare[term] - basis[term]) / (reading + 1)


@helper
def _widen_ranges(shape: Shape, row: Cells, x: Cells, readings: int) -> None:
    for reading in range(readings):
        for feature in range(shape.features):
            value = x[reading * shape.features + feature]
            row[shape.lows + feature] = min(row[shape.lows + feature], value)
            row[shape.highs + feature] = max(row[shape.highs + feature], value)


@helper
def _score(row: Cells, error: float, half_width: float) -> None:
    if abs(error) < 1e150 and half_width >= 0:
        kept = 1 - 1 / RECENT_REFERENCES
        row[RECENT_SQUARED_ERROR] = kept * row[RECENT_SQUARED_ERROR] + error * error
        row[RECENT_COVERAGE] = kept * row[RECENT_COVERAGE] + (1.0 if abs(error) <= half_width else 0.0)
        row[RECENT_WEIGHT] = kept * row[RECENT_WEIGHT] + 1


@helper
def _defined(value: float) -> float:
    return value if abs(value) < math.inf else math.nan


@cache
def kernel_for(is_adaptive: bool) -> Callable[..., None]:
    """The compiled loop of one of the two models. It checks nothing: `Posteriors` does."""
    digest = source_digest()

    def run(
        shapes: Any, quantiles: Any, work: Any, state: Any, learning: bool,
        slots: Any, times: Any, xs: Any, ys: Any, bounds: Any, pooled_xs: Any,
        figures: Any, counts: Any, statuses: Any,
    ) -> None:  # fmt: skip
        _ = digest
        shape = shapes[0]
        basis, spare, table = at(work, 0), at(work, shape.terms + 1), at(quantiles, 0)
        for event in range(len(slots)):
            row = at(state, slots[event] * state.shape[1])
            time, y = times[event], ys[event] if learning else math.nan
            x, readings, pooled = at(xs, event * shape.features), 1, False
            if len(bounds) and bounds[event + 1] > bounds[event]:
                x = at(pooled_xs, bounds[event] * shape.features)
                readings, pooled = bounds[event + 1] - bounds[event], True

            _mean_basis(shape, row, x, readings, basis, spare)
            elapsed = since_reference(row, time)
            mean, squared_scale, model_share, dof = textbook.forecast(shape, row, basis, spare)
            half_width = _defined(quantile(table, dof) * math.sqrt(squared_scale))
            inflation = 1 + 2 / (dof - 2) if dof > 2 else math.nan
            variance = _defined(squared_scale * inflation)
            status = WARMING_UP if math.isnan(variance) else STALE if half_width > shape.tolerance else OK
            counts[event] = row[COUNT]

            if not math.isnan(y):
                if row[COUNT] == 0 and shape.intercept:
                    row[TARGET_CENTRE] = y
                    for feature in range(shape.features):
                        row[CENTRES + feature] = x[feature]
                    textbook.start(shape, row, spare)
                    _mean_basis(shape, row, x, readings, basis, spare)
                textbook.learn(shape, row, basis, y, spare)
                row[COUNT] += 1
                tick(at(row, REFERENCE_CLOCK), time)
                _widen_ranges(shape, row, x, readings)
                _score(row, y - mean, half_width)

            figures[MEAN, event] = _defined(mean)
            figures[VARIANCE, event] = variance
            figures[MODEL_VARIANCE, event] = _defined(model_share * inflation)
            figures[LOWER, event] = _defined(mean - half_width)
            figures[UPPER, event] = _defined(mean + half_width)
            figures[REFERENCE_AGE, event] = 0.0 if elapsed < 0 else elapsed
            figures[SQUARED_SCALE, event] = squared_scale
            figures[DOF, event] = dof
            statuses[event] = status
            if learning and not pooled:
                note_reading(row, time)
                row[LAST_STATUS], row[LAST_HALF_WIDTH] = status, half_width
                row[LAST_VARIANCE], row[LAST_MODEL_VARIANCE] = variance, figures[MODEL_VARIANCE, event]

    return kernel(run)
