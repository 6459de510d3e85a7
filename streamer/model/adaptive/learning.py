"""What one reference does: it is judged, then learned by the curve, the correction and the variances."""

import math

from streamer.model import layout as cell
from streamer.model.adaptive.curve import (
    NOISE_MEMORY,
    is_warming_up,
    long_memory,
    refit,
    remember,
    rounding,
    short_memory,
)
from streamer.model.adaptive.forecast import Forecast
from streamer.model.adaptive.repair import is_on_trial, passes_trial
from streamer.model.adaptive.root_free import absorb, clear, copy, dot, soften, solve
from streamer.model.adaptive.verdicts import begin_again, judge, note_resolution
from streamer.model.adaptive.warm_up import warm_up
from streamer.model.clock import LARGE_JUMP
from streamer.model.compiled import Cells, at, helper, inlined
from streamer.model.layout import Shape
from streamer.model.results import CHANGED, OUTLIER

# In sigmas: a larger error has no more pull than this (Huber's weight).
HUBER = 3
# A reference with more leverage than REMOTE teaches only the long memory, and there it counts for at most
# MOST_SAY times all that is known of the curve at its x.
REMOTE = 10.0
MOST_SAY = 100.0
# In references.
BURST_MEMORY = 8
MOST_CORRELATION = 0.99
# References vouch for a span of at most this many times what they would fill at their cadence.
SPARSEST = 50


@helper
def _huber(error: float, variance: float) -> float:
    return HUBER * math.sqrt(variance) / abs(error) if error * error > HUBER * HUBER * variance else 1.0


@helper
def _keep_time(own: Cells, gap: float, kept: float) -> None:
    """Follow the cadence and the span, neither of which one long gap can carry off."""
    if 0 < gap < LARGE_JUMP / 1000:
        cadence = own[cell.CADENCE] or gap
        own[cell.CADENCE] = cadence + (min(gap, 3 * cadence) - cadence) / 8
        span = kept * own[cell.SPAN] + min(gap, own[cell.SPAN] + 3 * cadence)
        own[cell.SPAN] = min(span, SPARSEST * cadence * (own[cell.WEIGHT] + 1))
    own[cell.UNLEARNED] = 0.0


@helper
def _learn_correction(shape: Shape, row: Cells, reference: Cells, weight: float, signals: Cells) -> None:
    """Regress the curve's residual, which ends `signals`, on the rest. Each gain is shrunk towards zero."""
    own, terms, factor = at(row, shape.own), shape.terms, at(row, shape.correction)
    absorb(factor, terms + 1, signals, weight, 1 - 1 / (100 + 12 * terms))
    softness, movement = signals, at(row, shape.movement - 1)
    rate = 1 / min(own[cell.AGE] - terms - cell.WARM_UP + 1, NOISE_MEMORY)
    for signal in range(2):
        softness[signal] = soften(factor, terms + 1, signal, 2 * own[cell.NOISE])
    for term in range(1, terms):
        moved = reference[term] - row[shape.previous + term]
        movement[term] += rate * (moved * moved - movement[term])
        softness[term + 1] = soften(factor, terms + 1, term + 1, 4 * movement[term])
    clear(at(row, shape.gains), terms + 1)
    solve(factor, terms + 1, softness, at(row, shape.gains))


@helper
def _learn_memories(
    shape: Shape, row: Cells, reference: Cells, expected: Forecast,
    weight: float, step_weight: float, kept: float, spare: Cells,
) -> None:  # fmt: skip
    own, terms, residual = at(row, shape.own), shape.terms, reference[shape.terms] - expected.curve
    # What a long gap explains of a large residual is drift: free the offset to move by that much.
    drifted = min(expected.drift_variance, residual * residual - 4 * expected.curve_variance)
    if shape.intercept and drifted > own[cell.NOISE]:
        row[shape.long_memory] /= 1 + row[shape.long_memory] * drifted / own[cell.NOISE]
        row[shape.short_memory] /= 1 + row[shape.short_memory] * drifted / own[cell.NOISE]
    remember(shape, row, reference, weight, kept, spare)
    # Taking out what the last reference predicts makes the errors independent (Cochrane and Orcutt).
    correlation = own[cell.CORRELATION]
    carried = correlation * expected.freshness
    for term in range(terms + 1):
        spare[term] = reference[term] - carried * row[shape.previous + term]
    step_weight *= (1 - correlation * correlation) / (1 - carried * carried)
    absorb(at(row, shape.short_memory), terms, spare, step_weight, 1 - 1 / short_memory(shape))


@helper
def _learn_variances(
    shape: Shape,
    row: Cells,
    expected: Forecast,
    residual: float,
    error: float,
    weight: float,
    step_weight: float,
) -> None:
    own, previous, least = at(row, shape.own), at(row, shape.previous), rounding(shape, row)
    rate = 1 / min((own[cell.AGE] + own[cell.PRIOR_DOF]) / 2, NOISE_MEMORY)
    last_residual = previous[shape.terms] - dot(at(row, shape.weights), previous, shape.terms)
    scaled = weight * residual / (expected.loudness * (1 + own[cell.INFLATION] * expected.leverage))
    own[cell.NOISE] = max(own[cell.NOISE] + rate * (scaled * residual - own[cell.NOISE]), least)
    own[cell.LAG_COVARIANCE] += (
        rate * expected.freshness * (scaled * last_residual - own[cell.LAG_COVARIANCE])
    )
    own[cell.CORRELATION] = min(max(own[cell.LAG_COVARIANCE] / own[cell.NOISE], 0.0), MOST_CORRELATION)

    near = expected.freshness * expected.freshness
    squared = max(step_weight * error * error / (expected.loudness * (1 + expected.leverage)), least)
    own[cell.STEP_NOISE] += near * rate * (squared - own[cell.STEP_NOISE])
    own[cell.BURST_NOISE] += near / BURST_MEMORY * (squared - own[cell.BURST_NOISE])
    # A gradient step that makes the mean absolute error 0.8 sigmas, as a Gaussian's is, at every height.
    miss = step_weight * abs(error) / math.sqrt(expected.variance) - 0.8
    growth = own[cell.GROWTH] + miss * expected.height / min(own[cell.AGE] + 30, 200.0)
    own[cell.GROWTH] = min(max(growth, -0.15), 0.4)


@inlined
def _follow(
    shape: Shape, row: Cells, reference: Cells, expected: Forecast, error: float, kept: float, signals: Cells
) -> None:
    own, residual = at(row, shape.own), reference[shape.terms] - expected.curve
    weight = _huber(residual, expected.curve_variance + expected.drift_variance)
    step_weight = _huber(error, expected.variance)
    calmness = 2 * own[cell.STEP_NOISE] / (own[cell.STEP_NOISE] + own[cell.BURST_NOISE])
    signals[shape.terms + 1] = residual
    _learn_correction(shape, row, reference, step_weight * calmness, signals)
    _learn_memories(shape, row, reference, expected, weight, step_weight, kept, signals)
    _learn_variances(shape, row, expected, residual, error, weight, step_weight)
    own[cell.RECENT_RESIDUAL] += (weight * residual - own[cell.RECENT_RESIDUAL]) / BURST_MEMORY


@helper
def _has_overflowed(shape: Shape, row: Cells) -> bool:
    """An infinity anywhere in a factor reaches its weights or its last cell."""
    total = row[shape.previous - 1] + row[shape.correction - 1] + row[shape.trial - 1] + row[shape.gains]
    finite = abs(total) < math.inf
    for index in range(shape.own, shape.spread):
        finite &= abs(row[index]) < math.inf
    return not finite


@inlined
def learn(
    shape: Shape, row: Cells, fresh: Cells, reference: Cells, y: float, expected: Forecast,
    gap: float, advance: float, signals: Cells,
) -> int:  # fmt: skip
    """Learn a reference `gap` seconds after the last, that moved the clock by `advance`; return a status.

    `reference` comes as the basis vector, and gains y as its last cell.
    """
    own = at(row, shape.own)
    if math.isnan(gap):  # Without times, a step is a reference.
        gap = advance = 1.0 if row[cell.COUNT] > 0 else 0.0
    late, advance = gap < 0 and advance == 0, advance if advance > 0 else 0.0
    reference[shape.terms] = y - row[cell.TARGET_CENTRE]
    error = y - expected.mean
    if shape.has_prior and expected.variance > 0:
        misfit = math.log(2 * math.pi * expected.variance) + error * error / expected.variance
        own[cell.LOG_EVIDENCE] -= min(1e250, misfit) / 2
    verdict, believed = judge(shape, row, expected, error, reference[shape.terms] - expected.curve)
    note_resolution(own, y)
    if not believed:
        own[cell.UNLEARNED] += advance
        return OUTLIER
    if verdict != CHANGED and not is_warming_up(shape, row):
        if not is_on_trial(shape, row):
            own[cell.TRIAL_COUNT] = 0.0
        elif passes_trial(shape, row, reference, at(signals, shape.terms + 2)):
            verdict = CHANGED
    if verdict == CHANGED:
        begin_again(shape, row)

    warming_up = is_warming_up(shape, row)
    kept = 1.0 if warming_up else 1 - 1 / long_memory(own[cell.AGE])
    if shape.half_life > 0 and not warming_up:
        # A memory of fewer references than terms could tell neither the curve nor the noise.
        half_life = max(shape.half_life, shape.terms * own[cell.CADENCE])
        kept = max(0.5 ** ((advance + own[cell.UNLEARNED]) / half_life), 1e-6)
    remote = expected.unseen or expected.leverage > REMOTE
    if not late:
        _keep_time(own, abs(gap), kept)
    if warming_up:
        warm_up(shape, row, fresh, reference, y, kept, signals)
    elif remote:  # Its error is the curve's own, and says nothing of the noise.
        remember(shape, row, reference, MOST_SAY / max(expected.leverage, MOST_SAY), kept, signals)
    else:
        _follow(shape, row, reference, expected, error, kept, signals)
    if not (warming_up or late or remote):
        copy(reference, at(row, shape.previous), shape.terms + 1)
    refit(shape, row, reference, signals)
    # It takes numbers a hundred orders of magnitude apart, and then nothing learned is of any use.
    if _has_overflowed(shape, row):
        copy(at(fresh, shape.own), own, shape.width - shape.own)
        return CHANGED
    return verdict
