import pytest
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

from streamer.errors import ConfigurationError
from tests.registry.support import BY_TOPIC, CONTEXT, TIME, as_json, decode, plainly, settings_for

FILES = [
    """name: "lab/cell.proto" package: "lab" syntax: "proto3"
    message_type { name: "Cell" field { name: "raw" number: 1 type: TYPE_FLOAT } }""",
    """name: "lab/reading.proto" package: "lab" syntax: "proto3"
    dependency: ["google/protobuf/timestamp.proto", "lab/cell.proto"]
    message_type {
      name: "Reading"
      field { name: "id" number: 1 type: TYPE_STRING }
      field { name: "time" number: 2 type_name: ".google.protobuf.Timestamp" type: TYPE_MESSAGE }
      field { name: "cell" number: 3 type_name: ".lab.Cell" type: TYPE_MESSAGE }
      field { name: "y" number: 4 type: TYPE_DOUBLE proto3_optional: true oneof_index: 0 }
      field { name: "kind" number: 5 type_name: ".lab.Reading.Kind" type: TYPE_ENUM }
      oneof_decl { name: "_y" }
      enum_type { name: "Kind" value { name: "check" number: 0 } value { name: "tare" number: 1 } }
    }
    message_type {
      name: "Upload"
      field { name: "rows" number: 1 type_name: ".lab.Upload.Row" type: TYPE_MESSAGE label: LABEL_REPEATED }
      nested_type {
        name: "Row"
        field { name: "time" number: 1 type: TYPE_INT64 }
        field { name: "x" number: 2 type: TYPE_DOUBLE }
        field { name: "y" number: 3 type: TYPE_DOUBLE }
      }
    }""",
]
POOL = descriptor_pool.DescriptorPool()
POOL.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
for text in FILES:
    POOL.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))

ROWS = [{"time": TIME, "x": 0.0, "y": 2.0}, {"x": 1.5}]


def protobuf(registry, name, records):
    kind = message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"lab.{name}"))
    serialize = ProtobufSerializer(kind, registry.client(), BY_TOPIC)
    return [serialize(kind(**each), CONTEXT) for each in records]


def test_protobuf_is_read_as_the_same_records_in_json_are(registry):
    records = [
        {"id": "a", "cell": {"raw": 0.1}, "y": 0.0, "kind": "tare"},
        {"id": "b", "cell": {"raw": 0.0}, "kind": "check"},
        {"id": "c", "y": 1.0, "kind": "check"},
    ]
    values = protobuf(registry, "Reading", [each | {"time": {"seconds": TIME // 1000}} for each in records])
    settings = settings_for(registry, "protobuf", {"key": "id", "features": ["cell.raw"], "kind": "kind"})
    decoded = plainly(decode(settings, values))
    assert decoded == as_json(settings, [each | {"time": TIME} for each in records])
    assert decoded["numbers"] == [[0, TIME, 0.1, 0], [1, TIME, 0, None]]


@pytest.mark.parametrize(
    ("name", "records", "options"),
    [("Upload.Row", ROWS, {}), ("Upload", [{"rows": ROWS}], {"records": "rows"})],
)
def test_a_target_or_time_that_proto3_leaves_unset_is_not_taken_for_zero(
    registry, caplog, name, records, options
):
    settings = settings_for(registry, "protobuf", options)
    assert plainly(decode(settings, protobuf(registry, name, records))) == as_json(settings, records)
    assert "a 0 in lab.Upload.Row.y is taken as no reference" in caplog.text


def test_a_zero_on_the_reference_topic_is_a_value(registry):
    settings = settings_for(registry, "json", reference={"input": {"format": "protobuf"}})
    values = protobuf(registry, "Upload.Row", [{"time": TIME}])
    assert decode(settings, values, references=True).readings.y.tolist() == [0]


def test_each_bad_message_is_rejected_alone(registry):
    [good] = protobuf(registry, "Upload.Row", ROWS[:1])
    bad = [good[:-1], good[:5], good[:5] + b"\x02\x50", good[:5] + b"\xff" * 99, b"online", b"\0\0"]
    decoded = decode(settings_for(registry, "protobuf"), [each for value in bad for each in (good, value)])
    assert decoded.readings.origin.tolist() == list(range(0, 12, 2))
    assert [each.reason for each in decoded.rejects] == ["bad_encoding"] * 6


def test_a_registry_that_gives_only_source_text_stops_the_worker_and_rejects_nothing(registry):
    values = protobuf(registry, "Upload.Row", ROWS)
    registry.failure = 200, {"schemaType": "PROTOBUF", "schema": 'syntax = "proto3";'}
    with pytest.raises(ConfigurationError, match="format=serialized"):
        decode(settings_for(registry, "protobuf"), values)
