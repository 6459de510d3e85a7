"""Which column of a file holds each field."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

from streamer.errors import ConfigurationError
from streamer.formats.cells import show
from streamer.formats.layout import Layout
from streamer.formats.lines import Block

MAX_TITLE_LINES = 200

# A header of one column fits them all, and the first leaves decimal commas whole.
_SEPARATORS = ";,\t| "


@dataclass(frozen=True, slots=True)
class Header:
    separator: str
    names: list[str]
    positions: dict[str, int]
    """Of the layout's fields that the file has."""

    @property
    def named_width(self) -> int:
        """A row may leave out columns at the end that have no name."""
        return max(position + 1 for position, name in enumerate(self.names) if name.strip())

    @property
    def filler(self) -> str:
        """A line of only these is blank."""
        return f'{self.separator} \t"'

    def has(self, layout: Layout) -> bool:
        return self.positions.keys() >= layout.needed.keys()


def split_lines(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.strip(" ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def find_header(blocks: Iterator[Block], layout: Layout) -> tuple[Header, Iterator[Block]]:
    """The line that names the most fields before the rows begin, and the blocks after it.

    A title may mention a column too, so the search goes on until a line is as wide as the best so far.
    """
    best, best_line = Header(",", [], {}), 0
    seen: list[Block] = []
    for number, line in islice(_numbered_lines(blocks, seen), MAX_TITLE_LINES + 1):
        header = max(_ways_to_read(line, layout), key=_fit)
        if best.has(layout) and _fit(header)[:2] <= _fit(best)[:2]:
            if line.strip(best.filler) and len(_cells(line, best.separator)) >= best.named_width:
                break
        elif _fit(header) > _fit(best) or header.has(layout):
            best, best_line = header, number
    if not best.has(layout):
        raise lacking(best.names, best.positions, layout)
    best = replace(best, positions=match_columns(best.names, layout))
    rest = (block.after(best_line) for block in seen)
    return best, chain([block for block in rest if block.text], blocks)


def _numbered_lines(blocks: Iterator[Block], seen: list[Block]) -> Iterator[tuple[int, str]]:
    for block in blocks:
        seen.append(block)
        yield from enumerate(block.lines(), block.first_line)


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(split_lines([line], separator), [])
    except csv.Error:
        return []


def _ways_to_read(line: str, layout: Layout) -> Iterator[Header]:
    for separator in layout.options.separator or _SEPARATORS:
        names = _cells(line.removeprefix("#"), separator)
        header = Header(separator, names, _first_columns(names, layout.fields))
        # Words of a sentence are no header, though one of them may be a column's name.
        if separator != " " or layout.options.separator or len(header.positions) > 1:
            yield header


def _fit(header: Header) -> tuple[int, bool, int]:
    return len(header.positions), header.separator != " ", len(header.names)


def _loosely(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def match_columns(names: list[str], layout: Layout) -> dict[str, int]:
    """The position of each field that is a column. A name that several columns have must be settled.

    Reference files often put a status and a unit after each quantity. Where the file ends that way too, a
    repeated name means the first such column after the target's.
    """
    candidates = _candidates(names, layout.fields)
    positions = {field: found[0] for field, found in candidates.items()}
    truths = [candidates[each.truth] for each in layout.targets if each.truth in candidates]
    named = [_loosely(name) for name in names if name.strip()]
    for field, found in candidates.items():
        if len(found) > 1:
            describes_target = field in layout.labels and len(truths) == len(truths[0] if truths else ()) == 1
            after = [at for at in found if at > truths[0][0]] if describes_target else []
            if not after or named.count(named[-1]) == 1:
                raise ConfigurationError(
                    f"more than one column is named {field!r}; "
                    f'write "{field}#1" for the first of them, "{field}#2" for the second'
                )
            positions[field] = after[0]
    return positions


def _first_columns(names: list[str], fields: Iterable[str]) -> dict[str, int]:
    return {field: found[0] for field, found in _candidates(names, fields).items()}


def _candidates(names: list[str], fields: Iterable[str]) -> dict[str, list[int]]:
    """An exact name wins. Otherwise case and spacing do not count, unless that column is another field."""
    fields = list(fields)
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(map(str.strip, names)):
        exact.setdefault(name, []).append(position)
        if name not in fields:
            loose.setdefault(_loosely(name), []).append(position)

    def named(field: str) -> list[int]:
        found = exact.get(field) or loose.get(_loosely(field), [])
        if not found and (numbered := re.fullmatch(r"(.+)#([1-9]\d{0,3})", field)):
            return named(numbered[1])[int(numbered[2]) - 1 :][:1]
        return found

    return {field: found for field in fields if (found := named(field))}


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
