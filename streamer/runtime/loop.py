"""The one loop, under every source and store: poll, apply, flush, commit, observe.

connect -> restore -> poll -> apply -> flush -> commit -> observe
   ^                    ^--------------------------------------'
   '---- after any Fault, with all that is in memory dropped
"""

import logging
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager

from streamer.engine.commands import Tick
from streamer.engine.partition import Partition
from streamer.errors import Unavailable
from streamer.runtime.ports import Commit, Fault, Observer, Poll, Receipt, Source, Status, Store

log = logging.getLogger(__name__)

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_REMINDER_SECONDS = 30.0

Connect = Callable[[], AbstractContextManager[tuple[Source[Receipt], Store[Receipt]]]]


class Stopped(BaseException):
    """Unwinds a loop that was told to stop. Whatever it has not committed is done again later."""


class Loop:
    def __init__(
        self,
        *observers: Observer,
        clock: Callable[[], float] = time.time,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self.partitions: Mapping[int, Partition] = {}
        self.stopping = False
        """Set this, from any thread, to have the loop raise `Stopped` after the transaction in hand."""
        self._observers = observers
        self._clock, self._sleep = clock, sleep
        self._leases: Mapping[int, Hashable] = {}
        self._in_transaction = False
        self._pause = 0.0
        """How long the loop last waited after a failure; 0 once it has recovered."""
        self._reported = ("", 0.0)

    def run(self, source: Source[Receipt], store: Store[Receipt]) -> None:
        """Work until the source is exhausted."""
        while not source.exhausted():
            self.step(source, store)

    def serve(self, connect: Connect[Receipt]) -> None:
        """As `run`, but after a fault drop all that is in memory, and start again from the last commit."""
        while True:
            self.heartbeat()
            try:
                return self._run_connected(connect)
            except (Fault, Unavailable) as fault:
                # Only its text is kept, since its traceback leads to all the state that must be freed.
                cause = str(fault)
            self.recover(cause)

    def _run_connected(self, connect: Connect[Receipt]) -> None:
        with connect() as (source, store):
            self.run(source, store)

    def step(self, source: Source[Receipt], store: Store[Receipt]) -> None:
        """Make one transaction, if there is input for one."""
        self.heartbeat()
        self._follow(source.leases(), store)
        try:
            poll = source.poll()
        except Unavailable as cause:
            # Nothing was consumed, so memory still matches the last commit.
            self._fail(str(cause))
        else:
            if poll is not None:
                self._transact(poll, source, store)
            if self._pause and _shows_progress(poll, source):
                self._pause = 0.0
                for observer in self._observers:
                    observer.recovered()
        for observer in self._observers:
            observer.turn(source.status())

    def _transact(self, poll: Poll[Receipt], source: Source[Receipt], store: Store[Receipt]) -> None:
        self._in_transaction = True
        arrival_ms = self._clock() * 1000
        for number, deliveries in poll.deliveries.items():
            for batch, origin in deliveries:
                self.partitions[number].apply(batch, source=origin, arrival_ms=arrival_ms)
        effects = [store.flush(self.partitions[number]) for number in poll.deliveries]
        started = time.monotonic()
        store.commit(effects, poll.receipt)
        self._in_transaction = False
        latency = None if poll.oldest_ms is None else self._clock() - poll.oldest_ms / 1000
        commit = Commit(effects, time.monotonic() - started, latency)
        for observer in self._observers:
            observer.committed(commit)
        source.acknowledge(poll.receipt)

    def heartbeat(self) -> None:
        for observer in self._observers:
            observer.heartbeat()
        if self.stopping:
            raise Stopped

    def recover(self, cause: str) -> None:
        """The one recovery path. After a fault, memory may be ahead of the store, so none of it is kept."""
        self._leases = {}
        self._assign({}, 0.0)
        self._fail(cause)

    def _follow(self, leases: Mapping[int, Hashable], store: Store[Receipt]) -> None:
        """Drop the partitions whose leases have ended, and then restore those of the new leases."""
        if leases == self._leases:
            return
        kept = {number for number, _ in leases.items() & self._leases.items()}
        self._assign({number: self.partitions[number] for number in kept}, 0.0)
        if gained := sorted(leases.keys() - kept):
            for observer in self._observers:
                observer.turn(Status(ready=False))
            started = time.monotonic()
            restored = store.restore(gained)
            self._assign({**self.partitions, **restored}, time.monotonic() - started)
        self._leases = {number: leases[number] for number in self.partitions}

    def _assign(self, partitions: Mapping[int, Partition], restore_seconds: float) -> None:
        if partitions != self.partitions:
            self.partitions = partitions
            for observer in self._observers:
                observer.assigned(partitions, restore_seconds)

    def _fail(self, cause: str) -> None:
        """Report a failure, and wait: not at all after the first, and longer after each that follows."""
        text, reported_at = self._reported
        if not self._pause or text != cause or time.monotonic() - reported_at > _REMINDER_SECONDS:
            log.warning("%s; trying again from the last commit", cause)
            self._reported = (cause, time.monotonic())
        aborted, self._in_transaction = self._in_transaction, False
        for observer in self._observers:
            observer.failed(cause, aborted=aborted)
        self._sleep(self._pause)
        self._pause = min(2 * self._pause + _FIRST_PAUSE, _LONGEST_PAUSE)


def _shows_progress(poll: Poll[Receipt] | None, source: Source[Receipt]) -> bool:
    """Whether input was committed, or none is waiting. A commit that holds no input proves little."""
    if poll is not None:
        batches = [batch for deliveries in poll.deliveries.values() for batch, _ in deliveries]
        return poll.oldest_ms is not None or not all(isinstance(batch, Tick) for batch in batches)
    status = source.status()
    return status.ready and not any(status.lag.values())
