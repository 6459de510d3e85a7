"""Times, in their usual spellings, as epoch milliseconds."""

import math
import re
from datetime import UTC, datetime, timedelta, timezone
from itertools import repeat
from operator import sub
from typing import Any, Literal

import numpy as np

from streamer.events.cells import (
    Cells,
    Floats,
    Unusable,
    floats_if_plain,
    is_absent,
    name_of,
    read_each,
    spelled_number,
    trimmed,
)
from streamer.settings.input import RecordSettings

DateOrder = Literal["day first", "month first", "compact"]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_FIRST, _LAST = -62135596800000.0, 253402300799999.0  # the years 1 to 9999
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], name[:4])
}

_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/. ] ?(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ] ?(\d{1,4})"
    r"(?:(?:,? +|[t_])(\d\d?)(?:[:.](\d\d?)(?:[:.](\d\d?)(?:[.,](\d+))?)?)?\s?([ap]m)?"
    r" ?(z|utc|gmt)?(?:([+-])(\d\d?)(?::?(\d\d))?)?(?: utc)?)?",
    re.IGNORECASE,
)
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?: ?(\d\d):?(\d\d)(?::?(\d\d))?)?", re.ASCII)
# `fromisoformat` takes more than this, and would read the clock time 18.30 as 18:00:00.3.
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?)?"
    r"|\d{8}T\d{4}(?:\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?",
    re.ASCII,
)
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")


def date_orders(text: str) -> set[DateOrder] | None:
    """The orders in which `text` is a date, or None if its reading does not depend on one."""
    if _COMPACT.fullmatch(text):
        return {"compact"} if _is_date(text, "compact") else None
    date = _DATE.fullmatch(text)
    if not date or not _needs_order(date):
        return None
    orders: tuple[DateOrder, ...] = ("day first", "month first")
    return {order for order in orders if _is_date(text, order)}


def _is_date(text: str, order: DateOrder) -> bool:
    try:
        _parse(text, order)
    except ValueError:
        return False
    return True


def _needs_order(date: re.Match[str]) -> bool:
    return len(date[1]) <= 2 and date[2].isdigit()


def _parse(text: str, order: DateOrder | None) -> datetime:
    """Raises ValueError."""
    if _ISO.fullmatch(text) and text[11:13] != "24":
        return datetime.fromisoformat(text)
    if order == "compact" and (compact := _COMPACT.fullmatch(text)):
        year, month, day, hour, minute, second = map(int, compact.groups("0"))
        return datetime(year, month, day, hour, minute, second)
    date = _DATE.fullmatch(text)
    if not date:
        raise ValueError(text)
    return _calendar_day(date, order) + _clock_time(date)


def _calendar_day(date: re.Match[str], order: DateOrder | None) -> datetime:
    first, second, third = date[1], date[2], date[3]
    if len(first) == 4 and first.isdigit():
        year, month, day = first, second, third
    elif first.isalpha() or (second.isdigit() and order == "month first"):
        month, day, year = first, second, third
    elif second.isalpha() or order == "day first":
        day, month, year = first, second, third
    else:
        raise ValueError(date[0])
    # 24-03-10 could begin with its year or end with it, which 10/03/24 and 10-Mar-24 by custom do not.
    if len(year) != 4 and (len(year) != 2 or (second.isdigit() and date[0][date.end(1)] == "-")):
        raise ValueError(date[0])
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # as strptime has it
    zone = None
    if date[9] or date[10]:
        offset = timedelta(hours=int(date[11] or 0), minutes=int(date[12] or 0))
        zone = timezone(-offset if date[10] == "-" else offset)
    return datetime(
        century + int(year), _MONTH_NUMBERS.get(month.lower()) or int(month), int(day), tzinfo=zone
    )


def _clock_time(date: re.Match[str]) -> timedelta:
    hour, minute, second = int(date[4] or 0), int(date[5] or 0), int(date[6] or 0)
    microsecond = int((date[7] or "").ljust(6, "0")[:6])
    if date[8]:
        if not 1 <= hour <= 12:
            raise ValueError(date[0])
        hour = hour % 12 + 12 * (date[8].lower() == "pm")
    # 24:00 is the midnight that ends a day, and second 60 is a leap second.
    if minute > 59 or second > 60 or (hour, minute, second, microsecond) > (24, 0, 0, 0):
        raise ValueError(date[0])
    return timedelta(0, 3600 * hour + 60 * minute + second, microsecond)


def iso_text(time: Floats) -> list[str]:
    """A spelling that every `TimeReader` reads back to the same bits."""
    whole = np.floor(time)
    micros = whole.astype(np.int64) * 1000 + np.rint((time - whole) * 1000).astype(np.int64)
    return [text + "+00:00" for text in np.datetime_as_string(micros.view("datetime64[us]")).tolist()]


class TimeReader:
    def __init__(self, section: str, options: RecordSettings, order: DateOrder | None = None) -> None:
        self._section = section
        self._pattern = options.time_format
        self._unit = options.time_unit
        self._zone = options.zone
        self._order = order
        self._numbers_are_dates = self._pattern is not None or order == "compact"

    def column(self, parts: list[Cells]) -> Floats:
        """NaN where a record has no time, and infinity where it has one that `explain` refuses."""
        if len(parts) > 1:
            time = read_each(self._joined, list(zip(*parts, strict=True)))
        elif self._numbers_are_dates:
            time = read_each(self._cell, [(cell,) if type(cell) is float else cell for cell in parts[0]])
        elif (numbers := floats_if_plain(parts[0])) is not None:
            time = self._from_epoch(numbers)
        else:
            time = self._mixed(list(parts[0]))
        return _rounded(time)

    def explain(self, parts: list[Any]) -> Unusable:
        try:
            self._joined(tuple(parts)) if len(parts) > 1 else self._cell(parts[0])
        except Unusable as cause:
            return cause
        return Unusable("is outside the years 1 to 9999")

    def _mixed(self, cells: list[Any]) -> Floats:
        """Most likely ISO text, with perhaps a few cells of other kinds."""
        time = self._from_iso(cells)
        if time is not None:
            return time
        time = np.empty(len(cells))
        shapes: dict[bytes | None, list[int]] = {}
        for row, cell in enumerate(cells):
            ascii_text = type(cell) is str and len(cell) < 40 and cell.isascii()
            shapes.setdefault(cell.encode().translate(_DIGITS_TO_ZERO) if ascii_text else None, []).append(
                row
            )
        for shape, rows in shapes.items():
            alike = [cells[row] for row in rows]
            values = None if shape is None else self._from_iso(alike)
            if values is None:
                values = read_each(self._cell, [(cell,) if type(cell) is float else cell for cell in alike])
            time[rows] = values
        return time

    def _from_iso(self, cells: list[Any]) -> Floats | None:
        """All at once, where each cell is ISO text, and all have an offset or none has."""
        try:
            shapes = set("\n".join(cells).encode().translate(_DIGITS_TO_ZERO).split(b"\n"))
            if not all(_ISO.fullmatch(shape.decode()) for shape in shapes):
                return None
            moments = list(map(datetime.fromisoformat, cells))
            epoch = _EPOCH
            if moments[0].tzinfo is None:
                if not isinstance(self._zone, timezone):
                    return None
                epoch = _EPOCH.astimezone(self._zone).replace(tzinfo=None)
            spans = map(sub, moments, repeat(epoch))
            return np.fromiter(
                map(timedelta.__truediv__, spans, repeat(_MILLISECOND)), np.float64, len(cells)
            )
        except (TypeError, ValueError):
            return None

    def _from_epoch(self, numbers: Floats) -> Floats:
        """With no unit set, the size tells it, for all times from 1973 on."""
        if not self._unit and reads_as_milliseconds(numbers):
            return numbers
        size = np.abs(numbers)
        with np.errstate(over="ignore"):
            if self._unit:
                return _in_milliseconds(numbers, self._unit)
            time = np.where(size < 1e11, _in_milliseconds(numbers, "s"), numbers)
            time = np.where(size < 1e14, time, _in_milliseconds(numbers, "us"))
            time = np.where(size < 1e17, time, _in_milliseconds(numbers, "ns"))
        time[_looks_compact(numbers)] = np.inf
        return time

    def _joined(self, parts: tuple[Any, ...]) -> float:
        texts = [name_of(part) for part in parts]
        if all(texts):
            return self._text(" ".join(texts))
        if not any(texts):
            return math.nan
        if not any(texts[1:]) and (moment := _with_offset(texts[0])):
            return self._milliseconds(moment)
        raise Unusable("lacks a part")

    def _cell(self, cell: object) -> float:
        if type(cell) is tuple:
            cell = cell[0]
        if cell is None:
            return math.nan
        if isinstance(cell, str):
            return self._text(trimmed(cell))
        if type(cell) is not int and not isinstance(cell, float):
            raise Unusable("is not a time")
        if self._numbers_are_dates:
            return self._text(name_of(cell))
        return self._number(float(cell) if abs(cell) < 1e300 else math.inf)

    def _number(self, number: float) -> float:
        if not self._unit and _looks_compact(number):
            raise Unusable(
                f'may be a date or an epoch time; set {self._section}.time_format, as "%Y%m%d%H%M%S", '
                f"or {self._section}.time_unit"
            )
        return float(self._from_epoch(np.array([number]))[0])

    def _text(self, text: str) -> float:
        if is_absent(text):
            return math.nan
        if self._pattern:
            try:
                return self._milliseconds(datetime.strptime(text, self._pattern))
            except Unusable:
                raise
            except ValueError:
                if moment := _with_offset(text):
                    return self._milliseconds(moment)
                raise Unusable(f'does not match {self._section}.time_format, "{self._pattern}"') from None
        number = spelled_number(text, "," if text.count(",") == 1 else ".")
        if number is not None and self._order != "compact":
            return self._number(number)
        try:
            moment = _parse(text, self._order)
        except (ValueError, OverflowError):
            raise Unusable(self._why_not(text)) from None
        return self._milliseconds(moment)

    def _why_not(self, text: str) -> str:
        setting = f"{self._section}.time_format"
        if not date_orders(text):
            return f"is not a time in a known spelling; set {setting} to its strptime pattern"
        if self._order:
            return f"is not {self._order}, as earlier dates are; set {setting}"
        return f'needs the order of day and month; set {setting}, as "%d/%m/%Y %H:%M" or "%m/%d/%Y %H:%M"'

    def _milliseconds(self, moment: datetime) -> float:
        if moment.tzinfo is None:
            offset = self._zone.utcoffset(moment)
            assert offset is not None
            if not isinstance(self._zone, timezone) and offset > self._zone.utcoffset(moment.replace(fold=1)):
                raise Unusable(
                    f"occurs twice in {self._zone}, as clocks go back; send times with an offset, "
                    f"or set {self._section}.timezone to a fixed one"
                )
            return (moment - _NAIVE_EPOCH - offset) / _MILLISECOND
        return (moment - _EPOCH) / _MILLISECOND


_NAIVE_EPOCH = datetime(1970, 1, 1)


def _with_offset(text: str) -> datetime | None:
    """ISO text with an offset means one instant, whatever the settings are."""
    try:
        moment = datetime.fromisoformat(text) if _ISO.fullmatch(text) else None
    except ValueError:
        return None
    return moment if moment and moment.tzinfo else None


def _in_milliseconds(numbers: Floats, unit: str) -> Floats:
    return numbers * 1e3 if unit == "s" else numbers / (_PER_SECOND[unit] / 1e3)


def reads_as_milliseconds(numbers: Floats) -> bool:
    """Whether all are epoch milliseconds beyond doubt: from 1977 to about 2570."""
    return bool(numbers.size and numbers.min() >= 2.2e11 and numbers.max() < 1.9e13)


def _looks_compact(number: Any) -> Any:
    """202403101800 and 20240310180000, which as epoch times fall in 1976 and 2611."""
    return ((number >= 1.99e11) & (number < 2.1e11)) | ((number >= 1.99e13) & (number < 2.1e13))


def _rounded(time: Floats) -> Floats:
    """To microseconds, so that every spelling of an instant gives the same bits.

    From the year 2096 a float no longer holds microseconds safely, and times go to milliseconds.
    """
    whole = np.rint(time)
    if time.size and (whole == time).all() and time.min() > 0 and time.max() <= _LAST:
        return whole
    near = np.abs(time) < 4e12
    time = np.where(near, np.rint(np.where(near, time, 0) * 1e3) / 1e3, whole) + 0.0  # no negative zero
    time[(time < _FIRST) | (time > _LAST)] = np.inf
    return time
