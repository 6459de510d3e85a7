"""The terms of the fleet's curve: the model's own in standard units, and a few bends that level off."""

from typing import NamedTuple

import numpy as np

from streamer.model.compiled import Cells, at, helper, kernel
from streamer.model.results import Floats
from streamer.model.spec import ModelSpec


class Basis(NamedTuple):
    intercept: bool
    degree: int
    interactions: bool
    features: int
    size: int
    """The number of terms, with the bends."""
    main: int
    """The feature that says most about y."""
    centre: Floats
    scale: Floats
    low: Floats
    """With `high`, how far each feature is followed. Beyond that the curve is level."""
    high: Floats


def user_basis(spec: ModelSpec) -> Basis:
    """A basis whose first terms are exactly the model's."""
    features, ones = len(spec.features), np.ones(len(spec.features))
    shape = (
        bool(spec.intercept),
        int(spec.degree),
        bool(spec.interactions),
        features,
        len(spec.terms) + features,
    )
    return Basis(*shape, main=0, centre=0 * ones, scale=ones, low=-np.inf * ones, high=np.inf * ones)


@helper
def by_address(basis: Basis) -> Basis:
    """The same with addresses for arrays, whose references Numba would count at every call."""
    return Basis(
        basis.intercept, basis.degree, basis.interactions, basis.features, basis.size, basis.main,
        at(basis.centre, 0), at(basis.scale, 0), at(basis.low, 0), at(basis.high, 0),
    )  # fmt: skip


@helper
def expand(basis: Basis, x: Cells, terms: Cells) -> None:
    """Write the model's terms in the order of `ModelSpec.terms`, and then a bend for each feature."""
    features, first = basis.features, int(basis.intercept)
    terms[0] = 1.0
    for feature in range(features):
        held = min(max(x[feature], basis.low[feature]), basis.high[feature])
        terms[first + feature] = (held - basis.centre[feature]) / basis.scale[feature]
    term = first + features
    for _ in range(features * (basis.degree - 1)):
        terms[term] = terms[term - features] * terms[first + (term - first) % features]
        term += 1
    for left in range(features * basis.interactions):
        for right in range(left + 1, features):
            terms[term] = terms[first + left] * terms[first + right]
            term += 1
    main = terms[first + basis.main]
    for feature in range(features):
        other = terms[first + feature]
        terms[term + feature] = main * other / np.sqrt((1 + main * main / 16) * (1 + other * other / 4))


@kernel
def _expand_rows(basis: Basis, x: Floats, terms: Floats) -> None:
    addresses = by_address(basis)
    for row in range(len(x)):
        expand(addresses, at(x, row * basis.features), at(terms, row * basis.size))


def terms_at(basis: Basis, x: Floats) -> Floats:
    """The fleet's terms at each row of x."""
    terms = np.empty((len(x), basis.size))
    _expand_rows(basis, np.ascontiguousarray(x), terms)
    return terms
