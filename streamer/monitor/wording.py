"""What the page says: the meaning of each term, and advice that fits the cause."""

import math
import statistics
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

STATES = {
    "stuck": "A feature that used to move no longer does, so the value cannot be trusted.",
    "disputed": "References contradict the curve, and it is not yet settled which is right.",
    "coverage_lost": "Too few recent references fell inside their intervals.",
    "split": "Its readings arrive on two partitions, and each learns a calibration of its own.",
    "needs_recalibration": "Its interval has grown too wide.",
    "uncalibrated": "It sends readings, but has no calibration of any kind, so it publishes no value.",
    "silent": "Its readings have stopped for much longer than is usual for it.",
    "changed": "Its response changed abruptly within the last day.",
    "ok": "Its last reading was calibrated as usual.",
    "warming_up": "It has too few references yet for a trustworthy curve.",
    "extrapolating": "Its last reading lay outside the range that it has learned from.",
    "outlier": "Its last reference lay far from the prediction, and was given little weight.",
    "stale": "Its last reference is too old for the curve to be relied on.",
    "borrowed": "Its curve is the fleet's, or was set or copied, and no reference has confirmed it.",
    "frozen": "It has been told to stop learning. It is still scored against references, and still ages.",
}

TERMS = {
    "Value": "The last calibrated value, in the reference's units.",
    "Interval": "How far from the value a reference is expected to lie, at the model's level of confidence.",
    "Error": "The root mean square error of recent predictions, each made before its reference was learned.",
    "Coverage": "The share of recent references that fell inside their intervals.",
    "Noise": "The standard deviation of references about the curve, which no calibration can remove.",
    "Reference age": "The time since the last reference.",
    "Reading age": "The time since the last reading.",
    "Coefficient": "What a term is multiplied by. The terms add up to the lasting curve.",
    "Standard error": "How uncertain a coefficient is.",
    "Correction": "What the last value had on top of the lasting curve, from short-lived drift.",
    "Spread": "How much a coefficient differs between the fleet's sensors, as a standard deviation.",
    "Lag": "Messages that are waiting to be read.",
}

_ADVICE = {
    "stuck": "Inspect the sensor and its wiring. Its curve is kept, and is used again once it recovers.",
    "disputed": "Check the reference and the sensor: one of them is probably stuck, dead or misplaced.",
    "coverage_lost": "Do not rely on its intervals. Look at the curve below for a bend or a shift.",
    "split": "Make every producer use the same partitioner, or set input.key. Then reset this key.",
    "uncalibrated": "Give it references, load coefficients with “streamer state set”, or turn on model.pool.",
    "silent": "Check its power and its link, and whether its messages are being rejected.",
    "changed": "If it was swapped, moved or serviced, nothing more is needed. Otherwise inspect it.",
}
_THAW = "Run “streamer state thaw” to let it learn."
_FLAT_REFERENCES = 5
_MISSED_REFERENCES = 4


def title(name: str) -> str:
    """A state's name as people read it."""
    special = {"ok": "OK", "attention": "Need attention", "split": "In two partitions"}
    return special.get(name) or name.replace("_", " ").capitalize()


def advise(sensor: Mapping[str, Any], reason: str) -> str:
    """What to do about one of a sensor's reasons for attention. `sensor` is an answer of `/api/sensor`."""
    if reason == "needs_recalibration":
        return _advise_on_width(sensor)
    latest = [reference["y"] for reference in sensor["references"][-_FLAT_REFERENCES:]]
    if reason == "disputed" and len(latest) == _FLAT_REFERENCES and len(set(latest)) == 1:
        return f"Its latest references are all {latest[0]:g}. Check whether the reference is stuck."
    if reason == "disputed" and sensor["site"]:
        return f"If other sensors at {sensor['site']} are disputed too, check the reference, else the sensor."
    if reason == "coverage_lost" and sensor["frozen"]:
        return f"It has drifted from its frozen curve. {_THAW}"
    return _ADVICE[reason]


def _advise_on_width(sensor: Mapping[str, Any]) -> str:
    half_width, noise, spread = (
        sensor[name] or math.nan for name in ("half_width", "noise_std", "predictive_std")
    )
    if half_width * noise / spread > (sensor["tolerance"] or math.inf):
        return "Its noise alone exceeds the tolerance, so more references will not help. Clean or replace it."
    if sensor["frozen"]:
        return f"It is frozen, so references do not narrow it. {_THAW}"
    times = sorted(reference["time"] or 0.0 for reference in sensor["references"])
    gaps = [(later - earlier) / 1000 for earlier, later in pairwise(times)]
    if gaps and (sensor["reference_age"] or 0.0) < _MISSED_REFERENCES * statistics.median(gaps):
        return "References are arriving, but too few near these readings. Collect some over this range."
    return "It has had no reference for a while. Give it fresh ones."
