"""The terms of the fleet's curve: the model's own in standard units, and a few bends that level off."""

from typing import NamedTuple

import numpy as np

from streamer.model.compiled import Cells, helper, kernel
from streamer.model.results import Floats
from streamer.model.spec import ModelSpec


class Basis(NamedTuple):
    intercept: bool
    degree: int
    interactions: bool
    main: int
    """The feature that says most about y."""
    centre: Floats
    scale: Floats
    low: Floats
    """With `high`, how far each feature is followed. Beyond that the curve is level."""
    high: Floats


def user_basis(spec: ModelSpec) -> Basis:
    """A basis whose first terms are exactly the model's."""
    ones = np.ones(len(spec.features))
    return Basis(
        spec.intercept, spec.degree, spec.interactions, 0, 0 * ones, ones, -np.inf * ones, np.inf * ones
    )


@helper
def expand(basis: Basis, x: Cells, terms: Cells) -> None:
    """Write the model's terms in the order of `ModelSpec.terms`, and then a bend for each feature."""
    features, first = len(basis.centre), int(basis.intercept)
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
    for row in range(len(x)):
        expand(basis, x[row], terms[row])


def terms_at(basis: Basis, x: Floats) -> Floats:
    """The fleet's terms at each row of x."""
    features = x.shape[1]
    pairs = basis.interactions * features * (features - 1) // 2
    terms = np.empty((len(x), basis.intercept + features * basis.degree + pairs + features))
    _expand_rows(basis, x, terms)
    return terms
