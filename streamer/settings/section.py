"""What the sections of a configuration share."""

import json
import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_settings import NoDecode

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_AMOUNT = r"(\d+(?:\.\d+)?)\s*(ms|min|s|m|h|d|w)\s*"


def parse_duration(text: object) -> float:
    """Seconds in a duration such as "45s" or "1h30m". A bare number is refused: its unit is a guess."""
    if not isinstance(text, str) or not re.fullmatch(f"(?:{_AMOUNT})+", text):
        raise ValueError('write a duration with its unit (ms, s, m, h, d or w), such as "45s" or "1h30m"')
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_AMOUNT, text))


def _listed(value: object) -> object:
    """One name stands for a list of one. In the environment a list is written as JSON."""
    if isinstance(value, str):
        return json.loads(value) if re.match(r'\[\s*"', value) else [value]
    return value


Seconds = Annotated[float, BeforeValidator(parse_duration), Field(gt=0)]
Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_listed), Field(min_length=1)]
TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]+$", max_length=200)]


class Section(BaseModel):
    """Errors never quote a value, which may be a password."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False)
