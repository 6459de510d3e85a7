"""`[model]`."""

from streamer.settings.section import Seconds, Section


class DriftSettings(Section):
    """`drift = { std = 0.1, per = "30d" }`."""

    std: float
    per: Seconds


class ModelSettings(Section):
    """The fields of `streamer.model.ModelSpec`, which checks their values."""

    adaptive: bool = True
    intercept: bool = True
    degree: int = 1
    interactions: bool = False
    noise_variance: float | None = None
    prior_precision: float | tuple[float, ...] | tuple[tuple[float, ...], ...] | None = None
    prior_mean: tuple[float, ...] | None = None
    tolerance: float | None = None
    level: float = 0.95
    half_life: Seconds | None = None
    drift: DriftSettings | None = None
    pool: bool = False
