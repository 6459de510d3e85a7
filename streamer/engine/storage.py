"""A calibrator as named records: writing them, reading them back, and importing another's."""

from collections.abc import Iterable

import numpy as np

from streamer.engine import restorer
from streamer.engine.calibrator import Calibrator
from streamer.engine.checkpoint import (
    DORMANT,
    FORMAT,
    MODEL,
    POOL,
    Record,
    check_model,
    corrupt,
    features_of,
    format_of,
    key_of,
    model_record,
)
from streamer.engine.checkpointer import Checkpoint
from streamer.engine.effects import Effects
from streamer.engine.pool import BEGUN, PoolExchange
from streamer.engine.restorer import Restorer
from streamer.engine.rows import layout_record


class Storage:
    """Names here have no target in front."""

    def __init__(self, calibrator: Calibrator, pool: PoolExchange | None) -> None:
        self._calibrator, self._pool = calibrator, pool
        self._restorer = Restorer(calibrator.bank, calibrator.ledger)
        self._damaged = self._restorer.damaged
        self._model: bytes | None = None
        self._described = False
        """Whether the store has this release's `MODEL` and `LAYOUT` records."""
        self._imported: list[Record] = []

    @property
    def has_model(self) -> bool:
        """Whether the stored state says which model it is for."""
        return self._model is not None

    def checkpoint(self, checkpoint: Checkpoint) -> list[Record]:
        calibrator = self._calibrator
        rows = calibrator.checkpointer.flush(checkpoint)
        if checkpoint == "later":
            return []
        records, self._imported = self._imported, []
        # Before any input has shown which features are lists, the model is not known yet.
        if not self._described and (calibrator.slots or calibrator.settings.lists is not None):
            model = model_record(calibrator.spec.identity())
            records += [model, layout_record(calibrator.bank.layout)]
            self._model, self._described = model[1], True
        return (
            records + rows + calibrator.dormant.checkpoint() + (self._pool.checkpoint() if self._pool else [])
        )

    def restore(self, records: Iterable[Record]) -> None:
        """Take the next stretch of a store's records."""
        calibrator, rows = self._calibrator, list[Record]()
        for name, value in dict(records).items():
            if name.startswith(restorer.KINDS):
                rows.append((name, value))
                continue
            self._damaged.pop(name, None)
            with self._restorer.noting_damage(name):
                if name == MODEL:
                    self._model = value
                elif name.startswith(DORMANT):
                    calibrator.dormant.restore(name, value)
                elif name.startswith(POOL):
                    if self._pool:
                        self._pool.restore(name, value)
                    elif name == BEGUN and value:  # What keys learn from now on, a later pool must be told.
                        self._imported.append((name, None))
                elif calibrator.join:
                    calibrator.join.restore(name, value)
        self._restorer.read(rows)

    def finish_restore(self, *, mending: bool = False) -> None:
        """With `mending`, leave out what is damaged, so that a reset or an import can replace it."""
        calibrator = self._calibrator
        self._check_model()
        self._restorer.finish_rows()
        if calibrator.join:
            calibrator.join.finish_restore()
        if mending or not self._damaged:
            self._restorer.replay_journal(calibrator.replay)
        if self._damaged and not mending:
            raise next(iter(self._damaged.values()))
        calibrator.checkpointer.resume(self._restorer.journal, self._restorer.last_sequence)
        calibrator.changed.add(np.fromiter(calibrator.slots.values(), np.int64))
        self._described = (
            format_of(self._model or b"") == FORMAT
            and MODEL not in self._damaged
            and layout_record(calibrator.bank.layout)[0] in self._restorer.layouts
        )

    def _check_model(self) -> None:
        if self._model is None:
            if self._calibrator.slots:
                self._damaged[MODEL] = corrupt(MODEL, "it is missing, so nothing says which model made these")
            return
        with self._restorer.noting_damage(MODEL):
            features_of(self._model)
        if MODEL not in self._damaged:
            check_model(self._model, self._calibrator.spec.identity())

    def forget(self, keys: list[str]) -> None:
        """Delete whatever is damaged among these keys' records."""
        wanted = set(keys)
        self._delete_damaged([name for name in self._damaged if key_of(name) in wanted])

    def take_over(self, records: dict[bytes, bytes], effects: Effects, *, recorded: bool) -> None:
        """Import a backup's records. Raises StateError, and changes nothing, unless they all open."""
        calibrator = self._calibrator
        source = Calibrator(calibrator.settings)
        reader = Storage(source, PoolExchange(source.bank.pool) if source.bank.pool else None)
        reader.restore(records.items())
        reader.finish_restore()
        keys, replaced = list(source.slots), [*source.slots, *source.dormant]
        last_records = calibrator.last_records(keys)
        calibrator.forget(replaced)
        self.forget(replaced)
        self._delete_damaged([name for name in self._damaged if key_of(name) is None])
        slots, theirs = calibrator.admit(keys, effects), source.bank.find(keys)
        calibrator.bank.load(slots, source.bank.dump(theirs), source.bank.layout)
        calibrator.ledger.arrival_ms[slots] = source.arrival_times(theirs)
        calibrator.rewritten(slots)
        if recorded:
            calibrator.record_import(slots, *last_records, effects)
        else:
            calibrator.ledger.unrecorded[slots] = source.ledger.unrecorded[theirs]
            calibrator.record_migrated(slots, effects)
        for key, dormant in source.dormant.items():
            calibrator.dormant.put(key, dormant)
        for name, value in records.items():
            if not name.startswith((*restorer.KINDS, DORMANT, POOL)) and name != MODEL:
                if calibrator.join:
                    calibrator.join.restore(name, value)
                if key_of(name) is None:  # A key's part of the join is written with its row.
                    self._imported.append((name, value))
        if calibrator.join:
            calibrator.join.finish_restore()
        if self._pool and source.bank.pool:
            self._pool.take_over(source.bank.pool)

    def _delete_damaged(self, names: list[bytes]) -> None:
        for name in names:
            del self._damaged[name]
            self._imported.append((name, None))
