"""Decides which records keep one target's stored state equal to its state in memory.

Writing a key's row for each of its events would cost several times the predictions. Results are
deterministic, so a transaction writes its events instead, as one journal record, and the rows catch up
at a bounded rate, oldest first. A journal record is deleted once every key in it has been written since.

Every key in the journal has a stored row: a new key, or one that a command changed, is written at once.
A restore therefore ignores events whose key has no row, which is how a forgotten key stays forgotten.
"""

from collections import deque
from typing import Literal

import numpy as np

from streamer.engine.checkpoint import LATEST, POSTERIOR, Record, seal
from streamer.engine.join import Join
from streamer.engine.journal import Events, Transaction, entry_of, journal_name, journal_records
from streamer.engine.ledger import Ledger, SlotSet
from streamer.engine.rows import ROW_HEADER, join_rows, layout_id
from streamer.model.bank import Bank
from streamer.model.posteriors import Layout, Part
from streamer.model.results import Integers

Checkpoint = Literal["journal", "whole", "later"]
"""What a flush stores: a journal record and a few rows; every row that is behind, which leaves no
journal; or nothing, for a run that will either ask later or keep no state."""

_ROW_BYTES_PER_JOURNAL_BYTE = 1.3
"""More would shorten the journal, and so a restore. At this rate the journal is smaller than the rows,
and a reading with three features and a reference costs about 0.4 of its prediction."""
_LATEST_SURCHARGE = 5
"""A `LATEST` record is so short that it can be written this much less eagerly."""
_RECORD_OVERHEAD = 50
"""About what a row's name, checksum and header add."""
_ROWS_AT_ONCE = 4096
_LOOK_AHEAD = 64
"""How many more of the queued keys are looked at than the credit could pay for."""


class Checkpointer:
    def __init__(self, bank: Bank, join: Join | None, ledger: Ledger) -> None:
        self._bank, self._join, self._ledger = bank, join, ledger
        self._layout_id = layout_id(bank.layout)
        self._sequence = 1
        """Of the next flush."""
        self._next_number = 1
        self._events: list[Events] = []
        self._urgent = SlotSet()
        self._deleted: list[Record] = []
        self._journal: deque[tuple[int, int]] = deque()
        """The sequence number and part of each stored journal record, in order."""
        self._queue: deque[tuple[Integers, Integers]] = deque()
        """Slots that fell behind, with the `behind_since` that each had then, oldest first."""
        self._credit = 0.0
        """How many bytes of rows may be written."""
        self._latest_cost = _LATEST_SURCHARGE * (_part_bytes(bank.layout, "readings") + _RECORD_OVERHEAD)
        self._row_cost = bank.posteriors.row_bytes + _RECORD_OVERHEAD

    def resume(self, journal: list[tuple[int, int]], last_sequence: int) -> None:
        """Carry on after a restore, which has filled in the ledger."""
        self._journal = deque(journal)
        self._sequence = last_sequence + 1
        self._next_number = int(self._ledger.number.max(initial=0)) + 1
        behind = np.flatnonzero(self._ledger.behind_since)
        behind = behind[np.argsort(self._ledger.behind_since[behind], kind="stable")]
        self._queue.append((behind, self._ledger.behind_since[behind]))

    def note(self, events: Events) -> None:
        """The keys have been given these events."""
        self._events.append(events)

    def rewrite(self, slots: Integers) -> None:
        """These keys have changed in a way that the journal cannot repeat."""
        self._urgent.add(slots)

    def delete_rows(self, keys: list[str]) -> None:
        self._deleted += ((kind + key.encode(), None) for key in keys for kind in (POSTERIOR, LATEST))

    def flush(self, checkpoint: Checkpoint) -> list[Record]:
        pending, self._events = self._events, []
        for events in pending:
            if checkpoint == "journal":
                self._fall_behind(events)
            else:
                self._urgent.add(events.touched)
        if checkpoint == "later":
            return []
        if checkpoint == "whole":
            self._urgent.add(np.flatnonzero(self._ledger.behind_since))
        records, self._deleted = self._deleted, []
        records += self._join.checkpoint() if self._join else []
        records += self._write(self._urgent.take(), "whole")
        due = self._take_due()
        learned = self._ledger.learned[due]
        records += self._write(due[learned], "whole") + self._write(due[~learned], "readings")
        records += self._write_journal(pending) + self._trim_journal()
        self._sequence += 1
        return records

    def _fall_behind(self, events: Events) -> None:
        ledger, touched = self._ledger, events.touched
        ledger.learned[events.taught] = True
        if len(newly := np.unique(touched[ledger.behind_since[touched] == 0])):
            ledger.behind_since[newly] = self._sequence
            self._queue.append((newly, np.full(len(newly), self._sequence)))
            self._urgent.add(newly[ledger.number[newly] == 0])
        self._credit += _ROW_BYTES_PER_JOURNAL_BYTE * events.size

    def _take_due(self) -> Integers:
        """The keys that are furthest behind, as many as the credit pays for."""
        due = [np.zeros(0, np.int64)]
        while self._queue:
            slots, since = self._queue.popleft()
            head = slots[: _LOOK_AHEAD + int(self._credit) // min(self._latest_cost, self._row_cost)]
            waiting = self._ledger.behind_since[head] == since[: len(head)]  # The rest were written since.
            costs = np.cumsum(waiting * self._costs(head))
            paid = int(np.searchsorted(costs, self._credit, side="right"))
            due.append(head[:paid][waiting[:paid]])
            self._credit -= costs[paid - 1] if paid else 0
            if paid < len(slots):
                self._queue.appendleft((slots[paid:], since[paid:]))
            if paid < len(head):
                return np.concatenate(due)
        self._credit = 0.0
        return np.concatenate(due)

    def _costs(self, slots: Integers) -> Integers:
        costs = np.where(self._ledger.learned[slots], self._row_cost, self._latest_cost)
        if self._join:
            costs += self._join.snapshot_bytes([self._bank.keys[slot] or "" for slot in slots.tolist()])
        return costs

    def _write(self, slots: Integers, part: Part) -> list[Record]:
        ledger, records = self._ledger, list[Record]()
        ledger.behind_since[slots] = ledger.learned[slots] = 0
        for first in range(0, len(slots), _ROWS_AT_ONCE):
            held = {
                key: slot
                for slot in slots[first : first + _ROWS_AT_ONCE].tolist()
                if (key := self._bank.keys[slot]) is not None
            }
            records += self._rows(list(held), np.fromiter(held.values(), np.int64), part)
            if self._join:
                records += self._join.snapshot(list(held))
        return records

    def _rows(self, keys: list[str], slots: Integers, part: Part) -> list[Record]:
        ledger = self._ledger
        unnumbered = slots[ledger.number[slots] == 0]
        ledger.number[unnumbered] = self._next_number + np.arange(len(unnumbered))
        self._next_number += len(unnumbered)
        headers = np.empty(len(slots), ROW_HEADER)
        headers["layout"], headers["sequence"] = self._layout_id, self._sequence
        headers["number"], headers["arrival_ms"] = ledger.number[slots], ledger.arrival_ms[slots]
        kind = POSTERIOR if part == "whole" else LATEST
        payloads = join_rows(headers, self._bank.dump(slots, part))
        return [seal(kind + key.encode(), payload) for key, payload in zip(keys, payloads, strict=True)]

    def _write_journal(self, pending: list[Events]) -> list[Record]:
        """The events of those keys whose rows were not written just now."""
        ledger, entries, arrival_ms = self._ledger, [], np.nan
        for events in pending:
            if (behind := ledger.behind_since[events.touched] > 0).any():
                # A note counts positions in the whole batch.
                rows = slice(None) if events.note or behind.all() else np.flatnonzero(behind)
                entries.append(entry_of(events, ledger.number, rows))
                arrival_ms = np.fmax.reduce(ledger.arrival_ms[events.slots], initial=arrival_ms)
        if not entries:
            return []
        records = journal_records(self._sequence, Transaction(float(arrival_ms), entries))
        self._journal += ((self._sequence, part) for part in range(len(records)))
        return [*records]

    def _trim_journal(self) -> list[Record]:
        oldest_needed = self._queue[0][1][0] if self._queue else self._sequence + 1
        records: list[Record] = []
        while self._journal and self._journal[0][0] < oldest_needed:
            records.append((journal_name(*self._journal.popleft()), None))
        return records


def _part_bytes(layout: Layout, part: Part) -> int:
    fields = [(each["name"], each["dtype"], tuple(each["shape"])) for each in layout if each["part"] == part]
    return np.dtype(fields).itemsize
