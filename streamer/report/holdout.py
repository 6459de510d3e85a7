"""What deployment would give: a fresh model learns some references, and only predicts the others."""

import numpy as np
from numpy.typing import NDArray

from streamer.formats.spool import Rows, rows_from
from streamer.model.bank import Bank
from streamer.model.events import Events
from streamer.model.results import CHECK, Floats, Predictions
from streamer.model.spec import ModelSpec


class Holdout:
    def __init__(self, spec: ModelSpec, keys: list[str]) -> None:
        """A key's slot is its place in `keys`."""
        self.bank = Bank(spec)
        self.bank.slots_of(keys)
        self._learned = np.zeros((2, len(keys)))
        """The count and the sum of each key's learned references."""

    def step(self, events: Events, training: NDArray[np.bool_]) -> Predictions:
        """Predict every event, and learn the references of those that are `training`."""
        taught = training & ~np.isnan(events.y) & (events.kind != CHECK)
        np.add.at(self._learned[0], events.slots[taught], 1.0)
        np.add.at(self._learned[1], events.slots[taught], events.y[taught])
        return events.step(self.bank, np.where(training, events.y, np.nan))

    def score(self, points: Rows, predictions: Predictions, training: NDArray[np.bool_]) -> Rows:
        """Fill in the points' held-out fields, from the predictions that `step` made for them."""
        count, total = self._learned[:, points["slot"]]
        points["no_sensor"] = total / np.where(count > 0, count, np.nan)
        points["held_out"] = np.where(training, np.nan, predictions.mean)
        points["held_out_lower"], points["held_out_upper"] = predictions.lower, predictions.upper
        points["age"] = predictions.reference_age
        return points


def points_of(events: Events, joined: NDArray[np.bool_], predictions: Predictions) -> Rows:
    """All that is reported about each event. A point is a reading, or a reference that was `joined`."""
    unknown: Floats = np.full(len(events), np.nan)
    return rows_from(
        slot=events.slots,
        row=np.zeros(len(events), np.int64),
        time=events.time,
        joined=joined,
        raw=events.x[:, 0],
        y=events.y,
        published=predictions.mean,
        published_lower=predictions.lower,
        published_upper=predictions.upper,
        correction=predictions.correction,
        status=predictions.status,
        held_out=unknown,
        held_out_lower=unknown,
        held_out_upper=unknown,
        age=unknown,
        no_sensor=unknown,
    )


def scored(points: Rows) -> Rows:
    """The points that have a held-out reference, and a value to compare with it."""
    return points.compress(np.isfinite(points["held_out"] - points["y"]))
