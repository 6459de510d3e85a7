"""The posteriors of many keys, held in one array."""

import math
from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamer.model import format_1, storage
from streamer.model.adaptive.constants import Constants
from streamer.model.adoption import adopted, cleared
from streamer.model.basis import expand
from streamer.model.curves import Rows, estimator_of
from streamer.model.layout import CORRECTION, DOF, SQUARED_SCALE
from streamer.model.results import (
    NO_RECORDS,
    REASONS,
    Curves,
    Floats,
    Integers,
    Posterior,
    Predictions,
    Records,
    Summary,
)
from streamer.model.runner import Answers, Pools, Runner, RunOne, column
from streamer.model.spec import ModelSpec
from streamer.model.storage import Layout, Part
from streamer.model.summary import summary_of

__all__ = ["Layout", "Part", "Pools", "Posteriors"]


class Posteriors:
    """One row, its slot, is the whole of a key's state. Not safe to share between threads.

    Features and references must be finite and within the limits of the spec; times are epoch
    milliseconds, or NaN for none.
    """

    def __init__(self, spec: ModelSpec, constants: Constants = Constants()) -> None:  # noqa: B008
        self.spec = spec
        self._estimator = estimator_of(spec, constants)
        self._runner = Runner(self._estimator)
        self._fresh = self._estimator.fresh.view(np.float64)
        self._state = np.empty((0, len(self._fresh)))
        self._size = 0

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
            self._state.resize((self._size + start // 8, len(self._fresh)), refcheck=False)
        self._state[start : self._size] = self._fresh

    def clear(self, slots: ArrayLike) -> None:
        """Make slots fresh again."""
        self._state[self._checked(slots)] = self._fresh

    def step(
        self, slots: ArrayLike, time: ArrayLike, x: ArrayLike, y: ArrayLike, pools: Pools | None = None,
        *, kind: ArrayLike | None = None, y_std: ArrayLike | None = None, records: bool = True,
    ) -> Predictions:  # fmt: skip
        """Predict each row, then learn it unless its y is NaN.

        With `pools = (bounds, pooled_x, weights)`, a row where `bounds[i + 1] > bounds[i]` is no reading.
        It is one observation of `y[i]` at the weighted mean basis vector of
        `pooled_x[bounds[i]:bounds[i + 1]]`, for a period dated at `time[i]`.
        Without `records`, calibration records are numbered but not returned.
        """
        events, lots = self._runner.events(self._checked(slots), time, x, y, pools, kind, y_std), []

        def keep(snapshots: Floats) -> None:
            rows = snapshots[:, -1].astype(np.int64)
            lots.append(self._records(rows, events.slots[rows], self._named(snapshots[:, :-1].copy())))

        answers = self._runner.run(self._state, events, True, keep if records else None)
        return _predictions(answers, _in_order(lots))

    def predict(self, slots: ArrayLike, time: ArrayLike, x: ArrayLike) -> Predictions:
        """Change nothing. A NaN time is the key's own now."""
        events = self._runner.events(self._checked(slots), time, x, None)
        return _predictions(self._runner.run(self._state, events, False, None), NO_RECORDS)

    @cached_property
    def run_one(self) -> RunOne:
        """`step` for one event `(slot, time, x, y, kind=0, y_std=0.0)`, or `predict` if its y is None.

        It gives the figures that `layout` lists, then n, the id of the calibration record and the status.
        """
        return self._runner.one_at_a_time(self._state, self.__len__)

    def adopt(self, slots: ArrayLike, curves: Curves, reason: str, time: ArrayLike) -> Records:
        """Replace the slots' curves, for the reason "set", "copy" or "rollback"."""
        rows = self.read(slots)
        return self._command(
            slots, adopted(self._estimator, rows, curves, reason, _now(rows, time)), reason, time
        )

    def freeze(self, slots: ArrayLike, time: ArrayLike) -> Records:
        """Stop learning, and publish exactly the recorded curve."""
        rows = self.read(slots)
        rows["history"]["frozen"] = True
        if self.spec.adaptive:
            # No reference could settle a dispute now, and the user has chosen the curve.
            rows["dispute"][["contradictions", "deadlocked", "sensor_blamed", "leaps"]] = 0
        return self._command(slots, rows, "freeze", time)

    def thaw(self, slots: ArrayLike, time: ArrayLike) -> Records:
        rows = self.read(slots)
        rows["history"]["frozen"] = False
        return self._command(slots, rows, "thaw", time)

    def reset(self, slots: ArrayLike, time: ArrayLike) -> Records:
        """Forget all but the count of calibration records."""
        rows = self.read(slots)
        return self._command(slots, cleared(self._estimator, rows), "reset", time)

    def record(self, slots: ArrayLike, reason: str, time: ArrayLike) -> Records:
        """Write a record of each curve as it is."""
        return self._command(slots, self.read(slots), reason, time)

    def last_records(self, slots: ArrayLike) -> tuple[Integers, Floats]:
        """The id and time of each slot's latest calibration record."""
        audit = self._named(self._state)["audit"][self._checked(slots)]
        return audit["id"].copy(), audit["time"].copy()

    def continue_records(
        self, slots: ArrayLike, last_ids: ArrayLike, last_times: ArrayLike = math.nan
    ) -> None:
        """Let the slots' calibration records go on from these."""
        audit, slots = self._named(self._state)["audit"], self._checked(slots)
        audit["id"][slots], audit["time"][slots] = last_ids, last_times

    def _command(self, slots: ArrayLike, rows: Rows, reason: str, time: ArrayLike) -> Records:
        audit = rows["audit"]
        audit["id"] += 1
        # A command that replaces the curve comes just after all else, so a rollback can go before it.
        latest = np.fmax(_now(self.read(slots), math.nan), audit["time"]) + (reason not in ("freeze", "thaw"))
        audit["time"], audit["reason"] = np.where(np.isnan(time), latest, time), REASONS.index(reason)
        audit["learned"] = rows["history"]["learned"]
        self.write(slots, rows)
        return self._records(np.arange(len(rows)), self._checked(slots), rows)

    def _records(self, places: Integers, slots: Integers, rows: Rows) -> Records:
        audit, curves = rows["audit"].copy(), self._curves(rows)
        identity = places, slots, audit["id"].copy(), audit["time"].copy(), audit["reason"].astype(np.uint8)
        return Records(
            *identity, rows["history"]["count"].copy(), curves.mean, curves.covariance, curves.noise_std
        )

    def curves(self, slots: ArrayLike) -> Curves:
        return self._curves(self.read(slots))

    @np.errstate(all="ignore")
    def _curves(self, rows: Rows) -> Curves:
        weights = self._estimator.weights(rows)
        return Curves(*weights.shown(), weights.noise_std)

    def posterior(self, slot: int) -> Posterior:
        return self.describe([slot])[0]

    @np.errstate(all="ignore")
    def describe(self, slots: ArrayLike) -> list[Posterior]:
        """`posterior` for many slots at once."""
        rows = self.read(slots)
        weights, extras = self._estimator.weights(rows), self._estimator.extras(rows)
        if self.spec.adaptive:
            # What a repeat of the last reading would get on top of the curve just now.
            repeated = self.predict(slots, np.full(len(rows), math.nan), rows["last_x"])
            extras = {"correction": np.nan_to_num(repeated.correction)} | extras
        means, covariances = weights.shown()
        std_errors = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
        figures = zip(
            means, covariances, std_errors, weights.noise_std.tolist(), weights.dof.tolist(), strict=True
        )
        return [
            Posterior(count, self.spec.terms, *own, {name: float(each[row]) for name, each in extras.items()})
            for row, (count, own) in enumerate(zip(rows["history"]["count"].tolist(), figures, strict=True))
        ]

    @np.errstate(all="ignore")
    def draw(self, slot: int, count: int, seed: int | np.random.Generator | None = None) -> Floats:
        """Weights drawn from the posterior, a row for each draw."""
        random = np.random.default_rng(seed)
        (mean,), (root,), (hidden,), _, (dof,) = self._estimator.weights(self.read([slot]))
        tails = np.sqrt(dof / random.chisquare(dof, (count, 1))) if 0 < dof < math.inf else 1
        return np.where(
            hidden, math.nan, mean + tails * random.standard_normal((count, root.shape[1])) @ root.T
        )

    def log_evidence(self, slot: int) -> float:
        """The log marginal likelihood of all that the key has learned. Raises unless the prior is proper."""
        if not self._estimator.has_proper_prior:
            raise ValueError(
                "the evidence needs a proper prior: set noise_variance and a positive prior_precision"
            )
        return float(self._estimator.log_evidence(self.read([slot]))[0])

    def basis(self, x: Floats) -> Floats:
        """The terms at each row of x, in the user's units: what the weights multiply."""
        basis = np.empty((len(self.spec.terms), len(x)))
        expand.py_func(self._estimator.shapes.model, x.T, np.zeros(x.shape[1]), basis)  # type: ignore[attr-defined]
        return basis.T

    def summary(self, slots: ArrayLike) -> Summary:
        return summary_of(self._estimator, self.read(slots))

    def frozen(self, slots: ArrayLike) -> NDArray[np.bool_]:
        return np.asarray(self.frozen_flags[self._checked(slots)] != 0)

    @property
    def frozen_flags(self) -> Integers:
        """A view of each slot's flag. It must not be kept, as `add` moves what it shows."""
        flags: Integers = self._named(self._state)["history"]["frozen"]
        return flags

    def feature_ranges(self, slot: int) -> tuple[Floats, Floats, Floats]:
        """The centre, low and high of each feature that the key has learned from; NaN before it has."""
        [row] = self.read([slot])
        low, high = (np.where(np.isfinite(row[end]), row[end], math.nan) for end in ("lows", "highs"))
        return (low + high) / 2, low, high

    def read(self, slots: ArrayLike) -> Rows:
        """A copy of the slots' rows, with the fields that `layout.Key` names."""
        return self._named(self._state.take(self._checked(slots), axis=0))

    def write(self, slots: ArrayLike, rows: Rows) -> None:
        """Put back rows that were read under a spec of the same identity."""
        self._state[self._checked(slots)] = (
            np.ascontiguousarray(rows).view(np.float64).reshape(-1, len(self._fresh))
        )

    def copy(self, slots: ArrayLike) -> "Posteriors":
        """These slots, as slots 0, 1, ... of posteriors that share nothing with the original."""
        copied, rows = Posteriors(self.spec, self._estimator.constants), self.read(slots)
        copied.add(len(rows))
        copied.write(np.arange(len(rows)), rows)
        return copied

    @property
    def row_bytes(self) -> int:
        return self._fresh.nbytes

    @cached_property
    def layout(self) -> Layout:
        """The fields of a dumped row, in order, as JSON."""
        return storage.layout_of(self._estimator.fresh)

    @cached_property
    def _cells(self) -> dict[Part, int]:
        """The length of each part. That of the readings comes first in a row."""
        return {
            "whole": len(self._fresh),
            "readings": storage.stored_type(self.layout, "readings").itemsize // 8,
        }

    def dump(self, slots: ArrayLike, part: Part = "whole") -> list[bytes]:
        """Each slot's row, or only those of its fields that a reading without y can change."""
        cells = np.ascontiguousarray(self._state[self._checked(slots), : self._cells[part]])
        payloads: list[bytes] = cells.view(f"V{8 * self._cells[part]}")[:, 0].tolist()
        return payloads

    def load(self, slots: ArrayLike, payloads: Sequence[bytes], layout: Layout, part: Part = "whole") -> None:
        """Take back what `dump` gave under `layout`. Raises ValueError for a payload of the wrong size."""
        if layout == self.layout:
            cells = self._cells[part]
            stored = np.frombuffer(storage.joined(payloads, 8 * cells))
            self._state[self._checked(slots), :cells] = stored.reshape(-1, cells)
            return
        kind = storage.stored_type(layout, part)
        rows = self._estimator.fresh.repeat(len(payloads)) if part == "whole" else self.read(slots)
        storage.fill(rows, np.frombuffer(storage.joined(payloads, kind.itemsize), kind))
        self.write(slots, rows)

    def load_format_1(self, slots: ArrayLike, rows: Sequence[bytes] | Floats) -> None:
        """Take over rows that release 0.1.0 stored. Raises ValueError for one of the wrong size."""
        stored = storage.joined([bytes(row) for row in rows], format_1.row_type(self.spec).itemsize)
        self.write(slots, format_1.migrated(self._estimator, stored))

    def _named(self, cells: Floats) -> Rows:
        rows: Rows = cells.view(self._estimator.fresh.dtype)[:, 0]
        return rows

    def _checked(self, slots: Any) -> Integers:
        checked = column(slots, np.int64, len(slots))
        # As unsigned, a negative slot is too large.
        if len(checked) and checked.view(np.uint64).max() >= self._size:
            raise ValueError(f"a slot lies outside the {self._size} that were added")
        return checked


def _now(rows: Rows, time: ArrayLike) -> Floats:
    """The time of a command for each key: the key's own where it is NaN."""
    return np.where(
        np.isnan(time), np.fmax(rows["reading_clock"]["time"], rows["reference_clock"]["time"]), time
    )


def _predictions(answers: Answers, records: Records) -> Predictions:
    figures, (n, calibration), status = answers
    columns = *figures[:CORRECTION], n, status, figures[CORRECTION], calibration
    return Predictions(*columns, records, figures[SQUARED_SCALE], figures[DOF])  # type: ignore[call-arg, arg-type]


def _in_order(lots: list[Records]) -> Records:
    if len(lots) < 2:
        return lots[0] if lots else NO_RECORDS
    records = Records(
        *(np.concatenate([getattr(lot, each.name) for lot in lots]) for each in fields(Records))
    )
    return records.take(np.argsort(records.row))
