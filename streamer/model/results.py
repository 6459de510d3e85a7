"""What the model answers with. NaN stands for a figure that is not defined."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

STATUSES = ("ok", "warming_up", "extrapolating", "outlier", "changed", "stale")
OK, WARMING_UP, EXTRAPOLATING, OUTLIER, CHANGED, STALE = range(len(STATUSES))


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

    def __len__(self) -> int:
        return len(self.mean)

    def take(self, rows: Any) -> "Predictions":
        """Select rows by indices, a mask or a slice."""
        return Predictions(*(getattr(self, column.name)[rows] for column in fields(self)))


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
    """Since a change, the sensor has told much less about y than it did before."""
    status: NDArray[np.uint8]
    """This and the next three describe the last reading."""
    predictive_std: Floats
    model_std: Floats
    half_width: Floats
    noise_std: Floats
    entropy: Floats
    """Of a Gaussian with the weights' covariance, in nats."""
    recent_error: Floats
    """The root mean square of recent references' prediction errors."""
    recent_coverage: Floats
    last_reference_time: Floats
    last_reading_time: Floats
    last_change_time: Floats
    reading_interval: Floats
    """Seconds between readings, leaning to the longer of the usual gaps."""
