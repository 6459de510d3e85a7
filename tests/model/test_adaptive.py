"""What the default model promises, on sensors whose truth is known. Their noise is one."""

import numpy as np
import pytest

from streamer import Model
from tests.model.sensors import DAY, HOUR, START, YEAR, daily_cycle, steady, width


@pytest.mark.parametrize(("features", "count"), [(1, 200), (3, 300), (3, 5000), (8, 2000), (31, 2000)])
def test_it_costs_little_where_the_textbook_is_right(features, count):
    sensors, start = steady(40_000 // count, count, features), 2 * features + 10
    adaptive, textbook = sensors.run(), sensors.run(adaptive=False)
    assert sensors.rmse(adaptive, start) < 1.03 * sensors.rmse(textbook, start)
    assert 0.94 < sensors.coverage(adaptive, start) < 0.96


def test_features_that_matter_only_together_are_not_shrunk_away():
    sensors = steady(100, 200, features=2)
    difference = sensors.random.normal(0, 0.3, sensors.y.shape)
    sensors.y += 10 * difference - 5 - sensors.x @ [2, -1]
    sensors.x[..., 1] = sensors.x[..., 0] + difference
    assert sensors.rmse(sensors.run(), 15) < 1.05 * sensors.rmse(sensors.run(adaptive=False), 15)


def test_a_coarse_references_flips_are_noise_and_not_outliers():
    sensors = steady(50, 1000)
    sensors.y = (sensors.random.random(sensors.y.shape) < 0.1).astype(float)
    predicted = sensors.run()
    assert sensors.rmse(predicted, 200) < 1.02 * 0.3
    assert np.mean(predicted.status[:, 200:] == "outlier") < 0.001


def test_a_steady_sensors_curve_converges_and_its_standard_errors_hold():
    sensors = steady(60, 3000)
    sensors.run()
    posteriors = [sensors.fleet.posterior(key) for key in range(60)]
    errors = np.array([(posterior.mean - [5, 2, -1, 0.5]) / posterior.std_error for posterior in posteriors])
    assert 0.5 < errors.std() < 1.2
    assert np.median([posterior.std_error[1] for posterior in posteriors]) < 0.015
    assert np.mean([posterior.noise_std for posterior in posteriors]) == pytest.approx(1, abs=0.03)


def test_correlated_errors_are_corrected_apart_from_the_curve():
    sensors = steady(10, 3000, correlation=0.9)
    predicted = sensors.run()
    assert sensors.rmse(predicted, 100) < 1.05 * np.sqrt(1 - 0.9**2)
    assert 0.94 < sensors.coverage(predicted, 100) < 0.965
    fleet, x, posterior = sensors.fleet, sensors.x[0, -1], sensors.fleet.posterior(0)
    curve = (fleet.basis(x) @ posterior.mean).item()
    assert fleet.predict(0, x).mean == pytest.approx(curve + posterior.extras["correction"], abs=1e-9)
    later = fleet.predict(0, x, sensors.time[-1] + YEAR)
    assert later.mean - later.correction == pytest.approx(curve, abs=1e-9)
    assert abs(later.correction) < 0.1


def drifting(kind, count, cadence=HOUR):
    sensors, steps = steady(40, count, cadence=cadence), np.arange(count)
    sensors.y += {
        "offset": 0.01 * steps,
        "gain": 0.001 * steps * sensors.x[..., 0],
        "walk": np.cumsum(sensors.random.normal(0, 0.05, sensors.y.shape), axis=1),
    }[kind]
    return sensors


@pytest.mark.parametrize("kind", ["offset", "gain", "walk"])
def test_slow_drift_is_followed_without_an_alarm(kind):
    sensors = drifting(kind, 3000)
    predicted = sensors.run()
    assert sensors.rmse(predicted, 100) < 1.15
    assert sensors.rmse(sensors.run(adaptive=False), 100) > 1.5
    assert 0.94 < sensors.coverage(predicted, 100) < 0.975
    assert np.mean(predicted.status == "changed") < 1e-4


def test_the_lasting_curve_follows_a_drifting_gain():
    sensors = drifting("gain", 3000)
    sensors.run()
    assert sensors.fleet.posterior(0).mean[1] == pytest.approx(5, abs=0.2)


@pytest.mark.parametrize("kind", ["offset", "gain", "walk"])
@pytest.mark.parametrize("days", [14, 60])
def test_intervals_hold_for_months_after_the_last_reference(kind, days):
    sensors = drifting(kind, 24 * (days + 150))
    predicted = sensors.run(np.arange(len(sensors.time)) < 24 * days)
    assert sensors.coverage(predicted, 24 * days) > 0.85


def calibrated(count=336, **settings):
    sensors, model = steady(1, count), Model(3, **settings)
    model.update(sensors.x[0], sensors.y[0], sensors.time)
    return model, sensors.time[-1]


def test_the_interval_widens_with_time_and_is_stale_at_twice_its_width():
    model, end = calibrated()
    predicted = model.predict(np.full((400, 3), 10), end + HOUR + DAY * np.arange(400))
    growth = width(predicted) / width(predicted)[0]
    assert np.all(np.diff(growth) > 0)
    assert set(predicted.status[growth < 1.9]) == {"ok"}
    assert set(predicted.status[growth > 2.1]) == {"stale"}
    assert predicted.reference_age[1] == HOUR + DAY


@pytest.mark.parametrize("tolerance", [2.5, 6])
def test_a_tolerance_alone_decides_what_is_stale(tolerance):
    model, end = calibrated(tolerance=tolerance)
    predicted = model.predict(np.full((400, 3), 10), end + DAY * np.arange(400))
    assert set(predicted.status) == {"ok", "stale"}
    np.testing.assert_array_equal(predicted.status == "stale", width(predicted) / 2 > tolerance)


@pytest.mark.parametrize(("count", "cadence"), [(20, 1), (600, 0.01)])
def test_a_calibration_of_seconds_goes_stale_in_a_year_without_its_interval_running_away(count, cadence):
    sensors = steady(100, count + 1, features=1, cadence=cadence)
    sensors.time[-1] += YEAR
    predicted = sensors.run(np.arange(count + 1) < count)
    assert set(predicted.status[:, -1]) == {"stale"}
    assert np.median(width(predicted)[:, -1]) < 20 * np.median(width(predicted)[:, -2])


def test_a_spot_check_after_months_moves_the_offset():
    model, end = calibrated()
    model.update([10, 10, 10], 20 + 6, end + 200 * DAY)
    assert model.predict([10, 10, 10], end + 207 * DAY).mean == pytest.approx(26, abs=1)


@pytest.mark.parametrize("cadence", [HOUR, None])
def test_readings_without_y_change_nothing_that_follows(cadence):
    sensors = steady(2, 3000, correlation=0.7, cadence=cadence)
    referenced = sensors.random.random(3000) < 0.1
    among_readings = sensors.run(referenced)
    sensors.x, sensors.y = sensors.x[:, referenced], sensors.y[:, referenced]
    sensors.time = cadence and sensors.time[referenced]
    for alone, among in zip(sensors.run(), among_readings, strict=True):
        np.testing.assert_array_equal(alone, among[:, referenced])


@pytest.mark.parametrize("cadence", [0.01, 1, DAY, None])
@pytest.mark.parametrize("kind", ["offset", "gain", "walk"])
def test_drift_is_followed_as_well_at_any_cadence(kind, cadence):
    hourly, other = drifting(kind, 600), drifting(kind, 600, cadence)
    predicted = other.run()
    assert other.rmse(predicted, 20) == pytest.approx(hourly.rmse(hourly.run(), 20), rel=0.02)
    assert 0.94 < other.coverage(predicted, 20) < 0.965


@pytest.mark.parametrize("cadence", [HOUR, 600, 60])
@pytest.mark.parametrize("noise", [0.2, 1])
def test_noise_in_x_does_not_flatten_the_curve_where_y_is_smooth(noise, cadence):
    learned = int(6 * DAY / cadence)
    sensors = daily_cycle(5, learned * 7 // 6, cadence)
    sensors.y = 5 + 20 * np.sin(2 * np.pi * sensors.time / DAY + np.arange(5)[:, None])
    sensors.x[..., 0] = sensors.y / 2 + sensors.random.normal(0, noise, sensors.y.shape)
    adaptive, textbook = (
        sensors.run(np.arange(len(sensors.time)) < learned, adaptive=each) for each in (True, False)
    )
    assert sensors.rmse(adaptive, learned) < 1.15 * sensors.rmse(textbook, learned)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize(
    ("x_scale", "x_shift", "y_scale", "y_shift"),
    [(1, 0, 1e-6, 0), (1, 0, 1e6, 0), (1, 1e9, 1, 0), (1e-9, 0, 1, 0), ([1e9, -1, 1e-3], 0, 1, 1e6)],
)
def test_units_change_the_answers_only_as_they_must(degree, x_scale, x_shift, y_scale, y_shift):
    sensors, referenced = steady(5, 700, correlation=0.6), np.arange(700) < 500
    sensors.x = np.round(sensors.x * 1024) / 1024
    sensors.y[:, [3, 100]] += 500
    sensors.y[:, 300:] += 30
    plain = sensors.run(referenced, degree=degree)
    sensors.x, sensors.y = sensors.x * x_scale + x_shift, sensors.y * y_scale + y_shift
    scaled = sensors.run(referenced, degree=degree)
    np.testing.assert_allclose((scaled.upper - y_shift) / y_scale, plain.upper, rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(scaled.status, plain.status)


@pytest.mark.parametrize("history", [0, 500])
@pytest.mark.parametrize(("x", "y", "noise"), [(0, 0, 0), (7, 15.5, 0), (7, 15.5, 1)])
def test_it_recovers_from_a_million_identical_inputs(history, x, y, noise):
    sensors = steady(1, history + 1_000_200)
    sensors.x[:, history:-200] = x
    sensors.y[:, history:-200] = y + noise * sensors.random.normal(size=1_000_000)
    sensors.time = START + np.arange(sensors.y.size)
    predicted = sensors.run()
    assert np.isfinite(predicted.variance[:, 10:]).all()
    assert sensors.rmse(predicted, -170) < 1.25
    assert sensors.coverage(predicted, -170) > 0.9
    assert np.median(width(predicted)[:, -170:]) < 6


def test_thirty_years_of_references_leave_nothing_undefined():
    sensors = steady(30, 1560, cadence=7 * DAY)
    predicted = sensors.run()
    assert np.isfinite(predicted.variance[:, 10:]).all()
    assert sensors.rmse(predicted, 100) < 1.04


def test_a_perfect_fit_is_exact_quiet_and_recovers():
    sensors = steady(5, 5200)
    sensors.y[:, :5000] = 5 + sensors.x[:, :5000] @ [2, -1, 0.5]
    predicted = sensors.run()
    assert sensors.rmse(predicted, 10, 5000) < 1e-9
    assert not {"outlier", "changed"} & set(predicted.status[:, :5000].ravel())
    assert sensors.rmse(predicted, 5030) < 1.2
    assert sensors.coverage(predicted, 5030) > 0.9


@pytest.mark.parametrize("step", [0, 40])
def test_it_recovers_from_a_ten_year_gap(step):
    sensors = steady(20, 700)
    sensors.time[500:] += 10 * YEAR
    sensors.y[:, 500:] += step
    predicted = sensors.run()
    assert set(predicted.status[:, 500]) <= {"stale", "outlier"}
    assert np.all(predicted.reference_age[:, 501:] == HOUR)
    assert sensors.rmse(predicted, 530) < 1.1
    assert 0.93 < sensors.coverage(predicted, 530) < 0.98
    assert sensors.fleet.predict(0, [10, 10, 10], sensors.time[-1] + 2 * YEAR).status == "stale"


@pytest.mark.parametrize("size", [100, -1e9, 1e90])
@pytest.mark.parametrize(
    "places", [[0], [1], [3], [6], [11], [12], [0, 1], [2, 9], [200], [200, 201, 202, 203]]
)
def test_wild_references_are_shrugged_off(places, size):
    sensors, start = steady(30, 260), max(places[-1] + 1, 16)
    clean = sensors.run()
    sensors.y[:, places] += size
    predicted = sensors.run()
    assert sensors.rmse(predicted, start, start + 30) < 1.07 * sensors.rmse(clean, start, start + 30)
    assert np.median((width(predicted) / width(clean))[:, start : start + 30]) < 1.1
    assert not np.any(predicted.status == "changed")
    # At 1e90 the references lose their differences to rounding, and look like one that is stuck.
    verdicts = {"outlier", "disputed"} if size == 1e90 else {"outlier"}
    assert places[0] < 8 or set(predicted.status[:, places].ravel()) <= verdicts


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("place", [0, 4, 12, 200])
def test_a_wild_reading_with_a_sound_reference_is_shrugged_off(place, degree):
    sensors = steady(30, 260)
    clean, start = sensors.run(degree=degree), max(place + 1, 30)
    sensors.x[:, place, 0] = 65535
    assert sensors.rmse(sensors.run(degree=degree), start) < 1.1 * sensors.rmse(clean, start)


@pytest.mark.parametrize("correlation", [0, 0.7])
@pytest.mark.parametrize(("offset", "gain"), [(10, 1), (-1e6, 1), (0, 1.5), (50, -100)])
def test_a_swapped_sensor_is_flagged_and_followed_within_thirty_references(offset, gain, correlation):
    sensors = steady(30, 1100, correlation=correlation)
    sensors.y[:, 1000:] += offset + (gain - 1) * (5 + sensors.x[:, 1000:] @ [2, -1, 0.5])
    predicted = sensors.run()
    assert np.all(np.sum(predicted.status[:, 1000:1030] == "changed", axis=1) == 1)
    assert sensors.rmse(predicted, 1030, 1060) < 1.2
    assert sensors.coverage(predicted, 1030) > 0.93


@pytest.mark.parametrize("jitter", [0, 0.1])
@pytest.mark.parametrize(
    ("features", "dies", "lasts"), [(1, 500, 8), (1, 0, 200), (3, 500, 24), (3, 500, 900)]
)
def test_a_dead_sensors_replacement_is_flagged_and_followed(features, dies, lasts, jitter):
    sensors, mended = steady(30, dies + lasts + 200, features), dies + lasts
    sensors.y += 18 * sensors.x[..., 0]
    sensors.x[:, mended:, 0] = 1.2 * sensors.x[:, mended:, 0] + 4
    sensors.x[:, dies:mended, 0] = jitter * sensors.random.normal(size=(30, lasts))
    predicted = sensors.run()
    assert np.all(np.sum(predicted.status[:, mended:] == "changed", axis=1) == 1)
    assert np.mean(predicted.status[:, :mended] == "changed") < 1e-4
    assert not dies or set(predicted.status[:, mended - 1]) <= {"stuck", "disputed"}
    errors = np.sqrt(np.mean((predicted.mean - sensors.y)[:, mended + 30 : mended + 60] ** 2, axis=1))
    assert np.mean(errors < 1.6) > 0.95 and np.median(errors) < 1.2
    assert sensors.coverage(predicted, mended + 30) > 0.93


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_a_sensor_that_says_little_about_y_is_not_taken_for_a_mended_one(correlation):
    sensors = steady(100, 2000, features=1, correlation=correlation)
    sensors.y -= 1.95 * sensors.x[..., 0]
    assert np.mean(sensors.run().status == "changed") < 1e-4


def test_a_sensor_that_reads_exactly_zero_each_night_is_not_mended_each_dusk():
    sensors = steady(20, 2000, features=1, cadence=600)
    light = np.maximum(
        800 * np.sin(2 * np.pi * np.arange(2000) / 144 + sensors.random.uniform(0, 6, (20, 1))), 0
    )
    sensors.x[..., 0] = np.round(2 * light + sensors.random.normal(0, 10, light.shape)) * (light > 0)
    sensors.y = light + sensors.random.normal(size=light.shape) * (light > 0)
    assert np.sum(sensors.run().status[:, 300:] == "changed") <= 2


@pytest.mark.parametrize(("code", "count"), [(9.9e37, 1), (-3.4e38, 3), (1e18, 300)])
def test_an_overload_code_in_the_first_readings_leaves_no_trace(code, count):
    sensors = steady(10, count + 100)
    sensors.x[:, :count, 1] = code
    assert sensors.rmse(sensors.run(), count + 30) < 1.1


@pytest.mark.parametrize("step", [1, 2, 4])
def test_a_small_step_is_followed_too(step):
    sensors = steady(30, 1060)
    sensors.y[:, 1000:] += step
    assert sensors.rmse(sensors.run(), 1030) < 1.2


@pytest.mark.parametrize(("correlation", "tails"), [(0, None), (0.9, None), (0, 3), (0.7, 4)])
def test_a_steady_sensor_has_under_one_false_change_in_ten_thousand(correlation, tails):
    predicted = steady(100, 2000, correlation=correlation, tails=tails).run()
    assert np.mean(predicted.status == "changed") < 1e-4


def test_readings_far_from_those_learned_are_extrapolating():
    random, model = np.random.default_rng(0), Model(3)
    first = random.uniform(0, 10, 500)
    x = np.column_stack([first, first + random.normal(0, 0.1, 500), np.full(500, 4)])
    assert np.mean(model.update(x, first + random.normal(0, 0.1, 500)).status[20:] == "ok") > 0.98
    predicted = model.predict([[5, 5, 4], [11, 11, 4], [20, 20, 4], [1, 9, 4], [5, 5, 4.1]])
    assert predicted.status.tolist() == ["ok", "ok", *["extrapolating"] * 3]
    assert np.all(width(predicted)[2:] > width(predicted)[0])


def test_one_reference_far_outside_the_usual_range_is_learned():
    random, model = np.random.default_rng(0), Model()
    x = random.normal(0, 0.1, 200)
    model.update(x, 2 * x + random.normal(size=200))
    model.update(100, 200)
    assert model.predict(100).mean == pytest.approx(200, rel=0.1)


@pytest.mark.parametrize("window", [5, 1000])
def test_events_may_come_out_of_order(window):
    sensors = steady(10, 1000)
    sensors.time = sensors.random.permuted(sensors.time.reshape(-1, window), axis=1).ravel()
    predicted = sensors.run()
    assert sensors.rmse(predicted, 50) < 1.04
    assert 0.94 < sensors.coverage(predicted, 50) < 0.98
    assert np.all(predicted.reference_age[:, 1:] >= 0)


@pytest.mark.parametrize("half_life", [None, 5 * DAY])
@pytest.mark.parametrize("referenced", [True, False])
@pytest.mark.parametrize("place", [0, 1, 300])
@pytest.mark.parametrize("wrong_time", [0, 4.08e9])
def test_one_time_in_1970_or_2099_loses_nothing_and_stops_no_clock(wrong_time, place, referenced, half_life):
    sensors, steps = steady(3, 3000), np.arange(3000)
    references = (steps < 400) & ((steps != place) | referenced)
    clean = sensors.run(references, half_life=half_life)
    sensors.time[place] = wrong_time
    predicted, start = sensors.run(references, half_life=half_life), max(place + 1, 100)
    np.testing.assert_allclose(predicted.mean[:, start:], clean.mean[:, start:], atol=0.4)
    assert np.median(np.abs(width(predicted) / width(clean) - 1)[:, start:]) < 0.05
    np.testing.assert_array_equal(
        predicted.reference_age[:, start + 1 :], clean.reference_age[:, start + 1 :]
    )


def test_a_last_reference_that_is_dated_months_ahead_does_not_stop_the_interval_widening():
    sensors, references = steady(3, 3000), np.arange(3000) < 500
    clean = sensors.run(references)
    sensors.time[499] += 300 * DAY
    predicted = sensors.run(references)
    np.testing.assert_allclose(predicted.reference_age[:, 503:], clean.reference_age[:, 503:], atol=HOUR)
    assert np.all(width(predicted)[:, -1] > 1.25 * width(predicted)[:, 510])


def test_a_buffer_that_is_sent_after_an_outage_does_not_date_a_reference_back_for_good():
    model, end = calibrated()
    model.update([10, 10, 10], 20, back := end + 90 * DAY)
    predicted = model.update(np.full((4, 3), 10), None, [end + HOUR, end + 2 * HOUR, back + 60, back + 120])
    assert predicted.reference_age[-1] == 120


def test_older_readings_sent_after_a_calibration_do_not_age_it():
    model, end = calibrated()
    model.update(np.full((5, 3), 10), None, START - 30 * DAY + HOUR * np.arange(5))
    assert model.predict([10, 10, 10], end + HOUR).reference_age == HOUR


@pytest.mark.parametrize("features", [1, 3])
def test_a_half_life_shorter_than_the_references_cadence_keeps_an_honest_interval(features):
    sensors = steady(20, 200, features, cadence=7 * DAY)
    predicted = sensors.run(half_life=DAY)
    assert sensors.coverage(predicted, 20) > 0.94
    assert sensors.rmse(predicted, 20) < 1.5


@pytest.mark.parametrize(("cadence", "half_life"), [(HOUR, 50 * HOUR), (None, 50)])
def test_a_half_life_gives_exponentially_weighted_least_squares(cadence, half_life):
    sensors = steady(1, 600, cadence=cadence)
    sensors.y += 0.0005 * np.arange(600) * sensors.x[..., 0]
    sensors.run(half_life=half_life)
    root = 0.5 ** (np.arange(600)[::-1] / 50 / 2)
    basis = sensors.fleet.basis(sensors.x[0])
    expected = np.linalg.lstsq(basis * root[:, None], sensors.y[0] * root)[0]
    np.testing.assert_allclose(basis @ sensors.fleet.posterior(0).mean, basis @ expected, atol=0.15)


@pytest.mark.parametrize("level", [0.5, 0.8, 0.99])
def test_the_interval_holds_the_level_that_was_set(level):
    sensors = steady(20, 1000)
    assert sensors.coverage(sensors.run(level=level), 30) == pytest.approx(
        level, abs=(1 - level) / 20 + 0.002
    )


def test_interactions_are_learned():
    sensors = steady(5, 1000)
    sensors.y += 0.7 * sensors.x[..., 0] * sensors.x[..., 2]
    assert sensors.rmse(sensors.run(interactions=True), 100) < 1.05
    posterior = sensors.fleet.posterior(0)
    assert posterior.mean[posterior.terms.index("x1*x3")] == pytest.approx(0.7, abs=0.02)


def test_it_works_without_an_intercept():
    sensors = steady(10, 1000)
    sensors.y -= 5
    sensors.y[:, 2] = 1e6
    sensors.y[:, 500:] += 3 * sensors.x[:, 500:, 0]
    predicted = sensors.run(intercept=False)
    assert max(sensors.rmse(predicted, 30, 500), sensors.rmse(predicted, 530)) < 1.05


def test_a_duplicated_or_constant_feature_does_no_harm():
    sensors = steady(10, 1000)
    sensors.x = np.concatenate([sensors.x, 1.8 * sensors.x[..., :1] + 32, 0 * sensors.x[..., :1] + 7], axis=2)
    predicted = sensors.run()
    assert sensors.rmse(predicted, 30) < 1.03
    assert 0.94 < sensors.coverage(predicted, 30) < 0.96
    assert np.mean(predicted.status[:, 30:] == "ok") > 0.99
    assert sensors.fleet.posterior(0).as_dict()["mean"][-1] is None


def test_known_noise_and_a_prior_are_honoured():
    sensors = steady(20, 500)
    settings = {"noise_variance": 1.0, "prior_precision": [0.01, 1e12, 1, 1], "prior_mean": [0, 2, 0, 0]}
    textbook, predicted = sensors.run(adaptive=False, **settings), sensors.run(**settings)
    np.testing.assert_allclose(predicted.mean[:, :10], textbook.mean[:, :10], atol=1e-6)
    np.testing.assert_allclose(predicted.variance - predicted.model_variance, 1, rtol=1e-9)
    assert 0.94 < sensors.coverage(predicted, 0) < 0.97
    assert sensors.fleet.log_evidence(0) == pytest.approx(predicted.log_density(sensors.y)[0].sum(), rel=1e-9)
