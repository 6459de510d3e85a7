"""What happens to a sensor in its life: bench calibrations, tares, typing errors, faults and wrong clocks.

Each case runs for many seeds at once, as the keys of one fleet, and in several units and cadences.
"""

import numpy as np
import pytest

from streamer import Fleet, Model, Prediction
from tests.model.sensors import DAY, HOUR, START, YEAR, daily_cycle, steady, width

SEEDS = 100
LOADS = [0, 125, 250, 375, 500]
in_any_units = pytest.mark.parametrize(("counts", "unit"), [(1, 1), (8388.6, 1e3), (-0.004, 1e-3)])


class Cells:
    """Load cells with a noise of 0.02 kg, that give `counts` a kg. A kg is `unit` in the units of y."""

    def __init__(self, counts=1.0, unit=1.0, noise=0.02, **settings):
        self.fleet, self.random = Fleet(**settings), np.random.default_rng(0)
        self.counts, self.unit, self.noise = counts, unit, noise
        self.time, self.gain, self.shift = START, 1.0, 0.0

    def send(self, load, typed=None, kind=None, after=60):
        self.time += after
        x = self.counts * (3 + self.gain * load + self.shift + self.random.normal(0, self.noise, SEEDS))
        y = None if typed is None else typed * self.unit
        made = self.fleet.update(np.arange(SEEDS), x, y, self.time, kind=kind)
        return made._replace(**{name: getattr(made, name) / self.unit for name in ("mean", "lower", "upper")})

    def calibrate(self, loads=LOADS, kind=None):
        return np.array([self.send(load, load, kind).status for load in loads])


def covers(predicted, truth):
    return (predicted.lower <= truth) & (truth <= predicted.upper)


@pytest.mark.parametrize("kind", [None, "calibration"])
@pytest.mark.parametrize("time", [None, [START, START], [START, START + 60], [START, START + 30 * DAY]])
@pytest.mark.parametrize("scale", [1, 1e-9, 1e12])
def test_two_points_give_the_line_through_them(scale, time, kind):
    model = Model()
    model.update(scale * np.array([20, 80]), [12, 42], time, kind=kind)
    np.testing.assert_allclose(model.predict(scale * np.array([20, 80, 200])).mean, [12, 42, 102], rtol=1e-9)
    np.testing.assert_allclose(model.posterior().mean, [2, 0.5 / scale], rtol=1e-9)


@pytest.mark.parametrize("kind", [None, "calibration"])
@pytest.mark.parametrize("loads", [[0, 500], [0, 250, 500], LOADS, [0, 0, 0, 500, 500, 500], LOADS * 3])
def test_a_bench_calibration_is_ok_for_weeks_and_stale_in_the_end(loads, kind):
    cells = Cells()
    cells.calibrate(loads, kind)
    for after in HOUR, DAY, 13 * DAY:
        predicted = cells.send(400, after=after)
        assert np.mean(predicted.status == "ok") > 0.95
        assert np.mean(covers(predicted, 400)) > 0.88
    assert np.median(width(predicted)) < (0.3 if len(loads) > 3 else 1.5 if len(loads) > 2 else 60)
    assert np.mean(cells.send(400, after=3 * YEAR).status == "stale") > 0.95


@in_any_units
@pytest.mark.parametrize("kind", [None, "calibration"])
@pytest.mark.parametrize(
    ("days", "gain", "loads"), [(90, 1.02, LOADS), (30, 0.995, LOADS[::-1]), (400, 1.5, LOADS)]
)
def test_a_second_calibration_replaces_the_first(days, gain, loads, kind, counts, unit):
    cells = Cells(counts, unit)
    cells.calibrate(kind=kind)
    cells.time, cells.gain = cells.time + days * DAY, gain
    statuses = cells.calibrate(loads, kind)
    predicted = cells.send(400)
    assert np.mean(abs(predicted.mean - 400) < 0.1) > 0.97
    assert np.mean((predicted.status == "ok") & covers(predicted, 400)) > 0.88
    assert kind is None or "outlier" not in statuses


@pytest.mark.parametrize("first", [[0, 500], [0, 250, 500], LOADS])
@pytest.mark.parametrize("second", [[0, 500], [100, 300, 500]])
def test_a_declared_calibration_needs_only_as_many_points_as_terms(first, second):
    cells = Cells()
    cells.calibrate(first, "calibration")
    cells.time, cells.gain, cells.shift = cells.time + 90 * DAY, 1.02, 1.0
    cells.calibrate(second, "calibration")
    np.testing.assert_allclose(cells.send(400).mean, 400, atol=0.3)


@in_any_units
@pytest.mark.parametrize("after", [60, 7 * DAY, 90 * DAY])
def test_a_declared_tare_moves_the_offset_alone(after, counts, unit):
    cells = Cells(counts, unit)
    cells.calibrate()
    slope, cells.shift = cells.fleet.posterior(0).mean[1], 2.0
    cells.send(0, 0, "tare", after)
    for load in 0, 400:
        predicted = cells.send(load)
        np.testing.assert_allclose(predicted.mean, load, atol=0.15)
        assert np.mean((predicted.status == "ok") & covers(predicted, load)) > 0.88
    assert cells.fleet.posterior(0).mean[1] == pytest.approx(slope, rel=1e-7)


@in_any_units
@pytest.mark.parametrize("after", [60, 7 * DAY, 90 * DAY])
@pytest.mark.parametrize("loads", [LOADS, LOADS * 4])
def test_an_undeclared_tare_never_leaves_an_ok_interval_that_misses(loads, after, counts, unit):
    cells = Cells(counts, unit)
    cells.calibrate(loads)
    cells.shift = 2.0
    cells.send(0, 0, after=after)
    for later in 60, DAY:
        predicted = cells.send(0, after=later)
        assert np.mean(covers(predicted, 0)) > 0.97


@in_any_units
@pytest.mark.parametrize(
    "points",
    [
        [0, (500, 50), 500, 100, 250, 400],
        [(500, 50), 500, 0, 100, 250, 400],
        [0, 0, 0, 0, (500, 50), 500, 250, 500],
        [0, 100, 200, 300, (500, 50), 500, 250],
        [0, 250, (500, 50), 500, 125, 375],
    ],
)
@pytest.mark.parametrize("kind", [None, "calibration"])
def test_a_typing_error_among_the_first_points_is_unlearned(points, kind, counts, unit):
    cells = Cells(counts, unit)
    for point in points:
        cells.send(*np.broadcast_to(point, 2), kind)
    predicted = cells.send(400)
    assert np.mean(abs(predicted.mean - 400) < 0.1) > 0.97
    assert np.mean((predicted.status == "ok") & (width(predicted) < 0.5)) > 0.95


@pytest.mark.parametrize(("cadence", "correlation"), [(HOUR, 0), (HOUR, 0.8), (60, 0.5), (1, 0), (None, 0)])
@pytest.mark.parametrize(("lasts", "value"), [(8, 0), (300, 0), (30, 200)])
def test_a_stuck_reference_is_disputed_while_it_lasts_and_the_curve_is_kept(
    lasts, value, cadence, correlation
):
    sensors, end = daily_cycle(20, 2100 + lasts, cadence, correlation), 2000 + lasts
    truth = sensors.y.copy()
    sensors.y[:, 2000:end] = value
    predicted = sensors.run()
    assert set(predicted.status[:, 2000]) == {"outlier"}
    assert set(predicted.status[:, 2001:end].ravel()) == {"disputed"}
    assert np.sqrt(np.mean((predicted.mean - truth)[:, 2000:] ** 2)) < 1.3
    assert np.mean(predicted.status[:, end + 1 :] == "ok") > 0.97


@pytest.mark.parametrize(("cadence", "correlation"), [(HOUR, 0), (HOUR, 0.8), (600, 0.5), (None, 0)])
@pytest.mark.parametrize("referenced", [True, False])
@pytest.mark.parametrize("fault", ["sticks", "dies"])
def test_a_stuck_sensor_is_flagged_until_it_recovers_and_then_has_its_old_curve(
    fault, referenced, cadence, correlation
):
    sensors = daily_cycle(30, 900, cadence, correlation)
    sensors.x[:, 500:800] = sensors.x[:, [499]] if fault == "sticks" else 0
    predicted = sensors.run((np.arange(900) < 500) | ((np.arange(900) < 800) & referenced))
    assert np.mean(np.isin(predicted.status[:, 516:800], ["stuck", "disputed"])) > 0.96
    assert np.mean(predicted.status[:, 800:] == "ok") > 0.96
    assert sensors.rmse(predicted, 800) < 1.5


@pytest.mark.parametrize(("cadence", "correlation"), [(HOUR, 0), (HOUR, 0.8), (600, 0.5)])
@pytest.mark.parametrize("level", [0, 27])
def test_a_sensor_that_gives_only_noise_is_disputed_until_it_recovers(level, cadence, correlation):
    sensors = daily_cycle(30, 900, cadence, correlation)
    sensors.x[:, 500:800] = sensors.random.normal(level, 0.1, (30, 300, 1))
    predicted = sensors.run()
    assert np.mean(predicted.status[:, 550:800] == "disputed") > 0.95
    assert np.mean(predicted.status[:, 820:] == "ok") > 0.95
    assert np.median(abs(predicted.mean - sensors.y)[:, 801:830]) < 0.9


@pytest.mark.parametrize("referenced", [100, 300, 3000])
def test_a_light_sensor_that_reads_zero_each_night_is_not_at_fault(referenced):
    sensors = steady(20, 3000, features=1, cadence=600)
    phase = 2 * np.pi * np.arange(3000) / 144 + sensors.random.uniform(0, 6, (20, 1))
    light = np.maximum(800 * np.sin(phase), 0)
    sensors.x[..., 0] = np.round(2 * light + sensors.random.normal(0, 10, light.shape)) * (light > 0)
    sensors.y = light + sensors.random.normal(size=light.shape) * (light > 0)
    statuses = sensors.run(np.arange(3000) < referenced).status[:, 300:]
    assert np.mean(np.isin(statuses, ["stuck", "disputed", "changed"])) < 0.002


def test_an_empty_scale_is_not_stuck():
    cells = Cells()
    cells.calibrate()
    for load in cells.random.uniform(0, 500, 100):
        cells.send(load)
    cells.noise = 0
    assert {status for _ in range(100) for status in cells.send(0).status} == {"ok"}


def test_a_quantity_that_its_reference_shows_to_rest_is_not_stuck():
    sensors = daily_cycle(10, 700)
    sensors.x[:, 500:] = sensors.x[:, [499]]
    sensors.y[:, 500:] = sensors.y[:, [499]] + sensors.random.normal(0, 0.3, (10, 200))
    assert np.mean(sensors.run().status[:, 500:] == "ok") > 0.89


@pytest.mark.parametrize("years", [1, 2])
def test_a_reading_from_long_before_its_references_is_as_wide_as_one_from_as_long_after(years):
    sensors, model = steady(1, 336, correlation=0.5), Model(3)
    model.update(sensors.x[0], sensors.y[0], sensors.time)
    fresh, before, after = width(
        model.predict(np.full((3, 3), 10), sensors.time[-1] + years * YEAR * np.array([0, -1, 1]))
    )
    assert before == pytest.approx(after)
    assert before > 2 * fresh


@pytest.mark.parametrize("precision", [0.01, 1e6])
def test_a_key_with_only_a_prior_ages(precision):
    model = Model(noise_variance=0.1, prior_precision=precision, prior_mean=[0, 2])
    predicted = model.update([5, 5, 5], None, START + np.array([0, DAY, 2 * YEAR]))
    assert predicted.status.tolist() == ["ok", "ok", "stale"]
    assert width(predicted)[2] > 2 * width(predicted)[0]


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("wrong_time", [0, 9.5e8, 4.08e9])
def test_references_stamped_by_a_clock_that_was_reset_have_no_effect_on_what_follows(wrong_time, count):
    sensors, steps = daily_cycle(10, 360, 600), np.arange(360)
    clean = sensors.run(steps < 300 + count)
    sensors.time[300 : 300 + count] = wrong_time + 600 * np.arange(count)
    predicted = Prediction(*(column[:, 300 + count :] for column in sensors.run(steps < 300 + count)))
    assert set(predicted.status.ravel()) == {"ok"}
    assert np.all(predicted.reference_age <= 600 * 61)
    np.testing.assert_allclose(width(predicted), width(clean)[:, 300 + count :], rtol=0.05)


@pytest.mark.parametrize("spike", [10, 100])
def test_powers_and_products_are_never_much_worse_than_a_line(spike):
    sensors = steady(50, 1500, correlation=0.7)
    extra = 3 * spike * (sensors.random.random(sensors.y.shape) < 0.01) * (np.arange(1500) > 336)
    sensors.x[..., 0] += extra
    sensors.y += 2 * extra
    line, curved = (
        sensors.run(np.arange(1500) < 336, **terms) for terms in ({}, {"degree": 2, "interactions": True})
    )
    assert sensors.rmse(curved, 336) < 2 * sensors.rmse(line, 336)
