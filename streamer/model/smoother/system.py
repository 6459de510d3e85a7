"""The adaptive model of each key as a linear Gaussian system, with its learned scales held fixed.

The loadings, the noise and the transitions are the filter's own. Variances are in units of the key's σ².
Each slope is taken about its term's mean, which makes the walks of the states independent.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.model.adaptive import filter
from streamer.model.adaptive.forecast import allowance, dof_of
from streamer.model.basis import Period, expand, mean_basis, uncentring
from streamer.model.compiled import at, copy, helper, kernel, source_digest
from streamer.model.curves import Rows
from streamer.model.layout import (
    FAST_OFFSET,
    SLOW_GAIN,
    SLOW_OFFSET,
    WEIGHTS,
    Key,
    Model,
    Shapes,
    open_key,
    open_work,
)
from streamer.model.results import EXTRAPOLATING, OK, STALE, Floats
from streamer.model.smoother.hindsight import OFFSET, SLOPES
from streamer.model.smoother.recursions import System
from streamer.model.spec import ModelSpec

# The smoother subtracts variances, and loses the digits of the square of their ratio to the noise.
_VAGUE = 1e6
"""The prior variance of each term, in standard units, about the curve that the filter ended with."""
_LARGEST_JUMP = 1e9


class Timing(NamedTuple):
    """Where each event lies among its key's believed references, in seconds. NaN stands for none."""

    gap: Floats
    """Since the key's previous event."""
    since: Floats
    """Since the last believed reference before this event."""
    until: Floats
    """Until the next, which may be this event itself."""
    jump: Floats
    """What the curve has jumped by at that next reference."""


class Extras(NamedTuple):
    """What a reading's interval needs beside the smoothed states."""

    white: Floats
    """The variance that no two references share."""
    nearness: Floats
    """The share of the fast offset's variance that the nearest reference tells of; NaN with none."""
    fast: Floats
    """That variance."""
    slow: Floats
    """The variance of the offset and the gain that last days."""
    doubt: Floats
    """What the filter's interval allows for beyond its states, in the units of y."""
    dof: Floats
    status: NDArray[np.uint8]

    @classmethod
    def empty(cls, events: int) -> "Extras":
        white, nearness, fast, slow, doubt, dof = np.empty((6, events))
        return cls(white, nearness, fast, slow, doubt, dof, np.empty(events, np.uint8))


@helper
def _walk(model: Model, key: Key, gap: float) -> float:
    """The variance of the offset's walk between two references."""
    if model.half_life > 0 and key.scales.cadence > 0:
        # The walk under which a filter would forget at that rate.
        return float(math.log(2) / model.half_life) ** 2 * float(key.scales.cadence) * gap
    return filter.transition(model, key, gap).walk


@helper
def _share_of_gap(model: Model, key: Key, timing: Timing, event: int) -> tuple[float, float, float]:
    """The walk since the previous event, that step's share of any jump, and the walk that stays unknown.

    Nothing says when in a gap the curve jumped, so the jump is spread over it as the walk is. That gives
    the mean and the variance of a jump at a time that is uniform over the gap.
    """
    gap, since, until = timing.gap[event], timing.since[event], timing.until[event]
    if math.isnan(until):
        if math.isnan(since):
            return 0.0, 0.0, 0.0
        unknown = _walk(model, key, since)
        return unknown - _walk(model, key, max(since - gap, 0.0)), 0.0, unknown
    if math.isnan(since):
        unknown = _walk(model, key, until)
        return _walk(model, key, until + gap) - unknown, 0.0, unknown
    if since + until == 0:
        return 0.0, 1.0, 0.0
    whole, share = _walk(model, key, since + until), gap / (since + until)
    return whole * share, share, whole * since * until / (since + until) ** 2


@cache
def describer() -> Any:
    """The compiled function that fills in a `System`'s transitions, loadings and noise, and the `Extras`."""
    digest = source_digest()

    def describe(
        offsets: Any, space: Any, rows: Any, keys: Any, xs: Any, bounds: Any, pooled: Any, stated: Any,
        timing: Timing, system: Any, extras: Extras,
    ) -> None:  # fmt: skip
        _ = digest
        work = open_work(at(space, 0), offsets[1])
        model = work.model
        for event in range(len(keys)):
            key = open_key(at(rows, keys[event] * model.width), offsets[0])
            own, unit = key.scales, filter.unit(key)
            copy(at(xs, event * model.features), work.x, model.features)
            joined = bounds[event + 1] - bounds[event]
            if joined > 0:
                period = Period(at(pooled, bounds[event] * (model.features + 1)), joined)
                mean_basis(model, period, key.centres, work.basis, work.spare)
            else:
                expand(model, work.x, key.centres, work.basis)
            point = filter.load(model, key, work)
            loadings, decay, added = system.loadings[event], system.decay[event], system.added[event]
            copy(work.loadings, at(loadings, 0), model.states)

            # The passing states of a new key begin as they would be after a very long time.
            step = filter.transition(model, key, 1e30 if system.prior[event] >= 0 else timing.gap[event])
            decay[FAST_OFFSET], added[FAST_OFFSET] = step.fast_kept, step.fast_added
            decay[SLOW_OFFSET] = decay[SLOW_GAIN] = step.slow_kept
            added[SLOW_OFFSET] = added[SLOW_GAIN] = step.slow_added
            walk, share, unknown = _share_of_gap(model, key, timing, event)
            offset_jump = share * min(timing.jump[event, OFFSET] / unit, _LARGEST_JUMP)
            slopes_jump = share * min(timing.jump[event, SLOPES] / unit, _LARGEST_JUMP)
            added[WEIGHTS] = walk + offset_jump
            slope_walk = walk * filter.slope_share(model) + slopes_jump / (model.terms - model.intercept)
            for term in range(model.intercept, model.terms):
                loadings[WEIGHTS + term] -= key.term_mean[term]
                added[WEIGHTS + term] = slope_walk * filter.term_precision(model, key, term)

            # σ² already holds the least variance that a reference has stated, unless it was given.
            beyond = stated[event] - (own.noise_floor if math.isnan(model.noise_variance) else 0.0)
            white = point.loudness * filter.white_variance(model, key)
            extras.white[event] = white + (beyond / unit if beyond > 0 else 0.0)
            system.noise[event] = extras.white[event] + (own.oversampling - 1) * point.loudness

            since, until = timing.since[event], timing.until[event]
            nearest = since if since < until or math.isnan(until) else until
            kept = math.exp(-nearest / own.fast_lifetime) if own.fast_lifetime > 0 else 0.0
            extras.nearness[event] = math.nan if math.isnan(nearest) else kept * kept
            extras.fast[event] = point.loudness * filter.fast_variance(model, key)
            extras.slow[event] = filter.slow_exposure(work) * filter.slow_variance(model, key)
            # Between two references, a walk is as uncertain as it is this long after a single one.
            open_time = since * until / (since + until) if since + until > 0 else nearest
            allowed = allowance(model, key, open_time) * point.exposure if open_time > 0 else 0.0
            extras.doubt[event] = point.doubt + point.unseen * own.target_variance + allowed * unit
            extras.dof[event] = dof_of(model, key)
            stale = (
                math.isnan(model.tolerance)
                and unknown * point.exposure + allowed > (model.evidence - 1) * point.loudness
            )
            extras.status[event] = STALE if stale else EXTRAPOLATING if point.outside else OK

    return kernel(describe, nogil=True)


def near_and_far(system: System, extras: Extras) -> list[System]:
    """The system, and the same with its fast offset taken for noise. They share each reading by its nearness.

    Where the fast offset follows the references, it leaves the slopes only the changes from one reference
    to the next to learn from. Noise and lag in x are a large part of those, and flatten the slopes. That
    does no harm while a reference is near, but far from one the slopes have to carry the whole value.
    """
    loadings = system.loadings.copy()
    loadings[:, FAST_OFFSET] = 0
    near_weight = system.weight * extras.nearness
    far = system._replace(
        loadings=loadings, noise=system.noise + extras.fast, weight=system.weight - near_weight
    )
    return [system._replace(weight=near_weight), far]


def priors(spec: ModelSpec, shapes: Shapes, rows: Rows) -> tuple[Floats, Floats]:
    """The mean and covariance of each key's states, before its first event."""
    model, weights = shapes.model, slice(WEIGHTS, WEIGHTS + len(spec.terms))
    identity, unit = np.eye(model.terms), np.where(rows["scales"]["noise"] > 0, rows["scales"]["noise"], 1)
    spread = np.where(rows["term_variance"] > filter.NOTHING, rows["term_variance"], 0)
    spread[:, : model.intercept] = 1
    # Weights about the terms' means, to weights about the key's centres.
    uncentre = identity - identity[0][:, None] * rows["term_mean"][:, None, :] * model.intercept
    final = rows["mean"][:, weights].copy()
    final[:, 0] += (rows["term_mean"] * final).sum(axis=1) * model.intercept

    precision = identity * (spread / _VAGUE + rows["shrinkage"])[:, None, :]
    pull = -rows["shrinkage"] * final
    if spec.precision_matrix is not None:
        to_user = uncentring(model, rows["centres"]) @ uncentre
        given = (
            np.array(spec.prior_mean or np.zeros(model.terms))
            - identity[0] * rows["history"]["target_centre"][:, None]
        )
        weighted = to_user.mT @ np.array(spec.precision_matrix) * unit[:, None, None]
        precision += weighted @ to_user
        pull += np.einsum("kij,kj->ki", weighted, given - np.einsum("kij,kj->ki", to_user, final))
    # A term that never moved, and has no prior, keeps its weight.
    diagonal = precision.diagonal(axis1=1, axis2=2)
    size = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
    sizes = size[:, :, None] * size[:, None, :]
    inverse = sizes * np.linalg.inv(precision * sizes + identity * (size == 0)[:, None, :])

    mean, covariance = np.zeros((len(rows), model.states)), np.zeros((len(rows), model.states, model.states))
    mean[:, weights], covariance[:, weights, weights] = (
        final + np.einsum("kij,kj->ki", inverse, pull),
        inverse,
    )
    covariance[:, weights.stop :, weights.stop :] = np.eye(model.features)  # The bends.
    return mean, covariance
