"""A field of times as epoch milliseconds."""

import math
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, timezone
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.formats.cells import (
    Cells,
    Instants,
    Unusable,
    is_absent,
    longest,
    name_of,
    plain_texts,
    read_column,
    read_each,
    spelled_number,
    trimmed,
)
from streamer.formats.columns import Floats, as_list, take
from streamer.formats.layout import Layout
from streamer.formats.spellings import (
    END_OF_DAY,
    DateOrder,
    date_orders,
    iso_with_offset,
    parse_by_pattern,
    parse_time,
    split_zone_name,
    zone_offset,
)

_LOCAL_EPOCH = datetime(1970, 1, 1)
_EPOCH = _LOCAL_EPOCH.replace(tzinfo=UTC)
_MILLISECOND, _MICROSECOND = timedelta(milliseconds=1), timedelta(microseconds=1)
_HOUR_MICROS = 3_600_000_000
_FIRST, _LAST = -62135596800000.0, 253402300799999.0  # the years 1 to 9999
_FIRST_INSTANT, _LAST_INSTANT = np.datetime64("1700-01-01", "us"), np.datetime64("2250-01-01", "us")
"""Between these, a float holds every microsecond."""
_SERIAL_DAY_OF_1970, _LAST_SERIAL_DAY = 25569, 2958465
_LONGEST_PART = 40
_MIDNIGHT = datetime.min.time()
_PLAIN_CLOCKS = {"": "00:00", "%H:%M": "00:00", "%H:%M:%S": "00:00:00"}
"""The ends of a pattern that ISO 8601 shares, and midnight in each."""
_PER_MILLISECOND = {"ms": 1.0, "us": 1e3, "ns": 1e6}


class Unsettled(Unusable):
    """The time casts doubt on how the others are read, so a file cannot go on without a setting."""


class TimeReader:
    def __init__(self, layout: Layout, order: DateOrder | None = None) -> None:
        options = layout.options
        self._section = layout.section
        self._zone_unknown = layout.zone_unknown
        self._stamp_unknown = layout.stamp_unknown
        self._pattern = options.time_format
        self._unit = options.time_unit
        self._zone = options.zone
        self._order = order
        self._numbers_are_dates = self._pattern is not None or order == "compact"

    def column(self, parts: list[Cells]) -> Floats:
        """NaN where a record has no time, and infinity where `record` refuses it."""
        if isinstance(parts[0], Instants):
            time = self._instants(parts[0])
        elif len(parts) > 1 or self._numbers_are_dates:
            time = self._in_parts([as_list(cells) for cells in parts])
        else:
            time = read_column(parts[0], self._cell, self._texts, self._from_epoch)
        return _rounded(time)

    def record(self, parts: tuple[Any, ...]) -> float:
        """One record's time, from its cell in each of the time's fields."""
        time = float(_rounded(np.array([self._unrounded(parts)]))[0])
        if math.isinf(time):
            raise Unusable("is no single instant within the years 1 to 9999")
        return time

    def _instants(self, cells: Instants) -> Floats:
        known = (cells.times >= _FIRST_INSTANT) & (cells.times <= _LAST_INSTANT)
        micros = np.where(known, cells.times.view(np.int64), 0)
        time = (micros - self._offsets(micros) if cells.local else micros) / 1e3
        rest = (~known | np.isnan(time)).nonzero()[0].tolist()
        time[rest] = read_each(self._cell, [cells[row] for row in rest])
        return time

    def _in_parts(self, parts: list[list[Any]]) -> Floats:
        time = np.full(len(parts[0]), np.nan)
        if all(set(map(type, cells)) == {str} and longest(cells) <= _LONGEST_PART for cells in parts):
            time = self._in_bulk(list(map(" ".join, zip(*parts, strict=True))))
        rest = np.isnan(time).nonzero()[0]
        time[rest] = _each_distinct(
            self._unrounded, list(zip(*(take(cells, rest) for cells in parts), strict=True))
        )
        return time

    def _unrounded(self, parts: tuple[Any, ...]) -> float:
        if len(parts) == 1:
            return self._cell(parts[0])
        texts = [trimmed(part) if type(part) is str else _digits(part) for part in parts]
        if all(texts):
            return self._text(" ".join(texts))
        if not any(texts):
            return math.nan
        if not any(texts[1:]) and (moment := iso_with_offset(texts[0])):
            return self._milliseconds(moment)
        raise Unusable("lacks a part")

    def _cell(self, cell: object) -> float:
        if cell is None:
            return math.nan
        if isinstance(cell, str):
            return self._text(trimmed(cell))
        if self._numbers_are_dates:
            return self._text(_digits(cell))
        if type(cell) is not int and not isinstance(cell, float):
            raise Unusable("is not a time")
        return self._number(float(cell) if abs(cell) < 1e300 else math.inf)

    def _number(self, number: float) -> float:
        if not self._unit and _looks_compact(number):
            raise Unusable(
                f'may be a date or an epoch time; set {self._section}.time_format, as "%Y%m%d%H%M%S", '
                f"or {self._section}.time_unit"
            )
        return float(self._from_epoch(np.array([number]))[0])

    def _from_epoch(self, numbers: Floats) -> Floats:
        """With no unit set, the size tells it, for all times from 1973 on."""
        if not self._unit and reads_as_milliseconds(numbers):
            return numbers
        if self._unit == "spreadsheet":
            return self._from_serial_days(numbers)
        size = np.abs(numbers)
        with np.errstate(over="ignore"):
            if self._unit:
                return _in_milliseconds(numbers, self._unit)
            time = np.where(size < 1e11, _in_milliseconds(numbers, "s"), numbers)
        if not (size < 1e11).all():
            time = np.where(size < 1e14, time, _in_milliseconds(numbers, "us"))
            time = np.where(size < 1e17, time, _in_milliseconds(numbers, "ns"))
            time[_looks_compact(numbers)] = np.inf
        return time

    def _from_serial_days(self, days: Floats) -> Floats:
        """Spreadsheets count local days, and print too few digits of them to give more than the second."""
        known = (days > 0) & (days < _LAST_SERIAL_DAY)
        seconds = np.rint((np.where(known, days, 0) - _SERIAL_DAY_OF_1970) * 86400).astype(np.int64)
        time = seconds * 1e3 - self._offsets(seconds * 1_000_000) / 1e3
        for row in np.isnan(time).nonzero()[0].tolist():
            time[row] = read_each(self._milliseconds, [_LOCAL_EPOCH + timedelta(seconds=int(seconds[row]))])[
                0
            ]
        return np.where(known, time, np.where(np.isnan(days), np.nan, np.inf))

    def _texts(self, texts: list[str]) -> Floats:
        """`_cell` of each, with epoch numbers and ISO times read in bulk."""
        if ":" not in texts[0] and (numbers := plain_texts(texts, ".")) is not None:
            return self._from_epoch(numbers)
        time = self._in_bulk(texts)
        rest = np.isnan(time).nonzero()[0]
        time[rest] = _each_distinct(self._cell, take(texts, rest))
        return time

    def _in_bulk(self, texts: list[str]) -> Floats:
        """The times that are ISO 8601, or would be if their dates were; NaN for all others."""
        from streamer.formats import iso  # loads Numba, which `send` seldom needs

        if self._pattern or texts[0][4:5] != "-":
            texts = self._with_iso_dates(texts)
        micros, kinds = iso.read_iso(texts)
        time = np.where(kinds == iso.UNREAD, np.nan, micros / 1e3)
        if (local := kinds == iso.LOCAL).any():
            time[local] = (micros[local] - self._offsets(micros[local])) / 1e3
        return time

    def _with_iso_dates(self, texts: list[str]) -> list[str]:
        """Rewrite "13/03/2025 09:00" as "2025-03-13 09:00", and all else as "". Each date is parsed once."""
        clock_pattern = (self._pattern or "").partition(" ")[2]
        midnight = _PLAIN_CLOCKS.get(clock_pattern)
        if not midnight or longest(texts) > 2 * _LONGEST_PART or (self._pattern and not clock_pattern):
            return [""] * len(texts)
        days = [text.partition(" ")[0] for text in texts]
        clocks = [text.partition(" ")[2] for text in texts]
        starts = {day: self._parsed(f"{day} {midnight}") for day in set(days)}
        dates = {
            day: f"{at.date()} " if at and at.timetz() == _MIDNIGHT else "?" for day, at in starts.items()
        }
        if self._pattern and set(map(len, clocks)) != {len(midnight)}:
            clocks = [clock if len(clock) == len(midnight) else "" for clock in clocks]
        return list(map(str.__add__, map(dates.__getitem__, days), clocks))

    def _offsets(self, local_micros: NDArray[np.int64]) -> Floats | float:
        """The zone's offsets, in microseconds; NaN within an hour in which it changes."""
        if self._zone_unknown:
            return math.nan
        if isinstance(self._zone, timezone):
            return self._zone.utcoffset(None) / _MICROSECOND
        hours, rows = np.unique(local_micros // _HOUR_MICROS, return_inverse=True)
        offsets = []
        for hour in hours.tolist():
            start = _LOCAL_EPOCH + timedelta(hours=hour)
            seen = {
                *self._both_offsets(start),
                *self._both_offsets(start + timedelta(hours=1, microseconds=-1)),
            }
            offsets.append(seen.pop() / _MICROSECOND if len(seen) == 1 else math.nan)
        return np.array(offsets)[rows]

    def _both_offsets(self, local: datetime) -> tuple[timedelta, timedelta]:
        """The offsets before and after a change of the clocks, which differ only while it takes place."""
        before, after = self._zone.utcoffset(local), self._zone.utcoffset(local.replace(fold=1))
        assert before is not None and after is not None
        return before, after

    def _text(self, text: str) -> float:
        if is_absent(text):
            return math.nan
        if not self._pattern and self._order != "compact":
            number = spelled_number(text, "," if text.count(",") == 1 else ".")
            if number is not None:
                return self._number(number)
        names_zone = not self._pattern or "%Z" in self._pattern
        plain, zone_name = split_zone_name(text) if names_zone else (text, None)
        moment = self._parsed(plain)
        # The 24 might instead be a day or a year, and then the two readings differ.
        if (midnight := self._end_of_day(plain)) and moment in (None, midnight):
            moment = midnight
            if self._stamp_unknown:
                raise Unsettled(
                    "suggests that times mark the end of each period; "
                    'set reference.stamp to "end", or to "start" if they mark its start'
                )
        if moment is None:
            raise Unusable(self._why_not(text))
        if zone_name:
            if (offset := zone_offset(zone_name, self._zone, moment.year)) is None:
                raise Unusable(
                    f"has the zone {zone_name}, whose offset is not the same everywhere; "
                    f'set {self._section}.timezone to a zone that uses it, as "America/Chicago" uses CST'
                )
            moment = moment.replace(tzinfo=timezone(offset))
        return self._milliseconds(moment)

    def _parsed(self, text: str) -> datetime | None:
        try:
            return parse_by_pattern(text, self._pattern) if self._pattern else parse_time(text, self._order)
        except (ValueError, OverflowError):
            return iso_with_offset(text)

    def _end_of_day(self, text: str) -> datetime | None:
        """24:00 is 00:00 of the next day."""
        hour = END_OF_DAY.search(text)
        start = hour and self._parsed(f"{text[: hour.start()]}00{text[hour.end() :]}")
        if not start or start.hour or start.minute or start.second or start.date() == date.max:
            return None
        return start + timedelta(days=1)

    def _why_not(self, text: str) -> str:
        setting = f"{self._section}.time_format"
        if self._pattern:
            return f'does not match {setting}, "{self._pattern}"'
        if not date_orders(text):
            return f"is not a time in a known spelling; set {setting} to its strptime pattern"
        if self._order:
            return f"is not {self._order}, as earlier dates are; set {setting}"
        return f'needs the order of day and month; set {setting}, as "%d/%m/%Y %H:%M" or "%m/%d/%Y %H:%M"'

    def _milliseconds(self, moment: datetime) -> float:
        if moment.tzinfo is not None:
            return (moment - _EPOCH) / _MILLISECOND
        if self._zone_unknown:
            raise Unsettled(
                f"has no offset, and input.timezone is not UTC; set {self._section}.timezone to the zone "
                'that is meant, or to "UTC"'
            )
        if isinstance(self._zone, timezone):
            return (moment - _LOCAL_EPOCH - self._zone.utcoffset(None)) / _MILLISECOND
        before, after = self._both_offsets(moment)
        if before > after:
            raise Unusable(
                f"occurs twice in {self._zone}, as clocks go back; send times with an offset, "
                f"or set {self._section}.timezone to a fixed one"
            )
        return (moment - _LOCAL_EPOCH - before) / _MILLISECOND


def _each_distinct(read: Callable[[Any], float], cells: list[Any]) -> Floats:
    """The sensors of a fleet often report at the same times, and each of those is parsed once."""
    kinds = set(map(type, chain.from_iterable(cells) if cells and type(cells[0]) is tuple else cells))
    # A list has no hash, and true equals 1.
    if not kinds <= {str, int, float, type(None)}:
        return read_each(read, cells)
    distinct = list(dict.fromkeys(cells))
    times = dict(zip(distinct, read_each(read, distinct).tolist(), strict=True))
    return np.fromiter(map(times.__getitem__, cells), np.float64, len(cells))


def iso_text(time: Floats) -> list[str]:
    """A spelling that every `TimeReader` reads back to the same bits."""
    whole = np.floor(time)
    micros = whole.astype(np.int64) * 1000 + np.rint((time - whole) * 1000).astype(np.int64)
    return [text + "+00:00" for text in np.datetime_as_string(micros.view("datetime64[us]")).tolist()]


def reads_as_milliseconds(numbers: Floats) -> bool:
    """Whether all are epoch milliseconds beyond doubt: from 1977 to about 2570."""
    return bool(numbers.size and numbers.min() >= 2.2e11 and numbers.max() < 1.9e13)


def _digits(cell: object) -> str:
    """A part of a date that came as a number."""
    return "" if isinstance(cell, float) and math.isnan(cell) else name_of(cell)


def _in_milliseconds(numbers: Floats, unit: str) -> Floats:
    return numbers * 1e3 if unit == "s" else numbers / _PER_MILLISECOND[unit]


def _looks_compact(number: Any) -> Any:
    """202403101800 and 20240310180000, which as epoch times fall in 1976 and 2611."""
    return ((number >= 1.99e11) & (number < 2.1e11)) | ((number >= 1.99e13) & (number < 2.1e13))


def _rounded(time: Floats) -> Floats:
    """To microseconds, so that every spelling of an instant gives the same bits.

    From the year 2096 a float no longer holds microseconds safely, and times go to milliseconds.
    """
    whole = np.rint(time)
    if ((whole == time) & (time > 0) & (time <= _LAST)).all():
        return whole
    near = np.abs(time) < 4e12
    time = np.where(near, np.rint(np.where(near, time, 0) * 1e3) / 1e3, whole) + 0.0  # no negative zero
    time[(time < _FIRST) | (time > _LAST)] = np.inf
    return time
