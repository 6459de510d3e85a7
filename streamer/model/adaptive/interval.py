"""What is published for a forecast (5): the mean, a Student-t around it, and a status."""

import math

from streamer.model.adaptive import disputes, filter, stuck
from streamer.model.adaptive.forecast import Forecast, allowance, dof_of, is_extrapolating, scale_of
from streamer.model.compiled import helper
from streamer.model.layout import Key, Model, Work
from streamer.model.results import DISPUTED, EXTRAPOLATING, OK, STALE, STUCK
from streamer.model.student import quantile

# A Student-t has a variance from this many degrees of freedom on.
_LEAST_DOF = 3.0


@helper
def _has_interval(model: Model, key: Key, expected: Forecast, dof: float) -> bool:
    """Whether the curve is known at this x, and something is known or may be assumed of the noise."""
    history = key.history
    undetermined = expected.variance > math.sqrt(model.diffuse) and history.count < model.window
    if not history.has_curve or (undetermined and not history.adopted):
        return False
    # Points that leave no residual are a calibration once they are declared one, or no more are coming.
    overdue = expected.gap > min(model.evidence * key.scales.cadence, model.visit_gap)
    complete = key.dispute.visiting or overdue
    return bool(dof > 0 or (complete and key.scales.noise > 0))


@helper
def publish(
    model: Model, key: Key, work: Work, expected: Forecast, is_reading: bool
) -> tuple[float, float, float, float, float, int]:
    """Equation (5): the mean, correction, squared scale, the model's share of that, dof and status."""
    history, point = key.history, expected.point
    scale, dof = scale_of(key, expected), dof_of(model, key)
    drift = (expected.drift + allowance(model, key, abs(expected.gap)) * point.exposure) * scale
    variance = (expected.variance - expected.drift) * scale + drift + point.doubt
    variance += point.unseen * key.scales.target_variance
    # Just after a reference, a reading far beyond all that was learned is as likely wild as y has persisted.
    discounted = expected.step.fast_kept * point.excess
    mean, variance = expected.mean - discounted, variance + discounted * discounted
    recovered = disputes.is_dead(model, key) and disputes.has_moved(model, key, work)
    if key.dispute.sensor_blamed and not recovered:
        # While the sensor is at fault, y is best told by its own last value, for as long as that is recent.
        since = max(expected.gap - key.scales.unlearned, key.scales.cadence)
        kept = filter.persistence(key) ** (since / key.scales.cadence) if key.scales.cadence > 0 else 0.0
        mean += kept * (history.last_reference - history.target_centre - mean)
    if history.frozen:
        mean, variance = point.polynomial, variance + (mean - point.polynomial) ** 2

    status = OK
    fresh = max(expected.scatter, expected.variance - expected.drift) * scale
    if is_reading and stuck.any_stuck(model, key, work.x, history.target_centre + mean):
        status, variance = STUCK, variance + 2 * key.scales.target_variance
    elif disputes.is_disputed(model, key):
        status, variance = DISPUTED, variance + key.dispute.mismatch
    elif key.dispute.failed_checks > 1:
        status = DISPUTED
    elif math.isnan(model.tolerance) and drift > (model.evidence - 1) * fresh:
        status = STALE
    elif is_extrapolating(model, key, expected):
        status = EXTRAPOLATING

    noise = expected.noise * scale
    if model.noise_variance > 0:
        variance, noise = max(variance, model.noise_variance), model.noise_variance
    if not _has_interval(model, key, expected, dof):
        variance = math.nan
        mean = mean if history.has_curve or history.learned > 0 else math.nan
    elif dof < _LEAST_DOF:
        # The same interval, from a Student-t that has a variance.
        widening = (quantile(work.quantiles, dof or _LEAST_DOF) / quantile(work.quantiles, _LEAST_DOF)) ** 2
        variance, noise, dof = variance * widening, noise * widening, _LEAST_DOF
    return history.target_centre + mean, mean - point.polynomial, variance, variance - noise, dof, status


@helper
def add_evidence(key: Key, error: float, variance: float) -> None:
    """Under a prior, the evidence is the product of the references' Gaussian predictive densities."""
    if variance > 0:
        key.scales.log_evidence -= min(math.log(2 * math.pi * variance) + error * error / variance, 1e250) / 2
