"""The model's constants. docs/model.md has the same table, and says how they were chosen."""

from typing import NamedTuple

HOUR = 3600.0
DAY = 24 * HOUR
YEAR = 365 * DAY


class Constants(NamedTuple):
    """Variances are shares of σ², the variance of a reference about the lasting curve. Times are seconds."""

    white_share: float = 0.1
    """The variance that no two references have in common, at a correlation of zero."""
    slow_share: float = 0.15
    """The variance of the offset that lasts days, and of the gain that does, at a correlation of one."""
    slow_lifetime: float = 60 * HOUR
    bend_share: float = 0.12
    """The prior variance of the curve's bends, all features together, at a correlation of one."""
    walk_rate: float = 5e-4 / HOUR
    """How fast the offset walks at a correlation of one."""
    ageing_rate: float = 1.2e-3 / HOUR
    """How fast the offset of any sensor is taken to walk while no reference watches it."""
    slope_walk: float = 0.1
    """The walk of all the slopes together, in standard units, as a share of the offset's."""
    drift_learning: float = 0.02
    """The step by which errors that agree in sign raise the learned rate of drift."""
    irrelevance: float = 0.012
    """The prior variance, in standard units, of the slope of a term that does not correlate with y."""
    loudest: float = 5.0
    """The level of y, in standard deviations, past which the noise grows no more."""
    memory: float = 100.0
    """How many references the learned scales remember."""
    few: float = 8.0
    """How many references make a burst, and how many more than the terms a curve needs to be judged alone."""
    surprise_limit: float = 10.0
    """The surprise, in nats, past which a reference contradicts the curve: five sigmas for a mature key."""
    sensor_lifetime: float = YEAR
    """The mean time between changes of a sensor."""
    evidence: float = 4.0
    """The ratio that counts as clear: of odds, of variances, or of a run to the longest before it."""
    visit_gap: float = 12 * HOUR
    """A pause of this length ends a calibration visit."""
    assumed_error: float = 0.02
    """The relative error of a coefficient, or of a calibration point, of which nothing else is known."""
    unit_spread: float = 0.2
    """The relative difference between the slopes of two units, or of one before and after a service."""
    k_cap: float = 0.4
    k_pow: float = 0.0
    k_tail: float = 30.0
    k_known: float = 20.0
    k_doubt: float = 0.2
    k_echo: float = 1.0
    k_life: float = 1.0
    k_rel: float = 0.5
    k_gain: float = 0.5
    k_huber: float = 4.0
    k_gmax: float = 0.4
    k_inner: float = 1.0
    k_far: float = 0.03
    k_rho: float = 1.0
    k_clip: float = 16.0
    k_mem: float = 100.0
    k_burst: float = 0.5
    k_lim: float = 4.0
    k_grow: float = 200.0
    k_thr: float = 0.05
    k_thr_rho: float = 0.2
    k_tpow: float = 8.0
    k_tsig: float = 4.0
    k_first: float = 4.0
    k_proof: float = 9.0
    k_eclip: float = 4.0
    k_delay: float = 4.0
    k_trace: float = 32.0
    k_mv: float = 0.0
    k_mvmem: float = 32.0
    k_rmem: float = 300.0
    k_smooth: float = 3.0
    k_loosen: float = 0.5
    k_tmul: float = 1.0
    k_floor: float = 0.5
    k_wpow: float = 1.0
    k_dof: float = 50.0
    k_level: float = 0.5
    k_bend: float = 4.0
    k_wide: float = 1.0
    k_young: float = 0.0
    k_main: float = 1e6
    diffuse: float = 1e20
    """The variance of a weight of which nothing is known."""
