"""What the model answers with. NaN stands for a figure that is not defined."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

STATUSES = (
    "ok", "warming_up", "extrapolating", "outlier", "changed", "stale", "disputed", "stuck", "borrowed",
)  # fmt: skip
OK, WARMING_UP, EXTRAPOLATING, OUTLIER, CHANGED, STALE, DISPUTED, STUCK, BORROWED = range(len(STATUSES))

# What a reference is. One of no declared kind is compared with the curve before it is believed.
KINDS = ("", "calibration", "tare", "check")
ORDINARY, CALIBRATION, TARE, CHECK = range(len(KINDS))

# Why a calibration record was written.
REASONS = (
    "first", "learning", "calibration", "tare", "change",
    "set", "copy", "rollback", "freeze", "thaw", "reset", "import",
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class Curves:
    """Calibration curves in the user's units, a row for each key. NaN stands for what is not known."""

    mean: Floats
    """The weights: keys by terms."""
    covariance: Floats
    """Keys by terms by terms. Standard errors alone make a diagonal matrix."""
    noise_std: Floats
    time: Floats | None = None
    """When each curve was right, and so from when it ages, if that is not when it is adopted."""
    n: Integers | None = None
    """How many references each curve rests on, if the key is to take over that count."""


@dataclass(frozen=True, slots=True)
class Records:
    """Calibration records in the order in which they fell due: a column for each field."""

    row: Integers
    """The event, or the place among the slots of a command, that gave rise to the record."""
    slot: Integers
    id: Integers
    """Counted from 1 for each key."""
    time: Floats
    reason: NDArray[np.uint8]
    """Indices into REASONS."""
    n: Integers
    mean: Floats
    covariance: Floats
    noise_std: Floats

    def __len__(self) -> int:
        return len(self.row)

    def take(self, rows: Any) -> "Records":
        """Select records by indices, a mask or a slice."""
        return Records(*(getattr(self, column.name)[rows] for column in fields(self)))

    @property
    def curves(self) -> Curves:
        """What `Posteriors.adopt` takes to go back to these records."""
        return Curves(self.mean, self.covariance, self.noise_std, self.time, self.n)

    @classmethod
    def none(cls, terms: int = 0) -> "Records":
        whole, real = np.empty(0, np.int64), np.empty(0)
        curves = np.empty((0, terms)), np.empty((0, terms, terms)), real
        return cls(whole, whole, whole, real, np.empty(0, np.uint8), whole, *curves)


NO_RECORDS = Records.none()


@dataclass(frozen=True, slots=True)
class Predictions:
    """A column for each figure, a row for each event."""

    mean: Floats
    variance: Floats
    model_variance: Floats
    lower: Floats
    upper: Floats
    reference_age: Floats
    """Seconds since the last reference."""
    n: Integers
    status: NDArray[np.uint8]
    """Indices into STATUSES."""
    correction: Floats
    """The mean, less the value of the key's coefficients at this x."""
    calibration: Integers
    """The id of the key's latest calibration record when the prediction was made; 0 for none."""
    records: Records = NO_RECORDS
    """The calibration records that fell due among these events. This is not a column."""
    squared_scale: Floats | None = None
    """With `mean` and `dof`, the Student-t itself. These two are for the library, and are not published."""
    dof: Floats | None = None

    def __len__(self) -> int:
        return len(self.mean)

    @property
    def columns(self) -> tuple[NDArray[Any], ...]:
        """The published fields, in the order that the constructor takes."""
        return tuple(getattr(self, column.name) for column in fields(self)[:-3])

    def take(self, rows: Any) -> "Predictions":
        """Select rows by indices, a mask or a slice. Only the columns are taken."""
        return Predictions(*(column[rows] for column in self.columns))


@dataclass(frozen=True, slots=True)
class Posterior:
    """One key's calibration curve, in the user's units. A weight that the data cannot identify is NaN."""

    n: int
    terms: tuple[str, ...]
    mean: Floats
    covariance: Floats
    """With learned noise, the Student-t's scale matrix: the covariance that least squares reports."""
    std_error: Floats
    noise_std: float
    dof: float
    """Infinite where the noise is known."""
    extras: dict[str, float] = field(default_factory=dict)
    """What the adaptive model knows beside the lasting curve, such as its short-lived correction."""

    def as_dict(self) -> dict[str, Any]:
        """The same as JSON, with None for all that is not finite."""
        figures = {
            name: getattr(self, name) for name in ("mean", "covariance", "std_error", "noise_std", "dof")
        }
        plain = {name: _plain(value) for name, value in (figures | self.extras).items()}
        return {"n": self.n, "terms": list(self.terms), **plain}


def _plain(value: Any) -> Any:
    if np.ndim(value):
        return [_plain(item) for item in value]
    return float(value) if math.isfinite(value) else None


@dataclass(frozen=True, slots=True)
class Summary:
    """The health of many keys, a row each. Times are epoch milliseconds by the key's own clock."""

    n: Integers
    failed: NDArray[np.bool_]
    """The sensor is stuck, or its references have stopped following it."""
    frozen: NDArray[np.bool_]
    calibration: Integers
    """The id of the latest calibration record; 0 for a key that has never had a curve."""
    status: NDArray[np.uint8]
    """This and the next eight describe the last reading."""
    x: Floats
    mean: Floats
    lower: Floats
    upper: Floats
    correction: Floats
    predictive_std: Floats
    model_std: Floats
    half_width: Floats
    noise_std: Floats
    entropy: Floats
    """Of a Gaussian with the weights' covariance, in nats."""
    recent_error: Floats
    """The root mean square of recent references' prediction errors."""
    recent_coverage: Floats
    recent_count: Floats
    """About how many references those two rest on. Unlike `n`, it counts checks and a frozen key's."""
    last_reference: Floats
    """The value of the last reference."""
    last_reference_time: Floats
    last_reading_time: Floats
    last_change_time: Floats
    reading_interval: Floats
    """Seconds between readings, leaning to the longer of the usual gaps."""
