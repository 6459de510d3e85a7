"""Real sensors' files through Kafka, with the worker killed on the way."""

import json
import subprocess
import tomllib
from collections import defaultdict
from itertools import cycle

import numpy as np
import pytest

from streamer.backends.sqlite import SqliteStore
from streamer.backends.store import load
from streamer.formats.files import read_file, reading_messages
from streamer.formats.layout import Layout
from streamer.settings import load_settings
from tests.faults.faults import restart
from tests.faults.oracle import check_results
from tests.harness import produce
from tests.support import ROOT, STREAMER, shared, streamer

MOMENTS = ("after the commit", "after the state", "before the commit", "after the offsets")
DAY_MS = 86_400_000


def kill_at(trial, trap):
    trial.sprung(trap)
    restart(trial, "a")
    trap.release(deliver=False)


def test_ozone_sensors_sent_through_kafka_come_out_as_replay_has_them(lab, client):
    path = shared("data/colocation/captor_o3.csv")
    with lab.trial(client, input={"features": ["raw", "temp", "rh"]}) as trial:
        trial.start("a")
        with subprocess.Popen([*STREAMER, "send", trial.config, "-"], stdin=subprocess.PIPE) as send:
            content = path.read_bytes()
            size = len(content) // len(MOMENTS) + 1
            for number, moment in enumerate(MOMENTS):
                trap = trial.link("a").trap(moment)
                send.stdin.write(content[number * size : (number + 1) * size])
                send.stdin.flush()
                kill_at(trial, trap)
        assert send.returncode == 0
        trial.finish()
        database, settings = trial.folder / "state.db", load_settings(trial.config).with_lists({})
        predictions = streamer("replay", trial.config, path, "--state", database).stdout.encode().splitlines()
        assert len(predictions) == 54_782  # The rows that have all three features.
        with SqliteStore(database) as store:
            check_results(lab.bootstrap, settings, predictions, [load(settings, store)])


def by_day(path, layout):
    """A message for each usable record of the file, under its day."""
    days = defaultdict(list)
    for decoded in read_file(path, layout):
        messages = zip(*reading_messages(decoded.readings, layout), strict=True)
        for time, message in zip(decoded.readings.time.tolist(), messages, strict=True):
            days[time // DAY_MS].append(message)
    return days


def test_the_epa_join_with_its_reference_a_day_late_gives_the_least_squares_fit(lab, client):
    sensor_file = shared("data/as-published/toco_toucan_RT01_raw.csv")
    reference_file = shared("data/as-published/airnowtech_example_reference_data.csv")
    sections = tomllib.loads((ROOT / "config/examples/published/epa-ozone.toml").read_text(encoding="utf-8"))
    del sections["name"]
    with lab.trial(client, **sections) as trial:
        settings = load_settings(trial.config)
        readings = by_day(sensor_file, Layout.of_readings(settings))
        references = by_day(reference_file, Layout.of_references(settings))
        days = sorted({*readings, *(day + 1 for day in references)})
        moments = cycle(MOMENTS)
        trial.start("a")
        for number, day in enumerate(days):
            doomed = day in readings and number % 8 == 3
            trap = trial.link("a").trap(next(moments)) if doomed else None
            produce(lab.bootstrap, trial.topic("in"), readings.get(day, []))
            if trap:
                kill_at(trial, trap)
            if day in readings:
                trial.catches_up()
            produce(lab.bootstrap, trial.topic("reference"), references.get(day - 1, []))
        trial.finish()
        posterior = json.loads(streamer("state", "show", trial.config, "default").stdout)
    assert posterior["n"] == 665
    np.testing.assert_allclose(
        posterior["mean"], [8.93035190, 0.95717803, -0.04164096, -0.10788008], atol=1e-8
    )
    assert posterior["noise_std"] == pytest.approx(2.04007076, abs=1e-8)
