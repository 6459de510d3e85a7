"""Learning a reference that is believed: the time update, the measurement update and the scales."""

import math

from streamer.model.adaptive import factor, filter, scales, shrinkage, window
from streamer.model.adaptive.constants import HOUR
from streamer.model.adaptive.forecast import Forecast, forecast, scale_of
from streamer.model.basis import expand, widen_ranges
from streamer.model.compiled import at, clear, copy, dot, helper, subroutine
from streamer.model.layout import WEIGHTS, Key, Model, Work, packed_size


@subroutine
def forecast_again(model: Model, key: Key, work: Work, gap: float) -> Forecast:
    """The forecast for a gap since the filter's state, for the rare paths that have changed that state."""
    return forecast(model, key, work, gap - key.scales.unlearned)


@subroutine
def _forget(model: Model, key: Key, gap: float) -> None:
    """With a half-life, old references fade in place of the curve's walk."""
    key.scales.walked, ratio = 1, filter.forgetting(model, key, gap)
    for term in range(model.terms):
        entries = factor.column(key.factor, WEIGHTS + term)
        # A direction that no reference tests must not wind up without end.
        if entries[WEIGHTS + term] * (key.term_variance[term] or 1.0) < math.sqrt(model.diffuse):
            entries[WEIGHTS + term] *= ratio


@helper
def pass_time(model: Model, key: Key, work: Work, expected: Forecast) -> None:
    """Bring the filter's state up to the time of a forecast."""
    gap, walk = abs(expected.gap), expected.step.walk
    filter.advance(model, key, work, expected.step)
    if key.history.learned == 0 and math.isnan(model.drift_rate):
        factor.scale(key.factor, WEIGHTS, WEIGHTS + model.terms, 1 + walk / (1 + key.scales.aged))
        key.scales.aged += walk
    if model.half_life > 0:
        _forget(model, key, gap)
    elif key.history.has_curve:
        # The walk costs a rank-one update for each term, so it is saved up until it matters.
        key.scales.pending_walk += walk
        if key.scales.pending_walk * scales.long_memory(model) > 1:
            filter.wander(model, key, work, key.scales.pending_walk)
            key.scales.pending_walk = 0.0


@subroutine
def assimilate(
    model: Model, key: Key, work: Work, expected: Forecast, y: float, stated: float, late: bool, freed: bool
) -> None:
    """Learn y, about its centre, with the variance that it states of itself.

    A late reference is an observation of today's states, with the changes since then as more noise. One for
    which the curve was `freed` tells of the noise only if the curve had little room to meet it.
    """
    history, point = key.history, expected.point
    own = scales.own_noise(model, key, stated) + min(point.doubt / filter.unit(key), model.diffuse)
    noise = own + point.loudness * filter.white_variance(model, key)
    error = (y - expected.mean) / math.sqrt((expected.variance + own) * scale_of(key, expected))
    loadings, settled = work.loadings, history.learned >= model.window
    if late:
        loadings = work.decayed
        noise += point.loudness * expected.step.fast_added + expected.drift
        noise += filter.slow_exposure(work) * expected.step.slow_added
    else:
        pass_time(model, key, work, expected)
        if expected.gap != 0 and history.learned > 0:
            scales.learn_cadence(model, key, abs(expected.gap))
    # Huber's weight. An error beyond all measure only shows that y had never moved, and so had no noise.
    if settled and not freed and model.evidence < abs(error) < math.sqrt(model.diffuse):
        noise += expected.variance * (abs(error) / model.evidence - 1)

    surplus = 0.0 if freed else (key.scales.oversampling - 1) * point.loudness
    variance = filter.observe(model, key, work, loadings, y, noise + surplus) - surplus
    if not late:
        key.scales.leftover = (y - dot(key.mean, loadings, model.states)) * surplus / (noise + surplus)
    informative = variance < (model.few * (expected.scatter + noise) if freed else math.sqrt(model.diffuse))
    # An exact repeat, as of an empty scale or a dark night, shows a quantity at rest and not its noise.
    repeat = y == key.scales.last_target and work.x[key.scales.main] == key.last_x[key.scales.main]
    informative &= not (repeat and key.scales.dof >= model.few)
    if not late:
        scales.learn_smoothness(model, key, y, abs(expected.gap))
    scales.learn_units(model, key, work, y)
    if informative:
        scales.learn_noise(model, key, expected, y, variance)
        if settled:
            scales.learn_dynamics(model, key, expected, y, error)
    else:
        scales.assume_noise(model, key)
    history.has_curve |= informative or history.learned >= model.terms
    if shrinkage.is_due(model, key):
        shrinkage.renew(model, key, work)


@subroutine
def tare(model: Model, key: Key, work: Work, expected: Forecast, y: float, stated: float) -> None:
    """Learn a reference for which the offset alone was freed. It tells nothing of the units or the noise."""
    noise = expected.scatter + scales.own_noise(model, key, stated)
    filter.observe(model, key, work, work.loadings, y, noise)
    key.scales.leftover = 0.0


@subroutine
def start(model: Model, key: Key, work: Work, fresh: Key, with_prior: bool) -> None:
    """Forget the curve, the units and the scales, but not the key's history or its window."""
    copy(fresh.mean, key.mean, model.states)
    copy(fresh.factor, key.factor, packed_size(model.states))
    if not with_prior:
        for term in range(model.terms):
            clear(factor.column(key.factor, WEIGHTS + term), WEIGHTS + term + 1)
    for moments in (key.term_mean, key.term_variance, key.term_covariance, key.shrinkage):
        clear(moments, model.terms)
    copy(fresh.lows, key.lows, model.features)
    copy(fresh.highs, key.highs, model.features)
    own, new = key.scales, fresh.scales
    own.noise = own.step_noise = own.burst_noise = own.noise_floor = new.noise
    own.dof, own.oversampling, own.walked = new.dof, 1.0, 0
    own.growth = own.tail = own.correlation = own.fast_lifetime = own.last_residual = own.leftover = 0.0
    own.recent_error = own.error_trace = own.drift_gain = own.trend = own.pending_walk = 0.0
    own.leverage = own.target_mean = own.target_variance = own.target_step = 0.0
    key.history.learned = 0
    key.history.adopted = with_prior and model.has_prior


@helper
def centre_on(model: Model, key: Key, work: Work, y: float) -> None:
    """Take x and y about the first reference, so that a large offset costs no digits."""
    if model.intercept and not key.history.adopted:
        key.history.target_centre = y
        copy(work.x, key.centres, model.features)


@subroutine
def learn_from_window(model: Model, key: Key, work: Work, place: int, freed: bool) -> None:
    """Learn a reference that was kept in the window, as if no time had passed since the last."""
    copy(at(key.window_x, place * model.features), work.x, model.features)
    if key.history.learned == 0:
        centre_on(model, key, work, key.window_y[place])
    expand(model, work.x, key.centres, work.basis)
    widen_ranges(model, key, work.x)
    expected = forecast_again(model, key, work, min(key.scales.cadence, HOUR))
    y = key.window_y[place] - key.history.target_centre
    assimilate(model, key, work, expected, y, key.window_variance[place], False, freed)
    key.window_learned[place] = 1.0


@subroutine
def refit(model: Model, key: Key, work: Work, fresh: Key, count: int, with_prior: bool) -> None:
    """Begin again from those of the latest references that are `work.kept`."""
    start(model, key, work, fresh, with_prior)
    for age in range(count - 1, -1, -1):
        place = window.place_of(model, key, age)
        key.window_learned[place] = 0.0
        if work.kept[age]:
            learn_from_window(model, key, work, place, False)
