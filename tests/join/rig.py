"""A join with no model behind it, which keeps what a model would have been given."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from streamer.engine.join import Join
from streamer.formats.columns import Readings
from streamer.settings import Settings

SECOND = 1000.0
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
START = 472_008 * HOUR


class Observed(NamedTuple):
    key: str
    end: float
    y: float
    x: np.ndarray
    weights: np.ndarray

    @property
    def mean(self):
        return np.average(self.x, axis=0, weights=self.weights)


def each_observation(observations):
    bounds, x, weights = observations.pools
    return [
        Observed(key, end, y, x[first:last], weights[first:last])
        for key, end, y, first, last in zip(
            observations.keys, observations.time, observations.y, bounds[:-1], bounds[1:], strict=True
        )
    ]


def settings_of(features=1, model=None, **reference):
    names = [f"x{number}" for number in range(features)]
    return Settings(name="test", input={"features": names}, model=model or {}, reference=reference)


def readings(keys, time, x, sites=None):
    time = np.array(time, float)
    keys, sites = ([each] * len(time) if isinstance(each, str) else each for each in (keys, sites))
    return Readings(list(keys), time, np.array(x, float).reshape(len(time), -1), time * np.nan, sites)


def references(site, time, y=1.0, **columns):
    time = np.array(time, float)
    return Readings([site] * len(time), time, np.empty((len(time), 0)), y + 0 * time, **columns)


class Rig:
    def __init__(self, *arguments, **options):
        self.settings = settings_of(*arguments, **options)
        self.join, self.outcomes, self.observed = Join(self.settings), Counter(), []

    def read(self, *columns):
        self.observed += each_observation(self.join.accept_readings(readings(*columns), self.outcomes))

    def refer(self, *columns, arrival=0.0, **named):
        for some in self.join.accept_references(references(*columns, **named), arrival, self.outcomes):
            self.observed += each_observation(some)

    def in_either_order(self, references_first, reading_columns, *reference_columns, **named):
        if references_first:
            self.refer(*reference_columns, **named)
        self.read(*reading_columns)
        if not references_first:
            self.refer(*reference_columns, **named)

    def means(self, key="s"):
        return np.array([each.mean for each in self.observed if each.key == key])

    def stored_bytes(self, key="s"):
        return sum(len(value or b"") for _, value in self.join.snapshot([key]))
