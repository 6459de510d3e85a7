"""Reading the input's partitions abreast, where one sensor's readings may lie in all of them.

On a backlog a client fetches far into one partition before the next. A period would then end with most of
its readings unread. So messages are let through in slices: all that was published before some moment.
"""

import math
import time
from dataclasses import replace

import numpy as np

from streamer.backends.kafka.clients.base import Client, MessageBatch, Offsets, TopicPartition

_LINGER_SECONDS = 0.05
"""A producer's batches for different partitions land a moment apart."""
_PATIENCE_SECONDS = 5.0
"""A partition that gives nothing for this long has an open transaction, and holds up the others no more."""
_MOST_BYTES = 256 << 20
_BYTES_PER_MESSAGE = 200
"""What a client keeps beside a message's value."""


class Merge:
    def __init__(self, client: Client, starts: Offsets) -> None:
        self._client = client
        self._reached = dict(starts)
        self._held: dict[TopicPartition, MessageBatch] = {}
        self._bytes = 0
        self._ends: Offsets | None = None
        self._stalled: set[TopicPartition] = set()
        self._since = 0.0

    def __bool__(self) -> bool:
        return bool(self._held)

    def add(self, batch: MessageBatch) -> None:
        if not self._held:
            self._since = time.monotonic()
        held = self._held.get(batch.place)
        self._held[batch.place] = replace(batch, messages=held.messages + batch.messages) if held else batch
        self._reached[batch.place] = batch.next_offset
        self._bytes += _weight(batch)
        self._stalled.discard(batch.place)

    def take_slice(self, slice_bytes: int) -> list[MessageBatch]:
        """The next slice; none while a partition that must be part of it is still being fetched."""
        waited = time.monotonic() - self._since
        if not self._held or waited < _LINGER_SECONDS:
            return []
        self._ends = self._ends or self._client.ends(list(self._reached))
        behind = {place for place, at in self._reached.items() if at < self._ends[place]} - self._stalled
        messages = sum(len(batch.messages) for batch in self._held.values())
        most = max(1, messages * slice_bytes // (self._bytes + 1) // len(self._reached))
        counts = self._cut(behind, most)
        if counts is None and (waited > _PATIENCE_SECONDS or self._bytes > _MOST_BYTES):
            self._stalled |= behind
            counts = self._cut(set(), most)
        if counts is None:
            return []
        self._ends, self._since = None, time.monotonic() - _LINGER_SECONDS
        return [self._take(place, count) for place, count in counts.items()]

    def _cut(self, behind: set[TopicPartition], most: int) -> dict[TopicPartition, int] | None:
        """How many of each partition's messages precede the first moment that some partition may lack."""
        stamps = {
            place: np.maximum.accumulate([-math.inf, *map(batch.get.timestamp, batch.messages[: most + 1])])[
                1:
            ]
            for place, batch in self._held.items()
        }
        if any(not len(stamps.get(place, ())) for place in behind):
            return None
        full = {place for place, each in stamps.items() if len(each) > most}
        bound = min((stamps[place][-1] for place in behind | full), default=math.inf)
        counts = {place: int(each.searchsorted(bound)) for place, each in stamps.items()}
        if bound < math.inf and not any(counts.values()):
            if any(stamps[place][-1] == bound for place in behind - full):
                return None
            # More than a slice was published in one millisecond.
            counts = {place: int(each.searchsorted(bound, "right")) for place, each in stamps.items()}
        return {place: count for place, count in counts.items() if count or not len(stamps[place])}

    def _take(self, place: TopicPartition, count: int) -> MessageBatch:
        batch = self._held.pop(place)
        if count < len(batch.messages):
            batch, self._held[place] = batch.split(count)
        self._bytes -= _weight(batch)
        return batch


def _weight(batch: MessageBatch) -> int:
    return batch.size() + _BYTES_PER_MESSAGE * len(batch.messages)
