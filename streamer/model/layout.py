"""A key's state as named fields, and the settings and working space that the kernel is given.

Each key is one contiguous row, described by a NumPy structured type. The kernel sees it as a `Key`: a tuple
of the addresses of its groups and arrays. It is therefore compiled once, whatever the number of terms.
Times are epoch milliseconds and durations are seconds, unless a comment says otherwise.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from streamer.model.adaptive.constants import Constants
from streamer.model.compiled import Cells, viewer
from streamer.model.results import WARMING_UP
from streamer.model.spec import ModelSpec
from streamer.model.student import TABLE_SIZE

# The adaptive model's states begin with three that return to zero. The weights follow, and then a bend for
# each feature.
FAST_OFFSET, SLOW_OFFSET, SLOW_GAIN, WEIGHTS = range(4)

# What the kernel writes for each event. The last two give the Student-t that the others summarise.
MEAN, VARIANCE, MODEL_VARIANCE, LOWER, UPPER, REFERENCE_AGE, CORRECTION, SQUARED_SCALE, DOF = range(9)
FIGURES = 9


def _group(**fresh: float) -> np.void:
    """A record with these fields and, for a new key, these values. An int makes an integer field."""
    kinds = [(name, "<i8" if isinstance(value, int) else "<f8") for name, value in fresh.items()]
    return np.array([tuple(fresh.values())], kinds)[0]  # type: ignore[no-any-return]


CLOCK = _group(
    time=math.nan,  # what the key believes
    claimed=math.nan,  # what the last event said
    before_jump=math.nan,  # the time before the last jump of years, to which the clock may come back
    behind=0,  # how many events in a row have advanced from a time before the clock's
)
LAST_READING = _group(
    status=WARMING_UP,
    unshown_verdict=0,  # on a joined reference, kept for the next reading
    mean=math.nan,
    half_width=math.nan,
    variance=math.nan,
    model_variance=math.nan,
    correction=math.nan,
    interval=math.nan,  # the usual milliseconds between readings
    rest=0,  # what references have said of the main feature's run of equal values: see stuck.py
    moves=0,  # how many readings have differed from the one before
)
HISTORY = _group(
    count=0,  # references seen
    learned=0,  # references that the present curve has learned
    last_reference=math.nan,
    last_value=math.nan,  # of a reference or a check
    last_check_time=math.nan,
    reading_before_reference=math.nan,  # the readings' clock just before the last reference
    last_change_time=math.nan,
    recent_squared_error=0.0,
    recent_coverage=0.0,
    recent_weight=0.0,
    target_centre=0.0,  # y is learned about this value, as x is about `centres`
    has_curve=0,
    adopted=0,  # the curve came from a prior, a file or a record, and not from this key's references alone
    borrowed=0,
    frozen=0,
)
AUDIT = _group(id=0, time=math.nan, reason=0, learned=0)  # of the latest calibration record
FIT = _group(rank=0.0, observations=0.0, first_variance=0.0)  # of the textbook model
SCALES = _group(
    noise=0.0,  # σ²: the variance of a reference about the lasting curve, and the unit of the covariance
    step_noise=0.0,  # σ² as the errors of predictions one step ahead show it
    burst_noise=0.0,  # the same, over the last few references
    noise_floor=0.0,  # the part of σ² that is known: `noise_variance`, or the least `target_std` squared
    dof=0.0,
    growth=0.0,  # of the noise's standard deviation with the level of y
    correlation=0.0,  # of successive residuals
    fast_lifetime=0.0,
    last_residual=0.0,  # in standard deviations
    cadence=0.0,  # the usual time between references; zero until there has been a gap
    recent_error=0.0,  # the mean of the last few standardised errors
    error_trace=0.0,  # the mean of that, over some dozens
    drift_gain=0.0,  # the share of an error that the learned drift would have the offset follow
    trend=0.0,  # the mean movement of the curve at each reference
    tail=0.0,  # how often and how far residuals have gone beyond a Gaussian's
    leverage=0.0,  # the usual variance that the slopes give a prediction
    target_mean=0.0,
    target_variance=0.0,
    target_step=0.0,  # the mean squared step of y from one reference to the next
    last_target=0.0,
    oversampling=1.0,  # how many references count as one, because y hardly moves between them
    leftover=0.0,  # what that left unlearned of the last error
    main=0,  # the feature that explains most of y
    unlearned=0.0,  # the time from the filter's state to the references' clock
    pending_walk=0.0,  # the variance of the offset's walk that has yet to be added to the factor
    walked=0,  # the slopes have been given variance since the curve began
    pause_drift=0.0,  # the variance a second, in the units of y, that the ends of pauses have shown
    last_pause_drift=0.0,  # as the last of them alone did
    aged=0.0,  # by how much time has multiplied the variance of a curve that has learned no reference
    log_evidence=0.0,
)
DISPUTE = _group(
    held=0,  # references that have been put in the window, which is a ring
    suspects=0,  # how many of the latest of them a challenger would be fitted to
    founding=1,  # the curve rests on the window alone, and can be fitted again without some of it
    contradictions=0.0,
    exposure=0.0,  # the gap before the first suspect, in which the sensor may have changed
    paused=0,  # that gap was a pause
    resting_y=math.nan,  # the last reference before the main feature came to rest
    still_y=math.nan,  # y when the sensor last moved, or at its last leap since
    leaps=0.0,  # of y, since the sensor last moved
    first_residual=0.0,  # of the first contradiction
    mismatch=0.0,  # the squared residual of recent contradictions
    sensor_blamed=0,  # the contradictions began with a leap of the curve, and not of y
    deadlocked=0,  # neither the curve nor a challenger explains the references
    failed_checks=0,  # in a row, by references that are only scored
    visiting=0,  # the last reference was a calibration point
)


class Key(NamedTuple):
    """One key's state. An array's annotation names its length, and then its value for a new key."""

    last: Annotated[Any, LAST_READING]
    reading_clock: Annotated[Any, CLOCK]
    reference_clock: Annotated[Any, CLOCK]
    last_x: Annotated[Cells, "features", math.nan]
    run: Annotated[Cells, "watched", 0.0]
    """How many readings in a row each feature has repeated its value."""
    longest_run: Annotated[Cells, "watched", 0.0]

    history: Annotated[Any, HISTORY]
    audit: Annotated[Any, AUDIT]
    centres: Annotated[Cells, "features", 0.0]
    lows: Annotated[Cells, "features", math.inf]
    highs: Annotated[Cells, "features", -math.inf]

    fit: Annotated[Any, FIT]
    information: Annotated[Cells, "information", 0.0]
    """The textbook model's factor: see cholesky.py."""

    scales: Annotated[Any, SCALES]
    dispute: Annotated[Any, DISPUTE]
    term_mean: Annotated[Cells, "moments", 0.0]
    term_variance: Annotated[Cells, "moments", 0.0]
    mean: Annotated[Cells, "states", 0.0]
    factor: Annotated[Cells, "factor", 0.0]
    """Of the states' covariance, in units of σ²: see adaptive/factor.py."""
    term_covariance: Annotated[Cells, "moments", 0.0]
    """With y."""
    shrinkage: Annotated[Cells, "moments", 0.0]
    """The precision of the prior that each weight has been given so far."""
    still_x: Annotated[Cells, "watched", math.nan]
    """The features when the sensor last moved."""
    window_x: Annotated[Cells, "window_x", 0.0]
    window_y: Annotated[Cells, "window", 0.0]
    window_variance: Annotated[Cells, "window", 0.0]
    window_learned: Annotated[Cells, "window", 0.0]


# A reading without y changes only these.
READINGS_PART = Key._fields[: Key._fields.index("history")]


_SIZES = ("features", "terms", "intercept", "degree", "interactions", "states", "window", "width")
_SETTINGS = ("noise_variance", "tolerance", "half_life", "drift_rate")
MODEL = _group(
    **dict.fromkeys((*_SIZES, "has_prior"), 0), **dict.fromkeys((*_SETTINGS, *Constants._fields), 0.0)
)
Model = Any
"""A record of that type. A setting that is not set is NaN."""


class Work(NamedTuple):
    """The settings, and the space that one thread works in."""

    model: Annotated[Any, MODEL]
    quantiles: Annotated[Cells, "quantiles", 0.0]
    fresh: Annotated[Cells, "row", 0.0]
    """The row of a new key."""
    x: Annotated[Cells, "features", 0.0]
    """The event's features, or their mean over a period."""
    bounded_x: Annotated[Cells, "features", 0.0]
    basis: Annotated[Cells, "vector", 0.0]
    """φ(x), about the key's centres."""
    levelled: Annotated[Cells, "vector", 0.0]
    """φ at the nearest x that is not far outside the learned ranges."""
    spare: Annotated[Cells, "two_vectors", 0.0]
    standard: Annotated[Cells, "vector", 0.0]
    loadings: Annotated[Cells, "states", 0.0]
    decayed: Annotated[Cells, "states", 0.0]
    projected: Annotated[Cells, "states", 0.0]
    gain: Annotated[Cells, "states", 0.0]
    regression: Annotated[Cells, "regression", 0.0]
    solved: Annotated[Cells, "solved", 0.0]
    kept: Annotated[Cells, "window", 0.0]


open_key = viewer(Key)
open_work = viewer(Work)


@register_jitable
def packed_size(size: int) -> int:
    """The cells in a triangle."""
    return size * (size + 1) // 2


class Shapes:
    """The structured types of one spec, with a new key's row and the settings' record."""

    def __init__(self, spec: ModelSpec, constants: Constants) -> None:
        features, terms, adaptive = len(spec.features), len(spec.terms), int(spec.adaptive)
        states, window = adaptive * (WEIGHTS + terms + features), adaptive * (terms + int(constants.few))
        self._lengths = {
            "features": features,
            "watched": adaptive * features,
            "information": 0 if adaptive else packed_size(terms + 1),
            "moments": adaptive * terms,
            "states": states,
            "factor": packed_size(states),
            "window": window,
            "window_x": window * features,
            "solved": window * (terms + 1),
            "quantiles": TABLE_SIZE,
            "vector": terms + 2,
            "two_vectors": 2 * (terms + 2),
            "regression": packed_size(terms + 2),
        }
        self.fresh = self._blank(Key, absent=("fit",) if adaptive else ("scales", "dispute"))
        self._lengths["row"] = self.fresh.itemsize // 8
        self.work = self._blank(Work)
        drift_rate = math.nan if spec.drift is None else spec.drift.std**2 / spec.drift.per
        self.work["model"] = (
            *(features, terms, spec.intercept, spec.degree, spec.interactions, states, window),
            *(self._lengths["row"], spec.prior_precision is not None),
            *(getattr(spec, name) or math.nan for name in _SETTINGS[:-1]),
            *(drift_rate, *constants),
        )
        self.model = self.work["model"].view(np.recarray)[0]
        self.offsets = np.zeros((2, len(Key._fields)), np.int64)
        """In cells: of each member of a `Key`, and of a `Work`."""
        for offsets, members, row in zip(
            self.offsets, (Key._fields, Work._fields), (self.fresh, self.work), strict=True
        ):
            places: Any = row.dtype.fields
            for member, name in enumerate(members):
                offsets[member] = places[name][1] // 8 if name in places else 0

    def _blank(self, members: type, absent: tuple[str, ...] = ()) -> np.ndarray[Any, Any]:
        """An array of one row, with a field for each member that takes any room."""
        values: dict[str, Any] = {}
        for name, annotation in members.__annotations__.items():
            shape, *value = annotation.__metadata__
            if value and self._lengths[shape]:
                values[name] = np.full(self._lengths[shape], value[0], "<f8")
            elif not value and name not in absent:
                values[name] = shape
        fields = [(name, value.dtype, value.shape) for name, value in values.items()]
        return np.array([tuple(values.values())], fields)
