"""A simulated co-location, which the tests of `evaluate`, the report and `reprocess` share."""

import csv

import numpy as np
from scipy.signal import lfilter

START = 1_746_057_600  # 1 May 2025, UTC
HOUR, DAY = 3600, 86_400


def wander(random, count, correlation):
    """A stationary series of unit variance."""
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], random.normal(size=count + 500))[500:]


def network(keys=3, days=28, seed=0, step=HOUR, drift=0.01):
    """Ozone sensors beside one station, as a table in time order. Each has its own gain, offset and drift."""
    random = np.random.default_rng(seed)
    time = START + step * np.arange(days * DAY // step)
    count, hours = len(time), step / HOUR
    sun = np.sin(2 * np.pi * (time / DAY - 0.37))
    y = np.maximum(38 + 14 * sun + 10 * wander(random, count, 0.93**hours), 1)
    temp = 18 + 5 * sun + 3 * wander(random, count, 0.98**hours)
    table = np.zeros(
        (count, keys), [("key", "O"), ("time", "i8"), ("raw", "f8"), ("temp", "f8"), ("y", "f8")]
    )
    for number in range(keys):
        offset = random.normal(12, 4) + drift * np.sqrt(hours) * random.normal(size=count).cumsum()
        error = wander(random, count, 0.8**hours) + random.normal(size=count)
        own = table[:, number]
        own["key"], own["time"], own["y"], own["temp"] = f"s{number + 1}", time, y.round(2), temp.round(1)
        own["raw"] = (offset + random.normal(0.75, 0.08) * y + 0.6 * (temp - 18) + error).round(2)
    return table.ravel()


def day_of(table):
    return (table["time"] - START) / DAY


def blanked(table, rows):
    """A copy in which these rows have no reference."""
    table = table.copy()
    table["y"][rows] = np.nan
    return table


def write_csv(path, table):
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = ([cell if cell == cell else "" for cell in row] for row in table.tolist())
        csv.writer(file).writerows([table.dtype.names, *rows])
    return path


def write_config(path, more="", features='["raw", "temp"]'):
    path.write_text(f'name = "ozone"\n[input]\nfeatures = {features}\n{more}', encoding="utf-8")
    return path


def write_reference(path, table, shift_hours=0):
    """The station's hourly means, which `STATION` joins."""
    own = table[table["key"] == "s1"]
    hours, hour = np.unique(own["time"] // HOUR, return_inverse=True)
    values = np.zeros(len(hours), [("key", "O"), ("time", "i8"), ("y", "f8")])
    values["key"], values["time"] = "station", (hours + shift_hours) * HOUR
    values["y"] = np.bincount(hour, own["y"]) / np.bincount(hour)
    return write_csv(path, values)


STATION = '[reference]\nsite_name = "station"\n'


def column(lines, name):
    return np.array([line[name] for line in lines], float)
