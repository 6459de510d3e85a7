"""The health of many keys, read from their rows."""

import math

import numpy as np

from streamer.model.clock import LARGE_JUMP
from streamer.model.curves import Estimator, Rows
from streamer.model.results import STUCK, Summary


@np.errstate(all="ignore")
def summary_of(estimator: Estimator, rows: Rows) -> Summary:
    history, last, clock, now = (
        rows["history"],
        rows["last"],
        rows["reference_clock"],
        rows["reading_clock"]["time"],
    )
    came_back = (abs(clock["time"] - now) > LARGE_JUMP) & (abs(clock["before_jump"] - now) < LARGE_JUMP)
    reference_time = np.where(came_back, clock["before_jump"], clock["time"])
    failed = last["status"] == STUCK
    if estimator.spec.adaptive:
        failed |= (rows["dispute"]["deadlocked"] != 0) | (rows["dispute"]["failed_checks"] > 1)
    entropy = estimator.entropy(rows)
    return Summary(
        n=history["count"].copy(),
        failed=failed,
        frozen=history["frozen"] != 0,
        calibration=rows["audit"]["id"].copy(),
        status=last["status"].astype(np.uint8),
        x=rows["last_x"].copy(),
        mean=last["mean"].copy(),
        lower=last["mean"] - last["half_width"],
        upper=last["mean"] + last["half_width"],
        correction=last["correction"].copy(),
        predictive_std=np.sqrt(last["variance"]),
        model_std=np.sqrt(last["model_variance"]),
        half_width=last["half_width"].copy(),
        noise_std=estimator.noise(rows)[0],
        entropy=np.where(np.isfinite(entropy), entropy, math.nan),
        recent_error=np.sqrt(history["recent_squared_error"] / history["recent_weight"]),
        recent_coverage=history["recent_coverage"] / history["recent_weight"],
        recent_count=np.where(history["recent_weight"], history["recent_weight"], math.nan),
        last_reference=history["last_value"].copy(),
        last_reference_time=np.fmax(
            np.where(history["count"], reference_time, math.nan), history["last_check_time"]
        ),
        last_reading_time=now.copy(),
        last_change_time=history["last_change_time"].copy(),
        reading_interval=last["interval"] / 1000,
    )
