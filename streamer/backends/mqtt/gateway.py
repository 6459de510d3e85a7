"""The source and the store of an MQTT worker.

    receive -> learn -> commit the state and the outbox -> acknowledge -> publish the outbox

Until the commit, the broker holds a message and would deliver it again. From the commit on, the outbox
holds its results. So a crash at any point loses nothing, though a result may be published twice.
"""

import logging
import sqlite3
import time
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np

from streamer.backends.mqtt.connection import RECEIVE_MAXIMUM, Connection, Message, Refused
from streamer.backends.mqtt.outbox import Outbox, Outgoing
from streamer.backends.mqtt.redelivery import Received
from streamer.backends.mqtt.topics import Origin, Topics
from streamer.backends.sqlite import SqliteStore
from streamer.backends.store import load
from streamer.engine.commands import Tick
from streamer.engine.effects import Effects
from streamer.engine.partition import Partition, References
from streamer.errors import Unavailable
from streamer.formats.columns import Decoded
from streamer.formats.decoding import decoder_for, settle_schema
from streamer.formats.encode import reject_value
from streamer.formats.output import calibration_values, encoder_for
from streamer.runtime.ports import Delivery, Fault, Heartbeat, Poll, Source, Status, Store
from streamer.runtime.warm_up import warm_up_in_little_memory
from streamer.settings import Settings

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_PUBLISH_SECONDS = 0.5
"""How long results may hold up input. The broker may drop what waits too long, and the outbox does not."""
_BATCH_BYTES = 8 << 20
_QUIET_SECONDS = 2.0
"""MQTT cannot say how much input is waiting, so this long a silence ends a drain."""


class Receipt(NamedTuple):
    taken: Sequence[Message] = ()
    """All the messages to acknowledge."""
    new: Sequence[Message] = ()
    """Those of them that had not come before."""


class Gateway(Source[Receipt], Store[Receipt]):
    def __init__(
        self, settings: Settings, database: SqliteStore, heartbeat: Heartbeat, *, drain: bool
    ) -> None:
        assert settings.mqtt
        self._mqtt, self._topics = settings.mqtt, Topics(settings)
        self._database, self._heartbeat, self._drain = database, heartbeat, drain
        self._outbox, self._received = Outbox(database.sql), Received(database.sql)
        self._connection: Connection | None = None
        self._connected = ExitStack()
        self._has_connected = False
        self._last_input = time.monotonic()
        self._adopt(settings)
        self._settle_schema([])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Give the broker a moment to confirm what was sent, so that a restart repeats nothing."""
        with self._connected, suppress(Unavailable, Fault):
            deadline = time.monotonic() + 1
            while self._connection and self._is_publishing and time.monotonic() < deadline:
                self._connection.exchange(_POLL_SECONDS)
                self._outbox.send(self._connection)
            self._delete_confirmed()

    def leases(self) -> Mapping[int, Hashable]:
        """The partition is made anew once the lengths of lists are known."""
        return {0: self._settings.lists is None}

    def restore(self, numbers: Collection[int]) -> dict[int, Partition]:
        # The session comes first, so that the broker keeps what is published while the model is compiled.
        with suppress(Unavailable):
            self._receive()
        warm_up_in_little_memory(self._settings, self._heartbeat)
        self._partition = load(self._settings, self._database, live=True)
        return {0: self._partition}

    def poll(self) -> Poll[Receipt] | None:
        if commands := self._database.take_commands():
            return Poll({0: list(map(Delivery, commands))}, Receipt())
        if not (taken := self._receive()):
            self._delete_confirmed()
            return (
                Poll({0: [Delivery(Tick())]}, Receipt()) if self._partition.due(time.time() * 1000) else None
            )
        self._last_input = time.monotonic()
        new = self._received.new_among(
            [each for each in taken if self._topics.origin(each.topic)], self._timed
        )
        if self._settings.lists is None and self._settle_schema(new):
            return None
        if len(new) < len(taken):
            log.debug("passed over %d messages that had come before", len(taken) - len(new))
        return Poll({0: list(self._deliveries(new))}, Receipt(taken, new), taken[0].arrival_ms)

    def commit(self, effects: Sequence[Effects], receipt: Receipt) -> None:
        messages = [message for each in effects for message in self._outgoing(each)]
        with self._transaction():
            self._database.stage(effects)
            self._outbox.stage(messages)
            self._received.stage(receipt.new)

    def acknowledge(self, receipt: Receipt) -> None:
        if self._connection:
            self._connection.acknowledge(receipt.taken)
            del self._connection.received[: len(receipt.taken)]

    def status(self) -> Status:
        ready = self._connection is not None and not self._outbox.refused
        return Status(ready, lag={("outbox", 0): self._outbox.size})

    def exhausted(self) -> bool:
        quiet = time.monotonic() - self._last_input > _QUIET_SECONDS
        return self._drain and quiet and self._connection is not None and not self._is_publishing

    @property
    def _is_publishing(self) -> bool:
        return self._outbox.size > self._outbox.refused

    def _receive(self) -> list[Message]:
        """The messages that have come and are not yet acknowledged."""
        try:
            return self._exchange(self._connection or self._connect())
        except Unavailable:
            # What was received and not acknowledged comes again on the next connection.
            self._connection = None
            self._connected.close()
            raise

    def _exchange(self, connection: Connection) -> list[Message]:
        """Exchange packets until the outbox is empty and no more input is at hand, or time is up."""
        received, size, started = connection.received, 0, time.monotonic()
        # The broker keeps QoS 1 within RECEIVE_MAXIMUM. These limits are for QoS 0 and for large messages.
        while len(received) <= RECEIVE_MAXIMUM and size < _BATCH_BYTES:
            self._outbox.send(connection)
            left = started + (_PUBLISH_SECONDS if self._is_publishing else _POLL_SECONDS) - time.monotonic()
            # A sample of one message would let a stray one fix the length of a list.
            patient = self._is_publishing or not received or self._settings.lists is None
            count = len(received)
            if left <= 0 or not (connection.exchange(left if patient else 0) or patient):
                break
            size += sum(len(each.payload) for each in received[count:])
        return received.copy()

    def _connect(self) -> Connection:
        session = self._mqtt.client_id or f"streamer-{self._topics.name}"
        try:
            connection = self._connected.enter_context(Connection(self._mqtt, session))
            if not connection.session_present and self._received.forget_packet_ids():
                log.warning(
                    "%s has lost this worker's session, and any message that waited in it", connection
                )
            connection.subscribe(self._topics.filters)
        except Refused as refusal:
            # A worker that has been running outlasts a broker's bad moment; a wrong setting stops it at once.
            raise (Unavailable(str(refusal)) if self._has_connected else refusal) from None
        except Unavailable as cause:
            raise (Refused(str(cause)) if self._drain and not self._has_connected else cause) from None
        self._delete_confirmed()
        self._outbox.rewind()
        self._connection, self._has_connected, self._last_input = connection, True, time.monotonic()
        log.info("subscribed to %s on %s", ", ".join(self._topics.filters), connection)
        return connection

    def _adopt(self, settings: Settings) -> None:
        self._settings = settings
        self._decoders = {False: decoder_for(settings)}
        if settings.reference:
            self._decoders[True] = decoder_for(settings, references=True)
        self._encoder = encoder_for(settings)

    def _settle_schema(self, messages: Sequence[Message]) -> bool:
        """Fix the lengths of lists, if a stored model or these messages show them."""
        sample = [each.payload for each in messages if not self._origin(each).is_reference]
        stored = self._database.stored_features(self._settings.by_target)
        if settled := settle_schema(self._settings, stored, lambda: sample):
            self._adopt(settled)
        return settled is not None

    def _deliveries(self, messages: Sequence[Message]) -> Iterator[Delivery]:
        for are_references, group in groupby(messages, lambda each: self._origin(each).is_reference):
            run = list(group)
            decoded = self._decode(run, [each.arrival_ms for each in run])
            yield Delivery(References(decoded, time.time() * 1000) if are_references else decoded, run)

    def _decode(self, messages: Sequence[Message], times: list[int]) -> Decoded:
        """The messages are all readings, or all references."""
        decoder = self._decoders[self._origin(messages[0]).is_reference]
        keys = [self._origin(each).key for each in messages]
        return decoder.decode([each.payload for each in messages], keys, lambda: times)

    def _timed(self, messages: list[Message]) -> list[bool]:
        """Which messages hold readings with their own time. The join knows a repeated reference itself."""
        positions = [at for at, each in enumerate(messages) if not self._origin(each).is_reference]
        timed = np.zeros(len(messages), np.bool_)
        if positions:
            readings = self._decode([messages[at] for at in positions], [-1] * len(positions)).readings
            assert readings.origin is not None
            timed[np.array(positions)[readings.origin[np.isfinite(readings.time)]]] = True
        return list(timed)

    def _origin(self, message: Message) -> Origin:
        origin = self._topics.origin(message.topic)
        assert origin, "a message that no filter matches is dropped on arrival"
        return origin

    def _outgoing(self, effects: Effects) -> Iterator[Outgoing]:
        topics = self._topics
        for target, keys, terms, records in effects.calibrations:
            template = f"{topics.calibrations}/{target}" if target else topics.calibrations
            for key, value in zip(keys, calibration_values(keys, records, terms, target), strict=True):
                yield Outgoing(topics.for_key(template, key), value, retain=True)
        for readings, targets, _ in effects.predicted:
            answers = {target: (each.rows, each.predictions) for target, each in targets.items()}
            encoded = self._encoder.messages(readings, answers)
            for key, value in zip(encoded.keys, encoded.values, strict=True):
                yield Outgoing(topics.for_key(topics.predictions, key), value, self._mqtt.retain)
        for messages, rejects in effects.rejects:
            for reject in rejects:
                message = messages[reject.origin]
                sender = self._origin(message).key
                value = reject_value(reject, message.topic, 0, message.packet_id, sender, message.payload)
                yield Outgoing(topics.for_key(topics.rejected, sender.decode()[:256]), value)

    def _delete_confirmed(self) -> None:
        if self._outbox.confirmed:
            with self._transaction():
                self._outbox.stage([])

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """A full disk is a fault that may pass."""
        try:
            with self._database.sql:
                self._database.begin()
                yield
        except sqlite3.OperationalError as error:
            raise Fault(str(self._database.explain(error))) from None
