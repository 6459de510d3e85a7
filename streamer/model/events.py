"""Readings and joined references side by side, as the model takes them from a whole file."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamer.model.bank import Bank
from streamer.model.results import Floats, Integers, Predictions

COLUMNS = ("slots", "time", "x", "y", "kind", "y_std")


@dataclass(frozen=True, slots=True)
class Events:
    """The arguments of `Bank.step`. An event that pools readings is a joined reference."""

    slots: Integers
    time: Floats
    x: Floats
    """For a joined reference, the mean over its period."""
    y: Floats
    kind: NDArray[np.uint8]
    y_std: Floats
    pools: tuple[Integers, Floats, Floats]

    @classmethod
    def of(
        cls,
        slots: Integers,
        time: Floats,
        x: Floats,
        y: Floats,
        kind: NDArray[np.uint8] | None = None,
        y_std: Floats | None = None,
    ) -> "Events":
        """Events that pool nothing."""
        kind = np.zeros(len(y), np.uint8) if kind is None else kind
        y_std = np.full(len(y), np.nan) if y_std is None else y_std
        return cls(slots, time, x, y, kind, y_std, (np.zeros(len(y) + 1, np.int64), x[:0], y[:0]))

    def __len__(self) -> int:
        return len(self.slots)

    def __add__(self, later: "Events") -> "Events":
        (bounds, *pooled), (later_bounds, *later_pooled) = self.pools, later.pools
        pooled_x, weights = map(np.concatenate, zip(pooled, later_pooled, strict=True))
        pools = np.concatenate([bounds, bounds[-1] + later_bounds[1:]]), pooled_x, weights
        columns = {name: np.concatenate([getattr(self, name), getattr(later, name)]) for name in COLUMNS}
        return Events(**columns, pools=pools)

    @property
    def joined(self) -> NDArray[np.bool_]:
        return np.diff(self.pools[0]) > 0

    def take(self, rows: NDArray[np.intp]) -> "Events":
        bounds, pooled_x, weights = self.pools
        sizes = bounds[rows + 1] - bounds[rows]
        taken = np.concatenate([[0], np.cumsum(sizes)])
        members = np.repeat(bounds[rows] - taken[:-1], sizes) + np.arange(taken[-1])
        columns = {name: getattr(self, name).take(rows, axis=0) for name in COLUMNS}
        return Events(**columns, pools=(taken, pooled_x[members], weights[members]))

    def step(self, bank: Bank, y: Floats | None = None) -> Predictions:
        """Predict each event and then learn it, with its own reference or with `y` in its place."""
        y = self.y if y is None else y
        return bank.step(self.slots, self.time, self.x, y, self.pools, kind=self.kind, y_std=self.y_std)
