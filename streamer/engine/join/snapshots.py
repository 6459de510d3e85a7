"""A sensor's state as stored records: `sensor/KEY`, and `waiting/N/KEY` for the rest of a long table."""

from math import nan
from typing import Any

import msgspec
import numpy as np

from streamer.engine.checkpoint import SENSOR, WAITING, Record, corrupt, decode, format_of, key_of, seal
from streamer.engine.join.kernel import records as kernel
from streamer.engine.join.sensors import Sensors, State
from streamer.engine.join.sites import site_number
from streamer.model.results import Floats, Integers

_PART_BYTES = 250_000
"""A quarter of the largest record that a broker accepts by default."""
_OVERHEAD_BYTES = 300
_HEAD = -1


class _Sensor(msgspec.Struct, array_like=True, gc=False):
    """Arrays are little-endian float64s. The fields from `clock` on are those of `kernel.SENSOR`."""

    site: str
    learned: bytes
    waiting: bytes
    parts: int
    """How many `waiting/` records carry on from `waiting`."""
    clock: float
    last_time: float
    last_gaps: list[float]
    straggler: float
    straggler_clock: float
    phase: float
    sites: list[float]
    cadences: list[float]
    rates: list[float]
    holds: list[float]
    tidy_at: int


class _SensorOfFormat1(msgspec.Struct, array_like=True, gc=False):
    clock: float
    last_time: float
    site: str = ""
    next_block: int = 0
    cadences: list[float] = []
    rates: list[float] = []
    learned: list[tuple[float, float]] = []


class _BlockOfFormat1(msgspec.Struct, array_like=True, gc=False):
    """Format 1 kept every reading, in blocks from one site each."""

    site: str
    times: list[float]
    features: bytes


_RECORD_FIELDS = _Sensor.__struct_fields__[4:]


class Snapshots:
    def __init__(self, sensors: Sensors) -> None:
        self._sensors = sensors
        self._stored_parts: dict[str, list[int]] = {}
        """The numbers of the `waiting/` records in the store, for the keys that have any."""
        self._deleted: dict[bytes, None] = {}
        self._restored: dict[str, dict[int, Any]] = {}
        """By key and part. The `sensor/` record is the part `_HEAD`."""

    def take(self, key: str) -> list[Record]:
        record, site, waiting, learned = self._sensors.read(key)
        rows = _bytes(waiting)
        first, *rest = (rows[at : at + _PART_BYTES] for at in range(0, len(rows) or 1, _PART_BYTES))
        sensor = _Sensor(
            site, _bytes(learned), first, len(rest), *(record[f].tolist() for f in _RECORD_FIELDS)
        )
        records: dict[bytes, bytes | None] = dict.fromkeys(self._take_names_of_parts(key))
        payloads = {SENSOR + key.encode(): sensor} | {_part_name(key, n): part for n, part in enumerate(rest)}
        for name, payload in payloads.items():
            records[name] = seal(name, msgspec.msgpack.encode(payload))[1]
            self._deleted.pop(name, None)
        if rest:
            self._stored_parts[key] = list(range(len(rest)))
        return list(records.items())

    def sizes(self, slots: Integers) -> Integers:
        """About how many bytes the snapshot of each sensor would have."""
        sizes: Integers = _OVERHEAD_BYTES + 8 * self._sensors.width * self._sensors.records["rows"][slots]
        return sizes

    def delete(self, key: str) -> None:
        self._deleted.update(dict.fromkeys([SENSOR + key.encode(), *self._take_names_of_parts(key)]))

    def take_deletions(self) -> list[Record]:
        deleted, self._deleted = self._deleted, {}
        return list(deleted.items())

    def _take_names_of_parts(self, key: str) -> list[bytes]:
        return [_part_name(key, number) for number in self._stored_parts.pop(key, ())]

    def restore(self, name: bytes, value: bytes | None) -> None:
        number = _HEAD
        if name.startswith(WAITING):
            if not (digits := name.split(b"/")[1]).isdigit():
                raise corrupt(name, "it is not a numbered block of readings")
            number = int(digits)
        parts = self._restored.setdefault(key_of(name) or "", {})
        parts.pop(number, None)
        if value is not None:
            kinds: Any = (_SensorOfFormat1, _Sensor) if number == _HEAD else (_BlockOfFormat1, bytes)
            parts[number] = decode(name, value, kinds[format_of(value) > 1], msgspec.msgpack.decode)

    def finish_restore(self) -> None:
        """Raises StateError for a damaged key, but only after it has restored all the others."""
        damaged = None
        while self._restored:
            key, parts = self._restored.popitem()
            if not parts:
                continue
            sensor = parts.pop(_HEAD, None)
            if parts:
                self._stored_parts[key] = sorted(parts)
            try:
                self._sensors.write(key, self._assemble(sensor, [parts[n] for n in sorted(parts)]))
            except (ValueError, TypeError) as error:
                damaged = corrupt(SENSOR + key.encode(), str(error))
        if damaged:
            raise damaged

    def _assemble(self, sensor: _Sensor | _SensorOfFormat1 | None, parts: list[Any]) -> State:
        if sensor is None:
            raise ValueError("it is missing")
        if isinstance(sensor, _SensorOfFormat1):
            blocks = [part for part in parts if isinstance(part, _BlockOfFormat1)]
            return _migrate(sensor, blocks, self._sensors.width)
        rest = [part for part in parts if isinstance(part, bytes)][: sensor.parts]
        if len(rest) < sensor.parts:
            raise ValueError("some of its waiting readings are missing")
        record = kernel.NEW_SENSOR.copy()
        for field in _RECORD_FIELDS:
            record[field] = getattr(sensor, field)
        waiting = _table(b"".join([sensor.waiting, *rest]), self._sensors.width)
        return State(record, sensor.site, waiting, _table(sensor.learned, 2))


def _migrate(sensor: _SensorOfFormat1, blocks: list[_BlockOfFormat1], width: int) -> State:
    record = kernel.NEW_SENSOR.copy()
    record["clock"], record["last_time"] = sensor.clock, sensor.last_time
    record["last_gaps"] = max(sensor.cadences, default=0)
    sites = list(dict.fromkeys([sensor.site, *(block.site for block in reversed(blocks))]))
    record["sites"] = [
        site_number(site) for site in (sites + [""] * kernel.RECENT_SITES)[: kernel.RECENT_SITES]
    ]
    for field in "cadences", "rates":
        record[field] = ([nan] * kernel.RECENT_PERIODS + getattr(sensor, field))[-kernel.RECENT_PERIODS :]
    waiting = np.ones((sum(len(block.times) for block in blocks), width))
    waiting[:, kernel.TIME] = [time for block in blocks for time in block.times]
    waiting[:, kernel.SITE] = [site_number(block.site) for block in blocks for _ in block.times]
    features = b"".join(block.features for block in blocks)
    waiting[:, kernel.FEATURES :] = _table(features, width - kernel.FEATURES)
    order = np.lexsort((waiting[:, kernel.SITE], waiting[:, kernel.TIME]))
    return State(record, sensor.site, waiting[order], np.array(sensor.learned, float).reshape(-1, 2))


def _part_name(key: str, number: int) -> bytes:
    return b"%b%d/%b" % (WAITING, number, key.encode())


def _bytes(table: Floats) -> bytes:
    return table.astype("<f8", copy=False).tobytes()


def _table(data: bytes, width: int) -> Floats:
    return np.frombuffer(data, "<f8").reshape(-1, width)
