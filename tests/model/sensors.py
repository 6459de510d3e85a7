"""Simulated sensors whose truth is known, as arrays with a row for each sensor."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from streamer import Fleet, Prediction

HOUR = 3600.0
DAY = 24 * HOUR
YEAR = 365 * DAY
START = 1.7e9


@dataclass
class Sensors:
    x: np.ndarray
    y: np.ndarray
    time: np.ndarray | None
    random: np.random.Generator

    def run(self, referenced=True, **settings):
        """Predictions, shaped as y is, from a fleet that sees y only where `referenced`."""
        sensors, count, features = self.x.shape
        self.fleet = Fleet(features, **settings)
        flat = self.fleet.update(
            np.repeat(np.arange(sensors), count),
            self.x.reshape(-1, features),
            np.where(referenced, self.y, np.nan).ravel(),
            None if self.time is None else np.tile(self.time, sensors),
        )
        return Prediction(*(column.reshape(sensors, count) for column in flat))

    def rmse(self, predicted, start, stop=None):
        return np.sqrt(np.mean((self.y - predicted.mean)[:, start:stop] ** 2))

    def coverage(self, predicted, start, stop=None):
        return np.mean(((predicted.lower <= self.y) & (self.y <= predicted.upper))[:, start:stop])


def steady(sensors, count, features=3, correlation=0.0, tails=None, cadence=HOUR, seed=0):
    """y = 5 + 2 x1 - x2 + x3 / 2 + ... and noise of one, which may be correlated or a Student-t."""
    random = np.random.default_rng(seed)
    x, shape = random.normal(10, 3, (sensors, count, features)), (sensors, count + 200)
    shocks = random.standard_t(tails, shape) if tails else random.normal(size=shape)
    noise = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], shocks)[:, 200:]
    time = cadence and START + cadence * np.arange(count)
    return Sensors(x, 5 + x @ np.resize([2, -1, 0.5], features) + noise, time, random)


def daily_cycle(sensors, count, cadence=HOUR, correlation=0.0):
    """One feature, and a y of 65 ± 20 that changes smoothly, as the weather does."""
    made = steady(sensors, count, 1, correlation, cadence=cadence)
    noise = made.y - 5 - 2 * made.x[..., 0]
    phase = 2 * np.pi * np.arange(count) * max(cadence or HOUR, 60) / DAY + made.random.uniform(
        0, 7, (sensors, 1)
    )
    made.x[..., 0] = 30 + 10 * np.sin(phase) + made.random.normal(0, 0.5, phase.shape)
    made.y = 5 + 2 * made.x[..., 0] + noise
    return made


def width(predicted):
    return predicted.upper - predicted.lower
