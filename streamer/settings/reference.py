"""`[reference]`: y arrives apart from x."""

import csv
from datetime import datetime, tzinfo
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, field_validator, model_validator

from streamer.settings.input import ReferenceInputSettings
from streamer.settings.section import Seconds, Section

if TYPE_CHECKING:
    from streamer.model.results import Floats


class Stay(Section):
    """A sensor stood at a site over [from, until)."""

    key: str = Field(coerce_numbers_to_str=True)
    site: str = Field(coerce_numbers_to_str=True)
    since: datetime | None = Field(default=None, alias="from")
    until: datetime | None = None


class ReferenceSettings(Section):
    topic: str = Field(default="reference", min_length=1)
    site: str | None = None
    site_name: str | None = None
    sites: tuple[Stay, ...] | None = None
    period: Seconds = 3600.0
    stamp: Literal["start", "end"] | None = None
    max_delay: Seconds = 48 * 3600.0
    retention: Seconds = 14 * 86400.0
    min_coverage: float = Field(default=0.75, ge=0, le=1)
    weighting: Literal["count", "time"] | None = None
    resolution: Seconds | None = None
    input: ReferenceInputSettings = ReferenceInputSettings()

    @property
    def shared(self) -> bool:
        """Whether a site can have several sensors; otherwise each key is its own site."""
        return (self.site, self.site_name, self.sites) != (None, None, None)

    @property
    def kept_for(self) -> float:
        """For how many seconds a value is kept after it arrives."""
        return max(self.retention, self.max_delay)

    @property
    def summary_interval(self) -> float:
        """Fast readings are summarised over this many seconds. Periods with their own ends need them all."""
        return self.resolution or (0.001 if self.input.end else min(self.period / 60, 60.0))

    def periods(self, time: "Floats", end: "Floats | None") -> "tuple[Floats, Floats]":
        """The start and end of each value's period, from its time and its own end (or NaN), in epoch ms."""
        start = time - self.period * 1000 if self.stamp == "end" else time
        usual_end = time.copy() if self.stamp == "end" else time + self.period * 1000
        if end is not None:
            given = end > time
            usual_end[given] = end[given]
        return start, usual_end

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
    def _consistent(self) -> Self:
        if self.stamp == "end" and self.input.end:
            raise ValueError('with input.end, time is the start of a period: leave out stamp = "end"')
        if sum(source is not None for source in (self.site, self.site_name, self.sites)) > 1:
            raise ValueError("set only one of site (a field), site_name (a constant) and sites (a table)")
        return self
