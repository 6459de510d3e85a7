"""A sensor's table of waiting readings, whose size does not depend on how fast the sensor reports."""

import math

import numpy as np

from streamer.engine.join.kernel.records import (
    FEATURES,
    SITE,
    TICKS,
    TIME,
    WEIGHT,
    Array,
    Record,
    Rules,
    copy_rows,
    first_row_from,
)
from streamer.engine.join.kernel.summary import summarise
from streamer.model.compiled import helper, subroutine

ALWAYS_KEPT = 256
"""A table of up to this many rows is not summarised."""
MOST_AHEAD = 16_384
"""The most rows kept from beyond the clock's reach, as after a backfill or from a clock that runs wild."""
_FAST = 0.75
"""A reading is summarised if the next follows within this share of the resolution."""


@helper
def hold(sensor: Record, table: Array, time: float, site: float, x: Array, row_of_x: int) -> None:
    """Insert a reading in its place. The table has room for it."""
    row = sensor.rows
    while row and (table[row - 1, TIME], table[row - 1, SITE]) > (time, site):
        row -= 1
    if row < sensor.rows:
        copy_rows(table, row, sensor.rows, table, row + 1)
    table[row, TIME], table[row, SITE], table[row, WEIGHT], table[row, TICKS] = time, site, 1.0, 1.0
    for feature in range(x.shape[1]):
        table[row, FEATURES + feature] = x[row_of_x, feature]
    sensor.rows += 1


@subroutine
def tidy(sensor: Record, table: Array, clock: float, rules: Rules) -> Array:
    """Drop the readings that have waited too long, and summarise fast ones. Returns a table with room.

    When this happens depends only on the sensor's record, so that a restored sensor gives the same bits.
    """
    wait = rules.max_delay + rules.period
    row = first_row_from(table, sensor.rows, clock - wait)
    end = min(sensor.rows, first_row_from(table, sensor.rows, clock + wait) + MOST_AHEAD)
    summarising, kept = end - row > ALWAYS_KEPT, 0
    while row < end:
        after = _end_of_stretch(table, row, end, sensor.phase, rules.resolution) if summarising else row + 1
        size = summarise(table, row, after, rules) if after - row > 1 else 1
        if kept < row:
            copy_rows(table, row, row + size, table, kept)
        row, kept = after, kept + size
    sensor.rows = kept
    sensor.tidy_at = kept + max(kept // 8, min(kept, 128), 4)
    if sensor.tidy_at <= len(table) <= 2 * sensor.tidy_at:
        return table
    resized = np.empty((sensor.tidy_at, table.shape[1]))
    copy_rows(table, 0, kept, resized, 0)
    return resized


@helper
def _end_of_stretch(table: Array, first: int, end: int, phase: float, resolution: float) -> int:
    """The end of the run of fast readings from one site, within one interval, that begins at `first`.

    The reading before a silence is left out, since it may hold for all of that silence.
    """
    row = first
    if row + 1 < end and table[row + 1, TIME] - table[row, TIME] < _FAST * resolution:
        interval_end = phase + (math.floor((table[first, TIME] - phase) / resolution) + 1) * resolution
        while (
            row + 1 < end
            and table[row, TIME] < interval_end
            and table[row, SITE] == table[first, SITE]
            and table[row, WEIGHT] > 0
            and table[row + 1, TIME] - table[row, TIME] < _FAST * resolution
        ):
            row += 1
    return max(row, first + 1)
