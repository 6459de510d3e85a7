"""What a worker reads, in which order, and in what portions."""

import time
from collections import deque

from streamer.backends.kafka.clients.base import Client, MessageBatch, Offsets, Reader, TopicPartition
from streamer.backends.kafka.merge import Merge
from streamer.backends.kafka.topics import Topics

_ASK_INTERVAL = 0.1
_MERGE_INTERVAL = 0.02
_IDLE_SECONDS = 0.19
_FETCH_SECONDS = 0.02
_LONGEST_SECONDS = 1.0
_BACKLOG_BYTES = 64 << 10
"""A read that brings less than this has caught up."""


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
        self._topics = topics
        commands = [place for place in positions if place.topic == topics.commands]
        references = topics.places(topics.reference) if topics.reference else []
        self._waits = deque(
            [(Goal(client, commands), [topics.events]), (Goal(client, references), topics.readings)]
        )
        """Each goal, with the topics that are not read until it is reached."""
        self._pending: deque[MessageBatch] = deque()
        self._end_waits(positions)
        self._reader = self._open(positions)

    def take(self, positions: Offsets, most_bytes: int) -> list[MessageBatch]:
        """The input of one transaction: what has come, or on a backlog about `most_bytes` of it.

        There is one batch for each partition, since the model shares a large batch among the cores.
        `positions` are ours, and committed.
        """
        if self._end_waits(positions):
            self._reader.close()
            self._pending.clear()
            self._reader = self._open(positions)
        behind = bool(self._pending) or self._fetch(_IDLE_SECONDS, most_bytes)
        deadline = time.monotonic() + _LONGEST_SECONDS
        taken: dict[TopicPartition, list[MessageBatch]] = {}
        while self._pending:
            # A slice of merged partitions is routed whole.
            if self._topics.merges(self._pending[0].place):
                batch = self._pending.popleft()
            elif most_bytes > 0:
                batch = self._next_portion(most_bytes)
            else:
                break
            most_bytes -= batch.size()
            taken.setdefault(batch.place, []).append(batch)
            if not self._pending and behind and most_bytes > 0 and time.monotonic() < deadline:
                behind = self._fetch(_FETCH_SECONDS, most_bytes)
        return list(map(MessageBatch.joined, taken.values()))

    def close(self) -> None:
        self._reader.close()

    def _fetch(self, seconds: float, most_bytes: int) -> bool:
        """Wait this long for messages, and return whether so many came that more are likely to be waiting."""
        self._pending += self._merge.take_slice(most_bytes)
        if not self._pending:
            batches = self._reader.read(min(seconds, _MERGE_INTERVAL) if self._merge else seconds)
            for batch in sorted(batches, key=lambda batch: batch.place.topic in self._topics.readings):
                if self._topics.merges(batch.place):
                    self._merge.add(batch)
                else:
                    self._pending.append(batch)
        return sum(batch.size() for batch in self._pending) >= _BACKLOG_BYTES

    def _next_portion(self, most_bytes: int) -> MessageBatch:
        batch = self._pending.popleft()
        count = max(1, len(batch.messages) * most_bytes // max(batch.size(), 1))
        if count < len(batch.messages):
            batch, rest = batch.split(count)
            self._pending.appendleft(rest)
        return batch

    def _end_waits(self, positions: Offsets) -> bool:
        waits = len(self._waits)
        while self._waits and self._waits[0][0].reached(self._client, positions):
            self._waits.popleft()
        return len(self._waits) < waits

    def _open(self, positions: Offsets) -> Reader:
        held = {topic for _, topics in self._waits for topic in topics}
        starts = {place: at for place, at in positions.items() if place.topic not in held}
        self._merge = Merge(
            self._client, {place: at for place, at in starts.items() if self._topics.merges(place)}
        )
        return self._client.reader(starts)
