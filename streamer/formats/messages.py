"""JSON messages to tables."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from operator import iadd
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.formats.cells import Cells, is_absent_column, longest, show
from streamer.formats.columns import Reject, as_list
from streamer.formats.layout import MAX_MESSAGE_BYTES, MAX_NESTING, MAX_RECORDS, Layout
from streamer.formats.paths import SCALAR, Selection, either, is_object
from streamer.formats.table import Table
from streamer.model.keys import CodedKeys

if TYPE_CHECKING:
    from streamer.formats.shapes import ShapeReader

# Below these, loading the compiled reader and calling it cost more than they save.
_BYTES_BEFORE_SHAPES = 2_000_000
_SMALLEST_SHAPED_BATCH = 10_000

_NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError)
_STRING_OR_NON_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|-?Infinity|NaN', re.DOTALL)


class JsonParser:
    """Finds the records in messages, and the layout's fields in the records."""

    def __init__(self, layout: Layout, max_bytes: int = MAX_MESSAGE_BYTES) -> None:
        self._max_bytes = max_bytes
        self._max_records = max_bytes if layout.whole_file else MAX_RECORDS
        self._records = layout.options.records
        self._fields = self._outer = Selection(layout.fields)
        if self._records:
            array = list[self._fields.type] | self._fields.object_type | SCALAR  # type: ignore[name-defined]
            self._outer = Selection([*layout.fields, self._records], {self._records: array})
        message = list[self._outer.type] | self._outer.object_type  # type: ignore[name-defined]
        self._decode = msgspec.json.Decoder(message).decode
        self._decode_leniently = msgspec.json.Decoder(message | SCALAR, float_hook=float).decode
        self._layout = layout
        self._bytes_seen = 0

    def table(self, values: Sequence[bytes | None]) -> Table:
        """Origins are positions in `values`: a range if each message is exactly one record."""
        estimated_size = len(values) * len(values[-1] or b"") if values else 0
        self._bytes_seen += estimated_size
        if self._bytes_seen < _BYTES_BEFORE_SHAPES or estimated_size < _SMALLEST_SHAPED_BATCH:
            return self._general_table(values)
        # A path that selects by a member's value can lead elsewhere in a message of the same shape.
        if any("=" in name for name in (*self._layout.fields, self._records or "")):
            return self._general_table(values)
        return self._table_of_envelopes(values) if self._records else self._shapes.table(values)

    @cached_property
    def _shapes(self) -> "ShapeReader":
        """It reads records, or arrays of them, with no envelope."""
        from streamer.formats.shapes import ShapeReader  # loads Numba

        bare = replace(self._layout, options=self._layout.options.model_copy(update={"records": None}))
        return ShapeReader(bare, JsonParser(bare, self._max_bytes)._general_table)

    @cached_property
    def _envelopes(self) -> tuple[Selection, Callable[[bytes], Any]]:
        """Parses messages but for their array of records, which it leaves as text."""
        path = self._records or ""
        selection = Selection([*self._layout.fields, path], {path: msgspec.Raw})
        return selection, msgspec.json.Decoder(selection.object_type).decode

    def _table_of_envelopes(self, values: Sequence[bytes | None]) -> Table:
        """If every message is an object with an array at `records`, the arrays are read by their shapes."""
        selection, decode = self._envelopes
        try:
            outer = selection.columns(list(map(decode, _within_limits(values, {}, self._max_bytes))))
        except _NOT_JSON:
            return self._general_table(values)
        arrays = [
            bytes(each) if type(each) is msgspec.Raw else b"" for each in outer.pop(self._records or "")
        ]
        table = self._shapes.table(arrays) if all(each.startswith(b"[") for each in arrays) else None
        if table is None or any(reject.reason == "bad_json" for reject in table.rejects):
            return self._general_table(values)
        for name, cells in outer.items():
            if cells.count(None) < len(cells):
                table.columns[name] = _inherited(table.columns[name], cells, table.origin_array())
        return table

    def _general_table(self, values: Sequence[bytes | None]) -> Table:
        rejects: dict[int, Reject] = {}
        return self.table_of(self._parse(_within_limits(values, rejects, self._max_bytes), rejects), rejects)

    def table_of(self, messages: list[Any], rejects: dict[int, Reject]) -> Table:
        """The same for messages that are decoded already. Those at the positions in `rejects` are ignored."""
        table = Table({}, range(len(messages)), schemaless=True)
        if rejects:
            table.origins = _without(list(table.origins), rejects)
            messages = _without(messages, rejects)
            table.rejects += rejects.values()
        columns = self._outer.columns_of_objects(messages)
        if columns is None:
            columns = self._outer.columns(_spread(table, messages, self._max_records)[0])
        if self._records:
            # A message with nothing at the path is itself the record.
            arrays: list[Any] = [{} if array is None else array for array in columns.pop(self._records)]
            records, parents = _spread(table, arrays, self._max_records)
            inner = self._fields.columns(records)
            for name, outer in columns.items():
                inherited = outer.count(None) < len(outer)
                columns[name] = either(inner[name], _take(outer, parents)) if inherited else inner[name]
        table.columns = dict[str, Cells](columns)
        return table

    def _parse(self, values: Sequence[bytes], rejects: dict[int, Reject]) -> list[Any]:
        messages: list[Any] = []
        remaining = map(self._decode, values)
        while True:
            try:
                # `extend` keeps what it took before an error, and `remaining` goes on after it.
                messages.extend(remaining)
                return messages
            except _NOT_JSON as error:
                position = len(messages)
                try:
                    message = self._parse_again(values[position], error)
                    if not is_object(message) and type(message) is not list:
                        rejects[position] = Reject(position, "not_a_record", _not_an_object(message))
                except _NOT_JSON as again:
                    message = None
                    cause = again if isinstance(error, msgspec.ValidationError) else error
                    detail = "it is not UTF-8" if isinstance(cause, UnicodeDecodeError) else str(cause)
                    # A traceback that leads back to this frame would hold the batch until a collection.
                    error.__traceback__ = again.__traceback__ = None
                    rejects[position] = Reject(position, "bad_json", detail)
                messages.append(message)

    def _parse_again(self, value: bytes, error: Exception) -> Any:
        """Read NaN, Infinity and 1e999 as infinite, so that each spoils only the record that uses it."""
        if b"NaN" in value or b"Infinity" in value:
            value = _STRING_OR_NON_FINITE.sub(lambda found: found[1] or b" 1e999 ", value)
        elif not isinstance(error, msgspec.ValidationError):
            raise error
        return self._decode_leniently(value)


def _within_limits(values: Sequence[Any], rejects: dict[int, Reject], max_bytes: int) -> Sequence[bytes]:
    """The values, with a stand-in for each that must not be parsed."""
    try:
        size = longest(values)
    except TypeError:
        for position in [position for position, value in enumerate(values) if value is None]:
            rejects[position] = Reject(position, "null_value", "the message has no value")
        return _within_limits(_blanked(values, rejects), rejects, max_bytes)
    if size <= 2 * MAX_NESTING:
        return values
    sizes = np.fromiter(map(len, values), np.int64, len(values))
    if size > max_bytes:
        for position in (sizes > max_bytes).nonzero()[0].tolist():
            rejects[position] = Reject(position, "too_large", f"it is over {max_bytes:,} bytes long")
        return _within_limits(_blanked(values, rejects), rejects, max_bytes)
    from streamer.formats.nesting import too_deep  # loads Numba, which `send` seldom needs

    deep = too_deep(list(values), sizes)
    for position in deep:
        rejects[position] = Reject(position, "too_deep", f"it nests more than {MAX_NESTING} levels deep")
    return _blanked(values, rejects) if deep else values


def _blanked(values: Sequence[Any], positions: dict[int, Reject]) -> list[bytes]:
    blanked = list(values)
    for position in positions:
        blanked[position] = b"{}"
    return blanked


def _without(items: list[Any], positions: dict[int, Reject]) -> list[Any]:
    kept, start = [], 0
    for position in sorted(positions):
        kept += items[start:position]
        start = position + 1
    return kept + items[start:]


def _take(items: Sequence[Any], positions: Sequence[int]) -> list[Any]:
    return list(map(items.__getitem__, positions))


def _spread(table: Table, values: list[Any], max_records: int) -> tuple[list[Any], list[int]]:
    """Make a row of each element of the arrays among `values`, and reject whatever is no object.

    Returns the objects, and for each the row that it came from.
    """
    arrays = [value if type(value) is list else [value] for value in values]
    counts = np.fromiter(map(len, arrays), np.int64, len(arrays))
    origins = np.array(table.origins, np.int64)
    table.skipped += int((counts == 0).sum())
    for origin in (np.bincount(origins, counts) > max_records).nonzero()[0].tolist():
        table.rejects.append(Reject(origin, "too_large", f"it holds more than {max_records:,} records"))
        for row in range(*np.searchsorted(origins, [origin, origin + 1])):
            arrays[row], counts[row] = [], 0
    records: list[Any] = reduce(iadd, arrays, [])
    parents = np.repeat(np.arange(len(arrays)), counts)
    origins = origins[parents]
    in_array = np.array([type(value) is list for value in values], np.bool_)
    if table.elements is not None:
        in_array |= table.elements >= 0
    elements = np.where(in_array[parents], np.arange(len(origins)) - np.searchsorted(origins, origins), -1)
    table.origins, table.elements = origins.tolist(), elements
    if not all(kind is dict or issubclass(kind, msgspec.Struct) for kind in set(map(type, records))):
        kept = np.fromiter(map(is_object, records), np.bool_, len(records))
        for row in (~kept).nonzero()[0].tolist():
            table.rejects.append(table.reject(row, "not_a_record", _not_an_object(records[row])))
        records, parents = _take(records, kept.nonzero()[0].tolist()), parents[kept]
        table.origins, table.elements = origins[kept].tolist(), elements[kept]
    return records, parents.tolist()


def _inherited(own: Cells, of_messages: list[Any], messages: NDArray[np.int64]) -> Cells:
    """Each record's cell, or its message's where it has none."""
    if is_absent_column(own) and set(map(type, of_messages)) == {str}:
        return CodedKeys(of_messages, messages)
    return either(as_list(own), _take(of_messages, messages.tolist()))


def _not_an_object(value: object) -> str:
    return f"{'null' if value is None else show(value)} is not an object"
