"""Driving a partition directly, with no file or broker."""

import numpy as np

from streamer.engine.partition import Partition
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


def restored(settings, records, **options):
    partition = Partition(settings)
    partition.restore(records)
    partition.finish_restore(**options)
    return partition


def compacted(records):
    return {name: value for name, value in dict(records).items() if value is not None}


class Stored:
    """A partition with a store of its own, which commits after each batch."""

    def __init__(self, settings, state=()):
        self.settings, self.state = settings, dict(state)
        self.restart()

    @property
    def calibrator(self):
        return self.partition.calibrators[""]

    def restart(self):
        self.partition = restored(self.settings, self.state.items())

    def commit(self, *batches, checkpoint="journal", **options):
        for batch in batches:
            self.partition.apply(batch, **options)
        effects = self.partition.flush(checkpoint)
        for name, value in effects.state:
            if value is None:
                self.state.pop(name, None)
            else:
                self.state[name] = value
        return effects

    def predict(self, batch, target=""):
        [predicted] = self.commit(batch).predicted
        return predicted.targets[target].predictions
