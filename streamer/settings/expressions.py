"""The grammar of `input.derived`: arithmetic on fields, such as `rh**2 / (100 - rh)`.

Python's parser finds the structure, and only the forms listed here are accepted. Nothing is run as code.
"""

import ast
import math
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache, reduce
from typing import NamedTuple

MAX_LENGTH = 2000
MAX_DEPTH = 100

_ONE_ARGUMENT = "abs sqrt exp log log10 log2 sin cos tan asin acos atan tanh floor ceil round sign missing"
_ARGUMENT_COUNTS = dict.fromkeys(_ONE_ARGUMENT.split(), 1) | {"pow": 2, "atan2": 2, "clip": 3, "where": 3}
_PAIRWISE = ("min", "max", "hypot", "coalesce")
"""These take two or more arguments."""
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "pow",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.USub: "negative",
    ast.UAdd: "positive",
}
_QUOTED_NAME = re.compile(r"`([^`]+)`")


class Call(NamedTuple):
    """An operator or a function, applied to its arguments."""

    function: str
    arguments: tuple["Expression", ...]


Expression = float | str | Call
"""A number, the name of a field, or a call."""


@lru_cache(maxsize=256)
def parse_expression(text: str) -> Expression:
    """Raises ValueError, with the reason, for anything outside the grammar."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than {MAX_LENGTH:,} characters")
    if re.search("[\"'#]", _QUOTED_NAME.sub("", text)):
        raise ValueError("it cannot hold text or comments; write an unusual name in backticks, as `pm2.5`")
    # A name in backticks goes through the parser as a string.
    source = _QUOTED_NAME.sub(lambda name: f"({name[1]!r})", text).replace("\n", " ").strip()
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(
            "it is not a formula such as (a + b) / 2; write an unusual name in backticks, as `pm2.5`"
        ) from None
    return _vetted(tree.body, MAX_DEPTH)


def fields_of(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, Call):
        for argument in expression.arguments:
            yield from fields_of(argument)


def _vetted(node: ast.expr, depth: int) -> Expression:
    if not depth:
        raise ValueError(f"it nests more than {MAX_DEPTH} levels deep")

    def call(function: str, *arguments: ast.expr) -> Expression:
        return Call(function, tuple(_vetted(argument, depth - 1) for argument in arguments))

    def pairwise(function: str, arguments: list[Expression]) -> Expression:
        if len(arguments) > depth:
            raise ValueError(f"it nests more than {MAX_DEPTH} levels deep")
        return reduce(lambda left, right: Call(function, (left, right)), arguments)

    def each(nodes: list[ast.expr]) -> list[Expression]:
        return [_vetted(each, max(depth - len(nodes), 0)) for each in nodes]

    match node:
        case ast.Constant(value=int() | float() as number) if abs(number) <= 1e308:
            return float(number)
        case ast.Name(id="pi"):
            return math.pi
        case ast.Name() | ast.Attribute() | ast.Subscript() | ast.Constant(value=str()):
            return _path(node, depth)
        case ast.BinOp(op=ast.BitXor()):
            raise ValueError("write a power as a**2, not a^2")
        case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
            return call(_OPERATORS[type(operator)], left, right)
        case ast.UnaryOp(op=operator, operand=operand) if type(operator) in _OPERATORS:
            return call(_OPERATORS[type(operator)], operand)
        case ast.BoolOp(op=operator, values=values):
            return pairwise(_OPERATORS[type(operator)], each(values))
        case ast.Compare(left=left, ops=tests, comparators=rights) if {*map(type, tests)} <= {*_OPERATORS}:
            sides = [left, *rights]
            if not all(isinstance(side, float | str) for side in each(sides[1:-1])):
                raise ValueError("only a field or a number can stand between two comparisons; use `and`")
            return pairwise(
                "and", [call(_OPERATORS[type(t)], *sides[i : i + 2]) for i, t in enumerate(tests)]
            )
        case ast.IfExp(test=test, body=chosen, orelse=otherwise):
            return call("where", test, chosen, otherwise)
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in _PAIRWISE:
            if len(arguments) < 2:
                raise ValueError(f"{name} takes two or more arguments")
            return pairwise(name, each(arguments))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            if name not in _ARGUMENT_COUNTS:
                known = ", ".join(sorted([*_ARGUMENT_COUNTS, *_PAIRWISE]))
                raise ValueError(f"there is no function {name}; the functions are {known}")
            if len(arguments) != _ARGUMENT_COUNTS[name]:
                raise ValueError(f"{name} takes {_ARGUMENT_COUNTS[name]} argument(s)")
            return call(name, *arguments)
    raise ValueError(
        "it may hold only numbers, fields, arithmetic, comparisons, `if` and the listed functions"
    )


def _path(node: ast.expr, depth: int) -> str:
    """A field such as `fields.temp` or `x[0]`."""
    match node:
        case ast.Name(id=name) | ast.Constant(value=str() as name):
            return name
        case ast.Attribute(value=owner, attr=name) if depth:
            return f"{_path(owner, depth - 1)}.{name}"
        case ast.Subscript(value=owner, slice=ast.Constant(value=int() as index)) if depth:
            return f"{_path(owner, depth - 1)}[{index}]"
    raise ValueError("a field is written as temp, fields.temp or x[0], or else in backticks")
