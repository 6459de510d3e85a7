"""The last readings of a bounded number of keys, for the page's plots."""

from collections import OrderedDict
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from streamer.model.compiled import kernel
from streamer.model.results import Floats, Integers, Predictions

COLUMNS = ("time", "y", "mean", "lower", "upper")
"""The features follow these."""
DEPTH = 120
_BYTES = 16 << 20
_LEADING = len(COLUMNS)
_PREDICTED = slice(COLUMNS.index("mean"), _LEADING)
_READINGS, _REFERENCES = 0, 1

Owner = tuple[int, int, str | None]
"""Partition, slot and key: a slot may pass to another key."""
Evict = Callable[[int, int], None]


class RecentReadings:
    """Ring buffers. Each has a key's last readings and, as they may be rare, its last references."""

    def __init__(self, features: int, pools: int = 1) -> None:
        """`pools` is how many of these share the memory: one for each target."""
        width = _LEADING + features
        self.capacity = max(2, _BYTES // (pools * 2 * DEPTH * width * 8))
        self._rows = np.zeros((self.capacity, 2, DEPTH, width))
        self._written = np.zeros((self.capacity, 2), np.int64)
        self._free = list(range(self.capacity))
        self._claims: OrderedDict[Owner, tuple[int, Evict]] = OrderedDict()

    @property
    def spare(self) -> int:
        return len(self._free)

    def claim(self, owner: Owner, evict: Evict) -> int:
        """The owner's ring. If another owner comes to need it, `evict(slot, ring)` is called."""
        if owner not in self._claims:
            if not self._free:
                (_, slot, _), (ring, tell) = self._claims.popitem(last=False)
                tell(slot, ring)
                self._free.append(ring)
            ring = self._free.pop()
            self._written[ring] = 0
            self._claims[owner] = ring, evict
        self._claims.move_to_end(owner)
        return self._claims[owner][0]

    def release(self, evict: Evict) -> None:
        """Free every ring that was claimed with this callback."""
        for owner in [owner for owner, (_, tell) in self._claims.items() if tell == evict]:
            self._free.append(self._claims.pop(owner)[0])

    def record(
        self,
        rings: NDArray[np.int16],
        time: Floats,
        x: Floats,
        y: Floats,
        made: Predictions,
        *,
        joined: bool = False,
    ) -> None:
        """Append each event to its ring, unless that is -1. A `joined` reference is not a reading."""
        columns = (
            np.require(each, np.float64, ["C", "A", "W"])
            for each in (x, time, y, made.mean, made.lower, made.upper)
        )
        _append(self._rows, self._written, rings, _REFERENCES if joined else _READINGS, *columns)

    def read(self, ring: int, minimum: float) -> tuple[Floats, Floats]:
        """Copies of the readings and the references, oldest first, with no prediction below `minimum`."""
        readings, references = (
            rows[np.arange(max(0, written - DEPTH), written) % DEPTH]
            for rows, written in zip(self._rows[ring], self._written[ring], strict=True)
        )
        for rows in (readings, references):
            rows[:, _PREDICTED] = np.maximum(rows[:, _PREDICTED], minimum)
        return readings, references


@kernel
def _append(
    rows: Floats,
    written: Integers,
    rings: NDArray[np.int16],
    first_kind: int,
    x: Floats,
    time: Floats,
    y: Floats,
    mean: Floats,
    lower: Floats,
    upper: Floats,
) -> None:
    for event, ring in enumerate(rings):
        if ring < 0:
            continue
        for kind in range(first_kind, _REFERENCES if np.isnan(y[event]) else _REFERENCES + 1):
            place = written[ring, kind] % DEPTH
            written[ring, kind] += 1
            for column, value in enumerate((time[event], y[event], mean[event], lower[event], upper[event])):
                rows[ring, kind, place, column] = value
            for feature in range(x.shape[1]):
                rows[ring, kind, place, _LEADING + feature] = x[event, feature]
