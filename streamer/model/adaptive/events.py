"""What the kernel asks of the adaptive model for one event: publish a forecast, and take a reference."""

import math

from streamer.model.adaptive import faults, learning, stuck
from streamer.model.adaptive.constants import HOUR
from streamer.model.adaptive.forecast import (
    Forecast,
    dof_of,
    forecast,
    is_extrapolating,
    scale_of,
    trend_variance,
)
from streamer.model.adaptive.stuck import note_runs
from streamer.model.basis import Period, Reference, mean_basis, widen_ranges
from streamer.model.clock import LARGE_JUMP
from streamer.model.compiled import dot, helper, inlined
from streamer.model.layout import Key, Model, Work
from streamer.model.results import CHANGED, DISPUTED, EXTRAPOLATING, OK, OUTLIER, STALE, STUCK
from streamer.model.student import quantile

__all__ = ["check", "forecast", "note_runs", "publish", "take"]

# A Student-t has a variance from this many degrees of freedom on.
_LEAST_DOF = 3.0


@helper
def _has_interval(model: Model, key: Key, expected: Forecast, dof: float) -> bool:
    """Whether the curve is known at this x, and something is known or may be assumed of the noise."""
    if not key.history.has_curve or (
        expected.variance > math.sqrt(model.diffuse) and not key.history.adopted
    ):
        return False
    # Points that leave no residual are a calibration once they are declared one, or no more are coming.
    complete = key.dispute.visiting or expected.gap > min(
        model.evidence * key.scales.cadence, model.visit_gap
    )
    return bool(dof > 0 or (complete and key.scales.noise > 0))


@helper
def publish(
    model: Model, key: Key, work: Work, expected: Forecast, is_reading: bool
) -> tuple[float, float, float, float, float, int]:
    """Equation (5): the mean, correction, squared scale, the model's share of that, dof and status."""
    history, point = key.history, expected.point
    scale, dof = scale_of(key, expected), dof_of(model, key)
    mean, drift = expected.mean, expected.drift * scale + trend_variance(model, key, expected)
    variance = (expected.variance - expected.drift) * scale + drift + point.doubt
    variance += point.unseen * key.scales.target_variance
    if key.dispute.sensor_blamed:
        mean += (
            model.k_echo
            * expected.step.fast_kept ** (1 / (1 + abs(key.scales.unlearned) / (key.scales.cadence or HOUR)))
            * (history.last_reference - history.target_centre - mean)
        )
    if history.frozen:
        mean, variance = point.polynomial, variance + (mean - point.polynomial) ** 2

    status = OK
    fresh = max(expected.scatter, expected.variance - expected.drift) * scale
    if is_reading and stuck.any_stuck(model, key, work.x):
        status, variance = STUCK, variance + 2 * key.scales.target_variance
    elif faults.is_disputed(model, key):
        status, variance = DISPUTED, variance + key.dispute.mismatch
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
def check(model: Model, key: Key, expected: Forecast, reference: Reference) -> int:
    """The status of a reference that is only scored."""
    y = reference.y - key.history.target_centre
    return OUTLIER if faults.contradicts(model, key, expected, y, reference.variance) else OK


@helper
def _overload_ends(model: Model, key: Key, work: Work) -> bool:
    """Whether a feature has so far read one huge code, about which this x would lose its digits."""
    ends, huge = False, math.sqrt(model.diffuse)
    for feature in range(model.features):
        code = abs(key.centres[feature])
        if code > huge and key.lows[feature] == key.highs[feature]:
            ends |= 0 < huge * abs(work.x[feature]) < code
    return ends


@inlined
def take(
    model: Model, key: Key, work: Work, fresh: Key, expected: Forecast,
    period: Period, reference: Reference, time: float, variance: float,
) -> tuple[int, bool]:  # fmt: skip
    """Take a reference, after the references' clock has. Returns its status, and whether it taught."""
    history, own = key.history, key.scales
    if model.has_prior and variance > 0:
        error = reference.y - history.target_centre - expected.mean
        own.log_evidence -= min(math.log(2 * math.pi * variance) + error * error / variance, 1e250) / 2

    gap, learned = expected.gap, history.learned
    if _overload_ends(model, key, work) and not history.frozen:
        learning.start(model, key, work, fresh, True)
        key.dispute.held, key.dispute.suspects, key.dispute.founding = 0, 0, 1
    first = history.learned == 0 and not history.adopted and not history.frozen
    if first:
        learning.centre_on(model, key, work, reference.y)
        mean_basis(model, period, key.centres, work.basis, work.spare)
    if expected.point.outside and not history.frozen and (learned < model.window or reference.kind):
        widen_ranges(model, key, work.x)
        expected = learning.forecast_again(model, key, work, gap)
    if first or abs(gap) > LARGE_JUMP / 1000:
        # A jump of years may be a wrong clock, so it makes a change likely, but does not age the curve.
        gap = 0.0 if first else own.cadence
        key.dispute.hazard = max(key.dispute.hazard, 0.0 if first else 1.0)
        expected = learning.forecast_again(model, key, work, gap)

    behind = (key.reference_clock.time - time) / 1000
    verdict, current = faults.learn(model, key, work, fresh, expected, reference, behind > 0)
    own.unlearned = 0.0 if current else gap + (behind if behind > 0 else 0.0)
    # It takes numbers a hundred orders of magnitude apart, and then nothing learned is of any use.
    if not abs(dot(key.mean, key.mean, model.states) * 0 + own.noise + own.target_variance) < math.inf:
        learning.start(model, key, work, fresh, True)
        history.has_curve = fresh.history.has_curve
        return CHANGED, True
    return verdict, current or history.learned != learned
