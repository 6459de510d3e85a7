"""A simulated fleet of cheap sensors, each beside a reference instrument.

Each feature follows a wave of its own. A target's first feature is the sensor's raw response to the true
value, with a gain and an offset of its own, and its other features, such as temperature, disturb that
response. The first few sensors go wrong, each in the way that its name says.
"""

import time
from collections.abc import Iterator

import numpy as np

from streamer.errors import ConfigurationError
from streamer.formats.columns import USABLE, Readings, TargetColumns
from streamer.model.results import Floats
from streamer.settings import Settings

ODD_SENSORS = ("drifting", "swapped", "lost-reference")
DRIFTING, SWAPPED, LOST_REFERENCE = range(len(ODD_SENSORS))
BORROWER = "never-referenced"
"""With `model.pool`, the next sensor has this name, and only the fleet's curve calibrates it."""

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
        if settings.input.derived:
            raise ConfigurationError("cannot simulate the fields behind input.derived; send a file instead")
        self._targets = targets = settings.by_target
        pooled = any(target.model.pool for target in targets.values())
        numbered = [f"sensor-{number:0{len(str(sensors))}}" for number in range(1, sensors + 1)]
        self.keys = [*ODD_SENSORS, *[BORROWER] * pooled, *numbered][:sensors]
        self._last_reference = np.where(np.equal(self.keys, BORROWER), 0, np.inf)
        self._last_reference[LOST_REFERENCE : LOST_REFERENCE + 1] = LAST_REFERENCE_ROUND
        self._readings_made = 0
        self._random = random = np.random.default_rng(seed)

        features = list(dict.fromkeys(name for target in targets.values() for name in target.spec.features))
        self._columns = {
            name: [features.index(each) for each in one.spec.features] for name, one in targets.items()
        }
        shape = (sensors, len(features))
        self._periods = random.uniform(15, 45, len(features))
        self._phases = random.uniform(0, 2 * np.pi, shape)
        # The sensors are of one make, so they err alike, though not equally.
        self._gain = random.uniform(1.15, 1.25, shape)
        self._offset = random.uniform(6, 12, shape)
        self._sensitivity = random.uniform(0, 0.2, shape)
        self._noise_std = random.uniform(0.6, 1.2, shape)

    def read(self, count: int, start_ms: float, interval_ms: float) -> Readings:
        """The next readings. The very first was at `start_ms`, and each follows the last by the interval."""
        index = self._readings_made + np.arange(count)
        self._readings_made += count
        rounds, sensor = np.divmod(index, len(self.keys))
        noise = self._random.standard_normal((count, 2, len(self._periods)))
        angle = 2 * np.pi * rounds[:, None] / self._periods + self._phases[sensor]
        ambient = 50 + 22 * np.sin(angle) + 6 * np.sin(angle / np.e) + 2 * noise[:, 0]

        drift = (sensor == DRIFTING) * np.abs(np.sin(np.pi * rounds / DRIFT_PERIOD_ROUNDS))
        swaps = (rounds - FIRST_SWAP_ROUND) // ROUNDS_BETWEEN_SWAPS + 1
        spare_fitted = (sensor == SWAPPED) & (swaps % 2 == 1)
        features = ambient.copy()
        for name, (raw, *others) in self._columns.items():
            disturbance = (self._sensitivity[sensor][:, others] * ambient[:, others]).sum(axis=1)
            features[:, raw] = (
                (self._gain[sensor, raw] + 0.15 * spare_fitted) * ambient[:, raw]
                + self._offset[sensor, raw] * self._targets[name].model.intercept
                + (50 * drift + 20 * spare_fitted)
                + disturbance / max(len(others), 1)
                + self._noise_std[sensor, raw] * noise[:, 1, raw]
            )

        by_target = {}
        for name, columns in self._columns.items():
            truth = np.where(rounds < self._last_reference[sensor], ambient[:, columns[0]], np.nan)
            x, y = _in_users_units(self._targets[name], features[:, columns], truth)
            by_target[name] = TargetColumns(x, y, None, np.full(count, USABLE, np.uint8))
        keys = [self.keys[position] for position in sensor.tolist()]
        time = np.floor(start_ms + index * interval_ms)
        return Readings(keys, time, x, y, targets=None if "" in by_target else by_target)


def _in_users_units(target: Settings, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Stretch each channel over its range in `input.ranges`, if it has one."""
    names = (target.input.target, *target.spec.features)
    low, high = np.array([target.input.ranges.get(name, (0, _FULL_SCALE)) for name in names]).T
    channels = low + (high - low) / _FULL_SCALE * np.column_stack([y, x]).clip(0, _FULL_SCALE)
    return np.ascontiguousarray(channels[:, 1:]), channels[:, 0].copy()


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
