"""The table of coefficients that `state export --format csv` writes and `state set` reads."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from math import isfinite
from pathlib import Path
from typing import TextIO

from streamer.engine.commands import Curve
from streamer.errors import ConfigurationError
from streamer.formats.cells import Unusable, is_absent, name_of, show, spelled_number
from streamer.formats.header import MAX_TITLE_LINES, split_lines
from streamer.model.results import Posterior
from streamer.model.spec import MAGNITUDE_LIMIT
from streamer.settings import Settings

Terms = Mapping[str, Sequence[str]]
"""The terms of each target's model. Without `[targets]` the one target is named ""."""

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_OF_A_MODEL = re.compile(r"intercept|stderror\(.*|.+\^\d+|.+\*.+")
"""A column with such a name is part of a curve, so to leave it out would change the curve."""


def write_table(output: TextIO, terms: Terms, posteriors: Iterable[tuple[str, str, Posterior]]) -> None:
    """Write a row for each target, key and posterior."""
    table = csv.DictWriter(output, _columns(terms), extrasaction="ignore", lineterminator="\n")
    table.writerow({name: _as_text(name) for name in table.fieldnames})
    for target, key, posterior in posteriors:
        names = ["noise_std", *posterior.terms, *map(_std_error, posterior.terms)]
        figures = [posterior.noise_std, *posterior.mean.tolist(), *posterior.std_error.tolist()]
        known = {name: figure for name, figure in zip(names, figures, strict=True) if isfinite(figure)}
        table.writerow({"key": _as_text(key), "target": _as_text(target), "n": posterior.n, **known})


class CoefficientTable:
    """A table as a spreadsheet saves it: with any usual separator and decimal mark, and under a title."""

    def __init__(self, path: Path, settings: Settings, targets: list[str]) -> None:
        self._path, encoding = path, settings.input.encoding
        try:
            text = path.read_text(encoding).removeprefix("\N{BYTE ORDER MARK}")
        except UnicodeError:
            raise ConfigurationError(
                f"{path} is not {encoding} text: save it as CSV in UTF-8, or set input.encoding"
            ) from None
        lines = io.StringIO(text).readlines()
        try:
            header_line, separator, self._names = self._find_header(lines)
            rows = split_lines(lines[header_line:], separator)
            numbered = ((header_line + rows.line_num, row) for row in rows)  # type: ignore[attr-defined]
            self._rows = [(line, row) for line, row in numbered if any(map(str.strip, row))]
        except csv.Error as error:
            raise ConfigurationError(f"{path} is not a CSV file ({error})") from None
        self.settings = settings.with_features(self._names) if settings.lists is None else settings
        """With the lengths of lists that the header shows, unless the state had settled them."""
        self._terms = {name: self.settings.by_target[name].spec.terms for name in targets}
        self._positions = _positions(self._names, [*_columns(self._terms), "target"])
        self.unused_columns = [
            name for at, name in enumerate(self._names) if name and at not in self._positions.values()
        ]
        self._check_header()
        self._decimal = settings.input.decimal or self._find_decimal_mark(separator)
        self.keys_without_curves = 0
        """How many rows of an export were for keys that had not yet learned every coefficient."""

    def curves(self) -> dict[str, list[Curve]]:
        """Each target's curves. Raises at the first bad row, and names it."""
        curves: dict[str, list[Curve]] = {target: [] for target in self._terms}
        lines: dict[tuple[str, str], int] = {}
        for line, row in self._rows:
            cells = {name: row[at].strip() if at < len(row) else "" for name, at in self._positions.items()}
            try:
                if any(map(str.strip, row[len(self._names) :])):
                    raise ValueError(f"it has {len(row)} cells, and the header has {len(self._names)}")
                target, key = self._target(cells), self._key(cells)
                if lines.setdefault((target, key), line) != line:
                    raise ValueError(f"the key is on line {lines[target, key]} too")
                if curve := self._curve(key, cells, self._terms[target]):
                    curves[target].append(curve)
            except ValueError as error:
                raise ConfigurationError(
                    f"{self._path} line {line} (key {show(cells['key'])}): {error}; nothing was loaded"
                ) from None
        if not any(curves.values()):
            raise ConfigurationError(f"{self._path} has no row with coefficients")
        return curves

    def _find_header(self, lines: list[str]) -> tuple[int, str, list[str]]:
        """The number of the first line that names a `key` column and another, its separator and its names."""
        for number, line in enumerate(lines[:MAX_TITLE_LINES], 1):
            for separator in ",;\t| ":
                names = [_from_text(name.strip()) for name in next(split_lines([line], separator), [])]
                if len(names) > 1 and _positions(names, ["key"]) and (separator != " " or number == 1):
                    return number, separator, names
        raise ConfigurationError(
            f"{self._path} needs a header line with the column 'key', and a column for each term of the model"
        )

    def _check_header(self) -> None:
        for name in self.unused_columns:
            if _positions([name], self._positions):
                raise ConfigurationError(f"{self._path}: more than one column is named {name!r}")
            if _OF_A_MODEL.fullmatch(_loosely(name)):
                raise ConfigurationError(
                    f"{self._path} has a column {name!r}, but this configuration's model has no such term"
                )
        if len(self._terms) > 1 and "target" not in self._positions:
            raise ConfigurationError(
                f"{self._path} has no column 'target': add one, or choose among {list(self._terms)} "
                "with --target"
            )

    def _find_decimal_mark(self, separator: str) -> str | None:
        """The mark of the first number that can be read in only one way; None if there is none."""
        columns = [at for name, at in self._positions.items() if name not in ("key", "target")]
        for cell in (row[at].strip() for _, row in self._rows for at in columns if at < len(row)):
            marks = [mark for mark in ".," if spelled_number(cell, mark) is not None]
            # Those who write 1.234 for a thousand do not separate their columns with commas.
            if len(marks) == 1 or (marks and "." in cell and separator in ", "):
                return marks[0]
        return None

    def _target(self, cells: dict[str, str]) -> str:
        target = _from_text(cells.get("target", next(iter(self._terms))))
        if target not in self._terms:
            raise ValueError(f"{show(target)} is not one of the targets {list(filter(None, self._terms))}")
        return target

    def _key(self, cells: dict[str, str]) -> str:
        try:
            key = name_of(_from_text(cells["key"]))
        except Unusable as cause:
            raise ValueError(f"the key {cause}") from None
        if not key:
            raise ValueError("the key is empty")
        return key

    def _curve(self, key: str, cells: dict[str, str], terms: Sequence[str]) -> Curve | None:
        if absent := [term for term in terms if term not in cells]:
            raise ValueError(f"there is no column {absent[0]!r}; the model's terms are {', '.join(terms)}")
        mean = [self._number(cells, term) for term in terms]
        if None in mean:
            if cells.get("n", "").isdigit() and int(cells["n"]) <= len(terms):
                self.keys_without_curves += 1
                return None
            raise ValueError(f"{terms[mean.index(None)]} is empty")
        errors = [self._spread(cells, _std_error(term)) for term in terms]
        variances = [None if error is None else error**2 for error in errors]
        size = range(len(terms))
        covariance = [[variances[row] if row == column else 0.0 for column in size] for row in size]
        given = any(error is not None for error in errors)
        return Curve(key, mean, covariance if given else None, self._spread(cells, "noise_std"))

    def _spread(self, cells: dict[str, str], name: str) -> float | None:
        if (value := self._number(cells, name)) is not None and value < 0:
            raise ValueError(f"{name} is {show(cells[name])}, which is negative")
        return value

    def _number(self, cells: dict[str, str], name: str) -> float | None:
        if is_absent(text := cells.get(name, "")):
            return None
        value = spelled_number(text, self._decimal or ".")
        if not self._decimal and value != spelled_number(text, ","):
            problem = 'may have a decimal mark or a thousands mark: set input.decimal to "." or ","'
        elif value is None:
            problem = f'is not a number with the decimal mark "{self._decimal or "."}"'
        elif abs(value) > MAGNITUDE_LIMIT:
            problem = "is too large"
        else:
            return value
        raise ValueError(f"{name} is {show(text)}, which {problem}")


def _columns(terms: Terms) -> list[str]:
    every = list(dict.fromkeys(term for each in terms.values() for term in each))
    return ["key", *["target"] * any(terms), "n", "noise_std", *every, *map(_std_error, every)]


def _positions(names: list[str], wanted: Iterable[str]) -> dict[str, int]:
    """The first column of each wanted name. Spelling counts only where it tells two wanted names apart."""
    wanted = list(wanted)
    loose = [None if name in wanted else _loosely(name) for name in names]
    found = {name: loose.index(_loosely(name)) for name in wanted if _loosely(name) in loose}
    return found | {name: names.index(name) for name in wanted if name in names}


def _loosely(name: str) -> str:
    """The same for "Std Error (x)" as for "std_error(x)"."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())


def _std_error(term: str) -> str:
    return f"std_error({term})"


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip("'").startswith(_FORMULA_STARTS) else cell


def _from_text(cell: str) -> str:
    return cell.removeprefix("'") if cell.lstrip("'").startswith(_FORMULA_STARTS) else cell
