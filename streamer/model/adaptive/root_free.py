"""The Cholesky factor without its square roots (Gentleman's form), whose rows can be reweighted for free.

Packed as in cholesky.py, but each row is divided by its pivot, and the diagonal holds the pivot's square.
Given the later weights, row j puts weight j at `row[-1] - Σ row[k] weight[k]`, with precision `row[j]`.
"""

from streamer.model.cholesky import line
from streamer.model.compiled import Cells, helper, subroutine

# Stands in for a variance of zero.
NOTHING = 1e-290


@subroutine
def absorb(factor: Cells, size: int, observation: Cells, weight: float, kept: float) -> None:
    """Keep a share of the old information, and make one rank-one update. Uses up `observation`."""
    for column in range(size):
        upper, entry = line(factor, size, column), observation[column]
        old = kept * upper[column]
        total = old + weight * entry * entry
        if total < NOTHING:
            continue
        inverse = 1 / total
        share, gain = old * inverse, weight * entry * inverse
        upper[column] = total
        weight *= share
        for later in range(column + 1, size + 1):
            known, new = upper[later], observation[later]
            upper[later] = share * known + gain * new
            observation[later] = new - entry * known
    corner = line(factor, size, size)
    corner[size] = kept * corner[size] + weight * observation[size] * observation[size]


@helper
def soften(factor: Cells, size: int, column: int, prior_precision: float) -> float:
    """The variance of one weight given the later ones, in units of the noise's; zero if nothing is known."""
    precision = line(factor, size, column)[column] + prior_precision
    return 1 / precision if precision > NOTHING else 0.0


@helper
def fit(factor: Cells, size: int, column: int, weights: Cells) -> float:
    """The value that the data alone give one weight, given the later ones."""
    upper = line(factor, size, column)
    fitted: float = upper[size]
    for later in range(size - 1, column, -1):
        fitted -= upper[later] * weights[later]
    return fitted


@subroutine
def solve(factor: Cells, size: int, softness: Cells, weights: Cells) -> None:
    """Replace the prior's mean in `weights` by the posterior's."""
    for column in range(size - 1, -1, -1):
        share = line(factor, size, column)[column] * softness[column]
        weights[column] += share * (fit(factor, size, column, weights) - weights[column])


@subroutine
def leverage(factor: Cells, size: int, softness: Cells, basis: Cells, spare: Cells) -> tuple[float, bool]:
    """The curve's variance at `basis` in units of the noise's, and whether an unknown weight bears on it."""
    total, unknown = 0.0, False
    for column in range(size):
        unexplained = basis[column]
        for earlier in range(column):
            unexplained -= spare[earlier] * line(factor, size, earlier)[column]
        spare[column] = unexplained * (softness[column] * line(factor, size, column)[column])
        total += unexplained * softness[column] * unexplained
        unknown |= softness[column] == 0 and unexplained != 0
    return total, unknown


@helper
def dot(left: Cells, right: Cells, size: int) -> float:
    total = 0.0
    for index in range(size):
        total += left[index] * right[index]
    return total


@helper
def copy(source: Cells, target: Cells, size: int) -> None:
    for index in range(size):
        target[index] = source[index]


@helper
def clear(cells: Cells, size: int) -> None:
    for index in range(size):
        cells[index] = 0.0
