"""All that a partition has done since its last flush, as a value for a store to commit."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.engine.checkpoint import Record
from streamer.engine.counts import Counts
from streamer.formats.columns import Readings, Reject
from streamer.model.results import Integers, Predictions, Records


class Answers(NamedTuple):
    """One target's predictions for a batch of readings."""

    rows: NDArray[np.intp] | None
    """Which of the batch's readings have all this target's features; None if they all do."""
    readings: Readings
    """Those readings, with this target's features and reference alone."""
    slots: Integers
    predictions: Predictions


class Predicted(NamedTuple):
    readings: Readings
    targets: dict[str, Answers]
    """By target name, which is "" in a configuration without `[targets]`."""
    source: Any = None
    """Whatever was given to `Partition.apply` with the batch."""


class Learned(NamedTuple):
    """References that the join paired with readings, and what had been predicted for each."""

    target: str
    slots: Integers
    time: NDArray[np.float64]
    """The end of each reference's period."""
    x: NDArray[np.float64]
    """The mean of the features over the period."""
    y: NDArray[np.float64]
    predictions: Predictions


class Rejected(NamedTuple):
    """The unusable records of one batch."""

    source: Any
    """Whatever was given to `Partition.apply` with the batch: the `origin` of each reject points into it."""
    rejects: list[Reject]


class Calibrations(NamedTuple):
    """Calibration records of one target, in the order in which they were made."""

    target: str
    keys: list[str]
    terms: tuple[str, ...]
    records: Records


class Message(NamedTuple):
    """A command from one partition to another, delivered only if these effects are committed."""

    partition: int
    command: bytes


@dataclass(slots=True)
class Effects:
    partition: int
    predicted: list[Predicted] = field(default_factory=list)
    learned: list[Learned] = field(default_factory=list)
    rejects: list[Rejected] = field(default_factory=list)
    calibrations: list[Calibrations] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    state: list[Record] = field(default_factory=list)
    """Records to store, in this order."""
    counts: Counts = field(default_factory=Counts)
    changed: dict[str, Integers] = field(default_factory=dict)
    """For each target, the slots whose keys were changed, added or forgotten."""
    new_keys: list[str] = field(default_factory=list)
    """Keys that the partition did not hold before."""
