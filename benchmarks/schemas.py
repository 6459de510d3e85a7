"""A backlog of Avro and of Protobuf against the same as JSON. The registry is the tests' stand-in."""

import json
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import ptars
import pyarrow
import pyruhvro
from confluent_kafka.schema_registry import Schema
from google.protobuf import descriptor_pb2, descriptor_pool

from benchmarks.lab import Lab
from benchmarks.table import Row, at_least, per_second
from benchmarks.workloads import Messages, Workload
from tests.registry.stand_in import StandIn

_EVENTS = 2_000_000
_CHUNK_MESSAGES = 20_000


@dataclass(frozen=True)
class Serialized(Workload):
    kind: Literal["avro", "protobuf"] = "avro"
    registry: str = ""
    schema_id: int = 0

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "input": {"features": self.feature_names, "format": self.kind},
            "schema_registry": {"url": self.registry},
        }

    def messages(self) -> Iterator[Messages]:
        # In Protobuf a last zero says that this is the schema's first type of message.
        frame = self.schema_id.to_bytes(5) + b"\0" * (self.kind == "protobuf")
        for batch in self.table().to_batches(_CHUNK_MESSAGES):
            payloads = self._serialize(batch.drop_columns("key"))
            yield batch["key"].to_pylist(), [frame + payload for payload in payloads.to_pylist()]

    def schema(self) -> Schema:
        if self.kind == "protobuf":
            return Schema(b64encode(self._proto_file().SerializeToString()).decode(), "PROTOBUF")
        types = {"time": "long", **dict.fromkeys(self.feature_names, "double"), "y": ["null", "double"]}
        fields = [{"name": name, "type": kind} for name, kind in types.items()]
        return Schema(json.dumps({"type": "record", "name": "Reading", "fields": fields}), "AVRO")

    def _proto_file(self) -> descriptor_pb2.FileDescriptorProto:
        file = descriptor_pb2.FileDescriptorProto(name="reading.proto", syntax="proto2")
        fields = file.message_type.add(name="Reading").field
        for number, name in enumerate(["time", *self.feature_names, "y"], 1):
            fields.add(name=name, number=number, type="TYPE_INT64" if name == "time" else "TYPE_DOUBLE")
        return file

    def _serialize(self, batch: pyarrow.RecordBatch) -> pyarrow.Array:
        if self.kind == "avro":
            return pyruhvro.serialize_record_batch(batch, self.schema().schema_str, 1)[0]
        file = descriptor_pool.DescriptorPool().AddSerializedFile(self._proto_file().SerializeToString())
        handler = ptars.HandlerPool([file]).get_for_message(file.message_types_by_name["Reading"])
        return handler.record_batch_to_array(batch)


def rows(lab: Lab) -> Iterator[Row]:
    plain = lab.timing("confluent", Workload(events=_EVENTS))
    with StandIn() as registry:
        for kind in "avro", "protobuf":
            schema_id = registry.client().register_schema(kind, Serialized(kind=kind).schema())
            workload = Serialized(events=_EVENTS, kind=kind, registry=registry.url, schema_id=schema_id)
            ours = lab.timing("confluent", workload)
            basis = f"{per_second(ours.rate)} and {per_second(plain.rate)}"
            yield at_least(
                f"a backlog of {kind.title()}", ours.rate / plain.rate, 0.5, "{:.0%} of JSON", basis
            )
        registry.shutdown()
