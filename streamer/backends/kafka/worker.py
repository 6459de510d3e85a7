"""`streamer run` on Kafka: the loop, with a Kafka source and store, until a signal or the end of a drain."""

import gc
import logging
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from streamer.backends.kafka.clients import connect
from streamer.backends.kafka.clients.base import Closing, Offsets
from streamer.backends.kafka.intake import Drain
from streamer.backends.kafka.membership import Membership, worker_urls
from streamer.backends.kafka.ownership import Ownership
from streamer.backends.kafka.pace import Pace
from streamer.backends.kafka.restore import first_offsets
from streamer.backends.kafka.schema import SchemaShown, settled
from streamer.backends.kafka.source import KafkaSource
from streamer.backends.kafka.split_keys import SplitKeys
from streamer.backends.kafka.store import read_history
from streamer.backends.kafka.topics import NoInput, prepare
from streamer.backends.kafka.transactions import TransactionalStore
from streamer.errors import StreamerError
from streamer.monitor import monitoring
from streamer.runtime.loop import Loop
from streamer.runtime.ports import Fault, Observer
from streamer.runtime.signals import stopped_by_signals
from streamer.runtime.warm_up import warm_up_in_little_memory
from streamer.settings import Settings

log = logging.getLogger(__name__)

_FIRST_CONNECTION_SECONDS = 25.0


def run(settings: Settings, drain: bool) -> None:
    # A transaction holds some 100,000 short-lived objects and no cycles: collecting among them is waste.
    gc.freeze()
    gc.set_threshold(500_000)
    # A commit gives up the interpreter a dozen times, and during a scrape waits this long to get it back.
    sys.setswitchinterval(0.0005)
    with monitoring(settings) as monitor, Worker(settings, monitor, url=monitor.url, drain=drain) as worker:
        monitor.workers = partial(worker_urls, settings)
        monitor.history = partial(read_history, settings)
        inputs = ", ".join(settings.kafka.input_topics)
        log.info("%s reads %s; metrics and page at %s", settings.name, inputs, monitor.url)
        with stopped_by_signals(worker.loop):
            worker.run()
            return
    if drain:
        raise StreamerError("stopped before the input was drained; another run will carry on from here")


class Worker(Closing):
    """What outlives a fault. That includes the place in the group, so one worker's trouble moves nothing."""

    def __init__(self, settings: Settings, *observers: Observer, url: str = "", drain: bool = False) -> None:
        self._settings = settings
        self._split_keys = SplitKeys()
        self.loop = Loop(self._split_keys, *observers)
        self._membership = Membership(settings, url)
        self._pace = Pace(settings.kafka.transaction_timeout)
        self._transactional_id = f"{settings.name}.worker.{settings.kafka.worker_id or uuid.uuid4().hex}"
        self._launched = time.monotonic()
        self._first_offsets: Offsets | None = None
        """Where `kafka.start` pointed at the first connection; None until then."""
        self._draining = drain
        self._drain: Drain | None = None

    def run(self) -> None:
        while True:
            try:
                return self.loop.serve(self.connect)
            except SchemaShown as shown:
                self._settings = shown.settings

    @contextmanager
    def connect(self) -> Iterator[tuple[KafkaSource, TransactionalStore]]:
        gc.collect()  # A fault's traceback makes cycles, which hold all the state that was dropped.
        with self._giving_up_at_the_start(), connect(self._settings) as client:
            if self._first_offsets is None:
                self._first_offsets = first_offsets(client, self._settings)
            topics = prepare(client, self._settings)
            if self._draining and self._drain is None:
                self._drain = Drain(client, topics)
            self._settings = settled(client, self._settings, topics, self.loop.heartbeat) or self._settings
            warm_up_in_little_memory(self._settings, self.loop.heartbeat)
            self._membership.join(topics.shared_out)
            owned = Ownership(
                client, self._settings, topics, self._membership, self._first_offsets, self.loop.heartbeat
            )
            with (
                TransactionalStore(owned, self._transactional_id, self._pace) as store,
                KafkaSource(owned, self._pace, self._split_keys, self._drain) as source,
            ):
                yield source, store

    def close(self) -> None:
        self._membership.leave()

    @contextmanager
    def _giving_up_at_the_start(self) -> Iterator[None]:
        """A cluster that has never answered is more likely a mistake than an outage."""
        try:
            yield
        except NoInput as absence:
            raise absence if self._draining else Fault(str(absence)) from None
        except Fault as fault:
            if self._first_offsets is None and time.monotonic() - self._launched > _FIRST_CONNECTION_SECONDS:
                raise StreamerError(str(fault)) from None
            raise
