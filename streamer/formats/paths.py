"""Dotted paths into JSON, followed through many messages at once."""

import re
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple

SCALAR: Any = str | int | float | bool | None


class Having(NamedTuple):
    """In `values[type=SDS_P2]`: the first element of an array that has this member with this value."""

    member: str
    value: str

    def find(self, elements: Any) -> Any:
        for element in elements if type(elements) is list else ():
            found = element.get(self.member) if type(element) is dict else None
            if found == self.value or (isinstance(found, int | float) and str(found).lower() == self.value):
                return element
        return None


Member = str | int | Having
"""A name in an object, or an element of an array."""

_SELECTOR = r"\[(?:\d{1,6}|[^\[\]=]+=[^\[\]]*)\]"


def _first_steps(path: str) -> list[tuple[Member, str]]:
    """Each way to begin a path, as a member and the rest of the path. The exact name comes first."""
    steps: list[tuple[Member, str]] = [(path, "")]
    if element := re.fullmatch(rf"({_SELECTOR})\.?(.*)", path):
        name, equals, value = element[1][1:-1].partition("=")
        member = Having(name.strip(), value.removeprefix("=").strip().strip("\"'")) if equals else int(name)
        return [*steps, (member, element[2])]
    for pattern in (r"([^.]+)\.(.+)", rf"(.+?)({_SELECTOR}.*)"):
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
        self._indexes = [member for member in rests if not isinstance(member, str)]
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
            if isinstance(index, Having):
                members[index] = list(map(index.find, values))
            else:
                members[index] = [
                    each[index] if type(each) is list and len(each) > index else None for each in values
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
