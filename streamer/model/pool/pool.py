"""A bank's pool: it gathers the keys' references, and lends the fleet's estimate to their predictions."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.model.pool import schedule
from streamer.model.pool.basis import user_basis
from streamer.model.pool.estimate import Estimate, FleetCurve
from streamer.model.pool.fit import fit
from streamer.model.pool.kernel import Events, Figures, Setting, compiled_loop
from streamer.model.pool.members import Members
from streamer.model.pool.records import first_loans
from streamer.model.pool.sample import (
    MAX_ANCHORS,
    Sample,
    read_rows,
    row_limit,
    row_type,
    thinned,
    worst_rank,
)
from streamer.model.results import Floats, Predictions, Records
from streamer.model.spec import ModelSpec
from streamer.model.student import quantile_table

Fields = dict[str, bytes]
PARTS = SAMPLE, WINDOW, ESTIMATE = "sample", "window", "estimate"
"""What a pool stores. They change at very different rates."""
_PROGRESS = "references", "news", "quota", "age", "worst_rank", "days"


class Pool:
    """New references wait in a window. A renewal moves them into the sample, and fits that afresh."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.members = Members(len(spec.features))
        self.renewing = True
        """Whether the pool renews its own estimate, by event time. In a worker it is given one instead."""
        self.sample: Sample = np.empty(0, row_type(spec))
        self.renewals = 0
        self.unsaved: set[str] = set()
        """The parts that have changed. Whoever stores them clears this."""
        self._window = np.empty(2 * row_limit(self.sample), self.sample.dtype)
        self._progress = np.zeros(1, schedule.PROGRESS)
        self._estimate: Estimate | None = None
        self._fitted = True
        tolerance = math.nan if spec.tolerance is None else float(spec.tolerance)
        space = np.empty(6 * (len(spec.terms) + len(spec.features)))
        self._setting = Setting(user_basis(spec), quantile_table(spec.level), space, tolerance)
        self._blank = Estimate.blank(spec)
        self._progress["worst_rank"] = math.inf

    @property
    def estimate(self) -> Estimate | None:
        """The one that predictions use. It is not fitted until one of them needs it."""
        if not self._fitted:
            self._estimate, self._fitted = fit(self.spec, self.sample, self.renewals), True
        return self._estimate

    @property
    def window(self) -> Sample:
        return self._window[: self._progress["rows"][0]]

    def step(self, events: Events, own: Predictions, frozen: NDArray[Any]) -> list[Records]:
        """Gather the events' references, and blend each prediction with the estimate that preceded it.

        Returns the records of the keys that have borrowed for the first time.
        """
        cells = self._window.view(np.float64).reshape(len(self._window), -1)
        columns, gathered, blended = (*events, own.n, own.status), 0, 0
        blank = np.flatnonzero(own.calibration == 0)
        blank = blank[
            (own.n[blank] == 0) & np.isnan(own.mean[blank]) & np.isnan(events.y[blank]) & ~frozen[blank]
        ]
        loans = []
        self._changed_window()
        while blended < len(own):
            gathered, reason = schedule.gather(
                self._progress, cells, self.renewing, self.members.anchor_ids, frozen, columns, gathered
            )
            if reason == schedule.FULL:
                self._fill_window(thinned(self.window))
                continue
            self.blend(events, own, frozen, blended, gathered)
            rows, blank = np.split(blank, [np.searchsorted(blank, gathered)])
            if len(rows) and self.estimate is not None:
                lent, firsts = np.unique(events.slots[rows], return_index=True)
                loans.append(first_loans(FleetCurve.of(self.spec, self.estimate), events, rows[firsts]))
                blank = blank[~np.isin(events.slots[blank], lent)]
            blended = gathered
            if reason == schedule.DUE:
                self.renew(self.take_window())
        return loans

    def blend(self, events: Events, own: Predictions, frozen: NDArray[Any], start: int, stop: int) -> None:
        """Change the predictions from row `start` to `stop`, in place."""
        if not self._fitted:
            start = self._run(self._blank, events, own, frozen, start, stop, halting=True)
        if start < stop:
            self._run(self.estimate or self._blank, events, own, frozen, start, stop)

    def remember(self, events: Events, own: Predictions, frozen: NDArray[Any]) -> None:
        """Bring the keys' moments up to date, and do nothing else."""
        self._run(self._blank, events, own, frozen, 0, len(own))

    def _run(
        self, estimate: Estimate, events: Events, own: Predictions, frozen: NDArray[Any],
        start: int, stop: int, *, halting: bool = False,
    ) -> int:  # fmt: skip
        figures = Figures(*(getattr(own, name) for name in Figures._fields))
        arguments = estimate, self._setting, self.members.moments, frozen, events, figures
        return int(compiled_loop()(*arguments, own.status, own.n, own.reference_age, start, stop, halting))

    def take_window(self) -> Sample:
        # A worker does this at every flush, and a few rows are not worth sorting.
        rows = thinned(self.window) if len(self.window) >= MAX_ANCHORS else self.window.copy()
        progress = self._progress[0]
        progress["references"] += progress["news"]
        # The bar is lowered for each window, so that other keys get in when the anchors fall silent.
        progress["news"], progress["rows"], progress["worst_rank"] = 0, 0, 4 * worst_rank(rows)
        self._changed_window()
        return rows

    def renew(self, rows: Sample) -> None:
        """Add references to the sample."""
        self.sample = thinned(np.concatenate([self.sample, rows]))
        self.renewals += 1
        self.unsaved.add(SAMPLE)
        if self.renewing:
            self._fitted = False
            self.unsaved.add(ESTIMATE)
            # A young fleet learns fast, so it also renews whenever its references have grown by a quarter.
            growth = 4 if math.isinf(worst_rank(self.sample)) else 1
            self._progress["quota"] = self._progress["references"] // growth

    def seed(self, rows: Sample) -> None:
        """Begin with references that stand in for those from before the pool."""
        self._fill_window(thinned(np.concatenate([self.window, rows])))
        if self.renewing and len(rows):
            self._progress["news"] += len(rows)
            self.renew(self.take_window())

    def adopt(self, estimate: Estimate | None) -> None:
        self._estimate, self._fitted = estimate, True
        self.unsaved.add(ESTIMATE)

    def forget(self, anchor_ids: Floats) -> bool:
        """Drop these keys' references. Returns whether the sample held any."""
        if (waiting := np.isin(self.window["anchor"], anchor_ids)).any():
            self._fill_window(self.window[~waiting])
        if not (sampled := np.isin(self.sample["anchor"], anchor_ids)).any():
            return False
        self.sample = self.sample[~sampled]
        self.unsaved.add(SAMPLE)
        if self.renewing:
            self.renew(self.take_window())
        return True

    def dump(self, part: str) -> Fields:
        if part == SAMPLE:
            return {"rows": self.sample.tobytes(), "renewals": self.renewals.to_bytes(8, "little")}
        if part == WINDOW:
            progress = {name: self._progress[name].tobytes() for name in _PROGRESS}
            return progress | {"rows": self.window.tobytes()}
        return {} if self.estimate is None else self.estimate.as_fields()

    def load(self, part: str, fields: Fields) -> None:
        """Take back what `dump` gave. Raises ValueError if it does not fit this model."""
        if part == SAMPLE:
            self.sample = read_rows(self.spec, fields.get("rows", b""))
            self.renewals = int.from_bytes(fields.get("renewals", b""), "little")
        elif part == WINDOW:
            self._fill_window(read_rows(self.spec, fields.get("rows", b"")))
            for name in fields.keys() & _PROGRESS:
                self._progress[name] = np.frombuffer(fields[name], self._progress[name].dtype)
        else:
            self.adopt(Estimate.from_fields(self.spec, fields) if fields else None)
        self.unsaved.discard(part)

    def _fill_window(self, rows: Sample) -> None:
        self._window[: len(rows)] = rows
        self._progress["rows"], self._progress["worst_rank"] = len(rows), worst_rank(rows)
        self._changed_window()

    def _changed_window(self) -> None:
        if self.renewing:  # A worker empties the window at every flush.
            self.unsaved.add(WINDOW)
