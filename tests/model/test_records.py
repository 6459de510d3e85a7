"""Calibration records, the commands that change a curve, stated uncertainties, and rows in storage."""

from dataclasses import astuple

import numpy as np
import pytest

from streamer.model.posteriors import Posteriors
from streamer.model.results import CALIBRATION, CHECK, REASONS, STATUSES, TARE, Curves
from streamer.model.spec import ModelSpec

HOUR, START = 3.6e6, 1.7e12
YEAR = 365 * 24 * HOUR
both_models = pytest.mark.parametrize("adaptive", [False, True])


class Sensor:
    """One key, whose truth is y = 1 + 2x with a noise of 0.1."""

    def __init__(self, count=0, seed=0, **settings):
        self.posteriors, self.random = Posteriors(ModelSpec(**settings)), np.random.default_rng(seed)
        self.posteriors.add(1)
        self.time = START
        self.learned = self.stream(count)

    def send(self, x, y=np.nan, kind=0, after=HOUR, y_std=np.nan):
        x = np.atleast_1d(x).astype(float)
        times, columns = (
            self.time + after * np.arange(1, len(x) + 1),
            [np.full(len(x), each) for each in (x, y, kind, y_std)],
        )
        self.time = times.max(initial=self.time)
        return self.posteriors.step(
            [0] * len(x), times, x[:, None], columns[1], kind=columns[2], y_std=columns[3]
        )

    def stream(self, count, slope=2.0, **options):
        x = self.random.uniform(0, 10, count)
        return self.send(x, 1 + slope * x + self.random.normal(0, 0.1, count), **options)

    def set(self, mean, std_error=np.nan, noise_std=np.nan):
        covariance = np.diag(np.broadcast_to(std_error, 2) ** 2.0)
        self.posteriors.adopt(
            [0], Curves(np.array([mean], float), covariance[None], np.array([noise_std])), "set", np.nan
        )


def names(codes, table=STATUSES):
    return [table[code] for code in codes]


@both_models
def test_records_come_with_the_first_curve_and_then_at_a_bounded_rate(adaptive):
    made = Sensor(24 * 20, adaptive=adaptive).learned
    records = made.records
    assert names(records.reason[:3], REASONS) == ["first", "learning", "learning"]
    assert records.row[0] == 1 and 20 <= len(records) <= 24
    assert records.id.tolist() == list(range(1, len(records) + 1))
    np.testing.assert_array_equal(made.calibration, np.searchsorted(records.row, np.arange(len(made))))
    assert len(Sensor(adaptive=adaptive).stream(20_000, after=10).records) < 10


@both_models
def test_a_record_is_the_curve_at_its_very_event_and_a_reading_writes_none(adaptive):
    records = Sensor(300, adaptive=adaptive).learned.records
    again, whole = Sensor(adaptive=adaptive), Sensor(adaptive=adaptive)
    x = whole.random.uniform(0, 10, 300)
    y, stop = 1 + 2 * x + whole.random.normal(0, 0.1, 300), records.row[-2] + 1
    again.send(x[:stop], y[:stop])
    posterior = again.posteriors.posterior(0)
    np.testing.assert_array_equal(records.mean[-2], posterior.mean)
    np.testing.assert_array_equal(records.covariance[-2], posterior.covariance)
    assert (records.n[-2], records.noise_std[-2]) == (posterior.n, posterior.noise_std)
    assert not len(again.send(x, after=48 * HOUR).records)


def test_visits_tares_and_changes_are_recorded():
    sensor = Sensor(100)
    assert names(sensor.send(0, 1.5, TARE).records.reason, REASONS) == ["tare"]
    assert names(sensor.send([0, 10], [1, 21], CALIBRATION).records.reason, REASONS) == ["calibration"] * 2
    assert names(sensor.stream(20, slope=3).records.reason, REASONS).count("change") == 1


@both_models
def test_a_check_is_scored_and_changes_no_later_prediction(adaptive):
    checked, plain = Sensor(100, adaptive=adaptive), Sensor(100, adaptive=adaptive)
    checked.send(5, 14, CHECK)
    plain.send(5)
    assert checked.posteriors.summary([0]).recent_error > 2 * plain.posteriors.summary([0]).recent_error
    np.testing.assert_array_equal(checked.stream(50).columns, plain.stream(50).columns)


@both_models
def test_a_frozen_key_publishes_exactly_its_record_and_is_still_scored(adaptive):
    sensor = Sensor(200, adaptive=adaptive)
    record = sensor.posteriors.freeze([0], np.nan)
    x = np.linspace(-30, 40, 50)
    made = sensor.send(x, 5 + 3 * x)
    np.testing.assert_allclose(made.mean, record.mean[0] @ [np.ones(50), x], rtol=1e-12, atol=1e-12)
    assert not made.correction.any() and not len(made.records) and set(made.n) == {200}
    assert sensor.posteriors.summary([0]).recent_coverage < 0.7
    assert not adaptive or names(sensor.send(5).status) == ["disputed"]
    sensor.posteriors.thaw([0], np.nan)
    assert sensor.stream(3).n.tolist() == [200, 201, 202]


def test_a_frozen_key_ages_although_references_keep_coming():
    sensor = Sensor(200)
    sensor.posteriors.freeze([0], np.nan)
    assert names(sensor.stream(365, after=24 * HOUR).status[[0, -1]]) == ["ok", "stale"]


@both_models
def test_a_rollback_restores_a_record_even_after_a_reset(adaptive):
    sensor = Sensor(200, adaptive=adaptive)
    record = sensor.learned.records.take([-1])
    sensor.stream(100, slope=3)
    reset = sensor.posteriors.reset([0], np.nan)
    assert np.isnan(reset.mean).all() and np.isnan(sensor.send(5).mean)
    back = sensor.posteriors.adopt([0], record.curves, "rollback", np.nan)
    assert (back.id, back.n) == (reset.id + 1, record.n)
    for name in ("mean", "covariance", "noise_std"):
        np.testing.assert_allclose(getattr(back, name), getattr(record, name), rtol=1e-9)
    made = sensor.stream(200)
    assert np.mean(made.status == 0) > 0.97
    assert np.max(made.upper - made.lower) < 1


@both_models
@pytest.mark.parametrize(
    ("std_error", "noise_std"), [(np.nan, np.nan), (0.01, np.nan), (0.01, 0.1), (np.nan, 0.1)]
)
@pytest.mark.parametrize("kind", [0, CALIBRATION])
@pytest.mark.parametrize("factory", [(0, 2.1), (40, -5)])
def test_set_coefficients_are_borrowed_until_a_calibration_overrides_them(
    factory, kind, std_error, noise_std, adaptive
):
    sensor = Sensor(adaptive=adaptive)
    sensor.set(factory, std_error, noise_std)
    made = sensor.send([0, 5])
    assert names(made.status) == ["borrowed"] * 2
    np.testing.assert_allclose(made.mean, factory[0] + factory[1] * np.array([0, 5]), atol=1e-12)
    assert np.all(made.upper - made.lower > 0.01)
    loads = np.array([0, 2.5, 5, 7.5, 10])
    made = sensor.send(loads, 1 + 2 * loads + sensor.random.normal(0, 0.1, 5), kind, after=6e4)
    assert "outlier" not in names(made.status)
    made = sensor.send([1, 9])
    assert names(made.status) == ["ok"] * 2
    np.testing.assert_allclose(made.mean, [3, 19], atol=0.3)
    assert np.all(made.upper - made.lower < 2)


@pytest.mark.parametrize("noise_std", [np.nan, 0.1])
def test_set_coefficients_age_and_weekly_tares_move_only_their_offset(noise_std):
    idle, tared = Sensor(), Sensor()
    for sensor in idle, tared:
        sensor.set((0, 2), noise_std=noise_std)
        fresh = sensor.send(10)
    assert names(idle.send(10, after=YEAR).status) == ["stale"]
    tared.send(tared.random.normal(0.5, 0.01, 52), 0, TARE, after=YEAR / 52)
    made = tared.send(10)
    assert names(made.status) == ["borrowed"] and made.mean == pytest.approx(19, abs=0.1)
    assert 1 < (made.upper - made.lower) / (fresh.upper - fresh.lower) < 5


def test_a_copy_to_a_sibling_is_as_uncertain_as_units_differ():
    curves, sibling = Sensor(500).posteriors.curves([0]), Sensor()
    sibling.posteriors.adopt([0], curves, "copy", np.nan)
    made = sibling.send(8)
    assert names(made.status) == ["borrowed"]
    assert made.lower < 1 + 2 * 0.75 * 8 < 1 + 2 * 1.25 * 8 < made.upper


@both_models
@pytest.mark.parametrize("noise_variance", [None, 1e-4])
def test_references_count_by_their_stated_uncertainty(noise_variance, adaptive):
    random, sensor = np.random.default_rng(1), Sensor(adaptive=adaptive, noise_variance=noise_variance)
    x, stated = random.uniform(0, 10, 400), random.choice([0.02, 3], 400)
    sensor.send(x, 1 + 2 * x + random.normal(0, np.hypot(stated, 0.01)), y_std=stated, after=6e4)
    np.testing.assert_allclose(sensor.posteriors.posterior(0).mean, [1, 2], atol=0.015)


def test_two_points_with_a_stated_uncertainty_have_an_interval_of_that_size():
    sensor = Sensor()
    sensor.send([0, 10], [1, 21], y_std=0.02, after=6e4)
    made = sensor.send(5, after=6e4)
    assert names(made.status) == ["ok"] and 0.04 < made.upper - made.mean < 0.08


@both_models
def test_a_large_batch_shared_among_threads_gives_the_same_bits(adaptive):
    random, count = np.random.default_rng(2), 40_000
    x = random.normal(size=(count, 1))
    events = (
        random.integers(0, 100, count),
        START + 6e4 * np.arange(count),
        x,
        x[:, 0] + random.standard_t(2, count),
    )
    whole, pieces = Posteriors(ModelSpec(adaptive=adaptive)), Posteriors(ModelSpec(adaptive=adaptive))
    whole.add(100)
    pieces.add(100)
    made = whole.step(*events)
    parts = [
        pieces.step(*(column[start : start + 1000] for column in events)) for start in range(0, count, 1000)
    ]
    np.testing.assert_array_equal(made.columns, np.hstack([part.columns for part in parts]))
    for field, joined in enumerate(astuple(made.records)[1:], start=1):
        np.testing.assert_array_equal(
            joined, np.concatenate([astuple(part.records)[field] for part in parts])
        )
    assert whole.dump(range(100)) == pieces.dump(range(100))


@both_models
def test_readings_change_only_their_part_of_a_row(adaptive):
    sensor, restored = Sensor(50, adaptive=adaptive), Sensor(adaptive=adaptive).posteriors
    stored, layout = sensor.posteriors.dump([0]), sensor.posteriors.layout
    sensor.send([1, 2, 2, 2, 3])
    restored.load([0], stored, layout)
    restored.load([0], sensor.posteriors.dump([0], "readings"), layout, "readings")
    assert restored.dump([0]) == sensor.posteriors.dump([0])


def test_rows_load_by_name_from_another_layout():
    posteriors, restored = Sensor(50).posteriors, Sensor().posteriors
    [payload], (first, *rest) = posteriors.dump([0]), posteriors.layout
    extra = {"name": "dropped", "dtype": "<f4", "shape": [3], "part": "whole"}
    restored.load([0], [payload[8:] + bytes(12)], [*rest, extra])
    assert first["name"] == "last.status" and names(restored.summary([0]).status) == ["warming_up"]
    assert restored.dump([0])[0][8:] == payload[8:]
    with pytest.raises(ValueError, match="bytes of its layout"):
        restored.load([0], [payload[8:]], posteriors.layout)
