"""Driving a calibrator directly, with no file or broker."""

import numpy as np

from streamer.engine.calibrator import Calibrator
from streamer.formats.columns import Readings
from streamer.settings import Settings

MINUTE = 60_000.0
HOUR = 60 * MINUTE
START = 472_000 * HOUR


def make_settings(**sections):
    return Settings(name="test", **sections)


def readings(keys, time, x, y=None, sites=None):
    time = np.array(time, dtype=float)
    return Readings(
        [keys] * len(time) if isinstance(keys, str) else list(keys),
        time,
        np.array(x, dtype=float).reshape(len(time), -1),
        np.full(len(time), np.nan) if y is None else np.array(y, dtype=float),
        sites,
    )


def references(site, time, y, end=None):
    values = readings(site, time, np.zeros(len(time)), y)
    values.x = values.x[:, :0]
    values.end = None if end is None else np.array(end, dtype=float)
    return values


def restored(settings, records):
    calibrator = Calibrator(settings)
    calibrator.restore(records)
    calibrator.finish_restore()
    return calibrator


def compacted(records):
    return {name: value for name, value in dict(records).items() if value is not None}
