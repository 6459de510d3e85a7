"""The periods that `--average` takes means over."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

import numpy as np

from streamer.model.results import Floats, Integers


class Periods(NamedTuple):
    length: float
    """In milliseconds."""
    offset: float
    """Of local standard time from UTC, so that a day begins at midnight and always has 24 hours."""

    @classmethod
    def of(cls, seconds: float, zone: tzinfo) -> "Periods":
        local = datetime(2025, 1, 1, tzinfo=UTC).astimezone(zone)
        standard = (local.utcoffset() or timedelta()) - (local.dst() or timedelta())
        return cls(1000 * seconds, 1000 * standard.total_seconds())

    def number(self, time: Floats) -> Floats:
        return (time + self.offset) // self.length

    def start(self, number: Floats) -> Floats:
        return number * self.length - self.offset


def group_by(*columns: np.ndarray) -> tuple[Integers, Integers]:
    """The first row of each distinct combination, in sorted order, and the group of each row."""
    order = np.lexsort(columns[::-1])
    first = np.arange(len(order)) == 0
    for column in columns:
        first[1:] |= column[order[1:]] != column[order[:-1]]
    group = np.empty(len(order), np.int64)
    group[order] = np.cumsum(first) - 1
    return order[first], group
