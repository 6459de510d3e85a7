"""The prediction (5): the filter's mean, and a Student-t whose scale is the one learned for that horizon."""

import math
from typing import NamedTuple

from streamer.model.adaptive import filter
from streamer.model.adaptive.constants import HOUR
from streamer.model.adaptive.filter import Point, Transition
from streamer.model.compiled import helper
from streamer.model.layout import Key, Model, Work


class Forecast(NamedTuple):
    """The filter's view of one event. Variances are in units of σ², and values are about the centre of y."""

    point: Point
    gap: float
    """Seconds since the filter's state, of either sign."""
    step: Transition
    mean: float
    variance: float
    noise: float
    """The part of the variance that the next reference could not have foretold."""
    drift: float
    """The part that the curve's walk has added."""
    leverage: float
    """The part that comes from the slopes."""
    scatter: float
    """The variance of a reference about the lasting curve, had it no drift and no error of its own."""
    nearness: float
    """One just after a reference, falling to zero as its residual stops mattering."""


@helper
def forecast(model: Model, key: Key, work: Work, elapsed: float) -> Forecast:
    """Predict `elapsed` seconds after the last reference. Without times, that is one step of an hour."""
    gap = (HOUR if math.isnan(elapsed) else elapsed) + key.scales.unlearned
    # References show nothing of what lasts less than the gap between them, so none of it is counted on.
    point, step = filter.load(model, key, work), filter.transition(model, key, abs(gap), key.scales.cadence)
    mean, uncertainty, leverage = filter.look_ahead(model, key, work, step)
    mean += step.fast_kept * key.scales.leftover
    if model.half_life > 0:
        uncertainty *= filter.forgetting(model, key, min(abs(gap), key.scales.cadence))
    white, slow = filter.white_variance(model, key), filter.slow_exposure(work)
    noise = point.loudness * (white + step.fast_added)
    scatter = point.loudness * (white + filter.fast_variance(model, key))
    scatter += slow * filter.slow_variance(model, key)
    if key.scales.noise == 0:
        noise = scatter = 0.0
    drift = (step.walk + key.scales.pending_walk) * point.exposure
    if key.history.learned == 0 and math.isnan(model.drift_rate):
        # With no references there are no standard units to walk in, so the whole uncertainty grows.
        drift = step.walk * (scatter + uncertainty / (1 + key.scales.aged))
    variance = uncertainty + noise + slow * step.slow_added + drift
    return Forecast(point, gap, step, mean, variance, noise, drift, leverage, scatter, step.fast_kept**2)


@helper
def surprise(ratio: float, dof: float) -> float:
    """How much less likely than a perfect hit, in nats, a Student-t finds an error of that squared size."""
    return (dof + 1) / 2 * math.log1p(ratio / dof)


@helper
def scale_of(key: Key, expected: Forecast) -> float:
    """σ² as it has been learned for this horizon: from one-step errors nearby, and residuals further on."""
    scales = key.scales
    surplus: float = (scales.step_noise + scales.burst_noise) / 2 - scales.noise
    return filter.unit(key) + expected.nearness * surplus


@helper
def dof_of(model: Model, key: Key) -> float:
    """The scales are of recent references only, so the Student-t never becomes a Gaussian."""
    if not math.isnan(model.noise_variance):
        return math.inf
    # A reference's stated uncertainty, or a curve's stated errors, is not an estimate from residuals.
    stated = key.scales.noise_floor > 0 or (key.history.adopted and key.scales.dof == 0)
    return float(min(key.scales.dof + model.few * stated, model.memory / 2))


@helper
def allowance(model: Model, key: Key, gap: float) -> float:
    """What the interval allows for over a gap, beyond the walk that the filter follows.

    Correlated residuals come of conditions that the calibration did not cover, which the seasons go on
    changing. A drift that has kept to one direction, more than a walk would, may keep to it. And tares or
    spot checks that have found the offset moved will do so again.
    """
    scales, persistent, unwatched = key.scales, filter.persistence(key), filter.unwatched(model, key, gap)
    if not math.isnan(model.drift_rate):
        return 0.0
    variance: float = scales.pause_drift * gap / filter.unit(key)
    gain = filter.shown_gain(model, key)
    if persistent > 0 and unwatched > 0:
        signal = (scales.target_variance / (model.few * scales.noise)) ** (persistent / 2)
        variance += 2 * model.walk_rate * persistent * signal * unwatched / math.sqrt(1 + gap / model.season)
    if gain > 0 and scales.cadence > 0 and persistent < 1 / 2:
        steady = max(scales.trend**2 - gain * gain * scales.oversampling / key.history.learned, 0.0)
        steps = gap / (scales.cadence * scales.oversampling)
        variance += model.evidence * steady * ((1 - 2 * persistent) * steps) ** 2
    return variance


@helper
def is_extrapolating(model: Model, key: Key, expected: Forecast) -> bool:
    """Whether a feature is half its range outside that range, or the terms are in a new combination."""
    settled = key.history.learned >= model.window and key.scales.leverage > 0
    unusual = settled and expected.leverage > model.memory / model.evidence * key.scales.leverage
    # The few references that an adopted curve has had do not tell the range over which it holds.
    ranged = settled or not key.history.adopted or key.dispute.visiting
    return bool((expected.point.outside and ranged) or unusual)
