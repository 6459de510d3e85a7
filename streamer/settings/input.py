"""`[input]` and `[reference.input]`: where a record holds each quantity."""

import codecs
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator, model_validator

from streamer.settings.section import Names, Section

Bound = Annotated[float, Field(allow_inf_nan=True)]


def parse_zone(name: str) -> tzinfo:
    """A zone by its IANA name, or a fixed offset such as "-05:00"."""
    if name.upper() in ("UTC", "Z"):
        return UTC
    if match := re.fullmatch(r"(?:UTC)?([+-])([01]?\d|2[0-3])(?::?([0-5]\d))?", name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError('write a zone name, as "Europe/Rome", or an offset, as "-05:00"') from None


def _spell_out(name: str) -> list[str]:
    """`x[0:3]` stands for `x[0]`, `x[1]` and `x[2]`."""
    match = re.fullmatch(r"(.+)\[(\d{0,3}):(\d{1,3})\]", name)
    if not match:
        return [name]
    indexes = range(int(match[2] or 0), int(match[3]))
    if not indexes:
        raise ValueError(f"{name} selects nothing; x[0:3] is the first three elements of x")
    return [f"{match[1]}[{index}]" for index in indexes]


def elements(feature: str, lists: Mapping[str, int] | None) -> list[str]:
    """The names that a feature has in the model: its own, or one for each element if it is a list."""
    return _spell_out(f"{feature}[0:{lists[feature]}]") if lists and feature in lists else [feature]


class RecordSettings(Section):
    """Each name is a column, or a dotted path into a message."""

    target: str = Field(default="y", min_length=1)
    time: Names = ("time",)
    time_format: str | None = None
    time_unit: Literal["s", "ms", "us", "ns", "spreadsheet"] | None = None
    timezone: str = "UTC"
    key: Names | None = None
    where: dict[str, str | bool | int | float] = Field(default_factory=dict)
    missing: tuple[float | str, ...] = ()
    ranges: dict[str, tuple[Bound, Bound]] = Field(default_factory=dict)
    records: str | None = Field(default=None, min_length=1)
    separator: str | None = Field(default=None, pattern=r"^[\t !#-/:-@\[-`{-~]$")
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"

    @property
    def quantities(self) -> tuple[str, ...]:
        """The fields that hold measurements."""
        return (self.target,)

    @property
    def zone(self) -> tzinfo:
        return parse_zone(self.timezone)

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        parse_zone(name)
        return name

    @field_validator("time_format")
    @classmethod
    def _usable_pattern(cls, pattern: str) -> str:
        if pattern is not None:
            try:
                datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(pattern), pattern)
            except (ValueError, re.error) as error:
                raise ValueError(f"not a strptime pattern: {error}") from None
            if not re.search("%[YyGcx]", pattern):
                raise ValueError('write a strptime pattern with a year, such as "%d/%m/%Y %H:%M"')
        return pattern

    @field_validator("missing", mode="before")
    @classmethod
    def _one_code_as_a_list(cls, codes: object) -> object:
        return [codes] if isinstance(codes, str | int | float) else codes

    @field_validator("missing")
    @classmethod
    def _numbers_as_numbers(cls, codes: tuple[float | str, ...]) -> tuple[float | str, ...]:
        texts = [str(code).strip() for code in codes]
        return tuple(
            float(text) if re.fullmatch(r"[+-]?[\d.]+(e[+-]?\d+)?", text) else text for text in texts
        )

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError('write the name of a text encoding, such as "cp1252" or "utf-16"') from None
        return codecs.lookup(name).name

    @field_validator("where", "ranges", mode="before")
    @classmethod
    def _flatten_dotted_keys(cls, table: object) -> object:
        """TOML reads the bare key `tags.room` as a table within a table."""
        if not isinstance(table, dict):
            return table
        flat = dict(table)
        while nested := [name for name, value in flat.items() if isinstance(value, dict)]:
            for name in nested:
                flat.update({f"{name}.{inner}": value for inner, value in flat.pop(name).items()})
        return flat

    @field_validator("where", mode="before")
    @classmethod
    def _one_value_each(cls, table: object) -> object:
        for name, value in table.items() if isinstance(table, dict) else ():
            if isinstance(value, list):
                raise ValueError(f"give {name} one value, not a list")
        return table

    @field_validator("ranges")
    @classmethod
    def _rising_ranges(cls, ranges: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        for name, (lowest, highest) in ranges.items():
            if not lowest <= highest:
                raise ValueError(f"write the range of {name} as [lowest, highest]")
        return {element: bounds for name, bounds in ranges.items() for element in _spell_out(name)}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in self.ranges:
            if name not in self.quantities:
                raise ValueError(f"ranges names {name}, which is not one of {', '.join(self.quantities)}")
        if self.quantities.count(self.target) > 1:
            raise ValueError(f"{self.target} is both the target and a feature")
        if {*self.where, *(self.key or ())} & {*self.time}:
            raise ValueError("where and key cannot name a field of the time")
        if self.time_format and self.time_unit:
            raise ValueError("set time_format (for text) or time_unit (for epoch numbers), not both")
        return self


class InputSettings(RecordSettings):
    features: Names = ("x",)

    @property
    def quantities(self) -> tuple[str, ...]:
        return (*self.features, self.target)

    @field_validator("features")
    @classmethod
    def _spell_out_slices(cls, features: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(element for name in features for element in _spell_out(name))


class ReferenceInputSettings(RecordSettings):
    """`key` names the site."""

    end: Names | None = None
