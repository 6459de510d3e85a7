"""Student-t quantiles at the price of a table look-up."""

import math
from functools import cache

import numpy as np
from scipy.special import stdtrit

from streamer.model.compiled import Cells, at, helper
from streamer.model.results import Floats

# Whole degrees of freedom below this are listed. From here on the quantile is a cubic in 1 / dof,
# to about ten digits.
_LISTED = 256
TABLE_SIZE = 1 + _LISTED + 4


@cache
def quantile_table(level: float) -> Floats:
    """What `quantile` needs for central intervals that hold `level`."""
    tail = (1 - level) / 2
    nodes = np.array([1e-12, 0.25, 0.75, 1])
    cubic = np.polynomial.polynomial.polyfit(nodes, -stdtrit(_LISTED / nodes, tail), 3)
    return np.concatenate([[math.nan], -stdtrit(np.arange(1.0, _LISTED + 1), tail), cubic])


@helper
def quantile(table: Cells, dof: float) -> float:
    """An interval's half-width in scales, interpolated between whole dof; NaN below one."""
    if dof >= _LISTED:
        cubic, ratio = at(table, _LISTED + 1), _LISTED / dof
        return float(cubic[0] + ratio * (cubic[1] + ratio * (cubic[2] + ratio * cubic[3])))
    whole = int(dof) if dof > 0 else 0
    return float(table[whole] + (dof - whole) * (table[whole + 1] - table[whole]))
