"""A sensor's own clock, and the values that fall due as it moves.

A value is offered to a sensor once it has arrived and the sensor's clock has reached the end of its period.
So the order of arrival does not change what is learned, and no prediction uses a period that had not ended.
"""

import math

from streamer.engine.join.kernel.records import NO_SITE, RECENT_SITES, Array, Record
from streamer.model.compiled import helper, subroutine


@helper
def advance_clock(sensor: Record, time: float, period: float) -> None:
    """Believe a jump of over two periods, either way, only as far as the reading before it agrees."""
    usual_gap = min(sensor.last_gaps[0], sensor.last_gaps[1])
    if abs(time - sensor.clock) <= 2 * max(period, usual_gap):
        sensor.clock = max(sensor.clock, time)
    else:
        earlier, later = min(sensor.last_time, time), max(sensor.last_time, time)
        sensor.clock = min(max(sensor.clock, earlier), later)
    sensor.last_gaps[1] = sensor.last_gaps[0]
    sensor.last_gaps[0] = time - sensor.last_time
    sensor.last_time = time


@helper
def visit(sensor: Record, site: float) -> None:
    """Put a site first among the sensor's recent ones."""
    displaced = site
    for place in range(RECENT_SITES):
        sensor.sites[place], displaced = displaced, sensor.sites[place]
        if displaced == site:
            break


@helper
def follow_stragglers(sensor: Record, time: float, before: float, period: float) -> tuple[float, float]:
    """Follow the readings that come behind the clock, as when a buffer is uploaded beside live readings.

    The clock has passed their values already, so a value must be offered again once its stragglers are
    complete: when the next one lies beyond its period, or when none has come for a whole period.
    Returns the last straggler's time and how far its period may reach to be complete, or NaNs.
    """
    straggler, complete_until = sensor.straggler, math.nan
    if time < before:
        complete_until = min(time, sensor.straggler_clock)
    elif sensor.clock - sensor.straggler_clock > period:
        complete_until = sensor.straggler_clock
    else:
        return math.nan, math.nan
    sensor.straggler = time if time < sensor.clock else math.nan
    sensor.straggler_clock = sensor.clock
    return straggler, complete_until


@subroutine
def find_due(
    sensor: Record, before: float, straggler: float, complete_until: float, values: Array, due: list[int]
) -> None:
    """Add to `due` the values of its recent sites whose end or start the clock has just passed."""
    for place in range(RECENT_SITES):
        site = sensor.sites[place]
        if site == NO_SITE:
            continue
        if complete_until > straggler:
            index = _first_ending_after(values, site, straggler)
            if _ends_by(values, index, site, complete_until) and values[index].start <= straggler:
                _insert_by_period(values, due, index)
        if sensor.clock > before:
            index = _first_ending_after(values, site, before)
            while _ends_by(values, index, site, sensor.clock):
                _insert_by_period(values, due, index)
                index += 1
            if _ends_by(values, index, site, math.inf) and before < values[index].start <= sensor.clock:
                _insert_by_period(values, due, index)


@helper
def _ends_by(values: Array, index: int, site: float, time: float) -> bool:
    return bool(index < len(values) and values[index].site == site and values[index].end <= time)


@helper
def _first_ending_after(values: Array, site: float, time: float) -> int:
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) // 2
        value = values[middle]
        if value.site < site or (value.site == site and value.end <= time):
            low = middle + 1
        else:
            high = middle
    return low


@subroutine
def _insert_by_period(values: Array, due: list[int], index: int) -> None:
    """Keep `due` in order of time, whichever site each value is from."""
    place = len(due)
    due.append(index)
    while place and values[due[place - 1]].end > values[index].end:
        due[place] = due[place - 1]
        place -= 1
    due[place] = index
