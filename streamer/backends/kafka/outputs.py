"""A partition's effects as messages in our topics."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise, zip_longest

import numpy as np

from streamer.backends.kafka.clients.base import MessageBatch, TopicPartition, Writer
from streamer.backends.kafka.topics import Topics
from streamer.engine.checkpoint import Record
from streamer.engine.effects import Answers, Effects
from streamer.formats.columns import Readings, Reject, Rows
from streamer.formats.encode import MAX_QUOTED_KEY_BYTES, reject_value
from streamer.formats.output import Outgoing, PredictionEncoder, calibration_values, encoder_for
from streamer.model.results import Predictions
from streamer.settings import Settings

_PREDICTION_BYTES = 250
_READINGS_A_TURN = 3000
_MOST_QUEUED_BYTES = 32 << 20


class Outputs:
    def __init__(self, settings: Settings, topics: Topics) -> None:
        self._settings, self._topics = settings, topics

    @cached_property
    def encoder(self) -> PredictionEncoder:
        """Making it may need the schema registry, which a tool that predicts nothing should not."""
        return encoder_for(self._settings)

    def write(self, writer: Writer, *effects: Effects) -> None:
        # A client has one request in flight for each partition, so the partitions take turns.
        for turn in zip_longest(*map(self._predictions, effects)):
            for place, messages in filter(None, turn):
                writer.write(place, *messages)
        for each in effects:
            self._write_the_rest(writer, each)

    def _predictions(self, effects: Effects) -> Iterator[tuple[TopicPartition, Outgoing]]:
        """About a request's worth at a time, encoded only now, while the client sends what went before."""
        place = self._topics.output(self._topics.predictions, effects.partition)
        for readings, targets, _ in effects.predicted:
            for start, stop in pairwise(_turns(readings)):
                answers = {target: _between(each, start, stop) for target, each in targets.items()}
                yield place, self.encoder.messages(readings.take(slice(start, stop)), answers)

    def _write_the_rest(self, writer: Writer, effects: Effects) -> None:
        topics, number = self._topics, effects.partition
        for batch, rejects in effects.rejects:
            keys, values = zip(*(self._rejected(batch, reject) for reject in rejects), strict=True)
            writer.write(topics.output(topics.rejected, number), keys, values)
        for target, stream_keys, terms, records in effects.calibrations:
            lines = calibration_values(stream_keys, records, terms, target)
            writer.write(topics.output(topics.calibrations, number), stream_keys, lines)
        for receiver, command in effects.messages:
            writer.write(TopicPartition(topics.commands, receiver), [None], [command])
        self.write_state(writer, number, effects.state)

    def write_state(self, writer: Writer, number: int, records: Sequence[Record]) -> None:
        """The client copies what it is given, so it gets a great many rows a part at a time."""
        parts = 1 + _bytes_of(records) // _MOST_QUEUED_BYTES
        for part in range(parts if records else 0):
            if part:
                writer.flush()
            some = records[part * len(records) // parts : (part + 1) * len(records) // parts]
            writer.write(
                TopicPartition(self._topics.state, number), [r[0] for r in some], [r[1] for r in some]
            )

    def _rejected(self, batch: MessageBatch, reject: Reject) -> tuple[bytes | None, bytes]:
        if batch.place.topic == self._topics.events or reject.origin < 0:
            # Its message is no longer at hand, so the reject gives the offset of the batch that held it.
            key = reject.key.encode() if reject.key else None
            return key, reject_value(reject, *batch.place, batch.offset(0), key, None)
        key, value = batch.keys()[reject.origin], batch.values()[reject.origin]
        record = reject_value(reject, *batch.place, batch.offset(reject.origin), key, value)
        return key and key[:MAX_QUOTED_KEY_BYTES], record


def _turns(readings: Readings) -> list[int]:
    """Where to cut a batch. Readings that are answered in one message stay together."""
    cuts = np.arange(_READINGS_A_TURN, len(readings), _READINGS_A_TURN)
    if readings.message is not None:
        firsts = np.flatnonzero(np.diff(readings.message, prepend=-1))
        cuts = firsts[np.searchsorted(firsts, cuts, "right") - 1]
    return sorted({0, *cuts.tolist(), len(readings)})


def _between(answers: Answers, start: int, stop: int) -> tuple[Rows | None, Predictions]:
    """One target's answers to the readings from `start` to `stop`."""
    if answers.rows is None:
        return None, answers.predictions.take(slice(start, stop))
    own = slice(*np.searchsorted(answers.rows, [start, stop]))
    return answers.rows[own] - start, answers.predictions.take(own)


def estimated_bytes(effects: Effects) -> int:
    """About how much `write` will send, before compression."""
    messages = (
        sum(len(each.readings) * len(each.targets) for each in effects.predicted)
        + sum(len(each.rejects) for each in effects.rejects)
        + sum(len(each.keys) * (1 + len(each.terms) ** 2 // 12) for each in effects.calibrations)
    )
    commands = sum(len(each.command) for each in effects.messages)
    return messages * _PREDICTION_BYTES + _bytes_of(effects.state) + commands


def _bytes_of(records: Sequence[Record]) -> int:
    return sum(len(name) + len(value or b"") for name, value in records)
