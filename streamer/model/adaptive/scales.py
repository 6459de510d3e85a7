"""What a key learns beside its states (6): its units, its noise and correlation, and its rate of drift."""

import math

from streamer.model.adaptive import factor, filter
from streamer.model.adaptive.filter import NOTHING
from streamer.model.adaptive.forecast import Forecast
from streamer.model.basis import widen_ranges
from streamer.model.compiled import clip, helper, subroutine
from streamer.model.layout import WEIGHTS, Key, Model, Work

_MEAN_ABSOLUTE_GAUSSIAN = math.sqrt(2 / math.pi)


@helper
def long_memory(model: Model) -> float:
    """How many references are remembered by the scales that take many to learn."""
    return float(model.evidence * model.memory)


@helper
def cautious_rate(model: Model, key: Key) -> float:
    """The weight of one reference in a scale that begins at zero, and must not leave it by chance."""
    return float(1 / min(key.history.learned + model.evidence * model.few, long_memory(model)))


@helper
def learn_units(model: Model, key: Key, work: Work, y: float) -> None:
    """Welford's update of the means and variances. Without an intercept they are taken about zero."""
    scales = key.scales
    key.history.learned += 1
    rate = 1 / key.history.learned
    centring = rate * model.intercept
    share, target = rate * (1 - centring), y - scales.target_mean
    scales.target_mean += centring * target
    scales.target_variance += share * target * target - rate * scales.target_variance
    for term in range(model.intercept, model.terms):
        deviation = work.levelled[term] - key.term_mean[term]
        key.term_mean[term] += centring * deviation
        key.term_variance[term] += share * deviation * deviation - rate * key.term_variance[term]
        # After a long rest the variance is next to nothing, and must catch up at once when x moves again.
        key.term_variance[term] = max(
            key.term_variance[term], share / rate * deviation**2 / long_memory(model)
        )
        key.term_covariance[term] += share * deviation * target - rate * key.term_covariance[term]
    widen_ranges(model, key, work.bounded_x)
    most = 0.0
    for feature in range(model.features):
        term = model.intercept + feature
        explained = abs(key.mean[WEIGHTS + term] * key.term_covariance[term])
        if explained > most:
            most, scales.main = explained, feature


@helper
def learn_smoothness(model: Model, key: Key, y: float, gap: float) -> None:
    """Where references come fast and y hardly moves between them, several count as one.

    Otherwise the offsets would follow y itself, and the slopes be learned from little but the noise in x.
    """
    scales, learned = key.scales, key.history.learned
    if learned > 0 and gap < 2 * scales.cadence:
        step = (y - scales.last_target) ** 2
        scales.target_step += (step - scales.target_step) / min(learned, long_memory(model))
    scales.last_target = y
    if learned >= model.window and scales.cadence > 0 and scales.target_step > 0:
        smoothness = max((scales.target_variance / scales.target_step) ** 2 - 1, 0.0)
        density = model.sampling_time / scales.cadence
        scales.oversampling = 1 + min(smoothness, density * density / (1 + density))


@helper
def _least_noise(model: Model, key: Key) -> float:
    """What is known to be there, or else the rounding of the arithmetic."""
    rounding = key.scales.target_variance + key.history.target_centre**2 / math.sqrt(model.diffuse)
    return float(max(key.scales.noise_floor, model.memory * rounding / model.diffuse, NOTHING))


@helper
def _replace_noise(key: Key, noise: float) -> None:
    key.scales.noise = key.scales.step_noise = key.scales.burst_noise = noise


@subroutine
def set_noise(model: Model, key: Key, noise: float) -> None:
    """Replace σ², and keep the covariance of the weights as it is in the units of y."""
    factor.scale(key.factor, WEIGHTS, WEIGHTS + model.terms, filter.unit(key) / noise)
    _replace_noise(key, noise)


@helper
def assume_noise(model: Model, key: Key) -> None:
    """With no residual yet, take the noise for a small share of the spread of y."""
    scales = key.scales
    if scales.dof == 0 and scales.noise_floor == 0 and scales.target_variance > 0:
        _replace_noise(key, max(model.assumed_error**2 * scales.target_variance, NOTHING))


@helper
def own_noise(model: Model, key: Key, variance: float) -> float:
    """What a reference's stated variance adds to its noise, in units of σ², which holds the least stated."""
    scales = key.scales
    if variance == 0:
        return 0.0
    if math.isnan(model.noise_variance):
        if scales.noise_floor == 0 and scales.dof == 0:
            if key.history.adopted:
                set_noise(model, key, variance)
            _replace_noise(key, variance)
        elif variance < scales.noise_floor:
            set_noise(model, key, max(scales.noise - scales.noise_floor, 0.0) + variance)
        scales.noise_floor = min(scales.noise_floor or variance, variance)
        variance -= scales.noise_floor
    return float(min(variance / filter.unit(key), model.diffuse))


@helper
def learn_noise(model: Model, key: Key, expected: Forecast, y: float, variance: float) -> None:
    """Average the squared errors and residuals, each over the variance that the filter gave it."""
    scales, least, nearness = key.scales, _least_noise(model, key), expected.nearness
    scales.dof += 1
    rate = 1 / min(scales.dof, model.memory * scales.oversampling)
    error = (y - expected.mean) ** 2 / variance
    residual = (y - expected.point.curve) ** 2 / max(expected.scatter, variance)
    # One large error counts for only so much, unless there has been no noise at all to measure it by.
    if scales.dof > model.few and (scales.noise > least or scales.noise_floor > 0):
        residual = min(residual, model.evidence**2 * scales.noise)
        error = min(error, model.evidence**2 * max(scales.step_noise, scales.burst_noise))
    # A reference that comes after a gap tells more of the residuals than one of a correlated run does.
    lasting_rate = rate + (1 - nearness) * filter.persistence(key) / (2 * model.few * scales.oversampling)
    scales.noise = max(scales.noise + lasting_rate * (residual - scales.noise), least)
    if scales.correlation > 0:
        scales.step_noise = max(scales.step_noise + nearness * rate * (error - scales.step_noise), least)
        scales.burst_noise = max(
            scales.burst_noise + nearness / model.few * (error - scales.burst_noise), least
        )
    else:
        _replace_noise(key, scales.noise)


@helper
def learn_cadence(model: Model, key: Key, gap: float) -> None:
    """One long gap can raise the cadence only a little."""
    cadence = key.scales.cadence or gap
    rate = 1 / min(key.history.learned + 1, model.memory)
    key.scales.cadence = cadence + rate * (min(gap, model.evidence * cadence) - cadence)


@helper
def _learn_correlation(model: Model, key: Key, residual: float, rate: float) -> None:
    scales = key.scales
    power = (residual * residual + scales.last_residual * scales.last_residual) / 2
    change = (residual * scales.last_residual - scales.correlation * power) / max(power * rate, 1.0)
    scales.correlation = clip(scales.correlation + rate * change, -0.5, 1 - 1 / model.memory)
    scales.fast_lifetime = -scales.cadence / math.log(scales.correlation) if scales.correlation > 0 else 0.0


@helper
def _learn_drift(model: Model, key: Key, error: float) -> None:
    """Errors that keep their sign show that the curve follows too slowly (Benveniste's adaptive gain).

    The errors are smoothed twice, so that a burst of a few does not count.
    """
    scales = key.scales
    share = 1 / scales.oversampling
    gain = scales.drift_gain + share * model.drift_learning * error * scales.error_trace
    scales.drift_gain = clip(gain, 0.0, 1 / 2)
    scales.recent_error += share * (error - scales.recent_error) / model.evidence
    scales.error_trace += share * (scales.recent_error - scales.error_trace) / (model.evidence * model.few)
    scales.trend += (filter.shown_gain(model, key) * error - scales.trend) / key.history.learned


@helper
def learn_dynamics(model: Model, key: Key, expected: Forecast, y: float, error: float) -> None:
    """Learn from a standardised error."""
    scales, limit, learned = key.scales, model.evidence, key.history.learned
    residual = (y - expected.point.curve) / math.sqrt(scales.noise * max(expected.scatter, expected.variance))
    residual, error = clip(residual, -limit, limit), clip(error, -limit, limit)
    rate = 1 / min(learned - model.terms, long_memory(model))
    if abs(expected.gap) < 2 * scales.cadence:
        _learn_correlation(model, key, residual, rate)
    scales.last_residual = residual
    _learn_drift(model, key, error)

    caution = cautious_rate(model, key)
    scales.tail += caution * (max(residual * residual - model.few, 0.0) - scales.tail)
    # A gradient step that makes the mean absolute error that of a Gaussian at every height.
    miss = (abs(error) - _MEAN_ABSOLUTE_GAUSSIAN) * clip(expected.point.height, -1.0, limit)
    scales.growth = clip(scales.growth + caution * miss, 0.0, 1.0)
    usual = scales.leverage or expected.leverage
    scales.leverage = usual + rate * (min(expected.leverage, model.memory * usual) - usual)
