"""Predictions that use the references on both sides of each reading. docs/reprocess.md gives the method.

The filter first runs over a key's whole life. Its verdicts say which references to believe and where the
curve jumped (hindsight.py). Its learned scales make the model a linear Gaussian system (system.py), which
is then smoothed exactly (recursions.py).

Events come in stretches that are sorted by key and time. A long key may run on from one into the next.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from streamer.model.adaptive.constants import HOUR, Constants
from streamer.model.curves import Rows
from streamer.model.events import Events
from streamer.model.layout import Shapes
from streamer.model.posteriors import Posteriors
from streamer.model.results import (
    CALIBRATION,
    CHANGED,
    CHECK,
    DISPUTED,
    OK,
    OUTLIER,
    STALE,
    STUCK,
    TARE,
    Floats,
    Integers,
    Predictions,
)
from streamer.model.smoother.groups import Groups
from streamer.model.smoother.hindsight import review
from streamer.model.smoother.recursions import Estimates, Moments, System, filter_forward, smooth_back
from streamer.model.smoother.system import Extras, Timing, describer, priors

_LEAST_DOF = 3.0
"""A Student-t has a variance from here on."""
_MOST_WILD = 2
"""How many of a key's references may be dropped that the filter had no way to judge."""


class Stretch(NamedTuple):
    """Events, and what the filter and hindsight made of each."""

    events: Events
    groups: Groups
    time: Floats
    """In seconds. Without times, references are an hour apart, as they are for the filter."""
    status: NDArray[np.uint8]
    variance: Floats
    believed: NDArray[np.bool_]
    unjudged: NDArray[np.bool_]
    jumps: Floats
    earlier: tuple[float, float]
    """The times of the first key's last event and last believed reference in earlier stretches."""


class _Reference(NamedTuple):
    slot: int
    time: float
    jump: Floats


class Smoother:
    """Give `review` each stretch as the filter finishes it, and then give `smooth` all that it returned."""

    def __init__(self, posteriors: Posteriors) -> None:
        self._posteriors, self._spec = posteriors, posteriors.spec
        self._shapes = Shapes(self._spec, Constants())
        features, keys = len(self._spec.features), len(posteriors)
        self._lows, self._highs = np.full((keys, features), np.inf), np.full((keys, features), -np.inf)
        self._noise = np.zeros((2, keys))
        """For each key, the weights and the weighted sum of the noise variances that it has had."""
        self._last_event, self._last_believed = np.full((2, keys), np.nan)
        self._first_believed: list[_Reference | None] = []
        """Of each stretch."""

    def review(self, events: Events, filtered: Predictions, groups: Groups) -> Stretch:
        slots, model = events.slots, self._shapes.model
        teaches = ~np.isnan(events.y) & (events.kind != CHECK)
        time = np.where(np.isnan(events.time), HOUR * (filtered.n + 0.5 + 0.5 * teaches), events.time / 1000)
        rows = np.flatnonzero(teaches)
        believed, jumps, status = (
            np.zeros(len(events), np.bool_),
            np.zeros((len(events), 2)),
            filtered.status.copy(),
        )
        verdicts, sizes, since = (
            np.empty(len(rows), np.bool_),
            np.zeros((len(rows), 2)),
            np.empty(len(rows), np.int64),
        )
        known = (each[rows] for each in (slots, time, events.kind, status, events.y - filtered.mean))
        review(self._shapes.work["model"].copy(), *known, verdicts, sizes, since)
        believed[rows], jumps[rows] = verdicts, sizes

        # What was in dispute before a change is in dispute no more.
        changes = status[rows] == CHANGED
        edges = np.bincount(rows[since[changes]], minlength=len(events)) - np.bincount(
            rows[changes], minlength=len(events)
        )
        status[(np.cumsum(edges) > 0) & np.isin(status, (OUTLIER, DISPUTED))] = OK

        vague = ~(filtered.model_variance < model.few * (filtered.variance - filtered.model_variance))
        unjudged = (
            believed & (vague | (filtered.n < model.window)) & ~np.isin(events.kind, (CALIBRATION, TARE))
        )
        earlier = self._last_event[slots[0]], self._last_believed[slots[0]]
        stretch = Stretch(events, groups, time, status, filtered.variance, believed, unjudged, jumps, earlier)
        self._note(stretch, filtered)
        return stretch

    def _note(self, stretch: Stretch, filtered: Predictions) -> None:
        """Gather what holds for a key's whole life, where the filter keeps only what holds at its end."""
        slots, rows = stretch.events.slots, np.flatnonzero(stretch.believed)
        self._last_event[slots], self._last_believed[slots[rows]] = stretch.time, stretch.time[rows]
        self._first_believed.append(
            _Reference(slots[rows[0]], stretch.time[rows[0]], stretch.jumps[rows[0]].copy())
            if len(rows)
            else None
        )
        keys, starts = np.unique(slots[rows], return_index=True)
        x = stretch.events.x[rows]
        self._lows[keys] = np.minimum(self._lows[keys], np.minimum.reduceat(x, starts))
        self._highs[keys] = np.maximum(self._highs[keys], np.maximum.reduceat(x, starts))
        records = filtered.records.take(filtered.records.noise_std > 0)
        weights = np.minimum(records.n, self._shapes.model.memory) ** 2.0
        np.add.at(self._noise[0], records.slot, weights)
        np.add.at(self._noise[1], records.slot, weights * records.noise_std**2)

    def last_reference_time(self, slots: Integers) -> Floats:
        """Of those that are believed, in epoch milliseconds; NaN for a key that has none."""
        return 1000 * self._last_believed[slots]

    def smooth(self, stretches: Sequence[Stretch]) -> Iterator[tuple[int, Stretch, Predictions]]:
        """Each stretch with its number and a prediction for each of its groups, from the last to the first."""
        states = self._shapes.model.states
        starts = [Moments.zero(states)]
        for number in range(len(stretches) - 1):
            moments = deepcopy(starts[-1])
            if self._spec.adaptive and not np.isnan(stretches[number + 1].earlier[0]):
                stretch = stretches[number]
                system, _ = self._system(stretch, self._timing(number, stretch), self._rows(stretch))
                filter_forward(system, moments, Estimates.empty(system))
            starts.append(moments)
        later = Moments.zero(states)
        for number in reversed(range(len(stretches))):
            stretch = stretches[number]
            predictions = self._by_final_curves(number, stretch)
            if self._spec.adaptive:
                later = self._improve(predictions, number, stretch, starts[number], later)
            yield number, stretch, predictions

    def _by_final_curves(self, number: int, stretch: Stretch) -> Predictions:
        """The whole answer for the textbook model, whose curve does not move, and for a key with no curve."""
        events, timing = stretch.events, self._timing(number, stretch)
        predictions = self._posteriors.predict(events.slots, events.time, events.x)
        predictions.reference_age[:] = np.where(
            np.isnan(events.time), np.nan, np.fmin(timing.since, timing.until)
        )
        return stretch.groups.averaged(predictions)

    def _timing(self, number: int, stretch: Stretch) -> Timing:
        slots, time, count = stretch.events.slots, stretch.time, len(stretch.time)
        later = next(filter(None, self._first_believed[number + 1 :]), _Reference(-1, np.nan, np.zeros(2)))
        rows = np.flatnonzero(stretch.believed)
        # The believed references, between the last of the earlier stretches and the first of the later ones.
        owners, times = (
            np.r_[slots[0], slots[rows], later.slot],
            np.r_[stretch.earlier[1], time[rows], later.time],
        )
        jumps = np.vstack([np.zeros(2), stretch.jumps[rows], later.jump])
        before = np.cumsum(stretch.believed) - stretch.believed
        since = np.where(owners[before] == slots, time - times[before], np.nan)
        until = np.where(owners[before + 1] == slots, times[before + 1] - time, np.nan)
        gap = np.diff(time, prepend=stretch.earlier[0])
        gap[1:][slots[1:] != slots[: count - 1]] = np.nan
        return Timing(np.maximum(gap, 0), np.maximum(since, 0), np.maximum(until, 0), jumps[before + 1])

    def _rows(self, stretch: Stretch) -> Rows:
        """The final state of each key in the stretch, with the ranges and the noise of its whole life."""
        keys = np.unique(stretch.events.slots)
        rows = self._posteriors.read(keys)
        rows["lows"], rows["highs"] = (
            np.minimum(rows["lows"], self._lows[keys]),
            np.maximum(rows["highs"], self._highs[keys]),
        )
        scales, (weights, total) = rows["scales"], self._noise[:, keys]
        known = (weights > 0) & (scales["noise"] > 0) & (self._spec.noise_variance is None)
        ratio = np.divide(total, weights * scales["noise"], out=np.ones(len(keys)), where=known)
        for scale in scales["noise"], scales["step_noise"], rows["shrinkage"].T:
            scale *= ratio
        return rows

    def _system(self, stretch: Stretch, timing: Timing, rows: Rows) -> tuple[System, Extras]:
        events, shape = stretch.events, (len(stretch.time), self._shapes.model.states)
        keys = np.cumsum(np.diff(events.slots, prepend=events.slots[0]) != 0)
        y = np.where(stretch.believed, events.y - rows["history"]["target_centre"][keys], np.nan)
        system = System(
            np.where(np.isnan(timing.gap), keys, -1),
            *priors(self._spec, self._shapes, rows),
            decay=np.ones(shape),
            added=np.zeros(shape),
            loadings=np.empty(shape),
            noise=np.empty(len(y)),
            y=y,
            weight=stretch.groups.weights,
            closes=stretch.groups.closes,
        )
        extras = Extras(*np.empty((4, len(y))), status=np.empty(len(y), np.uint8))  # type: ignore[misc]
        bounds, pooled_x, weights = events.pools
        describer()(
            self._shapes.offsets, self._shapes.work.view(np.float64), rows.view(np.float64), keys, events.x,
            bounds, np.column_stack([pooled_x, weights]), events.y_std**2,
            timing._replace(gap=np.nan_to_num(timing.gap)), system, extras,
        )  # fmt: skip
        return system, extras

    @np.errstate(all="ignore")
    def _improve(
        self, predictions: Predictions, number: int, stretch: Stretch, start: Moments, later: Moments
    ) -> Moments:
        """Replace the predictions of the keys that can be smoothed. Returns r and N for the stretch before."""
        slots, rows = stretch.events.slots, self._rows(stretch)
        keys = np.cumsum(np.diff(slots, prepend=slots[0]) != 0)
        for attempt in range(_MOST_WILD + 1):
            system, extras = self._system(stretch, self._timing(number, stretch), rows)
            estimates, earlier = Estimates.empty(system), deepcopy(later)
            filter_forward(system, deepcopy(start), estimates)
            smooth_back(system, earlier, estimates, np.empty_like(earlier.vector))
            misfit = np.where(stretch.unjudged & stretch.believed, estimates.error**2 / extras.scale, 0)
            if attempt == _MOST_WILD or not self._drop_wildest(stretch, keys, misfit):
                break

        groups = stretch.groups
        key, scale = keys[groups.last], groups.mean(extras.scale)
        mean = rows["history"]["target_centre"][key] + estimates.mean[:-1]
        white = groups.mean(system.noise) / groups.independent
        squared_scale = (np.maximum(estimates.variance[:-1], 0) + white) * scale + groups.mean(extras.doubt)
        noise = (white + groups.mean(extras.passing) / groups.independent) * scale
        if self._spec.noise_variance is not None:
            squared_scale = np.maximum(squared_scale, self._spec.noise_variance / groups.independent)

        dofs, dof_of_group = np.unique(extras.dof[groups.last], return_inverse=True)
        tail = (1 + self._spec.level) / 2
        shown = np.maximum(dofs, _LEAST_DOF)
        quantile = stdtrit(np.where(dofs > 0, dofs, _LEAST_DOF), tail)
        tails = ((quantile / stdtrit(shown, tail)) ** 2 * (1 + 2 / (shown - 2)))[dof_of_group]
        quantile = quantile[dof_of_group]

        # A sensor that was stuck or in dispute has at least the doubt that the filter had of it.
        faulty = np.isin(stretch.status, (STUCK, DISPUTED))
        doubt = groups.mean(np.where(faulty, np.sqrt(np.nan_to_num(stretch.variance)), 0)) ** 2
        squared_scale = np.maximum(squared_scale, doubt / tails)
        half_width = quantile * np.sqrt(squared_scale)
        status = groups.worst(
            np.where(faulty | np.isin(stretch.status, (OUTLIER, CHANGED)), stretch.status, extras.status)
        )
        status[np.isin(status, (OK,)) & (half_width > (self._spec.tolerance or np.inf))] = STALE

        usable = (
            (rows["history"]["has_curve"] > 0)
            & (rows["scales"]["noise"] > 0)
            & (rows["history"]["learned"] > 0)
        )
        usable = usable[key] & np.isfinite(mean + half_width)
        figures = {
            "correction": predictions.correction + mean - predictions.mean,
            "mean": mean,
            "variance": squared_scale * tails,
            "model_variance": np.maximum(squared_scale - noise, 0) * tails,
            "lower": mean - half_width,
            "upper": mean + half_width,
            "status": status,
        }
        for name, column in figures.items():
            np.copyto(getattr(predictions, name), column, where=usable)
        return earlier

    def _drop_wildest(self, stretch: Stretch, keys: Integers, misfit: Floats) -> bool:
        """Disbelieve each key's worst reference, if all its others contradict it. Says whether there was one."""
        rows = np.flatnonzero(misfit > self._shapes.model.evidence * self._shapes.model.surprise_limit)
        rows = rows[np.argsort(-misfit[rows], kind="stable")]
        worst = rows[np.unique(keys[rows], return_index=True)[1]]
        stretch.believed[worst], stretch.status[worst] = False, OUTLIER
        return len(worst) > 0
