"""Calibrations by key. The engine and the library both keep their keys here."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamer.model.keys import CodedKeys
from streamer.model.pool.estimate import FleetCurve
from streamer.model.pool.pool import Events, Pool
from streamer.model.pool.sample import anchor_ids
from streamer.model.pool.seed import drawn_from_curves
from streamer.model.posteriors import Layout, Part, Pools, Posteriors
from streamer.model.results import (
    BORROWED,
    WARMING_UP,
    Curves,
    Floats,
    Integers,
    Posterior,
    Predictions,
    Records,
    Summary,
)
from streamer.model.spec import ModelSpec

__all__ = ["UNKNOWN", "Bank", "CodedKeys"]

UNKNOWN = -1
"""What `Bank.find` gives for a key that has no slot."""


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
        self._anchor_ids = np.empty(0)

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
        copied.posteriors.write(
            copied.slots_of(keys), self.posteriors.read([self.slots[key] for key in keys])
        )
        if self.pool and copied.pool:
            copied.pool.adopt(self.pool.estimate)
        return copied

    def step(
        self, slots: Integers, time: Floats, x: Floats, y: Floats, pools: Pools | None = None,
        *, kind: ArrayLike | None = None, y_std: ArrayLike | None = None,
    ) -> Predictions:  # fmt: skip
        """Predict each event and then learn it, as `Posteriors.step` does, with the pool's help."""
        predictions = self.posteriors.step(slots, time, x, y, pools, kind=kind, y_std=y_std)
        if self.pool:
            kinds = (
                np.zeros(len(predictions), np.uint8) if kind is None else np.require(kind, np.uint8, "CAW")
            )
            events = Events(*_for_kernel(slots, time, _with_means(x, pools), y), kinds)
            self.pool.step(events, predictions, self._anchor_ids, self._frozen)
        return predictions

    def predict(self, slots: Integers, time: Floats, x: Floats) -> Predictions:
        """Predict each event, and change nothing."""
        predictions = self.posteriors.predict(slots, time, x)
        if self.pool:
            self.pool.blend(*_for_kernel(slots, time, x), predictions, self._frozen, 0, len(predictions))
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
        summary = self.posteriors.summary(slots)
        if self.pool is None or self.pool.estimate is None:
            return summary
        return replace(
            summary, status=np.where(summary.status == WARMING_UP, np.uint8(BORROWED), summary.status)
        )

    def keep_borrowed(self, slots: Integers) -> Records:
        """Give those keys that borrow the fleet's curve a copy of it, which can be frozen."""
        if (fleet := self.fleet_curve()) is None:
            return Records.none(len(self.spec.terms))
        slots = slots[[bool(np.isnan(own.std_error).all()) for own in self.posteriors.describe(slots)]]
        figures = (fleet.mean, fleet.covariance, np.array(fleet.noise_std))
        curves = Curves(*(np.repeat(figure[None], len(slots), axis=0) for figure in figures))
        return self.posteriors.adopt(slots, curves, "copy", np.nan)

    def seed_pool(self) -> None:
        """Give a pool that has no estimate what the keys learned before it was switched on."""
        if self.pool and self.pool.estimate is None and not len(self.pool.sample):
            self.pool.seed(drawn_from_curves(self.posteriors, self._anchor_ids))

    @property
    def _frozen(self) -> np.ndarray:
        return np.zeros(len(self.keys), bool)

    @property
    def layout(self) -> Layout:
        return self.posteriors.layout

    def dump(self, slots: ArrayLike, part: Part = "whole") -> list[bytes]:
        return self.posteriors.dump(slots, part)

    def load(self, slots: ArrayLike, payloads: Sequence[bytes], layout: Layout, part: Part = "whole") -> None:
        self.posteriors.load(slots, payloads, layout, part)

    def _find(self, keys: Sequence[str]) -> Integers:
        return np.fromiter(map(self.slots.get, keys, repeat(UNKNOWN)), np.int64, len(keys))

    def _find_or_admit(self, keys: Sequence[str]) -> Integers:
        slots = self._find(keys)
        unknown = np.flatnonzero(slots == UNKNOWN)
        if len(unknown):
            new = [keys[row] for row in unknown.tolist()]
            self._admit(list(dict.fromkeys(new)))
            slots[unknown] = self._find(new)
        return slots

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
            if len(self.keys) > len(self._anchor_ids):
                self._anchor_ids = np.resize(self._anchor_ids, 2 * len(self.keys))
            self._anchor_ids[self._find(keys)] = anchor_ids(keys)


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


def _for_kernel(slots: ArrayLike, *columns: ArrayLike) -> tuple[Any, ...]:
    """The one kind of array that the pool's kernels are compiled for."""
    return np.require(slots, np.int64, "CAW"), *(np.require(each, np.float64, "CAW") for each in columns)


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
