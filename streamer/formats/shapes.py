"""JSON messages that repeat a known shape, read without a Python object for each value.

A fleet's messages differ only in their values: `{"time":_,"x":_,"y":_}`. A shape is the text between the
values of one record that the general parser has accepted. Whatever matches it, with a plain value in each
gap, is valid JSON of the same structure. Which gap holds which field is found by asking the general parser,
so this module knows nothing of paths. A message that matches no shape is left to that parser.
"""

import re
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.formats.cells import Cells
from streamer.formats.columns import Floats
from streamer.formats.layout import MAX_RECORDS, Layout
from streamer.formats.scanner import Found, Shapes, gather_values, scan
from streamer.formats.table import Table, merged

_MAX_SHAPES = 8
_LESSONS_A_BATCH = 4
_MAX_SHAPE_BYTES = 16_384
_BATCHES_OF_REST = 50
"""After a batch in which most messages matched nothing, so that irregular input is not read twice."""
_NAME_OR_VALUE = re.compile(rb'"(?:[^"\\]|\\.)*+"\s*:|("(?:[^"\\]|\\.)*+"|-?\d[\d.eE+-]*+|null|true|false)')


class _Shape(NamedTuple):
    texts: tuple[bytes, ...]
    """What stands before each value, and after the last."""
    fields: tuple[int, ...]
    """For each value, the position of its field among the layout's, or -1."""


class ShapeReader:
    """Gives the same table as `parse`, the general parser, which it calls for what it cannot read."""

    def __init__(self, layout: Layout, parse: Callable[[Sequence[bytes | None]], Table]) -> None:
        self._fields, self._parse = layout.fields, parse
        self._exact = {*layout.labels, *layout.keep}
        """A float would not do for these, which may be long integers."""
        self._known: list[_Shape] = []
        self._shapes = _tabulated(self._known)
        self._rest = 0
        self._random = Random(0)

    def table(self, values: Sequence[bytes | None]) -> Table:
        if self._rest:
            self._rest -= 1
            return self._parse(values)
        try:
            joined = b"\0".join([*values, b""])  # type: ignore[list-item]
        except TypeError:
            joined = b"\0".join([*(value or b"" for value in values), b""])
        text = np.frombuffer(joined, np.uint8)
        found = self._scan_and_learn(text, values)
        if found is None or 2 * len(found.missed) > len(values):
            self._rest = _BATCHES_OF_REST
            return self._parse(values)
        columns = {
            name: self._column(name, text, numbers, starts)
            for name, numbers, starts in zip(self._fields, found.numbers, found.starts, strict=True)
        }
        table = Table(columns, range(len(values)), schemaless=True)
        if len(found.missed) or (found.elements >= 0).any():
            table.origins, table.elements = found.origins, found.elements
        if missed := found.missed.tolist():
            table = merged([table, self._parse([values[at] for at in missed]).numbered(missed)])
        return table

    def _scan_and_learn(self, text: NDArray[np.uint8], values: Sequence[bytes | None]) -> Found | None:
        """While more than one message in a hundred is missed, learn the shape of one and scan again."""
        found = scan(text, len(values), len(self._fields), self._shapes)
        for _ in range(_LESSONS_A_BATCH):
            if found is None or 100 * len(found.missed) <= len(values):
                break
            if len(self._known) == _MAX_SHAPES:
                if 2 * len(found.missed) <= len(values):
                    break
                self._known = []  # The input has changed.
            # A message taken at random most likely has the commonest shape that is still unknown.
            if self._learn(values[found.missed[self._random.randrange(len(found.missed))]]):
                found = scan(text, len(values), len(self._fields), self._shapes)
        return found

    def _column(
        self, name: str, text: NDArray[np.uint8], numbers: Floats, starts: NDArray[np.int64]
    ) -> Cells:
        if not np.isinf(numbers).any() and (name not in self._exact or np.isnan(numbers).all()):
            return numbers
        array = np.empty(len(text) + len(b",null") * len(starts), np.uint8)
        cells: list[Any] = msgspec.json.decode(array[: gather_values(text, numbers, starts, array)].data)
        return cells

    def _learn(self, message: bytes | None) -> bool:
        """Add the shapes of a message's records, and say whether any is new."""
        try:
            is_array = message is not None and message.lstrip().startswith(b"[")
            records: Any = msgspec.json.decode(
                message or b"", type=list[msgspec.Raw] if is_array else msgspec.Raw
            )
        except (ValueError, RecursionError):
            return False
        for record in map(bytes, records[:MAX_RECORDS] if is_array else [records]):
            if len(record) > _MAX_SHAPE_BYTES or not record.startswith(b"{"):
                return False
            texts = _texts_between_values(record)
            if all(texts != shape.texts for shape in self._known):
                shape = self._shape(texts)
                if shape:
                    self._known.append(shape)
                    self._shapes = _tabulated(self._known)
                return shape is not None
        return False

    def _shape(self, texts: tuple[bytes, ...]) -> _Shape | None:
        """Ask the general parser about a record whose values are their own positions."""
        gaps = range(len(texts) - 1)
        cells = self._cells(texts, [b"%d" % gap for gap in gaps])
        if cells is None or any(cell is not None and type(cell) is not int for cell in cells):
            return None
        fields = {cell: position for position, cell in enumerate(cells) if cell is not None}
        # Where one spelling of a path is null, the general parser tries another.
        rest = self._cells(texts, [b"null" if gap in fields else b"0" for gap in gaps])
        if len(fields) < len(cells) - cells.count(None) or rest != [None] * len(cells):
            return None
        return _Shape(texts, tuple(fields.get(gap, -1) for gap in gaps))

    def _cells(self, texts: tuple[bytes, ...], values: list[bytes]) -> list[Any] | None:
        # Within an array a record lies a level deeper, and must still be within the limit on nesting.
        table = self._parse([b"[%b]" % b"".join(map(bytes.__add__, texts, [*values, b""]))])
        return [table.cell(name, 0) for name in self._fields] if len(table) == 1 else None


def _texts_between_values(record: bytes) -> tuple[bytes, ...]:
    values = [token.span() for token in _NAME_OR_VALUE.finditer(record) if token[1]]
    starts, ends = [0, *(end for _, end in values)], [*(start for start, _ in values), len(record)]
    return tuple(record[start:end] for start, end in zip(starts, ends, strict=True))


def _tabulated(shapes: list[_Shape]) -> Shapes:
    texts = [text for shape in shapes for text in shape.texts]
    return Shapes(
        np.frombuffer(b"".join(texts), np.uint8),
        np.cumsum([0, *map(len, texts)]),
        np.array([field for shape in shapes for field in (*shape.fields, -1)], np.int64),
        np.cumsum([0, *(len(shape.texts) for shape in shapes)]),
    )
