"""The compiled loop of `shapes`: it matches messages to shapes, and reads the values in their gaps.

A zero byte follows each message. It matches nothing, so no loop here can run past the end of the text.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.formats.columns import Floats
from streamer.formats.compiled import helper, kernel
from streamer.formats.layout import MAX_MESSAGE_BYTES, MAX_RECORDS

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

_FAILED = -1
_LONGEST_NUMBER = 40
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])
"""Those that a float holds exactly."""
_QUOTE, _COMMA, _OPEN, _CLOSE, _BRACE = b'",[]{'
_PLUS, _MINUS, _POINT, _ZERO, _E, _N, _T = b"+-.0ent"
_LOWER_CASE = 0x20
_IS_SPACE = np.array([byte in b" \t\n\r" for byte in range(256)])
_IS_PLAIN = np.array([0x20 <= byte < 0x80 and byte not in b'"\\' for byte in range(256)])
_WORDS = np.frombuffer(b"nulltruefalse", np.uint8)


class Shapes(NamedTuple):
    """Each shape is a run of steps. A step is some fixed text and then, but for the last, a value."""

    text: Bytes
    text_bounds: Integers
    fields: Integers
    """For each step, the field that its value belongs to, or -1."""
    step_bounds: Integers


class Found(NamedTuple):
    """The records of the messages that matched."""

    numbers: Floats
    """By field and record. NaN is an absent value, and infinity one that is left to a JSON library."""
    starts: Integers
    """By field and record: where the value begins in the text, unless it is absent."""
    origins: Integers
    elements: Integers
    missed: Integers
    """The messages that did not match."""


def scan(text: Bytes, messages: int, fields: int, shapes: Shapes) -> Found | None:
    """None if some message holds a zero byte itself."""
    if len(text) - np.count_nonzero(text) != messages:
        return None
    # Every record begins with a brace, and one more row takes a record that then fails to match.
    room = np.count_nonzero(text == _BRACE) + 1
    numbers, starts = np.empty((fields, room)), np.empty((fields, room), np.int64)
    origins, elements, missed = (
        np.empty(room, np.int64),
        np.empty(room, np.int64),
        np.empty(messages, np.int64),
    )
    rows, misses = _scan(text, *shapes, numbers, starts, origins, elements, missed)
    return Found(numbers[:, :rows], starts[:, :rows], origins[:rows], elements[:rows], missed[:misses])


@helper
def _byte(text: Bytes, at: int) -> int:
    """An unsigned index spares the test for a negative one."""
    return int(np.int64(text[np.uint64(at)]))


@helper
def _after_spaces(text: Bytes, at: int) -> int:
    while _IS_SPACE[_byte(text, at)]:
        at += 1
    return at


@helper
def _after_text(text: Bytes, at: int, expected: Bytes, start: int, stop: int) -> int:
    for offset in range(stop - start):
        if _byte(text, at + offset) != _byte(expected, start + offset):
            return _FAILED
    return at + stop - start


@helper
def _digits(text: Bytes, at: int, value: np.uint64) -> tuple[int, np.uint64]:
    """Append the digits that stand here to a number, which wraps round after 19 of them."""
    while 0 <= _byte(text, at) - _ZERO <= 9:
        at, value = at + 1, value * np.uint64(10) + np.uint64(_byte(text, at) - _ZERO)
    return at, value


@helper
def _halves(value: float) -> tuple[float, float]:
    """Veltkamp's split into two floats whose products are exact."""
    scaled = value * 134217729.0
    high = scaled - (scaled - value)
    return high, value - high


@helper
def _decimal(digits: np.uint64, exponent: int) -> float:
    """digits * 10**exponent, correctly rounded, or infinity where these two methods cannot be sure."""
    if abs(exponent) >= len(_POWERS_OF_TEN):
        return np.inf
    rounded, power = float(digits), float(_POWERS_OF_TEN[abs(exponent)])
    # Clinger: with exact operands, the one rounding of the operation is the right one.
    if digits <= np.uint64(1 << 53) or exponent == 0:
        return rounded / power if exponent < 0 else rounded * power
    if exponent > 0:
        return np.inf
    # Correct the quotient by its remainder, which Dekker's product gives almost exactly.
    quotient = rounded / power
    product = quotient * power
    (a, b), (c, d) = _halves(quotient), _halves(power)
    lost = float(np.int64(digits - np.uint64(rounded)))
    correction = ((rounded - product) - (((a * c - product) + a * d + b * c) + b * d) + lost) / power
    margin = quotient * 1e-25
    result = quotient + (correction + margin)
    return result if result == quotient + (correction - margin) else np.inf


@helper
def _number(text: Bytes, start: int) -> tuple[int, float]:
    """The end and the value of a number as JSON's grammar has it."""
    negative = _byte(text, start) == _MINUS
    first = start + negative
    at, digits = _digits(text, first, np.uint64(0))
    count, exponent, whole = at - first, 0, True
    if count == 0 or (count > 1 and _byte(text, first) == _ZERO):
        return _FAILED, 0.0
    if _byte(text, at) == _POINT:
        fraction = significant = at + 1
        if digits == 0 and count == 1:
            count = 0
            while _byte(text, significant) == _ZERO:
                significant += 1
        at, digits = _digits(text, significant, digits)
        count, exponent, whole = count + at - significant, fraction - at, False
        if at == fraction:
            return _FAILED, 0.0
    if _byte(text, at) | _LOWER_CASE == _E:
        sign = _byte(text, at + 1)
        first = at + 1 + (sign == _PLUS) + (sign == _MINUS)
        at, size = _digits(text, first, np.uint64(0))
        exponent, whole = exponent + int(np.int64(size)) * (-1 if sign == _MINUS else 1), False
        if not 1 <= at - first <= 2:
            return _FAILED, 0.0
    if at - start > _LONGEST_NUMBER:
        return _FAILED, 0.0
    value = _decimal(digits, exponent) if count <= 19 else np.inf
    # The integer -0 is zero, and has no sign.
    return at, -value if negative and (value != 0 or not whole) else value


@helper
def _value(text: Bytes, at: int) -> tuple[int, float]:
    """The end of a number, a word, or a string of plain ASCII, and what `Found.numbers` holds for it."""
    byte = _byte(text, at)
    if byte == _QUOTE:
        at += 1
        while _IS_PLAIN[_byte(text, at)]:
            at += 1
        return at + 1 if _byte(text, at) == _QUOTE else _FAILED, np.inf
    if byte <= _ZERO + 9:
        return _number(text, at)
    start = 0 if byte == _N else 4 if byte == _T else 8
    return _after_text(text, at, _WORDS, start, start + 4 + start // 8), np.nan if byte == _N else np.inf


@helper
def _record(
    text: Bytes, at: int, shapes: Shapes, shape: int, numbers: Floats, starts: Integers, row: int
) -> int:
    """Read a record of one shape into a row, and return its end."""
    for field in range(len(numbers)):
        numbers[field, np.uint64(row)] = np.nan
    last = shapes.step_bounds[shape + 1] - 1
    for step in range(np.uint64(shapes.step_bounds[shape]), np.uint64(last + 1)):
        at = _after_text(
            text, at, shapes.text, shapes.text_bounds[step], shapes.text_bounds[step + np.uint64(1)]
        )
        if at == _FAILED or step == last:
            break
        end, value = _value(text, at)
        field = shapes.fields[step]
        if field >= 0:
            numbers[np.uint64(field), np.uint64(row)], starts[np.uint64(field), np.uint64(row)] = value, at
        at = end
        if at == _FAILED:
            break
    return at


@kernel
def _scan(
    text: Bytes,
    shape_text: Bytes,
    text_bounds: Integers,
    fields: Integers,
    step_bounds: Integers,
    numbers: Floats,
    starts: Integers,
    origins: Integers,
    elements: Integers,
    missed: Integers,
) -> tuple[int, int]:
    """A message is a record or an array of them. Returns the numbers of records and of missed messages."""
    shapes, shape_count = Shapes(shape_text, text_bounds, fields, step_bounds), len(step_bounds) - 1
    start, rows, misses, shape = 0, 0, 0, 0
    for message in range(len(missed)):
        first_row = rows
        at = _after_spaces(text, start)
        in_array = _byte(text, at) == _OPEN
        while True:
            record, at = _after_spaces(text, at + in_array), _FAILED
            # The last shape to match is the likeliest to match again.
            for _ in range(shape_count):
                at = _record(text, record, shapes, shape, numbers, starts, rows)
                if at != _FAILED:
                    break
                shape = (shape + 1) % shape_count
            if at == _FAILED:
                break
            origins[rows], elements[rows] = message, rows - first_row if in_array else -1
            rows, at = rows + 1, _after_spaces(text, at)
            if not in_array or _byte(text, at) != _COMMA:
                break
        if in_array and at != _FAILED:
            at = _after_spaces(text, at + 1) if _byte(text, at) == _CLOSE else _FAILED
        if (
            at == _FAILED
            or _byte(text, at)
            or at - start > MAX_MESSAGE_BYTES
            or rows - first_row > MAX_RECORDS
        ):
            missed[misses] = message
            rows, misses, at = first_row, misses + 1, start
            while _byte(text, at):
                at += 1
        start = at + 1
    return rows, misses


@kernel
def gather_values(text: Bytes, numbers: Floats, starts: Integers, array: Bytes) -> int:
    """Copy one field's values into a JSON array, and return its length. There is at least one record."""
    at = 0
    for row in range(len(starts)):
        array[at] = _COMMA if row else _OPEN
        absent = np.isnan(numbers[row])
        size = 4 if absent else _value(text, starts[row])[0] - starts[row]
        for offset in range(size):
            array[np.uint64(at + 1 + offset)] = (
                _WORDS[offset] if absent else _byte(text, starts[row] + offset)
            )
        at += 1 + size
    array[at] = _CLOSE
    return at + 1
