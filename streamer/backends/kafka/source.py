"""Kafka as the loop's source: from fetched messages to the input of one transaction."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from streamer.backends.kafka.clients.base import Assignment, Closing, MessageBatch, Offsets
from streamer.backends.kafka.intake import Drain, Intake
from streamer.backends.kafka.ownership import Ownership
from streamer.backends.kafka.pace import Pace
from streamer.backends.kafka.schema import raise_if_shown_by
from streamer.backends.kafka.split_keys import SplitKeys, commands_in
from streamer.engine.commands import Tick
from streamer.engine.partition import References
from streamer.engine.routing import interleave, route_readings, route_references, unpack
from streamer.errors import Unavailable
from streamer.formats.columns import Decoded, Readings
from streamer.formats.decoding import MessageDecoder, decoder_for
from streamer.runtime.ports import Delivery, Poll, Source, Status

_LEAST_INTERVAL = 0.015
"""Between the starts of transactions. Back to back they load the brokers, and end hardly sooner."""
_SURVEY_INTERVAL = 2.0
_RENEWAL_INTERVAL = 600.0
"""The group's offsets expire unless they are committed now and then."""


@dataclass(slots=True)
class Receipt:
    """The source's part in a transaction."""

    assignment: Assignment
    """Under which the input was read."""
    opening: bool
    """Whether this is the first transaction under that assignment."""
    started: float = field(default_factory=time.monotonic)
    input_bytes: int = 0
    positions: dict[int, Offsets] = field(default_factory=dict)
    """Of each partition that takes part, once this input is done."""
    routed: list[tuple[int, bytes]] = field(default_factory=list)
    """Records for the events topic, each with its partition."""
    notices: list[tuple[int, bytes]] = field(default_factory=list)
    """Records for the commands topic that name new keys, each with its partition."""


def decode(decoder: MessageDecoder, batch: MessageBatch) -> Decoded:
    return decoder.decode(batch.values(), batch.keys(), batch.timestamps, batch.headers)


class KafkaSource(Source[Receipt], Closing):
    def __init__(self, owned: Ownership, pace: Pace, split_keys: SplitKeys, drain: Drain | None) -> None:
        self._owned, self._pace, self._split_keys, self._drain = owned, pace, split_keys, drain
        self._topics = topics = owned.topics
        self._decoders = dict.fromkeys(topics.readings, decoder_for(owned.settings))
        if topics.reference:
            self._decoders[topics.reference] = decoder_for(owned.settings, references=True)
        self._opened: Assignment | None = None
        """The last assignment under which a transaction has committed."""
        self._intake: Intake | None = None
        self._ends: Offsets = {}
        self._next_transaction = self._next_survey = self._next_renewal = 0.0

    def leases(self) -> Mapping[int, object]:
        self._owned.follow_the_group()
        if self._opened is not self._owned.assignment:
            self._stop_reading()
        return self._owned.leases

    def poll(self) -> Poll[Receipt] | None:
        owned, membership = self._owned, self._owned.membership
        if owned.current and time.monotonic() > self._next_survey:
            self._survey()
        time.sleep(max(self._next_transaction - time.monotonic(), 0))
        membership.hold_up_rebalances()
        poll = None
        try:
            if workable := owned.current and not membership.paused and bool(owned.positions):
                poll = self._gather()
        except Unavailable:
            self._stop_reading()  # Reading starts again from the last commit.
            raise
        finally:
            if poll is None:
                membership.allow_rebalances()
        if not workable:
            time.sleep(0.05)
        return poll

    def acknowledge(self, receipt: Receipt) -> None:
        self._owned.membership.allow_rebalances()
        self._opened = receipt.assignment

    def status(self) -> Status:
        offsets = self._owned.offsets
        lag = {place: max(0, end - offsets[place]) for place, end in self._ends.items() if place in offsets}
        return Status(self._ready, lag, self._split_keys.found)  # type: ignore[arg-type]

    def exhausted(self) -> bool:
        client, offsets = self._owned.client, self._owned.offsets
        return self._drain is not None and self._ready and self._drain.reached(client, offsets)

    def close(self) -> None:
        self._owned.membership.allow_rebalances()
        self._stop_reading()

    @property
    def _ready(self) -> bool:
        return self._owned.current and (self._opened is self._owned.assignment or not self._owned.positions)

    def _gather(self) -> Poll[Receipt] | None:
        owned = self._owned
        assert owned.assignment
        receipt = Receipt(owned.assignment, opening=self._opened is not owned.assignment)
        # An opening transaction has no input. It marks each partition with these settings, and puts the
        # group's offsets right.
        poll = Poll({}, receipt) if receipt.opening else self._read(receipt)
        receipt.notices = self._split_keys.take_notices(self._topics.count(self._topics.commands))
        now_ms = time.time() * 1000
        # Some partitions take part without input: one whose pool has news to send, and now and then all.
        idle = [number for number, partition in owned.partitions.items() if partition.due(now_ms)]
        if receipt.opening or receipt.notices or time.monotonic() > self._next_renewal:
            idle, self._next_renewal = list(owned.partitions), time.monotonic() + _RENEWAL_INTERVAL
        deliveries = {number: [Delivery(Tick())] for number in idle} | dict(poll.deliveries)
        receipt.positions = {number: owned.positions[number] for number in idle} | receipt.positions
        if not deliveries:
            return None
        self._next_transaction = receipt.started + _LEAST_INTERVAL
        return Poll(deliveries, receipt, poll.oldest_ms)

    def _read(self, receipt: Receipt) -> Poll[Receipt]:
        """Decode what has come. Within a transaction, each partition's commands come before its readings."""
        owned, topics = self._owned, self._topics
        self._intake = self._intake or Intake(owned.client, topics, owned.offsets)
        commands: dict[int, list[Delivery]] = {}
        readings: dict[int, list[Delivery]] = {}
        merged: dict[object, list[Readings]] = {}
        oldest_ms = math.inf
        for batch in self._intake.take(owned.offsets, self._pace.input_bytes):
            if not receipt.positions:
                receipt.started = time.monotonic()
            number, topic = topics.owner(batch.place), batch.place.topic
            positions = receipt.positions.setdefault(number, dict(owned.positions[number]))
            positions[batch.place] = batch.next_offset
            if not batch.messages:
                continue
            receipt.input_bytes += batch.size()
            if (timestamp := batch.get.timestamp(batch.messages[0])) > 0:
                oldest_ms = min(oldest_ms, timestamp)
            raise_if_shown_by(batch, owned.client, owned.settings, topics, owned.heartbeat)
            if topic == topics.commands:
                self._split_keys.hear(batch)
                commands.setdefault(number, []).extend(map(Delivery, commands_in(batch)))
            elif topic == topics.events:
                readings.setdefault(number, []).extend(_routed_events(batch))
            else:
                decoded = decode(self._decoders[topic], batch)
                if topics.routed and decoded.readings:
                    if topics.merges(batch.place):
                        merged.setdefault(batch.place, []).append(decoded.readings)
                    else:
                        receipt.routed += self._route(decoded.readings, topic)
                    # Its partition only counts it, and passes on its rejects.
                    decoded.readings = decoded.readings.take(slice(0))
                readings.setdefault(number, []).append(Delivery(decoded, batch))
        if merged:
            receipt.routed += self._route(interleave(list(merged.values())), topics.input)
        deliveries = {each: commands.get(each, []) + readings.get(each, []) for each in receipt.positions}
        return Poll(deliveries, receipt, oldest_ms if oldest_ms < math.inf else None)

    def _route(self, readings: Readings, topic: str) -> list[tuple[int, bytes]]:
        partitions, reference = self._topics.count(self._topics.events), self._owned.settings.reference
        if reference and topic == reference.topic:
            return route_references(readings, partitions, time.time() * 1000, shared=reference.shared)
        return route_readings(readings, partitions)

    def _survey(self) -> None:
        """Measure the lag, which also shows within seconds that the brokers or a topic are gone."""
        self._owned.require_same_topics()
        places = [place for place in self._owned.offsets if place.topic != self._topics.commands]
        self._ends = self._owned.client.ends(places)
        self._next_survey = time.monotonic() + _SURVEY_INTERVAL

    def _stop_reading(self) -> None:
        if self._intake:
            self._intake.close()
            self._intake, self._ends, self._next_survey = None, {}, 0.0


def _routed_events(batch: MessageBatch) -> list[Delivery]:
    return [
        Delivery(readings if arrival_ms is None else References(readings, arrival_ms), batch)
        for readings, arrival_ms in unpack(list(filter(None, batch.values())))
    ]
