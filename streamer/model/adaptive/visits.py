"""References that are trusted: calibration points, tares, and the first after a curve was adopted."""

from streamer.model.adaptive import factor, filter, learning, scales
from streamer.model.adaptive.forecast import Forecast
from streamer.model.basis import Reference
from streamer.model.compiled import helper, subroutine
from streamer.model.layout import WEIGHTS, Key, Model, Work
from streamer.model.results import CALIBRATION, TARE


@helper
def is_trusted(model: Model, key: Key, kind: int) -> bool:
    history = key.history
    newly_adopted = history.adopted and history.learned < model.window and not model.has_prior
    return bool((kind in (CALIBRATION, TARE) or newly_adopted) and not history.frozen)


@helper
def _free_slopes(model: Model, key: Key, work: Work) -> None:
    for term in range(model.intercept, model.terms):
        if factor.column(key.factor, WEIGHTS + term)[WEIGHTS + term] > 0:
            variance = (model.unit_spread * key.mean[WEIGHTS + term]) ** 2 / filter.unit(key)
            filter.free_slope(model, key, work, term, variance)


@subroutine
def make_room(
    model: Model, key: Key, work: Work, expected: Forecast, reference: Reference, contradicted: bool
) -> Forecast:
    """Free the offset for a tare, or the whole curve for a visit's first point. Returns the new forecast."""
    dispute, history, gap = key.dispute, key.history, expected.gap
    squared, tare = (reference.y - history.target_centre - expected.mean) ** 2, reference.kind == TARE
    if key.scales.noise == 0 and history.adopted:
        # The curve came without a noise. Until residuals tell it, take it for far less than the curve's error.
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
            _free_slopes(model, key, work)
        gap = 0.0
    elif contradicted and expected.leverage > expected.scatter:
        # The slopes have moved by more than was allowed for.
        ratio = min(surplus / expected.variance, model.diffuse)
        factor.scale(key.factor, WEIGHTS + model.intercept, WEIGHTS + model.terms, ratio)
    if not tare:
        dispute.visiting, history.borrowed = opens or visiting, 0
    return learning.forecast_again(model, key, work, gap)
