"""The posterior as a Cholesky factor (Bishop, PRML, section 3.3, in square-root form).

A factor is the upper triangle of [[R, z], [0, r]], packed row by row. RᵀR is the weights' precision
in units of the noise's, R⁻¹z is their mean and r² is the residual sum of squares. A row of zeros is a
direction of which nothing is known, so the flat prior is all zeros.
"""

import math

import numpy as np

from streamer.model.basis import shift
from streamer.model.compiled import Cells, at, helper, subroutine
from streamer.model.layout import Model, packed_size
from streamer.model.results import Floats, Integers

# Anything smaller has no square.
TINY = 1e-150


def unpack(packed: Floats, terms: int) -> Floats:
    """Each packed factor as a square matrix."""
    matrices = np.zeros((len(packed), terms + 1, terms + 1))
    matrices[:, ~np.tri(terms + 1, k=-1, dtype=bool)] = packed
    return matrices


def diagonal(terms: int) -> Integers:
    """Where the pivots of R lie in a packed factor."""
    return np.array([packed_size(terms + 1) - packed_size(terms + 1 - row) for row in range(terms)])


@helper
def line(factor: Cells, terms: int, row: int) -> Cells:
    """One row of a factor, indexed by column from `row` on."""
    return at(factor, row * terms - row * (row - 1) // 2)


@helper
def rotate(upper: Cells, observation: Cells, column: int, terms: int) -> None:
    """Move an observation's entry in `column` into that row of the factor, by a Givens rotation."""
    pivot, entry = upper[column], observation[column]
    if abs(entry) < TINY:
        return
    length = math.sqrt(pivot * pivot + entry * entry)
    cosine, sine = pivot / length, entry / length
    upper[column] = length
    for later in range(column + 1, terms + 1):
        kept, new = upper[later], observation[later]
        upper[later] = cosine * kept + sine * new
        observation[later] = cosine * new - sine * kept


@helper
def substitute(upper: Cells, basis: Cells, column: int, terms: int) -> float:
    """One step of solving Rᵀu = φ in place; returns u[column].

    Over all columns, uᵀu sums to the leverage φᵀ(RᵀR)⁻¹φ, and `basis[terms]` falls by the mean uᵀz.
    """
    solved: float = basis[column] / upper[column]
    for later in range(column + 1, terms + 1):
        basis[later] -= solved * upper[later]
    return solved


@subroutine
def recentre(model: Model, factor: Cells, distance: Cells, target_distance: float, spare: Cells) -> None:
    """Express the same posterior about a centre that has moved by `distance`."""
    terms = model.terms
    for row in range(terms):
        upper = line(factor, terms, row)
        for column in range(terms):
            spare[column] = upper[column] if column >= row else 0.0
        shift(model, distance, spare)
        for column in range(row, terms):
            upper[column] = spare[column]
    factor[terms] -= target_distance * factor[0]
