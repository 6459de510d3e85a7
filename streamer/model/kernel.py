"""The loop over a batch of events: predict each, then learn it. Every entry point runs this one."""

import math
from functools import cache
from typing import Any

from streamer.model import layout as cell
from streamer.model import textbook
from streamer.model.adaptive.forecast import forecast, is_extrapolating, is_stale
from streamer.model.adaptive.learning import learn
from streamer.model.adaptive.root_free import copy
from streamer.model.basis import expand, widen_ranges
from streamer.model.clock import note_reading, since_reference, tick
from streamer.model.compiled import Cells, at, helper, kernel, source_digest
from streamer.model.layout import Shape
from streamer.model.results import CHANGED, EXTRAPOLATING, OK, OUTLIER, STALE, WARMING_UP
from streamer.model.student import TABLE_SIZE, quantile

RECENT_REFERENCES = 100
OVERLOAD = 1e10


@helper
def _mean_basis(shape: Shape, row: Cells, x: Cells, readings: int, basis: Cells, spare: Cells) -> None:
    for reading in range(readings):
        expand(shape, at(x, reading * shape.features), at(row, cell.CENTRES), spare if reading else basis)
        for term in range(shape.terms if reading else 0):
            basis[term] += (spare[term] - basis[term]) / (reading + 1)


@helper
def _overload_ends(shape: Shape, row: Cells, x: Cells) -> bool:
    """Whether a feature has so far read one huge code, about which this x would lose its digits."""
    ends = False
    for feature in range(shape.features):
        code = abs(row[cell.CENTRES + feature])
        if code > OVERLOAD and row[shape.lows + feature] == row[shape.highs + feature]:
            ends |= 0 < 1e6 * abs(x[feature]) < code
    return ends


@helper
def _score(row: Cells, error: float, half_width: float) -> None:
    if abs(error) < 1e150 and half_width >= 0:
        kept, covered = 1 - 1 / RECENT_REFERENCES, 1.0 if abs(error) <= half_width else 0.0
        row[cell.RECENT_SQUARED_ERROR] = kept * row[cell.RECENT_SQUARED_ERROR] + error * error
        row[cell.RECENT_COVERAGE] = kept * row[cell.RECENT_COVERAGE] + covered
        row[cell.RECENT_WEIGHT] = kept * row[cell.RECENT_WEIGHT] + 1


@helper
def _defined(value: float) -> float:
    return value if abs(value) < math.inf else math.nan


@cache
def kernel_for(adaptive: bool) -> Any:
    """The compiled loop of one of the two models. It checks nothing: `Posteriors` does."""
    digest = source_digest()

    def run(
        shapes: Any, own_cells: Any, state: Any, learning: bool,
        slots: Any, times: Any, xs: Any, ys: Any, bounds: Any, pooled_xs: Any,
        figures: Any, counts: Any, statuses: Any,
    ) -> None:  # fmt: skip
        _ = digest
        shape, size = shapes[0], len(slots)
        # One array holds all three, since each argument costs a call from Python about 0.1 µs.
        fresh, quantiles = at(own_cells, 0), at(own_cells, shape.width)
        basis = at(quantiles, TABLE_SIZE)
        spare = at(basis, shape.terms + 1)
        for event in range(size):
            row, answer = at(state, slots[event] * shape.width), at(figures, event)
            time, y = times[event], ys[event] if learning else math.nan
            pooled = bounds[event + 1] - bounds[event] if len(bounds) else 0
            x = (
                at(pooled_xs, bounds[event] * shape.features)
                if pooled > 0
                else at(xs, event * shape.features)
            )
            readings = max(pooled, 1)

            _mean_basis(shape, row, x, readings, basis, spare)
            elapsed = since_reference(row, time)
            status = OK
            if adaptive:
                expected = forecast(shape, row, basis, elapsed, spare)
                mean, squared_scale, model_share, dof = expected[:4]
                if math.isnan(shape.tolerance) and is_stale(expected):
                    status = STALE
                elif is_extrapolating(shape, row, x, expected):
                    status = EXTRAPOLATING
            else:
                mean, squared_scale, model_share, dof = textbook.forecast(shape, row, basis, spare)
            half_width = _defined(quantile(quantiles, dof) * math.sqrt(squared_scale))
            tails = 1 + 2 / (dof - 2) if dof > 2 else math.nan
            variance, model_variance = _defined(squared_scale * tails), _defined(model_share * tails)
            status = WARMING_UP if math.isnan(variance) else STALE if half_width > shape.tolerance else status
            counts[event] = row[cell.COUNT]

            verdict = OK
            if not math.isnan(y):
                if shape.centred and (row[cell.COUNT] == 0 or (adaptive and _overload_ends(shape, row, x))):
                    copy(at(fresh, cell.CENTRES), at(row, cell.CENTRES), shape.width - cell.CENTRES)
                    row[cell.TARGET_CENTRE] = y
                    for feature in range(shape.features):
                        row[cell.CENTRES + feature] = x[feature]
                    if not adaptive:
                        textbook.start(shape, row, spare)
                    _mean_basis(shape, row, x, readings, basis, spare)
                before, row[cell.TIME_BEFORE_REFERENCE] = row[cell.REFERENCE_CLOCK], row[cell.READING_CLOCK]
                tick(at(row, cell.REFERENCE_CLOCK), row[cell.READING_CLOCK] if math.isnan(time) else time)
                if adaptive:
                    advance = (row[cell.REFERENCE_CLOCK] - before) / 1000
                    verdict = learn(shape, row, fresh, basis, y, expected, elapsed, advance, spare)
                    if verdict == CHANGED:
                        row[cell.LAST_CHANGE_TIME] = row[cell.REFERENCE_CLOCK]
                else:
                    textbook.learn(shape, row, basis, y, spare)
                row[cell.COUNT] += 1
                for reading in range(0 if verdict == OUTLIER else readings):
                    widen_ranges(shape, row, at(x, reading * shape.features))
                _score(row, y - mean, half_width)

            if learning and pooled > 0:
                row[cell.UNSHOWN_VERDICT] = max(row[cell.UNSHOWN_VERDICT], verdict)
            elif learning:
                if not math.isnan(variance):
                    verdict = max(verdict, int(row[cell.UNSHOWN_VERDICT]))
                note_reading(row, time)
                row[cell.UNSHOWN_VERDICT], row[cell.LAST_STATUS] = OK, verdict or status
                row[cell.LAST_VARIANCE], row[cell.LAST_MODEL_VARIANCE] = variance, model_variance
                row[cell.LAST_HALF_WIDTH] = half_width
            statuses[event] = verdict or status
            answer[cell.MEAN * size] = _defined(mean)
            answer[cell.VARIANCE * size] = variance
            answer[cell.MODEL_VARIANCE * size] = model_variance
            answer[cell.LOWER * size] = _defined(mean - half_width)
            answer[cell.UPPER * size] = _defined(mean + half_width)
            answer[cell.REFERENCE_AGE * size] = 0.0 if elapsed < 0 else elapsed
            answer[cell.SQUARED_SCALE * size] = squared_scale
            answer[cell.DOF * size] = dof

    return kernel(run, nogil=True)
