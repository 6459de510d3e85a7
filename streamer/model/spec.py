"""Which model to fit: its basis, its prior and its interval."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

# The version of what `identity` describes. Rows are stored as named fields, so new fields leave it alone.
STATE_VERSION = 1
# State and work grow with the square of the number of terms.
MAX_TERMS = 128
MAX_DEGREE = 20
# Sums of squares of numbers up to this size stay far below the largest float.
MAGNITUDE_LIMIT = 1e100

Precision = float | tuple[float, ...] | tuple[tuple[float, ...], ...]


class Drift(NamedTuple):
    """A data sheet's figure: the offset walks by `std`, in the units of y, in `per` seconds."""

    std: float
    per: float


@dataclass(frozen=True)
class ModelSpec:
    """The `[model]` settings with the feature names. Raises ValueError for any that cannot be fitted."""

    features: tuple[str, ...] = ("x",)
    adaptive: bool = True
    intercept: bool = True
    degree: int = 1
    interactions: bool = False
    noise_variance: float | None = None
    prior_precision: Precision | None = None
    prior_mean: tuple[float, ...] | None = None
    tolerance: float | None = None
    level: float = 0.95
    half_life: float | None = None
    """In seconds; where events have no times, in references."""
    drift: Drift | None = None
    """A pair, or a mapping of `std` and `per`, is accepted too."""
    pool: bool = False

    def __post_init__(self) -> None:
        self._check_basis()
        self._check_drift()
        for name in ("noise_variance", "tolerance", "half_life"):
            value = getattr(self, name)
            if value is not None and not (
                isinstance(value, int | float) and 1 / MAGNITUDE_LIMIT <= value <= MAGNITUDE_LIMIT
            ):
                raise ValueError(f"{name} must be a positive number from 1e-100 to 1e100, not {value!r}")
        if not 0 < self.level < 1:
            raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {self.level}")
        if self.half_life is not None and not self.adaptive:
            raise ValueError("half_life needs adaptive = true: the textbook model never forgets")
        self._check_prior()

    @cached_property
    def terms(self) -> tuple[str, ...]:
        """The basis: intercept, powers by power and then feature, products of pairs."""
        names = ["intercept"] * self.intercept + list(self.features)
        names += [f"{name}^{power}" for power in range(2, self.degree + 1) for name in self.features]
        if self.interactions:
            names += [f"{first}*{second}" for first, second in combinations(self.features, 2)]
        return tuple(names)

    @cached_property
    def feature_limit(self) -> float:
        """The largest magnitude of a feature that can be learned without overflow."""
        return float(MAGNITUDE_LIMIT ** (1 / max(self.degree, 2 if self.interactions else 1)))

    @property
    def target_limit(self) -> float:
        """The largest magnitude of a reference that can be learned without overflow."""
        return MAGNITUDE_LIMIT

    @cached_property
    def precision_matrix(self) -> list[list[float]] | None:
        """The prior's precision in full, whichever way it was given."""
        given: Any = self.prior_precision
        if given is None:
            return None
        size = len(self.terms)
        rows: Any = [given] * size if isinstance(given, int | float) else given
        if all(isinstance(row, int | float) for row in rows):
            rows = [[value if i == j else 0 for j in range(size)] for i, value in enumerate(rows)]
        if len(rows) != size or any(isinstance(row, int | float) or len(row) != size for row in rows):
            raise ValueError(f"prior_precision must be a number, list or matrix for {self._listed_terms}")
        return [[float(value) for value in row] for row in rows]

    def identity(self) -> dict[str, Any]:
        """All that gives stored state its meaning, as JSON.

        `level`, `tolerance`, `drift` and `pool` may change freely.
        """
        return {
            "state_version": STATE_VERSION,
            "features": list(self.features),
            "adaptive": self.adaptive,
            "intercept": self.intercept,
            "degree": self.degree,
            "interactions": self.interactions,
            "noise_variance": self.noise_variance,
            "prior_precision": self.precision_matrix,
            "prior_mean": None if self.prior_mean is None else list(self.prior_mean),
            "half_life": self.half_life,
        }

    @property
    def _listed_terms(self) -> str:
        return f"the {len(self.terms)} terms ({', '.join(self.terms)})"

    def _check_basis(self) -> None:
        count = len(self.features)
        if not count or len(set(self.features)) != count:
            raise ValueError("features must name at least one feature, and each only once")
        if not 1 <= self.degree <= MAX_DEGREE:
            raise ValueError(f"degree must be from 1 to {MAX_DEGREE}, not {self.degree}")
        size = self.intercept + count * self.degree + self.interactions * math.comb(count, 2)
        if size > MAX_TERMS:
            raise ValueError(
                f"the model would have {size} terms, and the limit is {MAX_TERMS}: "
                "use fewer features, a lower degree or no interactions"
            )

    def _check_drift(self) -> None:
        given: Any = self.drift
        if given is None:
            return
        try:
            drift = Drift(**given) if isinstance(given, Mapping) else Drift(*given)
            valid = 0 <= drift.std <= MAGNITUDE_LIMIT and 1e-6 <= drift.per <= MAGNITUDE_LIMIT
        except TypeError:
            valid = False
        if not valid:
            raise ValueError(
                f"drift needs a std of zero or more and the seconds that it is per, not {given!r}"
            )
        if not self.adaptive:
            raise ValueError("drift needs adaptive = true: the textbook model's curve never moves")
        object.__setattr__(self, "drift", Drift(float(drift.std), float(drift.per)))

    def _check_prior(self) -> None:
        if self.prior_mean is not None:
            if self.prior_precision is None:
                raise ValueError("prior_mean needs prior_precision")
            if len(self.prior_mean) != len(self.terms):
                raise ValueError(f"prior_mean must have a value for each of {self._listed_terms}")
            if not all(abs(value) <= 1e25 for value in self.prior_mean):
                raise ValueError("prior_mean must hold finite numbers no larger than 1e25")
        if self.precision_matrix is not None:
            if self.noise_variance is None:
                raise ValueError("prior_precision needs noise_variance")
            if not all(
                abs(value) * self.noise_variance <= 1e50 for row in self.precision_matrix for value in row
            ):
                raise ValueError("prior_precision must be finite, and at most 1e50 / noise_variance")
            from streamer.model.prior import precision_root  # NumPy is loaded only for a prior

            precision_root(self.precision_matrix)
