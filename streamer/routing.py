"""The records of `<name>.events`: readings and references in one order for each key.

A record holds many readings, in columns, so that routing costs little beside the first read.
"""

from collections.abc import Iterator
from itertools import chain, groupby
from typing import NamedTuple
from zlib import crc32

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.checkpoint import seal, unseal
from streamer.events.columns import Readings

_NAME = b"routed events"
_RECORD_BYTES = 500_000
"""Half of what a broker accepts by default."""


class Routed(NamedTuple):
    readings: Readings
    arrival_ms: float | None
    """When references were routed; None for readings."""


class _Columns(msgspec.Struct, array_like=True):
    arrival_ms: float | None
    keys: list[str]
    time: bytes
    x: bytes
    y: bytes
    sites: list[str] | None
    end: bytes | None


_decode = msgspec.msgpack.Decoder(_Columns).decode


def partition_of(key: str, partitions: int) -> int:
    """Stored state lies where this put it, so it can never change."""
    return crc32(key.encode()) % partitions


def route_readings(readings: Readings, partitions: int) -> list[tuple[int, bytes]]:
    return _route_by_key(readings, partitions, None)


def route_references(
    references: Readings, partitions: int, arrival_ms: float, *, shared: bool = True
) -> list[tuple[int, bytes]]:
    """A site's sensors may be in any partition, unless each key is its own site."""
    if not shared:
        return _route_by_key(references, partitions, arrival_ms)
    values = pack(references, arrival_ms)
    return [(partition, value) for partition in range(partitions) for value in values]


def _route_by_key(readings: Readings, partitions: int, arrival_ms: float | None) -> list[tuple[int, bytes]]:
    homes = {key: partition_of(key, partitions) for key in set(readings.keys)}
    destinations = np.fromiter(map(homes.__getitem__, readings.keys), np.int64, len(readings))
    return [
        (partition, value)
        for partition in sorted(set(homes.values()))
        for value in pack(readings.take(np.flatnonzero(destinations == partition)), arrival_ms)
    ]


def pack(readings: Readings, arrival_ms: float | None = None) -> list[bytes]:
    if not readings:
        return []
    end = None if readings.end is None else _bytes(readings.end)
    time, x, y = _bytes(readings.time), _bytes(readings.x), _bytes(readings.y)
    payload = msgspec.msgpack.encode(_Columns(arrival_ms, readings.keys, time, x, y, readings.sites, end))
    if len(payload) <= _RECORD_BYTES or len(readings) == 1:
        return [seal(_NAME, payload)[1]]
    parts = np.array_split(np.arange(len(readings)), len(payload) // _RECORD_BYTES + 1)
    return [value for rows in parts for value in pack(readings.take(rows), arrival_ms)]


def unpack(values: list[bytes]) -> Iterator[Routed]:
    """The records' contents in order, with neighbours of one kind merged."""
    records = (_decode(unseal(_NAME, value)) for value in values)
    kinds = groupby(records, lambda each: (each.arrival_ms, each.sites is None, each.end is None))
    for (arrival_ms, no_sites, no_end), group in kinds:
        parts = list(group)
        keys = list(chain.from_iterable(part.keys for part in parts))
        readings = Readings(
            keys,
            _floats([part.time for part in parts]),
            _floats([part.x for part in parts]).reshape(len(keys), len(parts[0].x) // len(parts[0].y)),
            _floats([part.y for part in parts]),
            None if no_sites else list(chain.from_iterable(part.sites or () for part in parts)),
            None if no_end else _floats([part.end or b"" for part in parts]),
        )
        yield Routed(readings, arrival_ms)


def _bytes(column: NDArray[np.float64]) -> bytes:
    return column.astype("<f8", copy=False).tobytes()


def _floats(parts: list[bytes]) -> NDArray[np.float64]:
    return np.frombuffer(bytearray().join(parts), "<f8")
