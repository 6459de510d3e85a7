"""A Gaussian prior, as the observations that would have the same effect."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_ROUNDING = 1e-12


def precision_root(precision: ArrayLike) -> NDArray[np.float64]:
    """Return A with AᵀA = precision, a row for each direction that the prior constrains."""
    matrix = np.asarray(precision, dtype=np.float64)
    # Weights in raw units differ by many orders of magnitude, so judge the matrix at unit diagonal.
    scale = np.sqrt(np.abs(matrix.diagonal()))
    scale[scale == 0] = 1
    balanced = matrix / np.outer(scale, scale)
    if not np.allclose(balanced, balanced.T, rtol=0, atol=1e-8):
        raise ValueError("prior_precision must be symmetric")
    values, vectors = np.linalg.eigh(balanced)
    if values[0] < -_ROUNDING:
        raise ValueError("prior_precision must be positive, or zero where the prior is flat")
    kept = values > _ROUNDING
    return np.asarray((vectors[:, kept] * np.sqrt(values[kept])).T * scale)


def prior_factor(root: NDArray[np.float64], mean: ArrayLike) -> NDArray[np.float64]:
    """The square factor (see cholesky.py) of a prior, with a row of zeros for each term left open."""
    terms = root.shape[1]
    left, factor = np.column_stack([root, root @ np.asarray(mean)]), np.zeros((terms + 1, terms + 1))
    for term in range(terms):
        if np.linalg.norm(left[:, term]) > 1e-10 * np.linalg.norm(root[:, term]):
            reduced = np.linalg.qr(left[:, term:]).R
            factor[term, term:] = reduced[0] * np.sign(reduced[0, 0])
            left = np.pad(reduced[1:], ((0, 0), (term, 0)))
    return factor
