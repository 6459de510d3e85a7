"""The journal: what a target's keys were given in one transaction, as MessagePack around columns.

An event names its key by the number in the key's stored row, which is shorter than the key. The journal
holds the model's input and nothing of its state, so a later release can replay it with its own model.
"""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.engine.checkpoint import JOURNAL, corrupt, seal
from streamer.formats.columns import Readings
from streamer.model.results import ORDINARY, Integers

_RECORD_BYTES = 900_000
"""A broker takes records of up to 1 MB by default."""
_NAME = re.compile(JOURNAL + rb"(\d{1,18})(?:/(\d{1,9}))?")


class Events(NamedTuple):
    """A batch of readings as a calibrator took it, or only what the join made of new references."""

    slots: Integers
    readings: Readings
    note: bytes = b""
    """The join's account of the references that sensors met among these readings."""
    met: Integers = np.zeros(0, np.int64)
    """The slots of those sensors."""

    @property
    def touched(self) -> Integers:
        return np.concatenate([self.slots, self.met]) if self.note else self.slots

    @property
    def taught(self) -> Integers:
        """The slots that may have been given a reference."""
        return np.concatenate([self.slots[~np.isnan(self.readings.y)], self.met])

    @property
    def size(self) -> int:
        """About how many bytes these take in the journal."""
        return 20 * len(self.slots) + self.readings.x.nbytes + len(self.note)


class Entry(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """Stored `Events`. A column that would say nothing, such as y where no reading has one, is empty."""

    numbers: bytes
    time: bytes
    x: bytes
    y: bytes = b""
    kind: bytes = b""
    y_std: bytes = b""
    sites: list[str] = []
    note: bytes = b""

    @property
    def count(self) -> int:
        return len(self.numbers) // 4


class Transaction(msgspec.Struct, array_like=True, gc=False):
    """All that one flush adds to the journal."""

    arrival_ms: float
    entries: list[Entry]


_decode = msgspec.msgpack.Decoder(Transaction).decode


def journal_records(sequence: int, transaction: Transaction) -> list[tuple[bytes, bytes]]:
    """`journal/SEQUENCE` and, for a transaction too long for one record, `journal/SEQUENCE/PART`."""
    payload = msgspec.msgpack.encode(transaction)
    return [
        seal(journal_name(sequence, part), payload[start : start + _RECORD_BYTES])
        for part, start in enumerate(range(0, len(payload), _RECORD_BYTES))
    ]


def journal_name(sequence: int, part: int) -> bytes:
    return b"%b%d/%d" % (JOURNAL, sequence, part) if part else b"%b%d" % (JOURNAL, sequence)


def place_in_journal(name: bytes) -> tuple[int, int]:
    """The sequence number and the part."""
    if not (match := _NAME.fullmatch(name)):
        raise corrupt(name, "it is not numbered")
    return int(match[1]), int(match[2] or 0)


def read_transaction(sequence: int, parts: dict[int, bytes], features: int) -> Transaction:
    name = journal_name(sequence, 0)
    try:
        transaction = _decode(b"".join(parts[part] for part in sorted(parts)))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise corrupt(name, str(error)) from None
    if any(len(each.x) != 8 * features * each.count for each in transaction.entries):
        raise corrupt(name, "its readings do not have this model's features")
    return transaction


def entry_of(events: Events, numbers: NDArray[np.uint32], rows: Integers | slice) -> Entry:
    """These rows of the events. `numbers` has one for each slot."""

    def packed(column: Any, dtype: str = "<f8") -> bytes:
        return b"" if column is None else column[rows].astype(dtype, copy=False).tobytes()

    readings = events.readings
    sites = [] if readings.sites is None else np.array(readings.sites, object)[rows].tolist()
    return Entry(
        packed(numbers[events.slots], "<u4"),
        packed(readings.time),
        packed(readings.x),
        packed(None if np.isnan(readings.y).all() else readings.y),
        packed(readings.kind, "u1"),
        packed(readings.y_std),
        sites,
        events.note,
    )


def readings_of(entries: Sequence[Entry], features: int) -> tuple[Integers, Readings]:
    """The keys' numbers and the readings of consecutive entries. The readings have no keys yet."""

    def column(field: str, dtype: str = "<f8", absent: float = np.nan) -> Any:
        filler = np.array(absent, dtype).tobytes()
        return np.frombuffer(b"".join(getattr(each, field) or filler * each.count for each in entries), dtype)

    def some_have(field: str) -> bool:
        return any(getattr(each, field) for each in entries)

    readings = Readings([], column("time"), column("x").reshape(-1, features), column("y"))
    if some_have("kind"):
        readings.kind = column("kind", "u1", ORDINARY)
    if some_have("y_std"):
        readings.y_std = column("y_std")
    if some_have("sites"):
        readings.sites = list(chain.from_iterable(each.sites or [""] * each.count for each in entries))
    return column("numbers", "<u4", 0).astype(np.int64), readings
