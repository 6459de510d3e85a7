"""Where things lie in a key's row of state, and the settings as the kernel reads them.

A row is: the figures named below, three for each feature (centre, low, high), then the model's own.
Rows are checkpointed as they are, so any change of place or meaning needs a new spec.STATE_VERSION.
"""

from typing import Any

import numpy as np

from streamer.model.spec import ModelSpec

(
    COUNT,  # references seen
    READING_CLOCK,  # a clock takes two cells: see clock.py
    _,
    REFERENCE_CLOCK,
    _,
    READING_INTERVAL,
    TIME_BEFORE_REFERENCE,  # the readings' clock just before the last reference
    LAST_CHANGE_TIME,
    LAST_VARIANCE,
    LAST_MODEL_VARIANCE,
    LAST_HALF_WIDTH,
    LAST_STATUS,
    UNSHOWN_VERDICT,  # on a pooled observation, kept for the next reading
    RECENT_SQUARED_ERROR,
    RECENT_COVERAGE,
    RECENT_WEIGHT,
    TARGET_CENTRE,
    CENTRES,
) = range(18)

# The textbook model's own cells.
RANK, FACTOR = range(2)

# The adaptive model's own cells, which the arrays of `_adaptive_arrays` follow.
(
    LOG_EVIDENCE,  # kept only under a prior
    CADENCE,  # the usual seconds between references; zero until there has been a gap
    UNLEARNED,  # seconds from the last reference that was learned to the last one seen
    NOISE,  # variance about the lasting curve
    PRIOR_DOF,  # the noise's degrees of freedom, less AGE
    INFLATION,  # the curve's variance, over what independent references of a steady sensor would leave
    LAST_TARGET,
    RESOLUTION,  # the least step seen in y; negative until some y has been repeated exactly
    SOUND_NOISE,  # the noise before the last change that found the sensor sound; zero until then
    # A change clears the rest.
    AGE,  # references learned
    WEIGHT,  # of all references in the long memory
    SPAN,  # seconds that the long memory covers
    LAG_COVARIANCE,  # of successive residuals
    CORRELATION,
    STEP_NOISE,  # variance of the corrected prediction, one step after a reference
    BURST_NOISE,  # the same, of the last few references only
    GROWTH,  # of the noise's standard deviation with the level of the prediction
    RECENT_RESIDUAL,
    DEPARTURE,  # mean square of the short memory's curve less the long one's, lately
    WANDER,  # the same over the long memory, less what chance gives
    TREND,  # the long memory's mean residual
    ALARM,  # the change detector's sum
    CALM_NOISE,  # this and the next are held while the alarm is raised
    CALM_CORRELATION,
    MISMATCH,  # the squared residual that has been raising it
    TRIAL_COUNT,  # references in the trial of a failed sensor
    SCALARS,
) = range(27)

# The adaptive model's warm-up lasts for this many references more than there are terms.
WARM_UP = 8

# What the kernel writes for each event. The last two give the Student-t that the others summarise.
MEAN, VARIANCE, MODEL_VARIANCE, LOWER, UPPER, REFERENCE_AGE, SQUARED_SCALE, DOF = range(8)
FIGURES = 8

Shape = Any
"""The record that `shape_of` makes."""


def factor_size(terms: int) -> int:
    """The cells in a packed factor."""
    return (terms + 1) * (terms + 2) // 2


def _adaptive_arrays(terms: int) -> dict[str, int]:
    """The size of each array, in order. A vector over the terms that has one cell more ends with y."""
    return {
        "weights": terms,  # the lasting curve
        "softness": terms,  # of the long memory: see root_free.soften
        "spread": terms + 1,  # sums of squares about the mean
        "covariation": terms,  # sums of products with y
        "long_memory": factor_size(terms),
        # Warm-up needs none of the rest, and keeps its references here instead.
        "previous": terms + 1,  # the last reference
        "movement": terms - 1,  # mean square of the change between references, from the second term on
        "gains": terms + 1,  # the correction's weights
        "short_memory": factor_size(terms),
        "correction": factor_size(terms + 1),
        "trial": factor_size(terms),
    }


def shape_of(spec: ModelSpec) -> np.recarray[Any, Any]:
    """An array of one record: the settings (NaN where unset), and the offset in a row of each array."""
    features, terms, has_prior = len(spec.features), len(spec.terms), spec.prior_precision is not None
    whole = {
        "features": features,
        "terms": terms,
        "intercept": spec.intercept,
        "degree": spec.degree,
        "interactions": spec.interactions,
        "has_prior": has_prior,
        # The adaptive model keeps a user's prior in the user's own coordinates.
        "centred": spec.intercept and not (spec.adaptive and has_prior),
        "lows": CENTRES + features,
        "highs": CENTRES + 2 * features,
        "own": CENTRES + 3 * features,
    }
    end = whole["own"] + SCALARS
    for name, size in _adaptive_arrays(terms).items():
        whole[name], end = end, end + size
    end = max(end, whole["previous"] + (terms + WARM_UP) * (terms + 1))
    whole["width"] = end if spec.adaptive else whole["own"] + FACTOR + factor_size(terms)
    real = {name: getattr(spec, name) or np.nan for name in ("noise_variance", "tolerance", "half_life")}
    fields = [(name, np.int64) for name in whole] + [(name, np.float64) for name in real]
    return np.rec.array([(*whole.values(), *real.values())], dtype=fields)
