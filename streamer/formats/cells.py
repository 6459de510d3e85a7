"""One field of many records, as numbers or as names. A cell is a JSON value or the text of a CSV field."""

import math
import re
import reprlib
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.formats.columns import MAX_KEY_BYTES, Floats, as_list
from streamer.formats.layout import MAX_CELL_LENGTH
from streamer.model.keys import CodedKeys
from streamer.model.spec import MAX_TERMS


class Instants(Sequence[str | None]):
    """A column of timestamps, which need no parsing. Each cell reads as ISO text."""

    def __init__(self, times: NDArray[np.datetime64], local: bool) -> None:
        self.times = times
        """In microseconds."""
        self.local = local
        """They have no zone of their own."""

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, row: Any) -> Any:
        return None if np.isnat(self.times[row]) else f"{self.times[row]}{'' if self.local else '+00:00'}"


Cells = list[Any] | Floats | CodedKeys | Instants
"""None is an absent cell. A reader that has parsed numbers gives an array, with NaN for absent, and one
that has found the distinct texts gives them with their codes, so that each is read once."""

ABSENT_WORDS = ("", "NA", "N/A", "#N/A", "NaN", "null", "None", "-")
_ABSENT = frozenset(word.lower() for word in ABSENT_WORDS)
_NUMBERS = list[float | None]
_NUMBER_TYPES = frozenset([float, int, type(None)])
_LONG_COLUMN = 100
_LONGEST_PLAIN_NUMBER = 40
_PACKED_TYPES = {0xCB: ">f8", 0xCF: ">u8"}
_VISIBLE_ASCII = bytes(range(0x21, 0x7F))

_PLAIN = re.compile(r"[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?", re.ASCII)
_USUAL = {mark: re.compile(rf"-?[0-9]{{1,18}}(?:[{mark}][0-9]{{1,20}})?") for mark in ".,"}
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,' \xa0\u202f\u2019])\d{3}(?:\1\d{3})*(?:\.\d*)?", re.ASCII)
_SWAP_MARKS = str.maketrans(".,", ",.")


class Unusable(ValueError):
    """Why a cell cannot be read, in words that follow "<field> is <cell>, which "."""


def absent_cells(count: int) -> Cells:
    """The column of a field that a file does not have."""
    return CodedKeys([None], np.zeros(count, np.int8))  # type: ignore[list-item]


def is_absent_column(cells: Cells | Sequence[str]) -> bool:
    if isinstance(cells, np.ndarray):
        return bool(np.isnan(cells).all())
    if isinstance(cells, CodedKeys):
        return {*cells.names} <= {None, ""}
    return isinstance(cells, list) and cells[:1] == [None] and cells.count(None) == len(cells)


def show(cell: object) -> str:
    """A cell for an error message, short whatever its size."""
    if isinstance(cell, str):
        return repr(cell if len(cell) <= 60 else cell[:57] + "...")
    if isinstance(cell, list | dict | msgspec.Struct):
        return "a list" if isinstance(cell, list) else "an object"
    if isinstance(cell, int | float) and not isinstance(cell, bool) and abs(cell) < 1e300:
        # As a float, since that is all that some readers keep of it.
        return repr(float(cell)).removesuffix(".0")
    return reprlib.repr(cell)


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


def read_column(
    cells: Cells,
    read_cell: Callable[[Any], float],
    read_texts: Callable[[list[str]], Floats],
    read_numbers: Callable[[Floats], Floats] = np.asarray,
) -> Floats:
    """`read_cell` of each cell, by way of two functions that do the same for many texts or numbers."""
    if isinstance(cells, np.ndarray):
        return read_numbers(cells)
    if isinstance(cells, CodedKeys):
        return read_column(list(cells.names), read_cell, read_texts, read_numbers).take(cells.codes)
    cells = as_list(cells)
    if (numbers := plain_numbers(cells)) is not None:
        return read_numbers(numbers)
    if type(cells[0]) is str and set(map(type, cells)) == {str}:
        return read_texts(cells)
    odd = [row for row, cell in enumerate(cells) if type(cell) not in _NUMBER_TYPES]
    rest = cells.copy()
    for row in odd:
        rest[row] = None
    if (numbers := plain_numbers(rest)) is None:  # an integer beyond any float
        return read_each(read_cell, cells)
    values = read_numbers(numbers)
    if texts := [row for row in odd if type(cells[row]) is str]:
        values[texts] = read_texts([cells[row] for row in texts])
    values[[row for row in odd if type(cells[row]) is not str]] = np.inf
    return values


def plain_numbers(cells: list[Any]) -> Floats | None:
    """The cells as an array if each is a number or absent, as they nearly always are."""
    try:
        if len(cells) >= _LONG_COLUMN and (packed := _packed_floats(cells)) is not None:
            return packed
        numbers = msgspec.convert(cells, _NUMBERS)
    except (msgspec.ValidationError, UnicodeError, OverflowError):
        return None
    return np.fromiter(numbers, np.float64, len(numbers))


def exact_numbers(cells: list[Any]) -> Floats | None:
    """`plain_numbers`, unless there may be an integer too long for a float, such as a serial number."""
    numbers = plain_numbers(cells)
    return None if numbers is None or (np.abs(numbers) >= 2.0**53).any() else numbers


def _packed_floats(cells: list[Any]) -> Floats | None:
    """A third of the cost for a column of floats, or of integers as large as epoch milliseconds.

    MessagePack writes each of these as a tag and eight bytes, so one call checks and packs them all.
    """
    if type(cells[0]) is not float and type(cells[0]) is not int:
        return None
    packed = msgspec.msgpack.encode(cells)
    start = 3 if len(cells) < 1 << 16 else 5
    tags = packed[start::9]
    if len(tags) != len(cells) or tags[0] not in _PACKED_TYPES or tags.count(tags[0]) != len(tags):
        return None
    return np.ndarray(len(cells), _PACKED_TYPES[tags[0]], packed, start + 1, (9,)).astype(np.float64)


def plain_texts(texts: list[str], decimal: str) -> Floats | None:
    """`spelled_number` of each, if each is empty or has only a sign, digits, the mark and an exponent."""
    if not _short_and_made_of(texts, _LONGEST_PLAIN_NUMBER, b"0123456789+-eE" + decimal.encode()):
        return None
    if decimal == "," or not all(texts):
        texts = [text.replace(",", ".") or "nan" for text in texts]
    try:
        return np.fromiter(map(float, texts), np.float64, len(texts))
    except ValueError:
        return None


def _short_and_made_of(texts: list[str], limit: int, characters: bytes) -> bool:
    """Lengths come first: the records of a message may all share one long text, which a join would copy."""
    return longest(texts) <= limit and not "".join(texts).encode(errors="surrogatepass").translate(
        None, characters
    )


def longest(items: Iterable[Sized]) -> int:
    """Lengths repeat, and a set takes them in half the time that `max` does."""
    return max(set(map(len, items)), default=0)


def read_each(read: Callable[[Any], float], cells: list[Any]) -> Floats:
    """An unusable cell gives infinity."""

    def attempt(cell: object) -> float:
        try:
            return read(cell)
        except Unusable:
            return math.inf

    return np.fromiter(map(attempt, cells), np.float64, len(cells))


class NumberReader:
    def __init__(self, section: str, decimal: str | None, missing: tuple[float | str, ...] = ()) -> None:
        self._section = section
        self._decimal = decimal
        self._missing_words = {code for code in missing if isinstance(code, str)}

    def column(self, cells: Cells) -> Floats:
        """NaN where a cell is absent, and infinity where `cell` refuses it."""
        return read_column(cells, self.cell, self._texts)

    def _texts(self, texts: list[str]) -> Floats:
        decimal = self._decimal or "."
        if (values := plain_texts(texts, decimal)) is not None:
            return values
        usual = list(map(_USUAL[decimal].fullmatch, texts))
        values = plain_texts(
            [text if match else "" for text, match in zip(texts, usual, strict=True)], decimal
        )
        assert values is not None
        odd = [row for row, match in enumerate(usual) if not match]
        values[odd] = read_each(self.cell, [texts[row] for row in odd])
        return values

    def cell(self, cell: object) -> float:
        if cell is None:
            return math.nan
        if type(cell) is int or isinstance(cell, float):
            try:
                return float(cell)
            except OverflowError:
                return math.inf
        if isinstance(cell, list) and len(cell) >= MAX_TERMS:
            raise Unusable(f"has {len(cell):,} elements, and a model has at most {MAX_TERMS} terms")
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
        name = str(cell)
    elif isinstance(cell, float) and math.isfinite(cell):
        name = repr(float(cell)).removesuffix(".0")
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


def coded(names: Sequence[str]) -> CodedKeys:
    """The names with each distinct one given once."""
    if isinstance(names, CodedKeys):
        return names
    codes = {name: code for code, name in enumerate(dict.fromkeys(names))}
    return CodedKeys(list(codes), np.fromiter(map(codes.__getitem__, names), np.int64, len(names)))


def names_of(cells: Cells) -> tuple[Sequence[str], dict[int, Unusable]]:
    """`name_of` each cell, with "" and the cause where it refuses one."""
    if isinstance(cells, CodedKeys):
        distinct, faults = names_of(list(cells.names))
        rows = np.isin(cells.codes, list(faults)).nonzero()[0].tolist() if faults else []
        return CodedKeys(distinct, cells.codes), {row: faults[cells.codes[row]] for row in rows}
    cells = as_list(cells)
    try:
        # Visible ASCII needs no trimming, and has a byte a character.
        if _short_and_made_of(cells, MAX_KEY_BYTES, _VISIBLE_ASCII):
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
