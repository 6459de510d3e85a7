"""What a worker reads, in which order, and in what portions."""

import time
from collections import deque

from streamer.backends.kafka.clients.base import Client, MessageBatch, Offsets, Reader, TopicPartition
from streamer.backends.kafka.merge import Merge
from streamer.backends.kafka.topics import Topics

_ASK_INTERVAL = 0.1
_MERGE_INTERVAL = 0.02
_BYTES_PER_RECORD = 32
"""About the least input that makes one record of output."""
_PORTION_BYTES = 800_000
"""Small enough that the loop and the model's thread seldom wait for each other."""


class Goal:
    """Offsets for the whole group to commit, whichever members own them."""

    def __init__(self, client: Client, places: list[TopicPartition]) -> None:
        starts = client.starts(places)
        self._ends = {place: end for place, end in client.ends(places).items() if end > starts[place]}
        self._next_question = 0.0

    def reached(self, client: Client, positions: Offsets) -> bool:
        """`positions` are ours, and committed."""
        self._ends = {place: end for place, end in self._ends.items() if positions.get(place, 0) < end}
        if self._ends and self._ends.keys().isdisjoint(positions) and time.monotonic() > self._next_question:
            committed = client.committed(list(self._ends))
            self._ends = {place: end for place, end in self._ends.items() if committed.get(place, 0) < end}
            self._next_question = time.monotonic() + _ASK_INTERVAL
        return not self._ends


class Drain:
    """The end of `--drain`: all that was in the input at the start, and then all that it was routed into."""

    def __init__(self, client: Client, topics: Topics) -> None:
        self._goal = Goal(client, topics.places(topics.commands, *topics.inputs))
        self._routed = topics.places(topics.events)

    def reached(self, client: Client, positions: Offsets) -> bool:
        if self._routed and self._goal.reached(client, positions):
            self._goal, self._routed = Goal(client, self._routed), []
        return not self._routed and self._goal.reached(client, positions)


class Intake:
    """The messages of one assignment.

    Readings wait for what was sent before the assignment to precede them: our commands, so that a sensor
    reset during a stop starts afresh, and the group's references, so that on a backlog readings do not
    run so far ahead of their references that they expire unmatched.
    """

    def __init__(self, client: Client, topics: Topics, positions: Offsets) -> None:
        self._client = client
        self.topics = topics
        commands = [place for place in positions if place.topic == topics.commands]
        references = topics.places(topics.reference) if topics.reference else []
        self._waits = deque(
            [(Goal(client, commands), topics.events), (Goal(client, references), topics.input)]
        )
        self._pending: deque[MessageBatch] = deque()
        self._second_bytes = client.records_per_second * _BYTES_PER_RECORD
        self._portion_bytes = min(self._second_bytes // 4, _PORTION_BYTES)
        self._end_waits(positions)
        self._reader = self._open(positions)

    def release(self, positions: Offsets) -> None:
        """Begin on whatever need wait no longer. `positions` are ours, and committed."""
        if self._end_waits(positions):
            self._reader.close()
            self._pending.clear()
            self._reader = self._open(positions)

    def _end_waits(self, positions: Offsets) -> bool:
        waits = len(self._waits)
        while self._waits and self._waits[0][0].reached(self._client, positions):
            self._waits.popleft()
        return len(self._waits) < waits

    def _open(self, positions: Offsets) -> Reader:
        held = {topic for _, topic in self._waits}
        starts = {place: at for place, at in positions.items() if place.topic not in held}
        merged = {place: at for place, at in starts.items() if self.topics.merges(place)}
        self._merge = Merge(self._client, merged, self._second_bytes)
        return self._client.reader(starts)

    def upcoming(self, seconds: float) -> TopicPartition | None:
        """Where the next batch is from; None if nothing comes in this time."""
        if not self._pending:
            self._pending += self._merge.take_slice()
        if not self._pending:
            batches = self._reader.read(min(seconds, _MERGE_INTERVAL) if self._merge else seconds)
            for batch in sorted(batches, key=lambda batch: batch.place.topic == self.topics.input):
                if self.topics.merges(batch.place):
                    self._merge.add(batch)
                else:
                    self._pending.append(batch)
        return self._pending[0].place if self._pending else None

    def take(self) -> tuple[MessageBatch, list[bytes | None]]:
        """As much of that batch as makes a part of a transaction, with its values."""
        batch = self._pending.popleft()
        values = batch.values()
        size = sum(map(len, filter(None, values)))
        if size > self._portion_bytes and len(values) > 1:
            count = max(1, len(values) * self._portion_bytes // size)
            batch, rest = batch.split(count)
            self._pending.appendleft(rest)
            del values[count:]
        return batch, values

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    @property
    def in_slice(self) -> bool:
        """Whether the next batch belongs to a slice of merged partitions, which is routed whole."""
        return bool(self._pending) and self.topics.merges(self._pending[0].place)

    def close(self) -> None:
        self._reader.close()
