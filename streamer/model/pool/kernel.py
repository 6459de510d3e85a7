"""The pool's loop over a batch of predictions. Each row depends on its key and on the estimate alone."""

import hashlib
import math
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.model.compiled import at, dot, helper, kernel, source_digest
from streamer.model.pool.basis import Basis, expand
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


class Columns(NamedTuple):
    """The keys' own predictions, which are changed in place."""

    mean: Floats
    variance: Floats
    model_variance: Floats
    lower: Floats
    upper: Floats
    correction: Floats
    squared_scale: Floats
    dof: Floats
    status: NDArray[np.uint8]
    reference_age: Floats
    n: Integers


class Setting(NamedTuple):
    user_basis: Basis
    quantiles: Floats
    space: Floats
    """Room to work in."""
    tolerance: float
    """NaN for none."""


@helper
def _needs_help(own: Columns, row: int) -> bool:
    """A curve that was set is left as it is, and so is one that is fresh or under dispute."""
    if not own.variance[row] >= 0:
        return True
    if own.status[row] == BORROWED or own.status[row] == STUCK or own.status[row] == DISPUTED:
        return False
    age = 2 * FRESH if math.isnan(own.reference_age[row]) else own.reference_age[row]
    noise = own.variance[row] - own.model_variance[row]
    return bool(own.n[row] == 0 or age * own.model_variance[row] > FRESH * noise)


@helper
def _publish(setting: Setting, own: Columns, row: int, forecast: Forecast) -> None:
    mean, squared_scale, noise, dof = forecast
    half_width = quantile(at(setting.quantiles, 0), dof) * math.sqrt(squared_scale)
    own.correction[row] += mean - own.mean[row]
    own.mean[row], own.lower[row], own.upper[row] = mean, mean - half_width, mean + half_width
    own.squared_scale[row], own.dof[row], own.variance[row] = (
        squared_scale,
        dof,
        squared_scale / (1 - 2 / dof),
    )
    own.model_variance[row] = max(own.variance[row] - noise, 0.0)
    if (own.status[row] == OK or own.status[row] == STALE) and not math.isnan(setting.tolerance):
        own.status[row] = STALE if half_width > setting.tolerance else OK


@cache
def compiled_loop() -> Any:
    """Numba's cache watches only this file, but also keys on the closure, which names all the sources."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    digest = source_digest() + hashlib.sha256(sources).hexdigest()

    def run(
        fleet: Estimate, setting: Setting, all_moments: Floats, frozen: NDArray[np.bool_],
        events: Events, own: Columns, start: int, stop: int, halting: bool,
    ) -> int:  # fmt: skip
        """Blend each row with the estimate, if that has any anchors, and then remember its reference.

        If `halting`, stop at the first row that needs an estimate. Returns the first row not dealt with.
        """
        _ = digest
        features, space = events.x.shape[1], at(setting.space, 0)
        for row in range(start, stop):
            slot, status, n, age = events.slots[row], own.status[row], own.n[row], own.reference_age[row]
            x, moments = at(events.x, row * features), at(all_moments, slot * all_moments.shape[1])
            if (fleet.anchors or halting) and not frozen[row] and _needs_help(own, row):
                if halting:
                    return row
                now = fleet.ends[PERIODS - 1] if math.isnan(events.time[row]) else events.time[row]
                borrowed = borrow(fleet, now, x, space)
                placed = n > 0 and moments[COUNT] == n and moments[WEIGHT] > 0
                has_curve = n > 0 and own.variance[row] >= 0
                if has_curve or placed:
                    scale = own.squared_scale[row] if has_curve else math.nan
                    noise = scale * (1 - own.model_variance[row] / own.variance[row]) if scale else 0.0
                    alone = Forecast(own.mean[row], scale + 1e-300, noise, own.dof[row])
                    forecast = combine(fleet, alone, n, moments, placed, now, age, x, borrowed, space)
                else:
                    forecast = for_unknown_unit(fleet, borrowed)
                if not has_curve:
                    expand(setting.user_basis, x, space)
                    own.mean[row] = dot(at(fleet.coefficients, 0), space, len(fleet.coefficients))
                    own.correction[row], own.status[row] = 0.0, STUCK if status == STUCK else BORROWED
                _publish(setting, own, row, forecast)
            if not math.isnan(events.y[row]):
                remember(moments, features, x, events.y[row], events.kind[row], status, n, age, frozen[row])
        return stop

    return kernel(run)
