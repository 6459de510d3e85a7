"""Fast readings wait as a few weighted points, which give the same means as the readings would."""

from itertools import combinations

import numpy as np
import pytest

from tests.join.rig import HOUR, MINUTE, SECOND, START, Rig

either_order = pytest.mark.parametrize("references_first", [True, False])


def basis(x, degree=1, interactions=False):
    products = [x[:, [a]] * x[:, [b]] for a, b in combinations(range(x.shape[1]), 2) if interactions]
    return np.hstack([x**power for power in range(1, degree + 1)] + products)


def wandering(count, features, seed=0):
    return 50 + np.random.default_rng(seed).normal(size=(count, features)).cumsum(axis=0)


@either_order
@pytest.mark.parametrize(
    "model",
    [{}, {"degree": 2}, {"degree": 6}, {"degree": 3, "interactions": True}, {"interactions": True}],
    ids=str,
)
def test_a_fast_sensor_is_learned_at_the_mean_of_its_basis_vectors(model, references_first):
    time = START + SECOND * np.arange(3 * 3600 + 1)
    x = wandering(len(time), 3)
    x[:, 1] = x[:, 1].round(-1)
    x[3600:7200, 2] = 2 * x[3600:7200, 0]
    rig = Rig(3, model)
    rig.in_either_order(references_first, ("s", time, x), "s", START + HOUR * np.arange(3))
    means = [np.average(basis(each.x, **model), axis=0, weights=each.weights) for each in rig.observed]
    np.testing.assert_allclose(means, basis(x[:-1], **model).reshape(3, 3600, -1).mean(axis=1), rtol=1e-11)
    assert all(len(each.x) < 1800 and each.weights.min() > 0 for each in rig.observed)


@pytest.mark.parametrize(
    ("starts", "references_first"),
    [([7 * 60, 67 * 60, 150 * 60], False), ([431, 4031, 8999], True)],
    ids=["on whole minutes", "known beforehand"],
)
def test_periods_that_do_not_start_on_the_hour_are_exact(starts, references_first):
    x = wandering(4 * 3600, 1)
    rig = Rig()
    columns = "s", START + SECOND * np.arange(len(x)), x
    rig.in_either_order(references_first, columns, "s", START + SECOND * np.array(starts))
    np.testing.assert_allclose(
        rig.means(), [x[start : start + 3600].mean(axis=0) for start in starts], rtol=1e-12
    )


def test_late_values_at_odd_seconds_are_exact_once_the_sensor_has_met_one():
    x, rig = wandering(6 * 3600, 1), Rig()
    for hour in range(6):
        seconds = np.arange(3600 * hour, 3600 * (hour + 1))
        rig.read("s", START + SECOND * seconds, x[seconds])
        rig.refer("s", [START + (hour - 1) * HOUR + 31 * SECOND])
    expected = x[31 : 31 + 5 * 3600].reshape(5, 3600).mean(axis=1)
    np.testing.assert_allclose(rig.means()[:, 0], expected, atol=x.std() / 60)
    np.testing.assert_allclose(rig.means()[1:, 0], expected[1:], rtol=1e-12)


@either_order
def test_periods_with_their_own_ends_are_exact_to_the_reading(references_first):
    x, spans = wandering(50_000, 1), np.array([[17, 1234], [1234, 1301], [20_003, 41_999]])
    rig = Rig(input={"end": "until"})
    starts, ends = (START + 100 * spans).T
    rig.in_either_order(references_first, ("s", START + 100 * np.arange(len(x)), x), "s", starts, end=ends)
    np.testing.assert_allclose(rig.means(), [x[start:end].mean(axis=0) for start, end in spans], rtol=1e-12)


@either_order
@pytest.mark.parametrize(("outage", "counts"), [(890, True), (910, False)])
def test_coverage_is_judged_by_the_readings_that_a_summary_stands_for(outage, counts, references_first):
    seconds = np.r_[:4500, 4500 + outage : 3 * 3600 + 1]
    x, rig = wandering(len(seconds), 1), Rig()
    rig.in_either_order(
        references_first, ("s", START + SECOND * seconds, x), "s", START + HOUR * np.arange(3)
    )
    expected = [x[seconds // 3600 == hour].mean(axis=0) for hour in ((0, 1, 2) if counts else (0, 2))]
    np.testing.assert_allclose(rig.means(), expected, rtol=1e-12)


def test_5000_sensors_at_1_hz_that_wait_the_whole_delay_take_under_1_gb():
    rig, most = Rig(3), 0
    for hour in range(72):
        rig.read("s", START + hour * HOUR + SECOND * np.arange(3600), wandering(3600, 3))
        most = max(most, rig.stored_bytes())
    assert 5000 * most < 1e9
    rig.refer("s", [START + 24 * HOUR])
    assert rig.outcomes == {"learned": 1}


@pytest.mark.parametrize("options", [{}, {"input": {"end": "until"}}, {"model": {"degree": 2}}], ids=str)
@pytest.mark.parametrize(
    ("offsets", "most"),
    [
        (np.zeros(100_000), 50_000),
        (MINUTE * (np.arange(100_000) % 60), 50_000),
        (np.random.default_rng(0).uniform(0, 1e13, 40_000), 1_000_000),
    ],
    ids=["stuck", "reset every hour", "wild"],
)
def test_what_waits_is_bounded_when_the_clock_is_broken(offsets, most, options):
    rig = Rig(**options)
    rig.read("s", START + offsets, wandering(len(offsets), 1))
    assert rig.stored_bytes() < most
