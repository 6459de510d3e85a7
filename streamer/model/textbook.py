"""The conjugate posterior and nothing else."""

import math

from streamer.model.cholesky import TINY, line, recentre, rotate, substitute
from streamer.model.compiled import Cells, at, helper, subroutine
from streamer.model.layout import CENTRES, COUNT, FACTOR, RANK, TARGET_CENTRE, Shape

_EPSILON = 2.0**-52


@subroutine
def _rounding(shape: Shape, row: Cells, column: int, weights: Cells) -> float:
    """How large a term's residual can be, if the term is really a combination of the earlier ones.

    Each term in the combination brings the rounding of the rotations, and of the feature as it was given.
    """
    factor, terms = at(row, shape.own + FACTOR), shape.terms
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
        if 0 <= term - shape.intercept < shape.features:
            size += abs(row[CENTRES + term - shape.intercept])
        bound += abs(weight) * size
    return 8 * _EPSILON * bound + TINY


@helper
def forecast(shape: Shape, row: Cells, basis: Cells, spare: Cells) -> tuple[float, float, float, float]:
    """The predictive Student-t: mean, squared scale, the curve's share of that, and dof."""
    own, terms = at(row, shape.own), shape.terms
    factor = at(own, FACTOR)
    for term in range(terms):
        spare[term] = basis[term]
    spare[terms] = 0.0
    leverage = 0.0
    for column in range(terms):
        upper = line(factor, terms, column)
        if upper[column] != 0:
            leverage += substitute(upper, spare, column, terms) ** 2
        elif spare[column] != 0:
            rounding = _rounding(shape, row, column, at(spare, terms + 1))
            if abs(spare[column]) > rounding * (1 + math.sqrt(leverage)):
                return math.nan, math.nan, math.nan, math.nan
    noise_variance, dof = shape.noise_variance, math.inf
    if math.isnan(noise_variance):
        dof = row[COUNT] - own[RANK]
        noise_variance = line(factor, terms, terms)[terms] ** 2 / dof
    return row[TARGET_CENTRE] - spare[terms], noise_variance * (1 + leverage), noise_variance * leverage, dof


@subroutine
def start(shape: Shape, row: Cells, spare: Cells) -> None:
    """Carry the prior over to the centre that the first reference has just set."""
    recentre(shape, at(row, shape.own + FACTOR), at(row, CENTRES), row[TARGET_CENTRE], spare)


@helper
def learn(shape: Shape, row: Cells, basis: Cells, y: float, spare: Cells) -> None:
    """One rank-one update, which uses up `basis`."""
    own, terms = at(row, shape.own), shape.terms
    basis[terms] = y - row[TARGET_CENTRE]
    for column in range(terms + 1):
        upper = line(at(own, FACTOR), terms, column)
        if upper[column] == 0 and column < terms:
            if basis[column] == 0 or abs(basis[column]) <= _rounding(shape, row, column, spare):
                continue
            own[RANK] += 1
        rotate(upper, basis, column, terms)
