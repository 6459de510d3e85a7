"""The rows that earlier replays have put into a database, so that none is learned twice.

A row is known by its key and time, and by whether it has a reference: one that gains its reference later
is new. A row with no time is known by its key and its values. Rows that look alike are counted, so a
grown file gives the same state as if it had been replayed whole.
"""

import hashlib
import uuid
from collections.abc import Iterable
from functools import lru_cache

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.engine.checkpoint import REPLAYED, Record, decode, seal, unseal
from streamer.engine.partition import Partition
from streamer.formats.cells import coded
from streamer.formats.columns import Floats, Readings

Fingerprints = NDArray[np.uint64]
Mask = NDArray[np.bool_]

_ROWS = REPLAYED + b"rows/"
"""The fingerprints of some rows, as little-endian uint64."""
_CLOCKS = REPLAYED + b"clocks"
"""The time of each key's last reading when a database of format 1 was first replayed into."""
_ROWS_IN_A_RECORD = 1 << 20


class SeenRows:
    def __init__(self, records: Iterable[tuple[bytes, bytes]], partition: Partition) -> None:
        """`records` are those under `REPLAYED`."""
        stored, others = bytearray(), {}
        for name, value in records:
            if name.startswith(_ROWS):
                stored += unseal(name, value)
            else:
                others[name] = value
        self._earlier: Fingerprints = np.frombuffer(stored, "<u8")
        self._earlier.sort()
        self._met = np.zeros(len(self._earlier), np.int32)
        """At the first place of each fingerprint, how many rows of this run have had it."""
        self._format_1 = _Format1Marks(others, partition)
        self._unsaved: list[Fingerprints] = []

    def take_new(self, readings: Readings) -> Mask:
        """Which of the input's next readings no earlier run has had."""
        fingerprints = _fingerprints(readings)
        new = ~self._format_1.cover(readings)
        if len(self._earlier):
            order = np.argsort(fingerprints, kind="stable")
            new[order] &= self._beyond_earlier(fingerprints[order])
        self._unsaved.append(fingerprints[new])
        return new

    def checkpoint(self) -> list[Record]:
        """Records of the new rows since the last call."""
        rows, self._unsaved = np.concatenate([np.empty(0, "<u8"), *self._unsaved]), []
        parts = (rows[first : first + _ROWS_IN_A_RECORD] for first in range(0, len(rows), _ROWS_IN_A_RECORD))
        records = [seal(_ROWS + uuid.uuid4().hex.encode(), part.astype("<u8").tobytes()) for part in parts]
        return [*records, *self._format_1.checkpoint()]

    def _beyond_earlier(self, ordered: Fingerprints) -> Mask:
        """Whether each of these sorted fingerprints has now come more often than in earlier runs."""
        first, beyond = (np.searchsorted(self._earlier, ordered, side) for side in ("left", "right"))
        known = first < beyond
        rank = (np.arange(len(ordered)) - np.searchsorted(ordered, ordered))[known] + self._met[first[known]]
        np.add.at(self._met, first[known], np.int32(1))
        known[known] = rank < (beyond - first)[known]
        return ~known


def _fingerprints(readings: Readings) -> Fingerprints:
    """These are stored, so their making can never change."""
    keys = coded(readings.keys)
    of_names = np.fromiter(map(_of_key, keys.names), np.uint64, len(keys.names))
    targets = [readings.targets[name] for name in sorted(readings.targets)] if readings.targets else []
    xs, ys = [each.x for each in targets] or [readings.x], [each.y for each in targets] or [readings.y]
    fingerprints = _mix(of_names[keys.codes] + np.isfinite(ys).any(axis=0), readings.time)
    if (timeless := np.isnan(readings.time)).any():
        for column in np.column_stack([*xs, *ys])[timeless].T:
            fingerprints[timeless] = _mix(fingerprints[timeless], column)
    return fingerprints


@lru_cache(maxsize=1 << 18)
def _of_key(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest(), "little")


def _mix(state: Fingerprints, column: Floats) -> Fingerprints:
    """Add a column, and scramble the sum with the last step of SplitMix64."""
    mixed: Fingerprints = state * np.uint64(0x9E3779B97F4A7C15) + _without_nan(column).view(np.uint64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def _without_nan(numbers: Floats) -> Floats:
    """NaN has many patterns of bits."""
    return np.where(np.isnan(numbers), np.inf, numbers)


class _Mark(msgspec.Struct):
    count: int
    milestones: list[str]
    """The first is a digest of the input's first reading."""


class _Format1Marks:
    """Format 1 kept no rows, only the length and digests of each input.

    So each key counts as seen up to its last reading. Rows with no time count as seen up to the length of
    an input that began with the same reading.
    """

    def __init__(self, records: dict[bytes, bytes], partition: Partition) -> None:
        self._marks = [
            decode(name, value, _Mark, msgspec.json.decode)
            for name, value in records.items()
            if name.removeprefix(REPLAYED).isalnum() and name != _CLOCKS
        ]
        self._clocks: dict[str, float] = {}
        self._saved = _CLOCKS in records or not self._marks
        if _CLOCKS in records:
            self._clocks = decode(_CLOCKS, records[_CLOCKS], dict[str, float], msgspec.msgpack.decode)
        for calibrator in () if self._saved else partition.calibrators.values():
            times = calibrator.summary(np.fromiter(calibrator.slots.values(), np.int64)).last_reading_time
            self._clocks |= zip(calibrator.slots, times.tolist(), strict=True)
        self._timeless_left: int | None = None

    def cover(self, readings: Readings) -> Mask:
        if not (self._marks and readings):
            return np.zeros(len(readings), np.bool_)
        if self._timeless_left is None:
            numbers = _without_nan(np.concatenate([readings.time[:1], readings.y[:1], readings.x[0]]))
            digest = hashlib.sha256(f"{readings.keys[0]}\0".encode()).hexdigest()[:16]
            digest += hashlib.sha256(numbers.astype("<f8").tobytes()).hexdigest()[:32]
            self._timeless_left = max((m.count for m in self._marks if m.milestones[0] == digest), default=0)
        keys = coded(readings.keys)
        clocks = np.array([self._clocks.get(name, np.nan) for name in keys.names])[keys.codes]
        counted = np.arange(len(readings)) < self._timeless_left
        self._timeless_left -= len(readings)
        return np.where(np.isnan(readings.time), counted, readings.time <= clocks)

    def checkpoint(self) -> list[Record]:
        saved, self._saved = self._saved, True
        return [] if saved else [seal(_CLOCKS, msgspec.msgpack.encode(self._clocks))]
