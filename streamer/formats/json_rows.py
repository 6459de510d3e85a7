"""Columns as JSON objects, one for each row, with no Python object for a number.

Libraries spell each column's values in bulk. A kernel then weaves those texts and the field names into rows.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from streamer.formats.columns import Floats
from streamer.formats.compiled import helper, kernel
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
_CHUNK_CELLS = 20_000
_WORD = 8
_NEWLINE, _COMMA = b"\n,"
_FRAME = 5
"""MessagePack begins an array or a byte string with a tag and four bytes of length."""
_ARRAY_32, _BIN_32 = 0xDD, 0xC6
_ONES, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
_dumps = partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY)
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


class _Spelled(NamedTuple):
    """One column's values as JSON, each followed by a closing byte."""

    text: bytes | bytearray
    closer: int
    size: int
    """The most bytes that the rows' values can take."""
    starts: Integers | None = None
    """Where each row's value begins, if they do not simply follow each other."""


def _woven(fields: list[Column], rows: slice, names: Words, name_bounds: Integers) -> tuple[Bytes, Integers]:
    count = rows.stop - rows.start
    columns = [_spelled(column, rows) for column in fields]
    jumps = [column.starts for column in columns if column.starts is not None]
    values, plan, jump = bytearray(), [], 0
    for column in columns:
        plan.append((len(values) + 1, column.closer, -1 if column.starts is None else jump))
        jump += column.starts is not None
        values += column.text
        values[-1] = column.closer
    values += bytes(_WORD)
    size = _FRAME + sum(column.size for column in columns) + count * name_bounds[-1] + _WORD
    text, ends = np.empty(size, np.uint8), np.empty(count, np.int64)
    jump_table = np.array(jumps, np.int64).reshape(len(jumps), count)
    _weave(names, name_bounds, _words(values), np.array(plan), jump_table, _words(text), ends)
    return text, ends


def _spelled(column: Column, rows: slice) -> _Spelled:
    """The text is that of a JSON array, but for the closing bytes."""
    closer = _COMMA
    if isinstance(column, Whole):
        text = _whole_numbers(column.values[rows])
    elif isinstance(column, np.ndarray):
        text = _dumps(np.ascontiguousarray(column[rows]))
        if depth := column.ndim - 1:
            text, closer = (
                text.replace(b"]" * depth + b"," + b"[" * depth, b"]" * depth + b"\n" + b"[" * depth),
                _NEWLINE,
            )
    elif isinstance(column, CodedKeys) and len(column.names) <= rows.stop - rows.start:
        text, starts, longest = _distinct(tuple(column.names))
        return _Spelled(text, _NEWLINE, longest * (rows.stop - rows.start), starts.take(column.codes[rows]))
    else:
        text, closer = b"[" + _encode_lines(column[rows]), _NEWLINE
    return _Spelled(text, closer, len(text))


def _whole_numbers(values: Floats) -> bytes:
    """Integers take a third of the time. From 1e16 on, a float is written with an exponent."""
    if np.abs(values).max() < 1e15 and ((integers := values.astype(np.int64)) == values).all():
        return _dumps(integers)
    # Adding zero takes the sign from -0.0, which an integer does not have either.
    return _dumps(values + 0.0).replace(b".0,", b",").replace(b".0]", b"]")


@lru_cache(maxsize=4)
def _distinct(names: tuple[str, ...]) -> tuple[bytes, Integers, int]:
    """The names as lines, where each begins, and the length of the longest."""
    text = _encode_lines(names)
    ends = (np.frombuffer(text, np.uint8) == _NEWLINE).nonzero()[0] + 1
    starts = np.concatenate(([0], ends[:-1]))
    return b"[" + text, starts, int((ends - starts).max())


def _words(buffer: Any) -> Words:
    """A view whose element i is the eight bytes from position i, so that text moves a word at a time."""
    return np.ndarray(len(buffer) - _WORD + 1, "<u8", buffer, strides=(1,))


@helper
def _copy_name(text: Words, at: int, names: Words, start: int, stop: int) -> int:
    offset = 0
    while offset < stop - start:
        text[np.uint64(at + offset)] = names[np.uint64(start + offset)]
        offset += _WORD
    return at + stop - start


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
            return size + int(np.int64((before * _ONES) >> np.uint64(56)))
        size += _WORD


@kernel
def _weave(
    names: Words,
    name_bounds: Integers,
    values: Words,
    plan: Integers,
    jumps: Integers,
    text: Words,
    ends: Integers,
) -> None:
    """`plan` has each field's place in `values`, its closing byte, and its row of `jumps` or -1."""
    at = _FRAME
    for row in range(len(ends)):
        for field in range(len(plan)):
            at = _copy_name(text, at, names, name_bounds[field], name_bounds[field + 1])
            start, closer, jump = plan[field, 0], plan[field, 1], plan[field, 2]
            size = _copy_value(text, at, values, start if jump < 0 else start + jumps[jump, row], closer)
            if jump < 0:
                plan[field, 0] += size + 1
            at += size
        at = _copy_name(text, at, names, name_bounds[-2], name_bounds[-1])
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
