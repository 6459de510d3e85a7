"""Parquet to tables."""

import io
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from streamer.errors import ConfigurationError, StreamerError
from streamer.formats.arrow import ArrowRecords
from streamer.formats.layout import Layout
from streamer.formats.table import Table

_BATCH_ROWS = 65_536


class ParquetReader:
    def __init__(self, stream: io.BufferedIOBase, layout: Layout) -> None:
        if not stream.seekable():
            raise ConfigurationError("Parquet cannot be read from a pipe; give the file's name")
        try:
            file = pq.ParquetFile(stream)
        except pa.ArrowException as error:
            raise StreamerError(f"it is not a whole Parquet file: {error}") from None
        self._records = ArrowRecords(file.schema_arrow, layout)
        self._records.require_fields()
        self.rows: int = file.metadata.num_rows
        self.fields = self._records.columns.keys()
        """Those of the layout's that are columns."""
        labels = [column for name, column in self._records.columns.items() if name in layout.labels]
        texts = [
            name for name in labels if file.schema_arrow.field(name).type in (pa.string(), pa.large_string())
        ]
        self._file = pq.ParquetFile(
            stream, metadata=file.metadata, read_dictionary=texts, buffer_size=1 << 20, pre_buffer=False
        )

    def tables(self) -> Iterator[Table]:
        first = 1
        try:
            for batch in self._file.iter_batches(
                _BATCH_ROWS, columns=self._records.used_columns, use_threads=False
            ):
                yield self._records.table(batch, range(first, first + len(batch)))
                first += len(batch)
        except (pa.ArrowException, ValueError) as error:
            raise StreamerError(f"cannot read the rows from {first:,} on: {error}") from None
