"""Combine a key's own prediction with the fleet's. docs/fleet.md gives the steps, by the same names."""

import math
from typing import NamedTuple

from streamer.model.compiled import Cells, at, clip, dot, helper
from streamer.model.pool.basis import expand
from streamer.model.pool.estimate import PERIODS, Estimate
from streamer.model.pool.moments import MEANS, WEIGHT, covariances

NOISE_DOF = 30.0
WIDENING = 1.2
"""Variances are multiplied by this, since the errors that they were measured on were capped."""
FEW_ANCHORS = 5.0
"""With k anchors, the fleet is weighed as if its variance were 1 + FEW_ANCHORS / (k - 1) times as large."""
SEASONED = 10.0
"""With this many references, a key's errors are half believed to be like the anchors'."""
LASTING_NOISE = 0.1
"""The share of the noise's variance that no number of a key's references averages away."""
LASTING_SLOPE_NOISE = 0.02
"""The same for the slopes that those references give."""
USUAL_MISFIT = 4.0
"""The χ² of a key's offset and gain, beyond which the unit is taken to be an unusual one."""
USUAL_GAP = 0.2
"""A squared gap between the two predictions beyond this share of their variances counts against the fleet."""
OUT_OF_REACH = 200.0
"""At this squared distance from its references, half of a key's model variance is put down to that."""
_FARTHEST = 1e100
_TINY = 1e-300


class Forecast(NamedTuple):
    mean: float
    variance: float
    """The squared scale of a Student-t."""
    noise: float
    """The part of the variance that no curve could remove."""
    dof: float


class Borrowed(NamedTuple):
    """The fleet's forecast for an unknown unit, with its variance in parts."""

    mean: float
    noise: float
    spread: float
    unknown: float
    """From following the curve beyond its references, in x or in time."""


class Shown(NamedTuple):
    """The estimate's backtest, for a curve of some age and at some level."""

    belief: float
    own_error: float
    fitted_error: float
    shared_error: float


@helper
def _place(ends: Cells, time: float) -> tuple[int, float]:
    """A period, and how far `time` lies from its end towards the next one's. NaN is the present."""
    if not time < ends[PERIODS - 1]:
        return PERIODS - 2, 1.0
    period = PERIODS - 2
    while period and time < ends[period]:
        period -= 1
    return period, (time - ends[period]) / (ends[period + 1] - ends[period]) if time > ends[period] else 0.0


@helper
def _between(values: Cells, period: int, share: float) -> float:
    return float(values[period] + share * (values[period + 1] - values[period]))


@helper
def _shift_since(fleet: Estimate, time: float, terms: Cells) -> float:
    (period, share), size = _place(fleet.ends, time), fleet.basis.size
    if share == 1:
        return 0.0
    shifts = at(fleet.shift, period * size)
    return (1 - share) * dot(shifts, terms, size) + share * dot(at(shifts, size), terms, size)


@helper
def _fleet_at(fleet: Estimate, time: float, terms: Cells) -> float:
    return dot(fleet.curve, terms, fleet.basis.size) - _shift_since(fleet, time, terms)


@helper
def _noise_at(fleet: Estimate, level: float) -> float:
    height = clip((level - fleet.usual_level) / fleet.level_scale, -1.0, 50.0)
    return fleet.noise_variance * (1 + fleet.loudness * height) ** 2 + _TINY


@helper
def _spread_times(fleet: Estimate, terms: Cells, product: Cells) -> None:
    size = fleet.basis.size
    for term in range(size):
        product[term] = dot(at(fleet.spread, term * size), terms, size)


@helper
def borrow(fleet: Estimate, now: float, x: Cells, space: Cells) -> Borrowed:
    """Leaves the terms at x at the start of `space`, which has room for six such vectors."""
    basis, size = fleet.basis, fleet.basis.size
    terms, product = space, at(space, size)
    expand(basis, x, terms)
    _spread_times(fleet, terms, product)
    unknown = fleet.drift_rate * (now - fleet.ends[PERIODS - 1]) if now > fleet.ends[PERIODS - 1] else 0.0
    # Where the curve has levelled off, the interval still holds the straight line.
    for feature in range(basis.features):
        beyond = max(basis.low[feature] - x[feature], x[feature] - basis.high[feature])
        if beyond > 0:
            unknown += (fleet.curve[basis.intercept + feature] * beyond / basis.scale[feature]) ** 2
    mean = _fleet_at(fleet, now, terms)
    return Borrowed(mean, _noise_at(fleet, mean), max(dot(terms, product, size), 0.0), unknown)


@helper
def for_unknown_unit(fleet: Estimate, borrowed: Borrowed) -> Forecast:
    """The spread was seen on few units, and so has few degrees of freedom (Welch and Satterthwaite)."""
    variance = borrowed.noise + borrowed.spread + borrowed.unknown
    of_spread = borrowed.spread / variance
    dof = 1 / (of_spread**2 / max(fleet.anchors - 1, 2.5) + (1 - of_spread**2) / NOISE_DOF)
    return Forecast(borrowed.mean, WIDENING * variance, borrowed.noise, dof)


@helper
def _worth(fleet: Estimate, moments: Cells) -> float:
    """How many independent references the key's are worth."""
    return float(max(moments[WEIGHT] * fleet.independence, 1.0))


@helper
def _fit_offset_and_gain(
    fleet: Estimate, moments: Cells, then: float, borrowed: Borrowed, space: Cells
) -> tuple[float, float, float]:
    """The fleet's curve given the key's references: its mean at x, the spread left, and the unit's oddness.

    The references count as two, on their line along the main feature, a standard deviation to either side.
    """
    size, features = fleet.basis.size, fleet.basis.features
    with_x, low, high, product, point = (
        at(space, size), at(space, 2 * size), at(space, 3 * size), at(space, 4 * size), at(space, 5 * size)
    )  # fmt: skip
    means, line = at(moments, MEANS), covariances(moments, features, fleet.basis.main)
    step = 1 / math.sqrt(line[fleet.basis.main] + _TINY)
    for side in range(2):
        for feature in range(features):
            point[feature] = means[feature] + (2 * side - 1) * step * line[feature]
        expand(fleet.basis, point, high if side else low)
    level_0, level_1 = _fleet_at(fleet, then, low), _fleet_at(fleet, then, high)
    miss_0 = means[features] - step * line[features] - level_0
    miss_1 = means[features] + step * line[features] - level_1
    left = 2 / _worth(fleet, moments) + LASTING_NOISE
    noise_0, noise_1 = left * _noise_at(fleet, level_0), left * _noise_at(fleet, level_1)
    _spread_times(fleet, low, product)
    spread_0, spread_01 = dot(low, product, size), dot(high, product, size)
    _spread_times(fleet, high, product)
    spread_1 = dot(high, product, size)

    # Take the first point, and then what the second adds to it. An odd unit has a wider spread.
    oddness = 1.0
    for attempt in range(2):
        first = oddness * spread_0 + noise_0
        carried = oddness * spread_01 / first
        second = max(oddness * (spread_1 - carried * spread_01), 0.0) + noise_1
        news = miss_1 - carried * miss_0
        if attempt == 0:
            oddness = max((miss_0 * miss_0 / first + news * news / second) / USUAL_MISFIT, 1.0)
    with_first = oddness * dot(with_x, low, size)
    with_second = oddness * dot(with_x, high, size) - carried * with_first
    mean = borrowed.mean + with_first / first * miss_0 + with_second / second * news
    spread = oddness * borrowed.spread - with_first / first * with_first - with_second / second * with_second
    return mean, max(spread, 0.0), oddness


@helper
def _distance(moments: Cells, features: int, x: Cells) -> float:
    """The squared distance of x from the key's references, in their standard deviations."""
    distance = 0.0
    for feature in range(features):
        apart = x[feature] - moments[MEANS + feature]
        distance += apart * apart / (covariances(moments, features, feature)[feature] + _TINY)
    return min(distance, _FARTHEST)


@helper
def _shown(fleet: Estimate, age: float, n: int, borrowed: Borrowed) -> Shown:
    last, growth = fleet.ends[PERIODS - 1], borrowed.noise / (fleet.noise_variance + _TINY)
    period, share = _place(fleet.ends, last - 1000 * age)
    belief = _between(fleet.belief, period, share) * n / (n + SEASONED)
    if not belief > 0:
        return Shown(0.0, 1.0, 0.0, 0.0)
    return Shown(
        belief * min(1.0, 2 * (last - fleet.ends[0]) / (1000 * age)),  # It says little of a far older curve.
        growth * _between(fleet.own_error, period, share) + _TINY,
        growth * _between(fleet.fitted_error, period, share),
        _between(fleet.shared_error, period, share),
    )


@helper
def combine(
    fleet: Estimate, own: Forecast, n: int, moments: Cells, placed: bool,
    now: float, age: float, x: Cells, borrowed: Borrowed, space: Cells,
) -> Forecast:  # fmt: skip
    """For a key with n references. If it is `placed`, its moments are up to date. Call `borrow` first."""
    then, caution = now - 1000 * age, 1 + FEW_ANCHORS / max(fleet.anchors - 1, 0.5)
    has_curve, shown = own.variance >= 0, _shown(fleet, age, n, borrowed)
    noise, model_variance = (own.noise, own.variance - own.noise) if has_curve else (borrowed.noise, 0.0)

    # 1. Follow what the anchors have shown since the key's last reference, and err as they would have.
    mean = own.mean + _shift_since(fleet, then, space) - _shift_since(fleet, now, space)
    variance, oddness = max(own.variance * (shown.own_error / own.variance) ** shown.belief, noise), 1.0

    # 2. Away from the key's references, lean on the fleet's curve, fitted to them.
    if placed:
        fitted, spread, oddness = _fit_offset_and_gain(fleet, moments, then, borrowed, space)
        drift = max(shown.fitted_error - borrowed.noise, fleet.drift_rate * 1000 * age if age > 0 else 0.0)
        of_fitted = max(noise, borrowed.noise) + caution * spread + drift + borrowed.unknown
        if has_curve:
            distance, worth = _distance(moments, fleet.basis.features, x), _worth(fleet, moments)
            doubt = min(noise * distance * (2 / worth + LASTING_SLOPE_NOISE), model_variance)
            doubt += (model_variance - doubt) * distance**2 / (distance**2 + OUT_OF_REACH**2)
            worse = shown.belief * max(shown.fitted_error - shown.own_error, 0.0)
            worse += (oddness - 1) * borrowed.noise
            lean = doubt / (doubt + caution * spread + worse + _TINY)
            # A few references in a row understate both the noise and their own error. The fleet knows better.
            least = noise + min(borrowed.noise * (1 + distance) / worth, oddness * borrowed.spread)
            mean += lean * (fitted - mean)
            variance = of_fitted + (1 - lean) ** 2 * (max(variance, least) - of_fitted)
        else:
            mean, variance = fitted, of_fitted

    # 3. Weigh that against the fleet's plain curve, which is the better guess once units have drifted far.
    of_fleet = borrowed.noise + borrowed.spread + borrowed.unknown
    smaller = min(variance, of_fleet)
    shared = max(shown.shared_error * smaller, min(noise, 0.9 * smaller))
    of_key, of_fleet, gap = variance - shared, (of_fleet - shared) * caution * oddness, borrowed.mean - mean
    of_fleet += max(gap * gap - USUAL_GAP * (of_key + of_fleet + model_variance), 0.0)
    weight = of_key / (of_key + of_fleet)
    dof = own.dof if has_curve else for_unknown_unit(fleet, borrowed).dof
    return Forecast(mean + weight * gap, WIDENING * (shared + weight * of_fleet), noise, dof)
