"""Reading and making rows of state outside the kernel."""

import math

import numpy as np
from numpy.typing import NDArray

from streamer.model import layout, textbook
from streamer.model.basis import expand, uncentring
from streamer.model.cholesky import cells, diagonal, unpack
from streamer.model.prior import precision_root
from streamer.model.results import WARMING_UP, Floats, Posterior, Summary
from streamer.model.spec import ModelSpec

# A term takes part in a dependence among terms if it carries more than this share of it.
_INVOLVED = 1e-6


class Rows:
    """What the rows of one model mean."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.shapes = layout.shape_of(spec)
        self._shape = self.shapes[0]
        self._terms = len(spec.terms)
        self._factor = self._shape.own + textbook.FACTOR
        self.fresh = self._fresh_row()

    def _fresh_row(self) -> Floats:
        shape = self._shape
        row = np.zeros(self._factor + cells(self._terms))
        row[layout.READING_CLOCK : layout.LAST_HALF_WIDTH + 1] = row[layout.LAST_CHANGE_TIME] = math.nan
        row[layout.LAST_STATUS] = WARMING_UP
        row[shape.lows : shape.highs], row[shape.highs : shape.own] = math.inf, -math.inf
        if self.spec.precision_matrix is not None and self.spec.noise_variance is not None:
            root = precision_root(self.spec.precision_matrix) * math.sqrt(self.spec.noise_variance)
            targets = root @ (self.spec.prior_mean or np.zeros(self._terms))
            row[self._factor :] = _triangulate(root, targets)[np.triu_indices(self._terms + 1)]
            row[shape.own + textbook.RANK] = len(root)
        return row

    def _noise(self, rows: Floats) -> tuple[Floats, Floats]:
        """The noise's standard deviation and its degrees of freedom."""
        if self.spec.noise_variance is not None:
            return np.full(len(rows), math.sqrt(self.spec.noise_variance)), np.full(len(rows), math.inf)
        dof = rows[:, layout.COUNT] - rows[:, self._shape.own + textbook.RANK]
        return rows[:, -1] / np.sqrt(np.where(dof > 0, dof, math.nan)), dof

    def _weights(self, row: Floats) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        """The weights' mean, a root of their covariance at unit noise, and which are unidentified."""
        factor = unpack(row[self._factor :], self._terms)
        root, targets = factor[:-1, :-1], factor[:-1, -1]
        known = root.diagonal() != 0
        to_user = uncentring(self._shape, row[layout.CENTRES : self._shape.lows])
        # With a unit pivot for each unknown direction, that column of the inverse is the direction.
        solved = _back_substitute(root + np.diag(~known), np.column_stack([np.eye(self._terms), targets]))
        inverse, mean = solved[:, :-1], solved[:, -1]
        mean[0] += row[layout.TARGET_CENTRE]
        return to_user @ mean, to_user @ inverse[:, known], _unidentified(root, inverse[:, ~known], to_user)

    @np.errstate(all="ignore")
    def posterior(self, row: Floats) -> Posterior:
        mean, spread, hidden = self._weights(row)
        (noise_std,), (dof,) = self._noise(row[None])
        covariance = (noise_std * spread) @ (noise_std * spread).T
        mean[hidden] = covariance[hidden] = covariance[:, hidden] = math.nan
        std_error = np.sqrt(covariance.diagonal())
        count = int(row[layout.COUNT])
        return Posterior(count, self.spec.terms, mean, covariance, std_error, float(noise_std), float(dof))

    @np.errstate(all="ignore")
    def draw(self, row: Floats, count: int, random: np.random.Generator) -> Floats:
        mean, spread, hidden = self._weights(row)
        (noise_std,), (dof,) = self._noise(row[None])
        noise = noise_std * (np.sqrt(dof / random.chisquare(dof, (count, 1))) if 0 < dof < math.inf else 1)
        draws = mean + noise * random.standard_normal((count, spread.shape[1])) @ spread.T
        return np.where(hidden, math.nan, draws)

    def log_evidence(self, row: Floats) -> float:
        """Bishop (3.86), for any prior mean and precision."""
        pivots = self._factor + np.array(diagonal(self._terms))
        noise_variance, prior_pivots = self.spec.noise_variance, self.fresh[pivots[:-1]]
        if self.spec.adaptive or noise_variance is None or not prior_pivots.all():
            raise ValueError(
                "the evidence needs a proper prior: set noise_variance, a positive prior_precision "
                "and adaptive=False"
            )
        misfit = (
            row[layout.COUNT] * math.log(2 * math.pi * noise_variance) + row[pivots[-1]] ** 2 / noise_variance
        )
        return float(np.log(prior_pivots / row[pivots[:-1]]).sum() - misfit / 2)

    def basis(self, x: Floats) -> Floats:
        basis = np.empty((self._terms, len(x)))
        expand.py_func(self._shape, x.T, np.zeros(x.shape[1]), basis)  # type: ignore[attr-defined]
        return basis.T

    def summary(self, rows: Floats) -> Summary:
        noise_std, _ = self._noise(rows)
        pivots = rows[:, self._factor + np.array(diagonal(self._terms)[:-1])]
        with np.errstate(all="ignore"):
            entropy = np.log(math.sqrt(2 * math.pi * math.e) * noise_std[:, None] / pivots).sum(axis=1)
            return Summary(
                n=rows[:, layout.COUNT].astype(np.int64),
                status=rows[:, layout.LAST_STATUS].astype(np.uint8),
                predictive_std=np.sqrt(rows[:, layout.LAST_VARIANCE]),
                model_std=np.sqrt(rows[:, layout.LAST_MODEL_VARIANCE]),
                half_width=rows[:, layout.LAST_HALF_WIDTH].copy(),
                noise_std=noise_std,
                entropy=np.where(np.isfinite(entropy), entropy, math.nan),
                recent_error=np.sqrt(rows[:, layout.RECENT_SQUARED_ERROR] / rows[:, layout.RECENT_WEIGHT]),
                recent_coverage=rows[:, layout.RECENT_COVERAGE] / rows[:, layout.RECENT_WEIGHT],
                last_reference_time=rows[:, layout.REFERENCE_CLOCK].copy(),
                last_reading_time=rows[:, layout.READING_CLOCK].copy(),
                last_change_time=rows[:, layout.LAST_CHANGE_TIME].copy(),
                reading_interval=rows[:, layout.READING_INTERVAL] / 1000,
            )

    def feature_ranges(self, row: Floats) -> tuple[Floats, Floats, Floats]:
        ranges = row[self._shape.lows : self._shape.own].reshape(2, -1)
        low, high = np.where(np.isfinite(ranges), ranges, math.nan)
        return (low + high) / 2, low, high


def _triangulate(root: Floats, targets: Floats) -> Floats:
    """The factor of independent observations, with a row of zeros for each term that they leave open."""
    terms = root.shape[1]
    left, factor = np.column_stack([root, targets]), np.zeros((terms + 1, terms + 1))
    for term in range(terms):
        if np.linalg.norm(left[:, term]) > 1e-10 * np.linalg.norm(root[:, term]):
            reduced = np.linalg.qr(left[:, term:], mode="r")
            factor[term, term:] = reduced[0] * np.sign(reduced[0, 0])
            left = np.pad(reduced[1:], ((0, 0), (term, 0)))
    return factor


def _back_substitute(upper: Floats, right: Floats) -> Floats:
    solved = np.zeros_like(right)
    for row in reversed(range(len(upper))):
        solved[row] = (right[row] - upper[row] @ solved) / upper[row, row]
    return solved


def _unidentified(root: Floats, directions: Floats, to_user: Floats) -> NDArray[np.bool_]:
    """Which of the user's weights move along a direction that the data leave open."""
    shares = np.abs(directions) * np.abs(root).max(axis=0)[:, None]
    directions = np.where(shares < _INVOLVED * shares.max(axis=0), 0, directions)
    moves = np.abs(to_user @ directions) > _INVOLVED * (np.abs(to_user) @ np.abs(directions))
    return np.asarray(moves.any(axis=1))
