"""Weighing the references that contradict the curve (8): wild ones, a change, or a fault."""

from streamer.model.adaptive import filter, window
from streamer.model.adaptive.forecast import Forecast, dof_of, scale_of, surprise
from streamer.model.adaptive.scales import cautious_rate
from streamer.model.basis import Reference
from streamer.model.compiled import copy, helper, subroutine
from streamer.model.layout import WEIGHTS, Key, Model, Work


@helper
def is_poor(key: Key) -> bool:
    """Whether the curve explains less than half of the variance of y."""
    return bool(2 * key.scales.noise >= key.scales.target_variance)


@helper
def contradicts(model: Model, key: Key, expected: Forecast, reference: Reference) -> bool:
    """Whether a reference is too far both from the prediction and from the lasting curve to be believed."""
    scales, point, y = key.scales, expected.point, reference.y - key.history.target_centre
    scale, extra = (
        scale_of(key, expected),
        reference.variance + point.doubt + point.unseen * scales.target_variance,
    )
    spread = max(expected.scatter, expected.variance) * max(filter.unit(key), scale)
    ratio = min(
        (y - expected.mean) ** 2 / (expected.variance * scale + extra),
        (y - point.curve) ** 2 / (spread + extra),
    )
    # A sensor whose errors have come in bursts, which persist or grow with the level, is allowed more.
    bursts = max(scales.tail - 1 / model.memory, 0.0) * (filter.persistence(key) + scales.growth)
    ratio /= 1 + (model.tail_weight * bursts) ** 2
    limit = model.surprise_limit / (2 if key.dispute.contradictions >= 1 else 1)
    if not ratio > limit or (not key.history.adopted and (scales.dof == 0 or scales.target_variance == 0)):
        return False
    # The rare steps of a coarse reference are far from a curve that explains nothing, but are not wild.
    coarse = is_poor(key) and (y - scales.target_mean) ** 2 <= model.memory * scales.target_variance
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
def is_pause(model: Model, key: Key, gap: float) -> bool:
    return bool(gap > model.visit_gap and gap > model.evidence * key.scales.cadence)


@helper
def add_suspect(model: Model, key: Key, gap: float, contradicted: bool) -> None:
    """The suspects are the references since the last pause, or else since the first contradiction."""
    dispute = key.dispute
    if dispute.contradictions == 0:
        pause = is_pause(model, key, gap)
        if pause or dispute.suspects == model.window or (contradicted and not dispute.paused):
            dispute.suspects, dispute.exposure, dispute.paused = 0, gap, pause
    dispute.suspects = min(dispute.suspects + 1, model.window)


@helper
def is_dead(model: Model, key: Key) -> bool:
    """Whether y has leapt again and again while the sensor stood still. A step, or a wild reference, is
    only one leap or two."""
    return bool(key.dispute.leaps > model.evidence - 1)


@helper
def has_moved(model: Model, key: Key, work: Work) -> bool:
    """Whether the main feature, or the curve, has moved by a fair share of its spread since it last did."""
    main, signal = key.scales.main, 0.0
    for feature in range(model.features):
        signal += key.mean[WEIGHTS + model.intercept + feature] * (work.x[feature] - key.still_x[feature])
    still = (model.evidence * (work.x[main] - key.still_x[main])) ** 2 <= key.term_variance[
        model.intercept + main
    ]
    return not (still and (model.evidence * signal) ** 2 <= key.scales.target_variance)


@helper
def doubt_drift(key: Key) -> None:
    """What looked like drift just before a fault was found was the fault."""
    key.scales.drift_gain = key.scales.recent_error = key.scales.error_trace = key.scales.trend = 0.0


@helper
def note_movement(model: Model, key: Key, work: Work, y: float) -> bool:
    """Count the leaps of y since the sensor last moved, and say whether it just has."""
    dispute, scales = key.dispute, key.scales
    moved = has_moved(model, key, work)
    leap = (y - dispute.still_y) ** 2
    if moved or 2 * scales.step_noise >= scales.target_variance:
        # What a dead sensor gave tells nothing of the one that has taken its place.
        dispute.suspects = 1 if is_dead(model, key) else dispute.suspects
        dispute.still_y, dispute.leaps = y, 0.0
        copy(work.x, key.still_x, model.features)
    elif leap > max(
        scales.target_variance / model.evidence, model.evidence**2 * min(scales.noise, scales.step_noise)
    ):
        dispute.still_y, dispute.leaps = y, min(dispute.leaps + 1, model.few)
    else:
        dispute.leaps *= 1 - 1 / (model.memory * scales.oversampling)
    if is_dead(model, key):
        doubt_drift(key)
        dispute.deadlocked = dispute.sensor_blamed = 1
        dispute.contradictions, dispute.mismatch = model.few, max(dispute.mismatch, scales.target_variance)
    return moved


@subroutine
def weigh(
    model: Model, key: Key, expected: Forecast, y: float, contradicted: bool, sensor_moved: bool
) -> None:
    """Count the latest reference for or against the curve, where there is something against it."""
    dispute, history = key.dispute, key.history
    leap, residual = y - history.last_reference, y - history.target_centre - expected.point.curve
    if contradicted:
        if dispute.contradictions == 0:
            dispute.first_residual = residual
            dispute.sensor_blamed = model.evidence * leap * leap < residual * residual
        elif leap == 0:
            dispute.deadlocked = 1
        dispute.sensor_blamed &= leap != 0
        dispute.mismatch = max(min(residual * residual, 1e250), dispute.mismatch * (1 - 1 / model.few))
        dispute.contradictions = min(dispute.contradictions + 1, 2 * model.few)
    elif not dispute.deadlocked:
        dispute.contradictions = (dispute.contradictions - 1) / 2
        if dispute.contradictions < 1 / 2:
            key.scales.tail += 2 * model.few * cautious_rate(model, key)
            settle(key)
    elif leap != 0:
        # Agreement ends a deadlock at once if whichever stood still has moved again. Else it may be chance.
        dispute.contradictions -= 1
        was_stuck = history.last_reference == key.window_y[window.place_of(model, key, 2)]
        if sensor_moved or was_stuck or dispute.contradictions <= 0:
            settle(key)
