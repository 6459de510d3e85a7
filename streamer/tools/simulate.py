"""A simulated fleet of cheap sensors, each beside a reference instrument.

The first feature is the sensor's raw response, with a gain and an offset of its own. The others, such as
temperature, disturb that response. The first three sensors go wrong, each in the way that its name says.
"""

import time
from collections.abc import Iterator

import numpy as np

from streamer.errors import ConfigurationError
from streamer.formats.columns import Readings
from streamer.settings import Settings

ODD_SENSORS = ("drifting", "swapped", "lost-reference")
DRIFTING, SWAPPED, LOST_REFERENCE = range(len(ODD_SENSORS))

# The story is told in rounds, in which each sensor reads once, so that it is the same at any rate.
LAST_REFERENCE_ROUND = 30
FIRST_SWAP_ROUND = 100
ROUNDS_BETWEEN_SWAPS = 600
DRIFT_PERIOD_ROUNDS = 3000

# Every channel stays between 0 and this, in nominal units.
_FULL_SCALE = 200.0
_TICK_SECONDS = 0.05
_LARGEST_BATCH = 20_000


class SimulatedFleet:
    """The sensors read in turn. Their values depend on the seed, and not on how they are cut into batches."""

    def __init__(self, settings: Settings, sensors: int, seed: int) -> None:
        numbered = [f"sensor-{number:0{len(str(sensors))}}" for number in range(1, sensors + 1)]
        self.keys = [*ODD_SENSORS, *numbered][:sensors]
        self._readings_made = 0
        self._random = random = np.random.default_rng(seed)

        channels = (settings.input.target, *settings.input.features)
        disturbances = len(channels) - 2
        self._periods = random.uniform(15, 45, 1 + disturbances)
        self._phases = random.uniform(0, 2 * np.pi, (sensors, 1 + disturbances))
        self._gain = random.uniform(0.7, 1.3, sensors)
        self._gain[DRIFTING] = 1  # or its drift could begin by cancelling its gain's error
        self._offset = random.uniform(5, 20, sensors) * settings.model.intercept
        self._sensitivity = random.uniform(0, 0.2, (sensors, disturbances)) / max(disturbances, 1)
        self._noise_std = random.uniform(0.6, 1.2, sensors)

        ranges = np.array([settings.input.ranges.get(name, (0, _FULL_SCALE)) for name in channels])
        self._zero, self._unit = ranges[:, 0], (ranges[:, 1] - ranges[:, 0]) / _FULL_SCALE

    def read(self, count: int, start_ms: float, interval_ms: float) -> Readings:
        """The next readings. The very first was at `start_ms`, and each follows the last by the interval."""
        index = self._readings_made + np.arange(count)
        self._readings_made += count
        rounds, sensor = np.divmod(index, len(self.keys))
        noise = self._random.standard_normal((count, 1 + len(self._periods)))

        angle = 2 * np.pi * rounds[:, None] / self._periods + self._phases[sensor]
        ambient = 50 + 22 * np.sin(angle) + 6 * np.sin(angle / np.e) + 2 * noise[:, 1:]
        truth, disturbances = ambient[:, 0], ambient[:, 1:]

        drift = (sensor == DRIFTING) * np.abs(np.sin(np.pi * rounds / DRIFT_PERIOD_ROUNDS))
        swaps = (rounds - FIRST_SWAP_ROUND) // ROUNDS_BETWEEN_SWAPS + 1
        spare_fitted = (sensor == SWAPPED) & (swaps % 2 == 1)
        raw = (
            (self._gain[sensor] + 0.15 * spare_fitted) * truth
            + (self._offset[sensor] + 50 * drift + 20 * spare_fitted)
            + (self._sensitivity[sensor] * disturbances).sum(axis=1)
            + self._noise_std[sensor] * noise[:, 0]
        )
        truth[(sensor == LOST_REFERENCE) & (rounds >= LAST_REFERENCE_ROUND)] = np.nan

        channels = self._zero + self._unit * np.column_stack([truth, raw, disturbances]).clip(0, _FULL_SCALE)
        return Readings(
            keys=[self.keys[position] for position in sensor.tolist()],
            time=np.floor(start_ms + index * interval_ms),
            x=np.ascontiguousarray(channels[:, 1:]),
            y=channels[:, 0].copy(),
        )


def simulate(
    settings: Settings, sensors: int, rate: float, seconds: float | None, seed: int, speed: float = 1
) -> Iterator[Readings]:
    """Readings paced by the wall clock, `rate` a second in all, for ever if `seconds` is None.

    Their times start now, and run `speed` times faster than the wall clock.
    """
    if sensors < 1 or not 0 < rate < np.inf or seed < 0 or not (seconds is None or seconds >= 0):
        raise ConfigurationError(
            "the sensors and the rate must be above 0, the seconds and the seed 0 or more"
        )
    total = np.inf if seconds is None else np.round(rate * seconds)
    return _paced(SimulatedFleet(settings, sensors, seed), rate, total, speed)


def _paced(fleet: SimulatedFleet, rate: float, total: float, speed: float) -> Iterator[Readings]:
    start_ms, started = time.time() * 1000, time.monotonic()
    made = 0
    while made < total:
        due = int(min((time.monotonic() - started) * rate + 1, total)) - made
        if due:
            batch = fleet.read(min(due, _LARGEST_BATCH), start_ms, 1000 * speed / rate)
            made += len(batch)
            yield batch
        if due <= _LARGEST_BATCH:
            time.sleep(_TICK_SECONDS)
