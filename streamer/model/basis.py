"""The basis vector φ(x), taken about a centre so that a large offset in x costs no digits."""

import numpy as np

from streamer.model.compiled import Cells, helper, subroutine
from streamer.model.layout import Shape
from streamer.model.results import Floats


@subroutine
def expand(shape: Shape, x: Cells, centre: Cells, basis: Cells) -> None:
    """Write φ(x - centre) into `basis`, in the order of `ModelSpec.terms`."""
    first, count = shape.intercept, shape.features
    basis[0] = 1.0
    for feature in range(count):
        basis[first + feature] = x[feature] - centre[feature]
    term = first + count
    for _ in range(1, shape.degree):
        for feature in range(count):
            basis[term] = basis[term - count] * basis[first + feature]
            term += 1
    if shape.interactions:
        for left in range(count):
            for right in range(left + 1, count):
                basis[term] = basis[first + left] * basis[first + right]
                term += 1


@subroutine
def shift(shape: Shape, distance: Cells, basis: Cells) -> None:
    """Turn φ(x) into φ(x - distance). This is linear, so it also moves any sum of basis vectors."""
    count = shape.features
    term = 1 + count * shape.degree
    if shape.interactions:
        for left in range(count):
            for right in range(left + 1, count):
                moved = basis[1 + left] - distance[left] * basis[0]
                basis[term] -= distance[left] * basis[1 + right] + distance[right] * moved
                term += 1
    for feature in range(count):
        for lowest in range(shape.degree):
            for power in range(shape.degree - 1, lowest - 1, -1):
                term = 1 + power * count + feature
                basis[term] -= distance[feature] * basis[term - count if power else 0]


@helper
def widen_ranges(shape: Shape, row: Cells, x: Cells) -> None:
    """Stretch the key's lows and highs to hold x."""
    for feature in range(shape.features):
        row[shape.lows + feature] = min(row[shape.lows + feature], x[feature])
        row[shape.highs + feature] = max(row[shape.highs + feature], x[feature])


def uncentring(shape: Shape, centres: Floats) -> Floats:
    """For each centre, the matrix that takes weights of the centred basis to weights of the user's."""
    matrices = np.tile(np.eye(shape.terms)[..., None], len(centres))
    if shape.intercept:
        shift.py_func(shape, centres.T, matrices)  # type: ignore[attr-defined]
    return np.ascontiguousarray(matrices.T)
