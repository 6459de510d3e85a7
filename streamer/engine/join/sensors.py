"""Each sensor's clock and waiting readings, and the observations that they make with reference values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.engine.join.kernel import loop
from streamer.engine.join.kernel.records import (
    FEATURES,
    LEARNED,
    NEW_SENSOR,
    OUTCOME,
    POSITION,
    REPEATED,
    SENSOR,
    SLOT,
    SPARSE,
    TIME,
    VALUE_INDEX,
    WEIGHT,
    Rules,
)
from streamer.engine.join.sites import for_each_name, site_numbers
from streamer.engine.join.values import Table
from streamer.formats.columns import Readings
from streamer.model.results import Floats, Integers
from streamer.settings import Settings

_NO_MEETINGS = np.empty((0, 3), np.int64)
_COUNTED = {LEARNED: "learned", SPARSE: "sparse", REPEATED: "repeated"}


@dataclass(slots=True)
class Observations:
    """Values for the model to learn, each at the weighted mean of a sensor's readings over its period."""

    position: Integers
    """Each is learned just before the reading at this position in the batch."""
    keys: list[str]
    start: Floats
    time: Floats
    """The end of the period, which is the earliest that the value can be learned."""
    mean_time: Floats
    """Of its readings. The model dates it by this: at the period's end it would seem fresher than it is."""
    y: Floats
    kind: NDArray[np.uint8]
    y_std: Floats
    bounds: Integers
    """Observation i has the rows of `x` and `weights` from `bounds[i]` to `bounds[i + 1]`."""
    x: Floats
    weights: Floats
    met: list[str] = field(default_factory=list)
    """The keys that a value has changed, whether or not they learned it."""
    note: bytes = b""
    """What `Join.redo` needs, beside the readings, to make these observations again."""

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def pools(self) -> tuple[Integers, Floats, Floats]:
        return self.bounds, self.x, self.weights


class Step(NamedTuple):
    observations: Observations
    meetings: Integers
    """A row for each meeting that changed a sensor, in the columns that kernel/records.py names."""
    previous_times: Floats
    """For each reading, the time of its sensor's previous one."""

    def add_outcomes_to(self, outcomes: Counter[str]) -> None:
        counts = np.bincount(self.meetings[:, OUTCOME], minlength=REPEATED + 1)
        outcomes += Counter({name: int(counts[outcome]) for outcome, name in _COUNTED.items()})


class State(NamedTuple):
    """All that is known of one sensor."""

    record: Any
    site: str
    waiting: Floats
    learned: Floats


class Sensors:
    """Each key has a slot in `records` and in the lists of tables. A slot that is freed is used again."""

    def __init__(self, settings: Settings) -> None:
        assert settings.reference
        reference, spec = settings.reference, settings.spec
        self._rules = Rules(
            reference.period * 1000,
            reference.max_delay * 1000,
            reference.summary_interval * 1000,
            reference.min_coverage,
            (None, "count", "time").index(reference.weighting),
            spec.degree,
            spec.interactions,
        )
        self.width = FEATURES + len(spec.features)
        self._new = State(NEW_SENSOR, "", np.empty((0, self.width)), np.empty((0, 2)))
        self._no_readings = np.empty(0, np.int64), np.empty(0), np.empty(0), np.empty((0, len(spec.features)))
        self.slots: dict[str, int] = {}
        self.keys: list[str] = []
        self.records = np.zeros(0, SENSOR)
        self.sites = np.zeros(0, object)
        """The name of the site of each sensor's latest reading."""
        self._waiting, self._learned = loop.new_tables(self._new.waiting), loop.new_tables(self._new.learned)
        self._free: list[int] = []

    def hold(self, readings: Readings, sites: Sequence[str], values: Table, planned: Any = None) -> Step:
        """Hold the readings. Their sensors meet the values that fall due, or else only those `planned`."""
        slots = self.slots_of(readings.keys)
        self.sites[slots] = for_each_name(lambda names: np.array(names, object), sites)
        time, x = (np.require(column, float, ["C", "A", "W"]) for column in (readings.time, readings.x))
        if x.shape != (len(slots), self.width - FEATURES) or not len(time) == len(sites) == len(slots):
            raise ValueError("the columns of the readings do not agree with each other or with the model")
        return self._run((slots, time, site_numbers(sites), x), values, planned)

    def offer(self, values: Table, slots: Integers, indices: Integers) -> Step:
        """Offer each of these sensors the value at the corresponding index."""
        return self._run(self._no_readings, values, np.column_stack([np.zeros_like(slots), slots, indices]))

    def offer_what_is_open(self, values: Table) -> Step:
        """Offer every sensor the values of the periods that it is still in, as if they had ended."""
        slots, indices = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        sites, records = np.ascontiguousarray(values["site"]), self.records
        for slot in self.slots.values():
            record = records[slot]
            recent = np.unique(record["sites"])
            spans = zip(sites.searchsorted(recent), sites.searchsorted(recent, "right"), strict=True)
            held = np.concatenate([np.arange(*span) for span in spans])
            start, end = values["start"][held], values["end"][held]
            latest = max(record["clock"], record["last_time"])
            is_open = (end > np.fmin(record["clock"], record["straggler"])) & (start <= latest)
            indices.append(held[is_open][np.argsort(end[is_open], kind="stable")])
            slots.append(np.full(len(indices[-1]), slot))
            record["clock"] = max(record["clock"], end[is_open].max(initial=latest))
        return self.offer(values, np.concatenate(slots), np.concatenate(indices))

    def _run(self, columns: tuple[Any, ...], values: Table, planned: Integers | None) -> Step:
        state = self._rules, self.records, self._waiting, self._learned
        meetings, bounds, rows, previous_times = loop.run(
            *state, *columns, values, _NO_MEETINGS if planned is None else planned, planned is None
        )
        learned = meetings[meetings[:, OUTCOME] == LEARNED]
        values = values[learned[:, VALUE_INDEX]]
        observations = Observations(
            learned[:, POSITION].copy(),
            self.keys_of(learned[:, SLOT]),
            values["start"].copy(),
            values["end"].copy(),
            rows[bounds[:-1], TIME],
            values["y"].copy(),
            values["kind"].copy(),
            values["y_std"].copy(),
            bounds,
            rows[:, FEATURES:].copy(),
            rows[:, WEIGHT].copy(),
        )
        return Step(observations, meetings, previous_times)

    def keys_of(self, slots: Integers) -> list[str]:
        return list(map(self.keys.__getitem__, slots.tolist()))

    def slots_of(self, keys: Sequence[str]) -> Integers:
        """The slot of each key. A new key is given a fresh one."""
        return for_each_name(self._find_or_admit, keys)

    def _find_or_admit(self, keys: Sequence[str]) -> Integers:
        slots = np.fromiter(map(self.slots.get, keys, repeat(-1)), np.int64, len(keys))
        if slots.min(initial=0) >= 0:
            return slots
        for key in dict.fromkeys(keys):
            if key not in self.slots:
                self._admit(key)
        return self._find_or_admit(keys)

    def _admit(self, key: str) -> None:
        if not self._free:
            size, added = len(self.keys), max(len(self.keys) // 2, 16)
            self._free += reversed(range(size, size + added))
            self.keys += [""] * added
            self.records = np.concatenate([self.records, np.full(added, NEW_SENSOR)])
            self.sites = np.concatenate([self.sites, np.full(added, "", object)])
            loop.pad_tables(self._waiting, size + added, self._new.waiting)
            loop.pad_tables(self._learned, size + added, self._new.learned)
        slot = self.slots[key] = self._free.pop()
        self.keys[slot] = key

    def forget(self, key: str) -> None:
        if key in self.slots:
            self.write(key, self._new)
            self._free.append(self.slots.pop(key))

    def read(self, key: str) -> State:
        slot = self.slots[key]
        record = self.records[slot]
        waiting = loop.get_table(self._waiting, slot)[: record["rows"]]
        return State(record, self.sites[slot], waiting, loop.get_table(self._learned, slot))

    def write(self, key: str, state: State) -> None:
        """Give a key a copy of a state."""
        if key not in self.slots:
            self._admit(key)
        slot = self.slots[key]
        self.records[slot], self.sites[slot] = state.record, state.site
        self.records["rows"][slot] = len(state.waiting)
        waiting = np.empty((max(len(state.waiting), int(state.record["tidy_at"])), self.width))
        waiting[: len(state.waiting)] = state.waiting
        loop.set_table(self._waiting, slot, waiting)
        loop.set_table(self._learned, slot, state.learned.copy())
