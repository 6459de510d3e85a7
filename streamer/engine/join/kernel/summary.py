"""Replaces a stretch of readings by a few weighted points that have the same mean basis vector."""

import numpy as np

from streamer.engine.join.kernel.records import FEATURES, TICKS, TIME, WEIGHT, Array, Rules, copy_rows
from streamer.model.compiled import helper, subroutine

_NEGLIGIBLE = 1e-10
"""Beside terms that are scaled to at most 1."""


@subroutine
def summarise(table: Array, first: int, end: int, rules: Rules) -> int:
    """Summarise `table[first:end]` into its first rows, all at the first time, and return how many."""
    time, ticks, most_at_this_time = table[first, TIME], 0.0, 0.0
    for row in range(first, end):
        most_at_this_time = max(most_at_this_time, table[row, TICKS])
        if row + 1 == end or table[row + 1, TIME] > table[row, TIME]:
            ticks, most_at_this_time = ticks + most_at_this_time, 0.0
    if rules.degree == 1 and not rules.interactions:
        size = _average(table, first, end)
    else:
        size = _recombine(table, first, end, _basis_vectors(table, first, end, rules))
    for row in range(first, first + size):
        table[row, TIME], table[row, TICKS] = time, ticks
    return size


@helper
def _average(table: Array, first: int, end: int) -> int:
    """For a straight line, the mean of the basis is the basis at the mean."""
    weight = 0.0
    for row in range(first, end):
        weight += table[row, WEIGHT]
    for column in range(FEATURES, table.shape[1]):
        excess = 0.0
        for row in range(first + 1, end):
            excess += table[row, WEIGHT] * (table[row, column] - table[first, column])
        table[first, column] += excess / weight
    table[first, WEIGHT] = weight
    return 1


@helper
def _basis_vectors(table: Array, first: int, end: int, rules: Rules) -> Array:
    """A column for each reading: a constant, powers and products of its features, scaled to [-1, 1]."""
    features, count = table.shape[1] - FEATURES, end - first
    pairs = features * (features - 1) // 2 if rules.interactions else 0
    basis = np.empty((1 + features * rules.degree + pairs, count))
    for feature in range(features):
        origin, reach = table[first, FEATURES + feature], 1e-300
        for row in range(first, end):
            reach = max(reach, abs(table[row, FEATURES + feature] - origin))
        for point in range(count):
            basis[1 + feature, point] = (table[first + point, FEATURES + feature] - origin) / reach
    for point in range(count):
        basis[0, point] = 1.0
        for term in range(1 + features, 1 + features * rules.degree):
            basis[term, point] = basis[term - features, point] * basis[1 + (term - 1) % features, point]
        term = 1 + features * rules.degree
        for left in range(features if pairs else 0):
            for right in range(left + 1, features):
                basis[term, point] = basis[1 + left, point] * basis[1 + right, point]
                term += 1
    return basis


@helper
def _recombine(table: Array, first: int, end: int, basis: Array) -> int:
    """Keep at most one reading for each term, with new weights that leave `basis @ weights` as it was.

    Carathéodory's theorem says that there are such weights, none negative. Gauss-Jordan elimination
    chooses the keepers, and writes each other reading as a combination of them. Each of those others then
    hands its weight to the keepers, unless a keeper runs out first and gives up its place, as in the simplex
    method.
    """
    terms, count = basis.shape
    weights = table[first:end, WEIGHT]
    keepers = np.empty(terms, np.int64)
    for term in range(terms):
        largest = 0
        for point in range(count):
            if abs(basis[term, point]) > abs(basis[term, largest]):
                largest = point
        keepers[term] = largest if abs(basis[term, largest]) > _NEGLIGIBLE else -1
        if keepers[term] >= 0:
            _pivot(basis, term, largest)
    for point in range(count):
        moved, exhausted = weights[point], -1
        for term in range(terms):
            share = basis[term, point]
            if keepers[term] == point:
                moved, exhausted = 0.0, -1
                break
            if keepers[term] >= 0 and share < -_NEGLIGIBLE and weights[keepers[term]] < -share * moved:
                moved, exhausted = weights[keepers[term]] / -share, term
        for term in range(terms):
            if keepers[term] >= 0:
                weights[keepers[term]] = max(weights[keepers[term]] + moved * basis[term, point], 0.0)
        weights[point] -= moved
        if exhausted >= 0:
            weights[keepers[exhausted]], keepers[exhausted] = 0.0, point
            _pivot(basis, exhausted, point)
    size = 0
    for row in range(first, end):
        if table[row, WEIGHT] > 0:
            copy_rows(table, row, row + 1, table, first + size)
            size += 1
    return size


@subroutine
def _pivot(basis: Array, term: int, keeper: int) -> None:
    scale = 1 / basis[term, keeper]
    for point in range(basis.shape[1]):
        basis[term, point] *= scale
    for other in range(len(basis)):
        if other != term:
            factor = basis[other, keeper]
            for point in range(basis.shape[1]):
                basis[other, point] -= factor * basis[term, point]
