"""Recognising readings that a database has already learned.

An input is known by its readings, not by its name or bytes: a mark is a count, and a digest of that many
readings from the start. An input that begins with a mark's readings carries on after them.
"""

import hashlib
import tempfile
from collections import deque
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np

from streamer.checkpoint import REPLAYED, Record, decode, seal
from streamer.events.columns import Readings
from streamer.routing import pack, unpack


class _Mark(msgspec.Struct):
    first: str
    """The digest of the first reading alone, which tells most inputs apart at once."""
    compared: int
    digest: str
    learned: int
    """One more than `compared` if the last line had no end: it may read otherwise once it is whole."""


class _Digest:
    """Of a sequence of readings, however it is cut into batches."""

    def __init__(self) -> None:
        self.count = 0
        self._keys, self._numbers = hashlib.sha256(), hashlib.sha256()

    def add(self, readings: Readings, rows: slice) -> str:
        """Take in these rows, and return the digest so far."""
        self._keys.update("\0".join([*readings.keys[rows], ""]).encode())
        numbers = np.column_stack([readings.time[rows], readings.y[rows], readings.x[rows]])
        self._numbers.update(np.where(np.isnan(numbers), np.inf, numbers).astype("<f8").tobytes())
        self.count += len(numbers)
        return self._keys.hexdigest()[:32] + self._numbers.hexdigest()[:32]


class Resumption:
    def __init__(self, marks: dict[bytes, bytes], scratch_folder: Path) -> None:
        self._marks = [decode(name, value, _Mark, msgspec.json.decode) for name, value in marks.items()]
        self._scratch_folder = scratch_folder
        self._first = ""
        self._ends = ("", "")
        """The digests without and with the last reading handed out."""
        self._count = 0
        self._saved: bytes | None = None
        self.skipped = 0
        """How many readings at the start of this input were learned before."""

    def unlearned(self, batches: Iterator[Readings]) -> Iterator[Readings]:
        """The readings to learn, from batches that are not empty."""
        if (opening := next(batches, None)) is None:
            return
        self._first = _Digest().add(opening, slice(1))
        digest = _Digest()
        for readings in self._recognise(chain([opening], batches)):
            known = max(self.skipped - digest.count, 0)
            self._ends = digest.add(readings, slice(-1)), digest.add(readings, slice(-1, None))
            self._count = digest.count
            if known < len(readings):
                yield readings.take(np.arange(known, len(readings))) if known else readings

    def checkpoint(self, *, unfinished_line: bool) -> list[Record]:
        """The mark for all that has been handed out, in place of this run's last one."""
        if self._count <= self.skipped:
            return []
        loose = unfinished_line and self._count > 1
        mark = _Mark(self._first, self._count - loose, self._ends[not loose], self._count)
        record = seal(REPLAYED + self._ends[1].encode(), msgspec.json.encode(mark))
        replaced, self._saved = self._saved, record[0]
        return [(replaced, None), record] if replaced else [record]

    def _recognise(self, batches: Iterator[Readings]) -> Iterator[Readings]:
        """Set `skipped`, then give every batch. Those read ahead wait on disk, as a pipe reads once."""
        possible = (mark for mark in self._marks if mark.first == self._first)
        if candidates := deque(sorted(possible, key=lambda mark: mark.compared)):
            with tempfile.TemporaryFile(dir=self._scratch_folder) as spool:
                sizes: list[int] = []
                digest = _Digest()
                while candidates and (readings := next(batches, None)):
                    sizes += map(spool.write, pack(readings))
                    before = digest.count
                    while candidates and candidates[0].compared <= before + len(readings):
                        mark = candidates.popleft()
                        if (
                            digest.add(readings, slice(digest.count - before, mark.compared - before))
                            == mark.digest
                        ):
                            self.skipped = max(self.skipped, mark.learned)
                    digest.add(readings, slice(digest.count - before, None))
                spool.seek(0)
                for size in sizes:
                    yield next(unpack([spool.read(size)])).readings
        yield from batches
