"""References that are trusted: calibration points, tares, and the first after a curve was adopted."""

import math

from streamer.model.adaptive import factor, filter, learning, scales
from streamer.model.adaptive.filter import NOTHING
from streamer.model.adaptive.forecast import Forecast
from streamer.model.basis import Reference
from streamer.model.compiled import helper, subroutine
from streamer.model.layout import WEIGHTS, Key, Model, Work
from streamer.model.results import CALIBRATION, TARE


@helper
def is_trusted(model: Model, key: Key, expected: Forecast, kind: int) -> bool:
    """Whether a reference is learned even if it contradicts the curve.

    A calibration point is, until the visit's own curve rests on enough points to judge it by.
    """
    history, dispute = key.history, key.dispute
    if kind == CALIBRATION:
        established = (
            dispute.held >= model.terms + 2 and expected.leverage < expected.scatter * model.evidence
        )
        return not (established and dispute.visiting and abs(expected.gap) < model.visit_gap)
    return bool(kind == TARE or (history.adopted and history.learned < model.window and not model.has_prior))


@subroutine
def end_pause(model: Model, key: Key, work: Work, expected: Forecast, reference: Reference) -> Forecast:
    """Learn from how far a tare or a spot check finds the offset moved. Returns the new forecast.

    One such move may be an accident, so the rate is the geometric mean of two in a row.
    """
    scales, unit = key.scales, filter.unit(key)
    squared = (reference.y - key.history.target_centre - expected.mean) ** 2
    excess = max(squared - model.evidence * (expected.variance * unit + reference.variance), 0.0)
    rate = excess / abs(expected.gap)
    scales.pause_drift += (
        2 * math.sqrt(rate) * math.sqrt(scales.last_pause_drift) - scales.pause_drift
    ) / model.evidence
    scales.last_pause_drift = rate
    # Where residuals are independent, only drift explains a large one.
    drifted = excess * max(1 - 2 * filter.persistence(key), 0.0)
    if drifted == 0 or reference.kind == TARE:
        return expected
    filter.free_offset(model, key, work, min(drifted / unit, model.diffuse))
    return learning.forecast_again(model, key, work, expected.gap)


@helper
def _free_slopes(model: Model, key: Key, work: Work, squared: float) -> None:
    """By a share that grows with the first point's error and with the noise, up to that between units."""
    unit = filter.unit(key)
    shown = (squared / model.few + model.memory * unit) / (key.scales.target_variance + NOTHING)
    share = min(model.assumed_error**2 + shown, model.unit_spread**2)
    for term in range(model.intercept, model.terms):
        if factor.column(key.factor, WEIGHTS + term)[WEIGHTS + term] > 0:
            filter.free_slope(model, key, work, term, share * key.mean[WEIGHTS + term] ** 2 / unit)


@subroutine
def make_room(
    model: Model, key: Key, work: Work, expected: Forecast, reference: Reference, contradicted: bool
) -> Forecast:
    """Free the offset for a tare, or the whole curve for a visit's first point. Returns the new forecast."""
    dispute, history, gap = key.dispute, key.history, expected.gap
    squared, tare = (reference.y - history.target_centre - expected.mean) ** 2, reference.kind == TARE
    if key.scales.noise == 0 and history.adopted:
        # The curve came without a noise. Until residuals tell it, it is far less than the curve's error.
        scale = model.assumed_error**4 * (expected.variance + squared)
        scales.set_noise(model, key, scale or 1 / model.diffuse)
        expected, contradicted = learning.forecast_again(model, key, work, gap), True
    visiting = dispute.visiting and abs(gap) < model.visit_gap
    opens = not (tare or visiting) and (contradicted or reference.kind == CALIBRATION)
    surplus = model.memory * (squared / filter.unit(key) + expected.variance)
    if (tare or opens) and history.has_curve:
        learning.pass_time(model, key, work, expected)
        filter.free_offset(model, key, work, min(model.memory * surplus, model.diffuse))
        if opens:
            _free_slopes(model, key, work, squared)
        gap = 0.0
    elif contradicted and expected.leverage > expected.scatter:
        # The slopes have moved by more than was allowed for.
        ratio = min(surplus / expected.variance, model.diffuse)
        factor.scale(key.factor, WEIGHTS + model.intercept, WEIGHTS + model.terms, ratio)
    if opens and history.has_curve:
        dispute.held, dispute.founding = 0, 1
    dispute.founding &= reference.kind == CALIBRATION
    if not tare:
        dispute.visiting, history.borrowed = opens or visiting, 0
    return learning.forecast_again(model, key, work, gap)
