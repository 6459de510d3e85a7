"""Dotted paths into JSON, followed through many messages at once."""

import re
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import iadd
from typing import Any

import msgspec
from msgspec.structs import astuple

SCALAR: Any = str | int | float | bool | None

Member = str | int
"""A name in an object, or a position in an array."""


def _first_steps(path: str) -> list[tuple[Member, str]]:
    """Each way to begin a path, as a member and the rest of the path. The exact name comes first."""
    steps: list[tuple[Member, str]] = [(path, "")]
    if index := re.fullmatch(r"\[(\d{1,6})\]\.?(.*)", path):
        return [*steps, (int(index[1]), index[2])]
    for pattern in (r"([^.]+)\.(.+)", r"(.+?)(\[\d{1,6}\].*)"):
        if step := re.fullmatch(pattern, path):
            steps.append((step[1], step[2]))
    return steps


class Selection:
    """Some paths below a JSON value.

    `type` lets msgspec build only the members on those paths and skip the rest. It admits every JSON
    value, so that a message of another shape yields absent cells instead of an error.
    """

    def __init__(self, paths: Iterable[str], types: Mapping[str, Any] | None = None) -> None:
        types = types or {}
        self._steps = {path: _first_steps(path) for path in paths}
        rests: dict[Member, dict[str, str]] = {}
        for path, steps in self._steps.items():
            for member, rest in steps:
                rests.setdefault(member, {})[rest] = path
        self._names = [member for member in rests if isinstance(member, str)]
        self._indexes = [member for member in rests if isinstance(member, int)]
        self._below: dict[Member, Selection] = {}
        member_types = {}
        for member, paths_by_rest in rests.items():
            inner = {rest: path for rest, path in paths_by_rest.items() if rest}
            if inner:
                inner_types = {rest: types[path] for rest, path in inner.items() if path in types}
                self._below[member] = Selection(inner, inner_types)
            if "" in paths_by_rest:
                member_types[member] = Any if inner else types.get(paths_by_rest[""], Any)
            else:
                member_types[member] = self._below[member].type
        # A Struct cannot have a field whose name needs an escape in JSON; such objects are kept whole.
        nameable = not any(re.search(r'["\\\x00-\x1f]', name) for name in self._names)
        self._struct: Any = msgspec.defstruct(
            "Members",
            [(f"member{position}", member_types[name], None) for position, name in enumerate(self._names)],
            rename={f"member{position}": name for position, name in enumerate(self._names) if nameable},
            gc=False,
        )
        self.object_type: Any = self._struct if nameable else dict
        self.type: Any = self.object_type | list | SCALAR

    def columns(self, values: list[Any]) -> dict[str, list[Any]]:
        """For each path, what it leads to in each value, or None."""
        if (columns := self.columns_of_objects(values)) is not None:
            return columns
        if self._indexes and not any(map(is_object, values)):
            return self._columns(values, [None] * (len(values) * len(self._names)))
        return self._columns(values, reduce(iadd, map(self._named_members, values), []))

    def columns_of_objects(self, values: list[Any]) -> dict[str, list[Any]] | None:
        """The same if all values are of `object_type`, which is then quicker than looking first."""
        try:
            flat: list[Any] = reduce(iadd, map(astuple, values), [])
        except TypeError:
            return None
        return self._columns(values, flat)

    def _columns(self, values: list[Any], flat: list[Any]) -> dict[str, list[Any]]:
        """`flat` has the named members of each value in turn."""
        members: dict[Member, list[Any]] = {
            name: flat[position :: len(self._names)] for position, name in enumerate(self._names)
        }
        for index in self._indexes:
            members[index] = [
                value[index] if type(value) is list and len(value) > index else None for value in values
            ]
        below = {
            member: selection.columns(members[member])
            for member, selection in self._below.items()
            if not _all_absent(members[member])
        }
        columns = {}
        for path, steps in self._steps.items():
            column = members[path]
            for member, rest in steps[1:]:
                if not rest or member in below:
                    column = either(column, below[member][rest] if rest else members[member])
            columns[path] = column
        return columns

    def _named_members(self, value: Any) -> Iterable[Any]:
        if type(value) is self._struct:
            return astuple(value)
        return map(value.get, self._names) if type(value) is dict else [None] * len(self._names)


def is_object(value: object) -> bool:
    return isinstance(value, (msgspec.Struct, dict))


def either(first: list[Any], second: list[Any]) -> list[Any]:
    """The first column's cells, and the second's where those are absent."""
    if _all_absent(first):
        return second
    if _all_absent(second):
        return first
    return [other if cell is None else cell for cell, other in zip(first, second, strict=True)]


def _all_absent(cells: list[Any]) -> bool:
    return not cells or (cells[0] is None and cells.count(None) == len(cells))
