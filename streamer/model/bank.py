"""Calibrations by key. The engine and the library both keep their keys here."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamer.model.keys import CodedKeys
from streamer.model.posteriors import Layout, Part, Pools, Posteriors
from streamer.model.results import Integers, Predictions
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

    def step(
        self,
        slots: ArrayLike,
        time: ArrayLike,
        x: ArrayLike,
        y: ArrayLike,
        pools: Pools | None = None,
        **references: Any,
    ) -> Predictions:
        """Predict each event, then learn it, as `Posteriors.step` does."""
        return self.posteriors.step(slots, time, x, y, pools, **references)

    def predict(self, slots: ArrayLike, time: ArrayLike, x: ArrayLike) -> Predictions:
        """Predict each event, and change nothing."""
        return self.posteriors.predict(slots, time, x)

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
