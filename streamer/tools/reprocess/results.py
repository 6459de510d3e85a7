"""Predictions as rows that can be sorted, and taken again in step with something else."""

from bisect import bisect_right
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from streamer.formats.spool import Rows, join_rows, rows_from
from streamer.model.results import Predictions

FIGURES = (
    "mean",
    "variance",
    "model_variance",
    "lower",
    "upper",
    "reference_age",
    "n",
    "status",
    "correction",
)


def as_rows(predictions: Predictions, **labels: NDArray[np.generic]) -> Rows:
    return rows_from(**labels, **{name: getattr(predictions, name) for name in FIGURES})


def as_predictions(rows: Rows) -> Predictions:
    """No calibration record made these values, so they name none."""
    figures = {name: np.ascontiguousarray(rows[name]) for name in FIGURES}
    return Predictions(**figures, calibration=np.zeros(len(rows), np.int64))  # type: ignore[arg-type]


class Queue:
    """Rows that are sorted by one field, to be taken from the front."""

    def __init__(self, stretches: Iterable[Rows], field: str) -> None:
        self._stretches, self._field = iter(stretches), field
        self.front = next(self._stretches, None)
        """None if there never were any rows."""

    def take_through(self, last: float) -> Rows:
        if self.front is None:
            return np.empty(0, [(name, "u1") for name in ("slot", "time", "y", "readings", *FIGURES)])
        while not (len(self.front) and self.front[self._field][-1] > last):
            if (more := next(self._stretches, None)) is None:
                break
            self.front = join_rows([self.front, more])
        count = bisect_right(self.front[self._field], last)
        taken, self.front = self.front[:count], self.front[count:]
        return taken
