"""One partition's work: join, predict, learn and checkpoint. No I/O and no clock."""

import logging
from collections.abc import Callable, Iterable

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.engine.checkpoint import (
    MODEL,
    POSTERIOR,
    Record,
    check_model,
    corrupt,
    key_of,
    model_record,
    seal,
    unseal,
)
from streamer.engine.commands import Command, Expire, Reset
from streamer.engine.counts import Counts
from streamer.engine.join import Join, Observations
from streamer.errors import StateError
from streamer.formats.columns import Readings
from streamer.model.posteriors import Posteriors
from streamer.model.results import Posterior, Predictions
from streamer.settings import Settings

log = logging.getLogger(__name__)

Slots = NDArray[np.int64]
Column = NDArray[np.float64]
Pools = tuple[NDArray[np.int64], Column, Column]
Step = Callable[[Slots, Column, Column, Column, Pools | None], Predictions]
_ROWS_AT_ONCE = 4096


class Calibrator:
    """The keys of one partition. It lives for one assignment, and is dropped whole after a fault."""

    def __init__(self, settings: Settings) -> None:
        self._spec = settings.spec
        self._lists_known = settings.lists is not None
        self.posteriors = Posteriors(self._spec)
        self.join = Join(settings) if settings.reference else None
        self.slots: dict[str, int] = {}
        self.keys: list[str | None] = []
        """By slot; None where a slot is free."""
        self.tally = Counts()
        self.watcher: Callable[[Slots, Readings, Predictions], None] | None = None
        """Sees each batch of readings with its predictions."""
        self.tap: Callable[[Slots, Column, Column, Column, Pools | None, Predictions], None] | None = None
        """Sees all that the model is given and returns, joined references included."""
        self._free: list[int] = []
        self._unsaved = np.zeros(0, dtype=bool)
        self._unreported = np.zeros(0, dtype=bool)
        self._forgotten: set[str] = set()
        self._stored_model: bytes | None = None
        self._damaged: dict[bytes, StateError] = {}

    @property
    def has_model(self) -> bool:
        """Whether the stored state says which model it is for."""
        return self._stored_model is not None

    def process(self, readings: Readings) -> Predictions:
        """Predict each reading, then learn it."""
        slots = self._touch(readings.keys)
        observations = self.join.accept_readings(readings, self.tally.references) if self.join else None
        if observations is not None:
            self._touch(observations.met)
        if observations:
            observed = self._touch(observations.keys)
            predictions = _step_among(self._step, slots, readings, observed, observations)
        else:
            predictions = self._step(slots, readings.time, readings.x, readings.y, None)
        self.tally.events += len(readings)
        if self.watcher:
            self.watcher(slots, readings, predictions)
        return predictions

    def accept_references(self, references: Readings, arrival_ms: float) -> None:
        assert self.join, "only a configuration with [reference] has references"
        for observations in self.join.accept_references(references, arrival_ms, self.tally.references):
            self._touch(observations.met)
            self._learn(self._step, self._touch(observations.keys), observations)

    def posterior(self, key: str) -> Posterior:
        return self.describe([key])[0]

    def describe(self, keys: list[str]) -> list[Posterior]:
        """The keys' posteriors, with any reference that waits only for a key's next reading."""
        slots = [self.slots[key] for key in keys]
        pending = self.join.pending(keys) if self.join else None
        if not pending:
            return self.posteriors.describe(slots)
        copy, places = Posteriors(self._spec), {key: place for place, key in enumerate(keys)}
        copy.add(len(keys))
        copy.write(range(len(keys)), self.posteriors.read(slots))
        self._learn(copy.step, np.array([places[key] for key in pending.keys], np.int64), pending)
        return copy.describe(range(len(keys)))

    def predict(self, key: str, x: NDArray[np.float64], time: float = np.nan) -> Predictions:
        """Predict at each row of x, learning nothing."""
        x = np.ascontiguousarray(np.atleast_2d(x), dtype=np.float64)
        return self.posteriors.predict(np.full(len(x), self.slots[key]), np.full(len(x), time), x)

    def obey(self, command: bytes) -> None:
        try:
            order: Command = msgspec.json.decode(command, type=Command)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            log.warning("ignoring a record that is not a command: %s", error)
            return
        assert isinstance(order, Reset | Expire)
        for key in [order.key] if isinstance(order, Reset) else self.idle_keys(order.before):
            if key in self.slots:
                self._release(key)
                self._forgotten.add(key)
            if self.join:
                self.join.forget(key)

    def idle_keys(self, before: float) -> list[str]:
        last_reading = self.posteriors.summary(
            np.array(list(self.slots.values()), np.int64)
        ).last_reading_time
        return [key for key, time in zip(self.slots, last_reading.tolist(), strict=True) if time < before]

    def take_tally(self) -> Counts:
        tally, self.tally = self.tally, Counts()
        return tally

    def take_changed(self) -> Slots:
        """The slots that changed or were freed since the last call."""
        return _take_marked(self._unreported)

    def checkpoint(self) -> list[Record]:
        """All that changed since the last call."""
        records: list[Record] = []
        if self._stored_model is None and (self.slots or self._lists_known):
            records.append(model_record(self._spec.identity()))
            self._stored_model = records[0][1]
        records += [(POSTERIOR + key.encode(), None) for key in self._forgotten if key not in self.slots]
        self._forgotten.clear()
        slots = _take_marked(self._unsaved)
        records += self._seal(slots)
        if self.join:
            records += self.join.checkpoint() + self.join.snapshot([self.keys[slot] or "" for slot in slots])
        return records

    def records(self, keys: list[str]) -> list[Record]:
        """These keys' posteriors as checkpoints, changed or not."""
        return self._seal(np.array([self.slots[key] for key in keys], np.int64))

    def _seal(self, slots: Slots) -> list[Record]:
        records: list[Record] = []
        for first in range(0, len(slots), _ROWS_AT_ONCE):
            some = slots[first : first + _ROWS_AT_ONCE]
            rows = self.posteriors.read(some).astype("<f8", copy=False)
            payloads = rows.view(f"V{rows.shape[1] * 8}").ravel().tolist()
            records += [
                seal(POSTERIOR + key.encode(), payload)
                for key, payload in zip(map(self.keys.__getitem__, some.tolist()), payloads, strict=True)
                if key is not None
            ]
        return records

    def restore(self, records: Iterable[Record]) -> None:
        """Take the next stretch of a state log. A damaged record matters only if none replaces it."""
        rows: dict[str, bytes] = {}
        row_size = self.posteriors.width * 8
        for name, value in dict(records).items():
            self._damaged.pop(name, None)
            try:
                if name.startswith(POSTERIOR):
                    key = key_of(name) or ""
                    if value is None:
                        self._release(key)
                    elif len(payload := unseal(name, value)) == row_size:
                        rows[key] = payload
                    else:
                        raise corrupt(name, f"it has {len(payload)} bytes where this model has {row_size}")
                elif name == MODEL:
                    self._stored_model = value
                elif self.join:
                    self.join.restore(name, value)
            except StateError as error:
                self._damaged[name] = error
        slots = self._touch(list(rows))
        table = np.frombuffer(bytearray().join(rows.values()), "<f8").reshape(-1, self.posteriors.width)
        self.posteriors.write(slots, table)
        self._unsaved[slots] = False

    def finish_restore(self) -> None:
        if self._stored_model is not None:
            check_model(self._stored_model, self._spec.identity())
        if self._damaged:
            raise next(iter(self._damaged.values()))
        if self.slots and self._stored_model is None:
            raise corrupt(MODEL, "it is missing, so nothing says which model made these posteriors")
        if self.join:
            self.join.finish_restore()

    def _touch(self, keys: list[str]) -> Slots:
        """The slots of keys that are about to change; a new key gets a fresh one."""
        try:
            slots = np.fromiter(map(self.slots.__getitem__, keys), np.int64, len(keys))
        except KeyError:
            self._admit([key for key in dict.fromkeys(keys) if key not in self.slots])
            return self._touch(keys)
        self._unsaved[slots] = self._unreported[slots] = True
        return slots

    def _admit(self, keys: list[str]) -> None:
        while keys and self._free:
            key, slot = keys.pop(), self._free.pop()
            self.slots[key], self.keys[slot] = slot, key
        self.slots.update(zip(keys, range(len(self.keys), len(self.keys) + len(keys)), strict=True))
        self.keys += keys
        self.posteriors.add(len(keys))
        if len(self.keys) > len(self._unsaved):
            self._unsaved = np.pad(self._unsaved, (0, len(self.keys)))
            self._unreported = np.pad(self._unreported, (0, len(self.keys)))

    def _release(self, key: str) -> None:
        if (slot := self.slots.pop(key, None)) is not None:
            self.keys[slot] = None
            self._free.append(slot)
            self.posteriors.clear(np.array([slot]))
            self._unreported[slot] = True

    def _step(self, slots: Slots, time: Column, x: Column, y: Column, pools: Pools | None) -> Predictions:
        predictions = self.posteriors.step(slots, time, x, y, pools)
        if self.tap:
            self.tap(slots, time, x, y, pools, predictions)
        return predictions

    def _learn(self, step: Step, slots: Slots, observations: Observations) -> None:
        if observations:
            none = Readings([], np.empty(0), np.empty((0, len(self._spec.features))), np.empty(0))
            _step_among(step, slots[:0], none, slots, observations)


def _step_among(
    step: Step, slots: Slots, readings: Readings, observed: Slots, observations: Observations
) -> Predictions:
    """Step through the readings, learning each observation just before the reading at its position."""
    positions, ends, values = observations.position, observations.time, observations.y
    sizes = np.insert(np.zeros(len(slots), np.int64), positions, np.diff(observations.bounds))
    bounds = np.concatenate([[0], np.cumsum(sizes)])
    predictions = step(
        np.insert(slots, positions, observed),
        np.insert(readings.time, positions, ends),
        np.insert(readings.x, positions, 0.0, axis=0),
        np.insert(readings.y, positions, values),
        (bounds, observations.x, observations.weights),
    )
    return predictions.take(np.flatnonzero(sizes == 0))


def _take_marked(marks: NDArray[np.bool_]) -> Slots:
    slots = np.flatnonzero(marks)
    marks[slots] = False
    return slots
