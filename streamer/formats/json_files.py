"""A file of JSON as tables: a value on each line, or documents such as an API's indented response."""

import re
from collections.abc import Iterator
from itertools import islice

from streamer.errors import ConfigurationError
from streamer.formats.layout import MAX_DOCUMENT_BYTES, MAX_MESSAGE_BYTES, Layout
from streamer.formats.lines import Block, Lookahead
from streamer.formats.messages import JsonParser
from streamer.formats.positions import refuse_shifting_positions
from streamer.formats.table import Table

_NEXT_BRACKET = re.compile(r'(?:[^"{}\[\]]++|"(?:[^"\\\n]++|\\.)*+"?)*+([{}\[\]]|\Z)')
_BEGINNING = re.compile(r"\s*(?:\{|\[\s*(?:[{\]]|$))")
_LINES_TO_JUDGE_BY = 200

Values = tuple[list[bytes], range | list[int], bool]
"""JSON values, the line on which each begins, and whether the last may be half written."""


def begins_as_json(line: str) -> bool:
    return bool(_BEGINNING.match(line))


def json_tables(blocks: Iterator[Block], layout: Layout) -> Iterator[Table]:
    ahead = Lookahead(blocks)
    documents = _holds_documents(ahead)
    parser = JsonParser(layout, MAX_DOCUMENT_BYTES if documents else MAX_MESSAGE_BYTES)
    first = True
    for values, lines, unterminated in (_documents if documents else _lines)(ahead.blocks()):
        if first and values:
            refuse_shifting_positions(values, layout)
            first = False
        table = parser.table(values)
        whole = [reject.origin for reject in table.rejects if reject.element is None]
        table.originals = {lines[position]: values[position] for position in whole}
        table.unterminated = unterminated
        yield table.numbered(lines)


def _holds_documents(ahead: Lookahead) -> bool:
    """Whether the first value goes on past its line, or is too long to be a message.

    A broken first line of JSON lines does not count: the line after it is a whole object.
    """
    lines = (line for _, line in islice(ahead.lines(), _LINES_TO_JUDGE_BY) if line.strip())
    first = next(filter(begins_as_json, lines), None)
    if first is not None and len(first) > MAX_MESSAGE_BYTES:
        return first.lstrip().startswith("[") or len(next(lines, "")) == 0
    if first is None or _is_closed(first):
        return False
    second = next(lines, "{}")
    return first.lstrip().startswith("[") or not (second.startswith("{") and second.rstrip().endswith("}"))


def _is_closed(line: str) -> bool:
    brackets = _NEXT_BRACKET.findall(line)
    return sum(map(brackets.count, "{[")) <= sum(map(brackets.count, "}]"))


def _lines(blocks: Iterator[Block]) -> Iterator[Values]:
    for block in blocks:
        lines = block.text.encode(errors="surrogateescape").split(b"\n")[:-1]
        numbers: range | list[int] = range(block.first_line, block.first_line + len(lines))
        if not all(map(bytes.strip, lines)):
            numbers = [number for number, line in zip(numbers, lines, strict=True) if line.strip()]
            lines = list(filter(bytes.strip, lines))
        yield lines, numbers, block.unterminated


def _documents(blocks: Iterator[Block]) -> Iterator[Values]:
    """Each outermost object, even within an array, so that an array of any length is read as it arrives.

    Anything else between the objects is a value too, which will be rejected.
    """
    depth, begun, begun_size, begun_line = 0, list[str](), 0, 0
    for block in blocks:
        text, values, lines = block.text, [], []
        start, line = 0, block.first_line
        for bracket in _NEXT_BRACKET.finditer(text):
            mark, at = bracket[1], bracket.start(1)
            if depth and mark:
                depth += 1 if mark in "{[" else -1
                if not depth:
                    values.append("".join([*begun, text[start : at + 1]]))
                    lines.append(begun_line)
                    line += text.count("\n", start, at)
                    start, begun, begun_size = at + 1, [], 0
            elif not depth:
                between = text[start:at]
                if stray := between.strip(", \t\n"):
                    values.append(stray)
                    lines.append(line + between.count("\n", 0, between.index(stray)))
                line += between.count("\n")
                depth, begun_line = int(mark == "{"), line
                start = at if depth else at + 1
        if depth:
            begun.append(text[start:])
            if (begun_size := begun_size + len(begun[-1])) > MAX_DOCUMENT_BYTES:
                raise ConfigurationError(
                    f"line {begun_line}: this JSON object is over {MAX_DOCUMENT_BYTES >> 20} MiB long, or is "
                    "never closed; write its records as an array, or one on each line"
                )
        yield _encoded(values), lines, False
    if depth:
        yield _encoded(["".join(begun)]), [begun_line], False


def _encoded(values: list[str]) -> list[bytes]:
    return [value.encode(errors="surrogateescape") for value in values]
