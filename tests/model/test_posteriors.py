"""Laws that both models obey, and the interface that the calibrator uses."""

from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.model.posteriors import Posteriors
from streamer.model.results import STATUSES
from streamer.model.spec import ModelSpec

HOUR = 3.6e6
both_models = pytest.mark.parametrize("adaptive", [False, True])


def fleet(size=1, features=("a", "b"), **options):
    posteriors = Posteriors(ModelSpec(features, **options))
    posteriors.add(size)
    return posteriors


def eventful(count=900):
    """Three keys' events, with gaps, missing references, wild ones and a step."""
    random = np.random.default_rng(0)
    x = random.normal(size=(count, 2))
    y = (
        x @ [2, -1]
        + random.normal(size=count)
        + 40 * (np.arange(count) > 500)
        + 1e3 * (random.random(count) < 0.03)
    )
    y[random.random(count) < 0.2] = np.nan
    return random.integers(0, 3, count), np.cumsum(random.exponential(HOUR, count)), x, y


@both_models
def test_results_depend_on_neither_batches_nor_restores_nor_other_keys(adaptive):
    slots, *columns = eventful()
    whole = fleet(3, adaptive=adaptive)
    expected = whole.step(slots, *columns)
    row = fleet(adaptive=adaptive).read([0])
    for event in np.flatnonzero(slots == 1):
        restored = fleet(adaptive=adaptive)
        restored.write([0], row)
        predicted, row = restored.step([0], *(column[[event]] for column in columns)), restored.read([0])
        np.testing.assert_array_equal(predicted.columns, expected.take([event]).columns)
    assert row.tobytes() == whole.read([1]).tobytes()


@both_models
def test_predicting_changes_nothing_and_agrees_with_a_step(adaptive):
    posteriors, (slots, time, x, y) = fleet(3, adaptive=adaptive), eventful()
    posteriors.step(slots, time, x, y)
    before = posteriors.read([0, 1, 2])
    predicted = posteriors.predict(slots, time + 900 * HOUR, x)
    assert posteriors.read([0, 1, 2]).tobytes() == before.tobytes()
    np.testing.assert_array_equal(
        predicted.columns, posteriors.step(slots, time + 900 * HOUR, x, y * np.nan).columns
    )


@both_models
@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(data=st.data(), degree=st.integers(1, 3), intercept=st.booleans())
def test_no_numbers_within_the_limits_overflow_the_state(adaptive, data, degree, intercept):
    posteriors = fleet(adaptive=adaptive, degree=degree, intercept=intercept)
    limit, random = posteriors.spec.feature_limit, np.random.default_rng(data.draw(st.integers(0, 99)))
    xs = data.draw(st.lists(st.floats(-limit, limit), min_size=1, max_size=4))
    ys = data.draw(st.lists(st.floats(-1e100, 1e100), min_size=1, max_size=4))
    x, y = random.choice(xs, (80, 2)) * random.random((80, 2)), random.choice(ys, 80)
    time = np.sort(random.choice([0, 1, 1e12, 4e12], 80)) + np.arange(80)
    for event in range(0, 80, 4):
        predicted = posteriors.step([0] * 4, *(column[event : event + 4] for column in (time, x, y)))
        assert not np.isinf(predicted.columns).any()
        [row] = posteriors.read([0])
        assert np.isfinite(row["factor" if adaptive else "information"]).all()
    posteriors.posterior(0).as_dict()


def test_a_key_whose_covariance_overflows_starts_afresh():
    posteriors, random = fleet(intercept=False), np.random.default_rng(1)
    wild = random.choice([2.0545397543394372e16, 9.197194523402601e99], (80, 2)) * random.random((80, 2))
    for event in range(80):
        posteriors.step([0], [event], wild[event : event + 1], [143.0])
        assert np.isfinite(posteriors.read([0])["factor"]).all()


def pooled(posteriors, time, pools, y):
    """Learn one observation for each pool of readings."""
    bounds, count = np.cumsum([0, *map(len, pools)]), len(pools)
    return posteriors.step([0] * count, time, np.zeros((count, 1)), y, (bounds, np.concatenate(pools)))


def test_a_pool_is_learned_at_the_mean_of_its_basis_vectors():
    random, posteriors = np.random.default_rng(1), fleet(features=("x",), adaptive=False, degree=2)
    pools, y = [random.normal(5, 2, (size, 1)) for size in random.integers(1, 9, 40)], random.normal(size=40)
    pooled(posteriors, np.arange(40.0), pools, y)
    basis = [[1, pool.mean(), (pool**2).mean()] for pool in pools]
    np.testing.assert_allclose(posteriors.posterior(0).mean, np.linalg.lstsq(basis, y)[0], rtol=1e-9)
    assert np.isnan(posteriors.summary([0]).last_reading_time)


def test_pools_a_day_behind_the_readings_teach_the_same_as_prompt_ones():
    random = np.random.default_rng(2)
    pools = random.normal(10, 3, (300, 1, 1)) + random.normal(size=(300, 4, 1))
    y, ends = 2 * pools.mean(axis=(1, 2)) + random.normal(size=300), HOUR * np.arange(1, 301)
    y[200] = 1e4
    prompt, behind = fleet(features=("x",)), fleet(features=("x",))
    pooled(prompt, ends, pools, y)
    statuses = []
    for hour in range(300):
        pooled(behind, ends[[hour]], pools[[hour]], y[[hour]])
        reading = behind.step([0, 0], [ends[hour] + 24 * HOUR] * 2, [[10], [10]], [np.nan] * 2)
        statuses.append([STATUSES[status] for status in reading.status])
    for name in ("mean", "factor", "scales"):
        assert behind.read([0])[name].tobytes() == prompt.read([0])[name].tobytes()
    assert reading.reference_age[0] == 24 * 3600
    assert statuses[199:202] == [["ok", "ok"], ["outlier", "ok"], ["ok", "ok"]]


@both_models
def test_the_summary_agrees_with_the_last_prediction_and_the_posterior(adaptive):
    random, posteriors = np.random.default_rng(3), fleet(2, adaptive=adaptive)
    x, time = random.normal(50, 1, (2000, 2)), HOUR * np.arange(2000)
    y = np.append(x[:-1] @ [2, -1] + random.normal(0, 3, 1999), np.nan)
    predicted = posteriors.step([0] * 2000, time, x, y)
    summary, posterior = posteriors.summary([0, 1]), posteriors.posterior(0)
    assert summary.n.tolist() == [1999, 0]
    assert [STATUSES[status] for status in summary.status] == ["ok", "warming_up"]
    assert summary.predictive_std[0] ** 2 == pytest.approx(predicted.variance[-1])
    assert summary.model_std[0] ** 2 == pytest.approx(predicted.model_variance[-1])
    assert summary.half_width[0] == pytest.approx(predicted.upper[-1] - predicted.mean[-1])
    assert summary.entropy[0] == pytest.approx(
        np.linalg.slogdet(2 * np.pi * np.e * posterior.covariance)[1] / 2
    )
    assert summary.noise_std[0] == posterior.noise_std == pytest.approx(3, rel=0.15)
    assert summary.recent_error[0] == pytest.approx(3, rel=0.15)
    assert summary.recent_coverage[0] == pytest.approx(0.95, abs=0.04)
    assert (summary.last_reference_time[0], summary.last_reading_time[0]) == (time[-2], time[-1])
    assert summary.reading_interval[0] == 3600
    assert np.isnan([np.max(column[1]) for column in astuple(summary)[5:]]).all()
    np.testing.assert_array_equal(posteriors.feature_ranges(0)[1:], [x[:-1].min(axis=0), x[:-1].max(axis=0)])


def test_the_summary_dates_the_last_change():
    posteriors, (slots, time, x, y) = fleet(3), eventful()
    changed = (posteriors.step(slots, time, x, y).status == STATUSES.index("changed")) & (slots == 2)
    assert posteriors.summary([2]).last_change_time[0] == time[changed][-1]


def test_growing_keeps_rows_and_clearing_makes_them_fresh():
    posteriors = fleet(3)
    posteriors.step(*eventful())
    learned = posteriors.read([0, 2])
    posteriors.add(10_000)
    posteriors.clear([1])
    assert posteriors.read([0, 2]).tobytes() == learned.tobytes()
    assert (
        posteriors.read([1]).tobytes() == posteriors.read([10_002]).tobytes() == fleet().read([0]).tobytes()
    )


def test_a_row_of_four_terms_is_at_most_two_kilobytes():
    assert fleet(features=("a", "b", "c")).row_bytes <= 2048


@pytest.mark.parametrize(
    "arguments",
    [
        ([1], [0], [[1, 2]], [3]),
        ([-1], [0], [[1, 2]], [3]),
        ([0], [0], [[1]], [3]),
        ([0], [0], [[1, 2]], []),
        ([0], [0], [[1, 2]], [3], (np.array([0, 2]), np.zeros((1, 2)))),
    ],
)
def test_nothing_that_would_reach_outside_an_array_gets_to_the_kernel(arguments):
    with pytest.raises(ValueError, match=r"outside|shape"):
        fleet().step(*arguments)
