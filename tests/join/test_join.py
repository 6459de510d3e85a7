"""What the model learns through the join, in a partition that commits after each batch."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.engine.partition import References
from tests.calibrators import HOUR, MINUTE, START, Stored, make_settings, readings, references


class Calibrator(Stored):
    def __init__(self, settings):
        super().__init__(settings)
        self.outcomes = Counter()

    def commit(self, *batches, **options):
        effects = super().commit(*batches, **options)
        self.outcomes += effects.counts.references
        return effects

    def accept_references(self, values, arrival_ms):
        self.commit(References(values, arrival_ms))

    def posterior(self, key):
        return self.calibrator.posterior(key)


def joined(model=None, **reference):
    return make_settings(model={"adaptive": False} | (model or {}), reference=reference)


def minutes(hours, seed=0):
    """Readings each minute, and the hourly means of a quadratic in them."""
    random = np.random.default_rng(seed)
    x = (10 * random.random((hours, 1)) + random.normal(size=(hours, 60))).ravel()
    y = (2 + 3 * x + 0.5 * x**2).reshape(hours, 60).mean(axis=1) + random.normal(0, 0.1, hours)
    return START + MINUTE * np.arange(len(x)), x, START + HOUR * np.arange(hours), y


def learned(calibrator, key="s"):
    return calibrator.posterior(key).n


@pytest.mark.parametrize("references_first", [True, False])
def test_each_period_is_one_observation_at_the_mean_of_its_basis_vectors(references_first):
    time, x, starts, y = minutes(30)
    calibrator = Calibrator(joined({"degree": 2}))
    steps = [
        lambda: calibrator.accept_references(references("s", starts, y), 0),
        lambda: calibrator.predict(readings("s", time, x)),
    ]
    for step in steps if references_first else steps[::-1]:
        step()
    design = np.vander(x, 3, increasing=True).reshape(30, 60, 3).mean(axis=1)
    assert learned(calibrator) == 30
    np.testing.assert_allclose(calibrator.posterior("s").mean, np.linalg.lstsq(design, y)[0], rtol=1e-9)


def test_no_prediction_on_a_backlog_uses_a_period_that_has_not_ended():
    time, x, starts, y = minutes(200)
    calibrator = Calibrator(joined())
    calibrator.accept_references(references("s", starts, y), 0)
    assert calibrator.predict(readings("s", time, x)).n.tolist() == (np.arange(len(x)) // 60).tolist()


def test_a_backlog_read_one_sensor_after_another_loses_nothing():
    time, x, starts, y = minutes(200)
    calibrator = Calibrator(joined(site_name="roof"))
    calibrator.accept_references(references("roof", starts[:-1], y[:-1]), 0)
    calibrator.predict(readings("a", time, x))
    calibrator.accept_references(references("roof", starts[-1:], y[-1:]), MINUTE)
    calibrator.predict(readings("b", time, x))
    assert learned(calibrator, "a") == learned(calibrator, "b") == 200


def test_looking_at_a_posterior_changes_nothing():
    time, x, starts, y = minutes(5)
    calibrator = Calibrator(joined())
    calibrator.accept_references(references("s", starts, y), 0)
    calibrator.predict(readings("s", time[:-10], x[:-10]))
    assert learned(calibrator) == 5
    assert set(calibrator.predict(readings("s", time[-10:], x[-10:])).n) == {4}


@pytest.mark.parametrize(
    ("kept", "counts"),
    [
        (range(45), True),
        (range(44), False),
        ([*range(15), *range(45, 60)], False),
        (range(0, 60, 2), False),
        ([30], False),
    ],
)
def test_a_period_counts_only_with_three_quarters_of_the_usual_readings(kept, counts):
    time, x, starts, y = minutes(4)
    rows = [*range(120), *(120 + minute for minute in kept), *range(180, 240)]
    calibrator = Calibrator(joined())
    calibrator.accept_references(references("s", starts, y), 0)
    calibrator.predict(readings("s", time[rows], x[rows]))
    assert learned(calibrator) == 3 + counts
    assert calibrator.outcomes["sparse"] == (not counts)


@pytest.mark.parametrize(
    ("offsets", "at_least"),
    [
        (HOUR * np.arange(48), 48),
        (2 * HOUR * np.arange(24), 24),
        (40 * MINUTE * np.arange(72), 48),
        (np.sort(np.random.default_rng(0).uniform(0, 48 * HOUR, 48 * 12)), 36),
        ((10 * MINUTE * np.arange(48 * 6)[:, None] + 1000 * np.arange(10)).ravel(), 47),
    ],
    ids=["hourly", "two-hourly", "40-minutes", "at-random", "bursts"],
)
def test_coverage_is_judged_by_the_sensors_own_cadence(offsets, at_least):
    calibrator = Calibrator(joined())
    calibrator.accept_references(references("s", START + HOUR * np.arange(48), np.arange(48)), 0)
    calibrator.predict(readings("s", START + offsets, np.sin(offsets)))
    assert at_least <= learned(calibrator) <= 48


def test_a_value_with_its_own_end_is_one_observation():
    weights = np.array([0.0, 5, 10, 20])
    time = START + 600 * np.arange(800)
    counts = 1000 + 40 * np.repeat(np.column_stack([weights, 99 + weights]).ravel(), 100)
    starts = START + 2 * MINUTE * np.arange(4)
    calibrator = Calibrator(joined())
    calibrator.predict(readings("s", time, counts))
    calibrator.accept_references(references("s", starts, weights, end=starts + MINUTE), 0)
    assert learned(calibrator) == 4
    np.testing.assert_allclose(calibrator.posterior("s").mean, [-25, 1 / 40])


@pytest.mark.parametrize("source", ["field", "table"])
def test_a_sensor_that_moves_keeps_its_calibration_and_learns_from_its_new_site(source):
    time, x, starts, y = minutes(20)
    move = "2023-11-06T02:00:00"
    assert np.datetime64(move, "ms").astype(float) == starts[10]
    table = [{"key": "s", "site": "a", "until": move}, {"key": "s", "site": "b", "from": move}]
    calibrator = Calibrator(joined(**({"site": "where"} if source == "field" else {"sites": table})))
    calibrator.predict(readings("s", time, x, sites=["a"] * 600 + ["b"] * 600))
    calibrator.accept_references(references("a", starts, np.where(starts < starts[10], y, 1e6)), 0)
    calibrator.accept_references(references("b", starts, np.where(starts < starts[10], 1e6, y)), 0)
    expected = np.polyfit(x.reshape(20, 60).mean(axis=1), y, 1)[::-1]
    np.testing.assert_allclose(calibrator.posterior("s").mean, expected, rtol=1e-9)


def test_repeated_late_and_unmatched_values_are_counted_and_not_learned():
    time, x, starts, y = minutes(10)
    calibrator = Calibrator(joined(max_delay="3h"))
    calibrator.predict(readings("s", time, x))
    for _ in range(2):
        calibrator.accept_references(references("s", starts[:9], y[:9]), 0)
    calibrator.accept_references(references("nobody", starts[:1], y[:1]), 0)
    calibrator.accept_references(references("nobody", starts[9:], y[9:]), 9 * HOUR)
    assert calibrator.outcomes == {"late": 6, "learned": 3, "repeated": 9, "unmatched": 1}
    assert learned(calibrator) == 3


@pytest.mark.parametrize("wild", [0.0, START + 24 * HOUR, 4.1e12], ids=["1970", "tomorrow", "2099"])
@pytest.mark.parametrize("references_first", [True, False])
@pytest.mark.parametrize("position", [0, 350])
def test_one_wild_timestamp_loses_no_period(wild, references_first, position):
    time, x, starts, y = minutes(10)
    time[position] = wild
    calibrator = Calibrator(joined())
    if references_first:
        calibrator.accept_references(references("s", starts, y), 0)
    counts = calibrator.predict(readings("s", time, x)).n
    calibrator.accept_references(references("s", starts, y), 0)
    assert learned(calibrator) == 10
    assert (counts <= np.arange(600) // 60).all()


@pytest.mark.parametrize("with_reference", [True, False])
def test_what_waits_is_bounded_and_a_reading_rewrites_little_of_it(with_reference):
    time, x, starts, y = minutes(24 * 20)
    calibrator, sizes = Calibrator(joined()), []
    for day in range(20):
        rows, hours = slice(1440 * day, 1440 * (day + 1)), slice(24 * max(day - 1, 0), 24 * day)
        calibrator.predict(readings("s", time[rows], x[rows]))
        if with_reference and day:
            calibrator.accept_references(references("s", starts[hours], y[hours]), time[rows][-1])
        calibrator.commit(checkpoint="whole")
        sizes.append(sum(map(len, calibrator.state.values())))
    assert max(sizes[10:]) < 1.1 * max(sizes[:5])
    written = calibrator.commit(readings("s", time[-1:] + MINUTE, x[-1:])).state
    assert sum(len(value or b"") for _, value in written) < sizes[-1] / 100


def test_values_for_a_sensor_that_has_gone_silent_are_counted_as_unmatched():
    calibrator = Calibrator(joined())
    calibrator.predict(readings("s", [START], [1]))
    for time in START + HOUR * np.arange(1, 500):
        calibrator.accept_references(references("s", [time], [1]), time)
    assert calibrator.outcomes == {"unmatched": 499 - 49}


_STEP = st.tuples(
    st.sampled_from(["a", "a", "a", "b", "roof", "yard"]),
    st.sampled_from([1] * 12 + [0, -3, 7, 40, -500, 500]),
    st.sampled_from(["roof"] * 6 + ["yard", ""]),
    st.booleans(),
)


@settings(max_examples=10)
@given(st.lists(_STEP, min_size=40, max_size=250), st.booleans())
def test_restarts_and_batch_boundaries_change_no_bit(steps, adaptive):
    configuration = joined(
        {"adaptive": adaptive}, site="site", period="5m", max_delay="30m", min_coverage=0.4
    )
    steady, restarted = Calibrator(configuration), Calibrator(configuration)
    random, now, batch, expected, got = np.random.default_rng(0), START, [], [], []

    def flush():
        if batch:
            keys, time, x, sites = zip(*batch, strict=True)
            expected.extend(steady.predict(readings(keys, time, x, sites=list(sites))).mean)
            batch.clear()

    for name, jump, site, restart in steps:
        time = now + jump * MINUTE
        now = time if abs(jump) < 100 else now
        if name in ("roof", "yard"):
            flush()
            value = references(name, [time // (5 * MINUTE) * 5 * MINUTE], [random.normal()])
            steady.accept_references(value, now)
            restarted.accept_references(value, now)
        else:
            batch.append((name, time, x := random.normal(), site))
            got.extend(restarted.predict(readings(name, [time], [x], sites=[site])).mean)
        if restart:
            restarted.restart()
    flush()
    np.testing.assert_array_equal(got, expected)
    assert restarted.outcomes == steady.outcomes
    assert restarted.calibrator.join.snapshot(["a", "b"]) == steady.calibrator.join.snapshot(["a", "b"])


@pytest.mark.parametrize("again", [3, 24, 100])
def test_readings_that_are_sent_again_teach_no_value_twice(again):
    time, x, starts, y = minutes(120)
    settings, rows = joined(), np.r_[: 110 * 60, (110 - again) * 60 : 120 * 60]
    clean, resent = Calibrator(settings), Calibrator(settings)
    for calibrator in clean, resent:
        calibrator.accept_references(references("s", starts[::2], y[::2]), 0)
    clean.predict(readings("s", time, x))
    resent.predict(readings("s", time[rows], x[rows]))
    assert learned(resent) == learned(clean) == 60
    np.testing.assert_array_equal(resent.posterior("s").mean, clean.posterior("s").mean)


def test_an_earlier_campaign_that_is_sent_later_is_learned():
    time, x, starts, y = minutes(300)
    calibrator = Calibrator(joined())
    calibrator.accept_references(references("s", starts, y), 0)
    for hours in slice(200 * 60, None), slice(0, 100 * 60 + 1):
        calibrator.predict(readings("s", time[hours], x[hours]))
    assert learned(calibrator) >= 199


def test_hourly_readings_joined_to_hourly_values_are_predicted_as_if_they_had_carried_them():
    random, time = np.random.default_rng(0), START + HOUR * np.arange(300)
    y = 25 + 12 * np.sin(np.arange(300) / 4) + random.normal(0, 3, 300)
    x = 200 + 2 * y + random.normal(0, 2, 300)
    calibrator = Calibrator(joined({"adaptive": True}))
    calibrator.accept_references(references("s", time, y), 0)
    apart = calibrator.predict(readings("s", time, x))
    inline = Calibrator(make_settings()).predict(readings("s", time, x, y))
    for figure in "mean", "variance", "reference_age":
        np.testing.assert_allclose(getattr(apart, figure), getattr(inline, figure), rtol=1e-6)


@pytest.mark.parametrize("step", [1000, MINUTE])
def test_a_value_is_dated_at_the_mean_time_of_its_readings(step):
    time = np.arange(START, START + HOUR + step, step)
    calibrator = Calibrator(joined())
    calibrator.accept_references(references("s", [START], [1]), 0)
    ages = calibrator.predict(readings("s", time, np.sin(time))).reference_age
    assert ages[-1] == (time[-1] - time[:-1].mean()) / 1000
