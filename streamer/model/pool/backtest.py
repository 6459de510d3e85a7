"""Stop each anchor's learning at the end of each period, and see how it would have done since.

Arrays are periods by rows, or periods by anchors, where the period is that in which learning stopped.
"""

from typing import NamedTuple

import numpy as np

from streamer.model.pool.estimate import PERIODS
from streamer.model.pool.panel import TINY, Panel, capped
from streamer.model.pool.tracking import Tracks
from streamer.model.results import Floats

SMALL_SHIFT = 0.3
"""A shift whose mean square is this share of the noise's variance is halved: it may be mere weather."""
MAX_SHARED = 0.9
"""Two predictions whose errors were wholly shared could not be weighed against each other."""
_ENOUGH_ROWS = 8


class Backtest(NamedTuple):
    """The fields of these names in an `Estimate`, in standard units."""

    shift: Floats
    own_error: Floats
    fitted_error: Floats
    shared_error: Floats
    belief: Floats


class _Averages:
    """Means over the rows after each period, the latest counting most, and then over the anchors."""

    def __init__(self, panel: Panel) -> None:
        since = np.maximum(panel.period - np.arange(PERIODS)[:, None], 0)
        sound = (panel.activity.cumsum(axis=0) > panel.terms.shape[1]) * panel.trust_so_far
        self.weights = since**2 * sound[:, panel.anchor] * panel.trust[panel.period, panel.anchor]
        self._membership = panel.membership
        self._totals = self.weights @ panel.membership + TINY
        self._say = np.minimum((self.weights > 0) @ panel.membership / _ENOUGH_ROWS, 1)
        self.witnesses: Floats = self._say.sum(axis=1)
        """How many anchors had a curve by then, and references since."""

    def by_anchor(self, values: Floats) -> Floats:
        return np.asarray((values * self.weights) @ self._membership / self._totals)

    def over_anchors(self, values: Floats) -> Floats:
        return np.asarray((values * self._say).sum(axis=1) / (self.witnesses + TINY))

    def overall(self, values: Floats) -> Floats:
        return self.over_anchors(self.by_anchor(values))

    def variance(self, deviations: Floats) -> Floats:
        return self.over_anchors(deviations**2) * self.witnesses / np.maximum(self.witnesses - 1, 0.1)


def backtest(panel: Panel, tracks: Tracks, borrowing: Floats, growth: Floats, noise: float) -> Backtest:
    """`borrowing` is each row's error under the other anchors' curve. Errors are divided by `growth`."""
    averages = _Averages(panel)

    def scaled(errors: Floats) -> Floats:
        return capped(errors / growth, averages.weights)

    stopped = scaled(panel.y - panel.at_rows(tracks.own[:, panel.anchor]))
    others = tracks.movement_without
    moved = scaled(panel.at_rows(others[panel.before, panel.anchor] - others[:, panel.anchor]))
    followed = _share_followed(averages, stopped, moved)
    shift = followed[:, None] * (tracks.movement[-1] - tracks.movement)
    size = (shift @ panel.terms.T) ** 2 @ (panel.weights / panel.weights.sum())
    kept = (size / (size + SMALL_SHIFT * noise + TINY))[:, None]
    shift, errors = kept * shift, stopped - kept * followed[:, None] * moved

    variances = averages.by_anchor(errors**2)
    own_error = averages.over_anchors(variances)
    fitted_error = averages.overall((borrowing - scaled(_offsets_and_gains(panel, tracks, shift))) ** 2)
    shared = averages.overall(errors * borrowing) / (
        np.minimum(own_error, averages.overall(borrowing**2)) + TINY
    )

    # Anchors speak for another unit as far as they are many, and their errors are of like size.
    logs = np.log(variances + TINY)
    unlikeness = averages.variance(logs - averages.over_anchors(logs)[:, None])
    spare = np.maximum(averages.witnesses - 1, 0)
    belief = spare / (spare * (1 + unlikeness) + 1)
    # The last period has no later one to be tested on, and so is not believed.
    own_error[-1], fitted_error[-1] = own_error[-2], fitted_error[-2]
    return Backtest(shift, own_error, fitted_error, shared.clip(0, MAX_SHARED), belief)


def _share_followed(averages: _Averages, stopped: Floats, moved: Floats) -> Floats:
    """Regress each anchor's errors on the others' movement, and take a standard error off the slope."""
    movement, agreement = averages.by_anchor(moved**2), averages.by_anchor(moved * stopped)
    scale = movement + averages.by_anchor(stopped**2) + TINY
    movement, agreement = movement / scale, agreement / scale
    total = averages.over_anchors(movement) + TINY
    slope = averages.over_anchors(agreement) / total
    variance = averages.variance(agreement - slope[:, None] * movement) / (averages.witnesses + TINY)
    return np.clip(slope - np.sqrt(variance) / total, 0, 1) * (averages.witnesses > 1)


def _offsets_and_gains(panel: Panel, tracks: Tracks, shift: Floats) -> Floats:
    """What an offset and a gain, fitted to an anchor's references up to each period, add at each row."""
    misses = panel.y - panel.at_rows(tracks.fleet_without[-1, panel.anchor]) + shift @ panel.terms.T
    earlier = np.arange(PERIODS)[:, None] - np.arange(PERIODS)
    weights = np.where(earlier >= 0, 0.5**earlier, 0)[:, panel.period] * panel.weights
    main = panel.terms[:, panel.slopes][:, panel.basis.main]
    count, of_main, of_square, of_miss, of_product = (
        (weights * each) @ panel.membership for each in (1, main, main**2, misses, main * misses)
    )
    centre, offset = of_main / (count + TINY), of_miss / (count + TINY)
    gain = (of_product - centre * of_miss) / (of_square - centre * of_main + 1)
    return offset[:, panel.anchor] + gain[:, panel.anchor] * (main - centre[:, panel.anchor])
