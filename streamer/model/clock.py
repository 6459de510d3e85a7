"""A key's time, taken from its events alone, in epoch milliseconds.

A clock is two cells: the time that it believes, and the time that the last event claimed. Readings and
references have a clock each, so readings without y alter nothing but a reference's wrong date, and
references may run a day behind.
"""

import math

from streamer.model.compiled import Cells, at, helper
from streamer.model.layout import READING_CLOCK, READING_INTERVAL, REFERENCE_CLOCK, TIME_BEFORE_REFERENCE

_DAY = 86_400_000.0
LARGE_JUMP = 366 * _DAY


@helper
def tick(clock: Cells, time: float) -> None:
    """Follow the events' times, but go back, or make a large jump, only when two in a row agree.

    So one late event leaves the clock alone, and no wrong time can freeze it.
    """
    if math.isnan(time):
        return
    now, claimed = clock[0], clock[1]
    if not abs(time - now) > LARGE_JUMP:
        clock[0] = now if claimed == now and time < now else time
    elif abs(time - claimed) < abs(claimed - now) * 1.5:
        clock[0] = time
    clock[1] = time


@helper
def _check_reference_date(row: Cells, before: float, leapt: bool) -> None:
    """Readings that carry on from before the last reference show that it was dated ahead.

    If they then leap back to it, they were only a buffer that was sent late.
    """
    now, earlier, claimed = row[READING_CLOCK], row[TIME_BEFORE_REFERENCE], row[REFERENCE_CLOCK + 1]
    if before == row[REFERENCE_CLOCK] and earlier <= now < before - _DAY:
        row[REFERENCE_CLOCK] = earlier
        row[REFERENCE_CLOCK + 1] = before if before - earlier <= LARGE_JUMP else earlier
    elif leapt and row[REFERENCE_CLOCK] == earlier and earlier < claimed <= min(now, earlier + LARGE_JUMP):
        row[REFERENCE_CLOCK] = claimed


@helper
def note_reading(row: Cells, time: float) -> None:
    """Move the readings' clock, and follow their usual interval, which one outage can only double."""
    before = row[READING_CLOCK]
    tick(at(row, READING_CLOCK), time)
    step, usual = row[READING_CLOCK] - before, row[READING_INTERVAL]
    _check_reference_date(row, before, step > _DAY and not step < 4 * usual)
    if step > usual:
        row[READING_INTERVAL] = min(step, 2 * usual)
    elif step > 0:
        row[READING_INTERVAL] = step if math.isnan(usual) else usual + (step - usual) / 32


@helper
def since_reference(row: Cells, time: float) -> float:
    """Seconds from the last reference to `time`: negative for a late event, NaN where there are no times."""
    believed, claimed = row[REFERENCE_CLOCK], row[REFERENCE_CLOCK + 1]
    if not time >= min(believed, claimed) - LARGE_JUMP:
        time = row[READING_CLOCK]
    agrees_with_a_jump = abs(claimed - believed) > LARGE_JUMP and abs(time - claimed) < abs(time - believed)
    return float(time - (claimed if agrees_with_a_jump else believed)) / 1000
