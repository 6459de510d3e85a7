"""Predictions as CSV or Parquet, with a row for every record of the input, used or not."""

from collections import deque
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from streamer.errors import StreamerError
from streamer.formats.columns import Decoded, Readings
from streamer.formats.json_rows import Column, Whole
from streamer.formats.output import Answers, prediction_columns
from streamer.model.keys import CodedKeys
from streamer.model.results import Predictions
from streamer.settings import Settings

_GROUP_ROWS = 131_072
_TEXT = pa.dictionary(pa.int32(), pa.string())
_TIME = pa.timestamp("us", "UTC")
_FORMULA = r"^([=@\t\r]|[+-].*[^\d.eE+-]|[+-].*[^eE][+-])"
"""How text begins that a spreadsheet would run. A plain signed number is harmless."""


class TableWriter:
    def __init__(self, settings: Settings, path: Path) -> None:
        self._settings = settings
        self._file = _CsvFile(path) if path.suffix.lower() == ".csv" else _ParquetFile(path)
        self._unused: deque[pa.Table] = deque()
        """The rows without a prediction that are not written yet. Another thread may add to them."""
        self._statuses = [f"{name}.status" if name else "status" for name in settings.by_target]
        self._begun = False

    def account_for(self, decoded: Decoded) -> None:
        if rejects := decoded.rejects:
            reasons = [f"{each.reason}: {each.detail}".encode(errors="replace") for each in rejects]
            self._note([each.origin for each in rejects], "rejected", [each.key for each in rejects], reasons)
        if decoded.skipped_origins is not None and (count := len(decoded.skipped_origins)):
            self._note(decoded.skipped_origins, "skipped", pa.nulls(count), pa.nulls(count))

    def write(self, readings: Readings, answers: Answers) -> None:
        if readings:
            last = None if readings.origin is None else int(readings.origin[-1])
            self._append(self._table(readings, answers), last)

    def flush(self) -> None:
        self._file.flush()

    def close(self, complete: bool) -> None:
        if complete and (self._unused or not self._begun):
            nothing = Readings([], np.empty(0), np.empty((0, 0)), np.empty(0))
            answer = None, Predictions(*[np.empty(0, np.int64)] * 10)  # type: ignore[arg-type]
            self._append(self._table(nothing, dict.fromkeys(self._settings.by_target, answer)), None)
        self._file.close()

    def _note(self, lines: Any, status: str, keys: Any, reasons: Any) -> None:
        statuses = dict.fromkeys(self._statuses, pa.repeat(status, len(lines)).cast(_TEXT))
        keys, reasons = (pa.array(each).cast(pa.string()) for each in (keys, reasons))
        self._unused.append(pa.table({"key": keys.cast(_TEXT), "line": lines, "reason": reasons, **statuses}))

    def _table(self, readings: Readings, answers: Answers) -> pa.Table:
        columns = {
            ".".join(path[path[0] == "targets" :]): _arrow(path, column)
            for path, column in prediction_columns(self._settings, readings, answers).items()
        }
        line = pa.nulls(len(readings), pa.int64()) if readings.origin is None else readings.origin
        return pa.table({**columns, "line": line, "reason": pa.nulls(len(readings), pa.string())})

    def _append(self, table: pa.Table, last_line: int | None) -> None:
        """Write the table, merged with the unused rows up to its last line."""
        if self._unused:
            unused = pa.concat_tables([self._unused.popleft() for _ in range(len(self._unused))])
            due = unused["line"].to_numpy() <= (np.inf if last_line is None else last_line)
            if not due.all():
                self._unused.appendleft(unused.filter(~due))
            table = pa.concat_tables([table, unused.filter(due)], promote_options="default").sort_by("line")
        self._begun = True
        try:
            self._file.append(table)
        except OSError as error:
            raise StreamerError(f"cannot write {self._file.path}: {error.strerror or error}") from None


def _arrow(path: tuple[str, ...], column: Column) -> pa.Array:
    """NaN becomes null. A kept field that has no value at all has no type yet."""
    values = column.values if isinstance(column, Whole) else column
    if isinstance(values, CodedKeys):
        names = pa.array(values.names, pa.string())
        return pa.DictionaryArray.from_arrays(values.codes.astype(np.int32), names)
    if isinstance(values, list):
        return pa.array(values, pa.string()).cast(_TEXT) if path == ("key",) else _kept(values)
    absent = np.isnan(values)
    mask = absent if absent.any() else None
    if path[0] == "input":
        return pa.nulls(len(values)) if absent.all() else pa.array(values, mask=mask)
    if not isinstance(column, Whole):
        return pa.array(values, mask=mask)
    values = values if mask is None else np.where(absent, 0, values)
    if path == ("time",):
        whole = np.floor(values)
        micros = whole.astype(np.int64) * 1000 + np.rint((values - whole) * 1000).astype(np.int64)
        return pa.array(micros, _TIME, mask=mask)
    return pa.array(values.astype(np.int64), mask=mask)


def _kept(values: list[Any]) -> pa.Array:
    """Text, or flags. A mixture, or anything nested, is written as JSON text."""
    if (kinds := set(map(type, values)) - {type(None)}) in ({str}, {bool}, set()):
        return pa.array(values)
    if kinds <= {int, float} and all(value is None or abs(value) < 2**53 for value in values):
        return pa.array(values, pa.float64())
    return pa.array(
        [each if each is None or type(each) is str else msgspec.json.encode(each).decode() for each in values]
    )


class _CsvFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: Any = None

    def append(self, table: pa.Table) -> None:
        options = pyarrow.csv.WriteOptions(include_header=self._file is None, batch_size=16_384)
        self._file = self._file or self.path.open("wb")
        pyarrow.csv.write_csv(
            pa.table(list(map(_for_csv, table.columns)), table.column_names), self._file, options
        )

    def flush(self) -> None:
        if self._file:
            self._file.flush()

    def close(self) -> None:
        if self._file:
            self._file.close()


def _for_csv(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Times as ISO text, and an apostrophe before text that a spreadsheet would take for a formula."""
    if column.type == _TIME:
        # Arrow would write the same, but looks up the zone for each row, at thirty times the cost.
        return pc.binary_join_element_wise(column.cast(pa.timestamp("us")).cast(pa.string()), "Z", "")

    def guarded(texts: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(texts, "(?s)" + _FORMULA, r"'\1", max_replacements=1)

    if column.type == _TEXT:
        return pa.chunked_array(
            [guarded(each.dictionary).take(each.indices) for each in column.chunks], pa.string()
        )
    return guarded(column) if column.type == pa.string() else column


class _ParquetFile:
    """Gathers rows into groups. The file can be read only once it is closed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._writer: pq.ParquetWriter | None = None
        self._pending: list[pa.Table] = []
        self._schema: pa.Schema | None = None

    def append(self, table: pa.Table) -> None:
        self._pending.append(table)
        if sum(map(len, self._pending)) >= _GROUP_ROWS:
            self._write_group()

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self._write_group()
        if self._writer:
            self._writer.close()

    def _write_group(self) -> None:
        tables, self._pending = self._pending, []
        if not tables:
            return
        schemas = [*([self._schema] if self._schema else []), *(table.schema for table in tables)]
        schema = pa.schema(
            [(name, _common_type({each.field(name).type for each in schemas})) for name in schemas[0].names]
        )
        if self._writer is None or schema != self._schema:
            self._begin_again(schema)
        assert self._writer
        self._writer.write_table(pa.concat_tables(table.cast(schema) for table in tables))

    def _begin_again(self, schema: pa.Schema) -> None:
        """A file has one schema, so earlier rows are rewritten if a kept field comes to need another type."""
        earlier = None
        if self._writer:
            self._writer.close()
            earlier = pq.ParquetFile(self.path)
            self.path.unlink()  # The open file stays readable.
        # Dictionaries and compression gain nothing on measured numbers, and would double the time.
        texts = [field.name for field in schema if field.type in (_TEXT, pa.string())]
        compression = {field.name: "none" if field.type == pa.float64() else "snappy" for field in schema}
        # Without Arrow's own schema, readers see plain text where we have dictionaries.
        self._writer = pq.ParquetWriter(
            self.path,
            schema,
            use_dictionary=texts,
            compression=compression,
            write_statistics=["time"],
            store_schema=False,
        )
        self._schema = schema
        for group in range(earlier.num_row_groups if earlier else 0):
            self._writer.write_table(earlier.read_row_group(group).cast(schema))  # type: ignore[union-attr]


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    known = types - {pa.null()} or types
    return known.pop() if len(known) == 1 else pa.string()
