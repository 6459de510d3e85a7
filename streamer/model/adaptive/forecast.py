"""The prediction: the lasting curve, a correction that fades, and a variance that grows with time."""

import math
from typing import NamedTuple

from streamer.model import layout as cell
from streamer.model.adaptive.curve import NOISE_MEMORY, is_warming_up, redundancy, short_memory
from streamer.model.adaptive.root_free import NOTHING, dot, leverage
from streamer.model.compiled import Cells, at, helper
from streamer.model.layout import Shape

# The variance estimates are of recent references only, so the Student-t never becomes a Gaussian.
MOST_DOF = 50
# Independent references that it takes to believe half of the noise that persists beyond a step.
PERSISTENCE_DOUBT = 10
# Steps in which recent residuals, and the short memory, go out of date.
RESIDUAL_LIFETIME = 64
DEPARTURE_LIFETIME = 20
# Past this many times the calibration's span, drift that was not clearly shown grows only as a logarithm:
# a calibration that took a minute does not make a sensor age by the minute.
FAR_HORIZON = 30.0
# An interval is stale once time has made it this many times as wide, unless a tolerance is set.
STALE_WIDTH = 2


class Forecast(NamedTuple):
    """A Student-t, and what learning from its error needs to know. Variances are squared scales."""

    mean: float
    variance: float
    model_variance: float
    dof: float
    curve: float
    """The lasting curve alone, about the target's centre."""
    curve_variance: float
    """Of a reference about the curve, had there been no time to drift."""
    drift_variance: float
    leverage: float
    height: float
    """Of the curve above the mean of y, in standard deviations of y."""
    loudness: float
    """The noise's variance at that height, over its variance at the mean."""
    freshness: float
    """One for a step after the last reference, falling to zero as its residual stops mattering."""
    unseen: bool
    """Whether a term has moved that never moved before."""


@helper
def _fade(steps: float, lifetime: float) -> float:
    """Like exp(-steps / lifetime) at first, with the longer tail that real residuals have."""
    ratio = lifetime / (lifetime + steps / 2) if steps > 0 else 1.0
    return ratio * ratio


@helper
def belief(own: Cells) -> float:
    """The share of the correction to apply: none where residuals are no more correlated than by chance."""
    evidence: float = own[cell.CORRELATION] * own[cell.CORRELATION] * min(own[cell.AGE], NOISE_MEMORY)
    return evidence / (evidence + 1)


@helper
def _correct(
    shape: Shape, row: Cells, basis: Cells, steps: float, signals: Cells
) -> tuple[float, float, float]:
    """The correction for past residuals, that for the terms' movement, and their freshness."""
    own, terms, previous = at(row, shape.own), shape.terms, at(row, shape.previous)
    freshness = _fade(steps * (1 - own[cell.CORRELATION]), own[cell.CORRELATION])
    signals[0] = freshness * (previous[terms] - dot(at(row, shape.weights), previous, terms))
    signals[1] = _fade(steps, RESIDUAL_LIFETIME) * own[cell.RECENT_RESIDUAL]
    for term in range(1, terms):
        signals[term + 1] = freshness * freshness * (basis[term] - previous[term])
    share, gains = belief(own), at(row, shape.gains)
    return share * dot(gains, signals, 2), share * dot(at(gains, 2), at(signals, 2), terms - 1), freshness


@helper
def _noises(own: Cells) -> tuple[float, float]:
    """The noise about the curve, and about the corrected prediction, as rough as things are just now."""
    step_noise = (own[cell.STEP_NOISE] + own[cell.BURST_NOISE]) / 2
    doubt = PERSISTENCE_DOUBT * own[cell.INFLATION]
    noise = own[cell.NOISE] + (own[cell.STEP_NOISE] - own[cell.NOISE]) * doubt / (doubt + own[cell.WEIGHT])
    return noise * (step_noise / own[cell.STEP_NOISE]), step_noise


@helper
def _drift(shape: Shape, own: Cells, elapsed: float, steps: float, exposed: float, influence: float) -> float:
    """The variance that time adds. `exposed` is the noise, times the share of y that the curve explains."""
    span = max(own[cell.SPAN], own[cell.CADENCE]) if own[cell.CADENCE] else own[cell.AGE]
    horizon, distance = elapsed / span, min(influence * own[cell.WEIGHT] / shape.terms, 100.0)
    # Every sensor is assumed to drift: mostly early on, and more at an x far from the middle.
    ageing = horizon if horizon < FAR_HORIZON else FAR_HORIZON * (1 + math.log(horizon / FAR_HORIZON))
    assumed = exposed * (0.8 + 0.2 * distance) * ageing / math.sqrt(ageing + 0.06)
    assumed += 0.2 * (own[cell.STEP_NOISE] or own[cell.NOISE]) * ageing
    recent = 1.5 * own[cell.DEPARTURE] * (1 - _fade(steps, DEPARTURE_LIFETIME))
    # A random walk adds variance in proportion to time, and a trend to its square. Each counts only as
    # far as it stands out from what correlated noise would show.
    noise = own[cell.NOISE] * redundancy(own[cell.CORRELATION])
    by_chance = 0.7 * noise * shape.terms / short_memory(shape) / (own[cell.WANDER] + NOTHING)
    proven = horizon if own[cell.AGE] > short_memory(shape) else ageing
    walk = 4 * (proven if by_chance < 1 else ageing) * own[cell.WANDER] / (1 + by_chance * by_chance)
    trend = own[cell.TREND] * own[cell.TREND] - 9 * noise / own[cell.WEIGHT]
    reach = 4 * proven * own[cell.WEIGHT] / own[cell.AGE]
    return float(assumed + recent + walk + (trend * reach * reach if trend > 0 else 0.0))


@helper
def forecast(shape: Shape, row: Cells, basis: Cells, elapsed: float, signals: Cells) -> Forecast:
    """Predict `elapsed` seconds after the last reference. Leaves the correction's inputs in `signals`."""
    own, terms = at(row, shape.own), shape.terms
    mean = curve = dot(at(row, shape.weights), basis, terms)
    influence, unseen = leverage(at(row, shape.long_memory), terms, at(row, shape.softness), basis, signals)
    per_target_variance = own[cell.WEIGHT] / (row[shape.spread + terms] + NOTHING)
    height = (curve - shape.intercept * row[shape.long_memory + terms]) * math.sqrt(per_target_variance)
    height = min(max(height, -1.0), 3.0)
    loudness = (1 + own[cell.GROWTH] * height) * (1 + own[cell.GROWTH] * height)

    elapsed = (1.0 if math.isnan(elapsed) else elapsed) + own[cell.UNLEARNED]  # without times, one step
    steps = abs(elapsed) / (own[cell.CADENCE] or 1.0) - 1
    noise, step_noise, freshness, moved = own[cell.NOISE], 0.0, 0.0, 0.0
    if not is_warming_up(shape, row):
        carried, moved, freshness = _correct(shape, row, basis, steps, signals)
        mean += carried + moved
        noise, step_noise = _noises(own)

    # A young sensor has not yet met all the conditions that it will.
    youth = 1.0 if shape.noise_variance > 0 else 1 + 3 * min(own[cell.INFLATION], 3.0) / (own[cell.AGE] + 1)
    drift_variance = 0.0
    if elapsed > 0 and row[cell.COUNT] > 1:
        explained = max(1 - own[cell.NOISE] * per_target_variance, 0.0)
        drift_variance = _drift(shape, own, elapsed, steps, youth * noise * explained, influence)

    noise, step_noise, near = youth * loudness * noise, youth * loudness * step_noise, freshness * freshness
    curve_variance = noise * (1 + own[cell.INFLATION] * influence)
    step_variance = step_noise * (1 + influence) + moved * moved / 2
    model_variance = (1 - near) * (curve_variance - noise) + drift_variance
    if near > 0:
        model_variance += near * (step_variance - step_noise)
        noise += near * (step_noise - noise)
    if unseen and own[cell.AGE] > 0:
        model_variance += row[shape.spread + terms] / own[cell.WEIGHT]
    dof = min(own[cell.AGE] + own[cell.PRIOR_DOF], MOST_DOF)
    if shape.noise_variance > 0 and dof >= 0:
        model_variance += max(noise - shape.noise_variance, 0.0)
        noise, dof = shape.noise_variance, math.inf
    if not dof > 0:
        model_variance = math.nan
        mean = mean if row[cell.COUNT] > 0 else math.nan
    return Forecast(
        row[cell.TARGET_CENTRE] + mean, noise + model_variance, model_variance, dof,
        curve, curve_variance, drift_variance, influence, height, loudness, freshness, unseen,
    )  # fmt: skip


@helper
def is_stale(expected: Forecast) -> bool:
    return expected.drift_variance > (STALE_WIDTH * STALE_WIDTH - 1) * expected.curve_variance


@helper
def is_extrapolating(shape: Shape, row: Cells, x: Cells, expected: Forecast) -> bool:
    """Whether a feature is half its range outside that range, or the terms together are five sigmas out."""
    outside = expected.leverage * row[shape.own + cell.WEIGHT] > 25 * shape.terms
    for feature in range(shape.features):
        low, high = row[shape.lows + feature], row[shape.highs + feature]
        outside |= abs(2 * x[feature] - low - high) > 2 * (high - low)
    return bool(outside and row[cell.COUNT] > 0)
