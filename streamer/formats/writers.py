"""Predictions to standard output, or to a file whose name says its format."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Protocol

from streamer.errors import ConfigurationError, StreamerError
from streamer.formats.columns import Decoded, Readings
from streamer.formats.json_rows import json_lines
from streamer.formats.output import Answers, prediction_columns
from streamer.settings import Settings

_JSON_SUFFIXES = (".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".parquet")


class Writer(Protocol):
    def account_for(self, decoded: Decoded) -> None:
        """Note the rows of the input that will get no prediction, before its readings are written."""

    def write(self, readings: Readings, answers: Answers) -> None: ...

    def flush(self) -> None: ...

    def close(self, complete: bool) -> None:
        """Finish the file. If the run failed before anything was written, an older file is left alone."""


@contextmanager
def open_output(settings: Settings, path: Path | None) -> Iterator[Writer]:
    """None, or "-", is standard output."""
    writer = _writer(settings, None if str(path) == "-" else path)
    try:
        yield writer
    except BaseException:
        writer.close(complete=False)
        raise
    writer.close(complete=True)


def _writer(settings: Settings, path: Path | None) -> Writer:
    if path is None:
        return _LineWriter(settings, None)
    suffix = path.suffix.lower()
    if suffix not in (*_JSON_SUFFIXES, *_TABLE_SUFFIXES):
        raise ConfigurationError(
            f"cannot tell the format of {path}: end its name in .jsonl, .csv or .parquet"
        )
    if path.is_dir() or not path.parent.is_dir():
        raise ConfigurationError(f"cannot write to {path}: name a file in a folder that exists")
    if suffix in _JSON_SUFFIXES:
        return _LineWriter(settings, path)
    from streamer.formats.table_writer import TableWriter  # loads pyarrow

    return TableWriter(settings, path)


class _LineWriter:
    """JSON lines, as on the predictions topic. Rows without a prediction are reported elsewhere."""

    def __init__(self, settings: Settings, path: Path | None) -> None:
        self._settings, self._path = settings, path
        self._file: IO[bytes] | None = None

    def account_for(self, decoded: Decoded) -> None:
        pass

    def write(self, readings: Readings, answers: Answers) -> None:
        self._stream().writelines(json_lines(prediction_columns(self._settings, readings, answers)))

    def flush(self) -> None:
        if self._file or not self._path:
            self._stream().flush()

    def close(self, complete: bool) -> None:
        if self._path and (self._file or complete):
            self._stream().close()
        elif complete:
            self.flush()

    def _stream(self) -> IO[bytes]:
        if self._path is None:
            return sys.stdout.buffer
        try:
            self._file = self._file or self._path.open("wb")
        except OSError as error:
            raise StreamerError(f"cannot write {self._path}: {error.strerror}") from None
        return self._file
