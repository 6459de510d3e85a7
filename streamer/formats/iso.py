"""The commonest spelling of a time, 2024-03-10T18:00:00.25+01:00, read in bulk.

`spellings` defines what a time means. This reads a subset of the same, and leaves the rest to it.
"""

import numpy as np
from numpy.typing import NDArray

from streamer.formats.cells import longest
from streamer.formats.compiled import helper, kernel

Bytes = NDArray[np.uint8]

UNREAD, LOCAL, ABSOLUTE = range(3)

_DAYS_BEFORE = np.array([0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365])
_DAYS_TO_1970 = 719162
_LONGEST = len("2024-03-10T18:00:00.123456789+01:00")
_NEWLINE, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _COLON, _T, _Z = b"\n +-.0:TZ"


def read_iso(texts: list[str]) -> tuple[NDArray[np.int64], Bytes]:
    """Microseconds since 1970, and for each text whether that is UNREAD, LOCAL or ABSOLUTE."""
    micros, kinds = np.zeros(len(texts), np.int64), np.zeros(len(texts), np.uint8)
    if longest(texts) > _LONGEST:
        texts = [text if len(text) <= _LONGEST else "" for text in texts]
    joined = "\n".join([*texts, ""]).encode(errors="replace")
    ends = (np.frombuffer(joined, np.uint8) == _NEWLINE).nonzero()[0]
    if len(ends) == len(texts):
        _read_lines(np.frombuffer(joined, np.uint8), ends, micros, kinds)
    return micros, kinds


@helper
def _two_digits(text: Bytes, at: int) -> int:
    """Beyond every field's range if they are not digits."""
    tens, units = int(text[at]) - _ZERO, int(text[at + 1]) - _ZERO
    return 10 * tens + units if 0 <= tens <= 9 and 0 <= units <= 9 else 10_000


@kernel
def _read_lines(text: Bytes, ends: NDArray[np.int64], micros: NDArray[np.int64], kinds: Bytes) -> None:
    for row in range(len(ends)):
        at, end = ends[row - 1] + 1 if row else 0, ends[row]
        if not 16 <= end - at <= _LONGEST or (text[at + 10] != _T and text[at + 10] != _SPACE):
            continue
        if not (text[at + 4] == text[at + 7] == _MINUS and text[at + 13] == _COLON):
            continue
        year = 100 * _two_digits(text, at) + _two_digits(text, at + 2)
        month, day = _two_digits(text, at + 5), _two_digits(text, at + 8)
        hour, minute = _two_digits(text, at + 11), _two_digits(text, at + 14)
        has_seconds = end - at >= 19 and text[at + 16] == _COLON
        second = _two_digits(text, at + 17) if has_seconds else 0
        if not (1900 <= year < 2200 and 1 <= month <= 12 and hour < 24 and minute < 60 and second < 60):
            continue
        leap = year % 4 == 0 and (year % 100 != 0 or year == 2000)
        if not 1 <= day <= _DAYS_BEFORE[month] - _DAYS_BEFORE[month - 1] + (leap and month == 2):
            continue
        past = year - 1
        days = 365 * past + past // 4 - past // 100 + past // 400 - _DAYS_TO_1970
        days += _DAYS_BEFORE[month - 1] + (leap and month > 2) + day - 1
        time = (((days * 24 + hour) * 60 + minute) * 60 + second) * 1_000_000
        at += 19 if has_seconds else 16
        if has_seconds and text[at] == _POINT and _ZERO <= text[at + 1] <= _ZERO + 9:
            at, weight = at + 1, 100_000
            while _ZERO <= text[at] <= _ZERO + 9:
                time += weight * (int(text[at]) - _ZERO)
                at, weight = at + 1, weight // 10
        if at == end:
            micros[row], kinds[row] = time, LOCAL
        elif at + 1 == end and text[at] == _Z:
            micros[row], kinds[row] = time, ABSOLUTE
        elif at + 6 == end and (text[at] == _PLUS or text[at] == _MINUS) and text[at + 3] == _COLON:
            hours, minutes = _two_digits(text, at + 1), _two_digits(text, at + 4)
            if hours < 24 and minutes < 60:
                offset = (hours * 60 + minutes) * 60_000_000
                micros[row], kinds[row] = time - offset if text[at] == _PLUS else time + offset, ABSOLUTE
