"""Predictions as Avro messages, with the fields that they have in JSON."""

import json
import re
from collections import Counter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyruhvro

from streamer.errors import ConfigurationError
from streamer.formats.json_rows import Column, Columns, Whole
from streamer.formats.registry.client import Registry
from streamer.formats.registry.framing import MAGIC
from streamer.model.keys import CodedKeys
from streamer.settings import Settings

_TIME = {"type": "long", "logicalType": "timestamp-millis"}
_KEPT = ["null", "boolean", "long", "double", "string"]
_OF_A_TARGET = {
    **dict.fromkeys(("mean", "variance", "model_variance", "lower", "upper", "y"), "double"),
    "n": "long",
    "reference_age": "double",
    "status": "string",
    "correction": "double",
    "calibration": "long",
}
_ARROW_TYPES = {"boolean": pa.bool_(), "long": pa.int64(), "double": pa.float64(), "string": pa.string()}

Path = tuple[str, ...]


class AvroEncoder:
    def __init__(self, settings: Settings) -> None:
        """Registers the schema, and so raises Unavailable if the registry is down."""
        registry = Registry(settings)
        assert settings.schema_registry
        if settings.output.batch:
            raise ConfigurationError('output.batch makes JSON arrays, so it cannot go with format = "avro"')
        self._fields: dict[str, Any] = {"key": "string", "time": _TIME}
        self._fields |= (
            {"targets": dict.fromkeys(settings.targets, _OF_A_TARGET)} if settings.targets else _OF_A_TARGET
        )
        if settings.output.keep:
            self._fields["input"] = dict.fromkeys(settings.output.keep, _KEPT)
        self._schema = json.dumps(_record_schema("streamer.Prediction", self._fields))
        subject = settings.schema_registry.output_subject or f"{settings.name}.predictions-value"
        self._frame = MAGIC + registry.register(subject, self._schema).to_bytes(4)

    def encode(self, columns: Columns) -> list[bytes]:
        batch = pa.RecordBatch.from_struct_array(_record_array(self._fields, columns, ()))
        chunks = pyruhvro.serialize_record_batch(batch, self._schema, 1) if len(batch) else []
        return [self._frame + payload for chunk in chunks for payload in chunk.to_pylist()]


def _is_record(kind: Any) -> bool:
    return isinstance(kind, dict) and kind is not _TIME


def _avro_name(name: str) -> str:
    return re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII)


def _record_schema(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Every field may be null, and is so by default. A target or a kept field can then come or go."""
    [(spelling, count)] = Counter(map(_avro_name, fields)).most_common(1)
    if count > 1:
        raise ConfigurationError(f"two targets or kept fields would both be named {spelling} in Avro")
    schemas = []
    for field, kind in fields.items():
        if _is_record(kind):
            kind = _record_schema(f"{name}_{_avro_name(field)}", kind)
        schemas.append(
            {"name": _avro_name(field), "type": kind if kind is _KEPT else ["null", kind], "default": None}
        )
    return {"type": "record", "name": name, "fields": schemas}


def _record_array(fields: dict[str, Any], columns: Columns, path: Path) -> pa.StructArray:
    arrays = [
        _record_array(kind, columns, (*path, name))
        if _is_record(kind)
        else _array(columns[*path, name], kind)
        for name, kind in fields.items()
    ]
    return pa.StructArray.from_arrays(arrays, list(map(_avro_name, fields)))


def _array(column: Column, kind: Any) -> pa.Array:
    if kind is _KEPT:
        return _kept_array(column)
    if isinstance(column, CodedKeys):
        return pa.array(column.names, pa.string()).take(column.codes)
    if isinstance(column, list):
        return pa.array(column, pa.string())
    numbers = column.values if isinstance(column, Whole) else column
    absent = ~np.isfinite(numbers)
    if kind == "double":
        return pa.array(numbers, mask=absent)
    whole = np.floor(np.where(absent, 0, numbers)).astype(np.int64)
    return pa.array(whole, pa.timestamp("ms") if kind is _TIME else pa.int64(), mask=absent)


def _kept_array(column: Column) -> pa.Array:
    """A kept value takes the branch of its own type. A list or an object is written as JSON text."""
    values = column.values.tolist() if isinstance(column, Whole) else list(column)
    branches: list[list[Any]] = [[None] * len(values) for _ in _KEPT]
    choices = np.zeros(len(values), np.int8)
    for row, value in enumerate(values):
        kind, plain = _branch(value)
        choices[row] = choice = _KEPT.index(kind)
        branches[choice][row] = plain
    arrays = [pa.array(branch, _ARROW_TYPES.get(kind)) for kind, branch in zip(_KEPT, branches, strict=True)]
    return pa.UnionArray.from_sparse(pa.array(choices), arrays)


def _branch(value: Any) -> tuple[str, Any]:
    """The branch of the union for a value, which does not depend on whether 1 was read as 1.0."""
    if isinstance(value, bool | str):
        return ("string" if isinstance(value, str) else "boolean"), value
    if isinstance(value, float) and not (value.is_integer() and abs(value) < 1e15):
        return ("double", value) if abs(value) < np.inf else ("null", None)
    if isinstance(value, int | float) and abs(value) < 2**63:
        return "long", int(value)
    return ("null", None) if value is None else ("string", msgspec.json.encode(value).decode())
