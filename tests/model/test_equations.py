"""The kernel against docs/model.md: its equations in plain NumPy, and data drawn from them."""

import re
from math import exp, sqrt

import numpy as np
import pytest
from scipy.signal import lfilter

from streamer.model.adaptive.constants import Constants
from streamer.model.posteriors import Posteriors
from streamer.model.spec import ModelSpec
from tests.model.sensors import DAY, HOUR, START, Sensors, steady
from tests.support import ROOT

C = Constants()
FEATURES = 3
WEIGHTS = slice(3, 4 + FEATURES)


def covariance_of(row):
    size = len(row["mean"])
    factor = np.zeros((size, size))
    factor.T[np.tril_indices(size)] = row["factor"]
    unit = np.triu(factor, 1) + np.eye(size)
    return unit * factor.diagonal() @ unit.T


class PlainFilter:
    """Equations (1) to (4) with a full covariance. The learned scales are the kernel's own at each step."""

    def __init__(self, row):
        self.mean, self.covariance = row["mean"].copy(), covariance_of(row)
        self.pending = row["scales"]["pending_walk"]

    def step(self, row, gap, x, y):
        scales, y = row["scales"], y - row["history"]["target_centre"]
        rho, cadence, counted = max(scales["correlation"], 0), scales["cadence"], scales["oversampling"]
        basis, variances = np.r_[1, x - row["centres"]], row["term_variance"][1:]
        squares = (basis - row["term_mean"])[1:] ** 2 / variances
        height = (basis @ self.mean[WEIGHTS] - scales["target_mean"]) / sqrt(scales["target_variance"])
        loudness = max(1 + scales["growth"] * max(height, -1), 0.5)
        bends = rho * sqrt(C.bend_share / FEATURES) * (C.few * squares / (C.few + squares) - 1)
        loadings = np.r_[loudness, 1, height / 2, basis, bends]

        white, slow = C.white_share * (1 - rho), C.slow_share * rho
        kept = np.ones(len(loadings))
        kept[:3] = exp(-max(gap, cadence) / scales["fast_lifetime"]), *[exp(-gap / C.slow_lifetime)] * 2
        chance = sqrt(C.drift_learning / C.few) * (1 + C.evidence * rho + C.few * scales["tail"])
        shown = max(scales["drift_gain"] - chance, 0) ** 2 / (cadence * counted)
        assumed = C.walk_rate * (rho * gap + (1 - rho) * max(gap - cadence, 0))
        self.pending += (assumed + shown * gap) / sqrt(1 + rho * gap / C.season)
        added = np.zeros(self.covariance.shape)
        added[:3, :3] = np.diag([1 - white - slow, slow, slow] * (1 - kept[:3] ** 2))
        if self.pending * C.evidence * C.memory > 1:
            pivoted = np.eye(FEATURES + 1)
            pivoted[0, 1:] = -row["term_mean"][1:]
            walks = self.pending * np.r_[1, C.slope_walk / FEATURES / variances]
            added[WEIGHTS, WEIGHTS], self.pending = pivoted * walks @ pivoted.T, 0
        self.mean, self.covariance = kept * self.mean, self.covariance * np.outer(kept, kept) + added

        predicted, gain = loadings @ self.mean, self.covariance @ loadings
        variance = loadings @ gain + loudness**2 * (white + counted - 1)
        self.mean = self.mean + gain * (y - predicted) / variance
        self.covariance = self.covariance - np.outer(gain, gain) / variance
        return predicted + kept[0] * scales["leftover"] + row["history"]["target_centre"]


@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_agrees_with_a_plain_kalman_filter(seed):
    """Between two renewals of the prior, and with no error large enough to be held back."""
    sensors, posteriors = steady(1, 400, correlation=0.7, seed=seed), Posteriors(ModelSpec(("a", "b", "c")))
    x, y = sensors.x[0], sensors.y[0] + 0.01 * np.arange(400)
    gaps = HOUR * sensors.random.choice([0.8, 1, 1.2, 6], 400, p=[0.3, 0.37, 0.3, 0.03])
    times = 1000 * (START + np.cumsum(gaps))
    posteriors.add(1)
    posteriors.step([0] * 270, times[:270], x[:270], y[:270])
    plain = PlainFilter(posteriors.read([0])[0])
    for event in range(270, 400):
        expected = plain.step(posteriors.read([0])[0], gaps[event], x[event], y[event])
        assert posteriors.step([0], times[[event]], x[[event]], y[[event]]).mean == pytest.approx(
            expected, rel=1e-9
        )
    [row] = posteriors.read([0])
    np.testing.assert_allclose(row["mean"], plain.mean, rtol=1e-7, atol=1e-10)
    np.testing.assert_allclose(covariance_of(row), plain.covariance, rtol=1e-7, atol=1e-12)


def drawn_from_the_model(rho, sensors=150, count=1200):
    random = np.random.default_rng(0)
    z = random.normal(size=(sensors, count, FEATURES))

    def passing(kept):
        return lfilter([sqrt(1 - kept**2)], [1, -kept], random.normal(size=(sensors, count + 300)))[:, 300:]

    white, slow, slow_kept = C.white_share * (1 - rho), C.slow_share * rho, exp(-HOUR / C.slow_lifetime)
    walks = random.normal(0, sqrt(rho * C.walk_rate * HOUR), (sensors, count, FEATURES + 1)).cumsum(axis=1)
    slopes = [3, -2, 1] + sqrt(C.slope_walk / FEATURES) * walks[..., 1:]
    bends = random.normal(0, rho * sqrt(C.bend_share / FEATURES), (sensors, 1, FEATURES))
    curve = (slopes * z).sum(axis=2)
    y = 20 + walks[..., 0] + curve + (bends * (C.few * z**2 / (C.few + z**2) - 1)).sum(axis=2)
    y += sqrt(slow) * (passing(slow_kept) + passing(slow_kept) * curve / curve.std() / 2)
    y += sqrt(1 - white - slow) * passing(rho) + sqrt(white) * random.normal(size=y.shape)
    return Sensors(z, y, START + HOUR * np.arange(count), random)


@pytest.mark.parametrize("rho", [0, 0.5, 0.85])
@pytest.mark.parametrize("level", [0.5, 0.95])
def test_intervals_are_calibrated_on_data_drawn_from_the_model(level, rho):
    sensors = drawn_from_the_model(rho)
    predicted = sensors.run(np.arange(1200) < 800, level=level)
    assert sensors.coverage(predicted, 100, 800) == pytest.approx(level, abs=0.03 if level < 0.9 else 0.01)
    # Without references the interval also allows for ageing that these data do not have.
    assert level - 0.04 < sensors.coverage(predicted, 800, 824) < level + (1 - level) / 2
    assert sensors.coverage(predicted, 824) > level


@pytest.mark.parametrize("days", [30, 365])
def test_a_stated_drift_is_the_variance_that_time_adds(days):
    sensors = steady(1, 500)
    sensors.run(drift={"std": 3, "per": 30 * DAY})
    middle, end = sensors.x[0].mean(axis=0), sensors.time[-1]
    near, far = (
        sensors.fleet.predict(0, middle, end + 10 * DAY + ahead).squared_scale for ahead in (0, days * DAY)
    )
    assert far - near == pytest.approx(9 * days / 30, rel=0.01)


def test_the_manual_lists_every_constant_and_there_are_at_most_twenty():
    table = (ROOT / "docs/model.md").read_text().partition("### Constants")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE) == list(Constants._fields)
    assert len(Constants._fields) <= 20
