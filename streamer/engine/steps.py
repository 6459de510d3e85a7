"""Giving the model a batch of readings, with the references that the join paired among them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamer.engine.join import Observations
from streamer.formats.columns import Readings
from streamer.model.results import ORDINARY, Floats, Integers, Predictions, Records

Step = Callable[..., Predictions]
"""`Bank.step`, or `Posteriors.step`."""


def step_readings(step: Step, slots: Integers, readings: Readings) -> Predictions:
    return step(slots, readings.time, readings.x, readings.y, kind=readings.kind, y_std=readings.y_std)


def step_among(
    step: Step, slots: Integers, readings: Readings, observed: Integers, observations: Observations
) -> tuple[Predictions, Predictions, Records]:
    """Learn each observation just before the reading at its position.

    Returns the predictions of the readings, those of the observations, and the calibration records.
    """

    def merged(own: Any, theirs: Any, absent: float | np.generic) -> Any:
        own = np.full(len(slots), absent) if own is None else own
        return np.insert(own, observations.position, absent if theirs is None else theirs, axis=0)

    sizes = merged(None, np.diff(observations.bounds), 0)
    predictions = step(
        merged(slots, observed, 0),
        merged(readings.time, observations.mean_time, np.nan),
        merged(readings.x, None, 0.0),
        merged(readings.y, observations.y, np.nan),
        (np.concatenate([[0], np.cumsum(sizes)]), observations.x, observations.weights),
        kind=merged(readings.kind, observations.kind, np.uint8(ORDINARY)),
        y_std=merged(readings.y_std, observations.y_std, np.nan),
    )
    return predictions.take(sizes == 0), predictions.take(sizes > 0), predictions.records


def mean_features(observations: Observations) -> Floats:
    """Each observation's features, averaged over its period."""
    starts, weights = observations.bounds[:-1], observations.weights[:, None]
    return np.add.reduceat(observations.x * weights, starts) / np.add.reduceat(weights, starts)


def no_readings(features: int) -> Readings:
    return Readings([], np.empty(0), np.empty((0, features)), np.empty(0))
