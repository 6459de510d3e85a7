"""Judges a period's readings by their times: whether they are enough, and how to weigh them."""

import math

import numpy as np

from streamer.engine.join.kernel.records import (
    AUTOMATIC,
    BY_TIME,
    FEATURES,
    RECENT_PERIODS,
    TICKS,
    TIME,
    Array,
    Record,
    Rules,
)
from streamer.model.compiled import helper, subroutine

_SILENCE = 4.5
"""A gap of over this many usual gaps is a silence, and not a reading or two that were lost."""


@subroutine
def distinct_times(table: Array, rows: int, first: int, end: int) -> Array:
    """The times of the readings in `table[first:end]`. Those of a summary are spread up to the next row."""
    most = 0
    for row in range(first, end):
        most += int(table[row, TICKS])
    times, count, ticks = np.empty(most), 0, 0
    for row in range(first, end):
        time, ticks = table[row, TIME], max(ticks, int(table[row, TICKS]))
        if row + 1 == end or table[row + 1, TIME] > time:
            length = table[min(row + 1, rows - 1), TIME] - time
            for tick in range(ticks):
                times[count + tick] = time + length * tick / ticks
            count, ticks = count + ticks, 0
    return times[:count]


@subroutine
def judge(
    sensor: Record, readings: Array, times: Array, following: float, value: Record, rules: Rules
) -> tuple[bool, bool]:
    """Whether the readings cover the value's period, and whether to weigh them by the time that each held.

    `times` are their distinct times, and `following` is that of the next reading, or NaN.
    """
    length, count = value.end - value.start, len(times)
    gaps = np.empty(count - 1)
    longest = max(times[0] - value.start, value.end - times[count - 1])
    for at in range(count - 1):
        gaps[at] = times[at + 1] - times[at]
        longest = max(longest, gaps[at])
    # A lone reading shows its cadence only by the distance to the next.
    usual = median(gaps, False) if count > 1 else following - times[0]
    irregular = _irregular(gaps, usual)
    on_change = irregular or _falls_silent_by_choice(readings, times, value, _SILENCE * usual)
    usual_rate, usual_hold = median(sensor.rates, True), median(sensor.holds, False)
    _remember(sensor.cadences, usual)
    _remember(sensor.rates, count / length)
    _remember(sensor.holds, longest if on_change else 0.0)

    cadence = median(sensor.cadences, False)
    expected = 1.0 if math.isnan(cadence) else length / cadence
    no_outage = longest <= (1 - rules.min_coverage) * length
    if (no_outage or irregular) and usual_rate * length < expected:
        # Readings in bursts, or at random times, are never as many as their usual gap suggests.
        expected = usual_rate * length
    covered = count >= rules.min_coverage * math.floor(expected + 1e-6)
    if rules.weighting != AUTOMATIC:
        return covered, rules.weighting == BY_TIME
    if usual_hold > 0 and median(sensor.holds, False) > 0:
        # It reports on change by habit, so few readings mean a steady signal.
        return covered or no_outage or longest <= 1.5 * usual_hold, True
    return covered, on_change


@helper
def _irregular(gaps: Array, usual: float) -> bool:
    """Whether most gaps are over a fifth away from the usual one."""
    unusual = 0
    for gap in gaps:
        unusual += abs(gap - usual) > usual / 5
    return 2 * unusual > len(gaps)


@helper
def _falls_silent_by_choice(readings: Array, times: Array, value: Record, silence: float) -> bool:
    """Whether long silences mean that nothing changed, as against outages or pauses between bursts.

    They do if one is broken by a heartbeat (a lone reading), or if the signal resumes where it left off.
    """
    silent, heartbeat = 0.0, False
    for at, time in enumerate(times):
        before = time - (times[at - 1] if at else value.start)
        after = (times[at + 1] if at + 1 < len(times) else value.end) - time
        heartbeat |= min(before, after) > silence
        silent += before if at and before > silence else 0.0
    if silent <= (times[len(times) - 1] - times[0]) / 4:
        return False
    lowest = highest = readings[0, FEATURES]
    largest_step = largest_across_silence = 0.0
    for row in range(1, len(readings)):
        x = readings[row, FEATURES]
        lowest, highest, step = min(lowest, x), max(highest, x), abs(x - readings[row - 1, FEATURES])
        if readings[row, TIME] - readings[row - 1, TIME] > silence:
            largest_across_silence = max(largest_across_silence, step)
        else:
            largest_step = max(largest_step, step)
    # Noise resumes anywhere, so only a signal that travels further than its steps is evidence.
    return heartbeat or (largest_across_silence <= 1.5 * largest_step and highest - lowest > 3 * largest_step)


@helper
def _remember(history: Array, figure: float) -> None:
    if not math.isnan(figure):
        for period in range(RECENT_PERIODS - 1):
            history[period] = history[period + 1]
        history[RECENT_PERIODS - 1] = figure


@subroutine
def median(figures: Array, high: bool) -> float:
    """The lower or the higher median of the figures that are not NaN; NaN if there are none."""
    known, count = np.empty(len(figures)), 0
    for figure in figures:
        if not math.isnan(figure):
            known[count], count = figure, count + 1
    if not count:
        return math.nan
    # Hoare's selection. NumPy's takes Numba seconds to compile.
    wanted, left, right = (count - 1 + high) // 2, 0, count - 1
    while left < right:
        pivot, up, down = known[wanted], left, right
        while up <= down:
            while known[up] < pivot:
                up += 1
            while known[down] > pivot:
                down -= 1
            if up <= down:
                known[up], known[down] = known[down], known[up]
                up, down = up + 1, down - 1
        left, right = (up if down < wanted else left), (down if wanted < up else right)
    return float(known[wanted])
