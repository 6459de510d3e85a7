"""Combine a key's own prediction with the fleet's. Each row depends on itself and the estimate alone."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.model.compiled import at, helper, kernel
from streamer.model.pool.basis import Basis, expand
from streamer.model.pool.estimate import PERIODS, Estimate
from streamer.model.results import BORROWED, DISPUTED, OK, STALE, STUCK, WARMING_UP, Floats, Integers
from streamer.model.student import quantile

NOISE_DOF = 30.0
SEASONED = 10.0
"""With this many references, a key's errors are half believed to be like the anchors'."""
ODD_GAP = 1.0
"""What exceeds this many variances of the gap between the two predictions shows that the unit is unusual."""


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
    tolerance: float
    """NaN for none."""


@helper
def _place(ends: Floats, time: float) -> tuple[int, float]:
    """A period, and how far `time` lies from its end towards the next one's. NaN is the present."""
    if not time < ends[-1]:
        return PERIODS - 2, 1.0
    period = PERIODS - 2
    while period and time < ends[period]:
        period -= 1
    return period, (time - ends[period]) / (ends[period + 1] - ends[period]) if time > ends[period] else 0.0


@helper
def _between(values: Floats, period: int, share: float) -> float:
    return float(values[period] + share * (values[period + 1] - values[period]))


@helper
def _dot(weights: Floats, terms: Floats) -> float:
    total = 0.0
    for term in range(len(weights)):
        total += weights[term] * terms[term]
    return total


@helper
def _shift_since(fleet: Estimate, time: float, terms: Floats) -> float:
    period, share = _place(fleet.ends, time)
    if share == 1:
        return 0.0
    return (1 - share) * _dot(fleet.shift[period], terms) + share * _dot(fleet.shift[period + 1], terms)


@helper
def _borrow(fleet: Estimate, time: float, x: Floats, terms: Floats) -> tuple[float, float, float]:
    """For an unknown unit: the mean, the variance between units, and the growth of other variances here."""
    basis, spread = fleet.basis, 0.0
    expand(basis, x, terms)
    for term in range(len(terms)):
        spread += terms[term] * _dot(fleet.spread[term], terms)
    # Where the curve has levelled off, the interval still holds the straight line.
    for feature in range(len(x)):
        beyond = max(basis.low[feature] - x[feature], x[feature] - basis.high[feature], 0.0)
        spread += (fleet.curve[basis.intercept + feature] * beyond / basis.scale[feature]) ** 2
    mean = _dot(fleet.curve, terms) - _shift_since(fleet, time, terms)
    height = min(max((mean - fleet.usual_level) / fleet.level_scale, -1.0), 50.0)
    return mean, max(spread, 0.0), (1 + fleet.loudness * height) ** 2


@helper
def _publish(
    setting: Setting, own: Columns, row: int, mean: float, scale: float, noise: float, dof: float
) -> None:
    half_width = quantile(at(setting.quantiles, 0), dof) * math.sqrt(scale)
    own.correction[row] += mean - own.mean[row]
    own.mean[row], own.lower[row], own.upper[row] = mean, mean - half_width, mean + half_width
    own.squared_scale[row], own.dof[row] = scale, dof
    own.variance[row] = scale / (1 - 2 / dof)
    own.model_variance[row] = max(own.variance[row] - noise, 0.0)
    if own.status[row] in (OK, STALE) and not math.isnan(setting.tolerance):
        own.status[row] = STALE if half_width > setting.tolerance else OK


@kernel
def blend_rows(
    fleet: Estimate, setting: Setting, frozen: NDArray[Any], time: Floats, x: Floats,
    own: Columns, start: int, stop: int,
) -> None:  # fmt: skip
    terms = np.empty(len(fleet.curve))
    for row in range(start, stop):
        now = fleet.ends[-1] if math.isnan(time[row]) else time[row]
        then = now - 1000 * own.reference_age[row]
        has_curve = own.n[row] > 0 and own.variance[row] >= 0
        if own.status[row] == BORROWED or (has_curve and own.status[row] in (STUCK, DISPUTED)):
            continue
        if has_curve and not then < min(fleet.ends[-1], now - 3_600_000) and own.n[row] > 3 * SEASONED:
            continue
        if frozen[row]:
            continue
        mean, spread, growth = _borrow(fleet, now, x[row], terms)
        noise = fleet.noise_variance * growth
        borrowing = noise + spread + 1e-300
        dof = 1 / ((spread / borrowing) ** 2 / max(fleet.anchors - 1, 2) + 1 / NOISE_DOF)
        if not has_curve:
            expand(setting.user_basis, x[row], terms)
            own.mean[row], own.correction[row] = _dot(fleet.coefficients, terms), 0.0
            own.status[row] = STUCK if own.status[row] == STUCK else BORROWED
            _publish(setting, own, row, mean, borrowing, noise, max(dof, 2.5))
            continue

        period, share = _place(fleet.ends, then)
        followed = own.mean[row] + _shift_since(fleet, then, terms) - _shift_since(fleet, now, terms)
        belief = _between(fleet.belief, period, share) * own.n[row] / (own.n[row] + SEASONED)
        shown = (
            fleet.error_variance[period]
            if period == PERIODS - 2
            else _between(fleet.error_variance, period, share)
        )
        alone = own.squared_scale[row] ** (1 - belief) * (shown * growth + 1e-300) ** belief
        own_noise = own.variance[row] - own.model_variance[row]
        shared = max(
            _between(fleet.shared_error, period, share) * min(alone, borrowing),
            min(own_noise, 0.9 * alone, 0.9 * borrowing),
        )
        gap = mean - followed
        of_key, of_fleet = alone - shared, borrowing - shared
        of_fleet += max(gap * gap - ODD_GAP * (of_key + of_fleet + own.model_variance[row]), 0.0)
        weight = of_key / (of_key + of_fleet)
        if own.status[row] == WARMING_UP:
            own.status[row] = BORROWED
        _publish(
            setting, own, row, followed + weight * gap, shared + weight * of_fleet, own_noise, own.dof[row]
        )
