"""What the fleet has taught, as a value: all that a partition needs in order to borrow."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamer.model.pool.basis import Basis, user_basis
from streamer.model.results import Curves, Floats, Posterior
from streamer.model.spec import ModelSpec

PERIODS = 12


class Estimate(NamedTuple):
    """Weights are those of `basis`, and all else is in the user's units."""

    number: int
    """Counted from 1."""
    anchors: int
    references: int
    basis: Basis
    curve: Floats
    spread: Floats
    """The covariance of a unit's weights about the curve."""
    noise_variance: float
    """Of a reference about its unit's own curve, at the usual level."""
    independence: float
    """What one of a run of references is worth, from 0 to 1, given that their errors are correlated."""
    usual_level: float
    level_scale: float
    loudness: float
    """The share by which errors grow for each `level_scale` that the curve lies above the usual level."""
    drift_rate: float
    """The variance that a unit's curve gains in a millisecond."""
    coefficients: Floats
    """The curve in the model's own terms, as nearly as they can give it."""
    coefficient_spread: Floats
    ends: Floats
    """When each period ended, in epoch milliseconds. The rest describe a curve that was learned by then."""
    shift: Floats
    """Periods by terms: what to add to such a curve, to follow what the anchors have shown since."""
    own_error: Floats
    """The mean square of the errors of the anchors' curves of then, with that shift, at the usual level."""
    fitted_error: Floats
    """The same for the fleet's curve, with an offset and a gain fitted to each anchor then."""
    shared_error: Floats
    """The share of `own_error` which the fleet's curve made too."""
    belief: Floats
    """How far the anchors' errors speak for another unit, from 0 to 1."""

    @classmethod
    def blank(cls, spec: ModelSpec) -> "Estimate":
        """One without anchors, which the kernel takes in place of none."""
        row, table = np.zeros(1), np.zeros((1, 1))
        fields: list[Any] = [row, table, *[0.0] * 6, row, table, row, table, *[row] * 4]
        return cls(0, 0, 0, user_basis(spec), *fields)

    def as_fields(self) -> dict[str, bytes]:
        """Named fields of little-endian doubles, for a store or a message."""
        fields = self._asdict()
        fields |= fields.pop("basis")._asdict()
        return {name: np.asarray(value, "<f8").tobytes() for name, value in fields.items()}

    @classmethod
    def from_fields(cls, spec: ModelSpec, fields: dict[str, bytes]) -> "Estimate":
        """Raises ValueError unless every field has the size that this model gives it."""

        def read(name: str, *shape: int) -> Any:
            if len(fields.get(name, b"")) != 8 * np.prod(shape):
                raise ValueError(f"the fleet's estimate has no {name} that fits this model")
            array = np.frombuffer(fields[name], "<f8").reshape(shape).copy()
            return array if shape else float(array)

        features, terms = len(spec.features), len(spec.terms)
        weights = terms + features
        if not (0 <= read("main") < features and all(0 < read(name) < 2**53 for name in cls._fields[:3])):
            raise ValueError("the fleet's estimate has a count that is out of range")
        ranges = {name: read(name, features) for name in ("centre", "scale", "low", "high")}
        basis = user_basis(spec)._replace(main=int(read("main")), **ranges)
        return cls(
            int(read("number")), int(read("anchors")), int(read("references")), basis,
            read("curve", weights), read("spread", weights, weights),
            read("noise_variance"), read("independence"),
            read("usual_level"), read("level_scale"), read("loudness"),
            read("drift_rate"),
            read("coefficients", terms), read("coefficient_spread", terms, terms),
            read("ends", PERIODS), read("shift", PERIODS, weights),
            *(read(name, PERIODS) for name in ("own_error", "fitted_error", "shared_error", "belief")),
        )  # fmt: skip


@dataclass(frozen=True, slots=True)
class FleetCurve:
    """The fleet's curve and the spread between its units, in the user's units."""

    number: int
    """Of the estimate, counted from 1."""
    anchors: int
    """How many keys it was learned from."""
    n: int
    """How many of their references it was learned from."""
    time: float
    """Of the latest of those, in epoch milliseconds."""
    terms: tuple[str, ...]
    mean: Floats
    covariance: Floats
    """Of one unit's weights about `mean`."""
    noise_std: float
    drift_std: float
    """How far a unit's curve wanders in 30 days, beyond what it shares with the others."""

    @classmethod
    def of(cls, spec: ModelSpec, estimate: Estimate) -> "FleetCurve":
        return cls(
            estimate.number, estimate.anchors, estimate.references, float(estimate.ends[-1]), spec.terms,
            estimate.coefficients.copy(), estimate.coefficient_spread.copy(), estimate.noise_variance**0.5,
            (estimate.drift_rate * 30 * 86_400_000) ** 0.5,
        )  # fmt: skip

    @property
    def spread(self) -> Floats:
        """The standard deviation of each weight between units."""
        return np.sqrt(np.diagonal(self.covariance))

    @property
    def std_error(self) -> Floats:
        """Of `mean`, as the mean of so many units."""
        return self.spread / math.sqrt(self.anchors + 1)

    def repeated(self, count: int) -> Curves:
        """This curve for each of so many keys."""
        figures = self.mean, self.covariance, np.array(self.noise_std)
        return Curves(*(np.repeat(figure[None], count, axis=0) for figure in figures))

    def for_key(self, n: int) -> Posterior:
        """The posterior of a key that borrows this curve, and has had n references of its own."""
        dof, extras = max(self.anchors - 1.0, 2.0), {"estimate": float(self.number)}
        return Posterior(n, self.terms, self.mean, self.covariance, self.spread, self.noise_std, dof, extras)

    def as_dict(self) -> dict[str, Any]:
        """The same as JSON, with None for a time that is not known."""
        arrays = {
            name: getattr(self, name).tolist() for name in ("mean", "std_error", "spread", "covariance")
        }
        counts = {"estimate": self.number, "anchors": self.anchors, "n": self.n}
        time = None if np.isnan(self.time) else self.time
        scales = {"noise_std": self.noise_std, "drift_std": self.drift_std}
        return {**counts, "time": time, "terms": list(self.terms), **arrays, **scales}
