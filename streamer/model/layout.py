"""Where things lie in a key's row of state, and the settings as the kernels read them.

A row is: the figures named below, three for each feature (centre, low, high), then the model's own.
Rows are checkpointed as they are, so any change here needs a new STATE_VERSION.
"""

from typing import Any

import numpy as np

from streamer.model.spec import ModelSpec

STATE_VERSION = 1

(
    COUNT,  # references learned
    READING_CLOCK,  # a clock takes two cells: see clock.py
    _,
    REFERENCE_CLOCK,
    _,
    READING_INTERVAL,
    LAST_STATUS,
    LAST_VARIANCE,
    LAST_MODEL_VARIANCE,
    LAST_HALF_WIDTH,
    UNSHOWN_VERDICT,  # on a pooled observation, kept for the next reading
    RECENT_SQUARED_ERROR,
    RECENT_COVERAGE,
    RECENT_WEIGHT,
    LAST_CHANGE_TIME,
    TARGET_CENTRE,
    CENTRES,
) = range(17)

# What a kernel writes for each event. The last two give the Student-t that the others summarise.
MEAN, VARIANCE, MODEL_VARIANCE, LOWER, UPPER, REFERENCE_AGE, SQUARED_SCALE, DOF = range(8)
FIGURES = 8

SHAPE = np.dtype(
    [
        (name, np.int64)
        for name in ("features", "terms", "intercept", "degree", "interactions", "lows", "highs", "own")
    ]
    + [(name, np.float64) for name in ("noise_variance", "tolerance", "level", "half_life")]
)
Shape = Any
"""A record of type SHAPE. `lows`, `highs` and `own` are offsets into a row; an unset figure is NaN."""


def shape_of(spec: ModelSpec) -> np.recarray[Any, Any]:
    """An array of one Shape."""
    count = len(spec.features)
    basis = (count, len(spec.terms), spec.intercept, spec.degree, spec.interactions)
    offsets = (CENTRES + count, CENTRES + 2 * count, CENTRES + 3 * count)
    figures = (spec.noise_variance, spec.tolerance, spec.level, spec.half_life)
    return np.rec.array([(*basis, *offsets, *(np.nan if f is None else f for f in figures))], dtype=SHAPE)
