"""Weighing the references that contradict the curve (8): wild ones, a change, or a fault."""

from streamer.model.adaptive import filter, window
from streamer.model.adaptive.forecast import Forecast, dof_of, scale_of, surprise
from streamer.model.adaptive.scales import cautious_rate
from streamer.model.basis import Reference
from streamer.model.compiled import at, helper, subroutine
from streamer.model.layout import WEIGHTS, Key, Model, Work


@helper
def is_poor(model: Model, key: Key) -> bool:
    """Whether the curve explains less than a quarter of the variance of y."""
    return bool(key.scales.noise >= (1 - 1 / model.evidence) * key.scales.target_variance)


@helper
def contradicts(model: Model, key: Key, expected: Forecast, reference: Reference) -> bool:
    """Whether a reference is too far both from the prediction and from the lasting curve to be believed."""
    scales, point, y = key.scales, expected.point, reference.y - key.history.target_centre
    scale, extra = scale_of(key, expected), reference.variance + point.doubt + point.unseen * scales.target_variance
    spread = max(expected.scatter, expected.variance) * max(filter.unit(key), scale)
    ratio = min((y - expected.mean) ** 2 / (expected.variance * scale + extra), (y - point.curve) ** 2 / (spread + extra))
    # A sensor whose errors have come in long, heavy bursts is allowed more.
    ratio /= 1 + (model.tail_weight * scales.tail * filter.persistence(key)) ** 2
    limit = model.surprise_limit / (2 if key.dispute.contradictions >= 1 else 1)
    if not ratio > limit or (not key.history.adopted and (scales.dof == 0 or scales.target_variance == 0)):
        return False
    # The rare steps of a coarse reference are far from a curve that explains nothing, but are not wild.
    coarse = is_poor(model, key) and (y - scales.target_mean) ** 2 <= model.memory * scales.target_variance
    return surprise(ratio, min(scales.dof or dof_of(model, key), model.memory / 2)) > limit and not coarse


@helper
def change_odds(model: Model, key: Key) -> float:
    """The odds that the sensor has changed, against a run of wild references.

    They begin at the chance of a change in the time before the suspects, or at Laplace's 1 in n + 1 for a
    curve that has held for n references.
    """
    hazard = max(min(key.dispute.exposure / model.sensor_lifetime, 1.0), 1 / (key.history.learned + 1))
    return float(hazard * (model.evidence - 1) ** key.dispute.contradictions)


@helper
def is_disputed(model: Model, key: Key) -> bool:
    """Whether the contradictions so far are more than one wild reference would explain."""
    dispute = key.dispute
    if dispute.deadlocked or dispute.contradictions >= 2:
        return True
    return bool(dispute.contradictions >= 1 and change_odds(model, key) * model.few > 1)


@helper
def settle(key: Key) -> None:
    key.dispute.contradictions = key.dispute.mismatch = 0.0
    key.dispute.deadlocked = key.dispute.sensor_blamed = 0


@helper
def add_suspect(model: Model, key: Key, gap: float, contradicted: bool) -> None:
    """The suspects are the references since the last pause, or else since the first contradiction."""
    dispute = key.dispute
    if dispute.contradictions == 0:
        pause = gap > model.visit_gap and gap > model.evidence * key.scales.cadence
        if pause or dispute.suspects == model.window or (contradicted and not dispute.paused):
            dispute.suspects, dispute.exposure, dispute.paused = 0, gap, pause
    dispute.suspects = min(dispute.suspects + 1, model.window)


@helper
def _fault_has_ended(model: Model, key: Key, work: Work, y: float) -> bool:
    """Whether agreement has come by a leap of x, or by a stuck y that moves again, and not by chance."""
    before, main = window.place_of(model, key, 1), key.scales.main
    leap = (work.x[main] - at(key.window_x, before * model.features)[main]) * key.mean[WEIGHTS + model.intercept + main]
    was_stuck = y != key.window_y[before] == key.window_y[window.place_of(model, key, 2)]
    return bool(was_stuck or leap * leap > model.evidence**2 * key.scales.noise)


@subroutine
def weigh(model: Model, key: Key, work: Work, expected: Forecast, y: float, contradicted: bool) -> None:
    """Count the latest reference for or against the curve, where there is something against it."""
    dispute, history = key.dispute, key.history
    leap, residual = y - history.last_reference, y - history.target_centre - expected.point.curve
    if contradicted:
        if dispute.contradictions == 0:
            dispute.sensor_blamed = model.evidence * leap * leap < residual * residual
        elif leap == 0:
            dispute.deadlocked = 1
        dispute.sensor_blamed &= leap != 0
        dispute.mismatch = max(min(residual * residual, 1e250), dispute.mismatch * (1 - 1 / model.few))
        dispute.contradictions = min(dispute.contradictions + 1, 2 * model.few)
    elif not (dispute.deadlocked and leap == 0):
        dispute.contradictions = (dispute.contradictions - 1) / 2
        if dispute.contradictions < 0.5 or (dispute.deadlocked and _fault_has_ended(model, key, work, y)):
            key.scales.tail += 2 * model.few * cautious_rate(model, key)
            settle(key)
