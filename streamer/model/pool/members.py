"""What a pool keeps for each key of its bank, by slot, and how that is stored at the end of the key's row."""

from collections.abc import Sequence
from operator import add

import numpy as np
from numpy.typing import ArrayLike

from streamer.model.pool import moments
from streamer.model.pool.sample import anchor_ids
from streamer.model.results import Integers
from streamer.model.storage import Layout, joined

_FIELD = "pool.moments"


class Members:
    def __init__(self, features: int) -> None:
        self.anchor_ids = np.zeros(0)
        self.moments = np.zeros((0, moments.width(features)))

    def admit(self, keys: list[str], slots: Integers) -> None:
        if (size := slots.max(initial=-1) + 1) > len(self.anchor_ids):
            # In place, so that a large array is never held twice. No view of either is kept.
            self.anchor_ids.resize(size + size // 8, refcheck=False)
            self.moments.resize((len(self.anchor_ids), self.moments.shape[1]), refcheck=False)
        self.anchor_ids[slots], self.moments[slots] = anchor_ids(keys), 0

    @property
    def layout(self) -> Layout:
        return [{"name": _FIELD, "dtype": "<f8", "shape": [self.moments.shape[1]], "part": "whole"}]

    def appended(self, slots: ArrayLike, rows: list[bytes]) -> list[bytes]:
        own = self.moments.take(np.asarray(slots, np.int64), axis=0)
        return list(map(add, rows, own.view(f"V{own.shape[1] * 8}")[:, 0].tolist()))

    def load(self, slots: ArrayLike, rows: Sequence[bytes], layout: Layout) -> tuple[Sequence[bytes], Layout]:
        """Take the pool's field from whole rows, if they have it, and return the rest with its layout."""
        slots, size = np.asarray(slots, np.int64), 8 * self.moments.shape[1]
        if layout[-1:] != self.layout:
            self.moments[slots] = 0
            return rows, layout
        self.moments[slots] = np.frombuffer(joined([row[-size:] for row in rows], size)).reshape(
            -1, size // 8
        )
        return [row[:-size] for row in rows], layout[:-1]
