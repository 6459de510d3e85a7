"""CSV to tables. The `csv` module defines the result; pyarrow gives the same, faster, for regular blocks."""

import csv
import logging
from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from streamer.formats.cells import Cells, absent_cells, longest
from streamer.formats.columns import Reject
from streamer.formats.conventions import Conventions
from streamer.formats.header import Header, later_headers, split_lines
from streamer.formats.layout import MAX_MESSAGE_BYTES, Layout
from streamer.formats.lines import Block
from streamer.formats.table import Table

MAX_ROW_LINES = 100

# Loading pyarrow takes as long as the csv module takes over this much.
_CHARACTERS_BEFORE_ARROW = 1_000_000
_SMALLEST_ARROW_BLOCK = 10_000

log = logging.getLogger(__name__)


class DelimitedReader:
    def __init__(self, header: Header, layout: Layout, conventions: Conventions) -> None:
        self._header = header
        self._layout = layout
        self._conventions = conventions
        self._unfinished: Block | None = None
        """The last lines so far, if a quoted cell in them may go on."""

    def tables(self, blocks: Iterator[Block], size: int | None) -> Iterator[Table]:
        """`size` is the file's, where that is known."""
        seen = 0
        for block in blocks:
            seen += len(block.text)
            if earlier := self._unfinished:
                self._unfinished = None
                block = Block(earlier.first_line, earlier.text + block.text, block.unterminated)
            long_file = max(seen, size or 0) >= _CHARACTERS_BEFORE_ARROW
            large = long_file and len(block.text) >= _SMALLEST_ARROW_BLOCK
            for table in self._tables_of(block, self.regular_table(block) if large else None):
                table.unterminated = block.unterminated
                yield table
        if self._unfinished:
            yield self.table(self._unfinished, final=True)

    def _tables_of(self, block: Block, regular: Table | None) -> Iterator[Table]:
        """Follows any later header. There is none if pyarrow has read a whole column as numbers."""
        if regular and any(isinstance(cells, np.ndarray) for cells in regular.columns.values()):
            yield regular
            return
        lines: list[str] = []
        start = 0
        for number, header in later_headers(block, self._header, self._layout):
            lines, end = lines or block.lines(), number - block.first_line
            above = lines[start:end]
            while above and above[-1].startswith("#"):  # InfluxDB describes each table above its header.
                above.pop()
            if above:
                yield self.table(Block(block.first_line + start, "\n".join([*above, ""])), final=True)
            if lost := [name for name in self._header.positions if name not in header.positions]:
                log.warning("line %d: a new header has no column %s", number, ", ".join(map(repr, lost)))
            self._header, start = header, end + 1
        if start:
            block = Block(block.first_line + start, "\n".join([*lines[start:], ""]), block.unterminated)
        yield regular if regular and not start else self.table(block, final=block.unterminated)

    def regular_table(self, block: Block) -> Table | None:
        from streamer.formats.arrow_csv import regular_columns

        columns = regular_columns(block.text, self._header, self._layout, self._conventions.decimal)
        if columns is None:
            return None
        count = len(next(iter(columns.values())))
        return Table(
            self._completed(columns, count), range(block.first_line, block.first_line + count), untyped=True
        )

    def table(self, block: Block, final: bool) -> Table:
        """The block's rows. Unless it is final, last lines with an open quote wait for the next block."""
        lines = block.lines()
        alone = self._rows_if_one_a_line(lines)
        rows: list[list[str]] = []
        origins: list[int] = []
        table = Table({}, origins, untyped=True)
        start, filler, width = 0, self._header.filler, self._width
        while start < len(lines):
            origin = block.first_line + start
            row, span = (alone[start], 1) if alone else self._row_at(lines, start)
            if not span and not final:
                self._unfinished = Block(origin, "".join(line + "\n" for line in lines[start:]))
                break
            if lines[start].strip(filler):
                fault = None if row and len(row) == width else self._fault(row, lines[start])
                if fault:
                    table.rejects.append(Reject(origin, *fault))
                    table.originals[origin] = lines[start].encode(errors="surrogateescape")
                elif row:
                    rows.append(row)
                    origins.append(origin)
            start += span or 1
        columns: dict[str, Cells] = {
            name: list(map(itemgetter(position), rows)) for name, position in self._header.positions.items()
        }
        table.columns = self._completed(columns, len(rows))
        return table

    @property
    def _width(self) -> int:
        return len(self._header.names)

    def _completed(self, columns: dict[str, Cells], count: int) -> dict[str, Cells]:
        return {
            name: columns[name] if name in columns else absent_cells(count) for name in self._layout.fields
        }

    def _rows_if_one_a_line(self, lines: list[str]) -> list[list[str]] | None:
        if longest(lines) > MAX_MESSAGE_BYTES:
            return None
        try:
            # A quote left open on the last line swallows the extra one.
            rows = list(split_lines([*lines, ""], self._header.separator))
        except csv.Error:
            return None
        return rows if len(rows) == len(lines) + 1 else None

    def _row_at(self, lines: list[str], start: int) -> tuple[list[str] | None, int]:
        """The row that begins here, if there is one, and its number of lines: 0 if more are needed.

        A quoted cell may hold line breaks, but a stray quote must not swallow the rows after it. So the
        cell may not take in a line that looks like a row, and the whole must have the header's width.
        """
        separator = self._header.separator
        open_cells = 0
        for end in range(start + 1, start + MAX_ROW_LINES + 1):
            if end > len(lines):
                return None, 0
            line = lines[end - 1]
            if len(line) > MAX_MESSAGE_BYTES:
                break
            if end > start + 1 and '"' not in line.replace('""', ""):
                if line.count(separator) >= self._header.named_width - 1:
                    break
                continue
            try:
                rows = list(split_lines(["\n".join(lines[start:end]), ""], separator))
            except csv.Error:
                break
            if len(rows) == 2:
                if end == start + 1 or (len(rows[0]) == self._width and _closes_cleanly(line, separator)):
                    return rows[0], end - start
                break
            if (open_cells := open_cells + 1) > self._width:
                break
        return None, 1

    def _fault(self, row: list[str] | None, line: str) -> tuple[str, str] | None:
        if row is None:
            if len(line) > csv.field_size_limit():
                return "too_large", f"the row, or a cell over {csv.field_size_limit():,} bytes, is too long"
            return "bad_row", "a quote is not closed"
        if len(row) < self._header.named_width or any(cell.strip() for cell in row[self._width :]):
            return "bad_row", f"the row has {len(row)} cells, and the header has {self._width}"
        return None


def _closes_cleanly(line: str, separator: str) -> bool:
    """Whether the quote that ends a cell begun on an earlier line is followed by no more of that cell."""
    after = line.replace('""', "").partition('"')[2]
    return after[:1] in ("", separator)
