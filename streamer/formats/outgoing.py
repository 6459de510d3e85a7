"""Readings and rows as messages for the input topic: the inverse of decoding."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from streamer.formats.cells import Floats, Unusable, name_of, split_key
from streamer.formats.columns import Decoded, Readings
from streamer.formats.layout import MAX_QUOTED_BYTES, Layout
from streamer.formats.messages import MessageDecoder
from streamer.formats.records import Table
from streamer.formats.times import iso_text, reads_as_milliseconds

Messages = tuple[list[bytes | None], list[bytes]]
"""Keys and values."""


def reading_messages(readings: Readings, layout: Layout) -> Messages:
    """A flat message for each reading, under its stream's key. An exact name wins over a path."""
    options = layout.options
    columns: dict[str, Iterable[Any]] = {name: repeat(wanted) for name, wanted in options.where.items()}
    if len(layout.key) == 1:
        columns[layout.key[0]] = readings.keys
    elif layout.key:
        # A key that was not read from these fields, such as a simulated one, has too few parts.
        parts = {key: split_key(key) + ["0"] * len(layout.key) for key in set(readings.keys)}
        for position, name in enumerate(layout.key):
            columns[name] = [parts[key][position] for key in readings.keys]
    if layout.site and readings.sites is not None:
        columns[layout.site] = readings.sites
    columns[options.time[0]] = _time_cells(readings.time, options.time, layout)
    if layout.end and readings.end is not None:
        columns[layout.end[0]] = _time_cells(readings.end, layout.end, layout)
    first = 0
    for name in layout.features:
        length = (layout.lists or {}).get(name)
        columns[name] = readings.x[:, slice(first, first + length) if length else first].tolist()
        first += length or 1
    columns[options.target] = readings.y.tolist()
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


def table_messages(table: Table, decoded: Decoded, layout: Layout) -> Messages:
    """The readings of some rows of a file, then a message for each reject that the worker will reject."""
    readings, layout = decoded.readings, replace(layout, lists=decoded.lists)
    keys, values = reading_messages(readings, layout)
    if decoded.rejects:
        rows = {table.place(row): row for row in range(len(table))}
        places = [(reject.origin, reject.element) for reject in decoded.rejects]
        bad_keys = [_key_of(table, rows.get(place), layout) for place in places]
        bad_values = [
            _cells_message(table, rows[place], layout)
            if place in rows
            else table.originals.get(place[0], b"")
            for place in places
        ]
        bad_values = [value[:MAX_QUOTED_BYTES] for value in bad_values]
        # A worker accepts some of what a file cannot, such as a reading with no time. These go as plain text.
        verdict = MessageDecoder(layout).decode(bad_values, bad_keys, lambda: [0] * len(places))
        refused = {reject.origin for reject in verdict.rejects if reject.element is None}
        for position, (reject, value) in enumerate(zip(decoded.rejects, bad_values, strict=True)):
            if position not in refused or not value:
                value = f"line {reject.origin}: {reject.detail}: ".encode() + value
            keys.append(bad_keys[position])
            values.append(value)
    return keys, values


def _key_of(table: Table, row: int | None, layout: Layout) -> bytes | None:
    if row is not None:
        with suppress(Unusable):
            return (name_of(table.cell(layout.in_file().key[0], row)) or "default").encode()
    return None


def _cells_message(table: Table, row: int, layout: Layout) -> bytes:
    cells = {name: table.cell(name, row) for name in layout.in_file().fields}
    try:
        return msgspec.json.encode({name: cell for name, cell in cells.items() if cell is not None})
    except (UnicodeEncodeError, TypeError):
        return ",".join(map(str, cells.values())).encode(errors="surrogateescape")
