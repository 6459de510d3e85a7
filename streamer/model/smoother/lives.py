"""What the filter's run over each key's whole life tells the smoother."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.model.adaptive.constants import HOUR
from streamer.model.curves import Rows
from streamer.model.events import Events
from streamer.model.layout import Shapes
from streamer.model.posteriors import Posteriors
from streamer.model.results import CALIBRATION, CHECK, TARE, Floats, Integers, Predictions
from streamer.model.smoother.groups import Groups
from streamer.model.smoother.hindsight import Verdicts, judge
from streamer.model.smoother.system import Timing


class Stretch(NamedTuple):
    """Events in order of key and time, with what the filter and hindsight made of each."""

    events: Events
    groups: Groups
    time: Floats
    """In seconds. Without times, references are an hour apart, as they are for the filter."""
    verdicts: Verdicts
    filtered_variance: Floats
    unjudged: NDArray[np.bool_]
    """References that the filter believed only because it knew too little to doubt them."""
    previous_time: float
    """Of the first key's last event in an earlier stretch; NaN if it begins here."""
    previous_reference_time: float

    @property
    def keys(self) -> Integers:
        """For each event, the number of its key within the stretch."""
        slots = self.events.slots
        return np.cumsum(np.diff(slots, prepend=slots[0]) != 0)


class _Reference(NamedTuple):
    slot: int
    time: float
    jump: Floats


class _MeanByKey:
    def __init__(self, keys: int) -> None:
        self._weights, self._totals = np.zeros((2, keys))

    def add(self, slots: Integers, values: Floats, weights: Floats) -> None:
        np.add.at(self._weights, slots, weights)
        np.add.at(self._totals, slots, weights * values)

    def of(self, slots: Integers) -> Floats:
        """NaN for a key that has no value."""
        return self._totals[slots] / np.where(self._weights[slots] > 0, self._weights[slots], np.nan)


class Lives:
    """The filter keeps only what holds at the end of a key's life. This gathers what holds throughout."""

    def __init__(self, posteriors: Posteriors, shapes: Shapes) -> None:
        self._posteriors, self._shapes = posteriors, shapes
        keys, features = len(posteriors), shapes.model.features
        self._lows, self._highs = np.full((keys, features), np.inf), np.full((keys, features), -np.inf)
        self._noise = _MeanByKey(keys)
        self.squared_mean_residual = _MeanByKey(keys)
        """About the lasting curve, over the references of one period."""
        self._last_event_time = np.full(keys, np.nan)
        self.last_reference_time = np.full(keys, np.nan)
        """In seconds, of those that are believed."""
        self._first_references: list[_Reference | None] = []
        """Of each stretch."""
        self.runs_on: list[bool] = []
        """For each stretch but the last, whether its last key runs on into the next."""

    def review(self, events: Events, filtered: Predictions, groups: Groups) -> Stretch:
        """Take the next stretch, with the filter's prediction for each of its events."""
        model, first_slot = self._shapes.model, events.slots[0]
        teaches = ~np.isnan(events.y) & (events.kind != CHECK)
        time = np.where(np.isnan(events.time), HOUR * (filtered.n + 0.5 + 0.5 * teaches), events.time / 1000)
        verdicts = judge(self._posteriors, self._shapes, events, time, teaches, filtered)
        sharp = filtered.model_variance < model.few * (filtered.variance - filtered.model_variance)
        judged = (sharp & (filtered.n >= model.window)) | np.isin(events.kind, (CALIBRATION, TARE))
        previous = self._last_event_time[first_slot], self.last_reference_time[first_slot]
        stretch = Stretch(events, groups, time, verdicts, filtered.variance, ~judged, *previous)
        if self._first_references:
            self.runs_on.append(not np.isnan(stretch.previous_time))
        self._note_references(stretch)
        self._note_noise(stretch, filtered)
        return stretch

    def _note_references(self, stretch: Stretch) -> None:
        slots, time, rows = stretch.events.slots, stretch.time, np.flatnonzero(stretch.verdicts.believed)
        self._last_event_time[slots] = time
        self.last_reference_time[slots[rows]] = time[rows]
        first = (_Reference(slots[row], time[row], stretch.verdicts.jumps[row].copy()) for row in rows)
        self._first_references.append(next(first, None))
        keys, starts = np.unique(slots[rows], return_index=True)
        x = stretch.events.x[rows]
        self._lows[keys] = np.minimum(self._lows[keys], np.minimum.reduceat(x, starts))
        self._highs[keys] = np.maximum(self._highs[keys], np.maximum.reduceat(x, starts))

    def _note_noise(self, stretch: Stretch, filtered: Predictions) -> None:
        # A young key's estimate of its noise counts for little.
        records = filtered.records.take(filtered.records.noise_std > 0)
        maturity = np.minimum(records.n, self._shapes.model.memory) ** 2.0
        self._noise.add(records.slot, records.noise_std**2, maturity)

        events, groups = stretch.events, stretch.groups
        if groups.are_means:
            residuals = events.y - (filtered.mean - filtered.correction)
            usable = stretch.verdicts.believed & ~stretch.unjudged & np.isfinite(residuals)
            count, total = (
                groups.total(usable.astype(np.float64)),
                groups.total(np.where(usable, residuals, 0)),
            )
            self.squared_mean_residual.add(
                events.slots[groups.last], (total / np.maximum(count, 1)) ** 2, count
            )

    def timing(self, number: int, stretch: Stretch) -> Timing:
        """Where each event of that stretch lies among the believed references, its own or others'."""
        slots, time, (_, believed, jumps) = stretch.events.slots, stretch.time, stretch.verdicts
        later = next(filter(None, self._first_references[number + 1 :]), _Reference(-1, np.nan, np.zeros(2)))
        owners = np.r_[slots[0], slots[believed], later.slot]
        times = np.r_[stretch.previous_reference_time, time[believed], later.time]
        jumps = np.vstack([np.zeros(2), jumps[believed], later.jump])
        before: Integers = np.cumsum(believed) - believed
        since = np.where(owners[before] == slots, time - times[before], np.nan)
        until = np.where(owners[before + 1] == slots, times[before + 1] - time, np.nan)
        gap = np.diff(time, prepend=stretch.previous_time)
        gap[1:][slots[1:] != slots[:-1]] = np.nan
        return Timing(np.maximum(gap, 0), np.maximum(since, 0), np.maximum(until, 0), jumps[before + 1])

    def rows(self, stretch: Stretch) -> Rows:
        """The final state of each key in the stretch, with the ranges and the noise of its whole life."""
        slots = np.unique(stretch.events.slots)
        rows = self._posteriors.read(slots)
        rows["lows"] = np.minimum(rows["lows"], self._lows[slots])
        rows["highs"] = np.maximum(rows["highs"], self._highs[slots])
        if self._posteriors.spec.noise_variance is None:
            scales = rows["scales"]
            ratio = self._noise.of(slots) / np.where(scales["noise"] > 0, scales["noise"], np.nan)
            # The prior's precision is in units of the noise too.
            for field in scales["noise"], scales["step_noise"], rows["shrinkage"].T:
                field *= np.where(np.isnan(ratio), 1, ratio)
        return rows
