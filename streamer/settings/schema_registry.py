"""`[schema_registry]`: where the schemas of Avro, Protobuf and framed JSON messages are kept."""

from streamer.settings.section import Section


class SchemaRegistrySettings(Section):
    url: str
