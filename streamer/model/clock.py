"""A key's time, taken from its events alone, in epoch milliseconds.

Readings and references have a clock each, so that references may run a day behind the readings.
"""

import math
from typing import Any

from streamer.model.adaptive.constants import DAY, YEAR
from streamer.model.compiled import helper
from streamer.model.layout import Key, Model

_DAY = 1000 * DAY
# A step of more than this is a clock that was reset, unless later events bear it out.
LARGE_JUMP = 5000 * YEAR


@helper
def nearest_time(clock: Any, time: float) -> float:
    """The clock's time or, for an event that comes back from a jump, its time before that jump."""
    came_back = abs(time - clock.time) > LARGE_JUMP and abs(time - clock.before_jump) < abs(time - clock.time)
    return float(clock.before_jump if came_back else clock.time)


@helper
def since_reference(key: Key, time: float) -> float:
    """Seconds from the last reference to `time`: negative for a late event, NaN where there are no times."""
    last = nearest_time(key.reference_clock, time)
    # A clock that has just been reset says nothing, so the event is dated by the key's last reading.
    return float((key.reading_clock.time if time < last - LARGE_JUMP else time) - last) / 1000


@helper
def note_reference(model: Model, key: Key, time: float) -> None:
    """Move the references' clock. It goes back only once a few references have carried on from earlier."""
    clock = key.reference_clock
    key.history.reading_before_reference = key.reading_clock.time
    # The time before a jump runs on, so that references which were dated wrongly still count as recent.
    if abs(time - clock.time) > LARGE_JUMP:
        clock.before_jump, clock.time = clock.time + (key.last.interval if key.last.interval > 0 else 0), time
    elif time > clock.time:
        clock.before_jump += time - clock.time
    clock.behind = (clock.behind + 1 if time >= clock.claimed else 1) if time < clock.time else 0
    if not 0 < clock.behind < model.few:
        clock.time = time
    clock.claimed = time


@helper
def _check_reference_date(key: Key, before: float, leapt: bool) -> None:
    """Readings that carry on from before the last reference show that it was dated ahead.

    If they then leap back to it, they were only a buffer that was sent late.
    """
    now, earlier, clock = key.reading_clock.time, key.history.reading_before_reference, key.reference_clock
    if before == clock.time and earlier <= now < before - _DAY:
        clock.time, clock.claimed = earlier, before
    elif leapt and clock.time == earlier and earlier < clock.claimed <= now:
        clock.time = clock.claimed


@helper
def note_reading(key: Key, time: float) -> None:
    """Move the readings' clock. It goes back, or makes a large jump, only when two in a row agree."""
    clock, last = key.reading_clock, key.last
    before, claimed = clock.time, clock.claimed
    if math.isnan(time):
        return
    if not abs(time - before) > LARGE_JUMP:
        clock.time = before if claimed == before and time < before else time
    elif abs(time - claimed) < abs(claimed - before) * 1.5:
        clock.time = time
    clock.claimed = time

    step = clock.time - before
    _check_reference_date(key, before, step > _DAY and not step < 4 * last.interval)
    # The usual interval leans to the longer gaps, but one outage can only double it.
    if step > last.interval:
        last.interval = min(step, 2 * last.interval)
    elif step > 0:
        last.interval = step if math.isnan(last.interval) else last.interval + (step - last.interval) / 32
    # A curve that came without a time ages from the first reading.
    undated = math.isnan(key.reference_clock.time) or (key.history.count == 0 and abs(step) > LARGE_JUMP)
    if undated and key.history.has_curve:
        key.reference_clock.time = clock.time
