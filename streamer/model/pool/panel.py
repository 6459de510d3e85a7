"""A sample made ready for fitting: in time order, in standard units, cut into periods, and weighted."""

from itertools import pairwise

import numpy as np

from streamer.model.pool.basis import terms_at, user_basis
from streamer.model.pool.estimate import PERIODS
from streamer.model.pool.sample import Sample, last_rows
from streamer.model.results import Floats, Integers
from streamer.model.spec import ModelSpec

BEND_PRIOR = 0.15
"""The variance of all the bends together, as a share of the noise's."""
SLOPE_PRIOR = 0.012, 1.5
"""A slope's variance as a share of y's: the first figure, plus the second times its squared correlation."""
REACH = 1.0
"""The curve is followed past a feature's range for this many ranges, times the ratio of signal to noise."""
WILD = 2.5
"""A reference's weight falls beyond this many standard deviations of its anchor's errors."""
ODD = 3.0
"""An anchor's say falls beyond this many times the typical anchor's error, and is nil at twice that."""
CAP = 5.0
"""An error counts as at most this many times the mean size of errors."""
_FAR = 8.0
"""In standard units. A reading beyond this must not steer a slope."""
_CLEAN = 1e10
"""The most that the variance of y is taken to exceed that of the noise."""
_YEARS_AHEAD = 3 * 365 * 86_400_000
TINY = 1e-150


class Panel:
    """Arrays by row come first, and y is in standard units throughout."""

    def __init__(self, spec: ModelSpec, sample: Sample) -> None:
        time = _credible_times(sample)
        order = np.argsort(time, kind="stable")
        sample = sample[order]
        self.x = np.ascontiguousarray(sample["x"])
        self.anchor = np.unique(sample["anchor"], return_inverse=True)[1]
        self.counts = np.bincount(self.anchor)
        self.membership = np.eye(len(self.counts))[self.anchor]
        """Rows by anchors, with a 1 where the row is the anchor's."""
        self._cut_into_periods(time[order])
        self._standardise(spec, np.column_stack([self.x, sample["y"]]))
        self._weigh_references()
        self._weigh_anchors()

    def anchor_means(self, values: Floats) -> Floats:
        return np.bincount(self.anchor, values) / self.counts

    def at_rows(self, curves: Floats) -> Floats:
        """The value of each row's own curve at that row."""
        return np.asarray(np.einsum("...rt,rt->...r", curves, self.terms))

    def grams(self, weights: Floats, rows: slice = slice(None)) -> Floats:
        """For each anchor, the weighted sum of [terms, y]ᵀ [terms, y] over its rows."""
        anchor = self.anchor[rows]
        order = np.argsort(anchor, kind="stable")
        both = self._both[rows][order]
        weighted = both * weights[rows][order, None]
        bounds = [0, *np.bincount(anchor, minlength=len(self.counts)).cumsum().tolist()]
        return np.stack([weighted[start:end].T @ both[start:end] for start, end in pairwise(bounds)])

    def _cut_into_periods(self, time: Floats) -> None:
        """The periods grow shorter towards the present. Without times, they are equally long."""
        shares = 1 - np.linspace(1, 0, PERIODS + 1) ** 1.5
        self.bounds: Integers = np.ceil(len(time) * shares).astype(np.int64)
        self.period = np.arange(PERIODS).repeat(np.diff(self.bounds))
        self.ends: Floats = time[self.bounds[1:] - 1]
        # A few references with absurd dates must not take all the time to themselves.
        lengths = np.nan_to_num(np.diff(self.ends, prepend=time[0]))
        lengths = np.minimum(lengths, 100 * np.median(lengths)) + TINY
        self.lengths: Floats = lengths / lengths.sum()
        self.before = np.maximum(self.period - 1, 0)
        """For each row, the period whose curves forecast it."""
        self._cell = self.period * len(self.counts) + self.anchor
        self.activity = np.bincount(self._cell, minlength=PERIODS * len(self.counts)).reshape(PERIODS, -1)
        """Periods by anchors: the number of rows."""

    def _standardise(self, spec: ModelSpec, columns: Floats) -> None:
        """Choose the units, the main feature and the prior, none of which a few wild values can move."""
        lowest, low, middle, high, highest = np.quantile(columns, [0.005, 0.1, 0.5, 0.9, 0.995], axis=0)
        centre = middle * spec.intercept
        scale = np.maximum(high - low, (highest - lowest) / 10) / 2.56 + np.abs(middle - centre)
        scale[scale == 0] = 1
        standard = (columns - centre) / scale
        self.y_centre, self.y_scale, self.y = centre[-1], scale[-1], standard[:, -1].clip(-1e6, 1e6)
        basis = user_basis(spec)._replace(centre=centre[:-1], scale=scale[:-1])

        features, first, terms = len(spec.features), int(spec.intercept), len(spec.terms)
        usual = np.abs(standard).max(axis=1) < _FAR
        plain = np.column_stack([terms_at(basis, self.x[usual])[:, first:terms], self.y[usual]])
        relevance, importance, clarity = _typical_fit(plain, self.anchor[usual])
        reach = REACH * np.sqrt(clarity) * (highest - lowest)
        main = int(importance[:features].argmax())
        self.basis = basis._replace(main=main, low=(lowest - reach)[:-1], high=(highest + reach)[:-1])
        self.terms = terms_at(self.basis, self.x)
        self._both = np.column_stack([self.terms, self.y])

        self.slopes = slice(first, first + features)
        of_slopes, of_bends = SLOPE_PRIOR[0] + SLOPE_PRIOR[1] * relevance, [BEND_PRIOR / features] * features
        self.prior = np.concatenate([[1e4 * clarity] * first, clarity * of_slopes, of_bends])
        """The variance of each weight before any reference, in units of the noise's."""

    def _weigh_references(self) -> None:
        """Give less weight to wild values, and to all as far as successive errors repeat each other."""
        remoteness = np.abs(self.terms[:, self.slopes]).max(axis=1)
        near = 1 / np.maximum(remoteness / _FAR, 1) ** 2
        weights = near
        for _ in range(2):
            errors = self.y - self.at_rows(self._solve(self.grams(weights))[self.anchor])
            sizes = np.abs(errors)
            noise = 1.25 * self.anchor_means(np.minimum(sizes, 3 * self.anchor_means(sizes)[self.anchor]))
            self.noise = noise[self.anchor] + 1 / _CLEAN
            """The standard deviation of each row's anchor about a curve of its own."""
            weights = near / np.maximum(sizes / (WILD * self.noise), 1)
        in_turn = (errors * weights / self.noise)[np.argsort(self.anchor, kind="stable")]
        correlation = np.clip(in_turn[1:] @ in_turn[:-1] / (in_turn @ in_turn + TINY), 0, 0.95)
        self.independence = float((1 - correlation) / (1 + correlation))
        self.weights: Floats = weights * self.independence

    def _weigh_anchors(self) -> None:
        """Find the periods in which an anchor lay far further from the common curve than the others did."""
        say = np.ones(self.activity.shape)
        for _ in range(4):
            weights = self.weights * say[self.period, self.anchor]
            sizes = np.abs(self.y - self.terms @ self._solve((self._both.T * weights) @ self._both))
            totals = np.bincount(self._cell, sizes, say.size).reshape(say.shape)
            distance = totals / np.maximum(self.activity, 1)
            usual = np.median(totals.sum(axis=0) / self.counts)
            distance /= np.maximum(median_of(distance, self.activity > 0), usual)[:, None] + 1 / _CLEAN
            say = 1 / np.maximum(distance, 1) ** 2
        self.trust: Floats = np.clip(2 - distance / ODD, 0, 1)
        """Periods by anchors, from 0 to 1."""
        self.trust_so_far: Floats = np.minimum.accumulate(self.trust)
        """An anchor's own curve is spoilt from its first fault on."""

    def _solve(self, gram: Floats) -> Floats:
        return np.linalg.solve(gram[..., :-1, :-1] + np.diag(1 / self.prior), gram[..., :-1, -1:])[..., 0]


def _credible_times(sample: Sample) -> Floats:
    """A reference that is dated ahead must not pass for the present, which the anchors' latest ones show."""
    latest = sample["time"][last_rows(sample)]
    if not len(latest := np.sort(latest[~np.isnan(latest)])):
        return np.array(sample["time"])
    usual = latest[(len(latest) - 1) // 2]
    return np.asarray(np.minimum(sample["time"], latest[latest <= usual + _YEARS_AHEAD][-1]))


def _typical_fit(columns: Floats, anchor: Integers) -> tuple[Floats, Floats, float]:
    """What least squares of the last column on the others shows of the median anchor.

    That is each term's squared correlation with y, its share in the fit, and the variance of y over that
    of the noise. Where no anchor has the references to say, the prior that follows is flat.
    """
    terms = columns.shape[1] - 1
    if not len(telling := np.flatnonzero(np.bincount(anchor) > 2 * terms + 2)):
        return np.ones(terms), np.zeros(terms), _CLEAN
    centred = [rows - rows.mean(axis=0) for rows in (columns[anchor == each] for each in telling)]
    covariance = np.stack([rows.T @ rows / len(rows) for rows in centred])
    of_x, with_y, of_y = covariance[:, :-1, :-1], covariance[:, :-1, -1], covariance[:, -1, -1:] + TINY
    variances = np.diagonal(of_x, axis1=1, axis2=2)
    ridge = np.eye(terms) * (1 + variances[:, None]) / _CLEAN
    slopes = np.linalg.solve(of_x + ridge, with_y[..., None])[..., 0]
    shares, relevance = slopes * with_y / of_y, with_y**2 / of_y / (variances + TINY)
    unexplained = max(float(np.median(1 - shares.sum(axis=1))), 1 / _CLEAN)
    return np.median(relevance, axis=0), np.median(np.abs(shares), axis=0), 1 / unexplained


def capped(errors: Floats, weights: Floats) -> Floats:
    """Errors held within CAP times their weighted mean size, along the last axis."""
    total = (np.abs(errors) * weights).sum(axis=-1, keepdims=True)
    limit = CAP * total / (weights.sum(axis=-1, keepdims=True) + TINY)
    return np.clip(errors, -limit, limit)


def median_of(values: Floats, present: np.ndarray) -> Floats:
    """The median along axis 1 of the values that are present, or 0 where none is."""
    present = np.broadcast_to(present, values.shape)
    ordered, count = np.sort(np.where(present, values, np.inf), axis=1), present.sum(axis=1, keepdims=True)
    middle = np.take_along_axis(ordered, np.concatenate([(count - 1) // 2, count // 2], axis=1), axis=1)
    return np.where(count[:, 0] > 0, middle.mean(axis=1), 0.0)
