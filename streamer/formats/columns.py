"""What a decoder makes of a batch of messages or rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_KEY_BYTES = 256

REASONS = (
    "null_value",
    "too_large",
    "too_deep",
    "bad_json",
    "bad_row",
    "not_a_record",
    "no_key",
    "bad_key",
    "missing_feature",
    "bad_number",
    "out_of_range",
    "overflow",
    "no_time",
    "bad_time",
)


@dataclass(slots=True)
class Readings:
    """Usable records in input order, an entry each.

    References come in the same form: `keys` holds their sites, and `x` has no columns.
    """

    keys: list[str]
    time: NDArray[np.float64]
    """Epoch milliseconds, with any fraction; NaN where there is none."""
    x: NDArray[np.float64]
    """C-contiguous, a row a record; finite and within the model's limit."""
    y: NDArray[np.float64]
    """NaN: predict only."""
    sites: list[str] | None = None
    """Of readings, where `reference.site` names a field; "" where a reading has none."""
    end: NDArray[np.float64] | None = None
    """Of references, where `reference.input.end` is set; NaN where a record gives none."""

    def __len__(self) -> int:
        return len(self.keys)

    @classmethod
    def concatenate(cls, parts: list["Readings"]) -> "Readings":
        """The parts come from one layout."""
        ends = [part.end for part in parts if part.end is not None]
        return cls(
            list(chain.from_iterable(part.keys for part in parts)),
            np.concatenate([part.time for part in parts]),
            np.concatenate([part.x for part in parts]),
            np.concatenate([part.y for part in parts]),
            None if parts[0].sites is None else list(chain.from_iterable(part.sites or () for part in parts)),
            np.concatenate(ends) if ends else None,
        )

    def take(self, rows: NDArray[np.intp]) -> "Readings":
        """The records at these positions."""
        positions = rows.tolist()
        return Readings(
            list(map(self.keys.__getitem__, positions)),
            self.time[rows],
            self.x[rows],
            self.y[rows],
            None if self.sites is None else list(map(self.sites.__getitem__, positions)),
            None if self.end is None else self.end[rows],
        )


class Reject(NamedTuple):
    """A record that cannot be used."""

    origin: int
    """The message's position in its batch, or the line (Parquet: the row) in a file."""
    reason: str
    """One of `REASONS`, fit for a metric's label."""
    detail: str
    """The cause, for a person."""
    element: int | None = None
    """The record's position in a message that holds many."""
    quoted: bool = True
    """Whether to copy the message with it. A message with many bad records is copied only a few times."""


@dataclass(slots=True)
class Decoded:
    readings: Readings
    rejects: list[Reject] = field(default_factory=list)
    skipped: int = 0
    """Records that `where` left out, references with no value, and empty arrays."""
    unterminated: bool = False
    """This is a file's last line alone, and it has no line end: it may be half written."""
    lists: Mapping[str, int] | None = None
    """The lengths that list features were read with, which a file shows for itself."""
