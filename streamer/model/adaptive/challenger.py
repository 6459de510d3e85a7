"""The hypothesis that the sensor has changed: a challenger curve, fitted to the suspect references."""

import math

from streamer.model.adaptive import factor, filter, learning, window
from streamer.model.adaptive.filter import NOTHING
from streamer.model.adaptive.review import leave_out_wild
from streamer.model.compiled import at, clear, helper, subroutine
from streamer.model.layout import WEIGHTS, Key, Model, Work


@helper
def _free_gain(model: Model, key: Key, work: Work, variance: float) -> None:
    """Let all the slopes grow or shrink together, about the mean of x."""
    weights, direction = at(key.mean, WEIGHTS), at(work.gain, WEIGHTS)
    clear(work.gain, WEIGHTS + 1)
    for term in range(model.intercept, model.terms):
        direction[term] = weights[term]
        direction[0] -= weights[term] * key.term_mean[term]
    factor.add_variance(key.factor, WEIGHTS + model.terms - 1, work.gain, variance)


@helper
def _move_curve(model: Model, key: Key, work: Work, squared: float, shifted: float) -> None:
    """Free the offset and the gain by as much as the suspects are off, and learn them."""
    scales, per_variance = key.scales, 1 / (key.scales.target_variance + NOTHING)
    regained = min(shifted * per_variance, math.sqrt(model.diffuse))
    factor.scale(key.factor, WEIGHTS + model.intercept, WEIGHTS + model.terms, 1 + regained)
    filter.wander(model, key, work, 1.0)
    filter.free_offset(model, key, work, min(squared / scales.noise, model.diffuse))
    _free_gain(model, key, work, (min(squared * per_variance, 1.0) + regained) / scales.noise)
    scales.drift_gain = scales.error_trace = scales.last_residual = 0.0
    for age in range(key.dispute.suspects - 1, -1, -1):
        learning.learn_from_window(model, key, work, window.place_of(model, key, age), True)


@helper
def _proves(rival: float, noise: float, dof: int, limit: float) -> bool:
    """Whether a fit leaves so much less than its rival that chance does not explain it."""
    return dof / 2 * math.log(rival / (noise + NOTHING)) > limit


@subroutine
def challenge(model: Model, key: Key, work: Work, fresh: Key) -> bool:
    """Let a challenger replace the curve if it explains y through x, and say whether it did.

    It is the old curve with another offset and gain or, failing that, a curve that is free in every term.
    """
    scales, dispute, count = key.scales, key.dispute, key.dispute.suspects
    squared, shifted, regained, spread = window.fit_old_curve(model, key, work, count)
    if spread * model.diffuse <= squared:
        return False
    full, contradicted = count == model.window, dispute.contradictions > 0
    # The old noise is known only as well as its degrees of freedom allow.
    tolerated = model.evidence * max(scales.noise, scales.burst_noise)
    tolerated *= 1 + (model.few / (scales.dof + 1)) ** 2
    # A dispute that has gone on has had many tries, and needs better proof.
    proof = model.surprise_limit / (1 if dispute.deadlocked else 2)
    clearly = min(model.evidence, scales.target_variance / scales.noise)
    explained = shifted < min(tolerated, spread / clearly)
    explained |= regained < tolerated and _proves(spread, regained, count - 2, proof)
    # While x rests nothing can be explained through it, so a new offset has to do, if x is a usual one
    # and the offset has been the same since the first contradiction.
    resting = full and max(shifted, spread) < tolerated and not filter.bound(model, key, work)
    resting &= (math.sqrt(squared) - abs(dispute.first_residual)) ** 2 < 2 * tolerated
    if contradicted and (explained or resting):
        _move_curve(model, key, work, squared, shifted)
        return True

    window.keep_all(work, count)
    misfit, dof, _ = window.fit_freely(model, key, work, count)
    noise, rival = misfit / max(dof, 1), spread if contradicted else min(spread, scales.step_noise)
    # Residuals that are correlated are easily fitted over a short stretch.
    proof = model.surprise_limit * (1 + model.few * filter.persistence(key) ** 2)
    replaced = _proves(rival, noise, dof, proof) and (full or noise < tolerated)
    noisier = contradicted and full and shifted < spread / model.evidence
    if replaced or noisier:
        leave_out_wild(model, key, work, count)
        learning.refit(model, key, work, fresh, count, False)
    return bool(replaced or noisier)
