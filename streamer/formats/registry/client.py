"""The schema registry, through Confluent's client, with its failures sorted by whose fault they are."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from streamer.errors import ConfigurationError, Unavailable
from streamer.formats.registry.framing import Undecodable
from streamer.settings import Settings

_NO_SUCH_SCHEMA = 40403
# The loop tries again, and must not be held up for long meanwhile.
_PATIENCE = {"timeout": 3, "max.retries": 0}


class Registry:
    def __init__(self, settings: Settings) -> None:
        if settings.schema_registry is None:
            raise ConfigurationError("Avro and Protobuf need a schema registry: set schema_registry.url")
        self._name = f"the schema registry at {settings.schema_registry.address}"
        try:
            self._client = SchemaRegistryClient(_PATIENCE | settings.schema_registry.client_properties)
        except (ValueError, TypeError, OSError) as error:
            raise ConfigurationError(f"schema_registry.properties: {error}") from None

    def schema(self, schema_id: int, kind: str) -> list[tuple[str, str]]:
        """The name and text of each schema that this one refers to, and last its own, whose name is ""."""
        # Protobuf comes compiled only if it is asked for so.
        form = "serialized" if kind == "protobuf" else None
        found: dict[str, str] = {}

        def collect(name: str, schema: Schema) -> None:
            for each in schema.references or ():
                if each.name not in found and each.subject and each.version:
                    version = self._client.get_version(each.subject, each.version, True, form)
                    collect(each.name or "", version.schema)
            found[name] = schema.schema_str or ""

        with self._asking():
            schema = self._client.get_schema(schema_id, fmt=form)
            collect("", schema)
        if (actual := (schema.schema_type or "avro").lower()) != kind:
            raise Undecodable(f'its schema is {actual}, but format is "{kind}"')
        return list(found.items())

    def register(self, subject: str, avro_schema: str) -> int:
        """The schema's id. One that is there already needs no permission to write."""
        schema = Schema(avro_schema, "AVRO")
        with self._asking():
            try:
                return self._client.lookup_schema(subject, schema).schema_id or 0
            except SchemaRegistryError as error:
                if error.http_status_code != HTTPStatus.NOT_FOUND:
                    raise
            try:
                return self._client.register_schema(subject, schema)
            except SchemaRegistryError as error:
                if error.http_status_code not in (HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY):
                    raise
                raise ConfigurationError(
                    f"{self._name} refuses the predictions' schema for {subject} ({error.error_message}): "
                    "change that subject's compatibility, or set schema_registry.output_subject"
                ) from None

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """Only the registry's own word that it has no such schema counts against a message."""
        try:
            yield
        except ConfigurationError:
            raise
        except SchemaRegistryError as error:
            status = error.http_status_code
            if error.error_code == _NO_SUCH_SCHEMA:
                raise Undecodable("the registry has no such schema") from None
            refused = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            advice = ": check the credentials in [schema_registry]" if refused else ""
            raise Unavailable(f"{self._name} answers with HTTP status {status}{advice}") from None
        except (
            Exception
        ) as error:  # The client passes on the errors of HTTP, TLS, OAuth and JSON as they are.
            # Only the operating system's words are quoted. Others may hold a header, and so a secret.
            cause: BaseException | None = error
            while cause and not isinstance(cause, OSError):
                cause = cause.__cause__ or cause.__context__
            raise Unavailable(f"cannot reach {self._name}: {cause or type(error).__name__}") from None
