"""`[input]` and `[reference.input]`: where a record holds each quantity."""

import re
from typing import Literal

from pydantic import field_validator

from streamer.settings.section import Names, Section


class RecordSettings(Section):
    """Each name is a column, or a dotted path into a message."""

    target: str = "y"
    time: Names = ("time",)
    time_format: str | None = None
    timezone: str = "UTC"
    key: Names | None = None
    where: dict[str, str | bool | int | float] = {}
    missing: tuple[float, ...] = ()
    ranges: dict[str, tuple[float, float]] = {}
    records: str | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None


class InputSettings(RecordSettings):
    features: Names = ("x",)

    @field_validator("features")
    @classmethod
    def _spell_out_slices(cls, features: tuple[str, ...]) -> tuple[str, ...]:
        """`x[0:3]` stands for `x[0]`, `x[1]` and `x[2]`."""
        names: list[str] = []
        for name in features:
            if match := re.fullmatch(r"(.+)\[(\d{0,3}):(\d{1,3})\]", name):
                names += [f"{match[1]}[{index}]" for index in range(int(match[2] or 0), int(match[3]))]
            else:
                names.append(name)
        return tuple(names)


class ReferenceInputSettings(RecordSettings):
    """`key` names the site."""

    end: Names | None = None
