"""A simulated network: units of one kind that differ a little, and that the weather moves together."""

import numpy as np

HOUR = 3600.0
START = 1_700_006_400.0  # a midnight


class Network:
    """Arrays are hours by units. The features are a raw signal and the temperature."""

    def __init__(self, seed, units=12, days=60, spread=1.0, ageing=0.0, wander=0.0, noise=1.0):
        random, hours = np.random.default_rng(seed), 24 * days
        day = np.arange(hours)[:, None] / 24
        self.names = np.array([f"unit-{number}" for number in range(units)])
        self.time = np.broadcast_to(START + 24 * HOUR * day, (hours, units))
        raw = 50 + 15 * np.sin(2 * np.pi * day) + random.normal(0, 10, (hours, units))
        warmth = 5 + day / 3 + 2 * np.cos(2 * np.pi * day) + random.normal(0, 1, (hours, units))
        self.x = np.stack([raw, warmth], axis=2)
        self.weights = [10, 0.8, -0.5] + spread * random.normal(0, [2, 0.04, 0.02], (units, 3))
        self.truth = self.weights[:, 0] + (self.x * self.weights[:, 1:]).sum(axis=2) + ageing * day
        self.truth += wander * random.normal(0, 24**-0.5, (hours, units)).cumsum(axis=0)
        self.y = self.truth + random.normal(0, noise, (hours, units))

    def referenced(self, anchors, days_of_others=0):
        """The references, if the first `anchors` units always have one and the others for some days."""
        y = self.y.copy()
        y[round(24 * days_of_others) :, anchors:] = np.nan
        return y

    def events(self, y):
        """Keys, x, y and times, hour after hour."""
        keys = np.broadcast_to(self.names, y.shape).ravel().tolist()
        return keys, self.x.reshape(-1, 2), y.ravel(), self.time.ravel()
