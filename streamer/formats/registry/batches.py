"""Arrow batches of decoded messages as tables."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.formats.arrow import ArrowRecords
from streamer.formats.layout import MAX_RECORDS, Layout
from streamer.formats.messages import JsonParser
from streamer.formats.table import Table

_STEP = r"(?:^|\.)([^.\[]+)|\[(\d{1,6})\]"


class BatchReader:
    """Reads the batches of one schema: in columns where it can, and otherwise by way of JSON."""

    def __init__(self, schema: pa.Schema, layout: Layout) -> None:
        self._layout, self._json = layout, JsonParser(layout)
        # Timestamps are in UTC in both formats, though a library may leave the zone out.
        self._type = _replace_types(pa.struct(schema), _in_utc)
        self._flat: ArrowRecords | None = None

    def table(self, batch: pa.RecordBatch) -> Table:
        """Raises ValueError for text that is not UTF-8, or a time that is out of range."""
        batch.validate(full=True)
        messages = batch.to_struct_array().cast(self._type)
        if self._layout.options.records:
            table = self._of_arrays(messages, _follow(messages, self._layout.options.records))
        else:
            columns = {path: _follow(messages, path) for path in self._layout.fields}
            table = self._of_columns(columns, range(len(batch)))
        return self._as_json(messages) if table is None else table

    def _of_columns(self, columns: dict[str, Any], origins: Sequence[int]) -> Table | None:
        if not all(map(_is_plain, columns.values())):
            return None
        flat = pa.record_batch({path: _widened(each) for path, each in columns.items()})
        self._flat = self._flat or ArrowRecords(flat.schema, self._layout)
        table = self._flat.table(flat, origins)
        table.schemaless = True
        return table

    def _of_arrays(self, messages: pa.StructArray, arrays: pa.Array | None) -> Table | None:
        """The usual case of `input.records`, in which every message has an array of records."""
        if arrays is None or not pa.types.is_list(arrays.type) or arrays.null_count:
            return None
        records, counts = arrays.flatten(), arrays.value_lengths().to_numpy()
        if not pa.types.is_struct(records.type) or records.null_count or counts.max(initial=0) > MAX_RECORDS:
            return None
        parents = np.repeat(np.arange(len(counts)), counts)
        columns = {}
        for path in self._layout.fields:
            inner, outer = _follow(records, path), _follow(messages, path)
            if inner is None or outer is None or pa.null() not in (inner.type, outer.type):
                return None
            columns[path] = inner if outer.type == pa.null() else outer.take(parents)
        if (table := self._of_columns(columns, parents.tolist())) is not None:
            table.elements = np.arange(len(parents)) - parents.searchsorted(parents)
            table.skipped = int(np.count_nonzero(counts == 0))
        return table

    def _as_json(self, messages: pa.StructArray) -> Table:
        try:
            objects = _widened(messages).to_pylist(maps_as_pydicts="strict")
        except (KeyError, OverflowError) as error:
            raise ValueError(error) from None
        return self._json.table(list(map(msgspec.json.encode, objects)))


def _follow(column: pa.Array, path: str) -> pa.Array | None:
    """The values at a path of names and indices, or None if it is any other kind of path."""
    if not re.fullmatch(f"(?:{_STEP})+", path):
        return None
    for step in re.finditer(_STEP, path):
        name, index, kind = step[1], step[2], column.type
        if pa.types.is_map(kind):
            # A key may hold a dot, as "pm2.5" does, so all the rest of the path is taken for it.
            plain = name and pa.types.is_string(kind.key_type) and not pa.types.is_nested(kind.item_type)
            return pc.map_lookup(column, path[step.start(1) :], "last") if plain else None
        if name and pa.types.is_struct(kind) and kind.get_field_index(name) >= 0:
            column = pc.struct_field(column, name)
        elif index and pa.types.is_list(kind):
            short = pc.list_value_length(column).fill_null(0).to_numpy() <= int(index)
            column = column.values.take(
                pa.array(column.offsets.to_numpy()[:-1] + np.int64(index), mask=short)
            )
        else:
            return pa.nulls(len(column))
    return column


def _is_plain(column: pa.Array | None) -> bool:
    """Whether a column holds single values or lists of them."""
    if column is None:
        return False
    return not pa.types.is_nested(column.type.value_type if pa.types.is_list(column.type) else column.type)


def _widened(column: pa.Array) -> pa.Array:
    """A 32-bit float counts as it prints, so that -999.9 is the number in the configuration."""

    def with_floats_as(wider: pa.DataType) -> pa.DataType:
        return _replace_types(column.type, lambda kind: wider if kind == pa.float32() else kind)

    return column.cast(with_floats_as(pa.string())).cast(with_floats_as(pa.float64()))


def _in_utc(kind: pa.DataType) -> pa.DataType:
    return pa.timestamp("us", "UTC") if pa.types.is_timestamp(kind) else kind


def _replace_types(kind: pa.DataType, replace: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The type with each of its leaves replaced."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _replace_types(field.type, replace)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(kind.key_type, _replace_types(kind.item_type, replace))
    if pa.types.is_list(kind):
        return pa.list_(_replace_types(kind.value_type, replace))
    return replace(kind)
