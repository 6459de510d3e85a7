"""One target's share of `reprocess`: sort by key and time, join, filter forward, and smooth back."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.backends.files import read_ahead
from streamer.engine.join import WholeJoin
from streamer.engine.join.sites import for_each_name
from streamer.formats import spool
from streamer.formats.columns import Readings
from streamer.formats.spool import Rows, Sorter, Spool, join_rows, rows_from
from streamer.model.bank import Bank
from streamer.model.events import Events
from streamer.model.keys import CodedKeys
from streamer.model.results import Integers
from streamer.model.smoother import Smoother, Stretch
from streamer.model.smoother.groups import Groups
from streamer.settings import Settings
from streamer.tools.periods import Periods
from streamer.tools.reprocess.borrowing import Borrowing
from streamer.tools.reprocess.results import as_rows
from streamer.tools.whole_file import events_of


class Target:
    def __init__(self, settings: Settings, join: WholeJoin | None, periods: Periods | None) -> None:
        self.join, self._periods, self._spec = join, periods, settings.spec
        self.bank = Bank(replace(settings.spec, pool=False))
        self._reference_period = 1000 * settings.reference.period if settings.reference and join else 0.0
        self._sorter = Sorter("slot", "time", "row")
        self._sites: dict[str, int] = {}
        self.referenced_keys: list[str] = []
        """Known once `smooth` has run."""

    def add(self, rows: NDArray[np.intp] | None, readings: Readings, *, first_row: int) -> None:
        """Take the readings at these `rows` of a batch, whose first row has this number in the file."""
        rows = np.arange(len(readings)) if rows is None else rows
        columns = {name: getattr(readings, name) for name in ("time", "x", "y", "kind", "y_std")}
        if readings.sites is not None:
            columns["site"] = for_each_name(self._site_codes, readings.sites)
        present = {name: column for name, column in columns.items() if column is not None}
        self._sorter.add(rows_from(slot=self.bank.slots_of(readings.keys), row=first_row + rows, **present))

    def smooth(self, stored: Bank | None, advance: Callable[[int], object]) -> Sorter:
        """The results, sorted by row, or with periods by time. `advance` is told of each row twice."""
        smoother = Smoother(self.bank.posteriors)
        stretches: Spool[Stretch] = Spool()
        row_numbers: Spool[Integers] = Spool()
        for rows in read_ahead(self._pieces()):
            stretches.append(self._filter(rows, smoother))
            row_numbers.append(rows["row"].copy())
            advance(len(rows))
        counts = self.bank.summary(np.arange(len(self.bank))).n
        self.referenced_keys = list(compress(self.bank.slots, counts))
        if stored is not None:
            self._keep_stored_curves(stored)
        borrowing = Borrowing(self._spec, list(self.bank.slots), stretches) if self._spec.pool else None

        results = Sorter("time", "slot") if self._periods else Sorter("row")
        for number, stretch, predictions in read_ahead(smoother.smooth(stretches)):
            if borrowing:
                last_reference = 1000 * smoother.lives.last_reference_time[stretch.events.slots]
                borrowing.improve(number, stretch, predictions, last_reference)
            labels = _labels(stretch, self._periods) if self._periods else {"row": row_numbers[number]}
            results.add(as_rows(predictions, **labels))
            advance(len(stretch.groups.members))
        return results

    def _keep_stored_curves(self, stored: Bank) -> None:
        """A key that has no reference in the file is calibrated by the curve that the state has for it."""
        referenced = set(self.referenced_keys)
        keys = [key for key in self.bank.slots if key not in referenced and key in stored.slots]
        self.bank.load(self.bank.find(keys), stored.dump(stored.find(keys)), stored.layout)

    def _site_codes(self, names: Iterable[str]) -> Integers:
        return np.array([self._sites.setdefault(name, len(self._sites)) for name in names], np.int64)

    def _pieces(self) -> Iterator[Rows]:
        """The sorted rows, cut between keys. A key that is too long for that is cut between periods."""
        waiting: list[Rows] = []
        for rows in self._sorter:
            rows = join_rows([*waiting, rows])
            cut = _start_of_last(rows["slot"])
            if not cut and rows.nbytes > spool.RUN_BYTES:
                cut = _start_of_last(self._inseparable(rows))
            if cut:
                yield rows[:cut]
            waiting = [rows[cut:]]
        yield from waiting

    def _inseparable(self, rows: Rows) -> NDArray[np.generic]:
        """A number for each row, shared by the rows that one mean or one reference is about."""
        if self._periods and self._periods.length >= self._reference_period:
            return self._periods.number(rows["time"])
        return rows["time"] // self._reference_period if self._reference_period else rows["row"]

    def _filter(self, rows: Rows, smoother: Smoother) -> Stretch:
        """Run the ordinary filter, which finds the faults and learns the scales that the smoother uses."""
        columns = {name: np.ascontiguousarray(rows[name]) for name in rows.dtype.names or () if name != "row"}
        slots, site = columns.pop("slot"), columns.pop("site", None)
        readings = Readings(CodedKeys(self.bank.keys, slots), **columns)  # type: ignore[arg-type]
        readings.sites = None if site is None else CodedKeys(list(self._sites), site)
        events, began, ended = events_of(readings, slots, self.bank, self.join)
        if len(events) == len(readings):
            return smoother.lives.review(events, events.step(self.bank), self._groups(events))

        # The filter meets a joined reference at the end of its period, as it does live. For the smoother
        # it stands at the middle one of its readings, which is the time that it tells of.
        places, joined = slots + 1j * readings.time, slice(len(readings), None)
        first, after = (
            places.searchsorted(events.slots[joined] + 1j * time[joined]) for time in (began, ended)
        )
        middle = np.clip((first + after) // 2, first, np.maximum(after - 1, first))
        live = np.argsort(np.r_[np.arange(len(readings)), after - 0.5], kind="stable")
        filtered = events.take(live).step(self.bank)
        order = np.argsort(np.r_[np.arange(len(readings)), middle - 0.5], kind="stable")
        events = replace(events, time=np.r_[readings.time, readings.time[middle]]).take(order)
        filtered = replace(filtered.take(np.argsort(live)[order]), records=filtered.records)
        return smoother.lives.review(events, filtered, self._groups(events))

    def _groups(self, events: Events) -> Groups:
        members = np.flatnonzero(~events.joined)
        if self._periods is None:
            return Groups(len(events), members, np.arange(len(members)), np.ones(len(members)))
        slots, time = events.slots[members], events.time[members]
        begins = _differs(slots) | _differs(self._periods.number(time))
        # The model's noise is that of one reference, however many readings that is over.
        fresh = begins | _differs(time // self._reference_period if self._reference_period else time)
        starts = np.flatnonzero(begins)
        return Groups(len(events), members, starts, np.add.reduceat(fresh.astype(np.float64), starts))


def _labels(stretch: Stretch, periods: Periods) -> dict[str, NDArray[Any]]:
    """What each mean is published under. It has a y only if each of its readings has."""
    events, groups = stretch.events, stretch.groups
    time = periods.start(periods.number(events.time[groups.last]))
    return {
        "time": time,
        "slot": events.slots[groups.last],
        "y": groups.mean(events.y),
        "readings": groups.sizes,
    }


def _differs(column: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each value differs from the one before it."""
    return np.concatenate([[True], column[1:] != column[:-1]])


def _start_of_last(column: NDArray[Any]) -> int:
    """Where the last run of equal values begins."""
    return int(np.flatnonzero(_differs(column))[-1])
