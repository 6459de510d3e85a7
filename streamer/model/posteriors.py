"""The posteriors of many keys, held in one array."""

from collections.abc import Callable, Sequence
from functools import cached_property
from struct import Struct
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamer.model.kernel import kernel_for
from streamer.model.layout import FIGURES, SQUARED_SCALE, factor_size
from streamer.model.results import REASONS, Curves, Floats, Integers, Posterior, Predictions, Records, Summary
from streamer.model.rows import rows_of
from streamer.model.spec import ModelSpec
from streamer.model.student import quantile_table

Pools = tuple[Integers, Floats] | tuple[Integers, Floats, Floats | None]
Layout = list[dict[str, Any]]
Part = Literal["whole", "readings"]


class Posteriors:
    """A row of float64, its slot, is the whole of a key's state. Not safe to share between threads.

    Features and references must be finite and within the limits of the spec; times are epoch
    milliseconds, or NaN for none.
    """

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self._rows = rows_of(spec)
        self.width = len(self._rows.fresh)
        self._state = np.empty((0, self.width))
        self._size = 0
        self._kernel = kernel_for(spec.adaptive)
        # Warm-up needs the most room to work in: four vectors and a factor.
        work = np.zeros(factor_size(len(spec.terms)) + 4 * (len(spec.terms) + 2))
        cells = np.concatenate([self._rows.fresh, quantile_table(spec.level), work])
        self._setting = (np.asarray(self._rows.shapes), cells)
        self._no_pools = (np.empty(0, np.int64), np.empty((0, len(spec.features))))

    def __getstate__(self) -> dict[str, Any]:
        return {"spec": self.spec, "rows": self._state[: self._size].copy()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy gets its own buffers, or `run_one` would go on teaching the original."""
        Posteriors.__init__(self, state["spec"])
        self.add(len(state["rows"]))
        self._state[:] = state["rows"]

    def __len__(self) -> int:
        return self._size

    def add(self, count: int) -> None:
        """Append fresh slots."""
        start, self._size = self._size, self._size + count
        if self._size > len(self._state):
            # In place, so that a large array is remapped and never held twice. No view of it is ever kept.
            self._state.resize((self._size + start // 8, self.width), refcheck=False)
        self._state[start : self._size] = self._rows.fresh

    def clear(self, slots: ArrayLike) -> None:
        """Make slots fresh again."""
        self._state[self._checked(slots)] = self._rows.fresh

    def read(self, slots: ArrayLike) -> Floats:
        """A copy of the slots' rows."""
        return self._state.take(self._checked(slots), axis=0)

    def write(self, slots: ArrayLike, rows: Floats) -> None:
        """Put back rows that were read under a spec of the same identity."""
        self._state[self._checked(slots)] = rows

    def copy(self, slots: ArrayLike) -> "Posteriors":
        """These slots, as slots 0, 1, ... of posteriors that share nothing with the original."""
        copied, rows = Posteriors(self.spec), self.read(slots)
        copied.add(len(rows))
        copied.write(np.arange(len(rows)), rows)
        return copied

    @property
    def row_bytes(self) -> int:
        return self.width * 8

    @property
    def layout(self) -> Layout:
        """The fields of a dumped row, in order, as JSON."""
        return [
            {"name": "head", "dtype": "<f8", "shape": [16], "part": "readings"},
            {"name": "rest", "dtype": "<f8", "shape": [self.width - 16], "part": "whole"},
        ]

    def dump(self, slots: ArrayLike, part: Part = "whole") -> list[bytes]:
        """Each slot's row, or only those of its fields that a reading without y can change."""
        return [row.tobytes() for row in self.read(slots)[:, : 16 if part == "readings" else None]]

    def load(self, slots: ArrayLike, payloads: Sequence[bytes], layout: Layout, part: Part = "whole") -> None:
        """Take back what `dump` gave under `layout`. Raises ValueError for a payload of the wrong size."""
        width = 16 if part == "readings" else self.width
        if any(len(payload) != 8 * width for payload in payloads):
            raise ValueError(f"a stored row does not have the {8 * width} bytes of its layout")
        self._state[self._checked(slots), :width] = np.frombuffer(b"".join(payloads)).reshape(-1, width)

    def load_format_1(self, slots: ArrayLike, rows: Sequence[bytes] | Floats) -> None:
        """Take over rows that release 0.1.0 stored. Raises ValueError for one of the wrong size."""
        self.load(slots, [bytes(row) for row in rows], self.layout)

    def step(
        self, slots: ArrayLike, time: ArrayLike, x: ArrayLike, y: ArrayLike, pools: Pools | None = None,
        *, kind: ArrayLike | None = None, y_std: ArrayLike | None = None,
    ) -> Predictions:  # fmt: skip
        """Predict each row, then learn it unless its y is NaN.

        With `pools = (bounds, pooled_x, weights)`, a row where `bounds[i + 1] > bounds[i]` is no reading.
        It is one observation of `y[i]` at the weighted mean basis vector of
        `pooled_x[bounds[i]:bounds[i + 1]]`, for a period that ended at `time[i]`.
        """
        return _predictions(*self.run(slots, time, x, y, pools))

    def predict(self, slots: ArrayLike, time: ArrayLike, x: ArrayLike) -> Predictions:
        """Change nothing. A NaN time is the key's own now."""
        return _predictions(*self.run(slots, time, x, None))

    def adopt(self, slots: ArrayLike, curves: Curves, reason: str, time: ArrayLike) -> Records:
        """Replace the slots' curves, for the reason "set", "copy" or "rollback"."""
        return self._records(slots, reason, time)

    def freeze(self, slots: ArrayLike, time: ArrayLike) -> Records:
        """Stop learning, and publish exactly the recorded curve."""
        return self._records(slots, "freeze", time)

    def thaw(self, slots: ArrayLike, time: ArrayLike) -> Records:
        return self._records(slots, "thaw", time)

    def reset(self, slots: ArrayLike, time: ArrayLike) -> Records:
        """Forget all but the count of calibration records."""
        self.clear(slots)
        return self._records(slots, "reset", time)

    def _records(self, slots: ArrayLike, reason: str, time: ArrayLike) -> Records:
        slots, described, terms = self._checked(slots), self.describe(slots), len(self.spec.terms)
        size = len(slots)
        return Records(
            np.arange(size),
            slots,
            np.ones(size, np.int64),
            np.full(size, time, np.float64),
            np.full(size, REASONS.index(reason), np.uint8),
            np.array([each.n for each in described], np.int64),
            np.reshape([each.mean for each in described], (size, terms)),
            np.reshape([each.covariance for each in described], (size, terms, terms)),
            np.array([each.noise_std for each in described]),
        )

    def run(
        self, slots: ArrayLike, time: ArrayLike, x: ArrayLike, y: ArrayLike | None, pools: Pools | None = None
    ) -> tuple[Floats, Integers, NDArray[np.uint8]]:
        """`step`, or without y `predict`, with all the figures that `layout` lists."""
        slots = self._checked(slots)
        size, features = len(slots), len(self.spec.features)
        time, x = _column(time, np.float64, size), _column(x, np.float64, size, features)
        targets = time if y is None else _column(y, np.float64, size)
        if pools is not None:
            pools = (
                _column(pools[0], np.int64, size + 1),
                _column(pools[1], np.float64, len(pools[1]), features),
            )
            if pools[0].min() < 0 or pools[0].max() > len(pools[1]):
                raise ValueError("the bounds of a pool lie outside the pooled readings")
        answers = _answers(size)
        events = (slots, time, x, targets, *(pools or self._no_pools))
        self._kernel(*self._setting, self._state, y is not None, *events, *answers)
        return answers

    @cached_property
    def run_one(self) -> Callable[[int, float, Sequence[float], float | None], tuple[Any, ...]]:
        """`run` for one event `(slot, time, x, y)`, giving its figures, then n and status.

        Making arrays would cost several times the arithmetic, so the kernel's are views of two buffers.
        """
        features = len(self.spec.features)
        question, answer = Struct(f"qdd{features}d"), Struct(f"{FIGURES}dqB")
        asked, answered = np.zeros(3 + features), np.zeros(FIGURES + 2)
        event = asked[:1].view(np.int64), asked[1:2], asked[None, 3:], asked[2:3], *self._no_pools
        answers = answered[:FIGURES, None], answered[-2:-1].view(np.int64), answered[-1:].view(np.uint8)[:1]
        predicting, learning = (
            (*self._setting, self._state, flag, *event, *answers) for flag in (False, True)
        )
        # Through `run`, the kernel is compiled for these very types, so they need not be checked each time.
        self.run([], [], np.empty((0, features)), None)
        kernel = self._kernel.get_overload(self._kernel.signatures[0])
        asked_bytes, answered_bytes = asked.data, answered.data

        def run_one(slot: int, time: float, x: Sequence[float], y: float | None) -> tuple[Any, ...]:
            if not 0 <= slot < self._size:
                raise ValueError(f"a slot lies outside the {self._size} that were added")
            question.pack_into(asked_bytes, 0, slot, time, y or 0.0, *x)
            kernel(*(predicting if y is None else learning))
            return answer.unpack_from(answered_bytes)

        return run_one

    def posterior(self, slot: int) -> Posterior:
        return self.describe([slot])[0]

    def describe(self, slots: ArrayLike) -> list[Posterior]:
        """`posterior` for many slots at once."""
        return self._rows.posteriors(self.read(slots))

    def draw(self, slot: int, count: int, seed: int | np.random.Generator | None = None) -> Floats:
        """Weights drawn from the posterior, a row for each draw."""
        return self._rows.draw(self.read([slot])[0], count, np.random.default_rng(seed))

    def log_evidence(self, slot: int) -> float:
        """The log marginal likelihood of all that the key has learned. Raises unless the prior is proper."""
        return self._rows.log_evidence(self.read([slot])[0])

    def basis(self, x: Floats) -> Floats:
        """The terms at each row of x, in the user's units: what the weights multiply."""
        return self._rows.basis(x)

    def summary(self, slots: ArrayLike) -> Summary:
        return self._rows.summary(self.read(slots))

    def feature_ranges(self, slot: int) -> tuple[Floats, Floats, Floats]:
        """The centre, low and high of each feature that the key has learned from; NaN before it has."""
        return self._rows.feature_ranges(self.read([slot])[0])

    def _checked(self, slots: Any) -> Integers:
        checked = _column(slots, np.int64, len(slots))
        # As unsigned, a negative slot is too large.
        if len(checked) and checked.view(np.uint64).max() >= self._size:
            raise ValueError(f"a slot lies outside the {self._size} that were added")
        return checked


def _predictions(figures: Floats, counts: Integers, statuses: NDArray[np.uint8]) -> Predictions:
    extra = np.zeros(len(counts)), np.zeros(len(counts), np.int64)
    return Predictions(*figures[:SQUARED_SCALE], counts, statuses, *extra)  # type: ignore[call-arg]


def _answers(size: int) -> tuple[Floats, Integers, NDArray[np.uint8]]:
    return np.empty((FIGURES, size)), np.empty(size, np.int64), np.empty(size, np.uint8)


def _column(values: ArrayLike, dtype: type, *shape: int) -> NDArray[Any]:
    """The one kind of array that the kernel is compiled for; any other would compile it again."""
    array: NDArray[Any] = np.ascontiguousarray(values, dtype)
    if array.shape != shape:
        raise ValueError(f"expected an array of shape {shape}, not {array.shape}")
    return array if array.flags.writeable and array.flags.aligned else array.copy()
