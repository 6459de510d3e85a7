"""`[output]`: what a prediction holds, and how it is published."""

from typing import Literal, Self

from pydantic import Field, model_validator

from streamer.settings.section import NameList, Section


class OutputSettings(Section):
    keep: NameList = Field(default=(), max_length=100)
    """Fields of the reading that are copied into its prediction, under "input"."""
    minimum: float | None = None
    format: Literal["json", "avro"] = "json"
    batch: bool = False
    """Answer each input message with one message that holds an array."""
    headers: bool | NameList = False
    """Copy the input message's headers: all of them, or those named."""
    timestamp: Literal["now", "source"] = "now"
    """A prediction's Kafka timestamp: when it was written, or that of its input message."""

    @model_validator(mode="after")
    def _batches_are_json(self) -> Self:
        if self.batch and self.format != "json":
            raise ValueError('batch needs format = "json"')
        return self
