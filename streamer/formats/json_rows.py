"""Columns as JSON objects, one for each row, with no Python object for a number.

Libraries spell each column's values in bulk. A kernel then weaves those texts and the field names into rows.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from streamer.formats.columns import Floats
from streamer.model.compiled import helper, kernel
from streamer.model.keys import CodedKeys


class Whole(NamedTuple):
    """Numbers that are written without ".0" where they have no fraction."""

    values: Floats


Column = Floats | Whole | CodedKeys | list[Any]
"""NaN is written as null. An array of several dimensions gives each row a list. A list holds JSON values."""
Columns = Mapping[tuple[str, ...], Column]
"""By path, such as ("targets", "no2", "mean"). The members of one object stand together."""

Bytes = NDArray[np.uint8]
Words = NDArray[np.uint64]
Integers = NDArray[np.int64]

# Few enough that the buffers stay in the cache, and that the allocator reuses them.
_CHUNK_CELLS = 24_000
_WORD = 8
_NEWLINE, _COMMA = b"\n,"
_REALS, _WHOLES = 0, 1
_FRAME = 5
"""MessagePack begins an array or a byte string with a tag and four bytes of length."""
_ARRAY_32, _BIN_32 = 0xDD, 0xC6
_ONES, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
_encode_lines = msgspec.json.Encoder().encode_lines


def json_lines(columns: Columns) -> Iterator[memoryview]:
    """The rows as lines, a few at a time, which spares the page faults of one large buffer."""
    for text, ends in _chunks(columns, b"", b"\n"):
        yield text[_FRAME : ends[-1]].data


def json_values(columns: Columns) -> list[bytes]:
    """A value for each row. Unpacking them from MessagePack takes a third of the time of `split`."""
    values: list[bytes] = []
    for text, ends in _chunks(columns, b" " * _FRAME, b""):
        _frame(text, ends)
        values += msgspec.msgpack.decode(text[: ends[-1]].data)
    return values


def _chunks(columns: Columns, before: bytes, after: bytes) -> Iterator[tuple[Bytes, Integers]]:
    """The text of some rows, which begins at _FRAME, and where each row ends in it."""
    fields = list(columns.values())
    count = len(fields[0].values if isinstance(fields[0], Whole) else fields[0])
    width = sum(column[:1].size if isinstance(column, np.ndarray) else 1 for column in fields)
    step = max(_CHUNK_CELLS // width, 1)
    names, name_bounds = _names(tuple(columns), before, after)
    for start in range(0, count, step):
        rows = slice(start, min(start + step, count))
        yield _woven(fields, rows, names, name_bounds)


@lru_cache(maxsize=16)
def _names(paths: tuple[tuple[str, ...], ...], before: bytes, after: bytes) -> tuple[Words, Integers]:
    """What stands before each value and after the last, such as `},"o3":{"mean":`, and its bounds."""
    pieces: list[bytes] = []
    opened: tuple[str, ...] = ()
    for path in paths:
        shared = max(size for size in range(len(path)) if path[:size] == opened[:size])
        start = b"}" * (len(opened) - shared) + b"," if pieces else before + b"{"
        pieces.append(start + b":{".join(map(msgspec.json.encode, path[shared:])) + b":")
        opened = path[:-1]
    pieces.append(b"}" * (len(opened) + 1) + after)
    return _words(bytearray().join([*pieces, bytes(_WORD)])), np.cumsum([0, *map(len, pieces)])


def _woven(fields: list[Column], rows: slice, names: Words, name_bounds: Integers) -> tuple[Bytes, Integers]:
    """Values lie in streams, each value closed by a comma (numbers) or a newline (all else).

    Fields of numbers take turns in a shared stream. Any other field has its own, which is read in order
    unless the field is coded: then each row jumps to its value.
    """
    count = rows.stop - rows.start
    reals: list[Floats] = []
    wholes: list[Floats] = []
    texts: list[bytes] = []
    jumps: list[Integers] = []
    plan = []
    repeated_bytes = 0
    for column in fields:
        if isinstance(column, Whole):
            wholes.append(column.values[rows])
            plan.append((_WHOLES, _COMMA, -1))
        elif isinstance(column, np.ndarray) and column.ndim == 1:
            reals.append(column[rows])
            plan.append((_REALS, _COMMA, -1))
        elif isinstance(column, CodedKeys) and len(column.names) <= count:
            lines, starts, longest = _table(column.names)
            plan.append((2 + len(texts), _NEWLINE, len(jumps)))
            texts.append(lines)
            jumps.append(starts[column.codes[rows]])
            repeated_bytes += count * longest
        else:
            plan.append((2 + len(texts), _NEWLINE, -1))
            texts.append(_text_lines(column[rows]))
    streams = [_numbers(reals, whole=False), _numbers(wholes, whole=True), *texts, bytes(_WORD)]
    values = bytearray().join(streams)
    cursors = np.cumsum([0, *map(len, streams[:-1])])
    text = np.empty(_FRAME + len(values) + repeated_bytes + count * name_bounds[-1], np.uint8)
    ends = np.empty(count, np.int64)
    jump_table = np.array(jumps, np.int64).reshape(len(jumps), count)
    _weave(names, name_bounds, _words(values), cursors, np.array(plan), jump_table, _words(text), ends)
    return text, ends


def _numbers(columns: list[Floats], whole: bool) -> bytes:
    """Row after row, with a comma after each number."""
    if not columns:
        return b""
    table = np.array(columns, np.float64).T.ravel()
    if whole:
        with np.errstate(invalid="ignore"):
            integers = table.astype(np.int64)
        # Integers take a third of the time. From 1e16 on, floats are written with an exponent.
        if (integers == table).all() and np.abs(table).max() < 1e15:
            return orjson.dumps(integers, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1] + b","
        table += 0.0  # An integer has no negative zero.
    text = orjson.dumps(table, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1] + b","
    return text.replace(b".0,", b",") if whole else text


def _table(names: Any) -> tuple[bytes, Integers, int]:
    """The names as lines, where each begins, and the length of the longest."""
    text = _encode_lines(names)
    ends = (np.frombuffer(text, np.uint8) == _NEWLINE).nonzero()[0] + 1
    starts = np.concatenate(([0], ends[:-1]))
    return text, starts, int((ends - starts).max())


def _text_lines(column: Floats | CodedKeys | list[Any]) -> bytes:
    if isinstance(column, np.ndarray):
        text = orjson.dumps(np.ascontiguousarray(column), option=orjson.OPT_SERIALIZE_NUMPY)
        closing, opening = b"]" * (column.ndim - 1), b"[" * (column.ndim - 1)
        return text[1:-1].replace(closing + b"," + opening, closing + b"\n" + opening) + b"\n"
    return _encode_lines(column)


def _words(buffer: Any) -> Words:
    """A view whose element i is the eight bytes from position i, so that text moves a word at a time."""
    return np.ndarray(len(buffer) - _WORD + 1, "<u8", buffer, strides=(1,))


@helper
def _copy_value(text: Words, at: int, values: Words, start: int, closer: int) -> int:
    """Copy up to the closing byte, and return how many bytes came before it. A few more are overwritten."""
    closers, size = _ONES * np.uint64(closer), 0
    while True:
        word = values[np.uint64(start + size)]
        text[np.uint64(at + size)] = word
        # Hacker's Delight, 6-1: the lowest high bit of `found` marks the first byte that equals the closer.
        differences = word ^ closers
        found = (differences - _ONES) & ~differences & _HIGH_BITS
        if found:
            before = (((found - np.uint64(1)) & ~found) >> np.uint64(7)) & _ONES
            return size + int((before * _ONES) >> np.uint64(56))
        size += _WORD


@kernel
def _weave(
    names: Words,
    name_bounds: Integers,
    values: Words,
    cursors: Integers,
    plan: Integers,
    jumps: Integers,
    text: Words,
    ends: Integers,
) -> None:
    """`plan` gives each field's stream, its closing byte, and its row of `jumps` or -1."""
    at = _FRAME
    for row in range(len(ends)):
        for field in range(len(plan) + 1):
            start, size = name_bounds[field], name_bounds[field + 1] - name_bounds[field]
            for done in range(0, size, _WORD):
                text[np.uint64(at + done)] = names[np.uint64(start + done)]
            at += size
            if field < len(plan):
                stream, closer, jump = np.uint64(plan[field, 0]), plan[field, 1], plan[field, 2]
                if jump < 0:
                    size = _copy_value(text, at, values, cursors[stream], closer)
                    cursors[stream] += size + 1
                else:
                    size = _copy_value(text, at, values, cursors[stream] + jumps[jump, row], closer)
                at += size
        ends[row] = at


@kernel
def _frame(text: Bytes, ends: Integers) -> None:
    """Fill in the gaps before the rows, to make the text a MessagePack array of byte strings."""
    start, tag, length = 0, _ARRAY_32, len(ends)
    for row in range(len(ends) + 1):
        text[start] = tag
        for byte in range(4):
            text[start + 4 - byte] = (length >> (8 * byte)) & 0xFF
        if row < len(ends):
            start = ends[row - 1] if row else _FRAME
            tag, length = _BIN_32, ends[row] - start - _FRAME
