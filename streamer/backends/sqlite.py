"""State in a SQLite file: the same records as in the state topic, as one partition.

Only one process changes the state at a time. A replay or a state tool holds SQLite's write lock for as
long as it runs. An MQTT worker cannot, since the tools must be able to leave commands for it, so it holds
a lock on a second, empty file instead.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, Self

import msgspec

from streamer.backends.store import await_workers, calibration_rows
from streamer.engine.checkpoint import MODEL, REPLAYED, Record, stored_features, target_prefix
from streamer.engine.effects import Effects
from streamer.errors import ConfigurationError, StateError

_APPLICATION_ID = int.from_bytes(b"STRM")
_LOCK_WAIT_SECONDS = 10
_READER_WAIT_SECONDS = 600
_TABLES = (
    "TABLE IF NOT EXISTS records (name BLOB PRIMARY KEY, value BLOB NOT NULL)",
    "TABLE IF NOT EXISTS calibrations (key TEXT NOT NULL, record TEXT NOT NULL)",
    "INDEX IF NOT EXISTS calibrations_by_key ON calibrations (key)",
    "TABLE IF NOT EXISTS commands (id INTEGER PRIMARY KEY AUTOINCREMENT, command BLOB NOT NULL)",
)

Role = Literal["reader", "tool", "replay", "worker"]
"""A tool may share the file with a worker, by leaving it commands. Any number of readers may join in."""


class SqliteStore:
    def __init__(self, path: Path, role: Role = "reader", *, creates: bool = False) -> None:
        if creates and not path.parent.is_dir():
            raise ConfigurationError(f"cannot keep state in {path}: name a file in a folder that exists")
        if not creates and not path.is_file():
            raise ConfigurationError(f'{path} does not exist: "streamer replay --state" or a worker makes it')
        self.path, self._role = path, role
        self._holds_write_lock = False
        self._last_command_taken = 0

    def __enter__(self) -> Self:
        try:
            with ExitStack() as stack:
                self.sql = sqlite3.connect(self.path, isolation_level=None, timeout=_LOCK_WAIT_SECONDS)
                stack.callback(self.sql.close)
                if self._role == "reader":
                    self._require_ours()
                else:
                    self._take_charge(stack)
                self._cleanup = stack.pop_all()
        except sqlite3.Error as error:
            raise self.explain(error) from None
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._cleanup.close()
        if isinstance(error, sqlite3.Error):
            raise self.explain(error) from None

    def partitions(self) -> list[int]:
        return [0]

    def place(self, keys: Collection[str], partitioner: str | None, *, search: bool) -> dict[str, int]:
        return dict.fromkeys(keys, 0)

    def read(self, partition: int = 0) -> Iterator[list[Record]]:
        cursor = self.sql.execute("SELECT name, value FROM records")
        while records := cursor.fetchmany(4096):
            yield records

    def positions(self, partition: int) -> dict[bytes, bytes]:
        return dict(self.named(REPLAYED))

    def get(self, name: bytes) -> bytes | None:
        row = self.sql.execute("SELECT value FROM records WHERE name = ?", [name]).fetchone()
        return row[0] if row else None

    def named(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        query = "SELECT name, value FROM records WHERE name BETWEEN ? AND ?"
        return self.sql.execute(query, [prefix, prefix + b"\xff"])

    def stored_features(self, targets: Iterable[str]) -> dict[str, list[str]]:
        """The features of those of these targets that have a stored model."""
        names = (target_prefix(target) + MODEL for target in targets)
        return stored_features([[(name, self.get(name)) for name in names]])

    def history(self, keys: Collection[str]) -> Iterator[dict[str, Any]]:
        # A database of format 1 has no such table until something writes to it.
        if self._scalar("SELECT count(*) FROM sqlite_master WHERE name = 'calibrations'"):
            query = "SELECT record FROM calibrations WHERE key = ? ORDER BY rowid"
            for key in keys:
                yield from (
                    msgspec.json.decode(text) for (text,) in self.sql.execute(query, [key]).fetchall()
                )

    def tell_workers(self, commands: Mapping[int, Sequence[bytes]]) -> bool:
        if self._holds_write_lock:
            return False
        self.begin()
        self._enqueue(commands[0])
        last = self._scalar("SELECT max(id) FROM commands")
        self.commit()
        query = f"SELECT count(*) FROM commands WHERE id <= {last}"
        await_workers(lambda: not self._scalar(query), str(self.path))
        return True

    def take_commands(self, partition: int = 0) -> list[bytes]:
        rows = self.sql.execute("SELECT id, command FROM commands ORDER BY id").fetchall()
        self._last_command_taken = rows[-1][0] if rows else 0
        return [command for _, command in rows]

    def write(self, effects: Sequence[Effects]) -> None:
        if not self._holds_write_lock:
            raise self._worker_runs_error()
        self.stage(effects)
        self.commit()

    def stage(self, effects: Sequence[Effects]) -> None:
        """Add effects to the open transaction."""
        self.sql.execute("DELETE FROM commands WHERE id <= ?", [self._last_command_taken])
        for each in effects:
            self.put(each.state)
            self._enqueue(message.command for message in each.messages)
            self.sql.executemany("INSERT INTO calibrations VALUES (?, ?)", calibration_rows(each))

    def put(self, records: Iterable[Record]) -> None:
        latest = dict(records).items()
        self.sql.executemany(
            "DELETE FROM records WHERE name = ?", ((name,) for name, value in latest if value is None)
        )
        self.sql.executemany(
            "INSERT INTO records VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
            (record for record in latest if record[1] is not None),
        )

    def begin(self) -> None:
        self.sql.execute("BEGIN IMMEDIATE")

    def commit(self) -> None:
        """One who holds the write lock takes it again at once, with a new transaction."""
        version = self._scalar("PRAGMA data_version")
        self.sql.execute("COMMIT")
        if self._holds_write_lock:
            self.begin()
            # The lock was free for a moment.
            if self._scalar("PRAGMA data_version") != version or self._worker_runs():
                raise StateError(
                    f"another process changed {self.path}; all work so far is saved, so run this again"
                )

    def explain(self, error: sqlite3.Error) -> StateError:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            return StateError(
                f"{self.path} is in use by another process, such as a replay: let that finish first"
            )
        return StateError(
            f"cannot use {self.path}: {error}. Nothing in it has changed since its last checkpoint"
        )

    def _take_charge(self, stack: ExitStack) -> None:
        """Become the one process that changes the state, or else, for a tool, defer to the worker."""
        self.begin()
        if self._scalar("SELECT count(*) FROM sqlite_master"):
            self._require_ours()
        if self._worker_runs():
            if self._role != "tool":
                raise self._worker_runs_error()
            self.sql.rollback()
            return
        # A commit waits for readers, which hold their locks only during a query.
        self.sql.execute(f"PRAGMA busy_timeout = {_READER_WAIT_SECONDS * 1000}")
        is_new = self._scalar("PRAGMA application_id") != _APPLICATION_ID
        self.sql.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        for table in _TABLES:
            self.sql.execute(f"CREATE {table}")
        if self._role == "worker":
            self._lock_as_worker(stack)
        else:
            self._holds_write_lock = True
            if is_new:
                self.commit()

    def _lock_as_worker(self, stack: ExitStack) -> None:
        lock = stack.enter_context(closing(sqlite3.connect(self._lock_path, isolation_level=None)))
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
        self.commit()
        # With a write-ahead log, a commit costs one write to the disk, and no reader holds it up.
        self.sql.execute("PRAGMA journal_mode = WAL")
        self.sql.execute("PRAGMA synchronous = FULL")

    def _require_ours(self) -> None:
        if self._scalar("PRAGMA application_id") != _APPLICATION_ID:
            raise StateError(f"{self.path} holds no Streamer state")

    @property
    def _lock_path(self) -> Path:
        return Path(f"{self.path.resolve()}-worker")

    def _worker_runs(self) -> bool:
        if not self._lock_path.exists():
            return False
        with closing(sqlite3.connect(self._lock_path, timeout=0)) as probe:
            try:
                probe.execute("PRAGMA schema_version")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                return True
        return False

    def _worker_runs_error(self) -> StateError:
        return StateError(f"a worker is running on {self.path}: stop it first")

    def _enqueue(self, commands: Iterable[bytes]) -> None:
        self.sql.executemany("INSERT INTO commands (command) VALUES (?)", zip(commands, strict=True))

    def _scalar(self, query: str) -> int:
        return int(self.sql.execute(query).fetchone()[0])


def read_history(path: Path, key: str) -> list[dict[str, Any]]:
    """A key's calibration records, oldest first. Any thread may call this."""
    with SqliteStore(path) as store:
        return list(store.history([key]))
