"""The records of `<name>.events`: readings and references in one order for each key.

A record holds many readings, in columns, so that routing costs little beside the first read.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple
from zlib import crc32

import msgspec
import numpy as np

from streamer.engine.checkpoint import format_of, seal, unseal
from streamer.formats.cells import coded
from streamer.formats.columns import Readings

_NAME = b"routed events"
_RECORD_BYTES = 500_000
"""Half of what a broker accepts by default."""


class Routed(NamedTuple):
    readings: Readings
    arrival_ms: float | None
    """When references were routed; None for readings."""


class _Format1(msgspec.Struct, array_like=True):
    arrival_ms: float | None
    keys: list[str]
    time: bytes
    x: bytes
    y: bytes
    sites: list[str] | None
    end: bytes | None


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
    keys = coded(readings.keys)
    homes = np.fromiter(map(crc32, map(str.encode, keys.names)), np.int64, len(keys.names)) % partitions
    destinations = homes[keys.codes]
    return [
        (partition, value)
        for partition in np.unique(destinations).tolist()
        for value in pack(readings.take(np.flatnonzero(destinations == partition)), arrival_ms)
    ]


def pack(readings: Readings, arrival_ms: float | None = None) -> list[bytes]:
    if not readings:
        return []
    payload = msgspec.msgpack.encode((arrival_ms, readings.to_bytes()))
    if len(payload) <= _RECORD_BYTES or len(readings) == 1:
        return [seal(_NAME, payload)[1]]
    parts = np.array_split(np.arange(len(readings)), len(payload) // _RECORD_BYTES + 1)
    return [value for rows in parts for value in pack(readings.take(rows), arrival_ms)]


def unpack(values: list[bytes]) -> Iterator[Routed]:
    """The records' contents in order, with neighbours of one kind merged."""
    kinds = groupby(map(_open, values), lambda each: (each.arrival_ms, each.readings.schema))
    for (arrival_ms, _), group in kinds:
        yield Routed(Readings.concatenate([each.readings for each in group]), arrival_ms)


def interleave(parts: list[list[Readings]]) -> Readings:
    """Input partitions' readings as one batch. Those of a key that lies in several are put in time order."""
    readings = Readings.concatenate([each for batches in parts for each in batches])
    homes = Counter(key for batches in parts for key in set().union(*(each.keys for each in batches)))
    scattered = {key for key, count in homes.items() if count > 1}
    rows = np.flatnonzero(np.fromiter(map(scattered.__contains__, readings.keys), bool, len(readings)))
    order = np.arange(len(readings))
    order[rows] = rows[np.argsort(readings.time[rows], kind="stable")]
    return readings.take(order) if scattered else readings


def _open(value: bytes) -> Routed:
    payload = unseal(_NAME, value)
    if format_of(value) == 1:
        return _open_format_1(payload)
    arrival_ms, columns = msgspec.msgpack.decode(payload, type=tuple[float | None, bytes])
    return Routed(Readings.from_bytes(columns), arrival_ms)


def _open_format_1(payload: bytes) -> Routed:
    columns = msgspec.msgpack.decode(payload, type=_Format1)
    time, x, y = (np.frombuffer(bytearray(each), "<f8") for each in (columns.time, columns.x, columns.y))
    x = x.reshape(len(y), len(x) // len(y))
    end = None if columns.end is None else np.frombuffer(bytearray(columns.end), "<f8")
    return Routed(Readings(columns.keys, time, x, y, columns.sites, end), columns.arrival_ms)
