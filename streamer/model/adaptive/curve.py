"""The lasting curve: a long memory, shrunk towards zero slopes, and a short one, shrunk towards the long."""

import math

from streamer.model import layout as cell
from streamer.model.adaptive.root_free import NOTHING, absorb, copy, dot, fit, soften, solve
from streamer.model.cholesky import line
from streamer.model.compiled import Cells, at, helper, subroutine
from streamer.model.layout import Shape

# The prior on a slope, in standard units, has variance (IRRELEVANCE + r²) / SHRINKAGE + b². Here r is the
# correlation of that term alone with y, and b² is what is left of the squared slope after PROOF times its
# own variance. Terms that matter only together, as two electrodes do, escape shrinkage through b.
SHRINKAGE = 5
IRRELEVANCE = 0.05
PROOF = 16
# In references: how far back variances and the correlation look.
NOISE_MEMORY = 120


@helper
def is_warming_up(shape: Shape, row: Cells) -> bool:
    return bool(row[shape.own + cell.AGE] < shape.terms + cell.WARM_UP)


@helper
def long_memory(age: float) -> float:
    """In references. It grows with age, so a steady sensor's curve converges at any cadence."""
    return 300 + 0.3 * age


@helper
def short_memory(shape: Shape) -> float:
    """In references."""
    return float(48 + 4 * shape.terms)


@helper
def redundancy(correlation: float) -> float:
    """How many references with this lag-one correlation tell as much as one independent reference."""
    return (1 + correlation) / (1 - correlation)


@helper
def rounding(shape: Shape, row: Cells) -> float:
    """The least noise to believe in: below it, errors are those of the arithmetic."""
    target_variance = row[shape.spread + shape.terms] / row[shape.own + cell.WEIGHT]
    centre = row[cell.TARGET_CENTRE]
    return float(1e-18 * target_variance + 1e-28 * centre * centre + NOTHING)


@subroutine
def remember(shape: Shape, row: Cells, reference: Cells, weight: float, kept: float, spare: Cells) -> None:
    """Add a reference to the long memory, and to the moments that scale its prior."""
    own, terms, memory = at(row, shape.own), shape.terms, at(row, shape.long_memory)
    spread, covariation = at(row, shape.spread), at(row, shape.covariation)
    own[cell.AGE] += 1
    own[cell.WEIGHT] = kept * own[cell.WEIGHT] + weight
    # Welford's update. After the intercept's pivot, the factor's first row holds the means.
    centred = float(shape.intercept)
    share = weight * (1 - centred * weight / own[cell.WEIGHT])
    target = reference[terms] - centred * memory[terms]
    for term in range(shape.intercept, terms):
        deviation = reference[term] - centred * memory[term]
        spread[term] = kept * spread[term] + share * deviation * deviation
        covariation[term] = kept * covariation[term] + share * deviation * target
    spread[terms] = kept * spread[terms] + share * target * target
    copy(reference, spare, terms + 1)
    absorb(memory, terms, spare, weight, kept)


@helper
def _fit_long_memory(shape: Shape, row: Cells, precisions: Cells) -> None:
    """Write its weights and softness, and each term's prior precision."""
    own, terms, memory = at(row, shape.own), shape.terms, at(row, shape.long_memory)
    spread, weights, softness = at(row, shape.spread), at(row, shape.weights), at(row, shape.softness)
    per_weight, per_target = 1 / own[cell.WEIGHT], 1 / (spread[terms] + NOTHING)
    unexplained = min(own[cell.NOISE] * per_target * own[cell.WEIGHT], 1.0)
    shrinkage = 1e-18 if shape.has_prior else SHRINKAGE * unexplained
    # By the least-squares misfit, since the errors of a curve that is shrunk too far would excuse it.
    dof, misfit = own[cell.WEIGHT] - terms - 3, line(memory, terms, terms)[terms]
    proof = PROOF * redundancy(own[cell.CORRELATION]) * misfit / dof if dof > 0 else math.inf
    for term in range(terms - 1, -1, -1):
        covariation, pivot = row[shape.covariation + term], line(memory, terms, term)[term]
        relevance = IRRELEVANCE + covariation * per_target * covariation / (spread[term] + NOTHING)
        slope = fit(memory, terms, term, weights)
        if pivot * slope * slope > proof:
            relevance += SHRINKAGE * spread[term] / pivot * per_target * (pivot * slope * slope - proof)
        precisions[term] = spread[term] * per_weight * shrinkage / relevance
        softness[term] = soften(memory, terms, term, precisions[term])
        weights[term] = pivot * softness[term] * slope


@helper
def refit(shape: Shape, row: Cells, reference: Cells, spare: Cells) -> None:
    """Work out the curve from the two memories, which are compared at the last reference."""
    own, terms, weights = at(row, shape.own), shape.terms, at(row, shape.weights)
    recent, softness, short = spare, at(spare, terms), at(row, shape.short_memory)
    _fit_long_memory(shape, row, softness)
    if is_warming_up(shape, row):
        return

    noise, per_weight = own[cell.NOISE], 1 / own[cell.WEIGHT]
    for term in range(terms):
        # The long memory's curve is worth one more reference to the short one.
        softness[term] = soften(short, terms, term, softness[term] + row[shape.spread + term] * per_weight)
    copy(weights, recent, terms)
    solve(short, terms, softness, recent)
    fitted, rate = dot(weights, reference, terms), min(per_weight, 1.0)
    bound = 3 * math.sqrt(noise + own[cell.DEPARTURE])
    departure = min(abs(dot(recent, reference, terms) - fitted), bound)
    noise_share = noise / short_memory(shape)
    by_chance = terms * noise_share / 2
    own[cell.TREND] += rate * (min(max(reference[terms] - fitted, -bound), bound) - own[cell.TREND])
    wander = own[cell.WANDER] + rate * (departure * departure - by_chance - own[cell.WANDER])
    own[cell.WANDER] = max(wander, 0.0)
    own[cell.DEPARTURE] += (departure * departure - own[cell.DEPARTURE]) / min(own[cell.AGE], NOISE_MEMORY)

    # The short memory counts as far as it departs by more than chance, and than correlated noise, would.
    inflation = redundancy(own[cell.CORRELATION])
    excess = own[cell.DEPARTURE] - 2 * by_chance
    if excess > 0 and not shape.half_life > 0:
        trust = excess / (own[cell.DEPARTURE] + (inflation - 1) * noise_share)
        for term in range(terms):
            weights[term] += trust * (recent[term] - weights[term])
        inflation *= 1 + trust * trust * max(own[cell.WEIGHT] / (2 * short_memory(shape)) - 1, 0.0)
    # However correlated, the references are worth at least one for each term.
    own[cell.INFLATION] = max(min(inflation, own[cell.WEIGHT] / terms), 1.0)
