"""The Kalman filter: the loadings (1), the noise (2), the time update (3) and the measurement update (4).

Variances are in units of the key's σ², and y is about the key's `target_centre`.
"""

import math
from typing import NamedTuple

from streamer.model.adaptive import factor
from streamer.model.adaptive.constants import DAY, HOUR
from streamer.model.basis import expand
from streamer.model.compiled import Cells, at, clear, clip, copy, dot, helper, subroutine
from streamer.model.layout import FAST_OFFSET, SLOW_GAIN, SLOW_OFFSET, WEIGHTS, Key, Model, Work

# Stands in for a variance of zero.
NOTHING = 1e-290
# A passing state never decays below this, as the factor divides by what is left of it.
_TRACE = 1e-30


class Point(NamedTuple):
    """What the key's curve and scales make of one x, beside the loadings."""

    polynomial: float
    """The weights' own value at x."""
    curve: float
    """The lasting part of the prediction: the same, levelled off and with its bends."""
    height: float
    """Of the curve above the mean of y, in standard deviations of y."""
    loudness: float
    """The noise's variance at that height, over its variance at the mean."""
    exposure: float
    """The variance that the walk gives a prediction here, over the variance that it gives the offset."""
    excess: float
    """The part of the curve that comes of a main feature more than a range outside its range."""
    doubt: float
    """The squared difference that levelling off makes, in the units of y."""
    outside: bool
    """A feature is more than half its learned range outside that range."""
    unseen: bool
    """A term has moved that never moved before."""


class Transition(NamedTuple):
    """What a gap does to the states: the share of each passing one that is kept, and the variances added."""

    fast_kept: float
    slow_kept: float
    fast_added: float
    slow_added: float
    walk: float


@helper
def unit(key: Key) -> float:
    """σ², or one while the curve was given without a noise and so has its covariance in y's own units."""
    return float(key.scales.noise or 1.0)


@helper
def persistence(key: Key) -> float:
    return max(float(key.scales.correlation), 0.0)


@helper
def white_variance(model: Model, key: Key) -> float:
    return float(model.white_share * (1 - persistence(key)))


@helper
def slow_variance(model: Model, key: Key) -> float:
    return float(model.slow_share * persistence(key))


@helper
def fast_variance(model: Model, key: Key) -> float:
    return 1 - white_variance(model, key) - slow_variance(model, key)


@helper
def term_precision(model: Model, key: Key, term: int) -> float:
    """One over the term's variance; zero if it has never moved."""
    variance: float = key.term_variance[term]
    return 1 / variance if variance > NOTHING else 0.0


@helper
def bound(model: Model, key: Key, work: Work) -> bool:
    """Write the nearest x within a range of the learned ranges, and say whether x is half a range out."""
    outside, levels = False, key.history.learned >= model.window or not key.history.adopted
    for feature in range(model.features):
        low, high, x = key.lows[feature], key.highs[feature], work.x[feature]
        span = high - low
        outside |= abs(2 * x - low - high) > 2 * span
        work.bounded_x[feature] = clip(x, low - span, high + span) if levels and span > 0 else x
    return outside


@helper
def load(model: Model, key: Key, work: Work) -> Point:
    """Equation (1): write the loadings at `work.x`, whose basis vector is `work.basis`."""
    scales, terms, first = key.scales, model.terms, model.intercept
    weights, loadings, bends = at(key.mean, WEIGHTS), at(work.loadings, WEIGHTS), WEIGHTS + terms
    polynomial = curve = dot(weights, work.basis, terms)
    copy(work.basis, work.levelled, terms)
    copy(work.basis, loadings, terms)
    outside, excess = bound(model, key, work), 0.0
    if outside:
        expand(model, work.bounded_x, key.centres, work.levelled)
        copy(work.levelled, loadings, terms)
        main = first + scales.main
        span = key.highs[scales.main] - key.lows[scales.main]
        reach = model.evidence * span / (persistence(key) + NOTHING)
        loadings[main] += clip(work.basis[main] - loadings[main], -reach, reach)
        curve = dot(weights, loadings, terms)
        excess = curve - dot(weights, work.levelled, terms)
    doubt = (polynomial - curve) ** 2

    distance, unseen = 0.0, False
    for term in range(first, terms):
        deviation, precision = loadings[term] - key.term_mean[term], term_precision(model, key, term)
        work.standard[term] = deviation * deviation * precision
        distance += work.standard[term]
        unseen |= precision == 0 and deviation != 0
    height = (curve - scales.target_mean) / math.sqrt(scales.target_variance + NOTHING)
    height = clip(height, -model.evidence, model.evidence)
    bend = persistence(key) * math.sqrt(model.bend_share / model.features)
    for feature in range(model.features):
        # A parabola near the middle, with a mean near zero, that levels off far out.
        square = work.standard[first + feature]
        work.loadings[bends + feature] = bend * (model.few * square / (model.few + square) - 1)
    curve += dot(at(key.mean, bends), at(work.loadings, bends), model.features)

    amplitude = max(1 + scales.growth * max(height, -1.0), 1 / 2)
    work.loadings[FAST_OFFSET] = amplitude
    work.loadings[SLOW_OFFSET] = 1.0
    work.loadings[SLOW_GAIN] = height / 2
    exposure = first + slope_share(model) * distance
    return Point(polynomial, curve, height, amplitude * amplitude, exposure, excess, doubt, outside, unseen)


@helper
def slope_share(model: Model) -> float:
    """The walk of each slope in standard units, as a share of the offset's. Without one, they share it."""
    return float((model.slope_walk if model.intercept else 1.0) / (model.terms - model.intercept))


@helper
def shown_gain(model: Model, key: Key) -> float:
    """The standard deviation of the offset's walk at each reference, as far as it is shown beyond chance."""
    chance = math.sqrt(model.drift_learning / model.few)
    chance *= 1 + model.evidence * persistence(key) + model.few * key.scales.tail
    return max(float(key.scales.drift_gain - chance), 0.0)


@helper
def unwatched(model: Model, key: Key, gap: float) -> float:
    """The part of a gap beyond the usual one between references, which for a young key is at most a day."""
    usual = key.scales.cadence or DAY
    return max(gap - (usual if key.history.learned >= model.window else min(usual, DAY)), 0.0)


@helper
def forgetting(model: Model, key: Key, gap: float) -> float:
    """By how much a half-life multiplies the weights' covariance over a gap.

    It counts as at least one usual gap for each term, since fewer references could not tell the curve.
    """
    half_life = model.half_life * (HOUR if math.isnan(key.reference_clock.time) else 1.0)
    return float(2.0 ** min(gap / max(half_life, model.terms * key.scales.cadence), 2 * model.few))


@helper
def _kept(gap: float, lifetime: float) -> float:
    """The share of a passing state that outlasts a gap."""
    return math.exp(-gap / lifetime) if gap < 69 * lifetime else _TRACE


@helper
def transition(model: Model, key: Key, gap: float, least: float = 0.0) -> Transition:
    """Equation (3), for a gap of so many seconds. For the fast offset it counts as at least `least`."""
    scales = key.scales
    slow_kept = _kept(gap, model.slow_lifetime)
    fast_kept = min(_kept(max(gap, least), scales.fast_lifetime), slow_kept)
    if math.isnan(model.drift_rate):
        persistent, counted_gap = persistence(key), scales.cadence * scales.oversampling
        shown = shown_gain(model, key) ** 2 / counted_gap if counted_gap > 0 else 0.0
        assumed = model.walk_rate * (persistent * gap + (1 - persistent) * unwatched(model, key, gap))
        walk = (assumed + shown * gap) / math.sqrt(1 + persistent * gap / model.season)
    else:
        walk = min(model.drift_rate * gap / unit(key), model.diffuse)
    return Transition(
        fast_kept,
        slow_kept,
        fast_variance(model, key) * (1 - fast_kept * fast_kept),
        slow_variance(model, key) * (1 - slow_kept * slow_kept),
        walk,
    )


@helper
def _decay(states: Cells, step: Transition) -> None:
    states[FAST_OFFSET] *= step.fast_kept
    states[SLOW_OFFSET] *= step.slow_kept
    states[SLOW_GAIN] *= step.slow_kept


@helper
def look_ahead(model: Model, key: Key, work: Work, step: Transition) -> tuple[float, float, float]:
    """The mean after a transition, the variance that today's uncertainty gives it, and the slopes' part.

    The loadings on today's states are left in `work.decayed`.
    """
    copy(work.loadings, work.decayed, model.states)
    _decay(work.decayed, step)
    slopes = WEIGHTS + model.intercept
    passing = factor.project(key.factor, work.decayed, 0, slopes, work.projected)
    leverage = factor.project(key.factor, work.decayed, slopes, model.states, work.projected)
    return dot(key.mean, work.decayed, model.states), passing + leverage, leverage


@helper
def slow_exposure(work: Work) -> float:
    return float(1 + work.loadings[SLOW_GAIN] * work.loadings[SLOW_GAIN])


@helper
def _add_to_state(key: Key, work: Work, state: int, variance: float) -> None:
    clear(work.gain, state)
    work.gain[state] = 1.0
    factor.add_variance(key.factor, state, work.gain, variance)


@subroutine
def free_offset(model: Model, key: Key, work: Work, variance: float) -> None:
    if model.intercept:
        _add_to_state(key, work, WEIGHTS, variance)


@helper
def free_slope(model: Model, key: Key, work: Work, term: int, variance: float) -> None:
    """Add variance to a slope, which turns about the term's mean."""
    key.scales.walked = 1
    clear(work.gain, WEIGHTS + term)
    work.gain[WEIGHTS] = -key.term_mean[term]
    work.gain[WEIGHTS + term] = 1.0
    factor.add_variance(key.factor, WEIGHTS + term, work.gain, variance)


@subroutine
def wander(model: Model, key: Key, work: Work, walk: float) -> None:
    """Let the lasting curve walk."""
    for term in range(model.intercept, model.terms):
        free_slope(model, key, work, term, walk * slope_share(model) * term_precision(model, key, term))
    free_offset(model, key, work, walk)


@helper
def advance(model: Model, key: Key, work: Work, step: Transition) -> None:
    """The time update of the passing states: m ← Am, and P ← APAᵀ + Q."""
    _decay(key.mean, step)
    for state in range(WEIGHTS, model.states):
        _decay(factor.column(key.factor, state), step)
    factor.column(key.factor, FAST_OFFSET)[FAST_OFFSET] *= step.fast_kept * step.fast_kept
    for state in range(SLOW_OFFSET, WEIGHTS):
        entries = factor.column(key.factor, state)
        entries[FAST_OFFSET] *= step.fast_kept / step.slow_kept
        entries[state] = max(entries[state] * step.slow_kept * step.slow_kept, _TRACE)
    if step.slow_added > 0:
        _add_to_state(key, work, SLOW_GAIN, step.slow_added)
        _add_to_state(key, work, SLOW_OFFSET, step.slow_added)
    factor.column(key.factor, FAST_OFFSET)[FAST_OFFSET] += step.fast_added


@subroutine
def observe(model: Model, key: Key, work: Work, loadings: Cells, value: float, noise: float) -> float:
    """Equation (4): condition the states on `loadings · states + noise = value`. Returns its variance.

    A weight of which nothing is known has no scale until its term first moves, and gets it here.
    """
    factor.project(key.factor, loadings, 0, model.states, work.projected)
    for state in range(WEIGHTS, WEIGHTS + model.terms):
        entries, square = factor.column(key.factor, state), work.projected[state] ** 2
        if entries[state] == 0 and square > model.diffuse * NOTHING:
            entries[state] = model.diffuse / square
    error = value - dot(key.mean, loadings, model.states)
    variance = factor.condition(key.factor, model.states, work.projected, noise, work.gain)
    for state in range(model.states):
        key.mean[state] += work.gain[state] * (error / variance)
    return variance
