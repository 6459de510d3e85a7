"""Calibrations by key. The engine and the library both keep their keys here."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamer.model.keys import CodedKeys
from streamer.model.pool.estimate import FleetCurve
from streamer.model.pool.kernel import Events
from streamer.model.pool.moments import KEPT
from streamer.model.pool.pool import Pool
from streamer.model.pool.records import COPY, with_loans
from streamer.model.pool.seed import drawn_from_curves
from streamer.model.posteriors import Layout, Part, Pools, Posteriors
from streamer.model.results import (
    Curves,
    Floats,
    Integers,
    Posterior,
    Predictions,
    Records,
    Summary,
)
from streamer.model.runner import column
from streamer.model.spec import ModelSpec

__all__ = ["UNKNOWN", "Bank", "CodedKeys"]

UNKNOWN = -1
"""What `Bank.find` gives for a key that has no slot."""
_USUAL_DOF = 50.0


class Bank:
    """Gives each key a slot in `posteriors`. The slot of a released key goes to the next new one."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.posteriors = Posteriors(spec)
        self.slots: dict[str, int] = {}
        self.keys: list[str | None] = []
        """By slot; None where a slot is free."""
        self._free: list[int] = []
        self.pool = Pool(spec) if spec.pool else None

    def __len__(self) -> int:
        return len(self.slots)

    def slots_of(self, keys: Sequence[str]) -> Integers:
        """The slot of each key. A new key is given a fresh one."""
        return _for_each_key(self._find_or_admit, keys)

    def find(self, keys: Sequence[str]) -> Integers:
        """The slot of each key, or UNKNOWN. No key is added."""
        return _for_each_key(self._find, keys)

    def release(self, key: str) -> int | None:
        """Forget a key, and return the slot that it had, if any."""
        slot = self.slots.pop(key, None)
        if slot is not None:
            self.keys[slot] = None
            self._free.append(slot)
            self.posteriors.clear([slot])
        return slot

    def copy(self, keys: list[str]) -> "Bank":
        """A bank of these keys alone, in slots 0, 1, ..., that predicts as this one does now."""
        copied = Bank(self.spec)
        copied.load(copied.slots_of(keys), self.dump([self.slots[key] for key in keys]), self.layout)
        if self.pool and copied.pool:
            copied.pool.adopt(self.pool.estimate)
        return copied

    def step(
        self, slots: Integers, time: Floats, x: Floats, y: Floats, pools: Pools | None = None,
        *, kind: ArrayLike | None = None, y_std: ArrayLike | None = None, records: bool = True,
    ) -> Predictions:  # fmt: skip
        """Predict each event and then learn it, as `Posteriors.step` does, with the pool's help."""
        predictions = self.posteriors.step(slots, time, x, y, pools, kind=kind, y_std=y_std, records=records)
        if not self.pool:
            return predictions
        events = _events(slots, time, x, y, pools, kind)
        if not (loans := self.pool.step(events, predictions, self.posteriors.frozen(slots))):
            return predictions
        lent = np.concatenate([each.slot for each in loans])
        # A key may have had records of its own later in the batch, whose time decides when its next is due.
        last_ids, last_times = self.posteriors.last_records(lent)
        self.posteriors.continue_records(lent, last_ids + 1, last_times)
        return with_loans(predictions, events.slots, loans)

    def repeat(
        self, slots: Integers, time: Floats, x: Floats, y: Floats, pools: Pools | None = None,
        *, kind: ArrayLike | None = None, y_std: ArrayLike | None = None,
    ) -> Predictions:  # fmt: skip
        """Bring keys' rows up to date with events that the pool has already had, as from a journal."""
        own = self.posteriors.step(slots, time, x, y, pools, kind=kind, y_std=y_std, records=False)
        if self.pool:
            self.pool.remember(_events(slots, time, x, y, pools, kind), own, self.posteriors.frozen(slots))
        return own

    def predict(self, slots: Integers, time: Floats, x: Floats) -> Predictions:
        """Predict each event, and change nothing."""
        predictions = self.posteriors.predict(slots, time, x)
        if self.pool:
            frozen = self.posteriors.frozen(slots)
            self.pool.blend(_events(slots, time, x), predictions, frozen, 0, len(predictions))
        return predictions

    def fleet_curve(self) -> FleetCurve | None:
        """None without a pool, and until it has enough references."""
        estimate = self.pool.estimate if self.pool else None
        return None if estimate is None else FleetCurve.of(self.spec, estimate)

    def describe(self, slots: ArrayLike) -> list[Posterior]:
        return self.or_borrowed(self.posteriors.describe(slots))

    def or_borrowed(self, posteriors: list[Posterior]) -> list[Posterior]:
        """These posteriors, with the fleet's curve for each that has none of its own."""
        if (fleet := self.fleet_curve()) is None:
            return posteriors
        return [fleet.for_key(own.n) if np.isnan(own.std_error).all() else own for own in posteriors]

    def summary(self, slots: ArrayLike) -> Summary:
        """With a pool, each key's last reading is as the present estimate would have it."""
        own = self.posteriors.summary(slots)
        if self.pool is None or self.pool.estimate is None:
            return own
        age = np.maximum(own.last_reading_time - own.last_reference_time, 0) / 1000
        last = Predictions(
            own.mean, own.predictive_std**2, own.model_std**2, own.lower, own.upper, age, own.n, own.status,
            own.correction, own.calibration, squared_scale=own.predictive_std**2,
            dof=np.full(len(age), _USUAL_DOF),
        )  # fmt: skip
        left_alone = own.frozen | np.isnan(own.x[:, 0])
        self.pool.blend(_events(slots, own.last_reading_time, own.x), last, left_alone, 0, len(last))
        spreads = np.sqrt(last.variance), np.sqrt(last.model_variance), last.upper - last.mean
        return replace(own, predictive_std=spreads[0], model_std=spreads[1], half_width=spreads[2])

    def adopt(self, slots: Integers, curves: Curves, reason: str, time: ArrayLike) -> Records:
        """As `Posteriors.adopt`, but a pool knows how far two units differ, which a copy must allow for."""
        if self.pool:
            self.pool.members.moments[slots] = 0
        if reason != "copy" or (fleet := self.fleet_curve()) is None:
            return self.posteriors.adopt(slots, curves, reason, time)
        covariance = np.nan_to_num(curves.covariance) + 2 * fleet.covariance
        records = self.posteriors.adopt(slots, replace(curves, covariance=covariance, n=None), "set", time)
        return replace(records, reason=np.full(len(records), COPY, np.uint8))

    def freeze(self, slots: Integers, time: ArrayLike) -> Records:
        """A key that borrows is first given the fleet's present curve, so that it has one to keep to."""
        if self.pool and (fleet := self.fleet_curve()):
            borrowing = slots[np.isnan(self.posteriors.curves(slots).covariance).all(axis=(1, 2))]
            self._unrecorded(borrowing, fleet.repeated(len(borrowing)))
            self.pool.members.moments[borrowing, KEPT] = True
        return self.posteriors.freeze(slots, time)

    def thaw(self, slots: Integers, time: ArrayLike) -> Records:
        """A key that was borrowing goes back to following the fleet."""
        if not self.pool:
            return self.posteriors.thaw(slots, time)
        kept = slots[self.pool.members.moments[slots, KEPT] != 0]
        records, own = self.posteriors.thaw(slots, time), self.posteriors.curves(kept)
        self._unrecorded(kept, replace(own, mean=own.mean * np.nan))
        self.pool.members.moments[kept] = 0
        return records

    def _unrecorded(self, slots: Integers, curves: Curves) -> None:
        records = self.posteriors.adopt(slots, curves, "set", np.nan)
        self.posteriors.continue_records(slots, records.id - 1)

    def seed_pool(self) -> None:
        """Give a pool that has no estimate what the keys learned before it was switched on."""
        if self.pool and self.pool.estimate is None and not len(self.pool.sample):
            self.pool.seed(drawn_from_curves(self.posteriors, self.pool.members.anchor_ids))

    @property
    def layout(self) -> Layout:
        return self.posteriors.layout + (self.pool.members.layout if self.pool else [])

    def dump(self, slots: ArrayLike, part: Part = "whole") -> list[bytes]:
        rows = self.posteriors.dump(slots, part)
        return self.pool.members.appended(slots, rows) if self.pool and part == "whole" else rows

    def load(self, slots: ArrayLike, payloads: Sequence[bytes], layout: Layout, part: Part = "whole") -> None:
        """Rows may have been dumped with a pool or without."""
        if self.pool and part == "whole":
            payloads, layout = self.pool.members.load(slots, payloads, layout)
        self.posteriors.load(slots, payloads, layout, part)

    def _find(self, keys: Sequence[str]) -> Integers:
        return np.fromiter(map(self.slots.get, keys, repeat(UNKNOWN)), np.int64, len(keys))

    def _find_or_admit(self, keys: Sequence[str]) -> Integers:
        try:
            return np.fromiter(map(self.slots.__getitem__, keys), np.int64, len(keys))
        except KeyError:
            distinct = dict.fromkeys(keys)
        first_slot, reusing = len(self.keys), bool(self._free)
        self._admit(new := _plain([key for key in distinct if key not in self.slots]))
        if len(new) == len(keys) and not reusing:
            return np.arange(first_slot, len(self.keys))
        return self._find_or_admit(keys)

    def _admit(self, keys: list[str]) -> None:
        reused = min(len(keys), len(self._free))
        for key in keys[:reused]:
            slot = self._free.pop()
            self.slots[key], self.keys[slot] = slot, key
        added = keys[reused:]
        self.slots.update(zip(added, range(len(self.keys), len(self.keys) + len(added)), strict=True))
        self.keys += added
        self.posteriors.add(len(added))
        if self.pool:
            self.pool.members.admit(keys, self._find(keys))


def _plain(keys: list[Any]) -> list[Any]:
    """The library's users may give integers too, and NumPy's kinds of both."""
    if set(map(type, keys)) <= {str, int}:
        return keys
    keys = [key.item() if isinstance(key, np.generic) else key for key in keys]
    if not all(isinstance(key, str | int) for key in keys):
        raise ValueError("a key must be a string or an integer")
    return keys


def _for_each_key(look_up: Callable[[Sequence[str]], Integers], keys: Sequence[str]) -> Integers:
    """Look up a column of keys. Coded keys take one look-up for each name, not one for each row."""
    if not isinstance(keys, CodedKeys):
        return look_up(keys)
    if len(keys.names) > len(keys):
        return look_up(list(keys))
    used = keys.used_codes()
    by_code = np.empty(len(keys.names), np.int64)
    by_code[used] = look_up([keys.names[code] for code in used.tolist()])
    return by_code.take(keys.codes)


def _events(
    slots: ArrayLike, time: Floats, x: Floats, y: Floats | None = None,
    pools: Pools | None = None, kind: ArrayLike | None = None,
) -> Events:  # fmt: skip
    """As the one kind of array that the pool's kernels are compiled for."""
    size, x = len(time), _with_means(x, pools)
    return Events(
        column(slots, np.int64, size),
        column(time, np.float64, size),
        column(x, np.float64, *np.shape(x)),
        np.full(size, np.nan) if y is None else column(y, np.float64, size),
        np.zeros(size, np.uint8) if kind is None else column(kind, np.uint8, size),
    )


def _with_means(x: Floats, pools: Pools | None) -> Floats:
    """The features of each row, which for a joined reference are their means over its period."""
    if pools is None or not len(rows := np.flatnonzero(np.diff(pools[0]))):
        return x
    bounds, pooled_x, *given = pools
    weights = np.ones(len(pooled_x)) if not given or given[0] is None else given[0]
    x, starts, used = np.array(x), bounds[rows], slice(bounds[-1])
    totals = np.add.reduceat(pooled_x[used] * weights[used, None], starts)
    x[rows] = totals / np.add.reduceat(weights[used], starts)[:, None]
    return x
