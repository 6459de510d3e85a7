"""The ways in which people and devices write a date and a time."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Literal

DateOrder = Literal["day first", "month first", "compact"]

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
END_OF_DAY = re.compile(r"(?<=\d[ Tt_])24(?=(?::?00){0,2}(?:\.0+)?(?:$|[ Zz+-]))|(?<=^\d{8})24(?=0*$)")
"""What may be the hour of 24:00, the midnight that ends a day."""

# Only names that mean one offset wherever they are used. CST, IST, BST and AST do not.
_ZONE_HOURS = {
    "EST": -5,
    "EDT": -4,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "AKST": -9,
    "AKDT": -8,
    "HST": -10,
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "JST": 9,
    "KST": 9,
    "AWST": 8,
    "ACST": 9.5,
    "ACDT": 10.5,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
}
_ZONE_NAME = re.compile(r"(?<=[\dMm] )(?!GMT|OCT|SEPT|SAT)[A-Z]{2,4}T\b")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?: ?(\d\d):?(\d\d)(?::?(\d\d))?)?", re.ASCII)
# `fromisoformat` takes more than this, and would read the clock time 18.30 as 18:00:00.3.
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?)?"
    r"|\d{8}T\d{4}(?:\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?",
    re.ASCII,
)


def split_zone_name(text: str) -> tuple[str, str | None]:
    """The text with UTC in place of a name such as EDT, and that name. An offset beside it makes it moot."""
    name = _ZONE_NAME.search(text)
    if not name:
        return text, None
    has_offset = re.search(r":\d\d(?:[.,]\d+)? ?[+-]\d", text)
    return f"{text[: name.start()]}UTC{text[name.end() :]}", None if has_offset else name[0]


@lru_cache(maxsize=256)
def zone_offset(name: str, zone: tzinfo, year: int) -> timedelta | None:
    """What a name such as EDT stands for: in the configured zone if that uses it, or else everywhere."""
    for month in (1, 7):
        if (moment := datetime(year, month, 15, tzinfo=zone)).tzname() == name:
            return moment.utcoffset()
    return timedelta(hours=_ZONE_HOURS[name]) if name in _ZONE_HOURS else None


def date_orders(text: str) -> set[DateOrder] | None:
    """The orders in which `text` is a date, or None if its reading does not depend on one."""
    text = split_zone_name(text)[0]
    if _COMPACT.fullmatch(text):
        return {"compact"} if _is_date(text, "compact") else None
    date = _DATE.fullmatch(text)
    if not date or not _needs_order(date):
        return None
    orders: tuple[DateOrder, ...] = ("day first", "month first")
    return {order for order in orders if _is_date(text, order)}


def _is_date(text: str, order: DateOrder) -> bool:
    try:
        parse_time(text, order)
    except ValueError:
        return False
    return True


def _needs_order(date: re.Match[str]) -> bool:
    return len(date[1]) <= 2 and date[2].isdigit()


def parse_time(text: str, order: DateOrder | None) -> datetime:
    """Raises ValueError, also for a date that needs an order and has none."""
    if _ISO.fullmatch(text) and text[11:13] != "24" and text[17:19] != "60":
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


def iso_with_offset(text: str) -> datetime | None:
    """ISO text with an offset means one instant, whatever the settings are."""
    try:
        moment = datetime.fromisoformat(text) if _ISO.fullmatch(text) else None
    except ValueError:
        return None
    return moment if moment and moment.tzinfo else None


def parse_by_pattern(text: str, pattern: str) -> datetime:
    """`strptime`, which is slow; but days repeat, and so do times of day, so each is read once."""
    if halves := _halves(pattern):
        day, _, clock = text.partition(" ")
        try:
            return datetime.combine(_strptime(day, halves[0]), _strptime(clock, halves[1]).time())
        except ValueError:
            pass
    moment = datetime.strptime(text, pattern)
    if "%Z" not in pattern or moment.tzinfo:
        return moment
    # strptime passes over a zone's name, and knows only these two and the machine's own.
    if not re.search("utc|gmt", text, re.IGNORECASE):
        raise ValueError(text)
    return moment.replace(tzinfo=UTC)


@lru_cache(maxsize=8)
def _halves(pattern: str) -> tuple[str, str] | None:
    halves = re.fullmatch(r"((?:%[Yymdb]|[-/.])+) ((?:%[HIMSfp]|[:., ])+)", pattern)
    return (halves[1], halves[2]) if halves else None


@lru_cache(maxsize=4096)
def _strptime(text: str, pattern: str) -> datetime:
    return datetime.strptime(text, pattern)
