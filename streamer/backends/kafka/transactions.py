"""Kafka as the loop's store: one transaction for the output, the state and the input's offsets."""

import time
from collections.abc import Collection, Sequence

from streamer.backends.kafka.clients.base import Closing, Displaced, TopicPartition, Writer
from streamer.backends.kafka.outputs import Outputs, estimated_bytes
from streamer.backends.kafka.ownership import Ownership
from streamer.backends.kafka.pace import Pace
from streamer.backends.kafka.progress import Progress
from streamer.backends.kafka.source import Receipt
from streamer.backends.kafka.split_keys import NEW_KEYS
from streamer.engine.effects import Effects
from streamer.engine.partition import Partition
from streamer.runtime.ports import Fault, Store


class TransactionalStore(Store[Receipt], Closing):
    def __init__(self, owned: Ownership, transactional_id: str, pace: Pace) -> None:
        self._owned, self._transactional_id, self._pace = owned, transactional_id, pace
        self._topics = owned.topics
        self._outputs = Outputs(owned.settings, owned.topics)
        _ = self._outputs.encoder  # If the schema registry is down, wait for it before a restore.
        self._progress: dict[int, Progress] = {}
        """The last whole progress record of each partition, which gives the order of its offsets."""
        self._timeout = owned.settings.kafka.transaction_timeout
        # Opening the writer settles any transaction that this worker left open, so it precedes a restore.
        self._writer = self._open_writer()

    def restore(self, numbers: Collection[int]) -> dict[int, Partition]:
        return self._owned.restore(numbers)

    def commit(self, effects: Sequence[Effects], receipt: Receipt) -> None:
        if not self._topics.routed and any(each.new_keys for each in effects):
            # A key looks new if it has moved to an added partition, which shows by now.
            self._owned.require_same_topics()
        size = sum(map(estimated_bytes, effects)) + sum(len(value) for _, value in receipt.routed)
        writer = self._writer_with(self._pace.timeout_for(size))
        started = time.monotonic()
        try:
            self._transact(writer, effects, receipt)
        except Fault as fault:
            self._pace.failed(receipt.input_bytes)
            if isinstance(fault, Displaced):
                self._owned.membership.displaced(receipt.assignment)
            seconds = time.monotonic() - started
            raise Fault(f"cannot commit about {size:,} bytes in {seconds:.1f} s: {fault}") from None
        self._pace.committed(receipt.input_bytes, size, started - receipt.started, time.monotonic() - started)
        self._owned.positions |= receipt.positions

    def _transact(self, writer: Writer, effects: Sequence[Effects], receipt: Receipt) -> None:
        """Make the output, the state and the offsets visible together, or not at all."""
        with writer.transaction():
            self._outputs.write(writer, *effects)
            for each in effects:
                self._write_progress(writer, each.partition, receipt)
            for number, value in receipt.routed:
                writer.write(TopicPartition(self._topics.events, number), [None], [value])
            for number, value in receipt.notices:
                writer.write(TopicPartition(self._topics.commands, number), [NEW_KEYS], [value])
            # The broker fences a stalled worker only through its offsets, so they always go in.
            offsets = {place: at for own in receipt.positions.values() for place, at in own.items()}
            writer.advance(offsets, receipt.assignment.generation)

    def _write_progress(self, writer: Writer, number: int, receipt: Receipt) -> None:
        offsets, keys = receipt.positions[number], self._owned.partitions[number].key_count
        if receipt.opening:
            self._progress[number] = Progress.at(self._owned.settings, self._topics, offsets, keys)
            records = self._progress[number].records()
        else:
            records = [self._progress[number].advance_record(offsets, keys)]
        self._outputs.write_state(writer, number, records)

    def _writer_with(self, timeout: float) -> Writer:
        if timeout != self._timeout or self._writer.spent:
            self._writer.close()
            self._timeout = timeout
            self._writer = self._open_writer()
        return self._writer

    def _open_writer(self) -> Writer:
        try:
            return self._owned.client.writer(self._transactional_id, self._timeout)
        except Fault as fault:
            raise Fault(
                f"cannot start transactions ({fault}); a cluster of fewer than three brokers needs a lower "
                "transaction.state.log.replication.factor and transaction.state.log.min.isr"
            ) from None

    def close(self) -> None:
        self._writer.close()
