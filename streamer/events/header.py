"""Which column of a file holds each field."""

import csv
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from streamer.errors import ConfigurationError
from streamer.events.cells import show
from streamer.events.layout import Layout
from streamer.events.lines import Block

MAX_TITLE_LINES = 200

# A header of one column fits them all, and the first leaves decimal commas whole.
_SEPARATORS = (";", ",", "\t", "|", " ")


@dataclass(frozen=True, slots=True)
class Header:
    separator: str
    names: list[str]
    positions: dict[str, int]
    """Of the layout's fields that the file has."""


def split_lines(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.strip(" ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def find_header(blocks: Iterator[Block], layout: Layout) -> tuple[Header, Iterator[Block]]:
    """The first line that names every needed column, and the blocks after it."""
    closest = Header(",", [], {})
    for block in blocks:
        lines = block.text.split("\n", MAX_TITLE_LINES + 1)
        for offset, line in enumerate(lines[:-1]):
            if block.first_line + offset > MAX_TITLE_LINES + 1:
                raise lacking(closest.names, closest.positions, layout)
            header = max(_ways_to_read(line, layout), key=_fit)
            if header.positions.keys() >= layout.needed.keys():
                refuse_repeats(header.names, header.positions)
                rest = Block(block.first_line + offset + 1, "\n".join(lines[offset + 1 :]))
                return header, chain([rest] if rest.text else [], blocks)
            closest = max(closest, header, key=_fit)
    raise lacking(closest.names, closest.positions, layout)


def _ways_to_read(line: str, layout: Layout) -> Iterator[Header]:
    chosen = layout.options.separator
    for separator in (chosen,) if chosen else _SEPARATORS:
        try:
            names = next(split_lines([line.removeprefix("#")], separator), [])
        except csv.Error:
            names = []
        positions = match_columns(names, layout.fields)
        # Words of a title are no header, though one of them may be a column's name.
        if separator != " " or chosen or len(positions) > 1:
            yield Header(separator, names, positions)


def _fit(header: Header) -> tuple[int, int]:
    return len(header.positions), len(header.names)


def _loosely(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def match_columns(names: list[str], fields: Iterable[str]) -> dict[str, int]:
    """An exact name wins. Otherwise case and spacing do not count, unless that column is another field."""
    fields = list(fields)
    exact = [name.strip() for name in names]
    loose = [None if name in fields else _loosely(name) for name in exact]
    positions = {}
    for field in fields:
        if field in exact:
            positions[field] = exact.index(field)
        elif _loosely(field) in loose:
            positions[field] = loose.index(_loosely(field))
    return positions


def refuse_repeats(names: list[str], positions: dict[str, int]) -> None:
    for field, position in positions.items():
        spell = str.strip if names[position].strip() == field else _loosely
        if list(map(spell, names)).count(spell(field)) > 1:
            raise ConfigurationError(f"more than one column is named {field!r}; rename the others")


def lacking(names: list[str], found: Iterable[str], layout: Layout) -> ConfigurationError:
    absent = [f"{name!r} ({setting})" for name, setting in layout.needed.items() if name not in found]
    problem = f"there is no column {', '.join(absent)}"
    if any(character == "\0" or "\udc80" <= character <= "\udcff" for character in "".join(names)):
        return ConfigurationError(
            f"{problem}, and the file is not {layout.options.encoding} text; save it as CSV in UTF-8, "
            f'or set {layout.section}.encoding, as "cp1252" or "utf-16"'
        )
    shown = ", ".join(show(name.strip()) for name in names[:40] if name.strip())
    return ConfigurationError(f"{problem}; the file has {shown or 'no header'}")
