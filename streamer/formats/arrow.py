"""Arrow's record batches as tables, for Parquet and for any decoder that gives columns."""

import re
from collections.abc import Sequence

import msgspec
import numpy as np
import pyarrow as pa

from streamer.formats.cells import Cells, Instants, absent_cells
from streamer.formats.header import lacking, match_columns
from streamer.formats.layout import Layout
from streamer.formats.messages import JsonParser
from streamer.formats.table import Table
from streamer.model.keys import CodedKeys


class ArrowRecords:
    """Finds the layout's fields in batches of one schema."""

    def __init__(self, schema: pa.Schema, layout: Layout) -> None:
        self._schema, self._layout = schema, layout
        positions = match_columns(schema.names, layout)
        self.columns = {name: schema.names[position] for name, position in positions.items()}
        """The column of each field that is one."""
        nested = {column.name for column in schema if pa.types.is_nested(column.type)}
        paths = [name for name in (*layout.fields, layout.options.records or "") if name not in positions]
        self._roots = {path: root for path in paths if (root := re.split(r"[.\[]", path)[0]) in nested}
        self._wanted = self.columns | {root: root for root in self._roots.values()}
        self._parser = JsonParser(layout)

    @property
    def used_columns(self) -> list[str]:
        return sorted(set(self._wanted.values()))

    def require_fields(self) -> None:
        """A file must have the fields that the configuration names."""
        found = {*self.columns, *self._roots}
        if self._layout.options.records not in self._roots and self._layout.needed.keys() - found:
            raise lacking(self._schema.names, found, self._layout)

    def table(self, batch: pa.RecordBatch, origins: Sequence[int]) -> Table:
        if self._roots:
            # Paths have one meaning, so nested rows are read as the messages that they resemble.
            records = pa.table({name: batch[column] for name, column in self._wanted.items()}).to_pylist()
            return self._parser.table(list(map(msgspec.json.encode, records))).numbered(origins)
        return Table({name: self._cells(batch, name) for name in self._layout.fields}, origins)

    def _cells(self, batch: pa.RecordBatch, name: str) -> Cells:
        if name not in self.columns:
            return absent_cells(len(batch))
        column, layout = batch[self.columns[name]], self._layout
        if pa.types.is_dictionary(column.type) and not _is_text(column.type.value_type):
            column = column.dictionary_decode()
        kind, exact = column.type, name in (*layout.labels, *layout.keep)
        cells: Cells
        if pa.types.is_dictionary(kind) or (_is_text(kind) and name in layout.labels):
            cells = coded_cells(column if pa.types.is_dictionary(kind) else column.dictionary_encode())
        elif pa.types.is_timestamp(kind) and (name,) in (layout.options.time, layout.end) and not exact:
            cells = Instants(
                column.to_numpy(zero_copy_only=False).astype("datetime64[us]"), local=not kind.tz
            )
        elif pa.types.is_timestamp(kind):
            texts = np.datetime_as_string(column.to_numpy(zero_copy_only=False)).tolist()
            cells = [None if text == "NaT" else text + "+00:00" * bool(kind.tz) for text in texts]
        elif pa.types.is_duration(kind):
            cells = column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
        elif pa.types.is_float32(kind) and name not in layout.labels:
            # As it prints, so that -999.9 is the number in the configuration and in the same rows as CSV.
            cells = column.cast(pa.string()).cast(pa.float64()).to_numpy(zero_copy_only=False)
        elif pa.types.is_floating(kind) and name not in layout.labels:
            cells = column.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
        elif pa.types.is_integer(kind) and name in layout.labels and name not in layout.keep:
            cells = coded_cells(column.dictionary_encode())
        elif pa.types.is_integer(kind) and not exact:
            cells = column.to_numpy(zero_copy_only=False).astype(np.float64)
        elif pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
            cells = column.cast(pa.string()).to_pylist()
        else:
            cells = [
                cell.decode(errors="surrogateescape") if type(cell) is bytes else cell
                for cell in column.to_pylist()
            ]
        return cells


def coded_cells(column: pa.DictionaryArray) -> CodedKeys:
    """A null becomes an absent cell."""
    if len(column.dictionary) > len(column):  # Parquet's is that of a whole row group.
        column = column.dictionary_decode().dictionary_encode()
    names, codes = column.dictionary.to_numpy(zero_copy_only=False).tolist(), column.indices
    if codes.null_count:
        names, codes = [*names, None], codes.cast(pa.int32()).fill_null(len(names))
    return CodedKeys(names, codes.to_numpy())


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))
