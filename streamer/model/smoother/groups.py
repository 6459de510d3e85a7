"""The readings that one prediction is about: a single reading, or those of one key in one period."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.model.results import STATUSES, Floats, Integers, Predictions

_BY_SEVERITY = np.array(
    [
        STATUSES.index(name)
        for name in (
            "ok",
            "borrowed",
            "extrapolating",
            "stale",
            "outlier",
            "changed",
            "warming_up",
            "disputed",
            "stuck",
        )
    ],
    np.uint8,
)
_SEVERITY = np.argsort(_BY_SEVERITY)
_AVERAGED = ("mean", "variance", "model_variance", "lower", "upper", "reference_age", "correction")


class Groups(NamedTuple):
    events: int
    """How many events there are, joined references included."""
    members: Integers
    """The events that are readings."""
    starts: Integers
    """Where each group begins among the members."""
    independent: Floats
    """How many independent draws of the noise each group's mean is over."""

    @property
    def are_means(self) -> bool:
        """Whether any group has more than one reading."""
        return len(self.starts) < len(self.members)

    @property
    def sizes(self) -> Integers:
        return np.diff(self.starts, append=len(self.members))

    @property
    def last(self) -> Integers:
        """The last event of each group."""
        return self.members[self.starts + self.sizes - 1]

    @property
    def closes(self) -> NDArray[np.bool_]:
        closes = np.zeros(self.events, np.bool_)
        closes[self.last] = True
        return closes

    @property
    def weights(self) -> Floats:
        """Of each event in its group's mean."""
        weights = np.zeros(self.events)
        weights[self.members] = np.repeat(1 / self.sizes, self.sizes)
        return weights

    def mean(self, column: Floats) -> Floats:
        """Over each group's readings."""
        values = column[self.members]
        return np.add.reduceat(values, self.starts) / self.sizes if self.are_means else values

    def total(self, column: Floats) -> Floats:
        """Over each group's readings and the joined references among them."""
        return np.add.reduceat(column, np.r_[0, self.last[:-1] + 1])

    def worst(self, status: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if not self.are_means:
            return status[self.members]
        return _BY_SEVERITY[np.maximum.reduceat(_SEVERITY[status[self.members]], self.starts)]

    def averaged(self, predictions: Predictions) -> Predictions:
        """The groups' means, with intervals that hold however the errors are correlated."""
        figures = {name: self.mean(getattr(predictions, name)) for name in _AVERAGED}
        return replace(predictions.take(self.last), **figures, status=self.worst(predictions.status))  # type: ignore[arg-type]
