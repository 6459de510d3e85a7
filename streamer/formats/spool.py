"""Keeping and sorting more rows than fit in memory, in temporary files."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item")
Rows = NDArray[np.void]
"""A structured array."""

RUN_BYTES = 8 << 20
"""How much a `Sorter` sorts at once."""
_BLOCKS_A_RUN = 256


class Spool(Sequence[Item]):
    """A list whose items wait in a temporary file. The file has no name, and goes with the spool."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets: list[int] = []

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> Item:  # type: ignore[override]
        self._file.seek(self._offsets[index])
        item: Item = pickle.load(self._file)
        return item

    def __iter__(self) -> Iterator[Item]:
        return (self[index] for index in range(len(self)))

    def append(self, item: Item) -> None:
        self._offsets.append(self._file.seek(0, 2))
        pickle.dump(item, self._file, protocol=5)


class Sorter:
    """An external merge sort: add rows, then iterate once over sorted stretches of them.

    No two rows may be equal in all the fields that they are sorted by. NaN sorts last.
    """

    def __init__(self, *by: str) -> None:
        self._by = by
        self._waiting: list[Rows] = []
        self._waiting_bytes = 0
        self._blocks: Spool[Rows] = Spool()
        self._heads: list[Rows] = []
        """The first row of each block."""

    def add(self, rows: Rows) -> None:
        self._waiting.append(rows)
        self._waiting_bytes += rows.nbytes
        if self._waiting_bytes >= RUN_BYTES:
            self._spill()

    def __iter__(self) -> Iterator[Rows]:
        if not self._blocks:
            if self._waiting_bytes:
                yield self._take_run()
            return
        if self._waiting_bytes:
            self._spill()
        # Blocks are read in the order of their heads, so all that comes before the latest head is in hand.
        queue = self._order(join_rows(self._heads)).tolist()
        rest = self._heads[0][:0]
        for start in range(0, len(queue), _BLOCKS_A_RUN):
            blocks = [self._blocks[index] for index in queue[start : start + _BLOCKS_A_RUN]]
            rows = join_rows([rest, *blocks])
            order = self._order(rows)
            settled = int(np.argmax(order == len(rows) - len(blocks[-1]))) + 1
            rest = rows.take(order[settled:])
            yield rows.take(order[:settled])
        self._blocks = Spool()  # This frees the disk.
        if len(rest):
            yield rest

    def _spill(self) -> None:
        run = self._take_run()
        size = -(-len(run) // _BLOCKS_A_RUN)
        self._heads.append(run[::size].copy())
        for start in range(0, len(run), size):
            self._blocks.append(run[start : start + size])

    def _take_run(self) -> Rows:
        rows = join_rows(self._waiting)
        self._waiting, self._waiting_bytes = [], 0
        return rows.take(self._order(rows))

    def _order(self, rows: Rows) -> NDArray[np.intp]:
        return np.lexsort([np.ascontiguousarray(rows[name]) for name in reversed(self._by)])


def join_rows(parts: Sequence[Rows]) -> Rows:
    """`np.concatenate`, which would otherwise copy structured rows one field at a time."""
    opaque = np.dtype((np.void, parts[0].itemsize))
    return np.concatenate([part.view(opaque) for part in parts]).view(parts[0].dtype)


def rows_from(**columns: NDArray[np.generic]) -> Rows:
    """A structured array with these columns as its fields."""
    fields = [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
    rows = np.empty(len(next(iter(columns.values()))), fields)
    for name, column in columns.items():
        rows[name] = column
    return rows
