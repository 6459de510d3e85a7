"""Which references are offered to the sample, and when the estimate is renewed by event time.

It goes through the events one by one, so nothing depends on where a batch begins or ends.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.model.compiled import kernel
from streamer.model.pool.moments import is_learned
from streamer.model.results import Floats, Integers

FULL, DUE, DONE = range(3)
"""Why `gather` stopped."""
FEWEST_NEWS = 24
"""A new day counts once this many references have come since the last renewal."""
LONGEST_WAIT = 4
"""In days. The wait between renewals is a day at first, and grows by one every month."""
_DAY = 86_400_000
_DAYS = 1 << 15

PROGRESS = np.dtype(
    [
        ("references", "<i8"),  # before the last renewal
        ("news", "<i8"),  # references since
        ("quota", "<i8"),  # so much news renews the estimate, whatever the time
        ("age", "<i8"),  # in days on which there were references
        ("rows", "<i8"),  # in the window
        ("worst_rank", "<f8"),  # a key of a higher rank has no chance of a place in this window
        ("days", "u1", (_DAYS // 8,)),  # a bit for each day that has been counted, round a circle
    ]
)


@kernel
def gather(
    progress: NDArray[Any], window: Floats, renewing: bool, anchor_ids: Floats, frozen: NDArray[Any],
    events: tuple[Integers, Floats, Floats, Floats, NDArray[np.uint8], Integers, NDArray[np.uint8]],
    start: int,
) -> tuple[int, int]:  # fmt: skip
    """Copy references into the window, from row `start` on. Returns the first row not dealt with, and why.

    A set of days, unlike a clock, is not upset by a wrong date, or by keys whose clocks disagree.
    """
    state = progress[0]
    slots, time, x, y, kind, n, status = events
    for row in range(start, len(slots)):
        if np.isnan(y[row]) or not is_learned(kind[row], status[row]):
            continue
        if renewing and state.news >= FEWEST_NEWS and not np.isnan(time[row]):
            day = int(time[row] // _DAY) % _DAYS
            if not state.days[day // 8] & 1 << day % 8:
                state.days[day // 8] |= 1 << day % 8
                state.age += 1
                if state.age % min(1 + state.age // 30, LONGEST_WAIT) == 0:
                    return row, DUE
        anchor, number = anchor_ids[slots[row]], n[row] + 1.0
        if anchor / (number * number) <= state.worst_rank and not frozen[row]:
            if state.rows == len(window):
                return row, FULL
            cells = window[state.rows]
            cells[0], cells[1], cells[2], cells[3] = anchor, number, time[row], y[row]
            for feature in range(x.shape[1]):
                cells[4 + feature] = x[row, feature]
            state.rows += 1
        state.news += 1
        if renewing and state.news >= state.quota:
            return row + 1, DUE
    return len(slots), DONE
