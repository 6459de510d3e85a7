"""The model's constants. docs/model.md has the same table, and says how they were chosen."""

from typing import NamedTuple

HOUR = 3600.0
DAY = 24 * HOUR
YEAR = 365 * DAY


class Constants(NamedTuple):
    """Variances are shares of σ², the variance of a reference about the lasting curve. Times are seconds."""

    white_share: float = 0.08
    """The variance that no two references have in common, at a correlation of zero."""
    slow_share: float = 0.2
    """The variance of the offset that lasts days, and of the gain that does, at a correlation of one."""
    slow_lifetime: float = 60 * HOUR
    bend_share: float = 0.15
    """The prior variance of the curve's bends, all features together, at a correlation of one."""
    walk_rate: float = 1.5e-3 / HOUR
    """How fast the offset is taken to walk."""
    slope_walk: float = 0.1
    """The walk of all the slopes together, in standard units, as a share of the offset's."""
    season: float = 14 * DAY
    """The gap past which the walk of a correlated sensor slows down, as the weather comes round again."""
    drift_learning: float = 0.04
    """The step by which errors that keep their sign raise the learned rate of drift."""
    irrelevance: float = 0.01
    """The prior variance, in standard units, of the slope of a term that does not correlate with y."""
    sampling_time: float = HOUR / 2
    """References of a smooth y that lie well within this time of each other count as one."""
    tail_weight: float = 600.0
    """How much more a sensor is allowed whose errors have come in heavy bursts."""
    memory: float = 100.0
    """How many references the learned noise remembers."""
    few: float = 8.0
    """How many references make a burst, and how many more than the terms a curve needs to be judged alone."""
    evidence: float = 4.0
    """The ratio that counts as clear: of odds, of variances, or of a run to the longest before it."""
    surprise_limit: float = 10.0
    """The surprise, in nats, past which a reference contradicts the curve: five sigmas for a mature key."""
    sensor_lifetime: float = YEAR
    """The mean time between changes of a sensor."""
    visit_gap: float = 12 * HOUR
    """A pause of this length ends a calibration visit."""
    assumed_error: float = 0.02
    """The relative error of a coefficient, or of a calibration point, of which nothing else is known."""
    unit_spread: float = 0.2
    """The relative difference between the slopes of two units, or of one before and after a service."""
    diffuse: float = 1e20
    """The variance of a weight of which nothing is known."""
