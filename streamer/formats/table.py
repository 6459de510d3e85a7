"""Records as cells, which every format's reader produces, and the verdicts that leave some of them out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.formats.cells import Cells, Instants, exact_numbers, show
from streamer.formats.columns import Decoded, Readings, Reject, Rows, as_list

QUOTED_REJECTS = 16

Flags = NDArray[np.bool_]


@dataclass(slots=True)
class Table:
    """Records, as far as their format's reader takes them."""

    columns: dict[str, Cells]
    """The cells of each of the layout's fields."""
    origins: Sequence[int] | NDArray[np.int64]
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
    untyped: bool = False
    """The format has only text, as CSV does, so a cell that spells a number is one."""

    def __len__(self) -> int:
        return len(self.origins)

    def cell(self, name: str, row: int) -> Any:
        cell = self.columns[name][row]
        if isinstance(cell, float):
            return None if math.isnan(cell) else float(cell)
        return cell

    def place(self, row: int) -> tuple[int, int | None]:
        element = -1 if self.elements is None else int(self.elements[row])
        return int(self.origins[row]), None if element < 0 else element

    def origin_array(self) -> NDArray[np.int64]:
        if isinstance(self.origins, range):
            return np.arange(self.origins.start, self.origins.stop)
        return np.asarray(self.origins, np.int64)

    def numbered(self, numbers: Sequence[int]) -> "Table":
        """With these in place of positions in a batch as origins."""
        whole = isinstance(self.origins, range)
        self.origins = numbers if whole else np.asarray(numbers, np.int64)[self.origin_array()]
        self.rejects = [reject._replace(origin=numbers[reject.origin]) for reject in self.rejects]
        return self

    def reject(self, row: int, reason: str, detail: str) -> Reject:
        origin, element = self.place(row)
        return Reject(origin, reason, detail, element)


def merged(tables: list[Table]) -> Table:
    """One table of all their records, in the order of the messages that they came from."""
    filled = [table for table in tables if len(table)] or tables[:1]
    origins = np.concatenate([table.origin_array() for table in filled])
    order = origins.argsort(kind="stable")
    elements = [np.full(len(table), -1) if table.elements is None else table.elements for table in filled]
    return Table(
        {name: _merged_cells([table.columns[name] for table in filled], order) for name in filled[0].columns},
        origins[order],
        np.concatenate(elements)[order],
        [reject for table in tables for reject in table.rejects],
        skipped=sum(table.skipped for table in tables),
        schemaless=True,
    )


def _merged_cells(parts: list[Any], order: Rows) -> Cells:
    if all(isinstance(part, Instants) and not part.local for part in parts):
        return Instants(np.concatenate([part.times for part in parts])[order], local=False)
    # A few records that were read another way should not cost the others their array.
    if any(isinstance(part, np.ndarray) for part in parts):
        arrays = [part if isinstance(part, np.ndarray) else exact_numbers(as_list(part)) for part in parts]
        if all(array is not None for array in arrays):
            return np.concatenate(arrays).take(order)  # type: ignore[arg-type]
    cells = np.fromiter(chain.from_iterable(map(as_list, parts)), object, len(order))
    return list(cells[order].tolist())


class Verdicts:
    """Which rows of a table are left out, each for the first cause found."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.open = np.ones(len(table), np.bool_)
        """The rows that are still in."""
        self.rejects: list[Reject] = []
        self._rejected_rows: list[int] = []
        self._skipped = np.zeros(len(table), np.bool_)

    def skip(self, flags: Flags) -> None:
        self._skipped |= flags & self.open
        self.open &= ~flags

    def open_rows(self, flags: Flags) -> list[int]:
        rows: list[int] = (flags & self.open).nonzero()[0].tolist()
        return rows

    def reject(self, row: int, reason: str, detail: str) -> None:
        if self.open[row]:
            self.open[row] = False
            self._rejected_rows.append(row)
            self.rejects.append(self.table.reject(row, reason, detail))

    def reject_cells(self, row: int, reason: str, names: Sequence[str], cause: object) -> None:
        cells = " and ".join(show(self.table.cell(name, row)) for name in names)
        self.reject(row, reason, f"{' and '.join(names)} is {cells}, which {cause}")

    def decoded(self, readings: Readings, lists: Mapping[str, int] | None) -> Decoded:
        """`readings` has a row for each of the table's."""
        table = self.table
        keys = (readings.keys[row] or None for row in self._rejected_rows)
        rejects = table.rejects + [
            each._replace(key=key) for each, key in zip(self.rejects, keys, strict=True)
        ]
        readings.origin = table.origin_array()
        skipped = readings.origin[self._skipped]
        if not self.open.all():
            readings = readings.take(self.open.nonzero()[0])
        rejects.sort(key=lambda reject: (reject.origin, reject.element or 0))
        for position in range(QUOTED_REJECTS, len(rejects)):
            if rejects[position - QUOTED_REJECTS].origin == rejects[position].origin:
                rejects[position] = rejects[position]._replace(quoted=False)
        return Decoded(readings, rejects, table.skipped + len(skipped), table.unterminated, lists, skipped)
