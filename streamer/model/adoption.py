"""Giving keys a curve that they did not learn: a factory's, a sibling's, or one from their own records."""

import math

import numpy as np

from streamer.model.curves import Estimator, Rows
from streamer.model.layout import READINGS_PART
from streamer.model.results import BORROWED, OK, WARMING_UP, Curves, Floats

# What a key has seen and been told outlives its curve.
_KEPT_HISTORY = ("frozen", "last_reference", "last_value", "last_check_time", "last_change_time")


def cleared(estimator: Estimator, old: Rows) -> Rows:
    """Fresh rows that number their calibration records on from the old ones."""
    rows = estimator.fresh.repeat(len(old))
    rows["audit"] = old["audit"]
    return rows


@np.errstate(all="ignore")
def adopted(estimator: Estimator, old: Rows, curves: Curves, reason: str, time: Floats) -> Rows:
    """The old rows with these curves. A curve whose every weight is NaN leaves its key with none."""
    rows, given = cleared(estimator, old), ~np.isnan(curves.mean).all(axis=1)
    count = np.zeros(len(old), np.int64) if curves.n is None or reason == "copy" else curves.n
    dof = np.where(count > 0, count - estimator.terms, 0).astype(np.float64)
    estimator.write(
        rows, np.nan_to_num(curves.mean), _covariance(estimator, curves, reason), curves.noise_std, dof
    )
    history = rows["history"]
    history["count"], history["has_curve"], history["borrowed"] = (
        count,
        True,
        (count == 0) | (reason != "rollback"),
    )
    rows[~given] = cleared(estimator, old[~given])

    for name in READINGS_PART:
        if name in (old.dtype.names or ()) and name != "reference_clock":
            rows[name] = old[name]
    rows["last"]["status"] = np.select([history["borrowed"] != 0, given], [BORROWED, OK], WARMING_UP)
    for name in _KEPT_HISTORY:
        history[name] = old["history"][name]
    valid_from = time if curves.time is None else np.where(np.isnan(curves.time), time, curves.time)
    rows["reference_clock"]["time"] = np.where(given, valid_from, math.nan)
    return rows


def _covariance(estimator: Estimator, curves: Curves, reason: str) -> Floats:
    """The stated covariance, with a variance assumed for each weight that has none, and more for a copy."""
    constants, known = estimator.constants, ~np.isnan(curves.mean)
    weights, stated = np.nan_to_num(curves.mean), curves.covariance.diagonal(axis1=1, axis2=2)
    # An offset of zero is no surer than any other: it counts as what one unit of each term adds.
    sizes = np.abs(weights)
    sizes[:, 0] = np.where(estimator.spec.intercept & (sizes[:, 0] == 0), sizes.sum(axis=1), sizes[:, 0])
    added = np.where(np.isnan(stated), (constants.assumed_error * sizes) ** 2, 0)
    if reason == "copy":
        added += (constants.unit_spread * weights) ** 2
        added[:, 0] += estimator.spec.intercept * constants.evidence * np.nan_to_num(curves.noise_std) ** 2
    # A variance of exactly zero would mean a weight of which nothing is known.
    added = np.where(
        np.nan_to_num(stated) + added > 0, added, np.maximum(weights**2, 1) / constants.diffuse**2
    )
    covariance = np.nan_to_num(curves.covariance) + added[:, None] * np.eye(estimator.terms)
    return np.asarray(covariance * known[:, None] * known[..., None])
