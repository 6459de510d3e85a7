"""The pool's loop over a batch of predictions. Each row depends on its key and on the estimate alone."""

import hashlib
import math
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.model.compiled import at, dot, helper, kernel, source_digest
from streamer.model.pool.basis import Basis, by_address, expand
from streamer.model.pool.blend import Forecast, borrow, combine, for_unknown_unit
from streamer.model.pool.estimate import PERIODS, Estimate
from streamer.model.pool.moments import COUNT, WEIGHT, remember
from streamer.model.results import BORROWED, DISPUTED, OK, STALE, STUCK, Floats, Integers
from streamer.model.student import quantile

FRESH = 12 * 3600.0
"""A key needs no help for this many seconds after a reference, if its curve is as certain as its noise."""


class Events(NamedTuple):
    slots: Integers
    time: Floats
    x: Floats
    y: Floats
    """NaN where there is nothing to learn."""
    kind: NDArray[np.uint8]


class Figures(NamedTuple):
    """Columns of the keys' own predictions, which are changed in place."""

    mean: Floats
    variance: Floats
    model_variance: Floats
    lower: Floats
    upper: Floats
    correction: Floats
    squared_scale: Floats
    dof: Floats


class Setting(NamedTuple):
    user_basis: Basis
    quantiles: Floats
    space: Floats
    """Room to work in."""
    tolerance: float
    """NaN for none."""


@helper
def _fleet_by_address(fleet: Estimate) -> Estimate:
    return Estimate(
        fleet.number, fleet.anchors, fleet.references, by_address(fleet.basis),
        at(fleet.curve, 0), at(fleet.spread, 0), fleet.noise_variance, fleet.independence,
        fleet.usual_level, fleet.level_scale, fleet.loudness, fleet.drift_rate,
        at(fleet.coefficients, 0), at(fleet.coefficient_spread, 0), at(fleet.ends, 0), at(fleet.shift, 0),
        at(fleet.own_error, 0), at(fleet.fitted_error, 0), at(fleet.shared_error, 0), at(fleet.belief, 0),
    )  # fmt: skip


@helper
def _figures_by_address(own: Figures) -> Figures:
    return Figures(
        at(own.mean, 0), at(own.variance, 0), at(own.model_variance, 0), at(own.lower, 0), at(own.upper, 0),
        at(own.correction, 0), at(own.squared_scale, 0), at(own.dof, 0),
    )  # fmt: skip


@helper
def _needs_help(own: Figures, row: int, status: int, n: int, age: float) -> bool:
    """A curve that was set is left as it is, and so is one that is fresh or under dispute."""
    if not own.variance[row] >= 0:
        return True
    if status in (BORROWED, STUCK, DISPUTED):
        return False
    noise = own.variance[row] - own.model_variance[row]
    return bool(n == 0 or (2 * FRESH if math.isnan(age) else age) * own.model_variance[row] > FRESH * noise)


@helper
def _publish(own: Figures, row: int, forecast: Forecast, half_width: float) -> None:
    mean, squared_scale, noise, dof = forecast
    own.correction[row] += mean - own.mean[row]
    own.mean[row], own.lower[row], own.upper[row] = mean, mean - half_width, mean + half_width
    own.squared_scale[row], own.dof[row] = squared_scale, dof
    own.variance[row] = squared_scale / (1 - 2 / dof)
    own.model_variance[row] = max(own.variance[row] - noise, 0.0)


@cache
def compiled_loop() -> Any:
    """Numba's cache watches only this file, but also keys on the closure, which names all the sources."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    digest = source_digest() + hashlib.sha256(sources).hexdigest()

    def run(
        estimate: Estimate, setting: Setting, all_moments: Floats, frozen: NDArray[np.bool_], events: Events,
        figures: Figures, statuses: NDArray[np.uint8], counts: Integers, ages: Floats,
        start: int, stop: int, halting: bool,
    ) -> int:  # fmt: skip
        """Blend each row with the estimate, if that has any anchors, and then remember its reference.

        If `halting`, stop at the first row that needs an estimate. Returns the first row not dealt with.
        """
        _ = digest
        fleet, own, plain = (
            _fleet_by_address(estimate),
            _figures_by_address(figures),
            by_address(setting.user_basis),
        )
        space, quantiles, tolerance = at(setting.space, 0), at(setting.quantiles, 0), setting.tolerance
        slots, times, xs, ys, kinds = events
        for row in range(start, stop):
            status, n, age = statuses[row], counts[row], ages[row]
            x, moments = at(xs, row * plain.features), at(all_moments, slots[row] * all_moments.shape[1])
            if (fleet.anchors or halting) and not frozen[row] and _needs_help(own, row, status, n, age):
                if halting:
                    return row
                now = fleet.ends[PERIODS - 1] if math.isnan(times[row]) else times[row]
                borrowed = borrow(fleet, now, x, space)
                placed = n > 0 and moments[COUNT] == n and moments[WEIGHT] > 0
                has_curve = n > 0 and own.variance[row] >= 0
                if has_curve or placed:
                    scale = own.squared_scale[row] + 1e-300 if has_curve else math.nan
                    noise = scale * (1 - own.model_variance[row] / (own.variance[row] + 1e-300))
                    alone = Forecast(own.mean[row], scale, noise, own.dof[row])
                    forecast = combine(fleet, alone, n, moments, placed, now, age, x, borrowed, space)
                else:
                    forecast = for_unknown_unit(fleet, borrowed)
                half_width = quantile(quantiles, forecast.dof) * math.sqrt(forecast.variance)
                if not has_curve:
                    expand(plain, x, space)
                    own.mean[row] = dot(fleet.coefficients, space, plain.size - plain.features)
                    own.correction[row], statuses[row] = 0.0, STUCK if status == STUCK else BORROWED
                elif status in (OK, STALE) and not math.isnan(tolerance):
                    statuses[row] = STALE if half_width > tolerance else OK
                _publish(own, row, forecast, half_width)
            if not math.isnan(ys[row]) and not frozen[row]:
                remember(moments, plain.features, x, ys[row], kinds[row], status, n, age)
        return stop

    return kernel(run, nogil=True)
