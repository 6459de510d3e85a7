"""`[reference]`: y arrives apart from x."""

from datetime import date, datetime
from typing import Self

from pydantic import Field, model_validator

from streamer.settings.input import ReferenceInputSettings
from streamer.settings.section import Seconds, Section, TopicName


class Stay(Section):
    """A sensor stood at a site over [from, until)."""

    key: str = Field(coerce_numbers_to_str=True)
    site: str = Field(coerce_numbers_to_str=True)
    since: datetime | date | None = Field(default=None, alias="from")
    until: datetime | date | None = None


class ReferenceSettings(Section):
    topic: TopicName = "reference"
    site: str | None = None
    site_name: str | None = None
    sites: tuple[Stay, ...] | None = None
    period: Seconds = 3600.0
    max_delay: Seconds = 48 * 3600.0
    min_coverage: float = Field(default=0.75, ge=0, le=1)
    input: ReferenceInputSettings = ReferenceInputSettings()

    @model_validator(mode="after")
    def _one_source_of_sites(self) -> Self:
        if sum(source is not None for source in (self.site, self.site_name, self.sites)) > 1:
            raise ValueError("set only one of site (a field), site_name (a constant) and sites (a table)")
        return self
