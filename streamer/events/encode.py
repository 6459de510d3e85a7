"""Predictions and rejects as JSON."""

import base64

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from streamer.events.columns import Readings, Reject
from streamer.events.layout import MAX_QUOTED_BYTES
from streamer.model.compiled import kernel
from streamer.model.results import STATUSES, Predictions

MAX_QUOTED_KEY_BYTES = 1024

Bytes = NDArray[np.uint8]

_NUMBERS = ("time", "mean", "variance", "model_variance", "lower", "upper", "y", "n", "reference_age")
_WHOLE = (_NUMBERS.index("time"), _NUMBERS.index("n"))
_PIECES = [
    '{"key":',
    *(f',"{name}":' for name in _NUMBERS),
    *(f',"status":"{status}"}}\n' for status in STATUSES),
]
_PIECE_TEXT = np.array(_PIECES, "S32").view(np.uint8).reshape(len(_PIECES), -1)
_PIECE_SIZES = np.array([len(piece) for piece in _PIECES])
_MOST_FIXED_BYTES = int(_PIECE_SIZES[: 1 + len(_NUMBERS)].sum() + _PIECE_SIZES.max())
_QUOTE, _BACKSLASH, _COMMA, _POINT, _ZERO = b'"\\,.0'


def prediction_lines(readings: Readings, predictions: Predictions) -> bytes:
    """A line for each reading.

    orjson spells the keys and the numbers, a whole batch a call and with no Python object for a number;
    what is left is to put the names between them.
    """
    columns = (
        readings.time,
        predictions.mean,
        predictions.variance,
        predictions.model_variance,
        predictions.lower,
        predictions.upper,
        readings.y,
        predictions.n,
        predictions.reference_age,
    )
    numbers = orjson.dumps(np.array(columns, np.float64).T.ravel(), option=orjson.OPT_SERIALIZE_NUMPY)
    keys = orjson.dumps(readings.keys)
    lines = np.empty(len(keys) + len(numbers) + len(readings) * _MOST_FIXED_BYTES, np.uint8)
    size = _weave(
        np.frombuffer(keys, np.uint8),
        np.frombuffer(numbers, np.uint8),
        np.ascontiguousarray(predictions.status, np.uint8),
        _PIECE_TEXT,
        _PIECE_SIZES,
        lines,
    )
    return lines[:size].tobytes()


def prediction_values(readings: Readings, predictions: Predictions) -> list[bytes]:
    """The same, as a message for each reading."""
    return prediction_lines(readings, predictions).split(b"\n")[:-1]


@kernel
def _weave(
    keys: Bytes, numbers: Bytes, status: Bytes, pieces: Bytes, piece_sizes: NDArray[np.int64], lines: Bytes
) -> int:
    """Fill `lines` from two JSON arrays, and return the size used."""
    at, key_at, number_at = 0, 1, 1
    last = len(numbers) - 1
    for row in range(len(status)):
        for index in range(piece_sizes[0]):
            lines[at + index] = pieces[0, index]
        at += piece_sizes[0]
        end = key_at + 1
        while keys[end] != _QUOTE:
            end += 2 if keys[end] == _BACKSLASH else 1
        for index in range(key_at, end + 1):
            lines[at] = keys[index]
            at += 1
        key_at = end + 2
        for column in range(len(_NUMBERS)):
            for index in range(piece_sizes[1 + column]):
                lines[at + index] = pieces[1 + column, index]
            at += piece_sizes[1 + column]
            while number_at < last and numbers[number_at] != _COMMA:
                lines[at] = numbers[number_at]
                at += 1
                number_at += 1
            number_at += 1
            if column in _WHOLE and lines[at - 2] == _POINT and lines[at - 1] == _ZERO:
                at -= 2
        piece = 1 + len(_NUMBERS) + status[row]
        for index in range(piece_sizes[piece]):
            lines[at + index] = pieces[piece, index]
        at += piece_sizes[piece]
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
