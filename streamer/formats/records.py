"""From the cells of records to readings and rejects: the one set of rules for messages and files."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.errors import ConfigurationError
from streamer.formats.cells import (
    Cells,
    NumberReader,
    Unusable,
    checked_name,
    coded,
    is_absent,
    is_absent_column,
    join_key,
    names_of,
)
from streamer.formats.columns import SKIPPED, Decoded, Floats, Readings, TargetColumns
from streamer.formats.kept import kept_column
from streamer.formats.layout import Layout, Target
from streamer.formats.quantities import Demand, Quantities
from streamer.formats.spellings import DateOrder
from streamer.formats.table import Flags, Table, Verdicts
from streamer.formats.times import TimeReader, Unsettled
from streamer.model.keys import CodedKeys
from streamer.model.results import KINDS
from streamer.model.spec import MAGNITUDE_LIMIT, MAX_TERMS
from streamer.settings.input import Wanted, elements

_VOTERS = 2000
_SUMMARY_WORDS = {"total", "grand total", "subtotal", "sum", "average", "mean"}

Names = tuple[Sequence[str], dict[int, Unusable]]
"""A name for each record, and for each that has an unusable one, the cause."""


class RecordReader:
    def __init__(self, layout: Layout, order: DateOrder | None = None) -> None:
        options = layout.options
        self.layout = layout
        self._numbers = NumberReader(layout.section, options.decimal, options.missing)
        self._times = TimeReader(layout, order)

    def read(
        self,
        table: Table,
        message_keys: Callable[[], Names] | None = None,
        message_times: Callable[[], Floats] | None = None,
    ) -> Decoded:
        """The two functions give each record's fallback for a key and a time that it lacks."""
        verdicts = Verdicts(table)
        return verdicts.decoded(self.every_row(verdicts, message_keys, message_times), self.layout.lists)

    def every_row(
        self,
        verdicts: Verdicts,
        message_keys: Callable[[], Names] | None = None,
        message_times: Callable[[], Floats] | None = None,
    ) -> Readings:
        """A reading for each row of the table. Those that the verdicts leave out mean nothing."""
        layout, table = self.layout, verdicts.table
        if layout.options.where:
            verdicts.skip(~self._selected(table, layout.options.where))
        quantities = self.quantities(table)
        targets = self._targets(verdicts, quantities)
        keys = self._keys(verdicts, message_keys)
        time = self._time(verdicts, None if layout.references else message_times)
        if layout.totals:
            for row in verdicts.open_rows(np.isnan(time)):
                if keys[row].lower().rstrip("s:") in _SUMMARY_WORDS:
                    verdicts.reject(row, "bad_row", f"{keys[row]!r} with no time is a summary, not a reading")
        if "" in targets:
            readings = Readings(keys, time, targets[""].x, targets[""].y, y_std=targets[""].y_std)
        else:
            readings = Readings(keys, time, np.empty((len(table), 0)), np.full(len(table), np.nan))
            readings.targets = targets
        if layout.site:
            readings.sites = self._names(verdicts, layout.site)
        if layout.end:
            readings.end = self._end(verdicts, time)
        if layout.options.kind:
            readings.kind = self._kinds(verdicts, layout.options.kind, targets)
        if layout.keep:
            readings.kept = {name: self._kept(verdicts, quantities, name) for name in layout.keep}
        return readings

    def quantities(self, table: Table) -> Quantities:
        return Quantities(table, self.layout, self._numbers)

    def list_lengths(self, table: Table) -> dict[str, int] | None:
        """Of the features that most records give as lists; None if no record has all of a target's."""
        layout, options = self.layout, self.layout.options
        rows = self._selected(table, options.where).nonzero()[0].tolist()
        votes: defaultdict[str, Counter[int]] = defaultdict(Counter)
        settled = False
        for target in layout.targets:
            features = [name for name in target.features if name not in options.derived]
            shapes = ([self._length(table.cell(name, row)) for name in features] for row in rows)
            # Columns of numbers hold no lists, so one voter is enough.
            voters = _VOTERS if any(isinstance(table.columns[name], list) for name in features) else 1
            for lengths in islice((shape for shape in shapes if min(shape, default=0) >= 0), voters):
                settled = True
                for name, length in zip(features, lengths, strict=True):
                    votes[name][length] += 1
        # A tie goes to plain numbers.
        winners = {name: max(sorted(counts), key=counts.__getitem__) for name, counts in votes.items()}
        return {name: length for name, length in winners.items() if length} if settled else None

    def _length(self, cell: object) -> int:
        """0 for a number, and -1 for what no model could take."""
        with suppress(Unusable):
            if not isinstance(cell, list):
                return 0 if math.isfinite(self._numbers.cell(cell)) else -1
            if 0 < len(cell) < MAX_TERMS and all(map(math.isfinite, map(self._numbers.cell, cell))):
                return len(cell)
        return -1

    def _selected(self, table: Table, where: Mapping[str, tuple[Wanted, ...]]) -> Flags:
        selected = np.ones(len(table), np.bool_)
        for name, values in where.items():
            selected &= reduce(np.logical_or, (self.matches(table.columns[name], each) for each in values))
        return selected

    def matches(self, cells: Cells, wanted: Wanted) -> Flags:
        if not isinstance(wanted, str | bool):
            return np.asarray(self._numbers.column(cells) == wanted)
        labels = coded(names_of(cells)[0])
        names = labels.names
        if isinstance(wanted, bool):
            names, wanted = list(map(str.lower, names)), str(wanted).lower()
        return np.fromiter(map(wanted.strip().__eq__, names), np.bool_).take(labels.codes)

    def _targets(self, verdicts: Verdicts, quantities: Quantities) -> dict[str, TargetColumns]:
        """A fault spoils a record for its own target. The record is left out if no target can use it."""
        spoiled: list[tuple[Demand, Flags]] = []
        targets = {
            each.name: self._target(verdicts, quantities, each, spoiled) for each in self.layout.targets
        }
        useless = reduce(np.logical_and, (columns.fault != 0 for columns in targets.values()))
        for demand, flags in spoiled:
            # A reading's faults show in its prediction. A reference has none, so each of its faults is told.
            rows = verdicts.open_rows(flags if self.layout.references else flags & useless)
            for row, cause in zip(rows, quantities.explain(demand, rows), strict=True):
                verdicts.reject(row, *cause)
            verdicts.open[rows] = ~useless[rows]
        verdicts.skip(useless)
        return targets

    def _target(
        self, verdicts: Verdicts, quantities: Quantities, target: Target, spoiled: list[tuple[Demand, Flags]]
    ) -> TargetColumns:
        """Adds to `spoiled` each demand that is the first to be unmet in some rows."""
        count, std = len(verdicts.table), target.truth_std
        features = [each for name in target.features for each in elements(name, self.layout.lists)]
        x = np.empty((count, len(features)))
        for position, name in enumerate(features):
            x[:, position] = quantities.values(name)
        y = quantities.values(target.truth) if target.truth else np.full(count, np.nan)
        y_std = (
            None if std is None else quantities.values(std) if isinstance(std, str) else np.full(count, std)
        )
        fault = np.zeros(count, np.uint8)
        if target.where:
            fault[~self._selected(verdicts.table, target.where)] = SKIPPED
        if self.layout.references:
            fault[np.isnan(y)] = SKIPPED

        def require(demand: Demand, applies: Flags | bool = True) -> None:
            if (unmet := quantities.unmet(demand)).any() and (unmet := unmet & applies & (fault == 0)).any():
                fault[unmet] = quantities.faults(demand, unmet)
                spoiled.append((demand, unmet))

        if target.truth:
            require(Demand(target.truth, MAGNITUDE_LIMIT))
        for name in features:
            require(Demand(name, target.feature_limit, required=True))
        if isinstance(std, str) and y_std is not None:
            require(Demand(std, MAGNITUDE_LIMIT, signed=False), ~np.isnan(y))
            y_std = np.where(np.isnan(y), np.nan, y_std)
        return TargetColumns(x, y, y_std, fault)

    def _kinds(self, verdicts: Verdicts, name: str, targets: dict[str, TargetColumns]) -> NDArray[np.uint8]:
        """The field matters only in a record that has a true value."""
        names, causes = names_of(verdicts.table.columns[name])
        labels = coded(names)
        spellings = ["" if is_absent(label) else label.lower() for label in labels.names]
        kinds = np.array([KINDS.index(each) if each in KINDS else -1 for each in spellings], int)[
            labels.codes
        ]
        kinds[list(causes)] = -1
        has_truth = reduce(np.logical_or, (~np.isnan(columns.y) for columns in targets.values()))
        for row in verdicts.open_rows((kinds < 0) & has_truth):
            verdicts.reject_cells(row, "bad_kind", [name], f"is not one of {', '.join(KINDS[1:])}")
        return np.where(has_truth, kinds.clip(0), 0).astype(np.uint8)

    def _kept(self, verdicts: Verdicts, quantities: Quantities, name: str) -> Floats | list[Any]:
        if name in self.layout.options.derived:
            return quantities.values(name)
        return kept_column(verdicts, name, self.layout.options.decimal)

    def _names(self, verdicts: Verdicts, name: str) -> Sequence[str]:
        names, causes = names_of(verdicts.table.columns[name])
        for row, cause in causes.items():
            verdicts.reject_cells(row, "bad_key", [name], cause)
        return names

    def _keys(self, verdicts: Verdicts, message_keys: Callable[[], Names] | None) -> Sequence[str]:
        layout = self.layout
        parts = [self._names(verdicts, name) for name in layout.key]
        if layout.key_required:
            for name, part in zip(layout.key, parts, strict=True):
                for row in _empty_rows(part):
                    verdicts.reject(row, "no_key", f"{name} is missing")
            return parts[0] if len(parts) == 1 else self._joined_keys(verdicts, parts)
        if parts and not _empty_rows(parts[0]):
            return parts[0]
        if message_keys is None:
            fallback = layout.default_key or "default"
            if all(map(is_absent_column, parts)):
                return CodedKeys([fallback], np.zeros(len(verdicts.table), np.int8))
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

    def _joined_keys(self, verdicts: Verdicts, parts: list[Sequence[str]]) -> Sequence[str]:
        rows = list(zip(*parts, strict=True))
        joined, causes = {}, {}
        for distinct in set(rows):
            try:
                joined[distinct] = checked_name(join_key(distinct))
            except Unusable as cause:
                joined[distinct], causes[distinct] = "", cause
        keys = list(map(joined.__getitem__, rows))
        for row in _empty_rows(keys):
            verdicts.reject_cells(row, "bad_key", self.layout.key, causes[rows[row]])
        return keys

    def _moments(self, verdicts: Verdicts, names: tuple[str, ...]) -> Floats:
        table = verdicts.table
        time = self._times.column([table.columns[name] for name in names])
        for row in verdicts.open_rows(np.isinf(time)):
            try:
                time[row] = self._times.record(tuple(table.cell(name, row) for name in names))
            except Unusable as cause:
                verdicts.reject_cells(row, "bad_time", names, cause)
                if isinstance(cause, Unsettled) and self.layout.whole_file:
                    raise ConfigurationError(
                        f"line {table.origins[row]}: {verdicts.rejects[-1].detail}"
                    ) from None
        return time

    def _time(self, verdicts: Verdicts, message_times: Callable[[], Floats] | None) -> Floats:
        names = self.layout.options.time
        time = self._moments(verdicts, names)
        absent = np.isnan(time)
        if message_times and (absent & verdicts.open).any():
            time = np.where(absent, message_times(), time)
            absent = np.isnan(time)
        if self.layout.time_required:
            for row in verdicts.open_rows(absent):
                verdicts.reject(row, "no_time", f"{names[0]} is missing, and the reference join needs it")
        return time

    def _end(self, verdicts: Verdicts, time: Floats) -> Floats:
        end = self._moments(verdicts, self.layout.end)
        for row in verdicts.open_rows(end <= time):
            verdicts.reject_cells(row, "bad_time", self.layout.end, "is not after the record's time")
        for row in verdicts.open_rows(end > time + self.layout.longest):
            cause = "ends a period longer than readings are held for; set reference.period to the longest"
            verdicts.reject_cells(row, "bad_time", self.layout.end, cause)
        return end


def _empty_rows(names: Sequence[str]) -> list[int]:
    if all(names.names if isinstance(names, CodedKeys) else names):
        return []
    return [row for row, name in enumerate(names) if not name]
