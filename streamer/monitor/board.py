"""What a loop tells the outside.

The loop's thread calls every method but `ask`. Other threads read the attributes, which are replaced or
only added to, and reach a calibrator through `ask` alone.
"""

import math
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, TypeVar

from streamer.engine.calibrator import Calibrator
from streamer.engine.counts import Counts
from streamer.monitor import metrics
from streamer.monitor.census import Census, take_census
from streamer.monitor.recent import RecentReadings
from streamer.monitor.silence import ListeningClock
from streamer.monitor.watch import Watch
from streamer.settings import Settings

Answer = TypeVar("Answer")

_CENSUS_INTERVAL = 1.0
_QUIET_CENSUS_INTERVAL = 3.0
"""With nothing committed since the last census, only ages have moved."""
# The share of the loop's time that the census may take, and the seconds that it may take at once.
_BUSY_PACE = (0.025, 0.002)
_IDLE_PACE = (0.005, 0.010)
_MOST_SAVED = 0.25
"""Seconds of unused allowance that may be kept, so that a change of partitions shows soon."""


@dataclass(slots=True)
class Histogram:
    bounds: tuple[float, ...]
    counts: Counter[int] = field(default_factory=Counter)
    """By the index of the bucket."""
    total: float = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class Board:
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        self.adopt(settings)
        self.ready = False
        self.totals = Counts()
        self.aborts = 0
        self.lag: Mapping[tuple[str, int], int] = {}
        self.latency = Histogram(metrics.LATENCY.bounds)
        self.commit_time = Histogram(metrics.COMMIT_TIME.bounds)
        self.restore_time = Histogram(metrics.RESTORE_TIME.bounds)
        self.monitor_seconds = 0.0
        self.census = Census()
        self.watches: Mapping[int, Watch] = {}
        self._clock = clock
        self._beaten = self._settled = clock()
        self._listening = ListeningClock(clock())
        self._questions: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._counting: Generator[None, None, Census] | None = None
        self._census_began = self._census_due = -math.inf
        self._allowance = _MOST_SAVED
        self._busy = False

    def adopt(self, settings: Settings) -> None:
        """Only while no partition is owned."""
        self.settings = settings
        self.recent = RecentReadings(len(settings.spec.features))

    @property
    def healthy(self) -> bool:
        return self._clock() - self._beaten < self.settings.http.stuck_after

    def own(self, partition: int, calibrator: Calibrator, restore_seconds: float) -> None:
        """Show a restored calibrator, in place of any earlier one of that partition."""
        self.disown(partition)
        watch = Watch(partition, calibrator, self.settings.spec, self._listening, self.recent)
        self.watches = {**self.watches, partition: watch}
        self.restore_time.observe(restore_seconds)

    def disown(self, partition: int) -> None:
        if partition in self.watches:
            self.watches[partition].close()
        self.watches = {held: watch for held, watch in self.watches.items() if held != partition}
        self.census = self.census.without(partition)
        self._counting, self._census_due = None, -math.inf

    def set_ready(self, ready: bool) -> None:
        self.ready = ready

    def set_lag(self, lag: Mapping[tuple[str, int], int]) -> None:
        self.lag = dict(lag)

    def aborted(self) -> None:
        self.aborts += 1

    def committed(self, tallies: list[Counts], commit_seconds: float, latency_seconds: float | None) -> None:
        for tally in tallies:
            self.totals.events += tally.events
            self.totals.skipped += tally.skipped
            self.totals.rejects.update(tally.rejects)
            self.totals.references.update(tally.references)
            self._listening.count_work(tally.events + tally.skipped + tally.rejects.total())
        self.commit_time.observe(commit_seconds)
        if latency_seconds is not None:
            self.latency.observe(max(latency_seconds, 0.0))  # A producer's clock may run ahead.
        self._busy = True
        self._census_due = min(self._census_due, self._census_began + _CENSUS_INTERVAL)

    def beat(self) -> None:
        self._beaten = self._clock()

    def settle(self) -> None:
        """Take a short turn. Call this only while every calibrator holds nothing but committed state."""
        self.beat()
        elapsed, self._settled = self._beaten - self._settled, self._beaten
        self._listening.tick(self._settled, self.ready, sum(self.lag.values()))
        share, turn = _BUSY_PACE if self._busy else _IDLE_PACE
        self._allowance, self._busy = min(self._allowance + share * elapsed, _MOST_SAVED), False
        if self._allowance > 0 and (self._counting or self._settled >= self._census_due):
            # After a long transaction a longer turn delays nothing much, and keeps up the share.
            self._allowance -= self._count_for(min(self._allowance, max(turn, share * elapsed)))
        for _ in range(self._questions.qsize()):
            question, answer = self._questions.get()
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(question())
                except Exception as error:  # It belongs to whoever asked, and must not end the loop.
                    answer.set_exception(error)

    def count_now(self) -> None:
        """Take a whole census at once, however long that holds up the loop."""
        self._counting = None
        self._count_for(math.inf)

    def ask(self, question: Callable[[], Answer], timeout: float) -> Answer:
        """Have the loop call `question` when it next settles. Raises TimeoutError if it does not."""
        answer: Future[Answer] = Future()
        self._questions.put((question, answer))
        try:
            return answer.result(timeout)
        finally:
            answer.cancel()

    def _count_for(self, seconds: float) -> float:
        """Carry the census on for about this much processor time, and return the time that it took."""
        started = time.thread_time()
        if self._counting is None:
            limit, pinned = metrics.keys_to_show(self.settings), self.settings.http.pinned_keys
            self._counting = take_census(list(self.watches.values()), self.census, limit, pinned)
            self._census_began = self._clock()
            self._census_due = self._census_began + _QUIET_CENSUS_INTERVAL
        try:
            next(self._counting)
            while time.thread_time() - started < seconds:
                next(self._counting)
        except StopIteration as finished:
            self.census, self._counting = finished.value, None
        spent = time.thread_time() - started
        self.monitor_seconds += spent
        return spent
