"""Which column of a file holds each field."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from streamer.errors import ConfigurationError
from streamer.formats.cells import show
from streamer.formats.layout import Layout
from streamer.formats.lines import Block, Lookahead

MAX_TITLE_LINES = 200

# A header of one column fits them all, and the first leaves decimal commas whole.
_SEPARATORS = ";,\t| "
_UNIT_ROWS = 2
_UNNAMED = "(unnamed)"
_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,:/ TZ+-]*(?:[eE][-+]?\d+)?\s*")
"""Or a time."""


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    positions: dict[str, int]
    """Of the layout's fields that the file has."""
    line: int = 0

    @cached_property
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
    ahead = Lookahead(blocks)
    if layout.options.columns:
        return _given_header(layout.options.columns, ahead, layout), ahead.blocks()
    best, best_line = Header(",", [], {}), 0
    for number, line in islice(ahead.lines(), MAX_TITLE_LINES + 1):
        header = max(_ways_to_read(line, layout), key=_fit)
        if best.has(layout) and _fit(header)[:2] <= _fit(best)[:2]:
            if line.strip(best.filler) and len(_cells(line, best.separator)) >= best.named_width:
                break
        elif _fit(header) > _fit(best) or header.has(layout):
            best, best_line = header, number
    if not best.has(layout):
        raise lacking(best.names, best.positions, layout)
    return replace(best, positions=match_columns(best.names, layout), line=best_line), ahead.blocks(best_line)


def is_header(line: str, layout: Layout) -> bool:
    return bool(layout.options.columns) or any(each.has(layout) for each in _ways_to_read(line, layout))


def _given_header(names: tuple[str, ...], ahead: Lookahead, layout: Layout) -> Header:
    """The first row that is wide enough gives the separator. Columns at its end may go unnamed."""
    positions = match_columns(list(names), layout)
    if layout.needed.keys() - positions.keys():
        absent = next(name for name in layout.needed if name not in positions)
        raise ConfigurationError(
            f"{layout.section}.columns does not have {absent!r} ({layout.needed[absent]})"
        )
    for _, line in islice(ahead.lines(), MAX_TITLE_LINES + 1):
        widths = {each: len(_cells(line, each)) for each in layout.options.separator or _SEPARATORS}
        # Spaces part the words of a title too, so they must give exactly the number of columns.
        wide = [
            each
            for each, width in widths.items()
            if width == len(names) or (width > len(names) and each != " ")
        ]
        if wide and not line.startswith("#"):
            separator = min(wide, key=lambda each: widths[each] != len(names))
            return Header(separator, [*names, *[_UNNAMED] * (widths[separator] - len(names))], positions)
    raise ConfigurationError(f"{layout.section}.columns names {len(names)} columns, and no row has that many")


def later_headers(block: Block, header: Header, layout: Layout) -> Iterator[tuple[int, Header]]:
    """Each line of the block that begins another table, as where files were joined, with its header.

    Such a line has no number in it. It names the needed fields, or else two columns of the table before.
    """
    sought = "|".join(re.escape(header.names[at].strip().lower()) for at in header.positions.values())
    text, number, counted = block.text.lower(), block.first_line, 0
    lines: list[str] = []
    # The search takes a whole line with each hit, so that no line is judged twice.
    for hit in re.finditer(f'(?:{sought})[ "]*(?:{re.escape(header.separator)}.*)?\n', text):
        number, counted = number + text.count("\n", counted, hit.start()), hit.start()
        lines = lines or block.lines()
        names = _cells(lines[number - block.first_line].removeprefix("#"), header.separator)
        if any(_NUMBER.fullmatch(name) and name not in header.names for name in names):
            continue
        shared = {*map(_loosely, names)} & {*map(_loosely, header.names)} - {""}
        # A row of units may repeat some names from the header just above it.
        similar = len(shared) > 1 and number > header.line + _UNIT_ROWS
        if similar or _first_columns(names, layout.needed).keys() == layout.needed.keys():
            header = Header(header.separator, names, match_columns(names, layout), number)
            yield number, header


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
    if not shown or 3 * sum(bool(_NUMBER.fullmatch(name)) for name in names) >= len(names):
        return ConfigurationError(
            f"{problem}; the file seems to have no header{shown and f', only rows such as {shown}'}; "
            f"name its columns in order in {layout.section}.columns"
        )
    return ConfigurationError(f"{problem}; the file has {shown}")
