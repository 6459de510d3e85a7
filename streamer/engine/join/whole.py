"""The join of whole files, in which nothing is late and the last value for a site and period wins."""

from collections import Counter

import numpy as np

from streamer.engine.join.sensors import Observations, Sensors
from streamer.engine.join.sites import Sites
from streamer.engine.join.values import one_for_each_period, tabulate
from streamer.formats.columns import Readings
from streamer.settings import Settings


class WholeJoin:
    def __init__(self, settings: Settings, references: Readings) -> None:
        assert settings.reference
        self._settings, self._sites = settings, Sites(settings)
        self.outcomes: Counter[str] = Counter()
        self._values = one_for_each_period(tabulate(references, settings.reference, 0)[::-1], self.outcomes)

    def observations(self, readings: Readings) -> Observations:
        """Join all the readings of some keys, in any order. Each key's observations come in order of time.

        An observation's position is that of the reading which it precedes once they are sorted by time.
        """
        if (np.diff(readings.time) < 0).any():
            readings = readings.take(np.argsort(readings.time, kind="stable"))
        sensors = Sensors(self._settings)
        during = sensors.hold(readings, self._sites.of(readings), self._values)
        after = sensors.offer_what_is_open(self._values)
        during.add_outcomes_to(self.outcomes)
        after.add_outcomes_to(self.outcomes)
        after.observations.position[:] = len(readings)
        return _concatenate(during.observations, after.observations)


def _concatenate(first: Observations, second: Observations) -> Observations:
    columns = {
        name: np.concatenate([getattr(first, name), getattr(second, name)])
        for name in ("position", "start", "time", "mean_time", "y", "kind", "y_std", "x", "weights")
    }
    bounds = np.concatenate([first.bounds, first.bounds[-1] + second.bounds[1:]])
    return Observations(keys=first.keys + second.keys, bounds=bounds, met=[], note=b"", **columns)
