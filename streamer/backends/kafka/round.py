"""How much goes into one transaction: little when caught up, about a second's work on a backlog."""

import math
import time
from collections.abc import Iterator, Mapping

from streamer.backends.kafka.intake import Intake
from streamer.backends.kafka.lists import ListFinder
from streamer.backends.kafka.sideline import Sideline
from streamer.backends.kafka.task import Output, Task

_IDLE_SECONDS = 0.19
_FETCH_SECONDS = 0.02
_LONGEST_SECONDS = 1.0
_BACKLOG_MESSAGES = 500
"""A read that brings fewer than this has caught up."""


class Pace:
    """How many records a transaction may hold and still end well within its timeout.

    It starts low, so that a worker whose transactions were aborted for their length gets on after all.
    """

    def __init__(self, most_records: int, timeout: float) -> None:
        self._most_records = most_records
        self._seconds = timeout / 3
        self.records = most_records // 16

    def observe(self, records: int, seconds: float) -> None:
        if records >= self.records or seconds > self._seconds:
            fitting = int(records * self._seconds / seconds)
            self.records = min(max(fitting, self.records // 2, 1), self._most_records)


class Round:
    """Works while it is iterated, so that the client sends one batch's output during the next batch."""

    def __init__(
        self,
        intake: Intake,
        owned: Mapping[int, Task],
        most_records: int,
        lists: ListFinder,
        sideline: Sideline,
    ) -> None:
        self.tasks: set[Task] = set()
        """Those that have moved."""
        self.records = 0
        """Of output so far."""
        self._oldest_ms = math.inf
        self._intake, self._owned, self._lists, self._sideline = intake, owned, lists, sideline
        self._rest = self._work(most_records)
        self.first = next(self._rest, [])
        """The first batch's output. It is made before the transaction opens, since it may take long."""

    def __iter__(self) -> Iterator[Output]:
        yield from self.first
        for outputs in self._rest:
            yield from outputs

    @property
    def latency(self) -> float | None:
        """The age in seconds of the oldest message."""
        return time.time() - self._oldest_ms / 1000 if self._oldest_ms < math.inf else None

    def _work(self, most_records: int) -> Iterator[list[Output]]:
        intake, wait, deadline = self._intake, _IDLE_SECONDS, math.inf
        # What the last round left over is the tail of a full read.
        brought = _BACKLOG_MESSAGES if intake.has_pending else 0
        while intake.in_slice or (self.records < most_records and time.monotonic() < deadline):
            if (place := intake.upcoming(wait)) is None:
                return
            if place.topic == intake.topics.commands and self.tasks:
                return  # A command's output has no bound, so it must be `first`.
            brought += self._consume(self._owned[intake.topics.owner(place)])
            deadline = min(deadline, time.monotonic() + _LONGEST_SECONDS)
            yield [output for task in self.tasks for output in task.take_outputs()]
            if not intake.has_pending:
                if brought < _BACKLOG_MESSAGES:
                    return
                wait, brought = _FETCH_SECONDS, 0

    def _consume(self, task: Task) -> int:
        """Give the next batch to its task, and return its size in messages or in records."""
        batch, values = self._intake.take()
        self._lists.vet(batch, values)
        if values and (timestamp := batch.get.timestamp(batch.messages[0])) > 0:
            self._oldest_ms = min(self._oldest_ms, timestamp)
        before = task.untaken
        task.consume(batch, values, self._sideline)
        if not self.tasks:
            task.finish()
        self.tasks.add(task)
        self.records += (made := task.untaken - before)
        return max(made, len(values))
