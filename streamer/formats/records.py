"""From the cells of records to readings and rejects: the one set of rules for messages and files."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from itertools import compress, islice
from operator import iadd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.formats.cells import (
    Cells,
    Floats,
    NumberReader,
    Unusable,
    checked_name,
    join_key,
    names_of,
    show,
)
from streamer.formats.columns import Decoded, Readings, Reject
from streamer.formats.layout import Layout
from streamer.formats.spellings import DateOrder
from streamer.formats.times import TimeReader
from streamer.model.spec import MAX_TERMS
from streamer.settings.input import elements

QUOTED_REJECTS = 16
_VOTERS = 2000

_SUMMARY_WORDS = {"total", "grand total", "subtotal", "sum", "average", "mean"}

Flags = NDArray[np.bool_]
Names = tuple[list[str], dict[int, Unusable]]


@dataclass(slots=True)
class Table:
    """Records, as far as their format's reader takes them."""

    columns: dict[str, Cells]
    """The cells of each of the layout's fields."""
    origins: Sequence[int]
    """Of each record, as in `Reject`."""
    elements: NDArray[np.int64] | None = None
    """Of each record, as in `Reject`; negative where its message holds no array."""
    rejects: list[Reject] = field(default_factory=list)
    """What gave no record at all."""
    originals: dict[int, bytes] = field(default_factory=dict)
    """The lines of a file that gave no record."""
    skipped: int = 0
    unterminated: bool = False
    schemaless: bool = False
    """No header vouches for the fields."""

    def __len__(self) -> int:
        return len(self.origins)

    def cell(self, name: str, row: int) -> Any:
        cell = self.columns[name][row]
        if isinstance(cell, float):
            return None if math.isnan(cell) else float(cell)
        return cell

    def place(self, row: int) -> tuple[int, int | None]:
        element = -1 if self.elements is None else int(self.elements[row])
        return self.origins[row], None if element < 0 else element

    def numbered(self, numbers: Sequence[int]) -> "Table":
        """With these in place of positions in a batch as origins."""
        whole = isinstance(self.origins, range)
        self.origins = numbers if whole else [numbers[position] for position in self.origins]
        self.rejects = [reject._replace(origin=numbers[reject.origin]) for reject in self.rejects]
        return self

    def reject(self, row: int, reason: str, detail: str) -> Reject:
        origin, element = self.place(row)
        return Reject(origin, reason, detail, element)


class _Verdicts:
    """Which rows are left out, each for the first cause found."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.skipped: set[int] = set()
        self.rejected: dict[int, tuple[str, str]] = {}

    def skip(self, flags: Flags) -> None:
        self.skipped.update(self.open_rows(flags))

    def open_rows(self, flags: Flags) -> list[int]:
        return list(filter(self.is_open, flags.nonzero()[0].tolist()))

    def needs(self, flags: Flags) -> bool:
        """Whether any of these rows is still in."""
        rows = flags.nonzero()[0]
        return len(rows) > len(self.skipped) + len(self.rejected) or any(map(self.is_open, rows.tolist()))

    def is_open(self, row: int) -> bool:
        return row not in self.skipped and row not in self.rejected

    def reject(self, row: int, reason: str, detail: str) -> None:
        if self.is_open(row):
            self.rejected[row] = reason, detail

    def reject_cells(self, row: int, reason: str, names: Sequence[str], cause: object) -> None:
        cells = " and ".join(show(self.table.cell(name, row)) for name in names)
        self.reject(row, reason, f"{' and '.join(names)} is {cells}, which {cause}")

    def decoded(self, readings: Readings, lists: Mapping[str, int] | None) -> Decoded:
        table = self.table
        if self.skipped or self.rejected:
            kept = np.ones(len(table), np.bool_)
            kept[[*self.skipped, *self.rejected]] = False
            readings = readings.take(kept.nonzero()[0])
        rejects = table.rejects + [table.reject(row, *cause) for row, cause in self.rejected.items()]
        rejects.sort(key=lambda reject: (reject.origin, reject.element or 0))
        for position in range(QUOTED_REJECTS, len(rejects)):
            if rejects[position - QUOTED_REJECTS].origin == rejects[position].origin:
                rejects[position] = rejects[position]._replace(quoted=False)
        return Decoded(readings, rejects, table.skipped + len(self.skipped), table.unterminated, lists)


class RecordReader:
    def __init__(self, layout: Layout, order: DateOrder | None = None) -> None:
        options = layout.options
        self._layout = layout
        self._numbers = NumberReader(layout.section, options.decimal, options.missing)
        self._missing_codes = [code for code in options.missing if not isinstance(code, str)]
        self._times = TimeReader(layout.section, options, order)
        self._features = [each for name in layout.features for each in elements(name, layout.lists)]
        self._ranges = {
            each: bounds for name, bounds in options.ranges.items() for each in elements(name, layout.lists)
        }

    def read(
        self,
        table: Table,
        message_keys: Callable[[], Names] | None = None,
        message_times: Callable[[], Floats] | None = None,
    ) -> Decoded:
        """The two functions give each record's fallback for a key and a time that it lacks."""
        layout, verdicts = self._layout, _Verdicts(table)
        for name, wanted in layout.options.where.items():
            verdicts.skip(~self._matches(table.columns[name], wanted))
        y = self._quantity(verdicts, layout.options.target, layout.target_limit, required=False)
        if layout.references:
            verdicts.skip(np.isnan(y))
        for name, length in (layout.lists or {}).items():
            self._spread_list(verdicts, name, length)
        x = np.empty((len(table), len(self._features)))
        for position, name in enumerate(self._features):
            x[:, position] = self._quantity(verdicts, name, layout.feature_limit, required=True)
        keys = self._keys(verdicts, message_keys)
        time = self._time(verdicts, None if layout.references else message_times)
        if layout.totals:
            for row in verdicts.open_rows(np.isnan(time)):
                if keys[row].lower().rstrip("s:") in _SUMMARY_WORDS:
                    verdicts.reject(row, "bad_row", f"{keys[row]!r} with no time is a summary, not a reading")
        sites = self._names(verdicts, layout.site) if layout.site else None
        end = self._end(verdicts, time) if layout.end else None
        return verdicts.decoded(Readings(keys, time, x, y, sites, end), layout.lists)

    def list_lengths(self, table: Table) -> dict[str, int] | None:
        """Of the features that most records give as lists; None if no record has every feature."""
        features, wanted = self._layout.features, np.ones(len(table), np.bool_)
        for name, value in self._layout.options.where.items():
            wanted &= self._matches(table.columns[name], value)
        rows = compress(zip(*(table.columns[name] for name in features), strict=True), wanted)
        shapes = (tuple(map(self._length, row)) for row in rows)
        if not (votes := Counter(islice((shape for shape in shapes if min(shape) >= 0), _VOTERS))):
            return None
        # A tie goes to plain numbers.
        shape = max(sorted(votes), key=votes.__getitem__)
        return {name: length for name, length in zip(features, shape, strict=True) if length}

    def _length(self, cell: object) -> int:
        """0 for a number, and -1 for what no model could take."""
        with suppress(Unusable):
            if not isinstance(cell, list):
                return 0 if math.isfinite(self._numbers.cell(cell)) else -1
            if 0 < len(cell) < MAX_TERMS and all(map(math.isfinite, map(self._numbers.cell, cell))):
                return len(cell)
        return -1

    def _spread_list(self, verdicts: _Verdicts, name: str, length: int) -> None:
        """Give each element a column of its own."""
        cells = list(verdicts.table.columns[name])
        for row in [row for row, cell in enumerate(cells) if type(cell) is not list or len(cell) != length]:
            if (cell := verdicts.table.cell(name, row)) is None:
                verdicts.reject(row, "missing_feature", f"{name} is missing")
            else:
                found = f"a list of {len(cell)}" if type(cell) is list else show(cell)
                cause = f"this name's first readings had a list of {length}"
                verdicts.reject(row, "bad_number", f"{name} is {found}, but {cause}")
            cells[row] = [None] * length
        flat: list[Any] = reduce(iadd, cells, [])
        for position, element in enumerate(elements(name, self._layout.lists)):
            verdicts.table.columns[element] = flat[position::length]

    def _matches(self, cells: Cells, wanted: str | bool | float) -> Flags:
        if not isinstance(wanted, str | bool):
            return np.equal(self._numbers.column(cells), wanted)
        names, _ = names_of(cells)
        if isinstance(wanted, bool):
            names, wanted = list(map(str.lower, names)), str(wanted).lower()
        return np.fromiter(map(wanted.strip().__eq__, names), np.bool_, len(names))

    def _quantity(self, verdicts: _Verdicts, name: str, limit: float, required: bool) -> Floats:
        """NaN where the value is absent, a missing-value code, or outside its valid range."""
        values = self._numbers.column(verdicts.table.columns[name])
        for code in self._missing_codes:
            values = np.where(values == code, np.nan, values)
        measured = values
        if bounds := self._ranges.get(name):
            invalid = ((values < bounds[0]) | (values > bounds[1])) & np.isfinite(values)
            values = np.where(invalid, np.nan, values)
        size = np.abs(values)
        for row in verdicts.open_rows(~(size <= limit) if required else size > limit):
            self._reject_quantity(verdicts, row, name, measured[row], limit)
        return values

    def _reject_quantity(self, verdicts: _Verdicts, row: int, name: str, value: float, limit: float) -> None:
        cell = verdicts.table.cell(name, row)
        lowest, highest = self._ranges.get(name, (-math.inf, math.inf))
        if cell is None or (math.isnan(value) and cell == ""):
            verdicts.reject(row, "missing_feature", f"{name} is missing")
        elif math.isnan(value):
            verdicts.reject_cells(row, "missing_feature", [name], "stands for a missing value")
        elif math.isinf(value):
            try:
                self._numbers.cell(cell)
                verdicts.reject(row, "bad_number", f"{name} is not a finite number")
            except Unusable as cause:
                verdicts.reject_cells(row, "bad_number", [name], cause)
        elif not lowest <= value <= highest:
            verdicts.reject_cells(row, "out_of_range", [name], f"is outside [{lowest:g}, {highest:g}]")
        else:
            verdicts.reject_cells(row, "overflow", [name], f"would overflow the model (limit {limit:.0e})")

    def _names(self, verdicts: _Verdicts, name: str) -> list[str]:
        names, causes = names_of(verdicts.table.columns[name])
        for row, cause in causes.items():
            verdicts.reject_cells(row, "bad_key", [name], cause)
        return names

    def _keys(self, verdicts: _Verdicts, message_keys: Callable[[], Names] | None) -> list[str]:
        layout = self._layout
        parts = [self._names(verdicts, name) for name in layout.key]
        if layout.key_required:
            for name, part in zip(layout.key, parts, strict=True):
                for row in _empty_rows(part):
                    verdicts.reject(row, "no_key", f"{name} is missing")
            return parts[0] if len(parts) == 1 else self._joined_keys(verdicts, parts)
        if parts and all(parts[0]):
            return parts[0]
        if message_keys is None:
            fallback = layout.default_key or "default"
            return [name or other or fallback for name, other in zip(parts[0], parts[-1], strict=True)]
        keys, causes = message_keys()
        if parts:
            keys = [name or key or layout.default_key or "" for name, key in zip(parts[0], keys, strict=True)]
        cure = f"key the messages, or set {layout.section}.key to a field"
        for row in _empty_rows(keys):
            if row in causes:
                verdicts.reject(row, "bad_key", f"the message key {causes[row]}")
            else:
                verdicts.reject(row, "no_key", f"the message has no key; {cure}")
        return keys

    def _joined_keys(self, verdicts: _Verdicts, parts: list[list[str]]) -> list[str]:
        rows = list(zip(*parts, strict=True))
        joined, causes = {}, {}
        for distinct in set(rows):
            try:
                joined[distinct] = checked_name(join_key(distinct))
            except Unusable as cause:
                joined[distinct], causes[distinct] = "", cause
        keys = list(map(joined.__getitem__, rows))
        for row in _empty_rows(keys):
            verdicts.reject_cells(row, "bad_key", self._layout.key, causes[rows[row]])
        return keys

    def _moments(self, verdicts: _Verdicts, names: tuple[str, ...]) -> Floats:
        table = verdicts.table
        time = self._times.column([table.columns[name] for name in names])
        for row in verdicts.open_rows(np.isinf(time)):
            try:
                time[row] = self._times.record(tuple(table.cell(name, row) for name in names))
            except Unusable as cause:
                verdicts.reject_cells(row, "bad_time", names, cause)
        return time

    def _time(self, verdicts: _Verdicts, message_times: Callable[[], Floats] | None) -> Floats:
        names = self._layout.options.time
        time = self._moments(verdicts, names)
        absent = np.isnan(time)
        if message_times and verdicts.needs(absent):
            time = np.where(absent, message_times(), time)
            absent = np.isnan(time)
        if self._layout.time_required:
            for row in verdicts.open_rows(absent):
                verdicts.reject(row, "no_time", f"{names[0]} is missing, and the reference join needs it")
        return time

    def _end(self, verdicts: _Verdicts, time: Floats) -> Floats:
        end = self._moments(verdicts, self._layout.end)
        for row in verdicts.open_rows(end <= time):
            verdicts.reject_cells(row, "bad_time", self._layout.end, "is not after the record's time")
        for row in verdicts.open_rows(end > time + self._layout.longest):
            cause = "ends a period longer than readings are held for; set reference.period to the longest"
            verdicts.reject_cells(row, "bad_time", self._layout.end, cause)
        return end


def _empty_rows(names: list[str]) -> list[int]:
    return [] if all(names) else [row for row, name in enumerate(names) if not name]
