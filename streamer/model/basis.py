"""The basis vector φ(x), taken about a centre so that a large offset in x costs no digits."""

from typing import NamedTuple

import numpy as np

from streamer.model.compiled import Cells, at, helper, subroutine
from streamer.model.layout import Key, Model
from streamer.model.results import Floats


class Period(NamedTuple):
    """The readings that one observation is made of: usually one. Of several, each ends with its weight."""

    readings: Cells
    size: int


class Reference(NamedTuple):
    """What an event says of y."""

    y: float
    kind: int
    variance: float
    """Of the reference itself; zero unless it is given."""


@helper
def expand(model: Model, x: Cells, centre: Cells, basis: Cells) -> None:
    """Write φ(x - centre) into `basis`, in the order of `ModelSpec.terms`."""
    first, count = model.intercept, model.features
    basis[0] = 1.0
    for feature in range(count):
        basis[first + feature] = x[feature] - centre[feature]
    term = first + count
    for _ in range(1, model.degree):
        for feature in range(count):
            basis[term] = basis[term - count] * basis[first + feature]
            term += 1
    if model.interactions:
        for left in range(count):
            for right in range(left + 1, count):
                basis[term] = basis[first + left] * basis[first + right]
                term += 1


@subroutine
def shift(model: Model, distance: Cells, basis: Cells) -> None:
    """Turn φ(x) into φ(x - distance). This is linear, so it also moves any sum of basis vectors."""
    count = model.features
    term = 1 + count * model.degree
    if model.interactions:
        for left in range(count):
            for right in range(left + 1, count):
                moved = basis[1 + left] - distance[left] * basis[0]
                basis[term] -= distance[left] * basis[1 + right] + distance[right] * moved
                term += 1
    for feature in range(count):
        for lowest in range(model.degree):
            for power in range(model.degree - 1, lowest - 1, -1):
                term = 1 + power * count + feature
                basis[term] -= distance[feature] * basis[term - count if power else 0]


@subroutine
def mean_basis(model: Model, period: Period, centre: Cells, basis: Cells, spare: Cells) -> None:
    """Write the weighted mean of φ(x - centre) over the readings of a period."""
    expand(model, period.readings, centre, basis)
    total = period.readings[model.features] if period.size > 1 else 1.0
    for reading in range(1, period.size):
        x = at(period.readings, reading * (model.features + 1))
        expand(model, x, centre, spare)
        total += x[model.features]
        for term in range(model.terms):
            basis[term] += (spare[term] - basis[term]) * x[model.features] / total


@helper
def widen_ranges(model: Model, key: Key, x: Cells) -> None:
    """Stretch the key's lows and highs to hold x."""
    for feature in range(model.features):
        key.lows[feature] = min(key.lows[feature], x[feature])
        key.highs[feature] = max(key.highs[feature], x[feature])


def uncentring(model: Model, centres: Floats) -> Floats:
    """For each centre, the matrix that takes weights of the centred basis to weights of the user's."""
    matrices = np.tile(np.eye(model.terms)[..., None], len(centres))
    if model.intercept:
        shift.py_func(model, centres.T, matrices)  # type: ignore[attr-defined]
    return np.ascontiguousarray(matrices.T)
