"""From one target's stored records back to its state in memory: the rows, and then a replay of the journal.

Records may come in any order, except that the last value of a name is the one that counts.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamer.engine.checkpoint import (
    JOURNAL,
    LATEST,
    LAYOUT,
    POSTERIOR,
    Record,
    corrupt,
    decode,
    format_of,
    unseal,
)
from streamer.engine.journal import (
    Entry,
    Events,
    Transaction,
    journal_name,
    place_in_journal,
    read_transaction,
    readings_of,
)
from streamer.engine.ledger import Ledger
from streamer.engine.rows import ROW_HEADER, layout_id, layout_name, split_rows
from streamer.errors import StateError
from streamer.formats.columns import Readings
from streamer.model.bank import UNKNOWN, Bank
from streamer.model.posteriors import Layout
from streamer.model.results import Integers

KINDS = (POSTERIOR, LATEST, JOURNAL, LAYOUT)
"""The records that a `Restorer` reads."""
_EVENTS_AT_ONCE = 1 << 17

Replay = Callable[[Events, Callable[[str], bool]], Events]
"""Takes journalled events and a test of whether a key's row lacks them, and returns those that it applied."""


class _Journalled(NamedTuple):
    sequence: int
    arrival_ms: float
    entry: Entry


class Restorer:
    def __init__(self, bank: Bank, ledger: Ledger) -> None:
        self._bank, self._ledger = bank, ledger
        self.damaged: dict[bytes, StateError] = {}
        """By name. A damaged record matters only if no later one replaces it."""
        self.layouts: dict[bytes, Layout] = {}
        self.journal: list[tuple[int, int]] = []
        """After the replay, the sequence number and part of each stored journal record."""
        self.last_sequence = 0
        self._own_layout = layout_id(bank.layout).to_bytes(4, "little")
        self._deferred: dict[bytes, bytes] = {}
        """Values that cannot be used until all the others have been read."""
        self._covered = np.zeros(0, np.int64)
        """By slot, the last journal record whose effect the key's row holds."""

    def read(self, records: Iterable[Record]) -> None:
        """Take a stretch of records, with each name at most once. Rows are loaded now, to spare memory."""
        current: dict[bytes, bytes] = {}
        format_1: dict[bytes, bytes] = {}
        for name, value in records:
            self._deferred.pop(name, None)
            self.damaged.pop(name, None)
            if not name.startswith(POSTERIOR):
                if value is not None:
                    self._deferred[name] = value
            elif value is None:
                self._release(name)
            else:
                try:
                    payload = unseal(name, value)
                except StateError as error:
                    self._refuse(name, error)
                    continue
                if format_of(value) == 1:
                    format_1[name] = payload
                elif payload.startswith(self._own_layout):
                    current[name] = payload
                else:
                    self._deferred[name] = value
        self._load(current, partial(self._load_rows, self._bank.layout))
        self._load(format_1, self._load_format_1)

    def finish_rows(self) -> None:
        """Load the rows that had to wait."""
        for name, value in self._take_deferred(LAYOUT):
            with self.noting_damage(name):
                self.layouts[name] = decode(name, value, Layout, msgspec.json.decode)
        known = {layout_name(layout_id(self._bank.layout)): self._bank.layout} | self.layouts
        for kind, load in (POSTERIOR, self._load_rows), (LATEST, self._load_latest):
            by_layout: dict[bytes, dict[bytes, bytes]] = {}
            for name, value in self._take_deferred(kind):
                with self.noting_damage(name):
                    payload = unseal(name, value)
                    if (layout := layout_name(int.from_bytes(payload[:4], "little"))) not in known:
                        raise corrupt(
                            name, f"the record {layout.decode()!r}, which names its fields, is missing"
                        )
                    by_layout.setdefault(layout, {})[name] = payload
            for layout, payloads in by_layout.items():
                self._load(payloads, partial(load, known[layout]))

    def replay_journal(self, replay: Replay) -> None:
        transactions = self._read_journal()
        if self._bank.slots:
            by_number = np.argsort(self._ledger.number)
            numbers = self._ledger.number[by_number].astype(np.int64)
            for run in _runs(transactions):
                wanted, readings = readings_of([each.entry for each in run], len(self._bank.spec.features))
                found = np.searchsorted(numbers, wanted).clip(max=len(numbers) - 1)
                slots = np.where((numbers[found] == wanted) & (wanted > 0), by_number[found], UNKNOWN)
                self._replay_run(run, slots, readings, replay)

    def _read_journal(self) -> dict[int, Transaction]:
        payloads: dict[int, dict[int, bytes]] = {}
        for name, value in self._take_deferred(JOURNAL):
            with self.noting_damage(name):
                sequence, part = place_in_journal(name)
                payloads.setdefault(sequence, {})[part] = unseal(name, value)
        self.journal = sorted((sequence, part) for sequence, parts in payloads.items() for part in parts)
        self.last_sequence = max(self.last_sequence, *payloads, 0)
        transactions = {}
        while payloads:
            sequence, parts = payloads.popitem()
            with self.noting_damage(journal_name(sequence, min(parts, default=0))):
                transactions[sequence] = read_transaction(sequence, parts, len(self._bank.spec.features))
        return transactions

    def _replay_run(
        self, run: list[_Journalled], slots: Integers, readings: Readings, replay: Replay
    ) -> None:
        ledger, note, first = self._ledger, run[0].entry.note, run[0].sequence
        counts = [each.entry.count for each in run]
        sequence = np.repeat([each.sequence for each in run], counts)
        arrival_ms = np.repeat([each.arrival_ms for each in run], counts)
        lacking = (slots != UNKNOWN) & (sequence > self._covered[slots])
        slots = np.where(lacking, slots, UNKNOWN)

        def lacks_run(key: str) -> bool:
            slot = self._bank.slots.get(key)
            return slot is not None and (not note or self._covered[slot] < first)

        applied = replay(Events(slots, readings, note), lacks_run)
        # Of two assignments to one slot the later wins, so these go from the newest to the oldest.
        touched = applied.touched[::-1]
        since = np.concatenate([sequence[lacking], np.full(len(applied.met), first)])[::-1]
        newly = ledger.behind_since[touched] == 0
        ledger.behind_since[touched[newly]] = since[newly]
        ledger.learned[applied.taught] = True
        ledger.arrival_ms[applied.slots] = arrival_ms[lacking]

    def _load(self, payloads: dict[bytes, bytes], load: Callable[[list[str], list[bytes]], None]) -> None:
        """Load rows together or, if that fails, one by one, to find those at fault."""
        if not payloads:
            return
        try:
            load([name.partition(b"/")[2].decode() for name in payloads], list(payloads.values()))
        except ValueError as error:
            if len(payloads) == 1:
                [name] = payloads
                self._refuse(name, corrupt(name, str(error)))
                return
            for name, payload in payloads.items():
                self._load({name: payload}, load)

    def _load_rows(self, layout: Layout, keys: list[str], payloads: list[bytes]) -> None:
        headers, fields = _split(payloads)
        slots = self._admit(keys)
        self._bank.load(slots, fields, layout, "whole")
        self._ledger.number[slots], self._ledger.unrecorded[slots] = headers["number"], False
        self._cover(slots, headers)

    def _load_latest(self, layout: Layout, keys: list[str], payloads: list[bytes]) -> None:
        headers, fields = _split(payloads)
        slots = self._bank.find(keys)
        held = np.flatnonzero(slots != UNKNOWN)
        same_key = self._ledger.number[slots[held]] == headers["number"][held]
        newer = held[same_key & (headers["sequence"][held] > self._covered[slots[held]])]
        self._bank.load(slots[newer], [fields[row] for row in newer.tolist()], layout, "readings")
        self._cover(slots[newer], headers[newer])

    def _load_format_1(self, keys: list[str], payloads: list[bytes]) -> None:
        slots = self._admit(keys)
        self._bank.posteriors.load_format_1(slots, payloads)
        self._ledger.unrecorded[slots] = True

    def _admit(self, keys: list[str]) -> Integers:
        slots = self._bank.slots_of(keys)
        self._ledger.reserve(len(self._bank.keys))
        self._covered = np.pad(self._covered, (0, len(self._ledger.number) - len(self._covered)))
        return slots

    def _cover(self, slots: Integers, headers: Any) -> None:
        self._covered[slots], self._ledger.arrival_ms[slots] = headers["sequence"], headers["arrival_ms"]
        self.last_sequence = int(headers["sequence"].max(initial=self.last_sequence))

    def _release(self, name: bytes) -> None:
        if (slot := self._bank.release(name.removeprefix(POSTERIOR).decode(errors="replace"))) is not None:
            self._ledger.clear(np.array([slot]))

    def _refuse(self, name: bytes, error: StateError) -> None:
        self.damaged.setdefault(name, error)
        if name.startswith(POSTERIOR):
            self._release(name)

    def _take_deferred(self, kind: bytes) -> list[tuple[bytes, bytes]]:
        return [(name, self._deferred.pop(name)) for name in list(self._deferred) if name.startswith(kind)]

    @contextmanager
    def noting_damage(self, name: bytes) -> Iterator[None]:
        try:
            yield
        except StateError as error:
            self._refuse(name, error)


def _split(payloads: list[bytes]) -> tuple[Any, list[bytes]]:
    if min(map(len, payloads)) < ROW_HEADER.itemsize:
        raise ValueError("it is too short for a row")
    return split_rows(payloads)


def _runs(transactions: dict[int, Transaction]) -> Iterator[list[_Journalled]]:
    """The entries in order, in groups that can be replayed in one call. One with a note stands alone."""
    run: list[_Journalled] = []
    count = 0
    for sequence in sorted(transactions):
        transaction = transactions.pop(sequence)
        for entry in transaction.entries:
            if run and (count >= _EVENTS_AT_ONCE or entry.note or run[-1].entry.note):
                yield run
                run, count = [], 0
            run.append(_Journalled(sequence, transaction.arrival_ms, entry))
            count += entry.count
    if run:
        yield run
