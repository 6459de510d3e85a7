import time
import tomllib
from itertools import islice

import numpy as np
import pytest

from streamer.errors import ConfigurationError
from streamer.formats.decoding import decoder_for
from streamer.formats.layout import Layout
from streamer.formats.outgoing import reading_messages
from streamer.model.bank import Bank
from streamer.model.results import STATUSES
from streamer.settings import Settings
from streamer.tools.demo import READINGS_A_SECOND, SPEED
from streamer.tools.simulate import FIRST_SWAP_ROUND, LAST_REFERENCE_ROUND, SimulatedFleet, simulate
from tests.support import ROOT

SETTINGS = Settings(name="test", input={"features": ["raw", "temperature", "humidity"]})
START_MS = 1.7e12


def test_values_depend_on_the_seed_and_not_on_the_batches():
    whole = SimulatedFleet(SETTINGS, 7, seed=1).read(100, START_MS, 10)
    fleet = SimulatedFleet(SETTINGS, 7, seed=1)
    parts = [fleet.read(count, START_MS, 10) for count in (1, 60, 39)]
    assert [key for part in parts for key in part.keys] == whole.keys
    for column in ("time", "x", "y"):
        joined = np.concatenate([getattr(part, column) for part in parts])
        np.testing.assert_array_equal(joined, getattr(whole, column))
    assert not np.array_equal(SimulatedFleet(SETTINGS, 7, seed=2).read(100, START_MS, 10).x, whole.x)


@pytest.mark.parametrize("sensors", [1, 3, 12])
def test_each_sensor_has_a_name_of_its_own(sensors):
    assert len(set(SimulatedFleet(SETTINGS, sensors, seed=0).read(50, START_MS, 10).keys)) == sensors


def test_readings_come_at_the_rate_and_never_before_their_time():
    times = []
    for batch in simulate(SETTINGS, sensors=5, rate=200, seconds=0.3, seed=0):
        assert batch.time.max() <= time.time() * 1000 + 1
        times += batch.time.tolist()
    assert len(times) == 60
    np.testing.assert_allclose(np.diff(times), 5, atol=1)


def test_a_rate_that_cannot_be_kept_up_does_not_grow_the_batches():
    batches = islice(simulate(SETTINGS, sensors=5, rate=1e12, seconds=None, seed=0), 3)
    assert max(map(len, batches)) <= 20_000


@pytest.mark.parametrize(
    "wrong", [{"sensors": 0}, {"rate": 0}, {"rate": np.nan}, {"seconds": -1}, {"seed": -1}]
)
def test_senseless_arguments_are_refused_before_any_reading_is_asked_for(wrong):
    with pytest.raises(ConfigurationError):
        simulate(SETTINGS, **{"sensors": 1, "rate": 1, "seconds": 1, "seed": 0} | wrong)


@pytest.mark.parametrize(
    "sections",
    [
        {},
        {"input": {"features": ["adc[0:4]"], "target": "lab.value", "key": "device.id"}},
        {
            "input": {
                "features": ["pa", "t"],
                "ranges": {"pa": [9e4, 1.1e5], "y": [-1, 1]},
                "where": {"kind": "air"},
            }
        },
        {"reference": {"site": "station"}},
        {
            "targets": {
                "no2": {"features": ["we", "t"], "target": "a"},
                "o3": {"features": ["ox", "we", "t"], "target": "b"},
            }
        },
    ],
)
def test_a_worker_under_the_same_configuration_accepts_every_reading(sections):
    settings = Settings(name="test", **sections)
    layout = Layout.of_readings(settings)
    readings = SimulatedFleet(settings, 6, seed=0).read(3000, START_MS, 10)
    keys, values = reading_messages(readings, layout)
    decoded = decoder_for(settings).decode(values, keys, list).readings
    assert list(decoded.keys) == readings.keys
    for target in settings.by_target:
        (_, received), (_, sent) = decoded.of_target(target), readings.of_target(target)
        np.testing.assert_array_equal(received.x, sent.x)
        np.testing.assert_array_equal(received.y, sent.y)


@pytest.fixture(scope="module", params=[["raw"], ["raw", "temperature"]], ids=len)
def story(request):
    """The demo's first minute. For each key, by round: raw error, calibrated error and status."""
    model = tomllib.loads((ROOT / "streamer/tools/demo.toml").read_text())["model"]
    settings = Settings(name="test", input={"features": request.param}, model=model)
    readings = SimulatedFleet(settings, 10, seed=0).read(6000, START_MS, 1000 * SPEED / READINGS_A_SECOND)
    bank = Bank(settings.spec)
    predictions = bank.step(bank.slots_of(readings.keys), readings.time, readings.x, readings.y)
    columns = (
        readings.x[:, 0] - readings.y,
        predictions.mean - readings.y,
        np.array(STATUSES)[predictions.status],
    )
    return {key: [column[first::10] for column in columns] for first, key in enumerate(readings.keys[:10])}


def test_the_drifting_sensor_moves_away_and_its_calibration_follows(story):
    raw, calibrated, _ = story["drifting"]
    assert raw[-100:].mean() - raw[:100].mean() > 15
    assert calibrated[-100:].std() < 2
    assert abs(calibrated[-100:].mean()) < 1


def test_the_swapped_sensor_shows_as_changed_after_its_swap(story):
    _, calibrated, status = story["swapped"]
    assert FIRST_SWAP_ROUND <= np.flatnonzero(status == "changed")[0] < FIRST_SWAP_ROUND + 30
    assert calibrated[-100:].std() < 2


def test_the_sensor_that_lost_its_reference_goes_stale(story):
    raw, _, status = story["lost-reference"]
    assert np.flatnonzero(np.isnan(raw))[0] == LAST_REFERENCE_ROUND
    assert status[-1] == "stale"


def test_the_sensor_that_never_has_a_reference_borrows(story):
    raw, _, status = story["never-referenced"]
    assert np.isnan(raw).all()
    assert status[-1] == "borrowed"


def test_the_other_sensors_stay_healthy(story):
    statuses = np.array([status[50:] for key, (_, _, status) in story.items() if key.startswith("sensor-")])
    assert (statuses == "ok").mean() > 0.99
    assert not np.isin(statuses, ["changed", "stale"]).any()
