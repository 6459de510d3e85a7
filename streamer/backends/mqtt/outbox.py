"""Messages that were committed with the state, and that the broker has not confirmed yet."""

import logging
import sqlite3
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from streamer.backends.mqtt.connection import Connection

log = logging.getLogger(__name__)

_READ_AT_ONCE = 1000


class Outgoing(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False


class Outbox:
    """The table `outbox`. Its rows are published in order, and deleted once they are confirmed."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql
        sql.execute(
            "CREATE TABLE IF NOT EXISTS outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, "
            "topic TEXT NOT NULL, payload BLOB NOT NULL, retain INTEGER NOT NULL)"
        )
        self.size: int = sql.execute("SELECT count(*) FROM outbox").fetchone()[0]
        """How many messages are not confirmed."""
        self.confirmed: list[int] = []
        """The rows that the next `stage` deletes."""
        self.rewind()

    def rewind(self) -> None:
        """Start again from the oldest row, as a new connection must. Delete the confirmed rows first."""
        self.refused = 0
        """How many messages the broker has refused. They stay for the next connection."""
        self._last_read = 0
        self._ready: deque[tuple[int, str, bytes, int]] = deque()
        self._in_flight: dict[int, tuple[int, str]] = {}
        """The row and topic, by packet id."""

    def stage(self, messages: Iterable[Outgoing]) -> None:
        """Add these messages, and delete the confirmed ones, in the open transaction."""
        self._sql.executemany("DELETE FROM outbox WHERE id = ?", zip(self.confirmed, strict=True))
        self.confirmed.clear()
        query = "INSERT INTO outbox (topic, payload, retain) VALUES (?, ?, ?)"
        self.size += self._sql.executemany(query, messages).rowcount

    def send(self, connection: Connection) -> None:
        """Take the broker's answers, and publish as many more messages as it allows. Never waits."""
        for packet_id, refusal in connection.confirmed:
            self._settle(*self._in_flight.pop(packet_id), refusal)
        connection.confirmed.clear()
        while len(self._in_flight) < min(connection.send_maximum, self.size - self.refused) and self._read():
            row, topic, payload, retain = self._ready.popleft()
            self._in_flight[connection.publish(topic, payload, retain=bool(retain))] = row, topic

    def _read(self) -> bool:
        """Have the next rows ready, and say whether there are any."""
        if not self._ready:
            query = "SELECT id, topic, payload, retain FROM outbox WHERE id > ? ORDER BY id LIMIT ?"
            self._ready += self._sql.execute(query, [self._last_read, _READ_AT_ONCE])
            self._last_read = self._ready[-1][0] if self._ready else self._last_read
        return bool(self._ready)

    def _settle(self, row: int, topic: str, refusal: str | None) -> None:
        if refusal is None:
            self.confirmed.append(row)
            self.size -= 1
            return
        if not self.refused:
            log.error(
                "the broker refuses messages to %s (%s). They wait in the outbox: mend its access rules, "
                "and restart this worker",
                topic,
                refusal,
            )
        self.refused += 1
