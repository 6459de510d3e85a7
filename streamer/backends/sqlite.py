"""Checkpoints in a SQLite file: the same records as in the state topic, as one partition."""

import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import TracebackType
from typing import Self

from streamer.engine.checkpoint import Record
from streamer.errors import ConfigurationError, StateError

_APPLICATION_ID = int.from_bytes(b"STRM")
_LOCK_WAIT_SECONDS = 10
_READER_WAIT_SECONDS = 600


class SqliteStore:
    """A writer holds the write lock throughout, so two never build on the same checkpoint."""

    def __init__(self, path: Path, *, writes: bool = False, creates: bool = False) -> None:
        if not creates and not path.is_file():
            raise ConfigurationError(f'{path} does not exist: "streamer replay --state" makes it')
        self._path, self._writes = path, writes

    def __enter__(self) -> Self:
        try:
            self._database = sqlite3.connect(self._path, isolation_level=None, timeout=_LOCK_WAIT_SECONDS)
            self._version = self._begin()
            if self._scalar("PRAGMA application_id") != _APPLICATION_ID:
                self._create()
        except sqlite3.Error as error:
            raise self._explain(error) from None
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._database.close()
        if isinstance(error, sqlite3.Error):
            raise self._explain(error) from None

    def partitions(self) -> list[int]:
        return [0]

    def place(self, keys: list[str], partitioner: str | None) -> dict[str, int]:
        return dict.fromkeys(keys, 0)

    def read(self, partition: int = 0) -> Iterator[list[Record]]:
        cursor = self._database.execute("SELECT name, value FROM records")
        while records := cursor.fetchmany(4096):
            yield records

    def get(self, name: bytes) -> bytes | None:
        row = self._database.execute("SELECT value FROM records WHERE name = ?", [name]).fetchone()
        return row[0] if row else None

    def named(self, prefix: bytes) -> list[tuple[bytes, bytes]]:
        query = "SELECT name, value FROM records WHERE name BETWEEN ? AND ?"
        return self._database.execute(query, [prefix, prefix + b"\xff"]).fetchall()

    def write(self, records_by_partition: Iterable[tuple[int, list[Record]]]) -> None:
        """Commit all the records, or none."""
        for _, records in records_by_partition:
            latest = dict(records).items()
            self._database.executemany(
                "DELETE FROM records WHERE name = ?", ((name,) for name, value in latest if value is None)
            )
            self._database.executemany(
                "INSERT INTO records VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
                (record for record in latest if record[1] is not None),
            )
        self._database.execute("COMMIT")
        # The lock is free for a moment between two transactions.
        if self._begin() != self._version:
            raise StateError(
                f"another process changed {self._path}; all work so far is saved, so run this again"
            )

    def tell_workers(self, partitions: list[int], command: bytes) -> bool:
        """Nothing else runs on a database whose lock this holds."""
        return False

    def _begin(self) -> int:
        # A reader holds a lock only during a query, so that slow output never holds up a replay.
        if self._writes:
            self._database.execute("BEGIN IMMEDIATE")
            self._database.execute(f"PRAGMA busy_timeout = {_READER_WAIT_SECONDS * 1000}")
        return self._scalar("PRAGMA data_version")

    def _create(self) -> None:
        if self._scalar("SELECT count(*) FROM sqlite_master") or not self._writes:
            raise StateError(f"{self._path} holds no Streamer state")
        self._database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        self._database.execute("CREATE TABLE records (name BLOB PRIMARY KEY, value BLOB NOT NULL)")
        self.write([])

    def _scalar(self, query: str) -> int:
        return int(self._database.execute(query).fetchone()[0])

    def _explain(self, error: sqlite3.Error) -> StateError:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            return StateError(
                f"{self._path} is in use by another process, such as a replay: let that finish first"
            )
        return StateError(
            f"cannot use {self._path}: {error}. Nothing in it has changed since its last checkpoint"
        )
