"""A sensor that reports on change is weighed by time held. Any other counts each reading once."""

import numpy as np
import pytest

from tests.join.rig import HOUR, MINUTE, SECOND, START, Rig

HOURS = 24


def peaks(abrupt):
    """A signal for each minute: steady, but for one peak of about 12 minutes in each hour."""
    random, signal = np.random.default_rng(0), np.full(60 * HOURS + 1, 40.0)
    for hour in range(HOURS):
        start, length = 60 * hour + random.integers(12, 36), random.integers(10, 15)
        shape = (
            1 + random.random(length) / 9
            if abrupt
            else np.sin(np.pi * np.arange(1, length + 1) / (length + 1.3))
        )
        signal[start : start + length] += random.uniform(20, 60) * shape
    return signal


def report(signal, minutes, references_first=True, **settings):
    """The hours that were learned, and the mean that each was learned at."""
    rig, columns = Rig(**settings), ("s", START + MINUTE * minutes, signal[minutes])
    rig.in_either_order(references_first, columns, "s", START + HOUR * np.arange(HOURS), np.arange(HOURS))
    return [int(each.y) for each in rig.observed], rig.means()[:, 0]


def on_change(signal, heartbeat):
    minutes = np.arange(len(signal))
    return minutes[(np.diff(signal, prepend=np.nan) != 0) | (minutes % heartbeat == 0)]


@pytest.mark.parametrize("references_first", [True, False])
@pytest.mark.parametrize(("abrupt", "heartbeat"), [(False, 15), (True, 10), (True, 15), (False, 20)])
def test_a_sensor_that_reports_on_change_is_learned_at_its_mean_over_time(
    abrupt, heartbeat, references_first
):
    signal = peaks(abrupt)
    hours, means = report(signal, on_change(signal, heartbeat), references_first)
    assert len(hours) >= HOURS - 3
    np.testing.assert_allclose(means, signal[:-1].reshape(HOURS, 60).mean(axis=1)[hours], rtol=1e-12)


@pytest.mark.parametrize("references_first", [True, False])
def test_weighting_by_time_carries_a_state_through_periods_with_no_reading(references_first):
    signal = np.repeat([3.0, 8, 5, 9, 2], [100, 310, 1030, 1, 1])
    hours, means = report(signal, on_change(signal, 10_000), references_first, weighting="time")
    assert hours == list(range(HOURS))
    np.testing.assert_allclose(means, signal[:-2].reshape(HOURS, 60).mean(axis=1), rtol=1e-12)


def test_a_held_state_is_learned_whatever_the_order_of_the_values():
    signal = np.repeat([3.0, 8, 5, 9, 2], [100, 310, 1030, 1, 1])
    minutes, rig = on_change(signal, 10_000), Rig(weighting="time")
    rig.read("s", START + MINUTE * minutes, signal[minutes])
    order = np.random.default_rng(0).permutation(HOURS)
    for hour in order:
        rig.refer("s", [START + hour * HOUR])
    np.testing.assert_allclose(
        rig.means()[:, 0], signal[:-2].reshape(HOURS, 60).mean(axis=1)[order], rtol=1e-12
    )


def test_a_known_weight_is_not_mixed_with_the_reading_before_it_was_put_on():
    seconds = np.random.default_rng(0).exponential(2, 300).cumsum()
    rig = Rig(input={"end": "until"}, min_coverage=0)
    rig.read("s", START + SECOND * seconds, 7.0 * (seconds // 60 == 3))
    rig.refer("s", [START + 3 * MINUTE], end=np.array([START + 4 * MINUTE]))
    assert rig.means().tolist() == [[pytest.approx(7)]]


def test_weighting_by_count_can_be_asked_for():
    signal = peaks(abrupt=False)
    minutes = on_change(signal, 15)
    hours, means = report(signal, minutes, weighting="count")
    np.testing.assert_allclose(means, [signal[minutes[minutes // 60 == hour]].mean() for hour in hours])


_MINUTES = np.arange(60 * HOURS + 1)
_RANDOM = np.random.default_rng(1)
_SCHEDULES = {
    "jitter": 60 * _MINUTES + _RANDOM.uniform(0, 10, len(_MINUTES)),
    "a fifth lost": 60 * _MINUTES[_RANDOM.random(len(_MINUTES)) > 0.2],
    "an outage each hour": 60 * _MINUTES[(_MINUTES + 30) % 60 >= 12],
    "bursts": (600 * np.arange(6 * HOURS + 1)[:, None] + np.arange(10)).ravel(),
}


@pytest.mark.parametrize("schedule", _SCHEDULES)
@pytest.mark.parametrize("signal", ["noisy", "smooth"])
def test_a_sensor_on_a_schedule_counts_each_reading_once(schedule, signal):
    seconds = _SCHEDULES[schedule]
    x = np.sin(seconds / 5000) + (signal == "noisy") * np.random.default_rng(0).normal(size=len(seconds))
    rig = Rig()
    rig.refer("s", START + HOUR * np.arange(HOURS), np.arange(HOURS))
    rig.read("s", START + SECOND * seconds, x)
    assert len(rig.observed) >= 0.8 * HOURS
    np.testing.assert_allclose(
        rig.means()[:, 0], [x[seconds // 3600 == each.y].mean() for each in rig.observed]
    )
