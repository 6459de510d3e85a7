"""The formulas of `input.derived`, on whole columns. NaN stands for a missing or undefined value."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from streamer.formats.columns import Floats
from streamer.settings.expressions import Call, Expression

_STRICT: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.mod,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "not": np.logical_not,
    "min": np.minimum,
    "max": np.maximum,
    "round": np.rint,
    **{name: getattr(np, name) for name in ("negative", "positive", "abs", "sign", "floor", "ceil", "clip")},
    **{name: getattr(np, name) for name in ("pow", "sqrt", "hypot", "exp", "log", "log10", "log2")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "tanh")},
}
"""A missing argument makes the result of these missing."""


def _where(test: Floats, chosen: Floats, otherwise: Floats) -> Floats:
    return np.where(np.isnan(test), np.nan, np.where(test != 0, chosen, otherwise))


def _and(left: Floats, right: Floats) -> Floats:
    return np.where((left == 0) | (right == 0), 0.0, np.abs(np.sign(left) * np.sign(right)))


def _or(left: Floats, right: Floats) -> Floats:
    return np.where((np.abs(left) > 0) | (np.abs(right) > 0), 1.0, np.abs(left + right))


_LENIENT: dict[str, Callable[..., Any]] = {
    "where": _where,
    "and": _and,
    "or": _or,
    "missing": lambda values: np.isnan(values).astype(np.float64),
    "coalesce": lambda first, second: np.where(np.isnan(first), second, first),
}
"""These have a result wherever the arguments that are present decide it, as in SQL."""


def evaluate(formula: Expression, field: Callable[[str], Floats], count: int) -> Floats:
    """The formula's value in each of `count` records. `field` gives a field's column."""

    def value(expression: Expression) -> Any:
        if not isinstance(expression, Call):
            result = field(expression) if isinstance(expression, str) else np.float64(expression)
            return np.where(np.isfinite(result), result, np.nan)
        arguments = [value(argument) for argument in expression.arguments]
        if expression.function in _LENIENT:
            return _LENIENT[expression.function](*arguments)
        result = _STRICT[expression.function](*arguments)
        undefined = reduce(np.logical_or, map(np.isnan, arguments), np.isinf(result))
        return np.where(undefined, np.nan, result)

    with np.errstate(all="ignore"):
        return np.broadcast_to(value(formula), count).copy()
