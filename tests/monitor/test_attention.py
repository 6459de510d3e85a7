import numpy as np
import pytest

from streamer.engine.commands import Adopt, Curve, Freeze
from streamer.monitor import api
from tests.monitor.rig import Rig

HEALTHY = [f"s{index}" for index in range(200)]


def reasons(rig):
    return {
        sensor["key"]: sensor["attention"]
        for sensor in api.fleet(rig.monitor, {})["sensors"]
        if sensor["attention"]
    }


@pytest.mark.parametrize("model", [{}, {"adaptive": False}, {"level": 0.5}, {"degree": 3}])
def test_a_healthy_fleet_needs_no_attention_at_any_age(model):
    rig = Rig(model=model)
    for step in range(60):
        rig.feed(HEALTHY, 5, start=300 * step)
        assert reasons(rig) == {}, f"after {5 * step + 5} references"


def test_a_drift_that_the_model_does_not_follow_loses_coverage():
    rig = Rig(model={"adaptive": False})
    rig.feed(["steady", "drifting"], 500)
    rig.feed(["steady", "drifting"], 100, start=30_000, offset=np.outer(np.arange(100), [0, 0.1]).ravel())
    assert reasons(rig) == {"drifting": ["coverage_lost"]}


def test_an_interval_wider_than_the_tolerance_needs_recalibration():
    rig = Rig(model={"tolerance": 3.0})
    rig.feed(["fine", "noisy"], 100, noise=np.tile([0.5, 5], 100))
    assert reasons(rig) == {"noisy": ["needs_recalibration"]}


@pytest.mark.parametrize("interval", [0.01, 60, 86400])
def test_with_no_tolerance_a_key_that_long_lost_its_reference_needs_recalibration(interval):
    rig = Rig()
    rig.feed(["kept", "lost"], 100, interval=interval)
    rig.feed(["kept", "lost"], 10, 100 * interval, interval, referenced=np.tile([True, False], 10))
    assert reasons(rig) == {}
    rig.feed(["kept", "lost"], 20, 3 * 365 * 86400, interval, referenced=np.tile([True, False], 20))
    assert reasons(rig) == {"lost": ["needs_recalibration"]}


def test_a_swapped_sensor_is_changed_for_a_day_of_its_own_time():
    rig = Rig()
    rig.feed(["same", "swapped"], 300)
    rig.feed(["same", "swapped"], 200, start=18_000, offset=np.tile([0, 30], 200))
    assert reasons(rig) == {"swapped": ["changed"]}
    rig.feed(["same", "swapped"], 1440, start=30_000, offset=np.tile([0, 30], 1440))
    assert reasons(rig) == {}


def test_the_fleet_is_sorted_by_reason_and_then_by_error():
    rig = Rig(model={"adaptive": False, "tolerance": 20.0})
    keys = ["quiet", "rough", "stopped", "wide", "lying"]
    rig.feed(keys, 2000, noise=np.tile([0.1, 3, 0.1, 30, 0.01], 2000))
    keys.remove("stopped")
    rig.feed(keys, 50, 120_000, noise=np.tile([0.1, 3, 30, 0.1], 50))
    rig.wait(12)
    fleet = api.fleet(rig.monitor, {})
    assert [sensor["key"] for sensor in fleet["sensors"]] == ["lying", "wide", "stopped", "rough", "quiet"]
    assert {reason for reason, count in fleet["attention"].items() if count} == {
        "coverage_lost",
        "needs_recalibration",
        "silent",
    }
    assert fleet["in_need"] == 3


@pytest.mark.parametrize("referenced", [True, False])
def test_a_dead_sensor_needs_attention_for_as_long_as_it_is_dead(referenced):
    rig = Rig()
    rig.feed(["alive", "dead"], 200, interval=3600)
    for hours in (np.arange(200, 300), np.arange(300, 400)):
        readings = rig.readings(
            ["alive", "dead"] * 100, np.repeat(3600 * hours, 2), referenced=np.tile([True, referenced], 100)
        )
        readings.x[1::2] = 5
        rig.commit(readings)
        assert reasons(rig) in ({"dead": ["stuck"]}, {"dead": ["disputed"]})
    rig.feed(["alive", "dead"], 100, start=3600 * 400, interval=3600)
    assert reasons(rig) == {}


def test_a_key_whose_reference_sticks_is_disputed_and_nothing_else():
    rig = Rig()
    rig.feed(["a"], 500, interval=3600)
    readings = rig.readings(["a"] * 100, 3600 * np.arange(500, 600))
    readings.y[:] = 0
    rig.commit(readings)
    assert reasons(rig) == {"a": ["disputed"]}


def test_a_key_that_sends_readings_needs_a_calibration_of_some_kind():
    rig = Rig(model={"pool": True})
    rig.commit(Adopt([Curve("factory", [3, 2]), Curve("in store", [3, 2])], "set"))
    rig.feed(["bare", "factory"], 3, referenced=False)
    rig.feed(["first reference"])
    assert reasons(rig) == {"bare": ["uncalibrated"]}
    for day in range(1, 5):
        rig.feed(HEALTHY[:6], 24, start=86400 * day, interval=3600)
    rig.feed(["bare"], start=5 * 86400, referenced=False)
    rig.now += 10 * 86400
    rig.wait(12)
    assert (reasons(rig)["bare"], reasons(rig).get("in store")) == (["silent"], None)


def test_a_key_that_was_frozen_young_can_still_lose_coverage():
    rig = Rig(model={"adaptive": False})
    rig.feed(["young"], 20)
    rig.commit(Freeze(["young"]))
    rig.feed(["young"], 60, start=1200, offset=10.0)
    assert reasons(rig) == {"young": ["coverage_lost"]}


def test_a_frozen_key_is_still_scored_and_needs_attention_when_it_drifts():
    rig = Rig()
    rig.feed(["steady", "drifting"], 300)
    rig.commit(Freeze(["steady", "drifting"]))
    rig.feed(["steady", "drifting"], 200, start=18_000, offset=np.outer(np.arange(200), [0, 0.05]).ravel())
    assert reasons(rig) in ({"drifting": ["coverage_lost"]}, {"drifting": ["disputed"]})
    assert rig.by("streamer_key_recent_error", "key")["drifting"] > 3
