"""What happens when a sensor is offered a value."""

import math

import numpy as np

from streamer.engine.join.kernel.cadence import distinct_times, judge, median
from streamer.engine.join.kernel.records import (
    BY_TIME,
    END,
    LEARNED,
    NOTHING,
    REPEATED,
    SITE,
    SPARSE,
    START,
    TICKS,
    TIME,
    UNCOUNTED,
    WEIGHT,
    Array,
    Record,
    Rules,
    Tables,
    copy_rows,
    first_row_from,
)
from streamer.model.compiled import helper, subroutine
from streamer.model.results import ORDINARY

_OLD_SPANS_REMEMBERED = 8


@subroutine
def meet(
    sensor: Record, table: Array, learned: Tables, slot: int, value: Record, rules: Rules, pools: list[Array]
) -> int:
    """Offer a value, and return the outcome.

    If it is learned, add its weighted readings to `pools`, with their mean time in the first row.
    """
    outcome = NOTHING
    if value.site == sensor.sites[0] and sensor.phase != value.start % rules.resolution:
        # From now on no summary straddles the start of this value, or of others in step with it.
        sensor.phase, outcome = value.start % rules.resolution, UNCOUNTED
    if value.end > sensor.clock:
        return outcome

    first = first_row_from(table, sensor.rows, value.start)
    end = first_row_from(table, sensor.rows, value.end)
    following = table[end, TIME] if end < sensor.rows else math.nan
    inherits = 0 < first < sensor.rows and _holds_into(table, first - 1, value, rules)
    readings, count = _copy_period(table, sensor.rows, first, end, value.site, inherits)
    times = distinct_times(readings, len(readings), int(inherits), inherits + count)
    # Where every silence is known to be a steady state, the state that it began in covers a period.
    steady = rules.weighting == BY_TIME and inherits and (count > 0 or table[first, SITE] == value.site)
    if not len(times) and not steady:
        return outcome
    _take_period(sensor, table, first, end, value)

    if _has_learned(learned[slot], value):
        # A straggler or two is no news. Most of a period again means that readings were sent again.
        few = len(times) * median(sensor.cadences, False) < (value.end - value.start) / 2
        return UNCOUNTED if few else REPEATED
    covered, by_time = False, True
    if len(times):
        covered, by_time = judge(sensor, readings[: inherits + count], times, following, value, rules)
    if not (covered or steady):
        return SPARSE
    oldest = sensor.clock - rules.max_delay - rules.period
    learned[slot] = _with_span(learned[slot], value.start, value.end, oldest)
    pool = readings[(0 if by_time else inherits) : inherits + count]
    if by_time:
        _weigh_by_time(pool, value)
    pool[0, TIME] = (value.start + value.end) / 2 if by_time else _mean_time(times)
    pools.append(pool)
    return LEARNED


@helper
def _holds_into(table: Array, row: int, value: Record, rules: Rules) -> bool:
    """Whether the last reading before a period may stand for its beginning, where time is the weight."""
    if table[row, SITE] != value.site:
        return False
    silence = table[row + 1, TIME] - table[row, TIME]
    if rules.weighting == BY_TIME:
        return bool(silence <= rules.max_delay)
    # Before a spot check or a calibration point, the sensor was measuring something else.
    ordinary = value.kind == ORDINARY and value.end - value.start >= rules.period
    return bool(ordinary and silence <= rules.period)


@helper
def _copy_period(
    table: Array, rows: int, first: int, end: int, site: float, inherits: bool
) -> tuple[Array, int]:
    """A site's unused readings in `table[first:end]`, and how many they are.

    Before them comes the reading that they inherit, if any, and after them the table's next row, if any.
    """
    readings, size = np.empty((end - first + 2, table.shape[1])), 0
    for row in range(first - inherits, min(end + 1, rows)):
        if not first <= row < end or (table[row, SITE] == site and table[row, WEIGHT] > 0):
            copy_rows(table, row, row + 1, readings, size)
            size += 1
    return readings[:size], size - inherits - (end < rows)


@helper
def _take_period(sensor: Record, table: Array, first: int, end: int, value: Record) -> None:
    """Remove a period's readings, so that none is learned twice. The last stays behind with no weight."""
    if first == end:
        return
    # What stayed behind from the period just before has now served. Anything older may serve another.
    site, previous_start = value.site, 2 * value.start - value.end
    served = first > 0 and table[first - 1, WEIGHT] == 0 and table[first - 1, TIME] >= previous_start
    kept = first - served
    for row in range(first, end):
        if table[row, SITE] == site:
            table[row, WEIGHT] = table[row, TICKS] = 0.0
        if table[row, SITE] != site or row == end - 1:
            copy_rows(table, row, row + 1, table, kept)
            kept += 1
    copy_rows(table, end, sensor.rows, table, kept)
    sensor.rows -= end - kept


@helper
def _weigh_by_time(readings: Array, value: Record) -> None:
    """Weigh each reading by how long it held within the period. Rows at one time share that time."""
    first = 0
    while first < len(readings):
        time, end, weight = readings[first, TIME], first, 0.0
        while end < len(readings) and readings[end, TIME] == time:
            weight, end = weight + readings[end, WEIGHT], end + 1
        held = (readings[end, TIME] if end < len(readings) else value.end) - max(time, value.start)
        for row in range(first, end):
            readings[row, WEIGHT] = held * (readings[row, WEIGHT] / weight if weight else 1.0)
        first = end


@helper
def _mean_time(times: Array) -> float:
    excess = 0.0
    for time in times:
        excess += time - times[0]
    return float(times[0] + round(excess / len(times)))


@helper
def _has_learned(spans: Array, value: Record) -> bool:
    for span in range(len(spans) - 1, -1, -1):
        if spans[span, START] <= value.start:
            return bool(value.end <= spans[span, END])
    return False


@helper
def _with_span(spans: Array, start: float, end: float, oldest: float) -> Array:
    """The spans with one more. Of the gaps before `oldest`, which only a backfill can fill, few are kept."""
    first = last = 0
    for span in range(len(spans)):
        first += spans[span, END] < start
        last += spans[span, START] <= end
    if first < last:
        start, end = min(start, spans[first, START]), max(end, spans[last - 1, END])
    merged = np.empty((len(spans) + 1 - (last - first), 2))
    copy_rows(spans, 0, first, merged, 0)
    merged[first, START], merged[first, END] = start, end
    copy_rows(spans, last, len(spans), merged, first + 1)
    old = first_row_from(merged, len(merged), oldest)
    excess = max(old - _OLD_SPANS_REMEMBERED, 0)
    for closed in range(excess):
        _close_shortest_gap(merged, old - closed)
    return merged[: len(merged) - excess]


@helper
def _close_shortest_gap(spans: Array, among: int) -> None:
    after = 1
    for span in range(2, among):
        if spans[span, START] - spans[span - 1, END] < spans[after, START] - spans[after - 1, END]:
            after = span
    spans[after - 1, END] = spans[after, END]
    copy_rows(spans, after + 1, len(spans), spans, after)
