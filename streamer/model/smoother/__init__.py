"""Predictions that use the references on both sides of each reading. docs/reprocess.md gives the method.

The filter first runs over a key's whole life (lives.py). Its verdicts say which references to believe and
where the curve jumped (hindsight.py). Its learned scales make the model a linear Gaussian system
(system.py), which is smoothed exactly (recursions.py) and given intervals (intervals.py).

Events come in stretches that are sorted by key and time. A long key may run on from one into the next.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from copy import deepcopy

import numpy as np

from streamer.model.adaptive.constants import Constants
from streamer.model.curves import Rows
from streamer.model.layout import Shapes
from streamer.model.posteriors import Posteriors
from streamer.model.results import OUTLIER, Floats, Predictions
from streamer.model.smoother.intervals import publish
from streamer.model.smoother.lives import Lives, Stretch
from streamer.model.smoother.recursions import Estimates, Moments, System, filter_forward, smoothed
from streamer.model.smoother.system import Extras, describer, near_and_far, priors

__all__ = ["Smoother", "Stretch"]

_Carried = list[Moments]
"""What passes from one stretch to the next, for each of the two systems."""
_MOST_WILD = 2
"""How many of a key's references may be dropped that the filter had no way to judge."""


class Smoother:
    """Give `lives.review` each stretch as the filter finishes it, and then `smooth` all that it returned."""

    def __init__(self, posteriors: Posteriors) -> None:
        self._posteriors, self._spec = posteriors, posteriors.spec
        self._shapes = Shapes(self._spec, Constants())
        self.lives = Lives(posteriors, self._shapes)

    def smooth(self, stretches: Sequence[Stretch]) -> Iterator[tuple[int, Stretch, Predictions]]:
        """Each stretch with its number and a prediction for each of its groups, from last to first."""
        with ThreadPoolExecutor(2, "smoother") as threads:
            starts, later = self._starts(stretches, threads), self._nothing()
            for number in reversed(range(len(stretches))):
                stretch = stretches[number]
                predictions = self._by_final_curves(number, stretch)
                if self._spec.adaptive:
                    with np.errstate(all="ignore"):
                        later = self._smooth(number, stretch, starts[number], later, predictions, threads)
                yield number, stretch, predictions

    def _nothing(self) -> _Carried:
        return [Moments.zero(self._shapes.model.states) for _ in range(2)]

    def _starts(self, stretches: Sequence[Stretch], threads: Executor) -> list[_Carried]:
        """The filter's state before each stretch, which matters where a key runs on into it."""
        starts = [self._nothing()]
        for number in range(len(stretches) - 1):
            carried = deepcopy(starts[-1])
            if self._spec.adaptive and self.lives.runs_on[number]:
                stretch = stretches[number]
                systems, _ = self._systems(number, stretch, self.lives.rows(stretch))
                list(threads.map(filter_forward, systems, carried, map(Estimates.empty, systems)))
            starts.append(carried)
        return starts

    def _by_final_curves(self, number: int, stretch: Stretch) -> Predictions:
        """The whole answer for the textbook model, whose curve does not move, and for a key with no curve."""
        events, timing = stretch.events, self.lives.timing(number, stretch)
        predictions = self._posteriors.predict(events.slots, events.time, events.x)
        nearest = np.fmin(timing.since, timing.until)
        predictions.reference_age[:] = np.where(np.isnan(events.time), np.nan, nearest)
        return stretch.groups.averaged(predictions)

    def _smooth(
        self,
        number: int,
        stretch: Stretch,
        start: _Carried,
        later: _Carried,
        predictions: Predictions,
        threads: Executor,
    ) -> _Carried:
        """Improve the predictions, given what the later stretches say. Returns that for the one before."""
        rows = self.lives.rows(stretch)
        for attempt in range(_MOST_WILD + 1):
            systems, extras = self._systems(number, stretch, rows)
            earlier = deepcopy(later)
            near, far = threads.map(smoothed, systems, deepcopy(start), earlier)
            misfit = near.error**2 / rows["scales"]["step_noise"][stretch.keys]
            if attempt == _MOST_WILD or not self._drop_wildest(stretch, misfit):
                break
        residuals = self.lives.squared_mean_residual.of(stretch.events.slots[stretch.groups.last])
        publish(self._spec, stretch, rows, extras, near, far, residuals, predictions)
        return earlier

    def _drop_wildest(self, stretch: Stretch, misfit: Floats) -> bool:
        """Disbelieve each key's worst unjudged reference, if its others contradict it. Says if any did."""
        model, (status, believed, _) = self._shapes.model, stretch.verdicts
        rows = np.flatnonzero(stretch.unjudged & believed & (misfit > model.evidence * model.surprise_limit))
        rows = rows[np.argsort(-misfit[rows], kind="stable")]
        worst = rows[np.unique(stretch.events.slots[rows], return_index=True)[1]]
        believed[worst], status[worst] = False, OUTLIER
        return len(worst) > 0

    def _systems(self, number: int, stretch: Stretch, rows: Rows) -> tuple[list[System], Extras]:
        """The system for readings near a reference, and that for readings far from one."""
        timing = self.lives.timing(number, stretch)
        events, keys, shapes = stretch.events, stretch.keys, self._shapes
        shape = len(events), shapes.model.states
        system = System(
            np.where(np.isnan(timing.gap), keys, -1),
            *priors(self._spec, shapes, rows),
            decay=np.ones(shape),
            added=np.zeros(shape),
            loadings=np.empty(shape),
            noise=np.empty(len(events)),
            y=np.where(stretch.verdicts.believed, events.y - rows["history"]["target_centre"][keys], np.nan),
            weight=stretch.groups.weights,
            closes=stretch.groups.closes,
        )
        extras = Extras.empty(len(events))
        bounds, pooled_x, weights = events.pools
        describer()(
            shapes.offsets, shapes.work.view(np.float64), rows.view(np.float64), keys, events.x,
            bounds, np.column_stack([pooled_x, weights]), events.y_std**2,
            timing._replace(gap=np.nan_to_num(timing.gap)), system, extras,
        )  # fmt: skip
        return near_and_far(system, extras), extras
