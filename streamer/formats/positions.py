"""A feature that is taken by position from a list of named values is wrong whenever the list shifts."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from streamer.errors import ConfigurationError
from streamer.formats.cells import spelled_number
from streamer.formats.layout import MAX_MESSAGE_BYTES, Layout
from streamer.formats.paths import Selection

_SAMPLE = 1000


def refuse_shifting_positions(values: Sequence[bytes | None], layout: Layout) -> None:
    """Raise if these messages show that a path such as `values[1].value` finds different quantities."""
    paths = [
        path for name in layout.quantities if (path := re.fullmatch(r"(.+)\[(\d{1,6})\](\.[^\[]+)", name))
    ]
    messages = []
    for value in values[:_SAMPLE] if paths else ():
        with suppress(ValueError, RecursionError):
            messages.append(msgspec.json.decode(value if value and len(value) <= MAX_MESSAGE_BYTES else b""))
    for path in paths:
        lists = Selection([path[1]]).columns(messages)[path[1]]
        if shift := _shift([each for each in lists if type(each) is list], int(path[2])):
            member, usual, other = shift
            raise ConfigurationError(
                f"{path[0]} is usually the element whose {member} is {usual!r}, but sometimes {other!r}; "
                f'select it by name, as "{path[1]}[{member}={usual}]{path[3]}"'
            )


def _shift(lists: list[list[Any]], index: int) -> tuple[str, str, str] | None:
    """A member that names the elements, its usual value at this index, and one that belongs elsewhere."""
    places = Counter(
        (member, label, position)
        for elements in lists
        for position, element in enumerate(elements)
        if type(element) is dict
        for member, label in element.items()
        if type(label) is str and spelled_number(label[:40], ".") is None
    )
    settled = {place for place, count in places.items() if count > len(lists) / 2}
    for member, usual, _ in sorted(place for place in settled if place[2] == index):
        elsewhere = {label for name, label, at in settled if name == member and label != usual}
        for other in sorted(elsewhere):
            if places[member, other, index]:
                return member, usual, other
    return None
