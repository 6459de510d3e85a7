"""Predictions and rejects as JSON."""

import base64
from collections.abc import Iterator
from typing import IO, Any

import msgspec
import numpy as np
import orjson
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamer.formats.columns import Readings, Reject
from streamer.formats.layout import MAX_QUOTED_BYTES
from streamer.model.compiled import kernel
from streamer.model.results import STATUSES, Predictions

MAX_QUOTED_KEY_BYTES = 1024

Bytes = NDArray[np.uint8]

_NUMBERS = ("time", "mean", "variance", "model_variance", "lower", "upper", "y", "n", "reference_age")
_WHOLE = (_NUMBERS.index("time"), _NUMBERS.index("n"))
_PIECES = [
    '{"key":"',
    '","time":',
    *(f',"{name}":' for name in _NUMBERS[1:]),
    *(f',"status":"{status}"}}\n' for status in STATUSES),
]
# Longer than any piece and any number, and every buffer has this much to spare at its end.
_STRIDE = 32
_PADDED_PIECES = np.array(_PIECES, f"S{_STRIDE}").view(np.uint8)
_MOST_FIXED_BYTES = len("".join(_PIECES[: 1 + len(_NUMBERS)])) + _STRIDE
# Few enough that the buffers stay in the cache, and that the allocator reuses them.
_CHUNK_ROWS = 1024
_ARRAY_16, _BIN_16 = 0xDC, 0xC5
_QUOTE, _BACKSLASH, _COMMA, _POINT, _ZERO = b'"\\,.0'


def write_predictions(stream: IO[bytes], readings: Readings, predictions: Predictions) -> None:
    """A line for each reading, a few at a time, which spares the page faults of a large buffer."""
    stream.writelines(chunk.data for chunk in _chunks(readings, predictions, framed=False))


def prediction_values(readings: Readings, predictions: Predictions) -> list[bytes]:
    """The same, as a message for each reading. Unpacking frames takes a third of the time of `split`."""
    values: list[bytes] = []
    for chunk in _chunks(readings, predictions, framed=True):
        values += msgspec.msgpack.decode(chunk.data)
    return values


def _chunks(readings: Readings, predictions: Predictions, framed: bool) -> Iterator[Bytes]:
    """orjson spells keys and numbers in bulk, with no Python object for a number; the names go between."""
    columns = {"time": readings.time, "y": readings.y}
    figures = [columns[name] if name in columns else getattr(predictions, name) for name in _NUMBERS]
    status = np.ascontiguousarray(predictions.status, np.uint8)
    assert len(status) == len(readings) and status.max(initial=0) < len(STATUSES)
    for start in range(0, len(readings), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        keys = _padded(orjson.dumps(readings.keys[rows]))
        table = np.array([column[rows] for column in figures], np.float64)
        numbers = _padded(orjson.dumps(table.T.ravel(), option=orjson.OPT_SERIALIZE_NUMPY))
        text = np.empty(len(keys) + len(numbers) + len(status[rows]) * _MOST_FIXED_BYTES, np.uint8)
        yield text[: _weave(keys, numbers, status[rows], _PADDED_PIECES, framed, text)]


def _padded(array: bytes) -> Bytes:
    """A JSON array with commas in place of its closing bracket."""
    return np.frombuffer(b"".join([memoryview(array)[:-1], b"," * _STRIDE]), np.uint8)


def _copy_until(_context: Any, target: Any, at: Any, source: Any, start: Any, stop: Any) -> Any:
    """Copy _STRIDE bytes, and return how many come before the first `stop` among them.

    One vector load, store and comparison. A loop over bytes costs more than spelling the numbers does.
    """

    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), _STRIDE)

        def address(kind: Any, array: Any, offset: Any) -> Any:
            data = context.make_array(kind)(context, builder, array).data
            return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())

        chunk = builder.load(address(source, arguments[2], arguments[3]), align=1)
        builder.store(chunk, address(target, arguments[0], arguments[1]), align=1)
        found = builder.icmp_unsigned("==", chunk, ir.Constant(vector, [stop.literal_value] * _STRIDE))
        before = builder.cttz(builder.bitcast(found, ir.IntType(_STRIDE)), ir.Constant(ir.IntType(1), 0))
        return builder.zext(before, ir.IntType(64))

    return types.int64(target, types.int64, source, types.int64, stop), build


_copy: Any = intrinsic(prefer_literal=True)(_copy_until)


@kernel
def _weave(keys: Bytes, numbers: Bytes, status: Bytes, pieces: Bytes, framed: bool, lines: Bytes) -> int:
    """Fill `lines` from two JSON arrays, and return the size used.

    Framed, the result is a MessagePack array of byte strings, which have no newlines.
    """
    head = 3 if framed else 0
    at, key_at, number_at = head, 1, 1
    if framed:
        lines[0], lines[1], lines[2] = _ARRAY_16, len(status) >> 8, len(status) & 0xFF
    for row in range(len(status)):
        frame = at
        at += head
        at += _copy(lines, at, pieces, 0, 0)
        key_at += 1
        while True:
            size = _copy(lines, at, keys, key_at, _QUOTE)
            at, key_at = at + size, key_at + size
            if size < _STRIDE:
                backslashes = 0
                while keys[key_at - 1 - backslashes] == _BACKSLASH:
                    backslashes += 1
                if backslashes % 2 == 0:
                    break
                at, key_at = at + 1, key_at + 1
        key_at += 2
        for column in range(len(_NUMBERS)):
            at += _copy(lines, at, pieces, (1 + column) * _STRIDE, 0)
            size = _copy(lines, at, numbers, number_at, _COMMA)
            at, number_at = at + size, number_at + size + 1
            if column in _WHOLE and numbers[number_at - 3] == _POINT and numbers[number_at - 2] == _ZERO:
                at -= 2
        at += _copy(lines, at, pieces, (1 + len(_NUMBERS) + status[row]) * _STRIDE, 0)
        if framed:
            at -= 1
            size = at - frame - head
            lines[frame], lines[frame + 1], lines[frame + 2] = _BIN_16, size >> 8, size & 0xFF
    return at


def reject_value(
    reject: Reject, topic: str, partition: int, offset: int, key: bytes | None, value: bytes | None
) -> bytes:
    """The record for `<name>.rejected`. However large the message, this fits in one."""
    record = {
        "reason": reject.reason,
        "detail": reject.detail,
        "topic": topic,
        "partition": partition,
        "offset": offset,
        "element": reject.element,
        **_quoted("key", key, MAX_QUOTED_KEY_BYTES),
        **_quoted("value", value if reject.quoted else None, MAX_QUOTED_BYTES),
        "size": None if value is None else len(value),
        "truncated": value is not None and (len(value) > MAX_QUOTED_BYTES or not reject.quoted),
    }
    return msgspec.json.encode(record)


def _quoted(name: str, data: bytes | None, limit: int) -> dict[str, str | None]:
    """As text to read, and also as base64 where text would lose bytes."""
    if data is None:
        return {name: None}
    data = data[:limit]
    text = data.decode(errors="replace")
    if text.encode() == data:
        return {name: text}
    return {name: text, f"{name}_base64": base64.b64encode(data).decode()}
