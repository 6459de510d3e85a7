"""Recognising a message that was committed before, which QoS 1 may deliver again.

A broker that sends a message again gives it the same packet id. A sensor or bridge that sends one again
does not, but if the message holds its own time, its bytes are proof enough. Without a time they are not,
since a steady sensor sends the same bytes again and again.
"""

import sqlite3
from collections import Counter
from collections.abc import Callable, Sequence
from hashlib import blake2b
from itertools import compress

from streamer.backends.mqtt.connection import Message

REMEMBERED = 50_000
"""Fewer than the 65,535 packet ids, so that an id which the broker uses again has been forgotten."""


class Received:
    """The table `received`: a digest and the packet id of each of the latest messages."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql
        sql.execute("CREATE TABLE IF NOT EXISTS received (id INTEGER PRIMARY KEY, digest, packet_id)")
        self._load()

    def new_among(
        self, messages: Sequence[Message], timed: Callable[[list[Message]], list[bool]]
    ) -> list[Message]:
        """The messages that have not come before. `timed` tells which messages hold their own time."""
        repeats, lookalikes, earlier = set(), [], set()
        for position, message in enumerate(messages):
            digest = _digest(message)
            known = digest in self._digests
            if known and (message.retained or (message.qos and (digest, message.packet_id) in self._packets)):
                repeats.add(position)
            elif known or digest in earlier:
                lookalikes.append(position)
            earlier.add(digest)
        verdicts = timed([messages[position] for position in lookalikes]) if lookalikes else []
        repeats.update(compress(lookalikes, verdicts))
        return [message for position, message in enumerate(messages) if position not in repeats]

    def stage(self, messages: Sequence[Message]) -> None:
        """Remember these messages, and forget the oldest, in the open transaction."""
        packets = [(_digest(message), message.packet_id) for message in messages]
        self._sql.executemany("INSERT INTO received (digest, packet_id) VALUES (?, ?)", packets)
        self._remember(packets)
        oldest = f"FROM received WHERE id <= (SELECT max(id) FROM received) - {REMEMBERED}"
        for packet in self._sql.execute(f"SELECT digest, packet_id {oldest}"):
            self._packets.discard(packet)
            self._digests[packet[0]] -= 1
            if not self._digests[packet[0]]:
                del self._digests[packet[0]]
        self._sql.execute(f"DELETE {oldest}")

    def forget_packet_ids(self) -> bool:
        """The broker has begun a new session, which numbers its packets afresh. Says if there were any."""
        changed = self._sql.execute("UPDATE received SET packet_id = NULL WHERE packet_id NOT NULL").rowcount
        self._load()
        return changed > 0

    def _load(self) -> None:
        # The indexes are in memory, since each commit would rewrite most pages of one on disk.
        self._digests: Counter[bytes] = Counter()
        self._packets: set[tuple[bytes, int]] = set()
        self._remember(self._sql.execute("SELECT digest, packet_id FROM received").fetchall())

    def _remember(self, packets: list[tuple[bytes, int]]) -> None:
        self._digests.update(digest for digest, _ in packets)
        self._packets.update(packets)


def _digest(message: Message) -> bytes:
    return blake2b(b"%b\0%b" % (message.topic.encode(), message.payload), digest_size=12).digest()
