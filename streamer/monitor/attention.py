"""Why a key needs attention, and which keys need it most. The page and the alerts both follow this."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.model.results import CHANGED, OK, STALE, WARMING_UP, Floats
from streamer.model.spec import ModelSpec

Columns = Mapping[str, NDArray[Any]]

REASONS = ("coverage_lost", "needs_recalibration", "silent", "changed")
"""Gravest first: an interval that lies is worse than one that is honestly wide."""

_CHANGE_SHOWN_MS = 86_400_000
_FEWEST_REFERENCES = 30
_COVERAGE_SHORTFALL = 0.25
_WIDENING = 2.0
_SPARE_REFERENCES = 10
_UNREFERENCED_READINGS = 10
_LEVEL_STEP = 4096.0
"""Above the span of log2 over all floats, so that no error outweighs a level."""


def find_reasons(
    summary: Columns, silent: NDArray[np.bool_], spec: ModelSpec
) -> dict[str, NDArray[np.bool_]]:
    status, settled = summary["status"], summary["n"] >= _FEWEST_REFERENCES
    if spec.tolerance is None:
        too_wide = _starved(summary, spec) | summary["failed"]
    else:
        too_wide = summary["half_width"] > spec.tolerance
    since_change = summary["last_reading_time"] - summary["last_change_time"]
    return {
        "coverage_lost": settled & (summary["recent_coverage"] < spec.level - _COVERAGE_SHORTFALL),
        "needs_recalibration": (status == STALE) | (too_wide & (status != WARMING_UP)),
        "silent": silent,
        "changed": (status == CHANGED) | (since_change < _CHANGE_SHOWN_MS),
    }


def _starved(summary: Columns, spec: ModelSpec) -> NDArray[np.bool_]:
    """Wide for want of references, and not for having just begun or for one unusual reading."""
    unreferenced = (summary["last_reading_time"] - summary["last_reference_time"]) / 1000
    starved: NDArray[np.bool_] = (
        (summary["predictive_std"] > _WIDENING * summary["noise_std"])
        & (summary["n"] >= len(spec.terms) + _SPARE_REFERENCES)
        & (summary["status"] == OK)
        & ~(unreferenced <= _UNREFERENCED_READINGS * summary["reading_interval"])
    )
    return starved


def rank(columns: Columns) -> Floats:
    """Higher for more need: by reason, then by a status other than ok, then by log2 of the error."""
    level = np.zeros(len(columns["status"]))
    for reason in REASONS:
        level = 2 * level + columns[reason]
    level = 2 * level + (columns["status"] != OK)
    error = np.fmax(np.fmax(columns["predictive_std"], columns["recent_error"]), np.finfo(float).tiny)
    scores: Floats = level * _LEVEL_STEP + np.log2(np.fmin(error, np.finfo(float).max))
    return scores
