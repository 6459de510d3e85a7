"""What the sections of a configuration share."""

import json
import re
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr
from pydantic_settings import NoDecode

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_AMOUNT = r"(\d+(?:\.\d+)?)\s*(ms|min|s|m|h|d|w)\s*"

config_folder: ContextVar[Path] = ContextVar("config_folder")
"""That of the configuration file which is being loaded."""


def beside_config(path: str) -> str:
    """A relative path starts at the configuration file's folder, wherever the command is run."""
    return str(config_folder.get(Path()) / path)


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


def read_secret(path: str) -> str:
    """The text of a file, such as Kubernetes or Docker mounts for a secret, without its last line end."""
    try:
        return Path(beside_config(path)).read_text(encoding="utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None


def _secret_text(value: object) -> object:
    if not isinstance(value, dict):
        return value
    if value.keys() != {"file"}:
        raise ValueError('write the secret as text, or name its file as { file = "/run/secrets/name" }')
    return read_secret(str(value["file"]))


Seconds = Annotated[float, BeforeValidator(parse_duration), Field(gt=0)]
NameList = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_listed)]
Names = Annotated[NameList, Field(min_length=1)]
RelativePath = Annotated[str, Field(min_length=1), AfterValidator(beside_config)]
Secret = Annotated[SecretStr, BeforeValidator(_secret_text)]
"""Text that is never printed. A configuration gives it directly, or as `{ file = "path" }`."""
TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]+$", max_length=200)]


class Section(BaseModel):
    """Errors never quote a value, which may be a password."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False)
