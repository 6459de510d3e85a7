"""`streamer run`: sessions, one after another, until a signal, a refusal or the end of a drain.

    connect -> check topics -> join the group -> restore -> transactions ... -> leave
       ^                                                         |
       +----- any Fault: drop all that is in memory -------------+

The place in the group outlives a fault, so one worker's trouble starts no rebalance.
"""

import gc
import logging
import signal
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from streamer.backends.kafka.clients import connect
from streamer.backends.kafka.clients.base import Client
from streamer.backends.kafka.intake import Drain
from streamer.backends.kafka.lists import ListsFound
from streamer.backends.kafka.membership import Membership
from streamer.backends.kafka.session import Session
from streamer.backends.kafka.task import load_kernels
from streamer.backends.kafka.topics import NoInput, prepare
from streamer.errors import StreamerError
from streamer.monitor.board import Board
from streamer.monitor.server import serve
from streamer.runtime.ports import Fault
from streamer.settings import Settings

log = logging.getLogger(__name__)

_FIRST_CONNECTION_SECONDS = 25.0
_STOP_SECONDS = 4
_LONGEST_PAUSE = 2.0


class _Stop(BaseException):
    """Unwinds a worker that was told to stop. Whatever it has not committed is done again later."""


def run(settings: Settings, drain: bool) -> None:
    board = Board(settings)
    worker = Worker(settings, board, drain)
    # A transaction holds some 100,000 short-lived objects and no cycles: collecting among them is waste.
    gc.freeze()
    gc.set_threshold(500_000)
    # A commit gives up the interpreter a dozen times, and during a scrape waits this long to get it back.
    sys.setswitchinterval(0.0005)
    with serve(board, settings.http) as url, _stopped_by_signals(worker):
        log.info("%s reads %s; metrics and page at %s", settings.name, settings.kafka.input_topic, url)
        worker.run()
    if drain and not worker.drained:
        raise StreamerError("stopped before the input was drained; another run will carry on from here")


class Worker:
    def __init__(self, settings: Settings, board: Board, drain: bool) -> None:
        self.stopping = False
        self.drained = False
        self._settings = settings
        self._board = board
        self._draining = drain
        self._drain: Drain | None = None
        self._membership: Membership | None = None
        self._connected = False
        self._transactional_id = f"{settings.name}.worker.{settings.kafka.worker_id or uuid.uuid4().hex}"

    def run(self) -> None:
        try:
            with suppress(_Stop):
                self._run_sessions()
        finally:
            if self._membership:
                self._membership.leave()

    def _run_sessions(self) -> None:
        launched, pause, reported = time.monotonic(), 0.0, ""
        while True:
            began = time.monotonic()
            try:
                self._pulse()
                with connect(self._settings) as client:
                    self._connected = True
                    return self._run_session(client)
            except ListsFound as found:
                self._settings = found.settings
                self._board.adopt(found.settings)
                log.info("the features are %s", ", ".join(found.settings.spec.features))
            except Fault as fault:
                if not self._connected and time.monotonic() - launched > _FIRST_CONNECTION_SECONDS:
                    raise
                log.warning("%s; starting again from the last commit", fault)
            except NoInput as absence:
                if self._draining:
                    raise
                if reported != str(absence):
                    log.warning("%s; waiting for it", reported := str(absence))
            pause = min(2 * pause + 0.05, _LONGEST_PAUSE) if time.monotonic() - began < 10 else 0.0
            time.sleep(pause)

    def _run_session(self, client: Client) -> None:
        topics = prepare(client, self._settings)
        if topics.reference and topics.reference not in topics.found:
            log.warning("the reference topic %s does not exist yet", topics.reference)
        if self._draining and self._drain is None:
            self._drain = Drain(client, topics)
        if self._membership is None:
            load_kernels(self._settings)
            self._membership = Membership(self._settings)
        with Session(
            client, self._settings, topics, self._membership, self._board, self._transactional_id, self._pulse
        ) as session:
            while not self._drained(client, session):
                self._pulse()
                session.step()
            self.drained = True

    def _drained(self, client: Client, session: Session) -> bool:
        if self._drain is None or (positions := session.positions) is None:
            return False
        return self._drain.reached(client, positions)

    def _pulse(self) -> None:
        self._board.beat()
        if self._membership:
            self._membership.raise_failure()
        if self.stopping:
            raise _Stop


@contextmanager
def _stopped_by_signals(worker: Worker) -> Iterator[None]:
    """SIGTERM or SIGINT lets the transaction in hand commit, unless Kafka keeps it waiting."""

    def stop(*_: object) -> None:
        if not worker.stopping:
            worker.stopping = True
            signal.alarm(_STOP_SECONDS)

    def give_up(*_: object) -> None:
        raise _Stop

    handlers = {signal.SIGTERM: stop, signal.SIGINT: stop, signal.SIGALRM: give_up}
    earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        with suppress(_Stop):
            yield
    finally:
        signal.alarm(0)
        for number, handler in earlier.items():
            signal.signal(number, handler)
