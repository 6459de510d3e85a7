"""The owner of one state partition: messages in, the records of a transaction out. No I/O."""

import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from streamer.backends.kafka.clients.base import MessageBatch, Offsets, TopicPartition
from streamer.backends.kafka.progress import Origin, Progress
from streamer.backends.kafka.sideline import Sideline
from streamer.backends.kafka.topics import Topics
from streamer.engine.calibrator import Calibrator
from streamer.engine.checkpoint import Record
from streamer.engine.counts import Counts
from streamer.engine.routing import interleave, route_readings, route_references, unpack
from streamer.formats.columns import Readings
from streamer.formats.encode import MAX_QUOTED_KEY_BYTES, prediction_values, reject_value
from streamer.formats.layout import Layout
from streamer.formats.messages import MessageDecoder
from streamer.model.results import Predictions
from streamer.settings import Settings


class Output(NamedTuple):
    place: TopicPartition
    keys: Sequence[bytes | str | None]
    values: Sequence[bytes | None]


@dataclass(slots=True)
class Result:
    """The end of a task's part in a transaction."""

    outputs: list[Output]
    """The checkpoints, the progress record, and any others that were not yet taken."""
    tally: Counts
    new_keys: list[str]


class Task:
    """It lives while its partition is ours and every one of its results commits."""

    def __init__(
        self,
        settings: Settings,
        topics: Topics,
        partition: int,
        calibrator: Calibrator,
        positions: Offsets,
    ) -> None:
        self.partition = partition
        self.calibrator = calibrator
        self.positions = positions
        """The next offset in each partition that it reads."""
        self._settings = settings
        self._topics = topics
        self._decoders = {topics.input: MessageDecoder(Layout.of_readings(settings))}
        if topics.reference:
            self._decoders[topics.reference] = MessageDecoder(Layout.of_references(settings))
        self._outputs: list[Output] = []
        self._unrouted: dict[int, list[Readings]] = {}
        self._new_keys: list[str] = []
        self._begun: deque[tuple[Readings, Future[Predictions]]] = deque()

    @property
    def untaken(self) -> int:
        """How many records of output are made or begun."""
        return sum(len(each.values) for each in self._outputs) + sum(len(each) for each, _ in self._begun)

    def consume(self, batch: MessageBatch, values: list[bytes | None], sideline: Sideline) -> None:
        """Begin on a batch, which has these values. Until `finish`, the calibrator is the sideline's."""
        if batch.place.topic == self._topics.commands:
            self.finish()
            for command in filter(None, values):
                self.calibrator.obey(command)
            # At once, so that the size of an expiry is known before its transaction opens.
            self._save(self.calibrator.checkpoint())
        elif batch.place.topic == self._topics.events:
            self._take_routed(values, sideline)
        elif values:
            self._take_input(batch, values, sideline)
        self.positions[batch.place] = batch.next_offset

    def finish(self) -> None:
        for _, predictions in self._begun:
            predictions.result()

    def take_outputs(self) -> list[Output]:
        """Those that are ready."""
        while self._begun and self._begun[0][1].done():
            readings, made = self._begun.popleft()
            self._emit(self._topics.predictions, readings.keys, prediction_values(readings, made.result()))
        outputs, self._outputs = self._outputs, []
        return outputs

    def result(self) -> Result:
        self.finish()
        if self._unrouted:
            self._route(interleave(self._unrouted), self._topics.input)
            self._unrouted = {}
        self._save([*self.calibrator.checkpoint(), self._progress().record()])
        new_keys, self._new_keys = self._new_keys, []
        return Result(self.take_outputs(), self.calibrator.take_tally(), new_keys)

    def _save(self, records: list[Record]) -> None:
        self._emit(self._topics.state, [name for name, _ in records], [value for _, value in records])

    def _take_input(self, batch: MessageBatch, values: list[bytes | None], sideline: Sideline) -> None:
        keys, (topic, partition) = batch.keys(), batch.place
        decoded = self._decoders[topic].decode(values, keys, batch.timestamps)
        self.calibrator.tally.count_unused(decoded)
        if decoded.rejects:
            origins = [reject.origin for reject in decoded.rejects]
            records = [
                reject_value(reject, topic, partition, batch.offset(at), keys[at], values[at])
                for reject, at in zip(decoded.rejects, origins, strict=True)
            ]
            self._emit(self._topics.rejected, [_shortened(keys[at]) for at in origins], records)
        if not decoded.readings:
            return
        if self._topics.merges(batch.place):
            self._unrouted.setdefault(partition, []).append(decoded.readings)
        elif self._topics.routed:
            self._route(decoded.readings, topic)
        else:
            self._calibrate(decoded.readings, sideline)

    def _route(self, readings: Readings, topic: str) -> None:
        partitions, reference = self._topics.count(self._topics.events), self._settings.reference
        if reference and topic == reference.topic:
            routed = route_references(readings, partitions, time.time() * 1000, shared=reference.shared)
        else:
            routed = route_readings(readings, partitions)
        self._outputs += (
            Output(TopicPartition(self._topics.events, to), [None], [value]) for to, value in routed
        )

    def _take_routed(self, values: list[bytes | None], sideline: Sideline) -> None:
        for readings, arrival_ms in unpack(list(filter(None, values))):
            if arrival_ms is None:
                self._calibrate(readings, sideline)
            else:
                self.finish()
                self.calibrator.accept_references(readings, arrival_ms)

    def _calibrate(self, readings: Readings, sideline: Sideline) -> None:
        # The join needs the interpreter, so beside the loop the two would only take turns.
        worth = 0 if self.calibrator.join else len(readings)
        self._begun.append((readings, sideline.submit(partial(self._process, readings), worth)))

    def _process(self, readings: Readings) -> Predictions:
        slots = self.calibrator.slots
        known = len(slots)
        predictions = self.calibrator.process(readings)
        self._new_keys += islice(reversed(slots), len(slots) - known)
        return predictions

    def _emit(self, topic: str, keys: Sequence[bytes | str | None], values: Sequence[bytes | None]) -> None:
        self._outputs.append(Output(self._topics.output(topic, self.partition), keys, values))

    def _progress(self) -> Progress:
        topics = [self._topics.state, *(place.topic for place in self.positions)]
        return Progress(
            Origin.of(self._settings),
            [(*place, offset) for place, offset in self.positions.items()],
            {topic: self._topics.found[topic].id for topic in topics},
            len(self.calibrator.slots),
        )


def load_kernels(settings: Settings) -> None:
    """Work on a reading that is thrown away, so that no real one waits for the compiler or its cache."""
    readings = Readings([""], np.zeros(1), np.zeros((1, len(settings.spec.features))), np.zeros(1), [""])
    prediction_values(readings, Calibrator(settings).process(readings))


def _shortened(key: bytes | None) -> bytes | None:
    return key and key[:MAX_QUOTED_KEY_BYTES]
