"""The curves of the anchors and of the fleet at the end of each period, from what was known by then."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamer.model.pool.estimate import PERIODS
from streamer.model.pool.panel import TINY, Panel, capped, median_of
from streamer.model.results import Floats

PACES = 1.0, 20.0, 400.0
"""How fast a curve may walk: the square of how many times its offset is relearned over the sample."""
HASTE = 1.12
"""Each faster pace must lessen the errors by this factor, as it also follows mere weather."""
SLOPE_PACE = 0.02
"""The variance of a slope's walk, as a share of the offset's."""
ODD_STEP = 3.0
"""An anchor's step counts for less beyond this many times the typical one's distance from the median."""


class Tracks(NamedTuple):
    """Weights in the fleet's basis. All but `fleet` and `movement` are periods by anchors by terms."""

    own: Floats
    """Each anchor's curve, from its references alone."""
    fleet: Floats
    """The latest curve through the references of all anchors."""
    fleet_without: Floats
    """The fleet's curve with each anchor left out."""
    movement: Floats
    """Periods by terms: how far the anchors' own curves have moved together since the first period."""
    movement_without: Floats


def track(panel: Panel) -> Tracks:
    grams = np.stack([panel.grams(panel.weights, slice(*ends)) for ends in pairwise(panel.bounds)])
    walk = np.zeros(len(panel.prior))
    walk[: panel.slopes.start], walk[panel.slopes] = 1, SLOPE_PACE
    walks = np.multiply.outer(PACES, np.diag(walk * len(panel.counts) / panel.weights.sum()))[:, None]

    # The fleet's pace is the one under which the anchors' curves best foretold their next period.
    candidates = _filter(panel, grams, walks)
    errors = panel.y - np.einsum("rwt,rt->wr", candidates[panel.before, :, panel.anchor], panel.terms)
    known = (panel.activity.cumsum(axis=0) > 0)[panel.before, panel.anchor]
    losses = np.abs(errors) @ (known * panel.period**2 / panel.noise)
    pace = np.argmin(losses * HASTE ** np.arange(len(PACES)))
    own = candidates[:, pace]

    # Anchors meet the same weather, so k of them count as √k independent ones.
    present = (panel.activity > 0).sum(axis=1, keepdims=True)
    trusted = grams * (panel.trust / np.sqrt(present + TINY))[..., None, None]
    total = trusted.sum(axis=1, keepdims=True)
    pooled = _filter(panel, np.concatenate([total - trusted, total], axis=1), walks[pace])
    fleet = _towards_mean_curve(panel, pooled, own)
    return Tracks(own, fleet[-1, -1], fleet[:, :-1], *_movement(panel, own))


def _towards_mean_curve(panel: Panel, pooled: Floats, own: Floats) -> Floats:
    """Move the regression on all references towards the mean of the anchors' curves, as far as that helps.

    The mean is the typical unit. But it needs each anchor to have a good curve, and where units differ
    widely, a flatter line is the better guess for an unknown one.
    """
    say = ((panel.activity.cumsum(axis=0) > 2 * len(panel.prior)) * panel.trust_so_far)[..., None]
    total, total_say = (own * say).sum(axis=1, keepdims=True), say.sum(axis=1, keepdims=True)
    sums, says = np.hstack([total - own * say, total]), np.hstack([total_say - say, total_say])
    apart = (sums - says * pooled) / np.maximum(says, 1)
    weights = panel.period**2 * panel.trust[panel.period, panel.anchor]
    errors = capped(panel.y - panel.at_rows(pooled[panel.before, panel.anchor]), weights)
    moves = capped(panel.at_rows(apart[panel.before, panel.anchor]), weights)
    share = np.clip(weights @ (errors * moves) / (weights @ moves**2 + TINY), 0, 1)
    return np.asarray(pooled + share * apart)


def _filter(panel: Panel, grams: Floats, walk: Floats) -> Floats:
    """A Kalman filter for each of a stack of curves, which takes a period's references at once."""
    mean, covariance, means = np.zeros((len(panel.prior), 1)), np.diag(panel.prior), []
    for period in range(PERIODS):
        gram, moment = grams[period, :, :-1, :-1], grams[period, :, :-1, -1:]
        covariance = covariance + walk * panel.lengths[period]
        covariance = np.linalg.solve(np.eye(len(panel.prior)) + covariance @ gram, covariance)
        mean = mean + covariance @ (moment - gram @ mean)
        means.append(mean[..., 0])
    return np.stack(means)


def _movement(panel: Panel, own: Floats) -> tuple[Floats, Floats]:
    """The running sum of a robust mean of the anchors' steps: of them all, and with each left out."""
    steps, active = np.diff(own, axis=0, prepend=own[:1]), panel.activity > 0
    moving = active & (active.cumsum(axis=0) > 1)
    apart = steps - median_of(steps, moving[..., None])[:, None]
    typical_terms = (panel.terms.T * panel.weights) @ panel.terms
    distance = np.sqrt(np.abs(((apart @ typical_terms) * apart).sum(axis=2)))
    say = moving * np.clip(2 - distance / (ODD_STEP * median_of(distance, moving)[:, None] + TINY), 0, 1)
    steps, say = steps * say[..., None], say[..., None]
    total, total_say = steps.sum(axis=1, keepdims=True), say.sum(axis=1, keepdims=True)
    together, without = total / np.maximum(total_say, 1), (total - steps) / np.maximum(total_say - say, 1)
    return together[:, 0].cumsum(axis=0), without.cumsum(axis=0)
