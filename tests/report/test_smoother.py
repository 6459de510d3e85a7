"""The smoother against the same model written as a Gaussian process, and solved in one batch."""

import numpy as np
import pytest

from streamer.model.adaptive.constants import Constants
from streamer.model.bank import Bank
from streamer.model.events import Events
from streamer.model.smoother import Smoother
from streamer.model.smoother.groups import Groups
from streamer.model.smoother.recursions import Moments, System, smoothed
from streamer.model.spec import ModelSpec
from tests.report.fleets import blanked, day_of, network


def posterior(kernel, y, noise, averaging):
    """The mean and variance of some weighted sums of a process, given its values where y is known."""
    known = ~np.isnan(y)
    cross = averaging @ kernel[:, known]
    solved = np.linalg.solve(kernel[np.ix_(known, known)] + np.diag(noise[known]), cross.T).T
    return solved @ y[known], np.diag(averaging @ kernel @ averaging.T - solved @ cross.T)


def groups_of(count, size):
    starts = np.arange(0, count, size)
    groups = Groups(count, np.arange(count), starts, np.diff(starts, append=count).astype(float))
    averaging = (np.arange(count) // size == np.arange(len(starts))[:, None]) / groups.sizes[:, None]
    return groups, averaging


@pytest.mark.parametrize("size", [1, 7])
def test_the_recursions_give_the_gaussian_process_posterior_of_readings_and_of_their_means(size):
    random = np.random.default_rng(0)
    count, lifetimes = 150, np.array([np.inf, np.inf, 2.0, 30.0])
    prior, walk = np.array([50.0, 9.0, 1.0, 0.5]), np.array([0.02, 0.001, 0, 0])
    time = np.cumsum(np.r_[0, random.exponential(1, count - 1)])
    loadings, noise = random.normal(1, 1, (count, 4)), random.uniform(0.1, 1, count)
    y = np.where(random.random(count) < 0.4, random.normal(0, 3, count), np.nan)
    gaps = np.diff(time, prepend=0)[:, None]
    decay = np.exp(-gaps / lifetimes)
    groups, averaging = groups_of(count, size)
    system = System(
        *(np.r_[0, np.full(count - 1, -1)], np.zeros((1, 4)), np.diag(prior)[None]),
        *(decay, prior * (1 - decay**2) + walk * gaps, loadings, noise, y, groups.weights, groups.closes),
    )
    estimates = smoothed(system, Moments.zero(4), Moments.zero(4))

    apart, shared = abs(time[:, None] - time)[..., None], np.minimum.outer(time, time)[..., None]
    kernel = np.einsum(
        "ik,jk,ijk->ij", loadings, loadings, prior * np.exp(-apart / lifetimes) + walk * shared
    )
    mean, variance = posterior(kernel, y, noise, averaging)
    np.testing.assert_allclose(estimates.mean[:-1], mean, atol=1e-8)
    np.testing.assert_allclose(estimates.variance[:-1], variance, atol=1e-8)

    known = ~np.isnan(y)
    inverse = np.linalg.inv(kernel[np.ix_(known, known)] + np.diag(noise[known]))
    np.testing.assert_allclose(
        estimates.error[known], inverse @ y[known] / np.sqrt(np.diag(inverse)), atol=1e-8
    )


@pytest.mark.parametrize("size", [1, 24])
def test_a_keys_smoothed_values_are_those_of_the_gaussian_process_that_its_scales_describe(size):
    """The kernel is written from the equations of docs/model.md. With `drift` given, the walk is even."""
    table = network(keys=1, days=20)
    table = blanked(table, (day_of(table) < 2) | ((day_of(table) > 8) & (day_of(table) < 15)))
    time, x = table["time"].astype(float), np.column_stack([table["raw"], table["temp"]])
    bank = Bank(ModelSpec(features=("raw", "temp"), drift=(0.5, 86_400)))
    events = Events.of(bank.slots_of(["a"] * len(table)), 1000 * time, x, table["y"].copy())
    groups, averaging = groups_of(len(table), size)
    smoother = Smoother(bank.posteriors)
    stretch = smoother.lives.review(events, events.step(bank), groups)
    ((_, _, predictions),) = smoother.smooth([stretch])

    (key,), constants = smoother.lives.rows(stretch), Constants()
    scales, noise = key["scales"], key["scales"]["noise"]
    deviation = x - key["centres"] - key["term_mean"][1:]
    standard = deviation / np.sqrt(key["term_variance"][1:])
    height = (
        deviation @ key["mean"][4:6] + key["mean"][3:6] @ [1, *key["term_mean"][1:]] - scales["target_mean"]
    )
    height /= np.sqrt(scales["target_variance"])
    amplitude, correlation = 1 + scales["growth"] * np.maximum(height, -1), scales["correlation"]
    white, slow = constants.white_share * (1 - correlation), constants.slow_share * correlation
    bends = (
        correlation
        * np.sqrt(constants.bend_share / 2)
        * (constants.few * standard**2 / (constants.few + standard**2) - 1)
    )
    apart, shared = abs(time[:, None] - time), np.minimum.outer(time, time) - time[0]
    kernel = noise * (
        1e6
        + (deviation / key["shrinkage"][1:]) @ deviation.T
        + bends @ bends.T
        + slow * (1 + np.outer(height, height) / 4) * np.exp(-apart / constants.slow_lifetime)
    )
    kernel += 0.5**2 / 86_400 * shared * (1 + constants.slope_walk / 2 * standard @ standard.T)
    centre, lifetime = np.nanmean(table["y"]), scales["fast_lifetime"]
    fast = noise * (1 - white - slow) * np.outer(amplitude, amplitude) * np.exp(-apart / lifetime)
    white = noise * white * amplitude**2
    known = np.isfinite(table["y"])
    nearness = np.exp(-2 * apart[:, known].min(axis=1) / lifetime)
    noise_of_references = white + (scales["oversampling"] - 1) * noise * amplitude**2
    near = posterior(kernel + fast, table["y"] - centre, noise_of_references, averaging * nearness)
    far = posterior(
        kernel, table["y"] - centre, noise_of_references + np.diag(fast), averaging * (1 - nearness)
    )

    assert (stretch.verdicts.believed == known).all()
    np.testing.assert_allclose(predictions.mean, centre + near[0] + far[0], atol=1e-3)
    if size == 1:
        step = scales["step_noise"] / noise
        variance = (np.sqrt(step * near[1]) + np.sqrt(far[1])) ** 2
        variance += nearness * step * white + (1 - nearness) * (white + np.diag(fast))
        np.testing.assert_allclose(predictions.variance, variance * 50 / 48, rtol=1e-3)  # Of a Student-t.
