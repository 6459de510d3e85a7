"""Calling the kernel: its arguments, its threads, and the calibration records that it leaves."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from struct import Struct
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamer.model.curves import Estimator
from streamer.model.kernel import kernel_for
from streamer.model.layout import FIGURES
from streamer.model.results import Floats, Integers
from streamer.model.student import quantile_table

Pools = tuple[Integers, Floats] | tuple[Integers, Floats, Floats | None]
RunOne = Callable[..., tuple[Any, ...]]

# A thread is worth starting for this many events.
_EVENTS_A_THREAD = 8192
# Those that this process may use, unless the variable NUMBA_NUM_THREADS says otherwise.
_CORES: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
# Calibration records are taken from the kernel in lots of about this many bytes.
_SNAPSHOT_BYTES = 2**20


class Events(NamedTuple):
    """A batch as the kernel takes it. The last three are empty where they are not used."""

    slots: Integers
    time: Floats
    x: Floats
    y: Floats
    details: Floats
    """Each reference's kind and its own variance."""
    bounds: Integers
    pooled: Floats
    """The readings of joined references: their features, and then a weight."""


class Answers(NamedTuple):
    figures: Floats
    """A row for each of the figures that `layout` lists."""
    counts: Integers
    """Two rows: n, and the id of the latest calibration record."""
    statuses: NDArray[np.uint8]


def column(values: ArrayLike, dtype: type, *shape: int) -> NDArray[Any]:
    """The one kind of array that the kernel is compiled for; any other would compile it again."""
    array: NDArray[Any] = np.ascontiguousarray(values, dtype)
    if array.shape != shape:
        raise ValueError(f"expected an array of shape {shape}, not {array.shape}")
    return array if array.flags.writeable and array.flags.aligned else array.copy()


class Runner:
    """The kernel of one spec, with the space that it works in."""

    def __init__(self, estimator: Estimator) -> None:
        shapes, self._features = estimator.shapes, len(estimator.spec.features)
        shapes.work["quantiles"] = quantile_table(estimator.spec.level)
        shapes.work["fresh"] = estimator.fresh.view(np.float64)
        self._offsets, self._space = shapes.offsets, shapes.work.view(np.float64)
        self._kernel = kernel_for(estimator.spec.adaptive)
        self._unused = np.empty((0, 2)), np.empty(0, np.int64), np.empty((0, self._features + 1))
        self._no_snapshots = np.empty((0, shapes.model.width + 1))

    def events(
        self, slots: Integers, time: ArrayLike, x: ArrayLike, y: ArrayLike | None,
        pools: Pools | None = None, kind: ArrayLike | None = None, y_std: ArrayLike | None = None,
    ) -> Events:  # fmt: skip
        """Check all that the kernel would follow outside an array."""
        size, features, (details, bounds, pooled) = len(slots), self._features, self._unused
        time, x = column(time, np.float64, size), column(x, np.float64, size, features)
        if kind is not None or y_std is not None:
            details = np.zeros((size, 2))
            if kind is not None:
                details[:, 0] = column(kind, np.uint8, size)
            if y_std is not None:
                details[:, 1] = np.nan_to_num(column(y_std, np.float64, size)) ** 2
        if pools is not None:
            bounds, readings = column(pools[0], np.int64, size + 1), len(pools[1])
            if bounds.min() < 0 or bounds.max() > readings:
                raise ValueError("the bounds of a pool lie outside the pooled readings")
            pooled = np.ones((readings, features + 1))
            pooled[:, :-1] = column(pools[1], np.float64, readings, features)
            if len(pools) > 2 and pools[2] is not None:
                pooled[:, -1] = column(pools[2], np.float64, readings)
        return Events(
            slots, time, x, time if y is None else column(y, np.float64, size), details, bounds, pooled
        )

    def run(
        self, state: Floats, events: Events, learning: bool, on_snapshots: Callable[[Floats], None] | None
    ) -> Answers:
        """Run a batch. Keys are independent, so a large one is shared among the cores by key."""
        size = len(events.slots)
        answers = Answers(np.empty((FIGURES, size)), np.empty((2, size), np.int64), np.empty(size, np.uint8))
        shares = max(min(size // _EVENTS_A_THREAD, _CORES), 1)

        def run_share(share: int) -> None:
            space, snapshots, start = self._space.copy() if share else self._space, self._no_snapshots, 0
            if on_snapshots is not None:
                width = snapshots.shape[1]
                snapshots = np.empty((min(size, 1 + _SNAPSHOT_BYTES // (8 * width)), width))
            while start < size:
                arguments = self._offsets, space, state, learning, start, share, shares
                records, start = self._kernel(*arguments, *events, *answers, snapshots)
                if records and on_snapshots is not None:
                    on_snapshots(snapshots[:records])

        if shares == 1:
            run_share(0)
        else:
            with ThreadPoolExecutor(shares - 1) as threads:
                others = threads.map(run_share, range(1, shares))
                run_share(0)
                list(others)
        return answers

    def one_at_a_time(self, state: Floats, size: Callable[[], int]) -> RunOne:
        """A function of one event `(slot, time, x, y, kind, y_std)` that gives its figures, n, the id of
        its calibration record and its status. Its y is None to predict.

        Making arrays would cost several times the arithmetic, so the kernel's are views of two buffers.
        """
        features = self._features
        question, answer = Struct(f"qdddd{features}d"), Struct(f"{FIGURES}dqqB")
        asked, answered = np.zeros(5 + features), np.zeros(FIGURES + 3)
        event = asked[:1].view(np.int64), asked[1:2], asked[None, 5:], asked[2:3], asked[None, 3:5]
        answers = (
            answered[:FIGURES, None],
            answered[-3:-1, None].view(np.int64),
            answered[-1:].view(np.uint8)[:1],
        )
        rest = (*event, *self._unused[1:], *answers, self._no_snapshots)
        predicting, learning = (
            (self._offsets, self._space, state, flag, 0, 0, 1, *rest) for flag in (False, True)
        )
        # Once the kernel is compiled for these very types, they need not be checked at each call.
        self._kernel(*predicting[:4], 1, *predicting[5:])
        kernel = self._kernel.get_overload(self._kernel.signatures[0])
        asked_bytes, answered_bytes = asked.data, answered.data

        def run_one(
            slot: int, time: float, x: Sequence[float], y: float | None, kind: int = 0, y_std: float = 0.0
        ) -> tuple[Any, ...]:
            if not 0 <= slot < size():
                raise ValueError(f"a slot lies outside the {size()} that were added")
            question.pack_into(
                asked_bytes, 0, slot, time, y or 0.0, kind, y_std * y_std if y_std > 0 else 0.0, *x
            )
            kernel(*(predicting if y is None else learning))
            return answer.unpack_from(answered_bytes)

        return run_one
