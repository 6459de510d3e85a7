"""Parquet to tables."""

import io
import re
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamer.errors import ConfigurationError, StreamerError
from streamer.formats.cells import Cells
from streamer.formats.header import lacking, match_columns, refuse_repeats
from streamer.formats.layout import Layout
from streamer.formats.messages import JsonParser
from streamer.formats.records import Table

_BATCH_ROWS = 16_384


class ParquetReader:
    def __init__(self, stream: io.BufferedIOBase, layout: Layout) -> None:
        if not stream.seekable():
            raise ConfigurationError("Parquet cannot be read from a pipe; give the file's name")
        try:
            self._file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        except pa.ArrowException as error:
            raise StreamerError(f"it is not a whole Parquet file: {error}") from None
        self.rows: int = self._file.metadata.num_rows
        self._layout = layout
        schema = self._file.schema_arrow
        positions = match_columns(schema.names, layout.fields)
        refuse_repeats(schema.names, positions)
        self._columns = {name: schema.names[position] for name, position in positions.items()}
        self.fields = positions.keys()
        """Those of the layout's that are columns."""
        nested = {column.name for column in schema if pa.types.is_nested(column.type)}
        paths = [name for name in (*layout.fields, layout.options.records or "") if name not in positions]
        roots = {path: root for path in paths if (root := re.split(r"[.\[]", path)[0]) in nested}
        self._roots = {root: root for root in roots.values()}
        if layout.options.records not in roots and layout.needed.keys() - {*positions, *roots}:
            raise lacking(schema.names, {*positions, *roots}, layout)

    def tables(self) -> Iterator[Table]:
        wanted = self._columns | self._roots
        parser = JsonParser(self._layout)
        first = 1
        try:
            for batch in self._file.iter_batches(
                _BATCH_ROWS, columns=sorted({*wanted.values()}), use_threads=False
            ):
                rows = range(first, first + len(batch))
                first = rows.stop
                if self._roots:
                    # Paths have one meaning, so nested rows are read as the messages that they resemble.
                    records = pa.table({name: batch[column] for name, column in wanted.items()}).to_pylist()
                    yield parser.table(list(map(msgspec.json.encode, records))).numbered(rows)
                else:
                    yield Table({name: self._cells(batch, name) for name in self._layout.fields}, rows)
        except (pa.ArrowException, ValueError) as error:
            raise StreamerError(f"cannot read the rows from {first:,} on: {error}") from None

    def _cells(self, batch: pa.RecordBatch, name: str) -> Cells:
        if name not in self._columns:
            return [None] * len(batch)
        column = batch[self._columns[name]]
        kind, layout = column.type, self._layout
        cells: Cells
        if pa.types.is_timestamp(kind):
            texts = np.datetime_as_string(column.to_numpy(zero_copy_only=False)).tolist()
            cells = [None if text == "NaT" else text + "+00:00" * bool(kind.tz) for text in texts]
        elif pa.types.is_duration(kind):
            cells = column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
        elif pa.types.is_float32(kind) and name not in layout.labels:
            # As it prints, so that -999.9 is the number in the configuration and in the same rows as CSV.
            cells = column.cast(pa.string()).cast(pa.float64()).to_numpy(zero_copy_only=False)
        elif (pa.types.is_integer(kind) or pa.types.is_floating(kind)) and name not in layout.labels:
            cells = column.to_numpy(zero_copy_only=False).astype(np.float64)
        elif pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
            cells = column.cast(pa.string()).to_pylist()
        else:
            cells = [
                cell.decode(errors="surrogateescape") if type(cell) is bytes else cell
                for cell in column.to_pylist()
            ]
        return cells
