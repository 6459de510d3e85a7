"""`[targets.NAME]`: one of several quantities that are calibrated from the same messages."""

from typing import Annotated

from pydantic import Field

from streamer.settings.input import Features, TargetStd, Where
from streamer.settings.model import ModelSettings

TargetName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=64)]


class TargetSettings(ModelSettings):
    """A setting that is left out is taken from `[input]`, `[output]` or `[model]`."""

    features: Features | None = None
    target: str | None = Field(default=None, min_length=1)
    """The field that holds the true value: in the reference's records if there is a `[reference]`."""
    target_std: TargetStd = None
    where: Where = Field(default_factory=dict)
    """Which of those records are about this target."""
    minimum: float | None = None
