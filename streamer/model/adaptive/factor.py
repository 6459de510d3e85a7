"""A covariance as U D Uᵀ, with U unit upper triangular: a square root that needs no square roots.

The factor is packed column by column, with D in place of U's diagonal. Every change to it is a rank-one
update (Bierman, Factorization Methods for Discrete Sequential Estimation, 1977).
"""

from streamer.model.compiled import Cells, at, dot, helper, subroutine


@helper
def column(factor: Cells, state: int) -> Cells:
    """U's entries above the diagonal in that state's column, followed by its entry of D."""
    return at(factor, (state * (state + 1)) >> 1)


@helper
def project(factor: Cells, loadings: Cells, start: int, stop: int, projected: Cells) -> float:
    """Write those entries of f = Uᵀh, and return their share of hᵀPh = Σ D f²."""
    variance = 0.0
    for state in range(start, stop):
        entries = column(factor, state)
        share = loadings[state] + dot(entries, loadings, state)
        projected[state] = share
        variance += entries[state] * share * share
    return variance


@helper
def condition(factor: Cells, size: int, projected: Cells, noise: float, gain: Cells) -> float:
    """Bierman's update for an observation with that noise. Writes Ph into `gain`; returns hᵀPh + noise."""
    variance, precision = noise, 1 / noise
    for state in range(size):
        entries, share = column(factor, state), projected[state]
        spread, pull, before = entries[state] * share, share * precision, variance
        variance += spread * share
        precision = 1 / variance
        entries[state] *= before * precision
        for earlier in range(state):
            entry = entries[earlier]
            entries[earlier] = entry - gain[earlier] * pull
            gain[earlier] += entry * spread
        gain[state] = spread
    return variance


@helper
def add_variance(factor: Cells, last: int, direction: Cells, variance: float) -> None:
    """Add variance · aaᵀ, for a direction a that ends at state `last`, and use a up (Agee and Turner)."""
    for state in range(last, -1, -1):
        entries, share = column(factor, state), direction[state]
        total = entries[state] + variance * share * share
        if total > 0:
            ratio = variance / total
            pull, variance = ratio * share, ratio * entries[state]
            entries[state] = total
            for earlier in range(state):
                direction[earlier] -= share * entries[earlier]
                entries[earlier] += pull * direction[earlier]


@subroutine
def scale(factor: Cells, start: int, stop: int, ratio: float) -> None:
    """Multiply the covariance of the states from `start` on, and keep that of the others given them."""
    for state in range(start, stop):
        column(factor, state)[state] *= ratio


@helper
def variance_of(factor: Cells, size: int, state: int) -> float:
    variance: float = column(factor, state)[state]
    for later in range(state + 1, size):
        entries = column(factor, later)
        variance += entries[later] * entries[state] * entries[state]
    return variance
