"""From smoothed states to what is published: a Student-t interval and a status for each group."""

import numpy as np
from scipy.special import stdtrit

from streamer.model.curves import Rows
from streamer.model.results import CHANGED, DISPUTED, OK, OUTLIER, STALE, STUCK, Floats, Predictions
from streamer.model.smoother.lives import Stretch
from streamer.model.smoother.recursions import Estimates
from streamer.model.smoother.system import Extras
from streamer.model.spec import ModelSpec

_LEAST_DOF = 3.0
"""A Student-t has a variance from here on."""


def publish(
    spec: ModelSpec, stretch: Stretch, rows: Rows, extras: Extras,
    near: Estimates, far: Estimates, squared_mean_residual: Floats, predictions: Predictions,
) -> None:  # fmt: skip
    """Overwrite the predictions of the final curves, for each key that has learned a curve and its noise."""
    groups, shown, keys = stretch.groups, stretch.verdicts.status, stretch.keys
    history, scales, key = rows["history"], rows["scales"], keys[groups.last]
    white, fast = groups.mean(extras.white) / groups.independent, groups.mean(extras.fast)
    if groups.are_means:
        duration = stretch.time[groups.last] - stretch.time[groups.members[groups.starts]]
        fast /= np.fmin(1 + duration / (2 * scales["fast_lifetime"][key]), groups.independent)
    mean = history["target_centre"][key] + near.mean[:-1] + far.mean[:-1]
    # The filter has learned σ² twice: from its errors one step ahead, and from the residuals about its curve.
    nearness, step_noise, noise = (
        groups.mean(extras.nearness),
        scales["step_noise"][key],
        scales["noise"][key],
    )
    # The two systems learn from the same references, so their errors are taken to add up.
    spread = np.sqrt(near.variance[:-1].clip(0) * step_noise) + np.sqrt(far.variance[:-1].clip(0) * noise)
    squared_scale = spread**2 + nearness * white * step_noise + (1 - nearness) * (white + fast) * noise
    squared_scale = np.maximum(squared_scale, (spec.noise_variance or 0) / groups.independent)
    if groups.are_means:
        # Errors are often correlated for longer than the model has it, as the means with references show.
        modelled = (white + fast + groups.mean(extras.slow)) * noise
        referenced = groups.total(stretch.verdicts.believed.astype(np.float64)) / groups.independent
        squared_scale += np.fmax(squared_mean_residual - modelled, 0) * np.maximum(1 - referenced, 0)

    # A stuck sensor says nothing of y, and one in dispute has at least the doubt that the filter had.
    stuck = np.where(shown == STUCK, 2 * scales["target_variance"][keys], 0)
    disputed = np.where(shown == DISPUTED, np.nan_to_num(stretch.filtered_variance), 0)
    squared_scale += groups.mean(np.sqrt(extras.doubt + stuck)) ** 2
    squared_scale = np.maximum(squared_scale, groups.mean(np.sqrt(disputed)) ** 2)

    quantile, tails = _student(extras.dof[groups.last], spec.level)
    half_width = quantile * np.sqrt(squared_scale)
    status = groups.worst(np.where(np.isin(shown, (OUTLIER, CHANGED, DISPUTED, STUCK)), shown, extras.status))
    status[(status == OK) & (half_width > (spec.tolerance or np.inf))] = STALE
    figures = {
        "correction": predictions.correction + mean - predictions.mean,
        "mean": mean,
        "variance": squared_scale * tails,
        "model_variance": np.maximum(squared_scale - white * noise, 0) * tails,
        "lower": mean - half_width,
        "upper": mean + half_width,
        "status": status,
    }
    calibrated = (history["has_curve"] > 0) & (scales["noise"] > 0)
    smoothed = calibrated[key] & np.isfinite(mean + half_width)
    for name, column in figures.items():
        np.copyto(getattr(predictions, name), column, where=smoothed)


def _student(dof: Floats, level: float) -> tuple[Floats, Floats]:
    """The interval's half-width in scales, and the variance in squared scales.

    With too few degrees of freedom for a variance, it is that of the Student-t with the fewest that has
    the same interval, as it is for the filter.
    """
    distinct, index = np.unique(dof, return_inverse=True)
    tail, enough = (1 + level) / 2, np.maximum(distinct, _LEAST_DOF)
    quantile = stdtrit(np.where(distinct > 0, distinct, _LEAST_DOF), tail)
    tails = (quantile / stdtrit(enough, tail)) ** 2 * (1 + 2 / (enough - 2))
    return quantile[index], tails[index]
