"""A file's last line that has no line end. It is learned, and unlearned if it proves to be half written."""

import logging
from pathlib import Path

import msgspec

from streamer.backends.sqlite import SqliteStore
from streamer.engine.checkpoint import REPLAYED, Record, decode, seal

log = logging.getLogger(__name__)

_NAME = REPLAYED + b"last-line"
_TAIL_BYTES = 256


class _Change(msgspec.Struct, array_like=True):
    name: bytes
    before: bytes | None
    after: bytes | None


class _LastLine(msgspec.Struct):
    file_size: int
    tail: bytes
    """The last bytes of the file."""
    changes: list[_Change]
    calibrations: list[str]
    """The calibration records that the line gave rise to."""


def undo_record(
    database: SqliteStore, path: Path, size: int, state: list[Record], calibrations: list[str]
) -> Record:
    """What it takes to undo these changes, which the last line alone has made. Store them afterwards."""
    changes = [_Change(name, database.get(name), value) for name, value in dict(state).items()]
    return seal(_NAME, msgspec.msgpack.encode(_LastLine(size, _tail(path, size)[:-1], changes, calibrations)))


def unlearn_if_half_written(database: SqliteStore, path: Path) -> None:
    """If this file carries on an earlier run's last line, put the state back as it was before that line."""
    if (value := database.get(_NAME)) is None or not path.is_file():
        return
    line = decode(_NAME, value, _LastLine, msgspec.msgpack.decode)
    tail = _tail(path, line.file_size)
    if tail[:-1] != line.tail or tail[-1:] in b"\r\n":
        return
    if all(database.get(change.name) == change.after for change in line.changes):
        database.put((change.name, change.before) for change in line.changes)
        database.sql.executemany(
            "DELETE FROM calibrations WHERE record = ?", zip(line.calibrations, strict=True)
        )
    else:
        log.warning("a line of %s was half written when it was learned, and it is too late to mend", path)
    database.put([(_NAME, None)])


def _tail(path: Path, size: int) -> bytes:
    """The bytes before that offset, and the one at it, which is a line end if the file has no more."""
    start = max(size - _TAIL_BYTES, 0)
    with path.open("rb") as file:
        file.seek(start)
        return (file.read(size - start + 1) + b"\n")[: size - start + 1]
