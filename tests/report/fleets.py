"""Data and runs that the report's tests share."""

import numpy as np

from streamer.formats.columns import Readings

START_MS = 1.7e12
MINUTE_MS = 60_000


def fleet(keys, rows, seed=0):
    """Keys in turn, a minute apart. The later the key, the noisier."""
    random = np.random.default_rng(seed)
    rounds, sensor = np.divmod(np.arange(rows), keys)
    x = random.uniform(0, 100, rows)
    y = 3 + 0.8 * x + (1 + sensor / keys) * random.standard_normal(rows)
    return Readings([f"s{number}" for number in sensor], START_MS + rounds * MINUTE_MS, x[:, None], y)


def batches(readings, size):
    for first in range(0, len(readings), size):
        yield readings.take(np.arange(first, min(first + size, len(readings))))
