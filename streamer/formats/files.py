"""CSV, JSON lines and Parquet, from a file or a pipe, in constant memory."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path

from streamer.errors import ConfigurationError, StreamerError
from streamer.formats.columns import Decoded
from streamer.formats.conventions import Conventions
from streamer.formats.decoding import settle_schema
from streamer.formats.delimited import DelimitedReader
from streamer.formats.fit import Batch, checked_for_fit
from streamer.formats.header import find_header
from streamer.formats.layout import Layout
from streamer.formats.lines import BLOCK_BYTES, Block, read_blocks
from streamer.formats.messages import JsonParser
from streamer.formats.outgoing import Messages, reading_messages, table_messages
from streamer.formats.records import RecordReader
from streamer.formats.table import Table
from streamer.settings import Settings

__all__ = ["file_messages", "open_readings", "read_file", "read_references", "reading_messages"]

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_CSV_SUFFIXES = {".csv", ".tsv"}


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
            tables = _tables(stream, Path(path), layout)
            yield from checked_for_fit(
                (Batch(table, reader, reader.read(table)) for table, reader in tables), layout
            )
        except StreamerError as error:
            raise type(error)(f"{name}: {error}") from None
        except UnicodeError:
            raise ConfigurationError(f"{name} is not in {layout.section}.encoding") from None
        except (OSError, EOFError, zlib.error) as error:
            raise StreamerError(f"cannot read {name}: {error}") from None


def _tables(stream: io.BufferedReader, path: Path, layout: Layout) -> Iterator[tuple[Table, RecordReader]]:
    size = os.fstat(stream.fileno()).st_size if stream.seekable() else None
    if path.suffix.lower() == ".parquet" or stream.peek(5).startswith(b"PAR1\x15"):
        from streamer.formats.parquet import ParquetReader

        parquet = ParquetReader(stream, layout)
        with _progress(path, parquet.rows, " rows") as advance:
            for table, reader in Conventions(layout.keyed_by(parquet.fields)).settle(
                parquet.tables(), live=False
            ):
                yield table, reader
                advance(table.origins[-1] if table.origins else 0)
        return
    source = gzip.GzipFile(fileobj=stream) if path.suffix.lower() == ".gz" else stream
    blocks = read_blocks(source, layout.options.encoding)
    with _progress(path, size, "B") as advance:
        for table, reader in _text_tables(blocks, path, size, layout):
            yield table, reader
            advance(stream.tell() if size else table.origins[-1] if table.origins else 0)


def _text_tables(
    blocks: Iterator[Block], path: Path, size: int | None, layout: Layout
) -> Iterator[tuple[Table, RecordReader]]:
    first = next((block for block in blocks if not block.text.isspace()), None)
    if first is None:
        return iter(())
    blocks = chain([first], blocks)
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    begins_as_json = first.text.lstrip().replace(" ", "").startswith(("{", "[{", "[]", "[\n"))
    if not suffixes & _CSV_SUFFIXES and (suffixes & _JSON_SUFFIXES or begins_as_json):
        return Conventions(layout).settle(_json_tables(blocks, layout), live=size is None)
    header, blocks = find_header(blocks, layout)
    layout = layout.keyed_by(header.positions)
    layout = replace(layout, totals=layout.options.time[0] in header.positions)
    conventions = Conventions(layout, header.separator)
    tables = DelimitedReader(header, layout, conventions).tables(blocks, size)
    return conventions.settle(tables, live=size is None)


def _json_tables(blocks: Iterator[Block], layout: Layout) -> Iterator[Table]:
    parser = JsonParser(layout)
    for block in blocks:
        lines = block.text.encode(errors="surrogateescape").split(b"\n")[:-1]
        numbers: range | list[int] = range(block.first_line, block.first_line + len(lines))
        if not all(map(bytes.strip, lines)):
            numbers = [number for number, line in zip(numbers, lines, strict=True) if line.strip()]
            lines = list(filter(bytes.strip, lines))
        table = parser.table(lines)
        whole = [reject.origin for reject in table.rejects if reject.element is None]
        table.originals = {numbers[position]: lines[position] for position in whole}
        table.unterminated = block.unterminated
        yield table.numbered(numbers)


@contextmanager
def _progress(path: Path, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
    """Gives a function to call with the amount done so far."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from tqdm import tqdm

    unit = unit if total else " lines"
    with tqdm(desc=path.name, total=total, unit=unit, unit_scale=True, leave=False) as bar:
        yield lambda done: bar.update(max(done - bar.n, 0))
