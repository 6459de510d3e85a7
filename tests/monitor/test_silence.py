"""`wait` moves the wall clock; `start` and `interval` are event time, which lies years behind it."""

import numpy as np
import pytest

from streamer.monitor.silence import learn_pauses
from streamer.runtime.ports import Status
from tests.monitor.rig import Rig

LIVE = ["a", "b", "c"]
HOUR, DAY = 3600, 86400
CADENCES = [0.01, 1, 60, HOUR, DAY]


def live(rig, keys, seconds, start=0.0, every=1):
    """Send at real speed, once every so many seconds."""
    for second in range(0, seconds, every):
        rig.feed(keys, start=start + second)
        rig.wait(every)


@pytest.mark.parametrize("interval", CADENCES)
def test_a_key_that_stopped_during_a_backlog_is_silent_and_the_rest_are_not(interval):
    rig = Rig()
    rig.feed([*LIVE, "stopped"], 50, interval=interval)
    rig.feed(LIVE, 20, start=50 * interval, interval=interval)
    rig.wait(9)
    assert rig.needing("silent") == set()
    rig.feed(LIVE, start=70 * interval + 9)
    rig.wait(3)
    assert rig.needing("silent") == {"stopped"}
    assert rig.by("streamer_key_reading_age_seconds", "key")["stopped"] == pytest.approx(
        21 * interval + 12, abs=1
    )


def test_each_key_of_a_mixed_fleet_is_held_to_its_own_cadence():
    rig = Rig()
    for interval in CADENCES:
        rig.feed([str(interval)], 30, start=-29 * interval, interval=interval)
    rig.wait(15)
    assert rig.needing("silent") == {"0.01", "1"}
    rig.wait(240)
    assert rig.needing("silent") == {"0.01", "1", "60"}
    rig.feed(["0.01"], start=255)
    assert rig.needing("silent") == {"1", "60"}


def test_a_key_alone_on_its_partition_is_judged_by_the_whole_fleet():
    rig = Rig(2)
    rig.feed(["alone"], 20, interval=HOUR, partition=1)
    rig.feed(LIVE, 40, interval=HOUR)
    rig.wait(12)
    assert rig.needing("silent") == {"alone"}


def test_a_silent_key_is_still_silent_after_a_restart():
    rig = Rig()
    rig.feed([*LIVE, "stopped"], 20, interval=DAY)
    rig.feed(LIVE, 10, start=20 * DAY, interval=DAY)
    rig.restart()
    rig.wait(12)
    assert rig.needing("silent") == {"stopped"}


def test_ages_go_on_through_a_restart_and_the_time_that_no_worker_ran():
    rig = Rig()
    rig.feed(LIVE, 20, interval=HOUR)
    rig.wait(40)
    rig.now += 5 * HOUR
    rig.restart()
    assert rig.by("streamer_key_reading_age_seconds", "key") == dict.fromkeys(LIVE, 5 * HOUR + 40)
    assert rig.by("streamer_key_reference_age_seconds", "key") == dict.fromkeys(LIVE, 5 * HOUR + 40)
    rig.feed(["a"], start=24 * HOUR)
    rig.wait(12)
    assert rig.needing("silent") == {"b", "c"}


@pytest.mark.parametrize("wrong_by", [-50 * 365 * DAY, -5 * HOUR, 5 * HOUR, 70 * 365 * DAY])
def test_a_wrong_clock_silences_nobody_and_hides_no_silence(wrong_by):
    rig = Rig()
    for second in range(0, 20, 2):
        rig.feed(["wrong"], start=wrong_by + second)
        live(rig, LIVE, 2, start=second, every=2)
    assert rig.needing("silent") == set()
    live(rig, LIVE, 20, start=20, every=2)
    assert rig.needing("silent") == {"wrong"}


def test_after_a_restart_one_reading_clears_a_slow_sensor_whose_clock_is_behind():
    rig = Rig()
    rig.feed(LIVE, 20, start=-20 * HOUR, interval=HOUR)
    rig.feed(["wrong"], 20, start=-5 * HOUR - 1200)
    rig.restart()
    rig.wait(30)
    rig.feed(["wrong"], start=-5 * HOUR)
    rig.wait(59)
    assert rig.needing("silent") == set()


def test_a_gateway_that_uploads_in_bursts_is_silent_only_when_its_bursts_stop():
    rig = Rig()
    for upload in range(3):
        rig.feed(["batched"], 60, start=60 * upload, interval=1)
        rig.wait(59)
    assert rig.needing("silent") == set()
    rig.wait(200)
    assert rig.needing("silent") == {"batched"}


def test_one_outage_does_not_slow_the_next_alarm():
    rig = Rig()
    live(rig, ["a"], 5)
    rig.wait(100)
    live(rig, ["a"], 3, start=105)
    rig.wait(12)
    assert rig.needing("silent") == {"a"}


def test_a_habit_of_pausing_is_forgotten():
    longest = usual = np.array([600.0])
    for _ in range(1300):
        longest, usual = learn_pauses(np.array([10.0]), longest, usual)
    assert usual == 10


def test_a_key_with_one_reading_is_given_days():
    rig = Rig()
    rig.feed(["once"])
    rig.feed(LIVE, 72, interval=HOUR)
    rig.wait(12)
    assert rig.needing("silent") == set()
    rig.feed(LIVE, 48, start=72 * HOUR, interval=HOUR)
    assert rig.needing("silent") == {"once"}


def test_readings_with_no_time_are_judged_by_their_arrival():
    rig = Rig()
    live(rig, ["a"], 30, start=np.nan, every=5)
    assert rig.needing("silent") == set()
    rig.wait(20)
    assert rig.needing("silent") == {"a"}


@pytest.mark.parametrize("trouble", ["behind", "not ready", "stalled", "failing"])
def test_the_workers_own_trouble_is_not_the_sensors_silence(trouble):
    rig = Rig()
    live(rig, LIVE, 5)
    rig.status = Status(trouble != "not ready", {("readings", 0): 10_000 if trouble == "behind" else 0})
    if trouble == "failing":
        rig.monitor.failed("the registry is down", aborted=False)
    if trouble == "stalled":
        rig.now += 60
    rig.wait(1 if trouble == "stalled" else 60)
    assert rig.needing("silent") == set()
    rig.status = Status()
    rig.monitor.recovered()
    rig.wait(12)
    assert rig.needing("silent") == set(LIVE)


def test_the_small_standing_lag_of_a_busy_topic_hides_no_silence():
    rig = Rig()
    live(rig, [*LIVE, "stopped"], 5)
    rig.status = Status(lag={("readings", 0): 3})
    live(rig, LIVE, 15, start=5)
    assert rig.needing("silent") == {"stopped"}
