"""Readings and rows as messages for the input topic: the inverse of decoding."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from streamer.errors import ConfigurationError
from streamer.formats.cells import names_of, split_key
from streamer.formats.columns import Floats, Readings, Reject, as_list, take
from streamer.formats.decoding import MessageDecoder
from streamer.formats.layout import MAX_QUOTED_BYTES, Layout
from streamer.formats.records import RecordReader
from streamer.formats.table import Table, Verdicts
from streamer.formats.times import iso_text, reads_as_milliseconds
from streamer.model.results import KINDS
from streamer.settings.input import elements

Messages = tuple[list[bytes | None], list[bytes]]
"""Keys and values."""


def reading_messages(readings: Readings, layout: Layout) -> Messages:
    """A flat message for each reading, under its stream's key. Derived features cannot be undone."""
    columns: dict[str, Iterable[Any]] = {name: repeat(values[0]) for name, values in layout.filters}
    for target in layout.targets:
        single = readings if readings.targets is None else readings.targets[target.name]
        first = 0
        for name in target.features:
            length = (layout.lists or {}).get(name)
            columns[name] = single.x[:, slice(first, first + length) if length else first].tolist()
            first += length or 1
        if target.truth:
            columns[target.truth] = single.y.tolist()
        if isinstance(target.truth_std, str) and single.y_std is not None:
            columns[target.truth_std] = single.y_std.tolist()
    return _messages(readings, columns, layout)


def _messages(readings: Readings, values: dict[str, Iterable[Any]], layout: Layout) -> Messages:
    """With these fields, and each reading's key and time. An exact name wins over a path."""
    options = layout.options
    if options.format != "json":
        raise ConfigurationError(
            f'this command publishes JSON, and {layout.section}.format is "{options.format}"'
        )
    columns: dict[str, Iterable[Any]] = {}
    if len(layout.key) == 1:
        columns[layout.key[0]] = readings.keys
    elif layout.key:
        # A key that was not read from these fields, such as a simulated one, has too few parts.
        parts = {key: split_key(key) + ["0"] * len(layout.key) for key in set(readings.keys)}
        for position, name in enumerate(layout.key):
            columns[name] = [parts[key][position] for key in readings.keys]
    if layout.site and readings.sites is not None:
        columns[layout.site] = readings.sites
    if options.kind and readings.kind is not None:
        columns[options.kind] = [KINDS[kind] or None for kind in readings.kind.tolist()]
    columns[options.time[0]] = _time_cells(readings.time, options.time, layout)
    if layout.end and readings.end is not None:
        columns[layout.end[0]] = _time_cells(readings.end, layout.end, layout)
    columns |= {name: column for name, column in values.items() if name not in columns}
    records = map(dict, map(zip, repeat(tuple(columns)), zip(*columns.values(), strict=False)))
    return [key.encode() for key in readings.keys], list(map(msgspec.json.encode, records))


def _time_cells(time: Floats, names: tuple[str, ...], layout: Layout) -> list[Any]:
    absent = np.isnan(time)
    known = time[~absent]
    cells = np.full(len(time), None, object)
    plain = len(names) == 1 and not layout.options.time_format and layout.options.time_unit in (None, "ms")
    if plain and reads_as_milliseconds(known) and (known == np.rint(known)).all():
        cells[~absent] = known.astype(np.int64)
    else:
        cells[~absent] = iso_text(known)
    return list(cells)


def table_messages(table: Table, reader: RecordReader, layout: Layout) -> Messages:
    """The readings of some rows of a file, then a message for each reject that the worker will reject.

    The messages hold the file's own fields, so that the worker derives and selects as `reader` does.
    """
    verdicts, layout = Verdicts(table), replace(layout, lists=reader.layout.lists)
    decoded = verdicts.decoded(reader.every_row(verdicts), layout.lists)
    usable = verdicts.open.nonzero()[0]
    kept = decoded.readings.kept or {}
    columns: dict[str, Iterable[Any]] = {name: as_list(kept[name]) for name in kept if name in layout.fields}
    columns |= {name: take(cells, usable) for name, cells in _plain_fields(table, reader).items()}
    keys, values = _messages(decoded.readings, columns, layout)
    if decoded.rejects:
        # A reference that some target can use has just gone, with its fault.
        sent, rowless = set(map(table.place, usable.tolist())), set(table.rejects)
        rejects = [
            each for each in decoded.rejects if each in rowless or (each.origin, each.element) not in sent
        ]
        bad_keys, bad_values = _reject_messages(table, rejects, layout)
        keys, values = keys + bad_keys, values + bad_values
    return keys, values


def _reject_messages(table: Table, rejects: list[Reject], layout: Layout) -> Messages:
    rows = {table.place(row): row for row in range(len(table))}
    keys = [reject.key.encode() if reject.key else None for reject in rejects]
    values = []
    for reject in rejects:
        row = rows.get((reject.origin, reject.element))
        value = table.originals.get(reject.origin, b"") if row is None else _cells_message(table, row, layout)
        values.append(value[:MAX_QUOTED_BYTES])
    # A worker accepts some of what a file cannot, such as a reading with no time. These go as plain text.
    verdict = MessageDecoder(layout).decode(values, keys, lambda: [0] * len(values))
    refused = {reject.origin for reject in verdict.rejects if reject.element is None}
    for position, reject in enumerate(rejects):
        if position not in refused or not values[position]:
            values[position] = f"line {reject.origin}: {reject.detail}: ".encode() + values[position]
    return keys, values


def _plain_fields(table: Table, reader: RecordReader) -> dict[str, list[Any]]:
    """The filters and quantities of every row, spelled so that no convention of the file is needed."""
    layout, quantities = reader.layout, reader.quantities(table)
    fields = {name: list(names_of(table.columns[name])[0]) for name, _ in layout.filters}
    for name, wanted in layout.filters:
        for value in (each for each in wanted if not isinstance(each, str)):
            for row in reader.matches(table.columns[name], value).nonzero()[0].tolist():
                fields[name][row] = value  # type: ignore[call-overload]

    def numbers(values: Floats) -> list[Any]:
        return list(np.where(np.isinf(values), "unreadable", values.astype(object)))

    for name in layout.quantities:
        if name in (layout.lists or {}):
            columns = [numbers(quantities.measured(each)) for each in elements(name, layout.lists)]
            fields[name] = list(map(list, zip(*columns, strict=True)))  # type: ignore[arg-type]
        else:
            fields[name] = numbers(quantities.field(name))
    return fields


def _cells_message(table: Table, row: int, layout: Layout) -> bytes:
    cells = {name: table.cell(name, row) for name in layout.in_file().fields}
    try:
        return msgspec.json.encode({name: cell for name, cell in cells.items() if cell is not None})
    except (UnicodeEncodeError, TypeError):
        return ",".join(map(str, cells.values())).encode(errors="surrogateescape")
