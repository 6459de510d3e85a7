"""Whether a key has gone silent, at any cadence and at any distance between event time and the wall clock.

Either clock alone misleads. By event time, a sensor with a wrong clock, or behind a gateway that uploads
hourly, looks silent while it still sends. By arrival, an hourly sensor whose backlog came in a second looks
silent a moment later. So a key is silent only when it is overdue by both.
"""

import numpy as np
from numpy.typing import NDArray

from streamer.model.results import Floats

PATIENCE = 4
"""How many of its usual intervals a key may let pass."""
SHORTEST_SILENCE = 10.0
"""Seconds. Anything less is within the delays of producers and transactions."""
SLOWEST_INTERVAL = 86400.0
"""Assumed of a key that has shown no cadence yet."""
_PAUSE_MEMORY = 20
"""A pause is forgotten after this many times its own length."""
_LONGEST_TICK = 2.0
_CAUGHT_UP_WITHIN = 10.0


class ListeningClock:
    """Counts the seconds in which a reading would have been seen, had it been sent.

    It stands still while the worker restores, is behind or is stalled: that silence is not the sensor's.
    """

    def __init__(self, now: float) -> None:
        self.seconds = 0.0
        self.caught_up = True
        """Whether the unread input is no more than a few seconds' work."""
        self._ticked = now
        self._recent_work = 0.0

    def count_work(self, records: int) -> None:
        self._recent_work += records

    def tick(self, now: float, ready: bool, lag: int) -> None:
        elapsed, self._ticked = now - self._ticked, now
        self._recent_work /= 1 + elapsed / _CAUGHT_UP_WITHIN
        self.caught_up = lag <= self._recent_work
        if ready and self.caught_up:
            self.seconds += min(elapsed, _LONGEST_TICK)


def learn_pauses(pause: Floats, longest: Floats, usual: Floats) -> tuple[Floats, Floats]:
    """Update the longest recent pause, and the usual one, which is the longest to have come twice."""
    fading = pause / _PAUSE_MEMORY
    return np.fmax(longest - fading, pause), np.fmax(usual - fading, np.minimum(longest, pause))


def fleet_time(clocks: Floats) -> float:
    """The event time that the fleet has reached. A median, so that a few wrong clocks do not move it."""
    known = np.sort(clocks[~np.isnan(clocks)])
    return float(known[len(known) // 2]) if len(known) else np.nan


def judge_silence(
    *,
    since_arrival: Floats,
    unheard: Floats,
    longest_pause: Floats,
    usual_pause: Floats,
    behind_fleet: Floats,
    interval: Floats,
) -> tuple[Floats, NDArray[np.bool_]]:
    """Seconds since each key's last reading, and whether that is too long.

    `since_arrival` is by the wall clock, `unheard` and the pauses are by the listening clock, and
    `behind_fleet` and `interval` are by event time.
    """
    # A pause that the key's own cadence explains need not come twice to be believed.
    expected_pause = np.fmax(usual_pause, np.minimum(longest_pause, interval))
    overdue = unheard > np.fmax(PATIENCE * expected_pause, SHORTEST_SILENCE)
    age = np.fmax(since_arrival, unheard)
    age = np.where(overdue, np.fmax(behind_fleet, age), age)
    by_arrival = np.where(np.isnan(usual_pause), SLOWEST_INTERVAL, usual_pause)
    cadence = np.where(np.isnan(interval), by_arrival, interval)
    return age, overdue & (age > PATIENCE * cadence)
