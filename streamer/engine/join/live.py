"""The join of a stream, in which readings and values arrive in any order and neither can wait for ever."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, repeat

import msgspec
import numpy as np

from streamer.engine.checkpoint import REFERENCE, SENSOR, WAITING, Record
from streamer.engine.join.kernel.records import (
    LEARNED,
    OUTCOME,
    POSITION,
    RECENT_SITES,
    SLOT,
    VALUE,
    VALUE_INDEX,
)
from streamer.engine.join.sensors import Observations, Sensors, Step
from streamer.engine.join.sites import Sites, for_each_name
from streamer.engine.join.snapshots import Snapshots
from streamer.engine.join.values import EXPIRED, Values
from streamer.formats.columns import Readings
from streamer.model.results import Integers
from streamer.settings import Settings

OUTCOMES = {
    "learned": "a sensor learned a value",
    "sparse": "a sensor gave too few readings in a value's period",
    "unmatched": "no sensor had readings in a value's period within max_delay",
    "repeated": "a value, or a sensor's readings for it, came a second time",
    "late": "a value came after a sensor's readings had been dropped, or the reverse",
    "revised": "a second value for a period differed from the first, which stands",
}

_MEETINGS_AT_ONCE = 4096
_NOTED_FIELDS = ("site", "start", "end", "y", "y_std", "kind")


class _Note(msgspec.Struct, array_like=True, gc=False):
    """The meetings of one step, in columns. It holds their values, which may be dropped before it is."""

    positions: list[int]
    keys: list[str]
    value_indices: list[int]
    values: list[list[float]]
    """A column for each of `_NOTED_FIELDS`."""


class Join:
    """Its state is stored in three parts, so that a transaction need write little.

    `checkpoint` has the values that changed. `snapshot` has all of a sensor, and is taken now and then.
    What has happened to a sensor since is its readings and the notes of its meetings, which the caller
    keeps in its journal and gives to `redo`.
    """

    def __init__(self, settings: Settings) -> None:
        assert settings.reference
        self._settings = settings
        self._max_delay = settings.reference.max_delay * 1000
        self._sites = Sites(settings)
        self._values = Values(settings.reference)
        self._sensors = Sensors(settings)
        self._snapshots = Snapshots(self._sensors)

    def accept_readings(self, readings: Readings, outcomes: Counter[str]) -> Observations:
        """Hold the readings, and return what falls due among them, in order."""
        sites = self._sites.of(readings)
        step = self._sensors.hold(readings, sites, self._values.table)
        outcomes += Counter(late=self._values.count_missed(sites, readings.time, step.previous_times))
        return self._record(step, outcomes)

    def accept_references(
        self, references: Readings, arrival_ms: float, outcomes: Counter[str]
    ) -> Iterator[Observations]:
        """Hold the values, and yield what sensors can learn at once, a bounded amount at a time."""
        added = self._values.add(references, arrival_ms, outcomes)
        values, records = self._values.table, self._sensors.records
        for slots, indices in self._visitors(added):
            overdue_by = records["clock"][slots] - values["end"][indices]
            late = (overdue_by > self._max_delay) & (records["sites"][slots, 0] == values["site"][indices])
            outcomes += Counter(late=int(late.sum()))
            self._values.mark_matched(indices[late])
            due = (overdue_by >= 0) & (overdue_by <= self._max_delay)
            if due.any():
                yield self._record(self._sensors.offer(values, slots[due], indices[due]), outcomes)

    def _visitors(self, indices: Integers) -> Iterator[tuple[Integers, Integers]]:
        """Each of these values, in order of time, with each sensor that has lately been at its site.

        Sensors come in the order of their keys, since a restore changes their slots.
        """
        values, recent_sites = self._values.table[indices], self._sensors.records["sites"].ravel()
        visits = np.flatnonzero(np.isin(recent_sites, values["site"]))
        keys = np.array(self._sensors.keys_of(visits // RECENT_SITES), str)
        visits = visits[np.lexsort((keys, recent_sites[visits]))]
        order = np.argsort(values["end"], kind="stable")
        first, last = (recent_sites[visits].searchsorted(values["site"][order], s) for s in ("left", "right"))
        totals = np.cumsum(last - first)
        for start in range(0, totals.max(initial=0), _MEETINGS_AT_ONCE):
            pairs = np.arange(start, min(start + _MEETINGS_AT_ONCE, totals[-1]))
            value = totals.searchsorted(pairs, "right")
            yield visits[last[value] - (totals[value] - pairs)] // RECENT_SITES, indices[order[value]]

    def _record(self, step: Step, outcomes: Counter[str]) -> Observations:
        observations, meetings = step.observations, step.meetings
        if len(meetings):
            step.add_outcomes_to(outcomes)
            self._values.mark_matched(meetings[meetings[:, OUTCOME] >= LEARNED, VALUE_INDEX])
            observations.met = self._sensors.keys_of(meetings[:, SLOT])
            used, indices = np.unique(meetings[:, VALUE_INDEX], return_inverse=True)
            values = [self._values.table[field][used].tolist() for field in _NOTED_FIELDS]
            note = _Note(meetings[:, POSITION].tolist(), observations.met, indices.tolist(), values)
            observations.note = msgspec.msgpack.encode(note)
        return observations

    def redo(self, readings: Readings, note: bytes, is_behind: Callable[[str], bool]) -> Observations:
        """Repeat a journalled step for the keys whose snapshots are older. Positions count only theirs."""

        def behind(keys: Sequence[str]) -> Integers:
            return np.fromiter(map(is_behind, keys), bool, len(keys))

        rows = np.flatnonzero(for_each_name(behind, readings.keys))
        noted = (
            msgspec.msgpack.decode(note, type=_Note) if note else _Note([], [], [], [[]] * len(_NOTED_FIELDS))
        )
        values = np.zeros(len(noted.values[0]), VALUE)
        for field, column in zip(_NOTED_FIELDS, noted.values, strict=True):
            values[field] = column
        wanted = behind(noted.keys)
        met = list(compress(noted.keys, wanted))
        planned = np.column_stack(
            [
                rows.searchsorted(np.array(noted.positions, np.int64)[wanted]),
                self._sensors.slots_of(met),
                np.array(noted.value_indices, np.int64)[wanted],
            ]
        )
        readings = readings if len(rows) == len(readings) else readings.take(rows)
        observations = self._sensors.hold(readings, self._sites.of(readings), values, planned).observations
        observations.met, observations.note = met, note
        return observations

    def pending(self, keys: Sequence[str]) -> Observations:
        """What these sensors would learn if their next readings came after every period. Changes nothing."""
        copies = Sensors(self._settings)
        for key in keys:
            if key in self._sensors.slots:
                copies.write(key, self._sensors.read(key))
        return copies.offer_what_is_open(self._values.table).observations

    def finish(self, outcomes: Counter[str]) -> int:
        """At the end of a file, count the values that its readings have passed, and return how many wait."""
        values, records = self._values.table, self._sensors.records
        sites, site_of_value = np.unique(values["site"], return_inverse=True)
        clocks, last_ends = np.full((2, len(sites)), -np.inf)
        np.maximum.at(last_ends, site_of_value, values["end"])
        present = records[np.isin(records["sites"][:, 0], sites)]
        np.maximum.at(clocks, sites.searchsorted(present["sites"][:, 0]), present["clock"])
        now = np.where(clocks > -np.inf, clocks, last_ends)
        self._values.settle(values["end"] < now[site_of_value] - self._max_delay, outcomes)
        return int(np.count_nonzero(~self._values.table["matched"] & ~self._values.table["overdue"]))

    def sites_without_sensors(self) -> list[str]:
        """The sites that have had values, if no sensor has been at any of them."""
        names = self._values.site_names
        return [] if np.isin(self._sensors.records["sites"], list(names)).any() else list(names.values())

    def sites_of(self, keys: Sequence[str]) -> list[str]:
        """The site of each key's latest reading; "" where there is none."""
        slots = map(self._sensors.slots.get, keys)
        return ["" if slot is None else self._sensors.sites[slot] for slot in slots]

    def forget(self, key: str) -> None:
        self._sensors.forget(key)
        self._snapshots.delete(key)

    def checkpoint(self) -> list[Record]:
        """The changes that the journal cannot give again: values, and the deletion of forgotten keys."""
        return self._snapshots.take_deletions() + self._values.checkpoint()

    def snapshot(self, keys: Sequence[str]) -> list[Record]:
        return [record for key in keys if key in self._sensors.slots for record in self._snapshots.take(key)]

    def snapshot_bytes(self, keys: Sequence[str]) -> Integers:
        slots = np.fromiter(map(self._sensors.slots.get, keys, repeat(-1)), np.int64, len(keys))
        sizes = np.zeros(len(keys), np.int64)
        sizes[slots >= 0] = self._snapshots.sizes(slots[slots >= 0])
        return sizes

    def restore(self, name: bytes, value: bytes | None) -> None:
        """Take a stored record, if it is the join's. It has no effect until `finish_restore`."""
        if name.startswith((SENSOR, WAITING)):
            self._snapshots.restore(name, value)
        elif name.startswith((REFERENCE, EXPIRED)):
            self._values.restore(name, value)

    def finish_restore(self) -> None:
        self._values.finish_restore()
        self._snapshots.finish_restore()
