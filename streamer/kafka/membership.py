"""A worker's place in the consumer group, kept on a thread of its own.

The group only shares out partition numbers. So a long restore never costs a worker its place, and no
state changes inside a client's callback. Nothing here is needed for safety but `Assignment.generation`:
the broker refuses a transaction that was made under an assignment which no longer stands.
"""

import hashlib
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from streamer.errors import StateError, StreamerError
from streamer.kafka.calls import CLOSE_DEADLINE
from streamer.kafka.client import Assignment, Client, Displaced, Fault
from streamer.kafka.progress import Origin
from streamer.settings import Settings

log = logging.getLogger(__name__)

_HANDOVER_SECONDS = 2.0
_REBALANCE_PAUSE = 3.0


class Membership:
    def __init__(self, client: Client, settings: Settings) -> None:
        self.assignment: Assignment | None = None
        """The newest; None until the first, and after an eviction."""
        self._name = settings.name
        identity = msgspec.json.encode([Origin.of(settings), settings.spec.identity()], order="sorted")
        self._client_id = f"streamer-{hashlib.sha256(identity).hexdigest()[:16]}"
        self._paused_until = 0.0
        """Zero outside a rebalance."""
        self._working = threading.Lock()
        self._leaving = threading.Event()
        self._failure: Exception | None = None
        self._member = client.member(settings.kafka.input_topic, self._client_id, self)
        self._thread = threading.Thread(target=self._attend, name="kafka-group", daemon=True)
        self._thread.start()

    @property
    def paused(self) -> bool:
        """Whether a rebalance is likely to end before a transaction begun now would.

        A rebalance that takes longer is waiting out a dead member's session. The old assignment stands
        until then, so work goes on under it.
        """
        return time.monotonic() < self._paused_until

    @contextmanager
    def working(self, assignment: Assignment | None) -> Iterator[None]:
        """Hold up a rebalance briefly, so that a transaction under this assignment is not wasted."""
        try:
            with self._working:
                yield
        except Displaced:
            # Had the newer member been ours, a callback would have come before it joined.
            if self.assignment is assignment and not self._paused_until:
                raise self._twin() from None
            raise

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def require_one_configuration(self, client: Client) -> None:
        """Before there is any state to compare with, members compare what they would write."""
        if set(client.members()) - {self._client_id}:
            raise StateError(
                f"another member of the group {self._name} has another model, feature list, input topic or "
                "routing: give each configuration its own name"
            )

    def leave(self) -> None:
        self._leaving.set()
        self._thread.join(CLOSE_DEADLINE + 1)

    def assigned(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self._paused_until = 0.0

    def rebalancing(self) -> None:
        self._paused_until = time.monotonic() + _HANDOVER_SECONDS + _REBALANCE_PAUSE
        if self._working.acquire(timeout=_HANDOVER_SECONDS):
            self._working.release()

    def lost(self) -> None:
        self.assignment = None

    def _twin(self) -> StreamerError:
        return StreamerError(
            f"another worker of {self._name} has the same kafka.worker_id: give each its own"
        )

    def _attend(self) -> None:
        with self._member:
            while not self._leaving.is_set() and not self._failure:
                try:
                    self._member.poll()
                except Displaced:
                    self._failure = self._twin()
                except Fault as fault:
                    log.warning("in the group %s: %s", self._name, fault)
                    self._leaving.wait(0.5)
                except Exception as error:
                    self._failure = error
