"""The decimal mark, the order of day and month and the lengths of lists, where a file itself proves them.

The first cells that fit one reading only settle it, so a file reads the same after it has grown. Rows
that could be read either way wait for that proof. Without it they are not read at all.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from streamer.errors import ConfigurationError
from streamer.formats.cells import Instants, is_absent_column, show, spelled_number
from streamer.formats.layout import MAX_CELL_LENGTH, Layout
from streamer.formats.records import RecordReader
from streamer.formats.spellings import DateOrder, date_orders
from streamer.formats.table import Table

MAX_WAITING_ROWS = 200_000

# A vote, so that one mistyped cell does not decide for a whole file.
_VOTERS = 100
_SHORT_DATE = re.compile(r"\d\d[/.]\d\d?[/.]\d\d\b")
_SERIAL_DAYS = (36526, 55154)  # the years 2000 to 2050, in a spreadsheet

log = logging.getLogger(__name__)


class Conventions:
    def __init__(self, layout: Layout, separator: str | None = None) -> None:
        """`separator` is a CSV file's. Other formats have numbers of their own."""
        options = layout.options
        self.decimal: str | None = options.decimal
        self._layout = replace(layout, lists=layout.lists or {}) if separator else layout
        self._separator = separator
        self._order: DateOrder | None = None
        self._dates_to_try = 0 if options.time_format or options.time_unit else _VOTERS
        self._first_record = True
        self._short_dates: dict[str, None] | None = None if options.time_format else {}
        """The first distinct dates, while each has had two digits for its year."""
        self._decimal_doubt: str | None = None
        self._order_doubt: str | None = None

    def settle(self, tables: Iterator[Table], live: bool) -> Iterator[tuple[Table, RecordReader]]:
        """Each table in order, with a reader that knows how it is written."""
        waiting: list[Table] = []
        for table in tables:
            if self._separator and not self.decimal:
                self._vote_on_decimal(table)
            if self._dates_to_try and not self._order:
                self._vote_on_order(table)
            if self._first_record and table.schemaless and len(table):
                self._first_record = False
                present = [name for name in self._layout.key if table.cell(name, 0) is not None]
                self._layout = self._layout if self._layout.references else self._layout.keyed_by(present)
            if self._short_dates is not None and len(table):
                self._refuse_year_first(table)
            if self._layout.lists is None and self._layout.features:
                self._layout = replace(self._layout, lists=RecordReader(self._layout).list_lengths(table))
            waiting.append(table)
            if doubt := self._order_doubt or self._decimal_doubt:
                if sum(map(len, waiting)) > MAX_WAITING_ROWS:
                    raise ConfigurationError(doubt)
                if live and len(waiting) == 1:
                    log.warning("%s (until then, rows wait for one that settles it)", doubt)
                continue
            options = self._layout.options.model_copy(update={"decimal": self.decimal})
            reader = RecordReader(replace(self._layout, options=options), self._order)
            while waiting:
                yield waiting.pop(0), reader
        if doubt := self._order_doubt or self._decimal_doubt:
            raise ConfigurationError(doubt)

    def _vote_on_decimal(self, table: Table) -> None:
        layout = self._layout
        filters = [name for name, wanted in layout.filters if {int, float} & {*map(type, wanted)}]
        names = [
            name for name in (*layout.quantities, *filters) if not isinstance(table.columns[name], np.ndarray)
        ]
        if votes := Counter(islice(self._decimal_marks(table, names), _VOTERS)):
            self.decimal, self._decimal_doubt = "," if votes[","] > votes["."] else ".", None

    def _decimal_marks(self, table: Table, names: list[str]) -> Iterator[str]:
        for row, cells in enumerate(zip(*(table.columns[name] for name in names), strict=True)):
            for name, cell in zip(names, cells, strict=True):
                if not cell or ("." not in cell and "," not in cell) or len(cell) > MAX_CELL_LENGTH:
                    continue
                marks = [mark for mark in ".," if spelled_number(cell.strip(), mark) is not None]
                # Those who write 1.234 for a thousand do not separate their columns with commas.
                if len(marks) == 1 or (marks and self._separator in (",", " ") and "." in cell):
                    yield marks[0]
                elif marks and not self._decimal_doubt:
                    self._decimal_doubt = (
                        f"line {table.origins[row]}: {name} is {show(cell)}, and the file does not show "
                        "whether that mark is for decimals or thousands; "
                        f'set {self._layout.section}.decimal to "." or ","'
                    )

    def _vote_on_order(self, table: Table) -> None:
        if votes := Counter(islice(self._date_orders(table), _VOTERS)):
            self._order, self._order_doubt = votes.most_common(1)[0][0], None

    def _date_orders(self, table: Table) -> Iterator[DateOrder]:
        names = self._layout.options.time
        previous = None
        for row in range(0 if is_absent_column(table.columns[names[0]]) else len(table)):
            if not self._dates_to_try:
                return
            parts = [table.cell(name, row) for name in names]
            if not all(isinstance(part, str | int | float) for part in parts) or parts == previous:
                continue
            previous = parts
            text = " ".join(str(part)[:MAX_CELL_LENGTH].strip().removesuffix(".0") for part in parts)
            if self._dates_to_try == _VOTERS and not self._order_doubt:
                self._refuse_serial_days(text, table.origins[row])
            orders = date_orders(text)
            # A count of seconds that passes through 20240310 is no date, as one that starts there is.
            if orders == {"compact"} and self._dates_to_try < _VOTERS:
                orders = None
            if orders and len(orders) == 1:
                yield from orders
            elif orders:
                self._order_doubt = self._order_doubt or (
                    f"line {table.origins[row]}: {' and '.join(names)} is {show(text)}, and the file "
                    "does not show whether the day or the month is first; "
                    f'set {self._layout.section}.time_format, as "%d/%m/%Y %H:%M" or "%m/%d/%Y %H:%M"'
                )
            elif text[:1].isdigit() and not self._order_doubt:
                self._dates_to_try -= 1

    def _refuse_year_first(self, table: Table) -> None:
        """By custom 24/01/15 ends with its year, but not if the next date is 24/01/16."""
        name, dates = self._layout.options.time[0], self._short_dates or {}
        cells = table.columns[name]
        has_text = not (isinstance(cells, np.ndarray | Instants) or is_absent_column(cells))
        texts = [cell for cell in cells if type(cell) is str] if has_text else []
        dates |= dict.fromkeys(date[0] for date in map(_SHORT_DATE.match, texts) if date)
        self._short_dates = dates if len(dates) == 1 else None
        if len(dates) > 1:
            one, other = islice(dates, 2)
            months = {int(date[3:-3]) for date in (one, other)}
            if one[:2] == other[:2] and one[-2:] != other[-2:] and months != {12, 1}:
                raise ConfigurationError(
                    f"{name} goes from {one} to {other}, so the year may be first; "
                    f'set {self._layout.section}.time_format, as "%y/%m/%d %H:%M"'
                )

    def _refuse_serial_days(self, first_time: str, line: int) -> None:
        if _SERIAL_DAYS[0] <= (spelled_number(first_time.replace(",", "."), ".") or 0) < _SERIAL_DAYS[1]:
            raise ConfigurationError(
                f"line {line}: the time {first_time} may count seconds, or days as spreadsheets do; "
                f'set {self._layout.section}.time_unit to "s" or "spreadsheet"'
            )
