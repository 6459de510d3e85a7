"""Recognising readings that a database has already learned.

An input is known by its readings, not by its name or bytes: a mark is a count, and a digest of that many
readings from the start. An input that begins with a mark's readings carries on after them. One that
lists the newest first grows at its top, so its mark is also sought where the time of its first reading is.
"""

import hashlib
import logging
import math
import os
from collections.abc import Iterator
from itertools import count
from typing import IO

import msgspec
import numpy as np

from streamer.backends.sqlite import SqliteStore
from streamer.engine.checkpoint import REPLAYED, Record, decode, seal
from streamer.engine.routing import pack, unpack
from streamer.formats.columns import Decoded, Readings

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
    newest: float | None = None
    """The time of the first reading, if times did not rise from there."""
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
        self._spooled: list[tuple[int, list[int], bool]] = []
        self._digest = _Digest()
        self._previous: str | None = None
        self._saved: _Mark | None = None
        self._first_time = self._last_time = math.nan
        marks = [decode(name, value, _Mark, msgspec.json.decode) for name, value in store.named(REPLAYED)]
        match, read = self._longest_match(marks, 0)
        self._begins_with = match.count if match else 0
        for mark in marks:
            if match and mark.previous == match.digest and read > match.count:
                self._take_back(mark)
        self._learned = [range(self._begins_with), *self._found_further_down(marks)]
        self.skipped = 0
        """How many of the readings so far were learned before."""

    def batches(self) -> Iterator[Decoded]:
        """The whole input. Pass each batch's readings to `unlearned`."""
        yield from map(self._unspool, range(len(self._spooled)))
        yield from self._rest

    def unlearned(self, readings: Readings) -> Readings:
        first, new = self._digest.count, np.ones(len(readings), np.bool_)
        for rows in self._learned:
            new[max(rows.start - first, 0) : max(rows.stop - first, 0)] = False
        self._previous = str(self._digest) if first else None
        self._first_time, self._last_time = self._first_time if first else readings.time[0], readings.time[-1]
        self._digest.add(readings, 0, len(readings))
        self.skipped += int((~new).sum())
        return readings if new.all() else readings.take(np.flatnonzero(new))

    def save(self, records: list[Record], *, unterminated: bool = False) -> None:
        """Commit these changes with a mark for all that was handed out.

        `unterminated` says that they come from a last line with no end, and from nothing else.
        """
        digest, marks = self._digest, []
        if digest.count > (self._saved.count if self._saved else self._begins_with):
            mark = _Mark(digest.count, str(digest), digest.milestones)
            if self._last_time <= self._first_time:
                mark.newest = float(self._first_time)
            if unterminated:
                mark.previous = self._previous
                mark.changes = [_Change(name, self._store.get(name), value) for name, value in records]
            elif self._saved:
                marks.append((self._saved.name, None))
            records = [*records, seal(mark.name, msgspec.json.encode(mark))]
            self._saved = mark
        self._store.write([(0, [*records, *marks])])

    def _read_ahead(self, start: int = 0) -> Iterator[Readings]:
        """The readings from this position on. They stay to be handed out."""
        for number in count():
            if number == len(self._spooled):
                if (batch := next(self._rest, None)) is None:
                    return
                place = self._spool.seek(0, os.SEEK_END)
                sizes = list(map(self._spool.write, pack(batch.readings)))
                self._spooled.append((place, sizes, batch.unterminated))
            readings = self._unspool(number).readings
            if start < len(readings):
                yield readings.take(np.arange(start, len(readings))) if start > 0 else readings
            start -= len(readings)

    def _unspool(self, number: int) -> Decoded:
        place, sizes, unterminated = self._spooled[number]
        self._spool.seek(place)
        (routed,) = unpack(list(map(self._spool.read, sizes)))
        return Decoded(routed.readings, unterminated=unterminated)

    def _found_further_down(self, marks: list[_Mark]) -> list[range]:
        """Where an input that lists the newest first holds what was once its top."""
        tops = [mark.newest for mark in marks if mark.newest is not None]
        found: list[range] = []
        position, before = 0, math.inf
        for readings in self._read_ahead() if tops else ():
            for row in np.flatnonzero(np.isin(readings.time, tops)).tolist():
                start, first = position + row, _Digest()
                first.add(readings, row, row + 1)
                # An older mark lies within a newer one's rows, unless that run was cut short.
                sought = [each for each in marks if each.milestones[0] == str(first)]
                sought = [each for each in sought if start and not _within(found, start, each.count)]
                if match := self._longest_match(sought, start)[0]:
                    found.append(range(start, start + match.count))
            position += len(readings)
            if not min(tops) <= readings.time[-1] <= before:
                break
            before = readings.time[-1]
        return found

    def _longest_match(self, marks: list[_Mark], start: int) -> tuple[_Mark | None, int]:
        """Of the readings from this position on. Also how many it took to find."""
        digest, match, ahead = _Digest(), None, self._read_ahead(start)
        candidates = sorted(marks, key=lambda mark: -mark.count)
        while candidates and (readings := next(ahead, None)):
            first, size = digest.count, len(readings)
            while candidates and candidates[-1].count <= first + size:
                mark = candidates.pop()
                digest.add(readings, digest.count - first, mark.count - first)
                match = mark if str(digest) == mark.digest else match
            digest.add(readings, digest.count - first, size)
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
            self._begins_with = max(self._begins_with, mark.count)


def _within(spans: list[range], start: int, size: int) -> bool:
    return any(span.start <= start and start + size <= span.stop for span in spans)
