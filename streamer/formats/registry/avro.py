"""Avro messages to tables.

pyruhvro decodes a whole batch into columns, some 50 times as fast as fastavro decodes its messages one by
one. It knows only the common types, so a schema that has any other is left to fastavro.
"""

import io
import json
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

import fastavro
import msgspec
import pyruhvro
from fastavro.schema import SchemaParseException, UnknownType

from streamer.formats.layout import Layout
from streamer.formats.messages import JsonParser
from streamer.formats.registry.batches import BatchReader
from streamer.formats.registry.client import Registry
from streamer.formats.registry.framing import FRAME_BYTES, Decoder, Undecodable
from streamer.formats.table import Table

_PRIMITIVES = {"null", "boolean", "int", "long", "float", "double", "string", "bytes"}
_COLUMNAR = (_PRIMITIVES - {"bytes", "null"}) | {"record", "enum", "array", "map", "optional"}
_COLUMNAR |= {"timestamp-millis", "timestamp-micros", "date"}


class AvroSchemas:
    def __init__(self, registry: Registry, layout: Layout) -> None:
        self._registry, self._layout = registry, layout

    def frames(self, values: Sequence[bytes]) -> list[bytes]:
        return list(map(itemgetter(slice(FRAME_BYTES)), values))

    def decoder(self, schema_id: int, frame: bytes) -> Decoder:
        named: dict[str, Any] = {}
        try:
            for _, text in self._registry.schema(schema_id, "avro"):
                parsed = fastavro.parse_schema(json.loads(text), named, _write_hint=False)
        except (ValueError, SchemaParseException, UnknownType) as error:
            raise Undecodable(f"that is not a valid Avro schema ({error})") from None
        schema = _standalone(parsed, named, set(), ())
        if isinstance(schema, dict) and schema["type"] == "record" and set(_types(schema)) <= _COLUMNAR:
            return self._in_columns(json.dumps(schema))
        return self._one_by_one(fastavro.parse_schema(schema))

    def _in_columns(self, schema: str) -> Decoder:
        reader = BatchReader(pyruhvro.deserialize_array([], schema).schema, self._layout)
        return lambda payloads: reader.table(pyruhvro.deserialize_array(payloads, schema))

    def _one_by_one(self, schema: Any) -> Decoder:
        parser = JsonParser(self._layout)

        def decode(payloads: list[bytes]) -> Table:
            try:
                records = [fastavro.schemaless_reader(io.BytesIO(payload), schema) for payload in payloads]
            except (EOFError, LookupError, ArithmeticError, MemoryError) as error:
                raise ValueError(str(error) or "it ends too soon") from None
            return parser.table(list(map(msgspec.json.encode, records)))

        return decode


def _standalone(schema: Any, named: dict[str, Any], defined: set[str], within: tuple[str, ...]) -> Any:
    """The schema with each named type defined where it is first used, and only what decoding needs.

    Refuses what would let a few bytes cost unbounded time or depth.
    """

    def inner(part: Any, *name: str) -> Any:
        return _standalone(part, named, defined, within + name)

    if isinstance(schema, list):
        return list(map(inner, schema))
    if isinstance(schema, str):
        if schema in within:
            raise Undecodable(f"{schema} contains itself, and recursive schemas are not supported")
        return schema if schema in _PRIMITIVES or schema in defined else inner(named[schema])
    needed = ("type", "name", "symbols", "size", "logicalType", "precision", "scale")
    plain = {name: value for name, value in schema.items() if name in needed}
    if "name" in plain:
        defined.add(plain["name"])
    if "fields" in schema:
        fields = schema["fields"]
        plain["fields"] = [
            {"name": each["name"], "type": inner(each["type"], plain["name"])} for each in fields
        ]
    for part in {"items", "values"} & schema.keys():
        plain[part] = inner(schema[part])
    if "items" in schema and _takes_no_bytes(schema["items"], named):
        raise Undecodable("an array of items that hold nothing is not supported")
    if plain.get("logicalType") == "uuid" and plain["type"] == "string":
        del plain["logicalType"]
    return plain["type"] if len(plain) == 1 else plain


def _takes_no_bytes(schema: Any, named: dict[str, Any]) -> bool:
    schema = named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
    if isinstance(schema, list):
        return False
    if "fields" in schema:
        return all(_takes_no_bytes(field["type"], named) for field in schema["fields"])
    return bool(schema["type"] == "null" or schema.get("size") == 0)


def _types(schema: Any) -> Iterator[Any]:
    """The types that a standalone schema defines or uses. A union of null and one other is "optional"."""
    if isinstance(schema, list):
        yield "optional" if len(schema) == 2 and "null" in schema else "union"
        parts = [part for part in schema if part != "null"]
    elif isinstance(schema, dict):
        yield "empty record" if schema.get("fields") == [] else schema.get("logicalType", schema["type"])
        parts = [field["type"] for field in schema.get("fields", ())]
        parts += [schema[part] for part in ("items", "values") if part in schema]
    else:
        yield from {schema} & _PRIMITIVES
        parts = []
    for part in parts:
        yield from _types(part)
