"""The fixed-interval smoother of a linear Gaussian system whose states each decay or walk on their own.

    state(t) = decay(t) · state(t - 1) + N(0, added(t))        y(t) = loadings(t) · state(t) + N(0, noise(t))

A Kalman filter goes forward, and the score r and information N of the later references come back (Durbin
and Koopman, Time Series Analysis by State Space Methods, 2nd edition, equations 4.44 and 4.69). Neither
pass inverts a matrix, so an event costs the square of the number of states.

What is estimated is a weighted sum of loadings · state over each group of events. The filter carries that sum
as one more state, so its variance includes every correlation within the group.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.model.compiled import Cells, at, clear, copy, dot, helper, kernel
from streamer.model.results import Floats, Integers


class System(NamedTuple):
    """Events in order of key and time, a row each."""

    prior: Integers
    """For the first event of a key, its row in `prior_mean` and `prior_covariance`; else -1."""
    prior_mean: Floats
    prior_covariance: Floats
    decay: Floats
    added: Floats
    loadings: Floats
    noise: Floats
    y: Floats
    """NaN where there is nothing to learn."""
    weight: Floats
    """In the sum over the event's group."""
    closes: NDArray[np.bool_]
    """Whether the event is the last of its group."""


class Moments(NamedTuple):
    """Going forward, the states' mean and covariance. Coming back, r and N."""

    vector: Floats
    matrix: Floats

    @classmethod
    def zero(cls, states: int) -> "Moments":
        return cls(np.zeros(states), np.zeros((states, states)))


class Estimates(NamedTuple):
    """The filter fills these in, and the backward pass brings the later references to bear on them."""

    mean: Floats
    """Of each group's sum, as `variance` is."""
    variance: Floats
    cross: Floats
    """The covariance of each group's sum with the states, at its last event."""
    gain: Floats
    precision: Floats
    """One over the variance of each reference's prediction."""
    error: Floats
    """That prediction's error. After the backward pass: the error, in standard deviations, of the
    prediction from all the other references."""

    @classmethod
    def empty(cls, system: System) -> "Estimates":
        (events, states), groups = system.loadings.shape, int(system.closes.sum())
        of_groups = np.zeros(groups + 1), np.zeros(groups + 1), np.zeros((groups + 1, states))
        return cls(*of_groups, np.empty((events, states)), np.zeros(events), np.zeros(events))


@helper
def _add(target: Cells, factor: float, source: Cells, size: int) -> None:
    for index in range(size):
        target[index] += factor * source[index]


@helper
def _multiply(matrix: Cells, vector: Cells, product: Cells, size: int) -> None:
    """By a symmetric matrix, row by row, which the processor can do several numbers at a time."""
    clear(product, size)
    for row in range(size):
        _add(product, vector[row], at(matrix, row * size), size)


@helper
def _decay(vector: Cells, matrix: Cells, decay: Cells, size: int) -> None:
    for state in range(size):
        if decay[state] != 1:
            vector[state] *= decay[state]
            for other in range(size):
                matrix[state * size + other] *= decay[state]
                matrix[other * size + state] *= decay[state]


@partial(kernel, nogil=True)
def filter_forward(system: System, moments: Moments, estimates: Estimates) -> None:
    """Take `moments` from before the first event to after the last."""
    size, group = len(moments.vector), 0
    mean, covariance = at(moments.vector, 0), at(moments.matrix, 0)
    for event in range(len(system.y)):
        prior = system.prior[event]
        if prior >= 0:
            copy(at(system.prior_mean, prior * size), mean, size)
            copy(at(system.prior_covariance, prior * size * size), covariance, size * size)
        decay, loadings = at(system.decay, event * size), at(system.loadings, event * size)
        cross, gain = at(estimates.cross, group * size), at(estimates.gain, event * size)
        _decay(mean, covariance, decay, size)
        for state in range(size):
            covariance[state * (size + 1)] += system.added[event, state]
            cross[state] *= decay[state]

        if system.weight[event] == 0 and math.isnan(system.y[event]):
            group += system.closes[event]
            continue
        _multiply(covariance, loadings, gain, size)
        expected, variance, weight = (
            dot(mean, loadings, size),
            dot(gain, loadings, size),
            system.weight[event],
        )
        estimates.mean[group] += weight * expected
        estimates.variance[group] += weight * (2 * dot(cross, loadings, size) + weight * variance)
        _add(cross, weight, gain, size)

        if not math.isnan(system.y[event]):
            error, precision = system.y[event] - expected, 1 / (max(variance, 0.0) + system.noise[event])
            estimates.error[event], estimates.precision[event] = error, precision
            shared = dot(cross, loadings, size)
            estimates.mean[group] += shared * precision * error
            estimates.variance[group] -= shared * precision * shared
            _add(cross, -shared * precision, gain, size)
            _add(mean, error * precision, gain, size)
            for row in range(size):
                for column in range(size):
                    covariance[row * size + column] -= gain[row] * gain[column] * precision
        group += system.closes[event]


@partial(kernel, nogil=True)
def _smooth_back(system: System, moments: Moments, estimates: Estimates, spare: Floats) -> None:
    """Take `moments` from after the last event to before the first."""
    size, group = len(moments.vector), len(estimates.mean) - 1
    score, information, product = at(moments.vector, 0), at(moments.matrix, 0), at(spare, 0)
    for event in range(len(system.y) - 1, -1, -1):
        if system.closes[event]:
            group -= 1
            cross = at(estimates.cross, group * size)
            _multiply(information, cross, product, size)
            estimates.mean[group] += dot(cross, score, size)
            estimates.variance[group] -= dot(cross, product, size)

        if not math.isnan(system.y[event]):
            loadings, gain = at(system.loadings, event * size), at(estimates.gain, event * size)
            precision = estimates.precision[event]
            _multiply(information, gain, product, size)
            residual = precision * (estimates.error[event] - dot(gain, score, size))
            weight = precision * (1 + precision * dot(gain, product, size))
            estimates.error[event] = residual / math.sqrt(weight)
            _add(score, residual, loadings, size)
            for state in range(size):
                product[state] = weight / 2 * loadings[state] - precision * product[state]
            for row in range(size):
                for column in range(size):
                    both = loadings[row] * product[column] + product[row] * loadings[column]
                    information[row * size + column] += both

        _decay(score, information, at(system.decay, event * size), size)
        if system.prior[event] >= 0:
            clear(score, size)
            clear(information, size * size)


def smoothed(system: System, start: Moments, later: Moments) -> Estimates:
    """Filter from `start` and smooth back from `later`. Both are changed, to what holds at the other end."""
    estimates = Estimates.empty(system)
    filter_forward(system, start, estimates)
    _smooth_back(system, later, estimates, np.empty_like(later.vector))
    return estimates
