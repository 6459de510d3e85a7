"""What a key learns beside its states (6): its units, its noise and correlation, and its rate of drift."""

import math

from streamer.model.adaptive import factor, filter
from streamer.model.adaptive.filter import NOTHING
from streamer.model.adaptive.forecast import Forecast
from streamer.model.basis import widen_ranges
from streamer.model.compiled import clear, clip, helper, subroutine
from streamer.model.layout import WEIGHTS, Key, Model, Work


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
        key.term_covariance[term] += share * deviation * target - rate * key.term_covariance[term]
    widen_ranges(model, key, work.bounded_x)
    most = 0.0
    for feature in range(model.features):
        term = model.intercept + feature
        explained = abs(key.mean[WEIGHTS + term] * key.term_covariance[term])
        if explained > most:
            most, scales.main = explained, feature


@helper
def least_noise(model: Model, key: Key) -> float:
    """What is known to be there, or else the rounding of the arithmetic."""
    rounding = key.scales.target_variance + key.history.target_centre**2 / math.sqrt(model.diffuse)
    return float(max(key.scales.noise_floor, model.memory * rounding / model.diffuse, NOTHING))


@subroutine
def set_noise(model: Model, key: Key, noise: float) -> None:
    """Replace σ², and keep the covariance of the weights as it is in the units of y."""
    factor.scale(key.factor, WEIGHTS, WEIGHTS + model.terms, filter.unit(key) / noise)
    key.scales.noise = key.scales.step_noise = key.scales.burst_noise = noise


@helper
def own_noise(model: Model, key: Key, variance: float) -> float:
    """What a reference's stated variance adds to its noise, in units of σ², which holds the least stated."""
    scales = key.scales
    if variance == 0:
        return 0.0
    if math.isnan(model.noise_variance):
        if scales.noise_floor == 0:
            scales.noise_floor = variance
            if scales.dof == 0 and key.history.adopted:
                set_noise(model, key, variance)
            elif scales.dof == 0:
                scales.noise = scales.step_noise = scales.burst_noise = variance
        elif variance < scales.noise_floor:
            set_noise(model, key, max(scales.noise - scales.noise_floor, 0.0) + variance)
            scales.noise_floor = variance
        variance -= scales.noise_floor
    return float(min(variance / filter.unit(key), model.diffuse))


@helper
def learn_noise(model: Model, key: Key, expected: Forecast, y: float, variance: float) -> None:
    """Average the squared errors, each over the variance that the filter gave it."""
    scales, least = key.scales, least_noise(model, key)
    scales.dof += 1
    rate = 1 / min(scales.dof, model.memory)
    squared = (y - expected.mean) ** 2 / variance
    nearness = expected.nearness
    # While successive residuals are independent, the two kinds of error are the same.
    residual = (y - expected.point.curve) ** 2 / max(expected.scatter, variance)
    if scales.dof > model.few:
        residual = min(residual, model.k_clip * scales.noise)
        squared = min(squared, model.k_clip * max(scales.step_noise, scales.burst_noise))
    scales.noise = max(
        scales.noise
        + (1 / min(scales.dof, model.k_mem) + model.k_far * (1 - nearness) * filter.persistence(key))
        * (residual - scales.noise),
        least,
    )
    if scales.correlation > 0:
        scales.step_noise = max(scales.step_noise + nearness * rate * (squared - scales.step_noise), least)
        scales.burst_noise = max(
            scales.burst_noise + nearness / model.few * (squared - scales.burst_noise), least
        )
    else:
        scales.step_noise = scales.burst_noise = scales.noise


@helper
def assume_noise(model: Model, key: Key) -> None:
    """With no residual yet, take the noise for a small share of the spread of y."""
    scales = key.scales
    if scales.dof == 0 and scales.noise_floor == 0 and scales.target_variance > 0:
        scales.noise = scales.step_noise = scales.burst_noise = max(
            model.assumed_error**2 * scales.target_variance, NOTHING
        )


@helper
def learn_cadence(model: Model, key: Key, gap: float) -> None:
    """One long gap can raise the cadence only a little."""
    cadence = key.scales.cadence or gap
    rate = 1 / min(key.history.learned + 1, model.memory)
    key.scales.cadence = cadence + rate * (min(gap, model.evidence * cadence) - cadence)


@helper
def learn_dynamics(model: Model, key: Key, expected: Forecast, y: float, error: float, moved: float) -> None:
    """Learn from a standardised error, which moved the lasting curve by `moved`."""
    scales, learned = key.scales, key.history.learned
    limit = model.k_lim
    residual = (y - expected.point.curve + model.k_mv * scales.recent_movement) / math.sqrt(scales.noise * max(expected.scatter, expected.variance))
    scales.tail += (clip(residual * residual - 6, 0.0, 20.0) - scales.tail) / min(learned + 30, 300)
    residual, error = clip(residual, -limit, limit), clip(error, -limit, limit)
    rate = 1 / min(learned - model.terms, model.k_rmem)
    if abs(expected.gap) < 2 * scales.cadence:
        power = (residual * residual + scales.last_residual * scales.last_residual) / 2
        change = (residual * scales.last_residual - scales.correlation * power) / max(power * rate, 1.0)
        scales.correlation = clip(scales.correlation + rate * change, -0.5, 1 - 1 / model.memory)
        scales.fast_lifetime = (
            -model.k_life * scales.cadence / math.log(scales.correlation) if scales.correlation > 0 else 0.0
        )
    scales.last_residual = residual

    # A gradient step that makes the mean absolute error that of a Gaussian at every height.
    miss = (abs(error) - math.sqrt(2 / math.pi)) * clip(expected.point.height, -1.0, 3.0)
    scales.growth = clip(scales.growth + miss / min(learned + 30, model.k_grow), -0.15, model.k_gmax)

    # Errors that agree in sign show that the curve follows too slowly (Benveniste's adaptive gain).
    sign = clip(error, -model.k_eclip, model.k_eclip)
    scales.drift_gain = clip(scales.drift_gain + model.drift_learning * sign * scales.error_trace, 0.0, model.k_cap)
    scales.early_trace += (sign - scales.early_trace) / model.k_delay
    scales.error_trace += (scales.early_trace - scales.error_trace) / model.k_trace
    scales.recent_movement += moved - scales.recent_movement / model.k_mvmem
    scales.trend += (moved - scales.trend) / learned
    leverage = (
        min(expected.leverage, model.memory * scales.leverage) if scales.leverage else expected.leverage
    )
    scales.leverage += (leverage - scales.leverage) * rate if scales.leverage else leverage


@subroutine
def shrink(model: Model, key: Key, work: Work) -> None:
    """Draw each slope towards zero by a prior in standard units (7), as far as the units are now known.

    The prior is an observation that the weight is zero. It is only ever tightened, by what it lacks.
    """
    scales = key.scales
    known = min(key.history.learned / model.k_known, 1.0)
    lacking = work.spare
    for term in range(model.intercept, model.terms):
        state, precision = WEIGHTS + term, filter.term_precision(model, key, term)
        explained = (key.term_covariance[term] * precision) ** 2
        # Terms that matter only together, as two electrodes do, escape by what the data have proved.
        chance = model.k_proof * scales.noise * factor.variance_of(key.factor, model.states, state)
        variance = model.irrelevance * scales.target_variance * precision + model.k_rel * explained
        variance += max(key.mean[state] ** 2 - chance, 0.0)
        lacking[term] = known * scales.noise / variance - key.shrinkage[term] if variance > NOTHING else 0.0
    for term in range(model.intercept, model.terms):
        held = factor.variance_of(key.factor, model.states, WEIGHTS + term)
        lacking[term] = max(lacking[term], -model.k_loosen / (held + NOTHING))
        if abs(lacking[term]) > NOTHING:
            clear(work.decayed, model.states)
            work.decayed[WEIGHTS + term] = 1.0
            filter.observe(model, key, work, work.decayed, 0.0, 1 / lacking[term])
            key.shrinkage[term] += lacking[term]
