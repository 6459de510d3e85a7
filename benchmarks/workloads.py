"""Seeded sensor readings, as messages and as files."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow
import pyarrow.csv
import pyarrow.parquet

Columns = dict[str, np.ndarray]
Messages = tuple[list[str], list[bytes]]
"""Keys and values."""

_START_MS = 1_767_225_600_000
_READING_MS = 60_000
_HOUR_MS = 3_600_000
_SITES = 50
_CHUNK_MESSAGES = 20_000
_LEVELS, _SPREADS, _SLOPES = np.array([[400, 20, 55], [80, 6, 15], [0.1, -0.4, 0.05]])
_SPOILERS = (
    lambda value: value[:-9],
    lambda value: value.replace(b'"x1"', b'"other"'),
    lambda value: value.replace(b'"x0":', b'"x0":"error","code":'),
)


@dataclass(frozen=True)
class Workload:
    """Keys take turns, so each comes round as seldom as it can. Each reads once a minute."""

    events: int = 4_000_000
    keys: int = 1000
    features: int = 3
    partitions: int = 4
    per_message: int = 1
    form: Literal["flat", "nested", "spoiled", "routed", "joined", "pooled", "derived"] = "flat"
    referenced: float = 1.0
    """The share of readings that have y, chosen at random."""
    targets: int = 1
    answer_in_one: bool = False
    """Whether a message of many readings is answered in one message."""

    @property
    def answers(self) -> int:
        """How many records of output it makes."""
        return self.events // self.per_message if self.answer_in_one else self.events

    @property
    def readings(self) -> "Workload":
        """Less what is only a setting, so that workloads with the same input are equal."""
        form = "flat" if self.form in ("pooled", "derived") else self.form
        return replace(self, answer_in_one=False, form=form)

    @property
    def target_names(self) -> list[str]:
        return ["y"] if self.targets == 1 else [f"y{index}" for index in range(self.targets)]

    @property
    def feature_names(self) -> list[str]:
        return [f"x{index}" for index in range(self.features)]

    @property
    def settings(self) -> dict[str, Any]:
        """The sections of a configuration that reads these messages."""
        if self.form == "nested":
            features = [f"payload.fields.{name}" for name in self.feature_names]
            return {"input": {"features": features, "target": "payload.reference.y", "time": "received_at"}}
        features = self.feature_names
        sections: dict[str, Any] = {"input": {"features": features}}
        if self.targets > 1:
            targets = enumerate(self.target_names)
            sections = {"targets": {f"t{at}": {"features": features, "target": y} for at, y in targets}}
        if self.answer_in_one:
            sections["output"] = {"batch": True}
        match self.form:
            case "routed":
                sections["input"]["key"] = "device"
            case "joined":
                sections["reference"] = {"site": "site"}
            case "pooled":
                sections["model"] = {"pool": True}
            case "derived":
                derived = {"mixed": "(x0 + x1) / 2", "growth": "x2**2 / (200 - x2)"}
                sections["input"] = {"features": ["mixed", "x1", "growth"], "derived": derived}
        return sections

    def messages(self) -> Iterator[Messages]:
        for columns in self._chunks(_CHUNK_MESSAGES * self.per_message):
            devices = columns.pop("device")
            keys = sensor_names(devices[:: self.per_message])
            if self.form == "routed":
                # Each gateway forwards the readings of every sensor, so most must change partition.
                columns["device"] = np.array(keys)
                keys = [f"gateway-{turn % 61}" for turn in range(len(keys))]
            elif self.form == "joined":
                del columns["y"]
                columns["site"] = np.char.add("site-", (devices % _SITES).astype(str))
            records = _nested(columns) if self.form == "nested" else _records(columns)
            if (size := self.per_message) > 1:
                records = [records[start : start + size] for start in range(0, len(records), size)]
            values = msgspec.json.Encoder().encode_lines(records).split(b"\n")[:-1]
            if self.form == "spoiled":
                for at in range(50, len(values), 100):
                    values[at] = _SPOILERS[at % len(_SPOILERS)](values[at])
            yield keys, values

    def references(self) -> Messages:
        """A value for each site and hour."""
        hours = self.events // self.keys * _READING_MS // _HOUR_MS + 1
        hour, site = np.divmod(np.arange(hours * _SITES), _SITES)
        sites = np.char.add("site-", site.astype(str))
        y = np.random.default_rng(1).normal(_LEVELS @ _SLOPES, 1, len(hour)).round(2)
        records = _records({"site": sites, "time": _START_MS + hour * _HOUR_MS, "y": y})
        return sites.tolist(), list(map(msgspec.json.encode, records))

    def table(self) -> pyarrow.Table:
        names = pyarrow.array(sensor_names(np.arange(self.keys)))
        return pyarrow.concat_tables(
            pyarrow.table(
                {"key": names.take(columns.pop("device"))}
                | {name: pyarrow.array(column, from_pandas=True) for name, column in columns.items()}
            )
            for columns in self._chunks(500_000)
        )

    def write(self, path: Path) -> Path:
        """As CSV or Parquet, by the file's suffix."""
        if path.suffix == ".parquet":
            pyarrow.parquet.write_table(self.table(), path)
        else:
            pyarrow.csv.write_csv(self.table(), path, pyarrow.csv.WriteOptions(quoting_style="none"))
        return path

    def _chunks(self, size: int) -> Iterator[Columns]:
        random = np.random.default_rng(0)
        gains = random.normal(1, 0.1, self.keys)
        level, spread, slope = (np.resize(each, self.features) for each in (_LEVELS, _SPREADS, _SLOPES))
        for start in range(0, self.events, size):
            message, within = np.divmod(np.arange(start, min(start + size, self.events)), self.per_message)
            turn, device = np.divmod(message, self.keys)
            time = _START_MS + (turn * self.per_message + within) * _READING_MS + device % _READING_MS
            x = random.normal(level, spread, (len(device), self.features)).round(2)
            columns = {"device": device, "time": time, **dict(zip(self.feature_names, x.T, strict=True))}
            for name in self.target_names:
                y = random.normal(gains[device] * (x * slope).sum(axis=1), 1).round(2)
                columns[name] = np.where(random.random(len(y)) < self.referenced, y, np.nan)
            yield columns


def sensor_names(numbers: np.ndarray) -> list[str]:
    return [f"sensor-{number}" for number in numbers.tolist()]


def _objects(fields: dict[str, list[Any]]) -> list[Any]:
    return list(map(msgspec.defstruct("Record", list(fields), gc=False), *fields.values()))


def _records(columns: Columns) -> list[Any]:
    return _objects({name: column.tolist() for name, column in columns.items()})


def _nested(columns: Columns) -> list[Any]:
    """As a gateway wraps a reading, with fields that nobody asked for."""
    times = np.datetime_as_string(columns.pop("time").astype("datetime64[ms]"), timezone="UTC").tolist()
    references = _records({"y": columns.pop("y")})
    payloads = _objects({"fields": _records(columns), "reference": references})
    radios = [{"rssi": -90, "snr": 7.5, "gateway": "roof"}] * len(times)
    return _objects({"received_at": times, "radio": radios, "payload": payloads})
