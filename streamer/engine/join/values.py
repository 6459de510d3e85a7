"""The reference values that are held for sensors to learn.

How long a value is kept depends on no sensor that shares its site with others. Otherwise a sensor that
uploads an old buffer would learn more or less according to its neighbours.
"""

from collections import Counter
from collections.abc import Sequence
from math import inf, nan
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.engine.checkpoint import REFERENCE, Record, decode, seal
from streamer.engine.join.kernel.records import VALUE
from streamer.engine.join.sites import for_each_name, site_number, site_numbers
from streamer.formats.columns import Readings
from streamer.model.results import Floats, Integers
from streamer.settings.reference import ReferenceSettings

EXPIRED = b"expired/"
"""The span of time over which a site's values have been dropped."""

Table = NDArray[Any]
Mask = NDArray[np.bool_]


class _Stored(msgspec.Struct, array_like=True, gc=False):
    """Format 1 ended at `matched`."""

    site: str
    start: float
    end: float
    y: float
    arrival: float
    matched: bool = False
    overdue: bool = False
    kind: int = 0
    y_std: float = nan


def tabulate(references: Readings, settings: ReferenceSettings, arrival: float) -> Table:
    values = np.zeros(len(references), VALUE)
    values["site"], values["y"], values["arrival"] = site_numbers(references.keys), references.y, arrival
    values["start"], values["end"] = settings.periods(references.time, references.end)
    values["y_std"] = nan if references.y_std is None else references.y_std
    values["kind"] = 0 if references.kind is None else references.kind
    return values


def one_for_each_period(values: Table, outcomes: Counter[str]) -> Table:
    """The first value for each site and period, sorted. The others are counted."""
    values = values[np.lexsort((values["start"], values["end"], values["site"]))]
    first = np.ones(len(values), bool)
    first[1:] = ~_same_period(values[1:], values[:-1])
    standing = values[first]
    _count_duplicates(values["y"][~first], standing["y"][np.cumsum(first)[~first] - 1], outcomes)
    return standing


def _same_period(some: Table, others: Table) -> Mask:
    same: Mask = np.all([some[field] == others[field] for field in ("site", "end", "start")], axis=0)
    return same


def _count_duplicates(y: Floats, standing_y: Floats, outcomes: Counter[str]) -> None:
    revised = int(np.count_nonzero(y != standing_y))
    outcomes += Counter(revised=revised, repeated=len(y) - revised)


class Values:
    def __init__(self, settings: ReferenceSettings) -> None:
        self._settings = settings
        self._max_delay, self._retention = settings.max_delay * 1000, settings.kept_for * 1000
        self.table: Table = np.zeros(0, VALUE)
        self.site_names: dict[float, str] = {}
        self._expired: dict[str, tuple[float, float]] = {}
        self._last_expired = -inf
        self._unsaved: dict[bytes, Any] = {}
        self._restored: dict[bytes, Any] = {}

    def add(self, references: Readings, arrival: float, outcomes: Counter[str]) -> Integers:
        """Keep the values for new periods, and return where they are. The first for a period stands."""
        values = tabulate(references, self._settings, arrival)
        self.site_names.update((site_number(site), site) for site in set(references.keys))
        self._age(values["site"], arrival, outcomes)
        if len(self.table):
            held = self.table[np.minimum(self._places(values), len(self.table) - 1)]
            again = _same_period(values, held)
            _count_duplicates(values["y"][again], held["y"][again], outcomes)
            values = values[~again]
        values = one_for_each_period(values, outcomes)
        places = self._places(values)
        self.table = np.insert(self.table, places, values)
        self._save(values)
        return places + np.arange(len(places))

    def mark_matched(self, indices: Integers) -> None:
        indices = np.unique(indices[~self.table["matched"][indices]])
        self.table["matched"][indices] = True
        self._save(self.table[indices])

    def settle(self, passed: Mask, outcomes: Counter[str]) -> None:
        """Count these values as unmatched if no sensor has used them. Drop any that no other can need."""
        table = self.table
        overdue = passed & ~table["matched"] & ~table["overdue"]
        outcomes += Counter(unmatched=int(overdue.sum()))
        table["overdue"] |= overdue
        self._save(table[overdue])
        if not self._settings.shared:
            self._drop(passed & table["matched"])

    def count_missed(self, sites: Sequence[str], times: Floats, previous_times: Floats) -> int:
        """How many of these readings are their sensor's first in a period whose value has been dropped."""
        if not len(times) or times.min() >= self._last_expired:
            return 0
        spans = for_each_name(
            lambda names: np.array([complex(*self._expired.get(name, (0, 0))) for name in names]), sites
        )
        start, end, period = spans.real, spans.imag, self._settings.period * 1000
        enters = (times - start) // period != (previous_times - start) // period
        return int(np.count_nonzero(enters & (start <= times) & (times < end)))

    def _age(self, sites: Floats, now: float, outcomes: Counter[str]) -> None:
        """A site's values age only when it sends another, so that other sites make no difference."""
        self.settle(self._arrived_before(sites, now - self._max_delay), outcomes)
        self._drop(self._arrived_before(sites, now - self._retention))

    def _arrived_before(self, sites: Floats, time: float) -> Mask:
        chosen: Mask = self.table["arrival"] < time
        chosen[chosen] = np.isin(self.table["site"][chosen], sites)
        return chosen

    def _drop(self, dropped: Mask) -> None:
        if not dropped.any():
            return
        for value in self._stored(self.table[dropped]):
            self._unsaved[_name(value)] = None
            if value.end > value.arrival + self._retention:
                continue  # With a date so far ahead, it would make all readings until then seem late.
            start, end = self._expired.get(value.site, (inf, -inf))
            span = self._expired[value.site] = min(start, value.start), max(end, value.end)
            self._unsaved[EXPIRED + value.site.encode()] = span
            self._last_expired = max(self._last_expired, value.end)
        self.table = self.table[~dropped]

    def _places(self, values: Table) -> Integers:
        """Where each value's period belongs in the table."""
        probes = values.copy()
        probes["y"] = -inf
        return self.table.searchsorted(probes)

    def _stored(self, values: Table) -> list[_Stored]:
        sites = map(self.site_names.__getitem__, values["site"].tolist())
        return list(map(_Stored, sites, *(values[field].tolist() for field in _Stored.__struct_fields__[1:])))

    def _save(self, values: Table) -> None:
        self._unsaved.update((_name(value), value) for value in self._stored(values))

    def checkpoint(self) -> list[Record]:
        unsaved, self._unsaved = self._unsaved, {}
        return [
            (name, None) if each is None else seal(name, msgspec.msgpack.encode(each))
            for name, each in unsaved.items()
        ]

    def restore(self, name: bytes, value: bytes | None) -> None:
        kind: Any = _Stored if name.startswith(REFERENCE) else tuple[float, float]
        self._restored[name] = value and decode(name, value, kind, msgspec.msgpack.decode)

    def finish_restore(self) -> None:
        """Add the restored values to those that are held, which stand."""
        restored, self._restored = self._restored, {}
        stored = [each for each in restored.values() if isinstance(each, _Stored)]
        self.site_names.update((site_number(each.site), each.site) for each in stored)
        values = np.zeros(len(stored), VALUE)
        values["site"] = site_numbers([each.site for each in stored])
        for field in _Stored.__struct_fields__[1:]:
            values[field] = [getattr(each, field) for each in stored]
        self.table = one_for_each_period(np.concatenate([self.table, values]), Counter())
        for name, span in restored.items():
            if isinstance(span, tuple):
                self._expired.setdefault(name.removeprefix(EXPIRED).decode(), span)
                self._last_expired = max(self._last_expired, span[1])


def _name(value: _Stored) -> bytes:
    return b"%b%r:%r/%b" % (REFERENCE, value.start, value.end, value.site.encode())
