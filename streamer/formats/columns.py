"""What a decoder makes of a batch of messages or rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.model.keys import CodedKeys

MAX_KEY_BYTES = 256

REASONS = (
    "null_value",
    "too_large",
    "too_deep",
    "bad_json",
    "bad_encoding",
    "bad_row",
    "not_a_record",
    "no_key",
    "bad_key",
    "too_many_keys",
    "missing_feature",
    "bad_number",
    "bad_kind",
    "out_of_range",
    "overflow",
    "no_time",
    "bad_time",
)

FAULTS = ("", "skipped", "missing_feature", "bad_number", "out_of_range", "overflow")
"""Why one target cannot use a record that another can."""
USABLE, SKIPPED, MISSING_FEATURE, BAD_NUMBER, OUT_OF_RANGE, OVERFLOW = range(len(FAULTS))

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]
Headers = list[tuple[str, bytes | None]]


class TargetColumns(NamedTuple):
    """One target's share of some records. Its values mean nothing in a row that has a fault."""

    x: Floats
    y: Floats
    y_std: Floats | None
    fault: NDArray[np.uint8]
    """Indices into FAULTS."""


@dataclass(slots=True)
class Readings:
    """Usable records in input order, as columns.

    References come in the same form: `keys` holds their sites, and `x` has no columns.
    """

    keys: Sequence[str]
    """A list, or `CodedKeys`."""
    time: Floats
    """Epoch milliseconds, with any fraction; NaN where there is none."""
    x: Floats
    """C-contiguous, a row a record; finite and within the model's limit."""
    y: Floats
    """NaN: predict only."""
    sites: Sequence[str] | None = None
    """Of readings, where `reference.site` names a field; "" where a reading has none."""
    end: Floats | None = None
    """Of references, where `reference.input.end` is set; NaN where a record gives none."""
    kind: NDArray[np.uint8] | None = None
    """Indices into `model.results.KINDS`, where `input.kind` is set."""
    y_std: Floats | None = None
    """The standard uncertainty of y, where `input.target_std` is set; NaN where a record gives none."""
    targets: dict[str, TargetColumns] | None = None
    """With `[targets]`, these stand in for x, y and y_std. See `of_target`."""
    kept: dict[str, Floats | list[Any]] | None = None
    """The fields of `output.keep`: numbers with NaN for none, or else JSON values."""
    origin: NDArray[np.int64] | None = None
    """Where each record came from, as in `Reject`."""
    message: NDArray[np.int64] | None = None
    """With `output.batch`, a number that the records of one message share, across batches too."""
    headers: list[Headers | None] | None = None
    """Of each record's message, with `output.headers`."""
    timestamp: NDArray[np.int64] | None = None
    """Of each record's message, with `output.timestamp = "source"`; negative for none."""

    def __len__(self) -> int:
        return len(self.keys)

    def of_target(self, name: str) -> tuple[Rows | None, "Readings"]:
        """The rows that a target can use (None for all), and those rows as one-target readings.

        Readings that were routed before the target was configured have no rows for it.
        """
        if self.targets is None and not name:
            return None, self
        if self.targets is None or name not in self.targets:
            return np.empty(0, np.intp), replace(self, targets=None).take(slice(0))
        x, y, y_std, fault = self.targets[name]
        single = Readings(self.keys, self.time, x, y, self.sites, self.end, self.kind, y_std)
        if not fault.any():
            return None, single
        rows = np.flatnonzero(fault == USABLE)
        return rows, single.take(rows)

    def take(self, rows: Rows | slice) -> "Readings":
        """The records at these positions."""
        return Readings(*(take(getattr(self, name), rows) for name in _COLUMNS))

    @classmethod
    def concatenate(cls, parts: list["Readings"]) -> "Readings":
        """The parts must have the same `schema`."""
        if len(parts) == 1:
            return parts[0]
        return cls(*(_joined([getattr(part, name) for part in parts]) for name in _COLUMNS))

    @property
    def schema(self) -> object:
        """Which columns there are. Records that were routed under another configuration may have others."""
        targets = [(name, each.x.shape[1], each.y_std is None) for name, each in (self.targets or {}).items()]
        present = [name for name in _COLUMNS if getattr(self, name) is not None]
        return present, self.x.shape[1], targets, list(self.kept or ())

    def to_bytes(self) -> bytes:
        """Every column but the origins, by name, for another process or a later release to read."""
        columns = {name: getattr(self, name) for name in _COLUMNS if name != "origin"}
        present = {name: column for name, column in columns.items() if column is not None}
        return msgspec.msgpack.encode(present, enc_hook=_packed)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Readings":
        readings = cls(**msgspec.msgpack.decode(data, ext_hook=_unpacked))
        if readings.targets:
            readings.targets = {name: TargetColumns(*each) for name, each in readings.targets.items()}
        if readings.headers:
            readings.headers = [each and [(name, value) for name, value in each] for each in readings.headers]
        return readings


_COLUMNS = [column.name for column in fields(Readings)]
_ARRAY = 1


def take(column: Any, rows: Rows | slice) -> Any:
    """Some rows of a column, or of a group of columns."""
    if column is None:
        return None
    if isinstance(column, TargetColumns):
        return TargetColumns(*(take(each, rows) for each in column))
    if isinstance(column, dict):
        return {name: take(each, rows) for name, each in column.items()}
    if isinstance(column, list) and not isinstance(rows, slice):
        return list(map(column.__getitem__, rows.tolist()))
    return column[rows]


def as_list(column: Any) -> list[Any]:
    """A column's values as Python objects, with None for NaN."""
    if isinstance(column, np.ndarray):
        values: list[Any] = column.tolist()
        for row in np.isnan(column).nonzero()[0].tolist():
            values[row] = None
        return values
    return column if isinstance(column, list) else list(column)


def _joined(parts: list[Any]) -> Any:
    if parts[0] is None or any(part is None for part in parts):
        return None
    if isinstance(parts[0], TargetColumns):
        return TargetColumns(*(_joined(list(columns)) for columns in zip(*parts, strict=True)))
    if isinstance(parts[0], dict):
        return {name: _joined([part[name] for part in parts]) for name in parts[0]}
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    return list(chain.from_iterable(map(as_list, parts)))


def _packed(column: object) -> object:
    if isinstance(column, CodedKeys):
        return list(column)
    assert isinstance(column, np.ndarray)
    return msgspec.msgpack.Ext(
        _ARRAY, msgspec.msgpack.encode((column.dtype.str, column.shape, column.tobytes()))
    )


def _unpacked(_code: int, data: memoryview) -> NDArray[Any]:
    dtype, shape, cells = msgspec.msgpack.decode(data, type=tuple[str, tuple[int, ...], bytearray])
    return np.frombuffer(cells, dtype).reshape(shape)


class Reject(NamedTuple):
    """A record that cannot be used."""

    origin: int
    """The message's position in its batch, or the line (Parquet: the row) in a file."""
    reason: str
    """One of `REASONS`, fit for a metric's label."""
    detail: str
    """The cause, for a person."""
    element: int | None = None
    """The record's position in a message that holds many."""
    quoted: bool = True
    """Whether to copy the message with it. A message with many bad records is copied only a few times."""
    key: str | None = None
    """The record's key or site, if it has a usable one."""


@dataclass(slots=True)
class Decoded:
    readings: Readings
    rejects: list[Reject] = field(default_factory=list)
    skipped: int = 0
    """Records that `where` left out, references with no value, and empty arrays."""
    unterminated: bool = False
    """This is a file's last line alone, and it has no line end: it may be half written."""
    lists: Mapping[str, int] | None = None
    """The lengths that list features were read with, which a file shows for itself."""
    skipped_origins: NDArray[np.int64] | None = None
    """Of the records that `where` left out."""
