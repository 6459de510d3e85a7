"""`[http]`."""

from pydantic import Field

from streamer.settings.section import Section


class HttpSettings(Section):
    host: str = "127.0.0.1"
    port: int = Field(default=9464, ge=0, le=65535)
