"""One target's keys in one partition: join, predict and learn, and carry out an operator's commands."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from msgspec.structs import replace as replace_field
from numpy.typing import NDArray

from streamer.engine.checkpointer import Checkpointer
from streamer.engine.commands import Curve
from streamer.engine.dormant import Dormant, DormantKeys
from streamer.engine.effects import Calibrations, Effects, Learned
from streamer.engine.join import Join, Observations
from streamer.engine.journal import Events
from streamer.engine.ledger import Ledger, SlotSet
from streamer.engine.steps import Step, mean_features, no_readings, step_among, step_readings
from streamer.formats.columns import Readings
from streamer.model.bank import UNKNOWN, Bank
from streamer.model.pool.records import COPY
from streamer.model.results import Curves, Floats, Integers, Posterior, Predictions, Records, Summary
from streamer.settings import Settings

_NO_SLOTS = np.zeros(0, np.int64)


class Calibrator:
    """Anyone may read it between a commit and the next batch. Only its `Partition` changes it."""

    def __init__(self, settings: Settings, target: str = "") -> None:
        self.settings, self.target, self.spec = settings, target, settings.spec
        self.bank = Bank(self.spec)
        self.slots, self.keys, self.posteriors = self.bank.slots, self.bank.keys, self.bank.posteriors
        self.join = Join(settings) if settings.reference else None
        self.dormant = DormantKeys()
        self.ledger = Ledger()
        self.checkpointer = Checkpointer(self.bank, self.join, self.ledger)
        self.changed = SlotSet()

    # Reading.

    def posterior(self, key: str) -> Posterior:
        return self.describe([key])[0]

    def describe(self, keys: list[str]) -> list[Posterior]:
        """The keys' posteriors, with any reference that waits only for a key's next reading."""
        slots = [self.slots[key] for key in keys]
        if not (pending := self.join.pending(keys) if self.join else None):
            return self.bank.describe(slots)
        copy, places = self.posteriors.copy(slots), {key: place for place, key in enumerate(keys)}
        observed = np.array([places[key] for key in pending.keys], np.int64)
        step_among(copy.step, _NO_SLOTS, self._no_readings(), observed, pending)
        return self.bank.or_borrowed(copy.describe(range(len(keys))))

    def predict(self, key: str, x: NDArray[np.float64], time: float = np.nan) -> Predictions:
        """Predict at each row of x, learning nothing."""
        x = np.ascontiguousarray(np.atleast_2d(x), dtype=np.float64)
        return self.bank.predict(np.full(len(x), self.slots[key]), np.full(len(x), time), x)

    def summary(self, slots: Integers) -> Summary:
        return self.bank.summary(slots)

    def arrival_times(self, slots: Integers) -> Floats:
        """When each key's last reading reached a worker, in epoch milliseconds; NaN if that is not known."""
        return self.ledger.arrival_ms[slots]

    def idle_keys(self, before: float) -> list[str]:
        """The keys that have sent nothing since then.

        A sensor's own clock may be wrong, so it counts only where the time of arrival is not known.
        """
        slots = np.fromiter(self.slots.values(), np.int64, len(self.slots))
        heard = self.arrival_times(slots)
        unknown = np.isnan(heard)
        heard[unknown] = self.summary(slots[unknown]).last_reading_time
        return [key for key, idle in zip(self.slots, (heard < before).tolist(), strict=True) if idle]

    # Events.

    def process(
        self, readings: Readings, arrival_ms: float, effects: Effects
    ) -> tuple[Integers, Predictions]:
        """Predict each reading, then learn it."""
        slots = self.admit(readings.keys, effects)
        self.ledger.arrival_ms[slots] = arrival_ms
        observations = self.join.accept_readings(readings, effects.counts.references) if self.join else None
        return slots, self._take(slots, readings, observations, effects)

    def accept_references(self, references: Readings, arrival_ms: float, effects: Effects) -> None:
        assert self.join, "only a configuration with [reference] has references"
        for observations in self.join.accept_references(references, arrival_ms, effects.counts.references):
            self._take(_NO_SLOTS, self._no_readings(), observations, effects)

    def replay(self, events: Events, is_behind: Callable[[str], bool]) -> Events:
        """Take journalled events again, except where the slot is UNKNOWN. Returns those that were taken."""
        rows, readings, observations = np.flatnonzero(events.slots != UNKNOWN), events.readings, None
        if self.join:
            keys = ["" if slot == UNKNOWN else self.keys[slot] or "" for slot in events.slots.tolist()]
            readings = replace(readings, keys=keys)
            observations = self.join.redo(readings, events.note, lambda key: bool(key) and is_behind(key))
        else:
            readings = replace(readings, keys=[""] * len(events.slots))
        slots, readings = events.slots[rows], readings.take(rows)
        # The pool's sample must not take these references a second time.
        self._step(self.bank.repeat, slots, readings, observations, Effects(0))
        return self._events(slots, readings, observations)

    def _take(
        self, slots: Integers, readings: Readings, observations: Observations | None, effects: Effects
    ) -> Predictions:
        events = self._events(slots, readings, observations)
        self.record_migrated(events.touched, effects)
        self.checkpointer.note(events)
        self.changed.add(events.touched)
        return self._step(self.bank.step, slots, readings, observations, effects)

    def _events(self, slots: Integers, readings: Readings, observations: Observations | None) -> Events:
        if observations is None:
            return Events(slots, readings)
        return Events(slots, readings, observations.note, self.bank.find(observations.met))

    def _step(
        self,
        step: Step,
        slots: Integers,
        readings: Readings,
        observations: Observations | None,
        effects: Effects,
    ) -> Predictions:
        if observations:
            observed = self.bank.find(observations.keys)
            predictions, expected, records = step_among(step, slots, readings, observed, observations)
            x = mean_features(observations)
            effects.learned.append(
                Learned(self.target, observed, observations.time, x, observations.y, expected)
            )
        else:
            predictions = step_readings(step, slots, readings)
            records = predictions.records
        self._publish(records, effects)
        if self.bank.pool:  # Whether a key got a record for borrowing depends on the estimate.
            self.rewritten(records.slot[records.reason == COPY])
        return predictions

    def _no_readings(self) -> Readings:
        return no_readings(len(self.spec.features))

    # Keys.

    def admit(self, keys: Sequence[str], effects: Effects) -> Integers:
        """The keys' slots. A new key gets a fresh one, and whatever was waiting for it."""
        known = len(self.slots)
        slots = self.bank.slots_of(keys)
        if new := list(islice(reversed(self.slots), len(self.slots) - known))[::-1]:
            self.ledger.reserve(len(self.keys))
            effects.new_keys += new
            self._wake({key: self.dormant.take(key) for key in new if key in self.dormant}, effects)
        return slots

    def _wake(self, waiting: dict[str, Dormant], effects: Effects) -> None:
        if waiting:
            slots = self.bank.find(list(waiting))
            self.posteriors.continue_records(slots, *_last_records(list(waiting.values())))
        for reason in sorted({each.reason for each in waiting.values() if each.curve}):
            curves = [each.curve for each in waiting.values() if each.curve and each.reason == reason]
            self.adopt(curves, reason, effects)
        if frozen := [key for key, each in waiting.items() if each.frozen]:
            self.freeze(frozen, effects)

    def forget(self, keys: list[str]) -> None:
        """Leave nothing of these keys, in memory or in the store."""
        slots = np.array([slot for key in keys if (slot := self.bank.release(key)) is not None], np.int64)
        self.ledger.clear(slots)
        self.changed.add(slots)
        self.checkpointer.delete_rows(keys)
        for key in keys:
            self.dormant.take(key)
            if self.join:
                self.join.forget(key)

    # Commands.

    def reset(self, key: str, effects: Effects) -> None:
        dormant = replace_field(self.dormant.get(key, Dormant()), curve=None, frozen=False)
        if key in self.slots:
            records = self.posteriors.reset(self._held([key], effects), np.nan)
            self._publish(records, effects)
            dormant = Dormant(
                int(records.id[0]), None if np.isnan(records.time[0]) else float(records.time[0])
            )
        self.forget([key])
        if dormant.last_id:
            self.dormant.put(key, dormant)

    def freeze(self, keys: list[str], effects: Effects) -> None:
        self.dormant.set_frozen(keys, True)
        self._command(self._held(keys, effects), self.bank.freeze, effects)

    def thaw(self, keys: list[str], effects: Effects) -> None:
        self.dormant.set_frozen(keys, False)
        self._command(self._held(keys, effects), self.bank.thaw, effects)

    def adopt(self, curves: list[Curve], reason: str, effects: Effects, *, standby: bool = False) -> None:
        """With `standby`, the curve of a key that is not held here waits for the key's first reading."""
        by_key = {curve.key: curve for curve in curves}
        if any(not curve.has_terms(len(self.spec.terms)) for curve in curves):
            raise ValueError(f"a curve must have the {len(self.spec.terms)} terms of the model")
        for key in [key for key in by_key if key not in self.slots]:
            if standby or key in self.dormant:
                curve = by_key.pop(key) if standby else None
                self.dormant.put(key, replace_field(self.dormant.take(key), curve=curve, reason=reason))
        columns = _in_columns(list(by_key.values()), len(self.spec.terms))
        slots = self.admit(list(by_key), effects)
        self.record_migrated(slots, effects)
        self._command(slots, lambda slots, time: self.bank.adopt(slots, columns, reason, time), effects)

    def last_records(self, keys: list[str]) -> tuple[Integers, Floats]:
        """The id and time of each key's last calibration record."""
        ids, times = _last_records([self.dormant.get(key, Dormant()) for key in keys])
        slots = self.bank.find(keys)
        held = slots != UNKNOWN
        ids[held], times[held] = self.posteriors.last_records(slots[held])
        return ids, times

    def record_import(
        self, slots: Integers, last_ids: Integers, last_times: Floats, effects: Effects
    ) -> None:
        """These rows came from elsewhere, but their records carry on from the keys' own."""
        self.posteriors.continue_records(slots, last_ids, last_times)
        self._publish(self.posteriors.record(slots, "import", np.nan), effects)

    def record_migrated(self, slots: Integers, effects: Effects) -> None:
        """Record each curve of format 1 before anything changes it, so that it can be gone back to."""
        if len(slots := slots[self.ledger.unrecorded[slots]]):
            self.ledger.unrecorded[slots] = False
            slots = np.unique(slots)
            summary = self.summary(slots)
            curved = summary.n >= len(self.spec.terms)
            times = summary.last_reference_time[curved]
            self._publish(self.posteriors.record(slots[curved], "import", times), effects)

    def _held(self, keys: list[str], effects: Effects) -> Integers:
        """The slots of those keys that are here, ready for a command."""
        slots = np.unique(self.bank.find(keys))
        held: Integers = slots[slots != UNKNOWN]
        self.record_migrated(held, effects)
        return held

    def _command(
        self, slots: Integers, change: Callable[[Integers, float], Records], effects: Effects
    ) -> None:
        """A command takes effect at each key's own time, so that no result depends on the wall clock."""
        self._publish(change(slots, np.nan), effects)
        self.rewritten(slots)

    def rewritten(self, slots: Integers) -> None:
        """These keys have changed in a way that the journal cannot repeat."""
        self.checkpointer.rewrite(slots)
        self.changed.add(slots)

    def _publish(self, records: Records, effects: Effects) -> None:
        if len(records):
            keys = [self.keys[slot] or "" for slot in records.slot.tolist()]
            effects.calibrations.append(Calibrations(self.target, keys, self.spec.terms, records))


def _last_records(dormant: list[Dormant]) -> tuple[Integers, Floats]:
    ids, times = [each.last_id for each in dormant], [each.last_time for each in dormant]
    return np.array(ids, np.int64), np.array(times, float)


def _in_columns(curves: list[Curve], terms: int) -> Curves:
    unknown = [[None] * terms] * terms
    return Curves(
        np.array([each.mean for each in curves], float).reshape(len(curves), terms),
        np.array([each.covariance or unknown for each in curves], float).reshape(len(curves), terms, terms),
        np.array([each.noise_std for each in curves], float),
        np.array([each.time for each in curves], float),
        np.array([each.n for each in curves], np.int64),
    )
