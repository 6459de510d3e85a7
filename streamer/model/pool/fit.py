"""From a sample of references to an estimate.

Every error here is that of an honest forecast: an anchor's reference is predicted from earlier periods, and
from the other anchors. So the pool is used, and believed, only as far as it would have helped the anchors.
"""

from typing import NamedTuple

import numpy as np

from streamer.model.pool.basis import terms_at, user_basis
from streamer.model.pool.estimate import PERIODS, Estimate
from streamer.model.pool.panel import TINY, Panel
from streamer.model.pool.sample import Sample
from streamer.model.pool.tracking import Tracks, track
from streamer.model.results import Floats
from streamer.model.spec import ModelSpec

LONE_SPREAD = 0.2
"""With one anchor, units are taken to differ by this share of y's standard deviation, in offset and slope."""
MAX_LOUDNESS = 0.6
CAP = 5.0
"""An error counts as at most this many times the mean size of errors."""
CAUTION = 1.0
"""How many standard errors are taken off the share of the anchors' movement that others follow."""
SMALL_SHIFT = 0.3
"""A shift whose mean square is this share of the noise's variance is halved."""
DOUBT = 1.0
"""The errors of k like anchors are believed in the share (k - 1) / (k - 1 + DOUBT)."""
MAX_SHARED = 0.9
LEAST_DRIFT = 0.05
"""Over the span of the sample, or two weeks if longer, a unit drifts by at least this share of the noise."""
_SHORTEST_SPAN = 14 * 86_400_000


class _Errors(NamedTuple):
    """How the fleet's curve did on each row, without that row's anchor."""

    weights: Floats
    """Recent rows count most, and those that could not be forecast not at all."""
    growth: Floats
    """How much larger errors are at this row's level than at the usual one."""
    errors: Floats
    """Divided by `growth`."""
    usual_level: float
    level_scale: float
    loudness: float


def fit(spec: ModelSpec, sample: Sample, number: int) -> Estimate | None:
    """None until there are enough references to tell a curve from its noise."""
    if len(sample) < len(spec.terms) + 3:
        return None
    panel = Panel(spec, sample)
    tracks = track(panel)
    borrowed = _borrowing_errors(panel, tracks)
    spread, noise_variance = _spread_and_noise(panel, tracks, borrowed)
    followed, error_variance, shared_error, belief = _backtest(panel, tracks, borrowed)
    shift = followed[:, None] * (tracks.movement[-1] - tracks.movement)
    # A shift that is small beside the noise is more likely the weather of a few days than a season.
    size = (shift @ panel.terms.T) ** 2 @ borrowed.weights
    shift *= (size / (size + SMALL_SHIFT * noise_variance + TINY))[:, None]

    # The last period has no later one to be tested on, and is not believed.
    error_variance[-1] = error_variance[-2]
    span = np.fmax(panel.ends[-1] - panel.ends[0], _SHORTEST_SPAN)
    drift_rate = max(error_variance[0] - noise_variance, LEAST_DRIFT * noise_variance) / span

    unit, to_user = float(panel.y_scale), _to_user_terms(spec, panel)
    curve, spread = unit * tracks.fleet, unit**2 * spread
    curve[0] += panel.y_centre
    return Estimate(
        number=number,
        anchors=len(panel.counts),
        references=len(sample),
        basis=panel.basis,
        curve=curve,
        spread=spread,
        noise_variance=unit**2 * noise_variance,
        independence=panel.independence,
        usual_level=float(panel.y_centre + unit * borrowed.usual_level),
        level_scale=float(unit * borrowed.level_scale),
        loudness=borrowed.loudness,
        drift_rate=float(unit**2 * drift_rate),
        coefficients=to_user @ curve,
        coefficient_spread=to_user @ spread @ to_user.T,
        ends=np.ascontiguousarray(panel.ends),
        shift=unit * shift,
        error_variance=unit**2 * error_variance,
        shared_error=shared_error,
        belief=belief,
    )


def _borrowing_errors(panel: Panel, tracks: Tracks) -> _Errors:
    before, level = np.maximum(panel.period - 1, 0), panel.terms @ tracks.fleet
    rows = panel.activity.cumsum(axis=0)
    rows_of_others = (rows.sum(axis=1, keepdims=True) - rows)[before, panel.anchor]
    # Too young a curve says nothing of today's. Where all are, or there is one anchor, take today's.
    forecast = (panel.period > 0) & (rows_of_others >= 3 * panel.terms.shape[1])
    errors = panel.y - np.where(forecast, _at_rows(panel, tracks.fleet_without[before, panel.anchor]), level)
    trust = panel.trust[panel.period, panel.anchor]
    weights = (forecast + 1e-6) * (panel.period + 1) ** 2 * trust + TINY
    weights /= weights.sum()

    usual = weights @ level
    level_scale = np.sqrt(weights @ (level - usual) ** 2) + TINY
    height, sizes = ((level - usual) / level_scale).clip(-1, 50), np.abs(_capped(errors, weights))
    centred = (height - weights @ height) * weights * panel.weights
    loudness = np.clip(centred @ sizes / (centred @ height * (weights @ sizes) + TINY), 0, MAX_LOUDNESS)
    growth = 1 + loudness * height
    return _Errors(weights, growth, _capped(errors / growth, weights), usual, level_scale, float(loudness))


def _spread_and_noise(panel: Panel, tracks: Tracks, borrowed: _Errors) -> tuple[Floats, float]:
    """Divide the error of borrowing between the noise, and the spread in the shape that the anchors show."""
    weights, terms, anchors = borrowed.weights, panel.terms.shape[1] - panel.x.shape[1], len(panel.counts)
    total = weights @ borrowed.errors**2
    residuals = (panel.y - _at_rows(panel, tracks.own[panel.period, panel.anchor])) / borrowed.growth
    freedom = weights @ np.maximum(1 - terms / panel.counts, 0)[panel.anchor]
    noise = min(weights @ _capped(residuals, weights) ** 2 / freedom, total) if freedom else total

    deviations = tracks.own[-1] - tracks.fleet
    say = panel.anchor_means(panel.trust[panel.period, panel.anchor]) * (panel.counts >= terms)
    shape = (deviations.T * say) @ deviations + TINY * np.eye(len(panel.prior))
    shown = np.average(
        _at_rows(panel, panel.terms @ shape) / borrowed.growth**2, weights=weights * panel.weights
    )
    spread = shape * ((total - noise) / shown)

    # The curve's own uncertainty, which matters where it is young or is followed far beyond its references.
    precision = (panel.terms.T * panel.weights) @ panel.terms + np.diag(1 / panel.prior)
    spread += noise * np.linalg.pinv(precision, hermitian=True)
    if anchors == 1:
        spread[:terms, :terms] += LONE_SPREAD**2 * np.diag(np.r_[1.0, tracks.fleet[1:terms] ** 2])
    return spread, float(noise)


def _backtest(panel: Panel, tracks: Tracks, borrowed: _Errors) -> tuple[Floats, Floats, Floats, Floats]:
    """Stop each anchor's learning at the end of each period, and see how it would have done since.

    Returns by period the share of the others' movement that it should have followed, and then the
    `error_variance`, `shared_error` and `belief` of an estimate. Arrays are periods by rows, or by anchors.
    """
    before = np.maximum(panel.period - 1, 0)
    periods_since = np.maximum(panel.period - np.arange(PERIODS)[:, None], 0)
    had_curve = panel.activity.cumsum(axis=0) > panel.terms.shape[1]
    weights = periods_since**2 * had_curve[:, panel.anchor] * panel.trust[panel.period, panel.anchor]
    by_anchor = weights @ panel.membership + TINY
    say = np.minimum((weights > 0) @ panel.membership / 8, 1)
    witnesses = say.sum(axis=1)

    def mean(values: Floats) -> Floats:
        return (values * weights) @ panel.membership / by_anchor

    def over_anchors(values: Floats) -> Floats:
        return (values * say).sum(axis=1) / (witnesses + TINY)

    def unbiased(squares: Floats) -> Floats:
        return over_anchors(squares) * witnesses / np.maximum(witnesses - 1, 0.1)

    stopped = panel.y - _at_rows(panel, tracks.own[:, panel.anchor])
    moved = tracks.movement_without
    moved = _at_rows(panel, moved[before, panel.anchor] - moved[:, panel.anchor])
    stopped, moved = _capped(stopped / borrowed.growth, weights), _capped(moved / borrowed.growth, weights)

    # Regress each anchor's errors on the others' movement. Each anchor counts alike, whatever its scale.
    size = mean(moved**2) + mean(stopped**2) + TINY
    movement, agreement = mean(moved**2) / size, mean(moved * stopped) / size
    followed = over_anchors(agreement) / (over_anchors(movement) + TINY)
    scatter = np.sqrt(unbiased((agreement - followed[:, None] * movement) ** 2) / (witnesses + TINY))
    followed = np.clip(followed - CAUTION * scatter / (over_anchors(movement) + TINY), 0, 1) * (witnesses > 1)

    errors = stopped - followed[:, None] * moved
    variances = mean(errors**2)
    error_variance, borrowing_variance = over_anchors(variances), over_anchors(mean(borrowed.errors**2))
    shared = over_anchors(mean(errors * borrowed.errors)) / (
        np.minimum(error_variance, borrowing_variance) + TINY
    )
    logs = np.log(variances + TINY)
    unlikeness = unbiased((logs - over_anchors(logs)[:, None]) ** 2)
    others = np.maximum(witnesses - 1, 0)
    return followed, error_variance, shared.clip(0, MAX_SHARED), others / (others * (1 + unlikeness) + DOUBT)


def _to_user_terms(spec: ModelSpec, panel: Panel) -> Floats:
    """The matrix that takes weights of the fleet's basis to the model's, by least squares over the sample."""
    root = np.sqrt(panel.weights)[:, None]
    terms = root * terms_at(user_basis(spec), panel.x)[:, : len(spec.terms)]
    sizes = np.abs(terms).max(axis=0) + TINY
    return np.linalg.lstsq(terms / sizes, root * panel.terms)[0] / sizes[:, None]


def _at_rows(panel: Panel, curves: Floats) -> Floats:
    """The value of each row's own curve at that row."""
    return np.einsum("...rt,rt->...r", curves, panel.terms)


def _capped(errors: Floats, weights: Floats) -> Floats:
    mean = (np.abs(errors) * weights).sum(axis=-1, keepdims=True) / (
        weights.sum(axis=-1, keepdims=True) + TINY
    )
    return np.clip(errors, -CAP * mean, CAP * mean)
