"""One field of many records, as numbers or as names. A cell is a JSON value or the text of a CSV field."""

import math
import re
import reprlib
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.events.columns import MAX_KEY_BYTES
from streamer.events.layout import MAX_CELL_LENGTH

Floats = NDArray[np.float64]
Cells = list[Any] | Floats
"""None is an absent cell. A reader that has parsed numbers gives an array, with NaN for absent."""

ABSENT_WORDS = ("", "NA", "N/A", "#N/A", "NaN", "null", "None", "-")
_ABSENT = frozenset(word.lower() for word in ABSENT_WORDS)
_NUMBERS = list[float | None]

_PLAIN = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,' \xa0\u202f\u2019])\d{3}(?:\1\d{3})*(?:\.\d*)?", re.ASCII)
_SWAP_MARKS = str.maketrans(".,", ",.")


class Unusable(ValueError):
    """Why a cell cannot be read, in words that follow "<field> is <cell>, which "."""


def show(cell: object) -> str:
    """A cell for an error message, short whatever its size."""
    if isinstance(cell, str):
        return repr(cell if len(cell) <= 60 else cell[:57] + "...")
    if isinstance(cell, list | dict | msgspec.Struct):
        return "a list" if isinstance(cell, list) else "an object"
    return reprlib.repr(float(cell) if isinstance(cell, float) else cell)


def trimmed(text: str) -> str:
    if len(text) > MAX_CELL_LENGTH:
        raise Unusable(f"is longer than {MAX_CELL_LENGTH} characters")
    return text.strip()


def is_absent(text: str) -> bool:
    return text.lower() in _ABSENT


def spelled_number(text: str, decimal: str) -> float | None:
    """The number that `text` spells with this decimal mark and any thousands marks, if it spells one."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if decimal == ",":
        text = text.translate(_SWAP_MARKS)
    if _PLAIN.fullmatch(text):
        return float(text)
    if grouped := _GROUPED.fullmatch(text):
        return float(text.replace(grouped[1], ""))
    return None


def floats_if_plain(cells: Cells) -> Floats | None:
    """The cells as an array if each is a number or absent, as they nearly always are."""
    if isinstance(cells, np.ndarray):
        return cells
    try:
        return np.fromiter(msgspec.convert(cells, _NUMBERS), np.float64, len(cells))
    except (msgspec.ValidationError, UnicodeError):
        return None


def read_each(read: Callable[[Any], float], cells: list[Any]) -> Floats:
    """Floats stand as they are, and the rest go through `read`. An unusable cell gives infinity."""
    known: dict[str, float] = {}

    def attempt(cell: object) -> float:
        if type(cell) is str and cell in known:
            return known[cell]
        try:
            value = read(cell)
        except Unusable:
            value = math.inf
        if type(cell) is str:
            known[cell] = value
        return value

    values = [cell if type(cell) is float else attempt(cell) for cell in cells]
    return np.fromiter(values, np.float64, len(values))


class NumberReader:
    def __init__(self, section: str, decimal: str | None, missing: tuple[float | str, ...] = ()) -> None:
        self._section = section
        self._decimal = decimal
        self._missing_words = {code.strip() for code in missing if isinstance(code, str)}
        codes = (spelled_number(code, decimal or ".") if isinstance(code, str) else code for code in missing)
        self.missing_codes = [code for code in codes if code is not None]

    def column(self, cells: Cells) -> Floats:
        """NaN where a cell is absent, and infinity where `cell` refuses it."""
        values = floats_if_plain(cells)
        return read_each(self.cell, list(cells)) if values is None else values

    def cell(self, cell: object) -> float:
        if cell is None:
            return math.nan
        if type(cell) is int or isinstance(cell, float):
            try:
                return float(cell)
            except OverflowError:
                return math.inf
        if isinstance(cell, list):
            raise Unusable(f'is not a number; to take a list, write {self._section}.features as ["x[0:3]"]')
        if not isinstance(cell, str):
            raise Unusable("is not a number")
        text = trimmed(cell)
        if is_absent(text) or text in self._missing_words:
            return math.nan
        # Until the decimal mark is known, "1,234" may be about one or about a thousand.
        if self._decimal or "," not in text:
            value = spelled_number(text, self._decimal or ".")
            if value is not None:
                return value
        if any(spelled_number(text, mark) is not None for mark in ".,"):
            marks = f'does not have the decimal mark "{self._decimal}"' if self._decimal else "has a comma"
            raise Unusable(f'{marks}; set {self._section}.decimal to "," or "."')
        raise Unusable("is not a number")


def name_of(cell: object) -> str:
    """A key, site or label as text, with "" for absent. The number 17 and the text "17" are one name."""
    if cell is None:
        return ""
    if isinstance(cell, str):
        name = trimmed(cell)
    elif isinstance(cell, bool):
        name = str(cell).lower()
    elif isinstance(cell, int):
        name = str(cell) if cell.bit_length() < 4 * MAX_KEY_BYTES else "9" * (MAX_KEY_BYTES + 1)
    elif isinstance(cell, float) and math.isfinite(cell):
        name = repr(cell).removesuffix(".0")
    else:
        raise Unusable("is neither text nor a number")
    return checked_name(name)


def checked_name(name: str) -> str:
    try:
        size = len(name.encode())
    except UnicodeEncodeError:
        raise Unusable("is not UTF-8 text") from None
    if size > MAX_KEY_BYTES:
        raise Unusable(f"is longer than {MAX_KEY_BYTES} bytes")
    return name


def names_of(cells: Cells) -> tuple[list[str], dict[int, Unusable]]:
    """`name_of` each cell, with "" and the cause where it refuses one."""
    assert isinstance(cells, list)
    try:
        joined = "".join(cells)
        # Printable ASCII with no space needs no trimming, and has a byte a character.
        if joined.isascii() and joined.isprintable() and " " not in joined:
            if len(joined) <= MAX_KEY_BYTES or max(map(len, cells)) <= MAX_KEY_BYTES:
                return cells, {}
    except TypeError:
        pass
    names, causes = [], {}
    known: dict[str | int | None, str] = {None: ""}
    for row, cell in enumerate(cells):
        repeatable = cell is None or type(cell) is str or type(cell) is int
        name = known.get(cell) if repeatable else None
        if name is None:
            try:
                name = name_of(cell)
                if repeatable:
                    known[cell] = name
            except Unusable as cause:
                name, causes[row] = "", cause
        names.append(name)
    return names, causes


def join_key(parts: tuple[str, ...]) -> str:
    """One name for a key of several fields. Escapes keep ("a/b", "c") apart from ("a", "b/c")."""
    return "/".join([part.replace("%", "%25").replace("/", "%2F") for part in parts])


def split_key(key: str) -> list[str]:
    return [part.replace("%2F", "/").replace("%25", "%") for part in key.split("/")]
