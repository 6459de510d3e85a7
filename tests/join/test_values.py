"""Which values a sensor learns, and how those that it does not are counted."""

from collections import Counter

import numpy as np
import pytest

from streamer.engine.join import Join, WholeJoin
from streamer.formats.columns import Readings
from tests.join.rig import DAY, HOUR, MINUTE, START, Rig, each_observation, readings, references, settings_of


def hour_of_minutes(hour):
    time = START + hour * HOUR + MINUTE * np.arange(60)
    return time, np.sin(time)


def upload_after(hours, *, neighbour, **settings):
    """A site reports for some hours. Then one of its sensors uploads all its readings at once."""
    rig = Rig(site_name="roof", max_delay="3h", **settings)
    for hour in range(hours):
        if neighbour:
            rig.read("neighbour", *hour_of_minutes(hour))
        rig.refer("roof", [START + hour * HOUR], hour, arrival=START + (hour + 1) * HOUR)
    late_before = rig.outcomes["late"]
    time = START + MINUTE * np.arange(60 * hours + 1)
    rig.read("s", time, np.cos(time))
    return [each.y for each in rig.observed if each.key == "s"], rig.outcomes["late"] - late_before


@pytest.mark.parametrize("neighbour", [True, False])
def test_a_sensor_that_uploads_an_old_buffer_learns_every_value_whatever_its_neighbours_did(neighbour):
    assert upload_after(25, neighbour=neighbour) == (list(range(25)), 0)


@pytest.mark.parametrize("neighbour", [True, False])
def test_values_that_were_dropped_before_their_readings_came_are_counted_as_late(neighbour):
    assert upload_after(25, neighbour=neighbour, retention="10h") == (list(range(14, 25)), 14)


def test_a_value_with_a_wild_date_makes_no_reading_seem_late_once_it_is_dropped():
    rig = Rig(site_name="roof", retention="2d")
    rig.refer("roof", [START, START + 9000 * DAY], arrival=START)
    rig.refer("roof", [START + 3 * DAY], arrival=START + 3 * DAY)
    rig.read("s", START + 3 * DAY + MINUTE * np.arange(61), np.arange(61))
    assert rig.outcomes == {"learned": 1, "unmatched": 2}


def test_another_sites_values_do_not_age_those_of_a_site():
    rig = Rig(site="site", retention="2d")
    rig.refer("roof", [START], arrival=START)
    rig.refer("yard", [START + 9 * DAY], arrival=START + 9 * DAY)
    rig.read("s", START + MINUTE * np.arange(61), np.arange(61), "roof")
    assert rig.outcomes == {"learned": 1}


@pytest.mark.parametrize("site", [{}, {"site_name": "s"}], ids=["own site", "shared site"])
def test_the_values_that_are_kept_are_bounded(site):
    rig, stored = Rig(max_delay="3h", retention="1d", **site), {}
    for hour in range(100):
        rig.read("s", *hour_of_minutes(hour))
        rig.refer("s", [START + hour * HOUR], arrival=START + hour * HOUR)
        stored |= rig.join.checkpoint()
    kept = [name for name, value in stored.items() if value and name.startswith(b"reference/")]
    assert len(kept) == (25 if site else 4)
    assert rig.outcomes == {"learned": 99}


@pytest.mark.parametrize("live_between", [0, 1, 7], ids="{} live readings after each old one".format)
@pytest.mark.parametrize("missed", [1, 5], ids="{} hours".format)
def test_a_buffer_that_is_uploaded_among_live_readings_is_learned(missed, live_between):
    old = list(range(60, 60 + 60 * missed))
    live = iter(range(old[-1] + 1, 10_000))
    minutes = [*range(60), *(next(live) for _ in range(30))]
    for minute in old:
        minutes += [minute, *(next(live) for _ in range(live_between))]
    minutes += [next(live) for _ in range(180)]
    hours = max(minutes) // 60
    rig = Rig()
    rig.refer("s", START + HOUR * np.arange(hours), np.arange(hours))
    rig.read("s", START + MINUTE * np.array(minutes), minutes)
    assert sorted((each.y, *each.mean) for each in rig.observed) == [(n, 60 * n + 29.5) for n in range(hours)]


def test_a_reading_that_straggles_in_after_its_period_is_not_counted_as_a_repeat():
    minutes = np.arange(240)
    minutes[[59, 60]] = 60, 59
    rig = Rig()
    rig.refer("s", START + HOUR * np.arange(3))
    rig.read("s", START + MINUTE * minutes, minutes)
    assert rig.outcomes == {"learned": 3}


@pytest.mark.parametrize("batches", [[[5, 5, 6]], [[5], [5], [6]], [[5, 6], [5]]])
def test_a_second_value_is_revised_if_it_differs_and_the_first_stands(batches):
    rig = Rig()
    for y in batches:
        rig.refer("s", [START] * len(y), np.array(y))
    rig.read("s", START + MINUTE * np.arange(61), np.arange(61))
    assert rig.outcomes == {"learned": 1, "repeated": 1, "revised": 1}
    assert rig.observed[0].y == 5


@pytest.mark.parametrize(("stamp", "mean"), [("start", 89.5), ("end", 29.5)])
def test_a_values_time_marks_the_start_or_the_end_of_its_period(stamp, mean):
    rig = Rig(stamp=stamp)
    rig.refer("s", [START + HOUR])
    rig.read("s", START + MINUTE * np.arange(121), np.arange(121))
    assert rig.means().tolist() == [[mean]]


def test_a_record_with_its_own_end_cannot_also_be_stamped_at_the_end():
    with pytest.raises(ValueError, match="leave out stamp"):
        settings_of(stamp="end", input={"end": "until"})


def test_a_values_kind_and_uncertainty_go_with_it_through_a_restore():
    rig = Rig()
    rig.refer("s", [START], kind=np.array([2], np.uint8), y_std=np.array([0.25]))
    restored = Join(rig.settings)
    for record in rig.join.checkpoint():
        restored.restore(*record)
    restored.finish_restore()
    observations = restored.accept_readings(readings("s", [START, START + HOUR], [1, 2]), Counter())
    assert (observations.kind.tolist(), observations.y_std.tolist()) == ([2], [0.25])


def test_values_for_a_whole_fleet_come_in_bounded_steps_with_small_notes():
    keys, hours = [f"sensor-{number}" for number in range(1000)], 10
    rig = Rig(site_name="roof")
    rig.read(keys * (hours + 1), np.repeat(START + HOUR * np.arange(hours + 1), len(keys)), np.arange(11_000))
    steps = list(
        rig.join.accept_references(references("roof", START + HOUR * np.arange(hours)), 0, Counter())
    )
    observed = [each for step in steps for each in each_observation(step)]
    assert sorted(each.mean[0] for each in observed) == list(range(10_000))
    assert [each.end for each in observed] == sorted(each.end for each in observed)
    assert max(map(len, steps)) < 5000
    assert sum(len(step.note) for step in steps) < 20 * len(observed)
    assert len(rig.join.checkpoint()) == hours


def test_each_key_tells_the_site_of_its_latest_reading():
    table = [{"key": "a", "site": "roof", "until": "2023-11-06"}, {"key": "b", "site": "yard"}]
    table.append({"key": "a", "site": "shed", "from": "2023-11-07"})
    rig = Rig(sites=table)
    for day, site in ("05", "roof"), ("06", ""), ("07", "shed"):
        rig.read(["a", "b", "c"], [np.datetime64(f"2023-11-{day}", "ms").astype(float)] * 3, [1, 2, 3])
        assert rig.join.sites_of(["a", "b", "c", "unknown"]) == [site, "yard", "", ""]


def test_whole_files_join_in_any_order_and_the_last_value_for_a_period_wins():
    random, hours = np.random.default_rng(0), 200
    time, x = np.tile(START + 10 * MINUTE * np.arange(6 * hours), 2), random.normal(size=12 * hours)
    shuffled = readings(["a"] * 6 * hours + ["b"] * 6 * hours, time, x).take(random.permutation(len(x)))
    order = random.permutation(hours)
    provisional = references("roof", START + HOUR * order, -1.0)
    ratified = references("roof", START + HOUR * order[::-1], order[::-1])
    whole = WholeJoin(settings_of(site_name="roof"), Readings.concatenate([provisional, ratified]))
    observed = each_observation(whole.observations(shuffled))
    for key, means in zip("ab", x.reshape(2, hours, 6).mean(axis=2), strict=True):
        assert [each.y for each in observed if each.key == key] == list(range(hours))
        np.testing.assert_allclose([each.mean[0] for each in observed if each.key == key], means, atol=1e-12)
    assert whole.outcomes == {"learned": 2 * hours, "revised": hours}
