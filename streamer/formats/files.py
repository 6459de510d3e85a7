"""Readings and references from a file or a pipe, a batch at a time."""

import io
import logging
import lzma
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from streamer.errors import ConfigurationError, StreamerError
from streamer.formats.columns import Decoded
from streamer.formats.containers import refuse_line_protocol, unpack
from streamer.formats.conventions import Conventions
from streamer.formats.decoding import settle_schema
from streamer.formats.delimited import DelimitedReader
from streamer.formats.fit import Batch, checked_for_fit
from streamer.formats.header import MAX_TITLE_LINES, find_header, is_header
from streamer.formats.json_files import begins_as_json, json_tables
from streamer.formats.layout import MAX_DOCUMENT_BYTES, MAX_MESSAGE_BYTES, Layout
from streamer.formats.lines import BLOCK_BYTES, Block, Lookahead, read_blocks
from streamer.formats.outgoing import Messages, reading_messages, table_messages
from streamer.formats.records import RecordReader
from streamer.formats.table import Table
from streamer.settings import Settings

__all__ = ["file_messages", "open_readings", "read_file", "read_references", "reading_messages"]

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_CSV_SUFFIXES = {".csv", ".tsv"}
_DAMAGED = (OSError, EOFError, NotImplementedError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)

Tables = Iterator[tuple[Table, RecordReader]]

log = logging.getLogger(__name__)


def open_readings(
    path: Path | str, settings: Settings, stored: Mapping[str, Sequence[str]] | None = None
) -> tuple[Settings, Iterator[Decoded]]:
    """The settings with their schema settled, by the stored models or else the file, and the file's records.

    `stored` has the feature names of each target's stored model. This reads up to the first reading.
    """
    if settled := settle_schema(settings, stored or {}, list):
        return settled, read_file(path, Layout.of_readings(settled))
    batches, first = read_file(path, Layout.of_readings(settings.with_lists(None))), []
    for batch in batches:
        first.append(batch)
        if batch.readings:
            break
    lists = first[-1].lists if first else None
    return settings.with_lists(lists), chain(first, batches)


def read_references(path: Path | str, settings: Settings) -> Iterator[Decoded]:
    return read_file(path, Layout.of_references(settings))


def read_file(path: Path | str, layout: Layout) -> Iterator[Decoded]:
    """The file's records in order; "-" is standard input. A reject's origin is its line."""
    for _, _, decoded in _batches(path, layout):
        yield decoded


def file_messages(path: Path | str, layout: Layout) -> Iterator[Messages]:
    """Messages that a worker with the same layout decodes to the same readings, and as many rejects."""
    for table, reader, _ in _batches(path, layout):
        keys, values = table_messages(table, reader, layout)
        if values:
            yield keys, values


def _batches(path: Path | str, layout: Layout) -> Iterator[Batch]:
    name = "standard input" if str(path) == "-" else str(path)
    layout = layout.in_file()
    with ExitStack() as stack:
        try:
            stream = (
                sys.stdin.buffer
                if str(path) == "-"
                else stack.enter_context(Path(path).open("rb", BLOCK_BYTES))
            )
        except OSError as error:
            raise ConfigurationError(f"cannot read {name}: {error.strerror}") from None
        assert isinstance(stream, io.BufferedReader)
        try:
            tables = _tables(stream, Path(path), layout, stack)
            batches = (Batch(table, reader, reader.read(table)) for table, reader in tables)
            yield from checked_for_fit(batches, layout, live=not stream.seekable())
        except StreamerError as error:
            raise type(error)(f"{name}: {error}") from None
        except UnicodeError:
            raise ConfigurationError(f"{name} is not in {layout.section}.encoding") from None
        except _DAMAGED as error:
            raise StreamerError(f"cannot read {name}: {error}") from None


def _tables(file: io.BufferedReader, path: Path, layout: Layout, stack: ExitStack) -> Tables:
    size = os.fstat(file.fileno()).st_size if file.seekable() else None
    kind, stream, suffix = unpack(file, path, stack)
    total, unit = None, " lines"
    if kind == "parquet":
        from streamer.formats.parquet import ParquetReader

        parquet = ParquetReader(stream, layout)
        tables = Conventions(layout.keyed_by(parquet.fields)).settle(parquet.tables(), live=False)
        total, unit = parquet.rows, " rows"
    elif kind == "workbook":
        from streamer.formats.workbook import sheet_blocks

        tables = _csv_tables(sheet_blocks(stream, layout), size, layout)
    else:
        longest_line = MAX_DOCUMENT_BYTES if suffix == ".json" else MAX_MESSAGE_BYTES
        tables = _text_tables(
            read_blocks(stream, layout.options.encoding, longest_line), suffix, size, layout
        )
        total, unit = (size, "B") if size else (total, unit)
    with _progress(path, total, unit) as advance:
        for table, reader in tables:
            yield table, reader
            advance(file.tell() if unit == "B" else int(table.origins[-1]) if len(table) else 0)


def _text_tables(blocks: Iterator[Block], suffix: str, size: int | None, layout: Layout) -> Tables:
    ahead = Lookahead(blocks)
    if not any(line.strip() for _, line in ahead.lines()):
        return iter(())
    if suffix in _JSON_SUFFIXES or (
        suffix not in _CSV_SUFFIXES and _is_json(ahead, layout, live=size is None)
    ):
        return Conventions(layout).settle(json_tables(ahead.blocks(), layout), live=size is None)
    return _csv_tables(ahead.blocks(), size, layout)


def _is_json(ahead: Lookahead, layout: Layout, live: bool) -> bool:
    """Whether JSON comes before any header of CSV. Either may follow a title, or chatter such as "online"."""
    for number, line in islice(ahead.lines(), MAX_TITLE_LINES + 1):
        if begins_as_json(line):
            return True
        if not line.strip():
            continue
        refuse_line_protocol(line)
        if is_header(line, layout):
            break
        if live and number == (last := ahead.seen[-1]).first_line + last.text.count("\n") - 1:
            live = False
            needed = ", ".join(layout.needed)
            log.warning("line %d is neither JSON nor a header that names %s; waiting for one", number, needed)
    return False


def _csv_tables(blocks: Iterator[Block], size: int | None, layout: Layout) -> Tables:
    header, blocks = find_header(blocks, layout)
    layout = layout.keyed_by(header.positions)
    layout = replace(layout, totals=layout.options.time[0] in header.positions)
    conventions = Conventions(layout, header.separator)
    tables = DelimitedReader(header, layout, conventions).tables(blocks, size)
    return conventions.settle(tables, live=size is None)


@contextmanager
def _progress(path: Path, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
    """Gives a function to call with the amount done so far."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from tqdm import tqdm

    with tqdm(desc=path.name, total=total, unit=unit, unit_scale=True, leave=False) as bar:
        yield lambda done: bar.update(max(done - bar.n, 0))
