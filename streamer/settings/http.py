"""`[http]`."""

from pydantic import Field

from streamer.settings.section import Seconds, Section


class HttpSettings(Section):
    host: str = "127.0.0.1"
    port: int = Field(default=9464, ge=0, le=65535)
    """0 takes any free port."""
    url: str | None = Field(default=None, pattern=r"^https?://[^\s/?#@]+(/[^\s?#]*)?$", max_length=200)
    """The address at which others reach this worker, if its host and port do not say it."""
    max_key_series: int = Field(default=5000, ge=0, le=100_000)
    """How many series of single keys a scrape may hold."""
    pinned_keys: tuple[str, ...] = ()
    """Keys that come first for those series, however healthy."""
    stuck_after: Seconds = 180.0
    """How long the loop may show no sign of life. A Kafka call may rightly block for minutes."""
