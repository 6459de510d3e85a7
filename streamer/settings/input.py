"""`[input]` and `[reference.input]`: where a record holds each quantity."""

import codecs
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from streamer.settings.expressions import Expression, fields_of, parse_expression
from streamer.settings.section import Names, Section

MAX_DERIVED = 128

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


def _spell_out_each(features: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(element for name in features for element in _spell_out(name))


def _flattened(table: object) -> object:
    """TOML reads the bare key `tags.room` as a table within a table."""
    if not isinstance(table, dict):
        return table
    flat = dict(table)
    while nested := [name for name, value in flat.items() if isinstance(value, dict)]:
        for name in nested:
            flat.update({f"{name}.{inner}": value for inner, value in flat.pop(name).items()})
    return flat


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _number_or_field(value: object) -> object:
    """A variable of the environment gives a number as text."""
    if isinstance(value, str) and re.fullmatch(r"[+-]?\d*\.?\d+(e[+-]?\d+)?", value):
        value = float(value)
    if isinstance(value, int | float) and not 0 <= value <= 1e100:
        raise ValueError("a standard uncertainty is a number from 0 to 1e100, or the name of a field")
    return value


Wanted = str | bool | int | float
Features = Annotated[Names, AfterValidator(_spell_out_each)]
TargetStd = Annotated[float | str | None, BeforeValidator(_number_or_field)]
Where = Annotated[
    dict[str, Annotated[tuple[Wanted, ...], BeforeValidator(_as_list), Field(min_length=1)]],
    BeforeValidator(_flattened),
]
"""For each field, the values of which a record must have one."""


class RecordSettings(Section):
    """Each name is a column, or a dotted path into a message."""

    format: Literal["json", "avro", "protobuf"] = "json"
    target: str = Field(default="y", min_length=1)
    target_std: TargetStd = None
    kind: str | None = Field(default=None, min_length=1)
    derived: dict[str, str] = Field(default_factory=dict, max_length=MAX_DERIVED)
    time: Names = ("time",)
    time_format: str | None = None
    time_unit: Literal["s", "ms", "us", "ns", "spreadsheet"] | None = None
    timezone: str = "UTC"
    key: Names | None = None
    where: Where = Field(default_factory=dict)
    missing: Annotated[tuple[float | str, ...], BeforeValidator(_as_list)] = ()
    ranges: Annotated[dict[str, tuple[Bound, Bound]], BeforeValidator(_flattened)] = Field(
        default_factory=dict
    )
    records: str | None = Field(default=None, min_length=1)
    columns: Names | None = None
    sheet: str | None = None
    separator: str | None = Field(default=None, pattern=r"^[\t !#-/:-@\[-`{-~]$")
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"

    @property
    def formulas(self) -> dict[str, Expression]:
        return {name: parse_expression(text) for name, text in self.derived.items()}

    def sources(self, name: str) -> list[str]:
        """The fields of a record that a quantity comes from: itself, unless it is derived.

        A formula may use those written before it. Its own name in it is the record's field of that name.
        """
        known: dict[str, list[str]] = {}
        for derived, formula in self.formulas.items():
            fields = (source for field in fields_of(formula) for source in known.get(field, [field]))
            known[derived] = list(dict.fromkeys(fields))
        return known.get(name, [name])

    def check_ranges(self, section: str, quantities: list[str]) -> None:
        """A range must apply to something: one of these quantities, or what a formula uses."""
        sources = (source for name in self.derived for source in self.sources(name))
        known = dict.fromkeys([*quantities, *self.derived, *sources])
        for name in self.ranges:
            if name not in known:
                raise ValueError(f"{section}: ranges names {name}, which is not one of {', '.join(known)}")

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

    @field_validator("derived")
    @classmethod
    def _vetted_formulas(cls, derived: dict[str, str]) -> dict[str, str]:
        names = list(derived)
        for position, name in enumerate(names):
            try:
                fields = set(fields_of(parse_expression(derived[name])))
            except ValueError as error:
                raise ValueError(f"cannot use the formula of {name}: {error}") from None
            if later := [other for other in names[position + 1 :] if other in fields]:
                raise ValueError(f"the formula of {name} uses {later[0]}, so write {later[0]} first")
        return derived

    @field_validator("ranges")
    @classmethod
    def _rising_ranges(cls, ranges: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        for name, (lowest, highest) in ranges.items():
            if not lowest <= highest:
                raise ValueError(f"write the range of {name} as [lowest, highest]")
        return {element: bounds for name, bounds in ranges.items() for element in _spell_out(name)}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if {*self.where, *(self.key or ())} & {*self.time}:
            raise ValueError("where and key cannot name a field of the time")
        if self.time_format and self.time_unit:
            raise ValueError("set time_format (for text) or time_unit (for epoch numbers), not both")
        return self


class InputSettings(RecordSettings):
    features: Features = ("x",)
    max_keys: int = Field(default=2_000_000, ge=1)


class ReferenceInputSettings(RecordSettings):
    """`key` names the site."""

    end: Names | None = None
