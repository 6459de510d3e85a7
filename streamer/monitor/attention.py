"""Why a key needs attention, and which keys need it most. The page and the alerts both follow this."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.model.results import CHANGED, OK, STALE, Floats
from streamer.model.spec import ModelSpec

Columns = Mapping[str, NDArray[Any]]

REASONS = ("coverage_lost", "needs_recalibration", "silent", "changed")
"""Gravest first: an interval that lies is worse than one that is honestly wide."""

_CHANGE_SHOWN_MS = 86_400_000
_FEWEST_REFERENCES = 30
_COVERAGE_SHORTFALL = 0.25
_WIDENING = 2.0
_LEVEL_STEP = 4096.0
"""Above the span of log2 over all floats, so that no error outweighs a level."""


def find_reasons(
    summary: Columns, silent: NDArray[np.bool_], spec: ModelSpec
) -> dict[str, NDArray[np.bool_]]:
    status, settled = summary["status"], summary["n"] >= _FEWEST_REFERENCES
    if spec.tolerance is None:
        too_wide = (status == OK) & (summary["predictive_std"] > _WIDENING * summary["noise_std"])
    else:
        too_wide = summary["half_width"] > spec.tolerance
    since_change = summary["last_reading_time"] - summary["last_change_time"]
    return {
        "coverage_lost": settled & (summary["recent_coverage"] < spec.level - _COVERAGE_SHORTFALL),
        "needs_recalibration": (status == STALE) | (settled & too_wide),
        "silent": silent,
        "changed": (status == CHANGED) | (since_change < _CHANGE_SHOWN_MS),
    }


def rank(columns: Columns) -> Floats:
    """Higher for more need: by reason, then by a status other than ok, then by log2 of the error."""
    level = np.zeros(len(columns["status"]))
    for reason in REASONS:
        level = 2 * level + columns[reason]
    level = 2 * level + (columns["status"] != OK)
    error = np.fmax(np.fmax(columns["predictive_std"], columns["recent_error"]), np.finfo(float).tiny)
    scores: Floats = level * _LEVEL_STEP + np.log2(np.fmin(error, np.finfo(float).max))
    return scores
