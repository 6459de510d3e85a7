"""The observer of the loop.

The loop's thread calls every method but `ask`. Other threads read the attributes, which are replaced or
only added to, and reach a table or a calibrator through `ask` alone.
"""

import math
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from streamer.engine.partition import Partition
from streamer.monitor.census import Census, take_census
from streamer.monitor.history import Histories, ReadHistory
from streamer.monitor.recent import RecentReadings
from streamer.monitor.service import Health, MetricsStore
from streamer.monitor.silence import ListeningClock
from streamer.monitor.table import KeyTable, TableId
from streamer.monitor.workers import OtherWorkers
from streamer.runtime.ports import Commit, Observer, Status
from streamer.settings import Settings

Answer = TypeVar("Answer")


class _Pace(NamedTuple):
    share: float
    """Of the loop's time, that the census may take."""
    turn: float
    """The seconds that it may take at once."""


_BUSY = _Pace(0.01, 0.002)
_IDLE = _Pace(0.005, 0.010)
_UNCOUNTED = _Pace(0.25, 0.010)
"""Until its first census, a restored partition's keys are missing from the page and the metrics."""
_MOST_SAVED = 0.1
"""Seconds of unused allowance that may be kept."""
_CENSUS_INTERVAL = 1.0
_QUIET_CENSUS_INTERVAL = 3.0
"""With nothing committed since the last census, only ages have moved."""


class Monitor(Observer):
    def __init__(
        self,
        settings: Settings,
        clock: Callable[[], float] = time.monotonic,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self.settings = settings
        self.url = ""
        """The address at which others reach this worker, once it is served."""
        self.history: ReadHistory | None = None
        """Reads a key's calibration records from the store. It is called on threads of its own."""
        self.workers: Callable[[], Sequence[str]] = lambda: [self.url]
        """Gives the `url` of every worker of the fleet. It is called on HTTP threads."""
        self.health = Health(settings.http.stuck_after, clock)
        self.store = MetricsStore()
        self.census = Census()
        self.histories = Histories()
        self.others = OtherWorkers()
        self.listening = ListeningClock(clock())
        self.partitions: Mapping[int, Partition] = {}
        self.tables: Mapping[TableId, KeyTable] = {}
        self.split_keys: frozenset[str] = frozenset()
        """Keys that were also found in another partition."""
        self.fullness = 0.0
        """The keys of the fullest partition, as a share of its limit."""
        self.clock, self.wall_clock = clock, wall_clock
        self.last_turn = clock()
        self._recent: dict[str, RecentReadings] = {}
        self._questions: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._counting: Generator[None, None, Census] | None = None
        self._census_began = self._census_due = -math.inf
        self._allowance = _MOST_SAVED
        self._busy = False

    @property
    def counted(self) -> bool:
        """Whether the census covers every partition that the worker holds."""
        return self.census.shares.keys() == self.tables.keys()

    def assigned(self, partitions: Mapping[int, Partition], restore_seconds: float) -> None:
        kept = {number for number, each in partitions.items() if self.partitions.get(number) is each}
        tables = {name: table for name, table in self.tables.items() if name.partition in kept}
        for name in self.tables.keys() - tables.keys():
            self.tables[name].close()
        self.census = self.census.of_partitions(kept)
        for number in sorted(partitions.keys() - kept):
            self.store.restore_time.observe(restore_seconds)
            calibrators = partitions[number].calibrators
            for target, calibrator in calibrators.items():
                if target not in self._recent:
                    self._recent[target] = RecentReadings(len(calibrator.spec.features), len(calibrators))
                name = TableId(number, target)
                tables[name] = KeyTable(name, calibrator, self.listening, self._recent[target])
        self.partitions, self.tables = dict(partitions), tables
        self.store.lag = {}
        self.health.receiving = False
        self._counting, self._census_due = None, -math.inf

    def committed(self, commit: Commit) -> None:
        self.store.add(commit)
        for effects in commit.effects:
            counts = effects.counts
            self.listening.count_work(counts.events + counts.skipped + counts.rejects.total())
            for target in self.partitions[effects.partition].calibrators:
                self.tables[TableId(effects.partition, target)].note(effects)
        self._busy = True
        self._census_due = min(self._census_due, self._census_began + _CENSUS_INTERVAL)

    def heartbeat(self) -> None:
        self.health.last_heartbeat = self.clock()

    def failed(self, cause: str, *, aborted: bool) -> None:
        self.health.fail(cause)
        self.store.aborts += aborted

    def recovered(self) -> None:
        self.health.failure = None

    def turn(self, status: Status) -> None:
        """Carry the census on within its share of the loop's time, and answer the questions that wait."""
        now = self.health.last_heartbeat = self.clock()
        elapsed, self.last_turn = now - self.last_turn, now
        self.health.receiving, self.store.lag = status.ready, dict(status.lag)
        self.split_keys = status.split_keys
        self.listening.tick(now, status.ready and not self.health.failure, sum(status.lag.values()))

        pace = _UNCOUNTED if not self.counted else _BUSY if self._busy else _IDLE
        self._allowance, self._busy = min(self._allowance + pace.share * elapsed, _MOST_SAVED), False
        if self._allowance > 0 and (self._counting or now >= self._census_due):
            # After a long transaction a longer turn delays nothing much, and keeps up the share.
            self._allowance -= self._count_for(min(self._allowance, max(pace.turn, pace.share * elapsed)))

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
        """Have the loop call `question` on its next turn. Raises TimeoutError if none comes."""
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
            tables, http = list(self.tables.values()), self.settings.http
            self._counting = take_census(tables, self.census, http, self.wall_clock(), self.split_keys)
            shares = [each.key_count / each.key_limit for each in self.partitions.values()]
            self.fullness = max(shares, default=0.0)
            self._census_began = self.clock()
            self._census_due = self._census_began + _QUIET_CENSUS_INTERVAL
        try:
            next(self._counting)
            while time.thread_time() - started < seconds:
                next(self._counting)
        except StopIteration as finished:
            self.census, self._counting = finished.value, None
        spent = time.thread_time() - started
        self.store.census_seconds += spent
        return spent
