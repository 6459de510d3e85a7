"""One target's pool in one partition: its stored records, and its messages to the other partitions.

    any partition  --PoolSample-->  partition 0  --PoolEstimate-->  every partition

A message is committed with the effects of the partition that sends it, and an estimate with those of the
partition that takes it. So a crash neither loses nor repeats a reference, and a restored partition
predicts with the estimate that it last used. Outside a worker there are no messages: the bank renews its
own estimate by event time.
"""

import math

import msgspec
import numpy as np

from streamer.engine.checkpoint import POOL, Record, corrupt, decode, seal
from streamer.engine.commands import PoolEstimate, PoolSample, encode_command
from streamer.engine.effects import Message
from streamer.model.pool.estimate import Estimate
from streamer.model.pool.fit import fit
from streamer.model.pool.pool import ESTIMATE, PARTS, WINDOW, Fields, Pool
from streamer.model.pool.sample import Sample, read_rows, thinned

COORDINATOR = 0
"""The partition that holds the sample, and makes the estimates."""
_SHARE_MS = 1_000
_RENEW_MS = 2_000
_LITTLE_NEWS_RENEW_MS = 10_000
"""A renewal writes the whole sample, which is not worth doing often for less than a thirtieth of it."""
_UNSENT = POOL + b"unsent/"
BEGUN = POOL + b"begun"
"""Marks a partition whose keys have offered the pool what they knew before it."""


class PoolExchange:
    def __init__(
        self, pool: Pool, target: str = "", number: int = 0, count: int = 1, *, live: bool = False
    ) -> None:
        """For partition `number` of `count`."""
        self._pool, self._target, self._count = pool, target, count
        self._coordinates = number == COORDINATOR
        pool.renewing = not live
        self._unsent: dict[int, Sample] = {}
        """References that wait for the next message or renewal: a stored record for each flush."""
        self._received: list[Sample] = []
        self._forgotten: list[float] = []
        self._retracted = False
        """Whether references have left the sample since the last estimate."""
        self._last_sent_ms = -math.inf
        self.begun = False
        """Whether the store has the `BEGUN` record."""

    def due(self, now_ms: float) -> bool:
        """Whether a flush at this time would send the references that wait."""
        waiting = sum(map(len, self._unsent.values())) + len(self._pool.window)
        if self._pool.renewing or not waiting:
            return False
        much_news = 30 * waiting >= len(self._pool.sample)
        pause = (_RENEW_MS if much_news else _LITTLE_NEWS_RENEW_MS) if self._coordinates else _SHARE_MS
        # A fit takes time as the cube of the number of terms, and must not crowd out the readings.
        pause *= max(len(self._pool.spec.terms) // 32, 1) ** 3 if self._coordinates else 1
        return not 0 <= now_ms - self._last_sent_ms < pause

    def obey(self, command: PoolSample | PoolEstimate) -> None:
        """Raises ValueError, and changes nothing, if the command was made for another model."""
        spec = self._pool.spec
        if isinstance(command, PoolEstimate):
            self._pool.adopt(Estimate.from_fields(spec, command.fields) if command.fields else None)
        else:
            rows = read_rows(spec, command.rows)
            self.forget(command.forgotten)
            self._received.append(rows)

    def forget(self, anchor_ids: list[float]) -> None:
        """Take back the references of keys that were reset."""
        if anchor_ids:
            self._retracted |= self._pool.forget(np.array(anchor_ids))
            self._forgotten += anchor_ids

    def exchange(self, now_ms: float) -> tuple[list[Record], list[Message]]:
        """Send what is due, and store the references that must wait."""
        forgotten, retracted, received = self._forgotten, self._retracted, self._received
        self._forgotten, self._retracted, self._received = [], False, []
        if self._pool.renewing:
            return [], []
        new, stored = np.concatenate([*received, self._pool.take_window()]), sorted(self._unsent)
        index = max(stored, default=-1) + 1
        if len(new):
            self._unsent[index] = new
        if not (forgotten or self.due(now_ms)):
            return [_record(_UNSENT + b"%d" % index, {"rows": new.tobytes()})] if len(new) else [], []

        rows = np.concatenate([*(self._unsent[each] for each in stored), new])
        rows = thinned(rows[~np.isin(rows["anchor"], forgotten)])
        self._unsent, self._last_sent_ms = {}, now_ms
        deletions: list[Record] = [(_UNSENT + b"%d" % each, None) for each in stored]
        if self._coordinates:
            return deletions, self._renew(rows) if len(rows) or retracted else []
        command = PoolSample(rows.tobytes(), forgotten, self._target)
        return deletions, [Message(COORDINATOR, encode_command(command))]

    def _renew(self, rows: Sample) -> list[Message]:
        self._pool.renew(rows)
        estimate = fit(self._pool.spec, self._pool.sample, self._pool.renewals)
        command = encode_command(PoolEstimate(estimate.as_fields() if estimate else {}, self._target))
        return [Message(partition, command) for partition in range(self._count)]

    def checkpoint(self) -> list[Record]:
        parts = {POOL + part.encode(): self._pool.dump(part) for part in sorted(self._pool.unsaved)}
        if not self.begun:
            parts[BEGUN], self.begun = {}, True
        self._pool.unsaved.clear()
        return [_record(name, fields) for name, fields in parts.items()]

    def restore(self, name: bytes, value: bytes | None) -> None:
        fields = {} if value is None else decode(name, value, Fields, msgspec.msgpack.decode)
        try:
            if name.startswith(_UNSENT):
                index = int(name.removeprefix(_UNSENT))
                self._unsent[index] = read_rows(self._pool.spec, fields.get("rows", b""))
                if value is None:
                    del self._unsent[index]
            elif name == BEGUN:
                self.begun = value is not None
            elif (part := name.removeprefix(POOL).decode()) in PARTS:
                self._pool.load(part, fields)
        except ValueError as error:
            raise corrupt(name, str(error)) from None
        if not self._pool.renewing and len(self._pool.window):
            # A replay left these. The next flush takes them over.
            self._pool.unsaved.add(WINDOW)

    def take_over(self, source: Pool) -> None:
        """Import a backup's pool, unless this one has an estimate of its own."""
        if self._pool.estimate is None and source.estimate is not None:
            for part in PARTS if self._coordinates else [ESTIMATE]:
                self._pool.load(part, source.dump(part))
                self._pool.unsaved.add(part)


def _record(name: bytes, fields: Fields) -> Record:
    return seal(name, msgspec.msgpack.encode(fields))
