"""One partition of the keys: batches go in through `apply`, and their effects come out through `flush`.

Results depend on a key's events and on the commands that its partition has taken, in their order. They
never depend on where one batch ends and the next begins, on restarts, or on the wall clock.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from streamer.engine.calibrator import Calibrator
from streamer.engine.checkpoint import MODEL, TARGET, Record, split_target, target_prefix
from streamer.engine.checkpointer import Checkpoint
from streamer.engine.commands import (
    Adopt,
    Command,
    Expire,
    Freeze,
    Import,
    PoolEstimate,
    PoolSample,
    Reset,
    Thaw,
    decode_command,
)
from streamer.engine.effects import Answers, Effects, Predicted, Rejected
from streamer.engine.pool import PoolExchange
from streamer.engine.storage import Storage
from streamer.errors import StateError
from streamer.formats.columns import Decoded, Readings, Reject
from streamer.model.bank import UNKNOWN
from streamer.model.pool.sample import anchor_ids
from streamer.settings import Settings

log = logging.getLogger(__name__)


class References(NamedTuple):
    """Values for the reference join."""

    readings: Readings | Decoded
    arrival_ms: float


Batch = Decoded | Readings | References | Command | bytes
"""Bytes are an encoded command."""


class Partition:
    """It lives for one assignment, and is dropped whole if its effects cannot be committed."""

    def __init__(self, settings: Settings, number: int = 0, count: int = 1, *, live: bool = False) -> None:
        """This is partition `number` of `count`. It is `live` in a worker, which delivers its messages."""
        self.settings, self.number = settings, number
        self.calibrators = {name: Calibrator(own, name) for name, own in settings.by_target.items()}
        """By target name, which is "" in a configuration without `[targets]`."""
        self.key_limit = math.ceil(settings.input.max_keys / count)
        self._pools = {
            name: PoolExchange(pool, name, number, count, live=live)
            for name, calibrator in self.calibrators.items()
            if (pool := calibrator.bank.pool)
        }
        self._storages = {
            name: Storage(each, self._pools.get(name)) for name, each in self.calibrators.items()
        }
        self._arrival_ms = math.nan
        self._stored_targets: set[str] = set()
        self._effects = Effects(number)

    @property
    def key_count(self) -> int:
        return max(len(calibrator.slots) for calibrator in self.calibrators.values())

    @property
    def has_model(self) -> bool:
        """Whether the stored state says which model each target is for."""
        return all(storage.has_model for storage in self._storages.values())

    def apply(self, batch: Batch, *, source: Any = None, arrival_ms: float = math.nan) -> None:
        """`source` comes back in the effects. `arrival_ms` tells which keys are idle, and paces the pool."""
        self._arrival_ms = arrival_ms
        if isinstance(batch, Decoded | Readings):
            self._calibrate(self._within_key_limit(self._usable(batch, source), source), source, arrival_ms)
        elif isinstance(batch, References):
            references = self._usable(batch.readings, source)
            for name, calibrator in self.calibrators.items():
                calibrator.accept_references(references.of_target(name)[1], batch.arrival_ms, self._effects)
        elif isinstance(batch, bytes):
            # A queued command is read again after every restart, so a bad one must not stop the worker.
            try:
                self._obey(decode_command(batch))
            except (ValueError, StateError) as error:
                log.warning("ignoring a command that cannot be carried out: %s", error)
        else:
            self._obey(batch)

    def due(self, now_ms: float) -> bool:
        """Whether the pool has something to send. If no input comes, apply a `Tick`, and flush."""
        return any(pool.due(now_ms) for pool in self._pools.values())

    def flush(self, checkpoint: Checkpoint = "journal") -> Effects:
        """All that has been done since the last flush."""
        effects, self._effects = self._effects, Effects(self.number)
        for name, calibrator in self.calibrators.items():
            records, messages = (
                self._pools[name].exchange(self._arrival_ms) if name in self._pools else ([], [])
            )
            records += self._storages[name].checkpoint(checkpoint)
            prefix = target_prefix(name)
            effects.messages += messages
            effects.state += [(prefix + bare, value) for bare, value in records] if prefix else records
            effects.changed[name] = calibrator.changed.take()
        if len(self.calibrators) > 1:
            effects.new_keys = list(dict.fromkeys(effects.new_keys))
        return effects

    def finish_input(self) -> int:
        """At the end of a file, settle the join's counts, and return how many values still wait."""
        joins = [calibrator.join for calibrator in self.calibrators.values() if calibrator.join]
        return sum(join.finish(self._effects.counts.references) for join in joins)

    def drop(self, keys: list[str]) -> None:
        """Forget keys that have moved to another partition. Unlike a reset, this is not recorded."""
        for calibrator in self.calibrators.values():
            calibrator.forget(keys)

    def restore(self, records: Iterable[Record]) -> None:
        """Take the next stretch of the stored records. Those of a target that is not configured are left."""
        for name, own in _by_target(records).items():
            if own.get(MODEL):
                self._stored_targets.add(name)
            if name in self._storages:
                self._storages[name].restore(own.items())

    def finish_restore(self, *, mending: bool = False) -> None:
        """With `mending`, damaged records are no error, so that a reset or an import can replace them."""
        self._require_targets(self._stored_targets)
        for storage in self._storages.values():
            storage.finish_restore(mending=mending)
        for name, pool in self._pools.items():
            if not pool.begun:
                self.calibrators[name].bank.seed_pool()

    def _calibrate(self, readings: Readings, source: Any, arrival_ms: float) -> None:
        if not readings:
            return
        answers = {}
        for name, calibrator in self.calibrators.items():
            rows, own = readings.of_target(name)
            answers[name] = Answers(rows, own, *calibrator.process(own, arrival_ms, self._effects))
        self._effects.predicted.append(Predicted(readings, answers, source))
        self._effects.counts.events += len(readings)

    def _usable(self, batch: Decoded | Readings, source: Any) -> Readings:
        if isinstance(batch, Readings):
            return batch
        self._effects.counts.skipped += batch.skipped
        self._reject(batch.rejects, source)
        return batch.readings

    def _reject(self, rejects: list[Reject], source: Any) -> None:
        if rejects:
            self._effects.rejects.append(Rejected(source, rejects))
            self._effects.counts.rejects.update(reject.reason for reject in rejects)

    def _within_key_limit(self, readings: Readings, source: Any) -> Readings:
        """Reject the readings of new keys for which there is no room."""
        room = max(self.key_limit - self.key_count, 0)
        if len(readings) <= room:
            return readings
        unknown = np.all([each.bank.find(readings.keys) == UNKNOWN for each in self.calibrators.values()], 0)
        new = {row: readings.keys[row] for row in np.flatnonzero(unknown).tolist()}
        admitted = set(list(dict.fromkeys(new.values()))[:room])
        if not (refused := [row for row, key in new.items() if key not in admitted]):
            return readings
        origins = [-1] * len(refused) if readings.origin is None else readings.origin[refused].tolist()
        cause = f"is new, and its partition holds its share of input.max_keys ({self.key_limit:,} keys)"
        details = (f"the key {new[row]!r} {cause}" for row in refused)
        self._reject(
            [Reject(at, "too_many_keys", why) for at, why in zip(origins, details, strict=True)], source
        )
        return readings.take(np.delete(np.arange(len(readings)), refused))

    def _obey(self, command: Command) -> None:
        effects = self._effects
        match command:
            case Reset(key, target):
                for name in self._targets(target):
                    self.calibrators[name].reset(key, effects)
                    self._storages[name].forget([key])
                    if name in self._pools:
                        self._pools[name].forget(anchor_ids([key]).tolist())
            case Expire(before):
                for calibrator in self.calibrators.values():
                    calibrator.forget(calibrator.idle_keys(before))
            case Freeze(keys, target):
                for name in self._targets(target):
                    self.calibrators[name].freeze(keys, effects)
            case Thaw(keys, target):
                for name in self._targets(target):
                    self.calibrators[name].thaw(keys, effects)
            case Adopt(curves, reason, target, standby):
                for name in self._targets(target):
                    self.calibrators[name].adopt(curves, reason, effects, standby=standby)
            case Import(records, recorded):
                by_target = _by_target((name.encode(), value) for name, value in records.items())
                for name, own in by_target.items():
                    for target in self._targets(name) if own.keys() & {MODEL} else ():
                        self._storages[target].take_over(own, effects, recorded=recorded)
                        self.calibrators[target].bank.seed_pool()
            case PoolSample(target=target) | PoolEstimate(target=target) if target in self._pools:
                self._pools[target].obey(command)

    def _targets(self, target: str | None) -> list[str]:
        if target is not None and target not in self.calibrators:
            raise StateError(f"this configuration has no target {target!r}")
        return list(self.calibrators) if target is None else [target]

    def _require_targets(self, stored: set[str]) -> None:
        """Refuse to start afresh beside state that the user surely meant to carry on."""
        if stored and stored.isdisjoint(self.calibrators) and "" in {*stored, *self.calibrators}:
            before, now = ("without", "with") if "" in stored else ("with", "without")
            raise StateError(
                f"the state was made {before} [targets], and this configuration is one {now}: under the old "
                'one run "streamer state export", and then under a new name "streamer state import --target"'
            )


def _by_target(records: Iterable[Record]) -> dict[str, dict[bytes, Any]]:
    """The last value of each name."""
    latest = dict(records)
    if not any(name.startswith(TARGET) for name in latest):
        return {"": latest}
    by_target: dict[str, dict[bytes, Any]] = defaultdict(dict)
    for name, value in latest.items():
        target, bare = split_target(name)
        by_target[target][bare] = value
    return by_target
