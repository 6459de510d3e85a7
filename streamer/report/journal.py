"""All that the model was given, kept on disk so that a few keys can be run again for their plots.

Which keys are the worst is known only at the end, and to keep every key's history would take memory
without bound.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamer.model.posteriors import Pools

_ROWS_A_READ = 65_536


@dataclass(frozen=True)
class Steps:
    """The arguments of `Posteriors.step`. A row that pools readings is a joined reference."""

    slots: NDArray[np.int64]
    time: NDArray[np.float64]
    x: NDArray[np.float64]
    y: NDArray[np.float64]
    pools: Pools

    @property
    def joined(self) -> NDArray[np.bool_]:
        return np.diff(self.pools[0]) > 0

    def take(self, rows: NDArray[np.intp]) -> "Steps":
        bounds, pooled_x = self.pools
        sizes = bounds[rows + 1] - bounds[rows]
        taken = _bounds(sizes)
        members = np.repeat(bounds[rows] - taken[:-1], sizes) + np.arange(taken[-1])
        return Steps(
            self.slots[rows], self.time[rows], self.x[rows], self.y[rows], (taken, pooled_x[members])
        )

    def raw(self) -> NDArray[np.float64]:
        """The first feature: for a joined reference, its mean over the period."""
        bounds, pooled_x = self.pools
        raw, joined = self.x[:, 0].copy(), self.joined
        raw[joined] = np.add.reduceat(pooled_x[:, 0], bounds[:-1][joined]) / np.diff(bounds)[joined]
        return raw


class Journal:
    def __init__(self, features: int) -> None:
        self._features = features
        self._row = np.dtype(
            [("slot", "u4"), ("pooled", "u4"), ("time", "f8"), ("y", "f8"), ("x", "f8", (features,))]
        )
        self._rows = tempfile.TemporaryFile()  # noqa: SIM115
        self._pooled_x = tempfile.TemporaryFile()  # noqa: SIM115

    def append(self, steps: Steps) -> None:
        rows = np.empty(len(steps.slots), self._row)
        rows["slot"], rows["time"], rows["y"], rows["x"] = steps.slots, steps.time, steps.y, steps.x
        rows["pooled"] = np.diff(steps.pools[0])
        self._rows.write(rows.tobytes())
        self._pooled_x.write(steps.pools[1].tobytes())

    def __iter__(self) -> Iterator[Steps]:
        self._rows.seek(0)
        self._pooled_x.seek(0)
        while block := self._rows.read(_ROWS_A_READ * self._row.itemsize):
            rows = np.frombuffer(block, self._row)
            bounds = _bounds(rows["pooled"])
            pooled_x = np.frombuffer(self._pooled_x.read(bounds[-1] * self._row["x"].itemsize))
            pools = bounds, pooled_x.reshape(-1, self._features)
            yield Steps(rows["slot"].astype(np.int64), rows["time"], rows["x"], rows["y"], pools)

    def close(self) -> None:
        self._rows.close()
        self._pooled_x.close()


def _bounds(sizes: NDArray[np.integer]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
