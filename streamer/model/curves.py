"""Reading curves out of rows of state, and writing them in, for many keys at once and outside the kernel."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.model.adaptive.constants import Constants
from streamer.model.basis import uncentring
from streamer.model.cholesky import diagonal, unpack
from streamer.model.layout import WEIGHTS, Shapes
from streamer.model.prior import precision_root, prior_factor
from streamer.model.results import Floats
from streamer.model.spec import ModelSpec

Rows = NDArray[Any]
"""Of the structured type that `Shapes` makes."""

# A term takes part in a dependence among terms if it carries more than this share of it.
_INVOLVED = 1e-6


class Weights(NamedTuple):
    """Each key's weights in the user's units."""

    mean: Floats
    root: Floats
    """A matrix S for each key, with SSᵀ the covariance."""
    hidden: NDArray[np.bool_]
    """Which weights the data cannot identify."""
    noise_std: Floats
    dof: Floats

    def shown(self) -> tuple[Floats, Floats]:
        """The mean and covariance, with NaN for what is hidden."""
        mean, covariance = np.where(self.hidden, math.nan, self.mean), self.root @ self.root.mT
        covariance[self.hidden] = covariance.mT[self.hidden] = math.nan
        return mean, covariance


def estimator_of(spec: ModelSpec, constants: Constants) -> "Estimator":
    return AdaptiveEstimator(spec, constants) if spec.adaptive else TextbookEstimator(spec, constants)


class Estimator(ABC):
    """What the rows of one of the two models mean."""

    def __init__(self, spec: ModelSpec, constants: Constants) -> None:
        self.spec, self.constants, self.terms = spec, constants, len(spec.terms)
        self.shapes = Shapes(spec, constants)
        self.fresh = self.shapes.fresh
        root = np.empty((0, self.terms))
        if spec.precision_matrix is not None:
            root = precision_root(spec.precision_matrix) * math.sqrt(spec.noise_variance or 1)
        self._prior = prior_factor(root, spec.prior_mean or np.zeros(self.terms))
        self.has_proper_prior = bool(self._prior.diagonal()[:-1].all())
        self.fresh["history"]["has_curve"] = self.has_proper_prior
        self._write_prior()

    @abstractmethod
    def _write_prior(self) -> None: ...

    @abstractmethod
    def _noise(self, rows: Rows) -> tuple[Floats, Floats]:
        """The noise's standard deviation and its degrees of freedom, had it to be learned."""

    @abstractmethod
    def weights(self, rows: Rows) -> Weights: ...

    @abstractmethod
    def entropy(self, rows: Rows) -> Floats:
        """Of a Gaussian with the weights' covariance, in nats."""

    @abstractmethod
    def log_evidence(self, rows: Rows) -> Floats: ...

    @abstractmethod
    def write(self, rows: Rows, mean: Floats, covariance: Floats, noise_std: Floats, dof: Floats) -> None:
        """Give fresh rows these curves. A weight of no variance is unknown, as is a noise of NaN."""

    def extras(self, rows: Rows) -> dict[str, Floats]:
        """What the model knows beside the lasting curve."""
        return {}

    def noise(self, rows: Rows) -> tuple[Floats, Floats]:
        """The noise's standard deviation and its degrees of freedom."""
        if self.spec.noise_variance is None:
            return self._noise(rows)
        return np.full(len(rows), math.sqrt(self.spec.noise_variance)), np.full(len(rows), math.inf)

    def _to_user(self, rows: Rows, mean: Floats) -> tuple[Floats, Floats]:
        """Weights about the key's centres as the user's, and the matrices that do that."""
        to_user = uncentring(self.shapes.model, rows["centres"])
        mean = mean + np.eye(self.terms)[0] * rows["history"]["target_centre"][:, None]
        return (to_user @ mean[..., None])[..., 0], to_user

    def _about_centres(self, rows: Rows, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        to_centred = uncentring(self.shapes.model, -rows["centres"])
        return (to_centred @ mean[..., None])[..., 0], to_centred @ covariance @ to_centred.mT


class TextbookEstimator(Estimator):
    def _write_prior(self) -> None:
        self.fresh["fit"]["rank"] = np.count_nonzero(self._prior.diagonal())
        self.fresh["information"] = self._prior[np.triu_indices(self.terms + 1)]

    def _noise(self, rows: Rows) -> tuple[Floats, Floats]:
        dof = rows["fit"]["observations"] - rows["fit"]["rank"]
        return rows["information"][:, -1] / np.sqrt(np.where(dof > 0, dof, math.nan)), dof

    def weights(self, rows: Rows) -> Weights:
        factors = unpack(rows["information"], self.terms)[:, :-1]
        roots, (noise_std, dof) = factors[..., :-1], self.noise(rows)
        mean, to_user = self._to_user(rows, back_substitute(roots, factors[..., -1:])[..., 0])
        known = roots.diagonal(axis1=1, axis2=2)[:, None] != 0
        inverses = back_substitute(roots, np.broadcast_to(np.eye(self.terms), roots.shape))
        hidden = _unidentified(np.where(known, 0, inverses), np.abs(roots).max(axis=1), to_user)
        root = to_user @ np.where(known, inverses, 0) * noise_std[:, None, None]
        return Weights(mean, root, hidden, noise_std, dof)

    def entropy(self, rows: Rows) -> Floats:
        pivots = rows["information"][:, diagonal(self.terms)]
        return np.asarray(
            np.log(math.sqrt(2 * math.pi * math.e) * self.noise(rows)[0][:, None] / pivots).sum(1)
        )

    def log_evidence(self, rows: Rows) -> Floats:
        """Bishop (3.86), for any prior mean and precision."""
        noise_variance, factor = self.shapes.model.noise_variance, rows["information"]
        misfit = rows["fit"]["observations"] * math.log(2 * math.pi * noise_variance)
        misfit += factor[:, -1] ** 2 / noise_variance
        return np.asarray(
            np.log(self._prior.diagonal()[:-1] / factor[:, diagonal(self.terms)]).sum(1) - misfit / 2
        )

    def write(self, rows: Rows, mean: Floats, covariance: Floats, noise_std: Floats, dof: Floats) -> None:
        unit, variances = factorise(covariance)
        # Without a noise, the interval is that of the weights alone.
        least = (
            np.sqrt(np.where(variances > 0, variances, math.inf).min(axis=1))
            * self.constants.assumed_error**2
        )
        noise_std = np.where(noise_std > 0, noise_std, np.where(np.isfinite(least), least, 1))
        dof = np.where(dof > 0, dof, self.constants.few)
        pivots = np.where(variances > 0, noise_std[:, None] / np.sqrt(variances), 0)
        factors = np.zeros((len(rows), self.terms + 1, self.terms + 1))
        factors[:, :-1, :-1] = pivots[..., None] * back_substitute(
            unit, np.broadcast_to(np.eye(self.terms), unit.shape)
        )
        factors[:, :-1, -1:] = factors[:, :-1, :-1] @ mean[..., None]
        factors[:, -1, -1] = noise_std * np.sqrt(dof)
        rows["information"] = factors[:, *np.triu_indices(self.terms + 1)]
        rows["centres"] = 0
        rows["fit"]["rank"] = np.count_nonzero(pivots, axis=1)
        rows["fit"]["observations"] = rows["fit"]["rank"] + dof


class AdaptiveEstimator(Estimator):
    def _write_prior(self) -> None:
        scales, prior = self.fresh["scales"], self._prior
        if self.spec.noise_variance is not None:
            for name in ("noise", "step_noise", "burst_noise", "noise_floor"):
                scales[name] = self.spec.noise_variance
            scales["dof"] = self.constants.few
        self.fresh["history"]["adopted"] = self.spec.prior_precision is not None
        self.write_information(
            self.fresh, prior[None, :-1, :-1], back_substitute(prior[:-1, :-1], prior[:-1, -1:]).T
        )

    def write_information(self, rows: Rows, roots: Floats, mean: Floats) -> None:
        """Write weights whose precision is RᵀR, in units of the noise's. A row of zeros is unknown."""
        pivots = roots.diagonal(axis1=1, axis2=2)
        inverses = back_substitute(roots, np.broadcast_to(np.eye(self.terms), roots.shape))
        variances = np.divide(1, pivots**2, out=np.zeros(pivots.shape), where=pivots != 0)
        self._write_states(rows, mean, inverses * np.where(pivots != 0, pivots, 1)[:, None], variances)

    def _write_states(self, rows: Rows, mean: Floats, unit: Floats, variances: Floats) -> None:
        states, weights = self.shapes.model.states, slice(WEIGHTS, WEIGHTS + self.terms)
        factors = np.zeros((len(rows), states, states))
        factors[:, weights, weights] = np.triu(unit, 1) + variances[:, None] * np.eye(self.terms)
        factors[:, weights.stop :, weights.stop :] = np.eye(states - weights.stop)
        rows["factor"] = factors.mT[:, *np.tril_indices(states)]
        rows["mean"][:, weights] = mean

    def _factors(self, rows: Rows) -> tuple[Floats, Floats]:
        """The weights' rows of U, and D, without the columns of the passing states, which are zero there."""
        size = self.shapes.model.states - WEIGHTS
        row, column = np.ogrid[WEIGHTS : WEIGHTS + self.terms, WEIGHTS : WEIGHTS + size]
        starts = column * (column + 1) // 2
        unit = np.where(row < column, rows["factor"][:, starts + np.minimum(row, column)], row == column)
        return unit, rows["factor"][:, (starts + column)[0]]

    def _noise(self, rows: Rows) -> tuple[Floats, Floats]:
        scales = rows["scales"]
        known = (scales["dof"] > 0) | (scales["noise_floor"] > 0)
        return np.sqrt(np.where(known, scales["noise"], math.nan)), np.minimum(
            scales["dof"], self.constants.memory / 2
        )

    def _unit(self, rows: Rows) -> Floats:
        noise = rows["scales"]["noise"]
        return np.where(noise > 0, noise, np.where(rows["history"]["adopted"], 1, math.nan))

    def weights(self, rows: Rows) -> Weights:
        unit, variances = self._factors(rows)
        mean, to_user = self._to_user(rows, rows["mean"][:, WEIGHTS : WEIGHTS + self.terms])
        spreads = np.sqrt(np.where(np.arange(self.terms) < self.spec.intercept, 1, rows["term_variance"]))
        own = variances[:, : self.terms]
        vague = (own * spreads**2 > math.sqrt(self.constants.diffuse)) & (rows["history"]["adopted"] == 0)[
            :, None
        ]
        hidden = (own == 0) | _unidentified(unit[..., : self.terms] * vague[:, None], spreads, to_user)
        hidden |= ((rows["history"]["has_curve"] == 0) & (own == 0).any(axis=1))[:, None]
        own[vague] = 0
        root = to_user @ (unit * np.sqrt(variances * self._unit(rows)[:, None])[:, None])
        return Weights(mean, root, hidden, *self.noise(rows))

    def entropy(self, rows: Rows) -> Floats:
        unit, variances = self._factors(rows)
        # det(U D Uᵀ) for the weights' block, with the bends' few columns as a low-rank term.
        own, bends = variances[:, : self.terms], variances[:, self.terms :]
        shares = back_substitute(unit[..., : self.terms], unit[..., self.terms :])
        shares *= np.sqrt(bends[:, None] / np.where(own > 0, own, math.inf)[..., None])
        extra = np.linalg.slogdet(np.eye(bends.shape[1]) + shares.mT @ shares)[1]
        entropy = (np.log(2 * math.pi * math.e * own * self._unit(rows)[:, None]).sum(axis=1) + extra) / 2
        return np.where(rows["history"]["has_curve"], entropy, math.nan)

    def log_evidence(self, rows: Rows) -> Floats:
        """The sum of each reference's log predictive density, which is what the evidence is."""
        return np.asarray(rows["scales"]["log_evidence"])

    def extras(self, rows: Rows) -> dict[str, Floats]:
        return {"correlation": np.maximum(rows["scales"]["correlation"], 0)}

    def write(self, rows: Rows, mean: Floats, covariance: Floats, noise_std: Floats, dof: Floats) -> None:
        scales = rows["scales"]
        if self.spec.noise_variance is None:
            known = noise_std > 0
            for name in ("noise", "step_noise", "burst_noise"):
                scales[name] = np.where(known, noise_std**2, 0)
            scales["dof"] = np.where(known, np.where(dof > 0, dof, self.constants.few), 0)
        rows["history"]["adopted"], rows["dispute"]["founding"] = 1, 0
        unit, variances = factorise(covariance)
        self._write_states(rows, mean, unit, variances / self._unit(rows)[:, None])


def back_substitute(root: Floats, right: Floats) -> Floats:
    """R⁻¹ times `right`, with a unit pivot for a row of zeros: that column of R⁻¹ is the open direction."""
    solved = np.zeros(right.shape)
    for row in reversed(range(root.shape[-1])):
        line = root[..., row, None, :]
        pivot = np.where(line[..., row] == 0, 1, line[..., row])
        solved[..., row, :] = (right[..., row, :] - (line @ solved)[..., 0, :]) / pivot
    return solved


def factorise(covariance: Floats) -> tuple[Floats, Floats]:
    """U and D with U D Uᵀ the covariance. D is zero only for a weight that has no variance at all."""
    left, size = covariance.copy(), covariance.shape[-1]
    unit, variances = np.zeros(left.shape) + np.eye(size), np.zeros(left.shape[:-1])
    for term in reversed(range(size)):
        # What rounding leaves of a variance may be negative.
        variance = variances[:, term] = np.maximum(left[:, term, term], 1e-15 * covariance[:, term, term])
        shares = unit[:, :term, term] = (
            left[:, :term, term] / np.where(variance > 0, variance, math.inf)[:, None]
        )
        left[:, :term, :term] -= shares[:, :, None] * shares[:, None] * variance[:, None, None]
    return unit, variances


def _unidentified(directions: Floats, sizes: Floats, to_user: Floats) -> NDArray[np.bool_]:
    """Which of the user's weights move along a direction that the data leave open."""
    shares = np.abs(directions) * sizes[..., None]
    directions = np.where(shares < _INVOLVED * shares.max(axis=1, keepdims=True), 0, directions)
    moves = np.abs(to_user @ directions) > _INVOLVED * (np.abs(to_user) @ np.abs(directions))
    return np.asarray(moves.any(axis=2))
