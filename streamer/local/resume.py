"""Recognising readings that a database has already learned.

An input is known by its readings, not by its name or bytes: a mark is a count, and a digest of that many
readings from the start. An input that begins with a mark's readings carries on after them.
"""

import hashlib
import logging
from collections.abc import Iterator
from typing import IO

import msgspec
import numpy as np

from streamer.checkpoint import REPLAYED, Record, decode, seal
from streamer.events.columns import Decoded, Readings
from streamer.local.store import SqliteStore
from streamer.routing import pack, unpack

log = logging.getLogger(__name__)


class _Change(msgspec.Struct, array_like=True):
    name: bytes
    before: bytes | None
    after: bytes | None


class _Mark(msgspec.Struct, omit_defaults=True):
    count: int
    digest: str
    milestones: list[str]
    """The digests of the first 1, 2, 4, ... readings, which soon tell another input apart."""
    previous: str | None = None
    """If the last line had no end, and so may have been half written: the digest of what came before it."""
    changes: list[_Change] = []
    """What that line did to the state."""

    @property
    def name(self) -> bytes:
        return REPLAYED + self.digest.encode()


class _Digest:
    """Of a sequence of readings, however it is cut into batches."""

    def __init__(self) -> None:
        self.count = 0
        self.milestones: list[str] = []
        self._keys, self._numbers = hashlib.sha256(), hashlib.sha256()

    def __str__(self) -> str:
        return self._keys.hexdigest()[:16] + self._numbers.hexdigest()[:32]

    def add(self, readings: Readings, start: int, stop: int) -> None:
        while start < stop:
            milestone = 1 << len(self.milestones)
            rows = slice(start, min(stop, start + milestone - self.count))
            self._keys.update("\0".join([*readings.keys[rows], ""]).encode())
            numbers = np.column_stack([readings.time[rows], readings.y[rows], readings.x[rows]])
            self._numbers.update(np.where(np.isnan(numbers), np.inf, numbers).astype("<f8").tobytes())
            self.count, start = self.count + len(numbers), rows.stop
            if self.count == milestone:
                self.milestones.append(str(self))


class Resumption:
    """Reads an input as far as it takes to recognise it. That may change the state, so load it afterwards."""

    def __init__(self, store: SqliteStore, batches: Iterator[Decoded], spool: IO[bytes]) -> None:
        self._store, self._rest = store, batches
        # What is read ahead waits on disk, since a pipe can be read only once.
        self._spool = spool
        self._spooled: list[tuple[list[int], bool]] = []
        self._digest = _Digest()
        self._previous: str | None = None
        self._saved: _Mark | None = None
        marks = [decode(name, value, _Mark, msgspec.json.decode) for name, value in store.named(REPLAYED)]
        match, read = self._longest_match(marks)
        self.skipped = match.count if match else 0
        """How many readings at the start of this input were learned before."""
        for mark in marks:
            if match and mark.previous == match.digest and read > match.count:
                self._take_back(mark)

    def batches(self) -> Iterator[Decoded]:
        """The whole input. Pass each batch's readings to `unlearned`."""
        self._spool.seek(0)
        for sizes, unterminated in self._spooled:
            (routed,) = unpack(list(map(self._spool.read, sizes)))
            yield Decoded(routed.readings, unterminated=unterminated)
        yield from self._rest

    def unlearned(self, readings: Readings) -> Readings:
        known = max(self.skipped - self._digest.count, 0)
        self._previous = str(self._digest) if self._digest.count else None
        self._digest.add(readings, 0, len(readings))
        return readings.take(np.arange(known, len(readings))) if known else readings

    def save(self, records: list[Record], *, unterminated: bool = False) -> None:
        """Commit these changes with a mark for all that was handed out.

        `unterminated` says that they come from a last line with no end, and from nothing else.
        """
        digest, marks = self._digest, []
        if digest.count > (self._saved.count if self._saved else self.skipped):
            mark = _Mark(digest.count, str(digest), digest.milestones)
            if unterminated:
                mark.previous = self._previous
                mark.changes = [_Change(name, self._store.get(name), value) for name, value in records]
            elif self._saved:
                marks.append((self._saved.name, None))
            records = [*records, seal(mark.name, msgspec.json.encode(mark))]
            self._saved = mark
        self._store.write([(0, [*records, *marks])])

    def _longest_match(self, marks: list[_Mark]) -> tuple[_Mark | None, int]:
        """Also how many readings it took to find."""
        digest, match = _Digest(), None
        candidates = sorted(marks, key=lambda mark: -mark.count)
        while candidates and (batch := next(self._rest, None)):
            self._spooled.append((list(map(self._spool.write, pack(batch.readings))), batch.unterminated))
            first, size = digest.count, len(batch.readings)
            while candidates and candidates[-1].count <= first + size:
                mark = candidates.pop()
                digest.add(batch.readings, digest.count - first, mark.count - first)
                match = mark if str(digest) == mark.digest else match
            digest.add(batch.readings, digest.count - first, size)
            last = len(digest.milestones) - 1
            candidates = [mark for mark in candidates if mark.milestones[last] == digest.milestones[last]]
        return match, digest.count

    def _take_back(self, mark: _Mark) -> None:
        """Unlearn a last line that has turned out to be half written."""
        if all(self._store.get(change.name) == change.after for change in mark.changes):
            undoing = [(change.name, change.before) for change in mark.changes]
            self._store.write([(0, [*undoing, (mark.name, None)])])
        else:
            log.warning(
                "reading %d was half written when it was learned, and it is too late to mend", mark.count
            )
            self.skipped = max(self.skipped, mark.count)
