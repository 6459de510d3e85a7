"""Messages written by Confluent's own serializers, and what Streamer makes of them."""

import json

import numpy as np
from confluent_kafka.schema_registry import Schema
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streamer.formats.decoding import decoder_for, settle_schema
from streamer.settings import Settings

CONTEXT = SerializationContext("readings", MessageField.VALUE)
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
TIME = 1_700_000_000_000
TIMESTAMP = {"type": "long", "logicalType": "timestamp-millis"}


def record(record_name="Reading", /, **fields):
    return {
        "type": "record",
        "name": record_name,
        "fields": [{"name": name, "type": kind} for name, kind in fields.items()],
    }


def array(items):
    return {"type": "array", "items": items}


PLAIN = record(time="long", x="double", y=["null", "double"])


def avro(registry, schema, records, references=()):
    serialize = AvroSerializer(
        registry.client(), Schema(json.dumps(schema), "AVRO", list(references)), conf=BY_TOPIC
    )
    return [serialize(each, CONTEXT) for each in records]


def from_avro(registry, values):
    deserialize = AvroDeserializer(registry.client(), conf=BY_TOPIC)
    return [deserialize(value, CONTEXT) for value in values]


def settings_for(registry, kind, options=None, **sections):
    sections.setdefault("schema_registry", {"url": registry.url})
    return Settings(name="test", input={"format": kind} | (options or {}), **sections)


def decode(settings, values, references=False):
    if not references:
        settings = settle_schema(settings, {}, lambda: values) or settings.with_lists({})
    return decoder_for(settings, references).decode(
        values, [b"k"] * len(values), lambda: [TIME - 1] * len(values)
    )


def plainly(decoded):
    """All that was decoded, in a form that can be compared."""
    readings = decoded.readings
    numbers = np.column_stack([readings.origin, readings.time, readings.x, readings.y])
    return {
        "keys": list(readings.keys),
        "numbers": np.where(np.isnan(numbers), None, numbers).tolist(),
        "kind": None if readings.kind is None else readings.kind.tolist(),
        "kept": {name: list(cells) for name, cells in (readings.kept or {}).items()},
        "rejects": [(each.origin, each.element, each.reason) for each in decoded.rejects],
        "skipped": decoded.skipped,
    }


def as_json(settings, records, references=False):
    """What the same records give as plain JSON."""
    sections = settings.model_dump(exclude_unset=True, exclude={"schema_registry"})
    (sections["reference"] if references else sections)["input"]["format"] = "json"
    values = [json.dumps(each, default=str).encode() for each in records]
    return plainly(decode(Settings(**sections), values, references))
