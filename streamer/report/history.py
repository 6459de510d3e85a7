"""A key's life, thinned to what a plot can show.

It is found by running the key again from the journal. A key's results depend on its own rows alone, so
these are the very predictions that the replay made.
"""

import numpy as np
from numpy.typing import NDArray

from streamer.model.posteriors import Posteriors
from streamer.model.results import CHANGED, OUTLIER, Posterior, Predictions
from streamer.model.spec import ModelSpec
from streamer.report.journal import Steps
from streamer.report.scores import is_scored

MOST_POINTS = 2000
"""Of each kind in a plot: readings, references, and flagged rows."""

_PLACE = [("time", "f8"), ("row", "i8")]
_POINT = np.dtype(
    [
        *_PLACE,
        *((name, "f8") for name in ("raw", "y", "mean", "lower", "upper")),
        ("status", "u1"),
        ("joined", "?"),
        ("scored", "?"),
    ]
)


class History:
    def __init__(
        self, spec: ModelSpec, state: NDArray[np.float64] | None, rows: int, references: int
    ) -> None:
        """`state` is what the key was restored from, if anything; the counts are of all that is to come."""
        self.model = Posteriors(spec)
        self.model.add(1)
        if state is not None:
            self.model.write(np.zeros(1, np.int64), state[None])
        self._row_stride = max(1, -(-rows // MOST_POINTS))
        self._reference_stride = max(1, -(-references // MOST_POINTS))
        # The references after which the posterior is noted: densest early on, where it moves most.
        self._pauses = np.ceil(references * np.linspace(0.04, 1, 150) ** 1.5)
        self._last_row = rows
        self._rows = self._references = self._flagged = 0
        self._points: list[NDArray[np.void]] = []
        self._places: list[tuple[float, int]] = []
        self.posteriors: list[Posterior] = []

    @property
    def thinned(self) -> bool:
        return self._row_stride > 1

    @property
    def points(self) -> NDArray[np.void]:
        return np.concatenate(self._points)

    @property
    def places(self) -> NDArray[np.void]:
        """The time and row at which each of `posteriors` held."""
        return np.array(self._places, _PLACE)

    def run(self, steps: Steps) -> None:
        """Take the key's next rows."""
        referenced = ~np.isnan(steps.y)
        pause = referenced & np.isin(self._references + np.cumsum(referenced), self._pauses)
        for rows in np.split(np.arange(len(pause)), np.flatnonzero(pause) + 1):
            if len(rows):
                part = steps.take(rows)
                slots = np.zeros(len(rows), np.int64)
                self._keep(part, self.model.step(slots, part.time, part.x, part.y, part.pools))
                if pause[rows[-1]] or self._rows == self._last_row:
                    self._places.append((part.time[-1], self._rows))
                    self.posteriors.append(self.model.posterior(0))

    def _keep(self, steps: Steps, predictions: Predictions) -> None:
        referenced = ~np.isnan(steps.y)
        flagged = np.isin(predictions.status, (OUTLIER, CHANGED))
        row = self._rows + np.arange(len(referenced))
        kept = (
            (row % self._row_stride == 0)
            | referenced & ((self._references + np.cumsum(referenced) - 1) % self._reference_stride == 0)
            | flagged & (self._flagged + np.cumsum(flagged) <= MOST_POINTS)
        )
        self._rows += len(row)
        self._references += int(referenced.sum())
        self._flagged += int(flagged.sum())

        columns = {name: getattr(predictions, name) for name in ("mean", "lower", "upper", "status")}
        columns |= {"time": steps.time, "row": row + 1, "raw": steps.raw(), "y": steps.y}
        columns |= {"joined": steps.joined, "scored": is_scored(steps.y, predictions)}
        points = np.empty(kept.sum(), _POINT)
        for name, column in columns.items():
            points[name] = column[kept]
        self._points.append(points)
