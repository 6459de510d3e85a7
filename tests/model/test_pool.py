"""What a pool promises, on simulated networks whose truth is known."""

from itertools import pairwise

import numpy as np
import pytest

from streamer import Fleet
from tests.model.fleets import HOUR, START, Network

FEATURES = ["raw", "warmth"]
ANCHORS = 6
SEEDS = range(4)


def run(network, y, pool=True, **settings):
    """The fleet, and its predictions' mean, lower and upper, as hours by units."""
    fleet = Fleet(FEATURES, pool=pool, **settings)
    made = fleet.update(*network.events(y))
    return fleet, np.reshape([made.mean, made.lower, made.upper], (3, *y.shape))


def scores(networks, days_of_others, pool=True, since=30, change=lambda y: y):
    """The others' error from the truth, their coverage and their interval's half-width, after some day."""
    errors, covered, widths = [], [], []
    for network in networks:
        others = np.s_[24 * since :, ANCHORS:]
        mean, lower, upper = (
            each[others]
            for each in run(network, change(network.referenced(ANCHORS, days_of_others)), pool)[1]
        )
        errors.append(np.mean((mean - network.truth[others]) ** 2))
        covered.append(np.mean((lower <= network.y[others]) & (network.y[others] <= upper)))
        widths.append(np.mean(upper - lower) / 2)
    return np.sqrt(np.mean(errors)), np.mean(covered), np.mean(widths)


@pytest.mark.parametrize("spread", [0, 1, 5])
def test_a_key_without_a_reference_gets_the_fleets_curve_and_an_interval_that_holds_the_spread(spread):
    networks = [Network(seed, units=26, days=20, spread=spread) for seed in range(10)]
    error, coverage, width = scores(networks, 0, since=10)
    between_units = spread * np.sqrt(2**2 + 0.04**2 * (50**2 + 15**2) + 0.02**2 * 10**2)
    assert error < 1.25 * between_units + 0.2
    assert 0.9 < coverage < 0.985
    assert width < 3 * np.hypot(1, between_units)


def test_it_is_borrowed_until_references_of_its_own_give_it_a_curve():
    network = Network(0, days=5)
    fleet, _ = run(network, network.referenced(ANCHORS))
    curve, now = fleet.fleet_curve(), network.time[-1, 0]
    for key in "unit-9", "never seen":
        answer = fleet.predict(key, [50, 6], now)
        assert (answer.status, answer.n) == ("borrowed", 0)
        assert answer.mean - answer.correction == pytest.approx(curve.mean @ [1, 50, 6])
    np.testing.assert_array_equal(fleet.posterior("unit-9").mean, curve.mean)
    fleet.update("unit-9", network.x[:24, 9], network.y[:24, 9], now + HOUR * np.arange(24))
    assert fleet.predict("unit-9", [50, 6]).status == "ok"


def test_the_fleets_curve_and_spread_are_those_of_its_units():
    network = Network(1, units=30, days=30, spread=2)
    curve = run(network, network.y)[0].fleet_curve()
    assert (curve.anchors, curve.terms) == (30, ("intercept", "raw", "warmth"))
    assert (abs(curve.mean - network.weights.mean(axis=0)) < [1, 0.02, 0.06]).all()
    assert curve.spread[:2] == pytest.approx(network.weights.std(axis=0)[:2], rel=0.25)
    assert curve.noise_std == pytest.approx(1, rel=0.15)


def test_a_day_of_references_is_much_better_with_a_pool_and_better_than_none():
    networks = [Network(seed) for seed in SEEDS]
    pooled, alone, borrowed = scores(networks, 1), scores(networks, 1, pool=False), scores(networks, 0)
    assert pooled[0] < 0.6 * min(alone[0], borrowed[0])
    assert pooled[1] > 0.9


def test_a_key_calibrated_long_ago_follows_the_ageing_that_its_siblings_show():
    networks = [Network(seed, days=120, ageing=0.1) for seed in SEEDS]
    for network in networks:  # Otherwise the ageing could pass for an effect of the warming season.
        network.truth -= network.weights[:, 2] * (network.x[..., 1] - network.x[..., 1] % 10)
        network.y -= network.weights[:, 2] * (network.x[..., 1] - network.x[..., 1] % 10)
        network.x[..., 1] %= 10
    pooled, alone = scores(networks, 14, since=90), scores(networks, 14, pool=False, since=90)
    assert alone[0] > 8
    assert pooled[0] < 1.2
    assert pooled[1] > 0.9


def test_its_interval_is_set_by_how_wrong_its_siblings_would_have_been():
    steady, wandering = (
        scores([Network(seed, days=120, wander=wander) for seed in SEEDS], 14, since=90)
        for wander in (0, 0.4)
    )
    assert steady[1] > 0.9
    assert wandering[1] > 0.85
    assert wandering[2] > 2 * steady[2]


@pytest.mark.parametrize("wander", [0, 0.2])
def test_where_units_differ_pooling_does_no_harm(wander):
    networks = [Network(seed, spread=20, wander=wander) for seed in SEEDS]
    assert np.hypot(1, scores(networks, 14)[0]) < 1.05 * np.hypot(1, scores(networks, 14, pool=False)[0])


def test_a_unit_unlike_all_the_anchors_keeps_its_own_curve():
    networks = [Network(seed, spread=0) for seed in SEEDS]
    for network in networks:
        network.truth[:, ANCHORS:] += 0.5 * network.x[:, ANCHORS:, 0]
        network.y[:, ANCHORS:] += 0.5 * network.x[:, ANCHORS:, 0]
    assert np.hypot(1, scores(networks, 14)[0]) < 1.1 * np.hypot(1, scores(networks, 14, pool=False)[0])


FAULTS = {
    "an offset": lambda y: y + 40,
    "the wrong unit": lambda y: y * 1000,
    "stuck": lambda y: 0 * y,
    "noise": lambda y: np.random.default_rng(0).permutation(y) * 2,
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("from_day", [0, 20])
def test_one_faulty_anchor_does_not_move_the_fleet(fault, from_day):
    network = Network(2, days=40)
    y = network.referenced(ANCHORS, 14)
    y[:, -3:], faulty, absent = np.nan, y.copy(), y.copy()
    faulty[:, -3:] = absent[:, -3:] = np.nan
    faulty[24 * from_day :, 0] = FAULTS[fault](y[24 * from_day :, 0])
    absent[24 * from_day :, 0] = np.nan
    (mean, _, upper), (expected, _, expected_upper) = (
        run(network, each)[1][:, -120:, ANCHORS:] for each in (faulty, absent)
    )
    assert np.sqrt(np.mean((mean - expected) ** 2, axis=0)).max() < 0.7
    assert np.mean(upper - mean) < 1.3 * np.mean(expected_upper - expected)


def test_a_faulty_station_beside_a_third_of_the_anchors_does_not_move_the_fleet():
    network = Network(7, days=30)
    faulty, absent = network.referenced(9), network.referenced(9)
    faulty[240:, :3] *= 1.8
    absent[:, :3] = np.nan
    mean, expected = (run(network, each)[1][0, -120:, 9:] for each in (faulty, absent))
    assert np.sqrt(np.mean((mean - expected) ** 2)) < 0.7


def test_a_keys_own_posterior_holds_none_of_the_fleets_evidence():
    network = Network(3, days=10)
    pooled, alone = (run(network, network.referenced(ANCHORS, 2), pool)[0] for pool in (True, False))
    for key in "unit-0", "unit-9":
        assert pooled.posterior(key).as_dict() == alone.posterior(key).as_dict()


def test_predictions_come_from_the_past_alone_and_not_from_where_batches_end():
    network = Network(4, units=50, days=10)
    keys, x, y, time = network.events(network.referenced(40, 1))
    whole, fleet = Fleet(FEATURES, pool=True).update(keys, x, y, time), Fleet(FEATURES, pool=True)
    cuts = [0, *np.sort(np.random.default_rng(0).choice(len(y), 40)), len(y)]
    parts = [fleet.update(keys[a:b], x[a:b], y[a:b], time[a:b]) for a, b in pairwise(cuts)]
    np.testing.assert_array_equal(np.hstack(parts), whole)


def test_a_wrong_date_neither_stops_the_renewals_nor_passes_for_the_present():
    network = Network(5, days=60, ageing=0.2)
    keys, x, y, time = network.events(network.referenced(ANCHORS, 10))
    wrong = time.copy()
    wrong[[2400, 2412, 6001]] = 4e9, 0, START + 300 * 24 * HOUR
    right, upset = (Fleet(FEATURES, pool=True).update(keys, x, y, each) for each in (time, wrong))
    assert upset.mean[-6:] == pytest.approx(right.mean[-6:], abs=0.7)
    assert (upset.upper - upset.mean)[-6:] == pytest.approx((right.upper - right.mean)[-6:], rel=0.25)


def test_a_frozen_key_keeps_the_curve_that_it_was_borrowing_until_it_thaws():
    network = Network(6, days=20, ageing=0.5)
    events = network.events(network.referenced(ANCHORS))
    fleet = Fleet(FEATURES, pool=True)
    fleet.update(*(column[:1200] for column in events))
    recorded = fleet.fleet_curve().mean @ [1, 50, 7]
    fleet.freeze("unit-9")
    fleet.update(*(column[1200:] for column in events))
    made = fleet.predict(["unit-9", "unit-10"], [[50, 7]] * 2)
    assert made.mean[0] == pytest.approx(recorded)
    assert made.mean[1] > recorded + 3
    assert (made.upper - made.mean)[0] < 1.5 * (made.upper - made.mean)[1]
    fleet.thaw("unit-9")
    assert fleet.predict("unit-9", [50, 7]).mean == made.mean[1]


def test_load_cells_with_three_points_each_teach_a_precise_fleet():
    random, fleet = np.random.default_rng(0), Fleet(pool=True)
    offsets, gains = random.normal([[2], [0.25]], [[0.05], [0.0002]], (2, 1200))
    keys, counts = np.arange(200).repeat(3), np.tile([0.0, 1000, 2000], 200)
    weights = offsets[keys] + gains[keys] * counts + random.normal(0, 0.02, 600)
    fleet.update(keys, counts, weights, START + 600 * np.arange(600), kind="calibration")
    for load in 100, 1900, 6000:
        answer, truth = fleet.predict("new", load), offsets[200:] + gains[200:] * load
        assert np.mean((answer.lower < truth) & (truth < answer.upper)) > 0.9
        assert answer.upper - answer.mean < 4 * truth.std() + 0.3


@pytest.mark.parametrize(
    "settings", [{"adaptive": False}, {"intercept": False}, {"degree": 2, "interactions": True}]
)
@pytest.mark.parametrize(("unit", "timed"), [(1e-12, True), (1e20, False)])
def test_any_model_and_any_units_will_do(settings, unit, timed):
    random = np.random.default_rng(0)
    x = np.column_stack([random.uniform(1, 9, (600, 2)), np.ones(600)])
    truth = 2 * x[:, 0] - x[:, 1] + ("degree" in settings) * x[:, 0] ** 2
    fleet = Fleet(3, pool=True, **settings)
    fleet.update(
        np.arange(600) % 5, unit * x, unit * random.normal(truth, 0.01), np.arange(600) if timed else None
    )
    assert fleet.predict("new", unit * x).mean / unit == pytest.approx(truth, abs=0.02)


def test_references_that_never_vary_give_a_curve_all_the_same():
    fleet = Fleet(pool=True)
    fleet.update(np.arange(90) % 3, np.full(90, 5.0), np.full(90, 7.0))
    assert fleet.predict("new", 5.0).mean == pytest.approx(7)


def test_a_borrowers_records_do_not_depend_on_where_its_batches_end():
    def ids(cuts):
        random, fleet = np.random.default_rng(0), Fleet(pool=True)
        x = random.uniform(0, 100, 600)
        fleet.update(
            [f"anchor-{n % 6}" for n in range(600)], x, random.normal(2 * x), 1.7e9 + 600 * np.arange(600)
        )
        x = random.uniform(0, 100, 12)
        y, time = np.r_[np.nan, random.normal(2 * x[1:])], 1.7e9 + 600 * np.arange(600, 612)
        made = [fleet.update("new", x[a:b], y[a:b], time[a:b]) for a, b in pairwise([0, *cuts, 12])]
        return np.concatenate([each.calibration for each in made]).tolist()

    whole = ids([])
    assert whole[0] == 1
    assert [ids([cut]) for cut in range(1, 12)] == [whole] * 11
