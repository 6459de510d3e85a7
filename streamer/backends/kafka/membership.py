"""A worker's place in the consumer group, kept on a thread of its own.

The group only shares out partition numbers. So a long restore never costs a worker its place, and no
state changes inside a client's callback. Nothing here is needed for safety but `Assignment.generation`:
the broker refuses a transaction that was made under an assignment which no longer stands.
"""

import hashlib
import logging
import threading
import time

import msgspec

from streamer.backends.kafka.clients import connect
from streamer.backends.kafka.clients.base import Assignment, Client, Displaced, Member
from streamer.backends.kafka.clients.calls import CLOSE_DEADLINE
from streamer.backends.kafka.progress import Origin
from streamer.errors import StateError, StreamerError
from streamer.runtime.ports import Fault
from streamer.settings import Settings

log = logging.getLogger(__name__)

_HANDOVER_SECONDS = 2.0
_REBALANCE_PAUSE = 3.0
_TWIN_DISPLACEMENTS = 3
_TWIN_SECONDS = 60.0


def worker_urls(settings: Settings) -> list[str]:
    """Where each member of the group serves its page, as it says in its client id."""
    with connect(settings) as client:
        return [url for member in client.members() if (url := member.partition("@")[2])]


class Membership:
    def __init__(self, settings: Settings, url: str = "") -> None:
        self.assignment: Assignment | None = None
        """The newest; None until the first, and after an eviction."""
        self._settings = settings
        models = [each.spec.identity() for _, each in sorted(settings.by_target.items())]
        identity = msgspec.json.encode([Origin.of(settings), *models], order="sorted")
        self._configuration = f"streamer-{hashlib.sha256(identity).hexdigest()[:16]}"
        self._client_id = f"{self._configuration}@{url}"
        self._paused_until = 0.0
        self._between_transactions = threading.Event()
        self._between_transactions.set()
        self._leaving = threading.Event()
        self._failure: Exception | None = None
        self._displaced = threading.Event()
        self._displacements: list[float] = []
        self._thread: threading.Thread | None = None

    def join(self, topic: str) -> None:
        """Begin to share out this topic's partition numbers, unless that has begun."""
        if self._thread is None:
            self._thread = threading.Thread(
                target=self._attend, args=[topic], name="kafka-group", daemon=True
            )
            self._thread.start()

    @property
    def paused(self) -> bool:
        """Whether a rebalance is likely to end before a transaction begun now would.

        A rebalance that takes longer is waiting out a dead member's session. The old assignment stands
        until then, so work goes on under it.
        """
        return time.monotonic() < self._paused_until

    def hold_up_rebalances(self) -> None:
        """Have a rebalance wait briefly, so that the transaction about to be made is not wasted."""
        self._between_transactions.clear()

    def allow_rebalances(self) -> None:
        self._between_transactions.set()

    def displaced(self, assignment: Assignment) -> None:
        """A transaction under this assignment found a newer member in our place."""
        # kafka-python's member never reports this itself. An older assignment may get it after any rejoin.
        if self.assignment is assignment:
            self._displaced.set()

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def require_one_configuration(self, client: Client) -> None:
        """Before there is any state to compare with, members compare what they would write."""
        if {member.partition("@")[0] for member in client.members()} - {self._configuration}:
            raise StateError(
                f"another member of the group {self._settings.name} has another model, feature list, input "
                "topic or routing: give each configuration its own name, or stop every worker before a change"
            )

    def leave(self) -> None:
        self._leaving.set()
        if self._thread:
            self._thread.join(CLOSE_DEADLINE + 1)

    def assigned(self, assignment: Assignment) -> None:
        self.assignment = assignment.after(self.assignment)
        self._paused_until = 0.0

    def rebalancing(self) -> None:
        self._paused_until = time.monotonic() + _HANDOVER_SECONDS + _REBALANCE_PAUSE
        self._between_transactions.wait(_HANDOVER_SECONDS)

    def lost(self) -> None:
        self.assignment = None

    def _attend(self, topic: str) -> None:
        while not self._leaving.is_set() and not self._failure:
            try:
                with self._new_member(topic) as member:
                    self._take_part(member)
            except Fault as fault:
                self._bear(fault)
            except Exception as error:
                self._failure = error

    def _new_member(self, topic: str) -> Member:
        with connect(self._settings) as client:
            return client.member(topic, self._client_id, self)

    def _take_part(self, member: Member) -> None:
        """Return on leaving, or when this member has been displaced and another must join."""
        self._displaced.clear()
        while not self._leaving.is_set() and not self._displaced.is_set():
            try:
                member.poll()
            except Displaced:
                self._displaced.set()
            except Fault as fault:
                self._bear(fault)
        if self._displaced.is_set():
            self.assignment = None
            self._count_displacement()

    def _count_displacement(self) -> None:
        """A member displaces itself if its request to join arrives twice. Only a twin keeps doing it."""
        now = time.monotonic()
        self._displacements = [*(at for at in self._displacements if now - at < _TWIN_SECONDS), now]
        if len(self._displacements) >= _TWIN_DISPLACEMENTS:
            raise StreamerError(
                f"another worker of {self._settings.name} has the same kafka.worker_id: give each its own"
            )
        log.warning("a newer member has this kafka.worker_id; joining the group again")

    def _bear(self, fault: Fault) -> None:
        log.warning("in the group %s: %s", self._settings.name, fault)
        self._leaving.wait(0.5)
