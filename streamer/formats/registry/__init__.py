"""Messages in the Confluent wire format: a zero byte, a schema's id in four bytes, and then the payload.

The libraries for Avro and Protobuf are optional extras, which are imported only if they are needed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from streamer.errors import ConfigurationError
from streamer.formats.json_rows import Columns
from streamer.formats.layout import Layout
from streamer.formats.registry.framing import FramedJsonParser, FramedParser
from streamer.settings import Settings


def parser_for(settings: Settings, layout: Layout) -> FramedParser | FramedJsonParser:
    kind = layout.options.format
    if kind == "json":
        return FramedJsonParser(layout)
    with _needing_extra(kind):
        from streamer.formats.registry.client import Registry

        registry = Registry(settings)
        if kind == "avro":
            from streamer.formats.registry.avro import AvroSchemas

            return FramedParser(layout, AvroSchemas(registry, layout))
        from streamer.formats.registry.protobuf import ProtobufSchemas

        return FramedParser(layout, ProtobufSchemas(registry, layout))


def value_encoder(settings: Settings) -> Callable[[Columns], list[bytes]]:
    """What turns the columns of predictions into Avro messages."""
    with _needing_extra("avro"):
        from streamer.formats.registry.avro_output import AvroEncoder

    return AvroEncoder(settings).encode


@contextmanager
def _needing_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ConfigurationError(
            f'format = "{name}" needs a package that is not installed ({error.name}): '
            f'run pip install "streamer[{name}]"'
        ) from None
