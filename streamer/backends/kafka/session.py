"""The transaction loop, from one connection to the first fault."""

import logging
import time
from collections.abc import Collection, Iterable

from streamer.backends.kafka.clients.base import Assignment, Client, Closing, Offsets, Writer
from streamer.backends.kafka.intake import Intake
from streamer.backends.kafka.lists import ListFinder
from streamer.backends.kafka.membership import Membership
from streamer.backends.kafka.restore import Pulse, await_earlier_owners, restore
from streamer.backends.kafka.round import Pace, Round
from streamer.backends.kafka.sideline import Sideline
from streamer.backends.kafka.task import Output, Result, Task
from streamer.backends.kafka.topics import Topics
from streamer.monitor.board import Board
from streamer.runtime.ports import Fault
from streamer.settings import Settings

log = logging.getLogger(__name__)

_LEAST_INTERVAL = 0.015
"""Between the starts of transactions. Back to back they load the brokers, and end hardly sooner."""
_SURVEY_INTERVAL = 2.0
_RENEWAL_INTERVAL = 600.0


class _Reassigned(Exception):
    """The partitions that were being restored are not all ours any more."""


class Session(Closing):
    """All the memory that a transaction can touch. After a fault it is dropped whole."""

    def __init__(
        self,
        client: Client,
        settings: Settings,
        topics: Topics,
        membership: Membership,
        board: Board,
        transactional_id: str,
        pulse: Pulse,
    ) -> None:
        self._client = client
        self._settings = settings
        self._topics = topics
        self._membership = membership
        self._board = board
        self._transactional_id = transactional_id
        self._pulse = pulse
        self._sideline = Sideline()
        self._lists = ListFinder(client, settings, topics, pulse)
        self._assignment: Assignment | None = None
        self._tasks: dict[int, Task] = {}
        self._intake: Intake | None = None
        self._next_round = self._next_survey = self._next_renewal = 0.0
        self._split_reported = False
        # Opening the writer settles any transaction that this worker left open, so it precedes a restore.
        self._timeout = settings.kafka.transaction_timeout
        self._writer = self._open_writer()
        self._pace = Pace(client.records_per_second, self._timeout)

    @property
    def positions(self) -> Offsets | None:
        """Between steps, how far our partitions are committed; None without an assignment."""
        return _positions(self._tasks.values()) if self._assignment else None

    def step(self) -> None:
        """Follow the group, or make one transaction, or wait a moment for input."""
        if self._membership.assignment is not self._assignment:
            try:
                self._follow(self._membership.assignment)
            except _Reassigned:
                self._suspend(keep=())
            return
        with self._membership.working(self._assignment):
            if intake := None if self._membership.paused else self._intake:
                self._work(intake)
        if intake is None:
            time.sleep(0.05)
        self._board.settle()
        if time.monotonic() > self._next_survey:
            self._survey()

    def _commit(self, outputs: Iterable[Output], tasks: Collection[Task], writer: Writer) -> list[Result]:
        """Make predictions, rejects, state and offsets visible together, or not at all."""
        assert self._assignment
        with writer.transaction() as transaction:
            for output in outputs:
                transaction.write(*output)
            results = [task.result() for task in tasks]
            for result in results:
                for checkpoint in result.outputs:
                    transaction.write(*checkpoint)
            self._vet_new_keys({key for result in results for key in result.new_keys})
            # The broker fences a stalled worker only through its offsets, so they always go in.
            transaction.advance(_positions(tasks), self._assignment.generation)
        return results

    def _work(self, intake: Intake) -> None:
        time.sleep(max(self._next_round - time.monotonic(), 0))
        work = Round(intake, self._tasks, self._pace.records, self._lists, self._sideline)
        if time.monotonic() > self._next_renewal:
            # The group's offsets expire unless they are committed now and then.
            work.tasks.update(self._tasks.values())
            self._next_renewal = time.monotonic() + _RENEWAL_INTERVAL
        if work.tasks:
            writer = self._writer_for(sum(len(output.values) for output in work.first))
            started = time.monotonic()
            self._next_round = started + _LEAST_INTERVAL
            try:
                results = self._commit(work, work.tasks, writer)
            except Fault:
                self._board.aborted()
                raise
            seconds = time.monotonic() - started
            self._pace.observe(work.records, seconds)
            self._board.committed([result.tally for result in results], seconds, work.latency)
        intake.release(_positions(self._tasks.values()))

    def _writer_for(self, records: int) -> Writer:
        """One command can make any number of records, too many for the usual timeout."""
        usual = self._settings.kafka.transaction_timeout
        timeout = max(usual, 2 * records // self._client.records_per_second)
        if timeout != self._timeout or self._writer.spent:
            self._writer.close()
            self._timeout = timeout
            self._writer = self._open_writer()
        return self._writer

    def _open_writer(self) -> Writer:
        try:
            return self._client.writer(self._transactional_id, self._timeout)
        except Fault as fault:
            raise Fault(
                f"cannot start transactions ({fault}); a cluster of fewer than three brokers needs a lower "
                "transaction.state.log.replication.factor and transaction.state.log.min.isr"
            ) from None

    def _follow(self, assignment: Assignment | None) -> None:
        """Take up a new assignment, keeping the tasks that nobody else can have advanced."""

        def pulse() -> None:
            self._pulse()
            newest = self._membership.assignment
            if newest is None or not partitions <= newest.partitions:
                raise _Reassigned

        unbroken = assignment and self._assignment and assignment.member_id == self._assignment.member_id
        granted = assignment.partitions if assignment else frozenset()
        partitions = granted.intersection(range(self._topics.count(self._topics.state)))
        self._suspend(keep=partitions if unbroken else ())
        if assignment is None:
            return
        started = time.monotonic()
        self._require_same_topics()
        sources = [place for partition in partitions for place in self._topics.sources(partition)]
        group = await_earlier_owners(self._client, sources, pulse)
        self._suspend(
            keep=[at for at, task in self._tasks.items() if task.positions.items() <= group.items()]
        )
        missing = sorted(partitions - self._tasks.keys())
        restored = restore(self._client, self._settings, self._topics, missing, group, pulse)
        self._lists.known |= any(task.calibrator.has_model for task in restored)
        if not all(task.calibrator.has_model for task in restored):
            self._membership.require_one_configuration(self._client)
        for task in restored:
            self._tasks[task.partition] = task
            self._board.own(task.partition, task.calibrator, time.monotonic() - started)
        self._assignment = assignment
        self._begin(len(restored), time.monotonic() - started)

    def _begin(self, restored: int, seconds: float) -> None:
        # The first commit marks each partition with this input, and puts the group's offsets
        # right. If the group has moved on meanwhile, the next assignment makes it instead.
        if self._tasks and self._membership.assignment is self._assignment:
            with self._membership.working(self._assignment):
                self._commit([], self._tasks.values(), self._writer_for(0))
            self._next_renewal = time.monotonic() + _RENEWAL_INTERVAL
            self._intake = Intake(self._client, self._topics, self.positions or {})
        keys = sum(len(task.calibrator.slots) for task in self._tasks.values())
        owned = sorted(self._tasks)
        log.info("own partitions %s with %d keys (%d restored in %.2f s)", owned, keys, restored, seconds)
        self._next_survey = 0.0
        self._board.set_ready(True)

    def _suspend(self, keep: Iterable[int]) -> None:
        self._board.set_ready(False)
        self._board.set_lag({})
        self._assignment = None
        if self._intake:
            self._intake.close()
            self._intake = None
        for partition in self._tasks.keys() - keep:
            del self._tasks[partition]
            self._board.disown(partition)

    def _survey(self) -> None:
        self._require_same_topics()
        positions = self.positions or {}
        positions = {place: at for place, at in positions.items() if place.topic != self._topics.commands}
        ends = self._client.ends(list(positions))
        self._board.set_lag({place: max(0, ends[place] - at) for place, at in positions.items()})
        self._next_survey = time.monotonic() + _SURVEY_INTERVAL

    def _require_same_topics(self) -> None:
        """The next session will find out whether the change does harm."""
        before, now = self._topics.found, Topics.find(self._client, self._settings).found
        if changed := sorted(name for name in {*before, *now} if before.get(name) != now.get(name)):
            raise Fault(f"{', '.join(changed)} was created, deleted or given more partitions")

    def _vet_new_keys(self, new_keys: set[str]) -> None:
        """A key that looks new may have a posterior in another partition, unless we place keys ourselves."""
        if new_keys and not self._topics.routed:
            # Its message was fetched before this look-up, so partitions added before it was sent show.
            self._require_same_topics()
            self._report_split_keys(new_keys)

    def _report_split_keys(self, new_keys: set[str]) -> None:
        """A worker sees only its own partitions; `streamer check` sees them all."""
        if self._split_reported:
            return
        seen: set[str] = set()
        for task in self._tasks.values():
            held = task.calibrator.slots.keys() & new_keys
            if split := held & seen:
                log.error(
                    "the key %r is in two partitions of %s, so its posterior is split: give all producers "
                    'one partitioner, or set input.key; "streamer check" lists such keys',
                    min(split),
                    self._topics.input,
                )
                self._split_reported = True
                return
            seen |= held

    def close(self) -> None:
        self._sideline.close()
        self._suspend(keep=())
        self._writer.close()


def _positions(tasks: Iterable[Task]) -> Offsets:
    return {place: offset for task in tasks for place, offset in task.positions.items()}
