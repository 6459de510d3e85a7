"""Making and reading rows of state outside the kernel."""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from streamer.model import layout as cell
from streamer.model.adaptive.forecast import MOST_DOF, belief
from streamer.model.adaptive.verdicts import UNRESOLVED, has_failed
from streamer.model.basis import expand, uncentring
from streamer.model.cholesky import diagonal, unpack
from streamer.model.prior import precision_root, prior_factor
from streamer.model.results import WARMING_UP, Floats, Posterior, Summary
from streamer.model.spec import ModelSpec

# A term takes part in a dependence among terms if it carries more than this share of it.
_INVOLVED = 1e-6
# Noise that is under this share of y's variance is no failure, however much it has grown.
_HARMLESS = 0.1


def rows_of(spec: ModelSpec) -> "Rows":
    return _AdaptiveRows(spec) if spec.adaptive else _TextbookRows(spec)


class Rows(ABC):
    """What the rows of one model mean."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self._terms = spec, len(spec.terms)
        self.shapes = cell.shape_of(spec)
        shape = self._shape = self.shapes[0]
        root = np.empty((0, self._terms))
        if spec.precision_matrix is not None:
            root = precision_root(spec.precision_matrix) * math.sqrt(shape.noise_variance)
        self._prior = prior_factor(root, spec.prior_mean or np.zeros(self._terms))
        self.fresh = np.zeros(shape.width)
        self.fresh[cell.READING_CLOCK : cell.LAST_STATUS] = math.nan
        self.fresh[cell.LAST_STATUS] = WARMING_UP
        self.fresh[shape.lows : shape.highs], self.fresh[shape.highs : shape.own] = math.inf, -math.inf
        self._write_prior(self.fresh)

    @abstractmethod
    def _write_prior(self, row: Floats) -> None: ...

    @abstractmethod
    def _learned_noise(self, own: Floats, count: Floats) -> tuple[Floats, Floats]:
        """The noise's standard deviation and its degrees of freedom."""

    @abstractmethod
    def _pivots(self, rows: Floats) -> Floats:
        """The diagonal of R, where RᵀR is the weights' precision in units of the noise's."""

    @abstractmethod
    def _curves(self, rows: Floats) -> tuple[Floats, Floats]:
        """For each row R, and the weights' mean about the key's centre."""

    @abstractmethod
    def _log_evidence(self, row: Floats) -> float: ...

    def _extras(self, row: Floats) -> dict[str, float]:
        return {}

    def _failed(self, rows: Floats) -> NDArray[np.bool_]:
        return np.zeros(len(rows), np.bool_)

    def _noise(self, rows: Floats) -> tuple[Floats, Floats]:
        if self._spec.noise_variance is None:
            return self._learned_noise(rows[:, self._shape.own :], rows[:, cell.COUNT])
        return np.full(len(rows), math.sqrt(self._spec.noise_variance)), np.full(len(rows), math.inf)

    def _weights(self, rows: Floats) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        """The user's weights: their mean, a root of their covariance at unit noise, and which are unknown."""
        roots, means = self._curves(rows)
        means[:, 0] += rows[:, cell.TARGET_CENTRE]
        known = roots.diagonal(axis1=1, axis2=2)[:, None] != 0
        inverses = _back_substitute(roots, np.broadcast_to(np.eye(self._terms), roots.shape))
        to_user = uncentring(self._shape, rows[:, cell.CENTRES : self._shape.lows])
        hidden = _unidentified(roots, np.where(known, 0, inverses), to_user)
        return (to_user @ means[..., None])[..., 0], to_user @ np.where(known, inverses, 0), hidden

    @np.errstate(all="ignore")
    def posteriors(self, rows: Floats) -> list[Posterior]:
        means, spreads, hidden = self._weights(rows)
        noise_stds, dofs = self._noise(rows)
        spreads *= noise_stds[:, None, None]
        covariances = spreads @ spreads.mT
        means[hidden] = covariances[hidden] = covariances.mT[hidden] = math.nan
        std_errors = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
        figures = zip(means, covariances, std_errors, noise_stds.tolist(), dofs.tolist(), strict=True)
        return [
            Posterior(int(row[cell.COUNT]), self._spec.terms, *own, extras=self._extras(row))
            for row, own in zip(rows, figures, strict=True)
        ]

    @np.errstate(all="ignore")
    def draw(self, row: Floats, count: int, random: np.random.Generator) -> Floats:
        (mean,), (spread,), (hidden,) = self._weights(row[None])
        (noise_std,), (dof,) = self._noise(row[None])
        noise = noise_std * (np.sqrt(dof / random.chisquare(dof, (count, 1))) if 0 < dof < math.inf else 1)
        draws = mean + noise * random.standard_normal((count, spread.shape[1])) @ spread.T
        return np.where(hidden, math.nan, draws)

    def log_evidence(self, row: Floats) -> float:
        if not self._prior.diagonal()[:-1].all():
            raise ValueError(
                "the evidence needs a proper prior: set noise_variance and a positive prior_precision"
            )
        return self._log_evidence(row)

    def basis(self, x: Floats) -> Floats:
        basis = np.empty((self._terms, len(x)))
        expand.py_func(self._shape, x.T, np.zeros(x.shape[1]), basis)  # type: ignore[attr-defined]
        return basis.T

    @np.errstate(all="ignore")
    def summary(self, rows: Floats) -> Summary:
        noise_std, _ = self._noise(rows)
        entropy = np.log(math.sqrt(2 * math.pi * math.e) * noise_std[:, None] / self._pivots(rows)).sum(
            axis=1
        )
        figure = rows[:, : cell.CENTRES].T.copy()
        return Summary(
            n=figure[cell.COUNT].astype(np.int64),
            status=figure[cell.LAST_STATUS].astype(np.uint8),
            predictive_std=np.sqrt(figure[cell.LAST_VARIANCE]),
            model_std=np.sqrt(figure[cell.LAST_MODEL_VARIANCE]),
            half_width=figure[cell.LAST_HALF_WIDTH],
            noise_std=noise_std,
            failed=self._failed(rows),
            frozen=np.zeros(len(rows), np.bool_),
            calibration=np.zeros(len(rows), np.int64),
            mean=np.full(len(rows), math.nan),
            lower=np.full(len(rows), math.nan),
            upper=np.full(len(rows), math.nan),
            correction=np.full(len(rows), math.nan),
            last_reference=np.full(len(rows), math.nan),
            entropy=np.where(np.isfinite(entropy), entropy, math.nan),
            recent_error=np.sqrt(figure[cell.RECENT_SQUARED_ERROR] / figure[cell.RECENT_WEIGHT]),
            recent_coverage=figure[cell.RECENT_COVERAGE] / figure[cell.RECENT_WEIGHT],
            last_reference_time=figure[cell.REFERENCE_CLOCK],
            last_reading_time=figure[cell.READING_CLOCK],
            last_change_time=figure[cell.LAST_CHANGE_TIME],
            reading_interval=figure[cell.READING_INTERVAL] / 1000,
        )

    def feature_ranges(self, row: Floats) -> tuple[Floats, Floats, Floats]:
        ranges = row[self._shape.lows : self._shape.own].reshape(2, -1)
        low, high = np.where(np.isfinite(ranges), ranges, math.nan)
        return (low + high) / 2, low, high


class _TextbookRows(Rows):
    def _write_prior(self, row: Floats) -> None:
        row[self._shape.own + cell.RANK] = np.count_nonzero(self._prior.diagonal())
        row[self._shape.own + cell.FACTOR :] = self._prior[np.triu_indices(self._terms + 1)]

    def _learned_noise(self, own: Floats, count: Floats) -> tuple[Floats, Floats]:
        dof = count - own[:, cell.RANK]
        return own[:, -1] / np.sqrt(np.where(dof > 0, dof, math.nan)), dof

    def _pivots(self, rows: Floats) -> Floats:
        return rows[:, self._shape.own + cell.FACTOR + diagonal(self._terms)]

    def _curves(self, rows: Floats) -> tuple[Floats, Floats]:
        factors = unpack(rows[:, self._shape.own + cell.FACTOR :], self._terms)[:, :-1]
        return factors[..., :-1], _back_substitute(factors[..., :-1], factors[..., -1:])[..., 0]

    def _log_evidence(self, row: Floats) -> float:
        """Bishop (3.86), for any prior mean and precision."""
        noise_variance = self._shape.noise_variance
        misfit = row[cell.COUNT] * math.log(2 * math.pi * noise_variance) + row[-1] ** 2 / noise_variance
        return float(np.log(self._prior.diagonal()[:-1] / self._pivots(row[None])).sum() - misfit / 2)


class _AdaptiveRows(Rows):
    def _write_prior(self, row: Floats) -> None:
        shape, terms, prior = self._shape, self._terms, self._prior
        pivots = prior.diagonal()
        row[shape.own + cell.NOISE] = self._spec.noise_variance or 0
        row[shape.own + cell.PRIOR_DOF] = np.count_nonzero(pivots) - terms
        row[shape.own + cell.INFLATION], row[shape.own + cell.RESOLUTION] = 1, -UNRESOLVED
        per_pivot = np.divide(1, pivots, out=np.zeros(terms + 1), where=pivots != 0)
        root_free = np.triu(prior * per_pivot[:, None], 1) + np.diag(pivots**2)
        row[shape.long_memory : shape.previous] = root_free[np.triu_indices(terms + 1)]
        row[shape.weights : shape.softness] = _back_substitute(prior[:-1, :-1], prior[:-1, -1:])[:, 0]
        row[shape.softness : shape.spread] = per_pivot[:-1] ** 2

    def _learned_noise(self, own: Floats, count: Floats) -> tuple[Floats, Floats]:
        dof = np.clip(own[:, cell.AGE] + own[:, cell.PRIOR_DOF], 0, MOST_DOF)
        return np.sqrt(np.where(dof > 0, own[:, cell.NOISE], math.nan)), dof

    def _pivots(self, rows: Floats) -> Floats:
        shape = self._shape
        variances = rows[:, shape.softness : shape.spread] * rows[:, shape.own + cell.INFLATION, None]
        if self._spec.noise_variance is not None:
            variances *= np.maximum(rows[:, shape.own + cell.NOISE, None] / self._spec.noise_variance, 1)
        return np.where(variances > 0, variances**-0.5, 0)

    def _curves(self, rows: Floats) -> tuple[Floats, Floats]:
        shape = self._shape
        factors = unpack(rows[:, shape.long_memory :], self._terms)[:, :-1, :-1]
        shares = factors.diagonal(axis1=1, axis2=2) * rows[:, shape.softness : shape.spread]
        units = np.triu(factors * shares[..., None], 1) + np.eye(self._terms)
        return self._pivots(rows)[..., None] * units, rows[:, shape.weights : shape.softness].copy()

    def _log_evidence(self, row: Floats) -> float:
        """The sum of each reference's log predictive density, which is what the evidence is."""
        return float(row[self._shape.own + cell.LOG_EVIDENCE])

    def _failed(self, rows: Floats) -> NDArray[np.bool_]:
        own = rows[:, self._shape.own :].T
        unexplained = own[cell.NOISE] * own[cell.WEIGHT] / rows[:, self._shape.spread + self._terms]
        settled = own[cell.AGE] >= self._terms + cell.WARM_UP
        return np.asarray(has_failed.py_func(own) & settled & (unexplained > _HARMLESS))  # type: ignore[attr-defined]

    def _extras(self, row: Floats) -> dict[str, float]:
        shape, own = self._shape, row[self._shape.own :]
        correction = 0.0
        if own[cell.AGE] >= self._terms + cell.WARM_UP:
            previous = row[shape.previous : shape.movement]
            last_residual = previous[-1] - row[shape.weights : shape.softness] @ previous[:-1]
            signals = [last_residual, own[cell.RECENT_RESIDUAL]]
            correction = belief.py_func(own) * float(row[shape.gains : shape.gains + 2] @ signals)  # type: ignore[attr-defined]
        return {"correction": float(correction), "correlation": float(own[cell.CORRELATION])}


def _back_substitute(root: Floats, right: Floats) -> Floats:
    """R⁻¹ times `right`, with a unit pivot for a row of zeros: that column of R⁻¹ is the open direction."""
    solved = np.zeros(right.shape)
    for row in reversed(range(root.shape[-1])):
        line = root[..., row, None, :]
        pivot = np.where(line[..., row] == 0, 1, line[..., row])
        solved[..., row, :] = (right[..., row, :] - (line @ solved)[..., 0, :]) / pivot
    return solved


def _unidentified(roots: Floats, directions: Floats, to_user: Floats) -> NDArray[np.bool_]:
    """Which of the user's weights move along a direction that the data leave open."""
    shares = np.abs(directions) * np.abs(roots).max(axis=1)[..., None]
    directions = np.where(shares < _INVOLVED * shares.max(axis=1, keepdims=True), 0, directions)
    moves = np.abs(to_user @ directions) > _INVOLVED * (np.abs(to_user) @ np.abs(directions))
    return np.asarray(moves.any(axis=2))
