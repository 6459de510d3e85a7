"""From a sample of references to an estimate.

Every error here is that of an honest forecast: an anchor's reference is predicted from earlier periods, and
from the other anchors. So the pool is used, and believed, only as far as it would have helped the anchors.
"""

from typing import NamedTuple

import numpy as np

from streamer.model.pool.backtest import backtest
from streamer.model.pool.basis import terms_at, user_basis
from streamer.model.pool.estimate import Estimate
from streamer.model.pool.panel import TINY, Panel, capped
from streamer.model.pool.sample import Sample
from streamer.model.pool.tracking import Tracks, track
from streamer.model.results import Floats
from streamer.model.spec import ModelSpec

LONE_SPREAD = 0.2
"""With one anchor, units are taken to differ by this share of y's standard deviation, in offset and slope."""
MAX_LOUDNESS = 0.6
"""So that errors at a low level are never taken to be under 0.4 of those at the usual one."""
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
    tested = backtest(panel, tracks, borrowed.errors, borrowed.growth, noise_variance)
    span = np.fmax(panel.ends[-1] - panel.ends[0], _SHORTEST_SPAN)
    drifted = (tested.fitted_error[0] - noise_variance) * (tested.belief[0] > 0)
    drift_rate = max(drifted, LEAST_DRIFT * noise_variance) / span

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
        shift=unit * tested.shift,
        own_error=unit**2 * tested.own_error,
        fitted_error=unit**2 * tested.fitted_error,
        shared_error=tested.shared_error,
        belief=tested.belief,
    )


def _borrowing_errors(panel: Panel, tracks: Tracks) -> _Errors:
    before, level = panel.before, panel.terms @ tracks.fleet
    rows = panel.activity.cumsum(axis=0)
    rows_of_others = (rows.sum(axis=1, keepdims=True) - rows)[before, panel.anchor]
    # Too young a curve says nothing of today's. Where all are, or there is one anchor, take today's.
    forecast = (panel.period > 0) & (rows_of_others >= 3 * panel.terms.shape[1])
    errors = panel.y - np.where(forecast, panel.at_rows(tracks.fleet_without[before, panel.anchor]), level)
    trust = panel.trust[panel.period, panel.anchor]
    weights = (forecast + 1e-6) * (panel.period + 1) ** 2 * trust + TINY
    weights /= weights.sum()

    usual = weights @ level
    level_scale = np.sqrt(weights @ (level - usual) ** 2) + TINY
    height, sizes = ((level - usual) / level_scale).clip(-1, 50), np.abs(capped(errors, weights))
    centred = (height - weights @ height) * weights * panel.weights
    loudness = np.clip(centred @ sizes / (centred @ height * (weights @ sizes) + TINY), 0, MAX_LOUDNESS)
    growth = 1 + loudness * height
    return _Errors(weights, growth, capped(errors / growth, weights), usual, level_scale, float(loudness))


def _spread_and_noise(panel: Panel, tracks: Tracks, borrowed: _Errors) -> tuple[Floats, float]:
    """Divide the error of borrowing between the noise, and the spread in the shape that the anchors show."""
    weights, terms, anchors = borrowed.weights, panel.terms.shape[1] - panel.x.shape[1], len(panel.counts)
    total = weights @ borrowed.errors**2
    residuals = (panel.y - panel.at_rows(tracks.own[panel.period, panel.anchor])) / borrowed.growth
    freedom = weights @ np.maximum(1 - terms / panel.counts, 0)[panel.anchor]
    noise = min(weights @ capped(residuals, weights) ** 2 / freedom, total) if freedom else total

    deviations = tracks.own[-1] - tracks.fleet
    say = panel.trust_so_far[-1] * (panel.counts >= terms)
    shape = (deviations.T * say) @ deviations + TINY * np.eye(len(panel.prior))
    shown = np.average(
        panel.at_rows(panel.terms @ shape) / borrowed.growth**2, weights=weights * panel.weights
    )
    spread = shape * ((total - noise) / shown)

    # The curve's own uncertainty, which matters where it is young or is followed far beyond its references.
    precision = (panel.terms.T * panel.weights) @ panel.terms + np.diag(1 / panel.prior)
    spread += noise * np.linalg.pinv(precision, hermitian=True)
    if anchors == 1:
        spread[:terms, :terms] += LONE_SPREAD**2 * np.diag(np.r_[1.0, tracks.fleet[1:terms] ** 2])
    return spread, float(noise)


def _to_user_terms(spec: ModelSpec, panel: Panel) -> Floats:
    """The matrix that takes weights of the fleet's basis to the model's, by least squares over the sample."""
    root = np.sqrt(panel.weights)[:, None]
    terms = root * terms_at(user_basis(spec), panel.x)[:, : len(spec.terms)]
    sizes = np.abs(terms).max(axis=0) + TINY
    return np.asarray(np.linalg.lstsq(terms / sizes, root * panel.terms)[0] / sizes[:, None])
