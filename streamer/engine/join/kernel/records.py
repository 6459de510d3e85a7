"""What the compiled join knows of a sensor, of its waiting readings, and of a reference value."""

from typing import Any, NamedTuple

import numpy as np

from streamer.model.compiled import subroutine

Array = Any
Record = Any
"""One element of a structured array. Compiled code reads its fields as attributes."""
Tables = Any
"""A Numba list with a two-dimensional float array for each sensor."""

RECENT_SITES = 4
RECENT_PERIODS = 5
NO_SITE = 0.0

SENSOR = np.dtype(
    [
        ("clock", "f8"),  # the latest time that is believed
        ("last_time", "f8"),
        ("last_gaps", "f8", 2),
        ("straggler", "f8"),  # the time of the last reading that came behind the clock
        ("straggler_clock", "f8"),  # the clock when it came
        ("phase", "f8"),  # where the intervals of `Rules.resolution` begin
        ("sites", "f8", RECENT_SITES),  # the latest first
        ("cadences", "f8", RECENT_PERIODS),  # the usual gap between readings in each recent period
        ("rates", "f8", RECENT_PERIODS),  # readings a millisecond
        ("holds", "f8", RECENT_PERIODS),  # the longest gap, if it reported on change; otherwise 0
        ("rows", "i8"),  # how much of its table is in use
        ("tidy_at", "i8"),  # the table is tidied when it has this many rows
    ]
)
NEW_SENSOR = np.array((np.nan, np.nan, 0, np.nan, np.nan, 0, NO_SITE, np.nan, np.nan, np.nan, 0, 0), SENSOR)

# The columns of a sensor's table of waiting readings, which is sorted by time and then site. A row is one
# reading, or stands for several: WEIGHT is how many, and TICKS how many distinct times they had. The last
# reading of a matched period stays behind with no weight, because its state lasts into the next period.
TIME, SITE, WEIGHT, TICKS, FEATURES = range(5)

# The columns of a sensor's table of the spans whose values it has learned, which are apart and in order.
START, END = range(2)

VALUE = np.dtype(
    [
        ("site", "<f8"),
        ("end", "<f8"),
        ("start", "<f8"),
        ("y", "<f8"),
        ("y_std", "<f8"),
        ("arrival", "<f8"),
        ("kind", "u1"),
        ("matched", "?"),  # some sensor had readings in its period
        ("overdue", "?"),  # it has been counted as unmatched
    ],
    align=True,
)
"""A site's mean over [start, end). Arrays of these are sorted by their first three fields."""

# The columns of a table of meetings. In a meeting a sensor is offered a value, before the reading at some
# position in the batch is predicted.
POSITION, SLOT, VALUE_INDEX, OUTCOME = range(4)
NOTHING, UNCOUNTED, LEARNED, SPARSE, REPEATED = range(5)
"""A meeting is UNCOUNTED if it changed the sensor, but with no outcome that a user need hear of."""

AUTOMATIC, BY_COUNT, BY_TIME = range(3)


class Rules(NamedTuple):
    """The settings that the compiled join needs."""

    period: float
    max_delay: float
    resolution: float
    min_coverage: float
    weighting: int
    degree: int
    interactions: bool


@subroutine
def first_row_from(table: Array, rows: int, time: float) -> int:
    """The first of these rows whose time is not before `time`."""
    low, high = 0, rows
    while low < high:
        middle = (low + high) // 2
        if table[middle, TIME] < time:
            low = middle + 1
        else:
            high = middle
    return low


@subroutine
def copy_rows(source: Array, first: int, last: int, target: Array, to: int) -> None:
    """Copy `source[first:last]` to `target[to:]`, which may overlap it. Numba's slices compile slowly."""
    for step in range(last - first):
        row = step if to <= first else last - first - 1 - step
        for column in range(source.shape[1]):
            target[to + row, column] = source[first + row, column]
