"""`[reference]`: y arrives apart from x."""

import csv
from datetime import datetime, tzinfo
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from streamer.settings.input import ReferenceInputSettings
from streamer.settings.section import Seconds, Section, TopicName


class Stay(Section):
    """A sensor stood at a site over [from, until)."""

    key: str = Field(coerce_numbers_to_str=True)
    site: str = Field(coerce_numbers_to_str=True)
    since: datetime | None = Field(default=None, alias="from")
    until: datetime | None = None


class ReferenceSettings(Section):
    topic: TopicName = "reference"
    site: str | None = None
    site_name: str | None = None
    sites: tuple[Stay, ...] | None = None
    period: Seconds = 3600.0
    max_delay: Seconds = 48 * 3600.0
    min_coverage: float = Field(default=0.75, ge=0, le=1)
    input: ReferenceInputSettings = ReferenceInputSettings()

    @property
    def shared(self) -> bool:
        """Whether a site can have several sensors; otherwise each key is its own site."""
        return (self.site, self.site_name, self.sites) != (None, None, None)

    def stays(self, zone: tzinfo) -> dict[str, list[tuple[float, float, str]]]:
        """Each key's (from, until, site), in epoch milliseconds. `zone` is for times without an offset."""

        def milliseconds(time: datetime | None, default: float) -> float:
            return default if time is None else time.replace(tzinfo=time.tzinfo or zone).timestamp() * 1000

        stays: dict[str, list[tuple[float, float, str]]] = {}
        for stay in self.sites or ():
            since, until = milliseconds(stay.since, -inf), milliseconds(stay.until, inf)
            if until <= since:
                raise ValueError(
                    f"reference.sites: the stay of {stay.key!r} at {stay.site!r} ends before it begins"
                )
            stays.setdefault(stay.key, []).append((since, until, stay.site))
        for key, spans in stays.items():
            for (_, until, site), (since, _, following) in pairwise(sorted(spans)):
                if since < until:
                    raise ValueError(
                        f"reference.sites: {key!r} is at {site!r} and {following!r} at the same time"
                    )
        return stays

    @field_validator("sites", mode="before")
    @classmethod
    def _read_table(cls, sites: object) -> object:
        if not isinstance(sites, str):
            return sites
        try:
            with Path(sites).open(encoding="utf-8-sig", newline="") as file:
                header = file.readline().lower()
                separator = max(",;\t", key=header.count)
                names = [name.strip() for name in next(csv.reader([header], delimiter=separator), [])]
                rows = [
                    {name: cell.strip() for name, cell in zip(names, row, strict=False) if cell.strip()}
                    for row in csv.reader(file, delimiter=separator)
                ]
        except (OSError, csv.Error) as error:
            raise ValueError(f"cannot read the table of sites: {error}") from None
        return [row for row in rows if row]

    @model_validator(mode="after")
    def _one_source_of_sites(self) -> Self:
        if sum(source is not None for source in (self.site, self.site_name, self.sites)) > 1:
            raise ValueError("set only one of site (a field), site_name (a constant) and sites (a table)")
        return self
