"""A spreadsheet's sheet as the CSV that it would be saved as, so that the same rules read both."""

import csv
import io
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from itertools import islice

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from streamer.errors import ConfigurationError, StreamerError
from streamer.formats.header import find_header
from streamer.formats.layout import Layout
from streamer.formats.lines import Block

_BLOCK_ROWS = 10_000


def sheet_blocks(stream: io.BufferedIOBase, layout: Layout) -> Iterator[Block]:
    """The sheet that the configuration names, or else the only one that has its columns. A line is a row."""
    try:
        workbook = CalamineWorkbook.from_filelike(stream)
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if (wanted := layout.options.sheet) and wanted not in names:
            raise ConfigurationError(f"there is no sheet {wanted!r} ({layout.section}.sheet); it has {names}")
        sheets = [
            workbook.get_sheet_by_name(name, load_merged_cells=False)
            for name in ([wanted] if wanted else names)
        ]
    except CalamineError as error:
        raise StreamerError(f"cannot read the workbook: {error}") from None
    fitting = [sheet for sheet in sheets if _has_columns(sheet, layout)]
    if len(fitting) > 1:
        names = [sheet.name for sheet in fitting]
        raise ConfigurationError(
            f"the sheets {names} all have the columns; set {layout.section}.sheet to one"
        )
    return _blocks((fitting or sheets)[0], layout) if sheets else iter(())


def _has_columns(sheet: CalamineSheet, layout: Layout) -> bool:
    try:
        find_header(_blocks(sheet, layout), layout)
    except ConfigurationError:
        return False
    return True


def _blocks(sheet: CalamineSheet, layout: Layout) -> Iterator[Block]:
    rows = sheet.iter_rows() if sheet.start else iter(())
    line, decimal = 1, layout.options.decimal or "."
    while some := list(islice(rows, _BLOCK_ROWS)):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=layout.options.separator or ",", lineterminator="\n")
        writer.writerows([_spelled(cell, decimal) for cell in row] for row in some)
        yield Block(line, text.getvalue())
        line += len(some)


def _spelled(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, timedelta):  # A time of day that reaches 24:00.
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    if isinstance(cell, datetime | date | time):
        return cell.isoformat()
    return " ".join(str(cell).splitlines())
