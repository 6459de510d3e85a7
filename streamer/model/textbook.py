"""The conjugate posterior and nothing else."""

import math

from streamer.model.basis import Period, Reference, mean_basis, widen_ranges
from streamer.model.cholesky import TINY, line, recentre, rotate, substitute
from streamer.model.compiled import Cells, at, clear, copy, helper, subroutine
from streamer.model.layout import Key, Model, Work, packed_size
from streamer.model.results import TARE

_EPSILON = 2.0**-52


@subroutine
def _rounding(model: Model, key: Key, column: int, weights: Cells) -> float:
    """How large a term's residual can be, if the term is really a combination of the earlier ones.

    Each term in the combination brings the rounding of the rotations, and of the feature as it was given.
    """
    factor, terms = key.information, model.terms
    bound = 0.0
    for term in range(column, -1, -1):
        upper = line(factor, terms, term)
        weight = 1.0 if term == column else 0.0
        if upper[term] != 0:
            for later in range(term + 1, column + 1):
                weight -= upper[later] * weights[later] / upper[term]
        weights[term] = weight
        size = 0.0
        for above in range(term + 1):
            size += abs(line(factor, terms, above)[term])
        if 0 <= term - model.intercept < model.features:
            size += abs(key.centres[term - model.intercept])
        bound += abs(weight) * size
    return 8 * _EPSILON * bound + TINY


@helper
def _noise(model: Model, key: Key) -> tuple[float, float]:
    """The noise's variance, and its degrees of freedom."""
    if not math.isnan(model.noise_variance):
        return model.noise_variance, math.inf
    dof = key.fit.observations - key.fit.rank
    return line(key.information, model.terms, model.terms)[model.terms] ** 2 / dof, dof


@helper
def forecast(model: Model, key: Key, work: Work) -> tuple[float, float, float, float]:
    """The predictive Student-t: mean, squared scale, the curve's share of that, and dof."""
    terms, solved = model.terms, work.spare
    copy(work.basis, solved, terms)
    solved[terms] = 0.0
    leverage = 0.0
    for column in range(terms):
        upper = line(key.information, terms, column)
        if upper[column] != 0:
            leverage += substitute(upper, solved, column, terms) ** 2
        elif solved[column] != 0:
            rounding = _rounding(model, key, column, at(solved, terms + 1))
            if abs(solved[column]) > rounding * (1 + math.sqrt(leverage)):
                return math.nan, math.nan, math.nan, math.nan
    noise, dof = _noise(model, key)
    return key.history.target_centre - solved[terms], noise * (1 + leverage), noise * leverage, dof


@subroutine
def _start(model: Model, key: Key, work: Work, period: Period, y: float) -> None:
    """Begin from the prior, about a centre at this first reference."""
    copy(
        at(work.fresh, model.width - packed_size(model.terms + 1)),
        key.information,
        packed_size(model.terms + 1),
    )
    key.fit.rank = key.fit.observations = 0.0
    for term in range(model.terms):
        key.fit.rank += line(key.information, model.terms, term)[term] != 0
    if model.intercept:
        key.history.target_centre = y
        copy(period.readings, key.centres, model.features)
        recentre(model, key.information, key.centres, y, work.spare)
        mean_basis(model, period, key.centres, work.basis, work.spare)


@helper
def _weight(model: Model, key: Key, variance: float) -> float:
    """Of a reference that states its own variance. A learned noise is that of the first to have done so."""
    if model.noise_variance > 0:
        return float(model.noise_variance / (model.noise_variance + variance))
    key.fit.first_variance = key.fit.first_variance or variance
    return float(key.fit.first_variance / variance)


@helper
def learn(model: Model, key: Key, work: Work, period: Period, reference: Reference) -> None:
    """One rank-one update. A tare first forgets the offset, and any other reference a borrowed curve."""
    terms, basis, history = model.terms, work.basis, key.history
    if reference.kind == TARE and history.has_curve:
        if not model.intercept:
            return
        clear(key.information, terms + 1)
        key.fit.rank -= 1
        key.fit.observations -= 1
    elif history.borrowed or key.fit.observations == 0:
        _start(model, key, work, period, reference.y)
        history.borrowed = history.learned = 0
    basis[terms] = reference.y - history.target_centre
    if reference.variance > 0:
        weight = math.sqrt(_weight(model, key, reference.variance))
        for column in range(terms + 1):
            basis[column] *= weight
    for column in range(terms + 1):
        upper = line(key.information, terms, column)
        if upper[column] == 0 and column < terms:
            if basis[column] == 0 or abs(basis[column]) <= _rounding(model, key, column, work.spare):
                continue
            key.fit.rank += 1
        rotate(upper, basis, column, terms)
    key.fit.observations += 1
    history.learned += 1
    history.has_curve |= key.fit.rank == terms or history.learned > terms
    for reading in range(period.size):
        widen_ranges(model, key, at(period.readings, reading * (model.features + 1)))
