"""The fields of `output.keep`, as they will be published."""

import math
import re
from typing import Any

import msgspec
import numpy as np

from streamer.formats.cells import (
    ABSENT_WORDS,
    Cells,
    exact_numbers,
    is_absent,
    longest,
    plain_texts,
    spelled_number,
)
from streamer.formats.columns import Floats, as_list
from streamer.formats.layout import MAX_CELL_LENGTH
from streamer.formats.table import Verdicts

_TOO_LONG = object()
_IDENTIFIER = re.compile(r"^(?:\+|-?0\d|-?\d{16,}$|\d+[eE]\d+$)", re.MULTILINE)
"""Such as 007, +4412345 or 12e4: it spells a number, and a number would not give the text back."""
_MORE_THAN_TEXT = re.compile(
    rf"^(?:[-+\d.,' eE]*|{'|'.join(map(re.escape, ABSENT_WORDS))}|\s.*|.*\s)$", re.MULTILINE | re.IGNORECASE
)
"""A line that may be a number, stand for no value, or need trimming."""


def kept_column(verdicts: Verdicts, name: str, decimal: str | None) -> Floats | list[Any]:
    """Numbers as an array if there is nothing else, and otherwise JSON values. Rejects what is too long."""
    cells: Cells = verdicts.table.columns[name]
    if isinstance(cells, np.ndarray):
        return np.where(np.isfinite(cells), cells, np.nan)
    cells = as_list(cells)
    if (numbers := exact_numbers(cells)) is not None:
        return numbers
    if _is_short_ascii(cells):
        if not verdicts.table.untyped or not _MORE_THAN_TEXT.search("\n".join(cells)):
            return cells
        numbers = plain_texts(cells, decimal or ".")
        if numbers is not None and not np.isinf(numbers).any() and not _IDENTIFIER.search("\n".join(cells)):
            return numbers
    # Values repeat, and the records of one message may all share one large object.
    identities = [cell if type(cell) is str else id(cell) for cell in cells]
    distinct = dict(zip(identities, cells, strict=True))
    for identity, cell in distinct.items():
        distinct[identity] = _value(_typed(cell, decimal) if verdicts.table.untyped else cell)
    values = list(map(distinct.__getitem__, identities))
    if any(value is _TOO_LONG for value in distinct.values()):
        for row in [row for row, value in enumerate(values) if value is _TOO_LONG]:
            values[row] = None
            verdicts.reject(row, "too_large", f"{name} (output.keep) is over {MAX_CELL_LENGTH:,} bytes long")
    numbers = exact_numbers(values)
    return values if numbers is None else numbers


def _is_short_ascii(cells: list[Any]) -> bool:
    return set(map(type, cells)) == {str} and longest(cells) <= MAX_CELL_LENGTH and "".join(cells).isascii()


def _typed(cell: str | None, decimal: str | None) -> str | float | None:
    """A cell of CSV as the value that it spells."""
    text = (cell or "").strip()
    if is_absent(text):
        return None
    number = None if _IDENTIFIER.match(text) else spelled_number(text[: MAX_CELL_LENGTH + 1], decimal or ".")
    return text if number is None or (not decimal and "," in text) or not math.isfinite(number) else number


def _value(cell: Any) -> Any:
    """The cell as a value that JSON and MessagePack can both hold."""
    if isinstance(cell, str):
        text = cell[: MAX_CELL_LENGTH + 1].encode(errors="replace")
        return text.decode() if len(text) <= MAX_CELL_LENGTH else _TOO_LONG
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    if isinstance(cell, int):
        return cell if -(2**63) <= cell < 2**64 else _value(str(cell))
    if len(msgspec.json.encode(cell)) > MAX_CELL_LENGTH:
        return _TOO_LONG
    if isinstance(cell, list):
        return list(map(_value, cell))
    if isinstance(cell, dict):
        return {name: _value(member) for name, member in cell.items()}
    return msgspec.to_builtins(cell)
