"""Regular blocks of CSV through pyarrow: a row of the header's width on each line."""

import numpy as np
import pyarrow as pa
from pyarrow import csv

from streamer.formats.arrow import coded_cells
from streamer.formats.cells import ABSENT_WORDS, Cells, spelled_number
from streamer.formats.header import Header, split_lines
from streamer.formats.layout import MAX_CELL_LENGTH, Layout

_LABEL = pa.dictionary(pa.int32(), pa.string())
_NO_DECIMAL_MARK = "\x01"


def regular_columns(
    text: str, header: Header, layout: Layout, decimal: str | None
) -> dict[str, Cells] | None:
    """The cells of the fields that the file has, or None if the `csv` module might read them otherwise."""
    try:
        data = text.encode()
    except UnicodeEncodeError:
        return None
    count = _count_regular_lines(data, header)
    if count is None or len(set(header.positions.values())) < len(header.positions):
        return None
    quantities = set(layout.quantities) - {*layout.labels, *layout.options.time, *layout.end, *layout.keep}
    for numeric in (quantities | _epoch_fields(text, header, layout), set()):
        types = dict.fromkeys(header.positions, pa.string()) | dict.fromkeys(layout.labels, _LABEL)
        try:
            columns = _read(data, header, types | dict.fromkeys(numeric, pa.float64()), decimal)
        except pa.ArrowInvalid:
            continue
        if columns is not None:
            return columns if all(len(cells) == count for cells in columns.values()) else None
    return None


def _count_regular_lines(data: bytes, header: Header) -> int | None:
    """None if a line is blank or long, a quote follows a space, or the last line leaves a quote open."""
    if (
        header.separator == " "
        or data.startswith("\N{BYTE ORDER MARK}".encode())
        or _NO_DECIMAL_MARK.encode() in data
    ):
        return None
    codes = np.frombuffer(data, np.uint8)
    ends = (codes == ord("\n")).nonzero()[0]
    starts = np.concatenate(([0], ends[:-1] + 1))
    if (ends - starts).max() > MAX_CELL_LENGTH:
        return None
    if b'"' in data:
        last_line = data[starts[-1] : -1].decode()
        if b' "' in data or len(list(split_lines([last_line, ""], header.separator))) != 2:
            return None
    filler = f"{header.filler}\n".encode()
    is_filler = np.zeros(256, np.bool_)
    is_filler[list(filler)] = True
    doubtful = is_filler[codes[starts]] & is_filler[codes[ends - 1]]
    for start, end in zip(starts[doubtful].tolist(), ends[doubtful].tolist(), strict=True):
        if not data[start:end].strip(filler):
            return None
    return len(ends)


def _epoch_fields(text: str, header: Header, layout: Layout) -> set[str]:
    """The time's field, if the block's first row has a number there."""
    (name, *more), options = layout.options.time, layout.options
    if more or options.time_format or name in (*layout.labels, *layout.end, *layout.keep):
        return set()
    row = next(split_lines([text[: text.index("\n")]], header.separator))
    position = header.positions.get(name, len(row))
    return {name} if position < len(row) and spelled_number(row[position], ".") is not None else set()


def _read(
    data: bytes, header: Header, types: dict[str, pa.DataType], decimal: str | None
) -> dict[str, Cells] | None:
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(
            column_names=list(map(str, range(len(header.names)))), use_threads=False, block_size=len(data) + 1
        ),
        csv.ParseOptions(
            delimiter=header.separator, quote_char=b'"' in data and '"', newlines_in_values=True
        ),
        csv.ConvertOptions(
            column_types={str(position): types[name] for name, position in header.positions.items()},
            include_columns=list(map(str, header.positions.values())),
            check_utf8=False,
            null_values=list(ABSENT_WORDS),
            decimal_point=decimal or _NO_DECIMAL_MARK,
        ),
    )
    columns: dict[str, Cells] = {}
    for name, position in header.positions.items():
        column = table.column(str(position))
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if types[name] == pa.float64():
            columns[name] = numbers = column.to_numpy(zero_copy_only=False)
            # pyarrow reads more spellings of NaN and infinity than the cell reader does.
            if np.count_nonzero(np.isfinite(numbers)) + column.null_count != len(column):
                return None
        elif types[name] == pa.string():
            columns[name] = column.to_numpy(zero_copy_only=False).tolist()
        else:
            columns[name] = coded_cells(column)
    return columns
