"""The rows that release 0.1.0 stored, each a run of float64, as today's named fields."""

import math
from typing import Any

import numpy as np

from streamer.model.cholesky import unpack
from streamer.model.curves import AdaptiveEstimator, Estimator, Rows
from streamer.model.layout import WEIGHTS, packed_size
from streamer.model.results import Floats
from streamer.model.spec import ModelSpec

_COMMON = (
    "count", "reading_time", "reading_claimed", "reference_time", "reference_claimed", "reading_interval",
    "reading_before_reference", "last_change_time", "variance", "model_variance", "half_width", "status",
    "unshown_verdict", "recent_squared_error", "recent_coverage", "recent_weight", "target_centre",
)  # fmt: skip
_ADAPTIVE = (
    "log_evidence", "cadence", "unlearned", "noise", "prior_dof", "inflation", "last_target", "resolution",
    "sound_noise", "age", "weight", "span", "lag_covariance", "correlation", "step_noise", "burst_noise",
    "growth", "recent_residual", "departure", "wander", "trend", "alarm", "calm_noise", "calm_correlation",
    "mismatch", "trial_count",
)  # fmt: skip
_WARM_UP = 8


def row_type(spec: ModelSpec) -> np.dtype[Any]:
    features, terms = len(spec.features), len(spec.terms)
    factor = packed_size(terms + 1)
    lengths: dict[str, Any] = dict.fromkeys(_COMMON, ()) | dict.fromkeys(
        ("centres", "lows", "highs"), (features,)
    )
    if spec.adaptive:
        # The rest held three more factors and their vectors or, while the key warmed up, its references.
        rest = max(3 * terms + 1 + 2 * factor + packed_size(terms + 2), (terms + _WARM_UP) * (terms + 1))
        arrays = {"weights": terms, "softness": terms, "spread": terms + 1, "covariation": terms}
        arrays |= {"long_memory": factor, "rest": rest}
        lengths |= dict.fromkeys(_ADAPTIVE, ()) | {name: (length,) for name, length in arrays.items()}
    else:
        lengths |= {"rank": (), "factor": (factor,)}
    return np.dtype([(name, "<f8", shape) for name, shape in lengths.items()])


@np.errstate(all="ignore")
def migrated(estimator: Estimator, stored: bytes) -> Rows:
    """Today's rows, with the same curve, uncertainty, noise, counts and clocks."""
    old = np.frombuffer(stored, row_type(estimator.spec))
    rows = estimator.fresh.repeat(len(old))
    history, last = rows["history"], rows["last"]
    for name in _COMMON:
        for group in (history, last):
            if name in (group.dtype.names or ()):
                group[name] = old[name]
    for name in ("centres", "lows", "highs"):
        rows[name] = old[name]
    for clock in ("reading", "reference"):
        rows[f"{clock}_clock"]["time"] = old[f"{clock}_time"]
        rows[f"{clock}_clock"]["claimed"] = old[f"{clock}_claimed"]
    last["interval"] = old["reading_interval"]
    if isinstance(estimator, AdaptiveEstimator):
        _migrate_adaptive(estimator, old, rows)
    else:
        rows["information"], history["learned"] = old["factor"], old["count"]
        rows["fit"]["rank"], rows["fit"]["observations"] = old["rank"], old["count"]
    history["has_curve"] |= old["count"] >= estimator.terms
    return rows


def _migrate_adaptive(estimator: AdaptiveEstimator, old: Rows, rows: Rows) -> None:
    """The lasting curve carries over whole. The short-lived correction begins again from zero."""
    spec, terms, scales = estimator.spec, estimator.terms, rows["scales"]
    memory = unpack(old["long_memory"], terms)
    shares = memory.diagonal(axis1=1, axis2=2)[:, :-1] * old["softness"]
    unit = np.triu(memory[:, :-1, :-1] * shares[..., None], 1) + np.eye(terms)
    variances = old["softness"] * old["inflation"][:, None]
    pivots: Floats = np.where(variances > 0, variances**-0.5, 0)
    estimator.write_information(rows, pivots[..., None] * unit, old["weights"])

    dof = np.maximum(old["age"] + old["prior_dof"], 0)
    noise = np.maximum(np.where(dof > 0, old["noise"], 0), spec.noise_variance or 0)
    scales["noise"] = scales["step_noise"] = scales["burst_noise"] = noise
    scales["dof"] = np.maximum(dof, scales["dof"])
    for name in ("log_evidence", "cadence", "unlearned", "correlation", "growth"):
        scales[name] = old[name]
    scales["fast_lifetime"] = np.where(
        old["correlation"] > 0, -old["cadence"] / np.log(old["correlation"]), 0
    )

    per_weight = np.where(old["weight"] > 0, 1 / old["weight"], 0)[:, None]
    means = memory[:, 0] * spec.intercept * (np.arange(terms + 1) > 0)
    rows["term_mean"], scales["target_mean"] = means[:, :-1], means[:, -1]
    spreads = old["spread"] * per_weight
    rows["term_variance"], scales["target_variance"] = spreads[:, :-1], spreads[:, -1]
    rows["term_covariance"] = old["covariation"] * per_weight
    explained = np.abs(rows["mean"][:, WEIGHTS:][:, :terms] * rows["term_covariance"])
    scales["main"] = explained[:, spec.intercept :][:, : len(spec.features)].argmax(axis=1)
    rows["history"]["learned"] = old["age"]
    rows["history"]["last_reference"] = rows["history"]["last_value"] = np.where(
        old["count"], old["last_target"], math.nan
    )
    rows["dispute"]["founding"] = old["count"] == 0
