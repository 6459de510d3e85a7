"""`[schema_registry]`: where the schemas of Avro, Protobuf and framed JSON messages are kept."""

from typing import Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from streamer.settings.section import Secret, Section


class SchemaRegistrySettings(Section):
    url: Secret
    """One address, or several with commas between. It may hold a user name and a password."""
    username: Secret | None = None
    password: Secret | None = None
    output_subject: str | None = Field(default=None, min_length=1)
    properties: dict[str, Secret] = Field(default={}, repr=False)
    """For Confluent's client, under its names."""

    @property
    def address(self) -> str:
        """The URLs without any user name or password, fit for a log."""
        urls = (urlsplit(url.strip()) for url in self.url.get_secret_value().split(","))
        return ",".join(url._replace(netloc=url.netloc.rpartition("@")[2]).geturl() for url in urls)

    @property
    def client_properties(self) -> dict[str, str]:
        """With the credentials apart from the URL, since the client logs that."""
        properties = {name: value.get_secret_value() for name, value in self.properties.items()}
        url = urlsplit(self.url.get_secret_value().split(",")[0].strip())
        if self.username and self.password:
            credentials = self.username.get_secret_value(), self.password.get_secret_value()
            properties["basic.auth.user.info"] = ":".join(credentials)
        elif url.username:
            properties["basic.auth.user.info"] = unquote(f"{url.username}:{url.password or ''}")
        return properties | {"url": self.address}

    @field_validator("url")
    @classmethod
    def _is_http(cls, urls: SecretStr) -> SecretStr:
        try:
            parts = [urlsplit(url.strip()) for url in urls.get_secret_value().split(",")]
            usable = all(
                url.scheme in ("http", "https") and url.hostname and url.port != 0
                # An "@" after the host is the end of a password that needed escapes.
                and "@" not in url.path + url.query + url.fragment
                for url in parts
            )  # fmt: skip
        except ValueError:
            usable = False
        if not usable:
            raise ValueError('write an address such as "https://registry:8081", and any password as password')
        return urls

    @field_validator("properties", mode="before")
    @classmethod
    def _flatten_dotted_keys(cls, table: object) -> object:
        """TOML reads the bare key `ssl.ca.location` as tables within tables."""
        if not isinstance(table, dict):
            return table
        flat = dict(table)
        while nested := [
            name for name, value in flat.items() if isinstance(value, dict) and "file" not in value
        ]:
            for name in nested:
                flat.update({f"{name}.{inner}": value for inner, value in flat.pop(name).items()})
        return flat

    @model_validator(mode="after")
    def _whole_credentials(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("set both username and password, or neither")
        return self
