"""Protobuf messages to tables."""

import logging
import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from operator import itemgetter
from typing import Any

import numpy as np
import ptars
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.message import DecodeError

from streamer.errors import ConfigurationError
from streamer.formats.layout import Layout
from streamer.formats.registry.batches import BatchReader
from streamer.formats.registry.client import Registry
from streamer.formats.registry.framing import FRAME_BYTES, Decoder, Undecodable
from streamer.formats.table import Table

log = logging.getLogger(__name__)

_CONFIG = ptars.PtarsConfig(enum_repr="string", timestamp_unit="us", duration_unit="us")
_DEEPEST_MESSAGE = 32
_BUILT_IN = {
    r"(google/(?:protobuf|type)/\w+)\.proto": r"\1_pb2",
    r"confluent/meta\.proto": "confluent_kafka/schema_registry/confluent/meta_pb2",
    r"confluent/types?/decimal\.proto": "confluent_kafka/schema_registry/confluent/types/decimal_pb2",
}
"""The files that a schema may import though the registry does not hold them, and their modules."""


class ProtobufSchemas:
    def __init__(self, registry: Registry, layout: Layout) -> None:
        self._registry, self._layout = registry, layout

    def frames(self, values: Sequence[bytes]) -> list[bytes]:
        """After the schema's id comes the place of the message's type in that schema."""
        length = _type_indices(values[0])[1] if values else 0
        frames = list(map(itemgetter(slice(length)), values))
        if length > FRAME_BYTES and all(_type_indices(frame)[1] == length for frame in set(frames)):
            return frames
        return [value[: _type_indices(value)[1]] for value in values]

    def decoder(self, schema_id: int, frame: bytes) -> Decoder:
        message = self._message_type(schema_id, _type_indices(frame)[0])
        handler = ptars.HandlerPool([message.file], _CONFIG).get_for_message(message)
        reader = BatchReader(handler.schema(), self._layout)
        zero_is_absent = list(self._fields_that_may_be_unset(message))

        def decode(payloads: list[bytes]) -> Table:
            table = reader.table(handler.list_to_record_batch(payloads))
            for name in zero_is_absent:
                cells = table.columns[name]
                table.columns[name] = (
                    np.where(cells == 0, np.nan, cells)
                    if isinstance(cells, np.ndarray)
                    else [cell or None for cell in cells]
                )
            return table

        return decode

    def _message_type(self, schema_id: int, indices: list[int]) -> Any:
        pool = descriptor_pool.DescriptorPool()
        try:
            for name, text in self._registry.schema(schema_id, "protobuf"):
                file = descriptor_pb2.FileDescriptorProto.FromString(b64decode(text, validate=True))
                file.name = name or "message.proto"
                if not _built_in_module(name):
                    _add_file(pool, file)
        except (ValueError, DecodeError):
            raise ConfigurationError(
                f"the schema registry does not give schema {schema_id} compiled: "
                "Protobuf needs a registry that supports ?format=serialized"
            ) from None
        except (TypeError, ImportError) as error:
            raise Undecodable(f"that is not a usable Protobuf schema ({error})") from None
        names, types = [file.package], file.message_type
        for index in indices:
            if not 0 <= index < len(types):
                raise Undecodable("it has no such type of message")
            names, types = [*names, types[index].name], types[index].nested_type
        return pool.FindMessageTypeByName(".".join(filter(None, names)))

    def _fields_that_may_be_unset(self, message: Any) -> Iterator[str]:
        """The fields in which 0 is taken as no value, since proto3 writes both alike unless told not to.

        That is right for a time. For a reading's target it risks losing a true zero, where the other
        choice would teach a false zero with every reading that has no reference.
        """
        layout = self._layout
        truths = [] if layout.references else [each.truth for each in layout.targets if each.truth]
        for path in dict.fromkeys([*layout.options.time, *layout.end, *truths]):
            field = _field_at(message, f"{layout.options.records}.{path}") or _field_at(message, path)
            if field and not field.has_presence and not field.is_repeated and path in layout.fields:
                if path in truths:
                    advice = 'declare it "optional" if a reference can be exactly 0'
                    log.warning("a 0 in %s is taken as no reference: %s", field.full_name, advice)
                # In a time of several fields, 0 may be the hour.
                if path in truths or (path,) in (layout.options.time, layout.end):
                    yield path


def _type_indices(value: bytes) -> tuple[list[int], int]:
    """The path to the message's type, and where the payload begins. The path's length comes first."""
    numbers: list[int] = []
    number = shift = 0
    for place in range(FRAME_BYTES, min(len(value), FRAME_BYTES + 2 * _DEEPEST_MESSAGE)):
        number, shift = number | (value[place] & 0x7F) << shift, shift + 7
        if value[place] < 0x80:
            numbers.append((number >> 1) ^ -(number & 1))  # Zigzag, as in Avro.
            number = shift = 0
            if len(numbers) == numbers[0] + 1:
                return numbers[1:] or [0], place + 1
    return [-1], FRAME_BYTES


def _built_in_module(name: str) -> str | None:
    found = (re.sub(file, module, name) for file, module in _BUILT_IN.items() if re.fullmatch(file, name))
    return next((module.replace("/", ".") for module in found), None)


def _add_file(pool: Any, file: Any) -> None:
    for name in file.dependency:
        with suppress(KeyError):
            pool.FindFileByName(name)
            continue
        if module := _built_in_module(name):
            built_in = descriptor_pb2.FileDescriptorProto.FromString(
                import_module(module).DESCRIPTOR.serialized_pb
            )
            built_in.name = name
            _add_file(pool, built_in)
    pool.Add(file)


def _field_at(message: Any, path: str) -> Any:
    field = None
    for name in re.sub(r"\[.*?\]", "", path).split("."):
        if (field := message and message.fields_by_name.get(name)) is None:
            return None
        message = field.message_type
    return field
