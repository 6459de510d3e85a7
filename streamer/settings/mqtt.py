"""`[mqtt]`: `streamer run` reads from an MQTT broker and keeps its state in SQLite."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from streamer.settings.section import Names, RelativePath, Secret, Section

_FILTER = re.compile(r"(?:(?:\+|[^+#/\0]*)/)*(?:\+|#|[^+#/\0]*)")


def check_filter(text: str) -> str:
    if not text or not _FILTER.fullmatch(text) or text.startswith("$share/"):
        raise ValueError(
            'write an MQTT topic filter such as "sensors/+/raw": + and # each stand for whole levels, '
            "# comes last, and a shared subscription would split a sensor between workers"
        )
    return text


class MqttSettings(Section):
    host: str = Field(default="127.0.0.1", min_length=1)
    port: int | None = Field(default=None, ge=1, le=65535)
    topic: Names = ("sensors/+/raw",)
    output_topic: str = "calibrated/{key}"
    calibration_topic: str | None = None
    rejected_topic: str | None = None
    retain: bool = False
    state: RelativePath = Field(default="streamer.db", validate_default=True)
    client_id: str | None = Field(default=None, min_length=1)
    protocol: Literal["5", "3.1.1"] = "5"
    username: str | None = None
    password: Secret | None = None
    tls: bool | None = None
    ca_file: RelativePath | None = None
    cert_file: RelativePath | None = None
    key_file: RelativePath | None = None

    @property
    def uses_tls(self) -> bool:
        """Unless `tls` says, a certificate file or the usual port for TLS does."""
        implied = bool(self.ca_file or self.cert_file) or self.port == 8883
        return implied if self.tls is None else self.tls

    @property
    def effective_port(self) -> int:
        return self.port or (8883 if self.uses_tls else 1883)

    @property
    def address(self) -> str:
        return f"{self.host}:{self.effective_port}"

    @field_validator("topic")
    @classmethod
    def _check_filters(cls, filters: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(check_filter, filters))

    @field_validator("output_topic", "calibration_topic", "rejected_topic")
    @classmethod
    def _check_template(cls, template: str | None) -> str | None:
        if template is not None and not re.fullmatch(r"(?:\{key\}|[^+#{}\0])+", template):
            raise ValueError('write a topic with no + or #, in which {key} stands for the key: "out/{key}"')
        return template

    @field_validator("protocol", mode="before")
    @classmethod
    def _version_as_text(cls, version: object) -> str:
        return str(version).removesuffix(".0")

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if self.password and self.username is None:
            raise ValueError("password needs username")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise ValueError("ca_file and cert_file are for TLS, but tls is false")
        return self
