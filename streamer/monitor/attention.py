"""Why a key needs attention, and which keys need it most. The page and the alerts both follow this."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.model.results import CHANGED, DISPUTED, OK, STALE, STUCK, WARMING_UP, Floats
from streamer.model.spec import ModelSpec

Columns = Mapping[str, NDArray[Any]]
Flags = NDArray[np.bool_]

REASONS = (
    "stuck",
    "disputed",
    "coverage_lost",
    "split",
    "needs_recalibration",
    "uncalibrated",
    "silent",
    "changed",
)
"""Gravest first: a value that is wrong is worse than one that is honestly uncertain, or missing."""

_CHANGE_SHOWN_MS = 86_400_000
_FEWEST_REFERENCES = 30
_RECENT_REFERENCES = 100
_COVERAGE_SHORTFALL = 0.25
_STANDARD_ERRORS = 4.5
_WIDENING = 2.0
_SPARE_REFERENCES = 10
_UNREFERENCED_READINGS = 10
_LEVEL_STEP = 4096.0
"""Above the span of log2 over all floats, so that no error outweighs a level."""


def find_reasons(summary: Columns, silent: Flags, split: Flags, spec: ModelSpec) -> dict[str, Flags]:
    """For each of `REASONS`, the keys for which it holds."""
    status = summary["status"]
    stuck = status == STUCK
    disputed = ((status == DISPUTED) | summary["failed"]) & ~stuck
    # A fault also spoils the coverage and widens the interval, which are then no news.
    working = ~(stuck | disputed)
    too_wide = _starved(summary, spec) if spec.tolerance is None else summary["half_width"] > spec.tolerance
    # A key that was given coefficients may lie in a store room for months before its first reading.
    has_sent = ~np.isnan(summary["arrival_time"]) | (summary["n"] > 0)
    being_taught = summary["last_reference_time"] >= summary["last_reading_time"]
    since_change = summary["last_reading_time"] - summary["last_change_time"]
    return {
        "stuck": stuck,
        "disputed": disputed,
        "coverage_lost": working & _undercovered(summary, spec.level),
        "split": split,
        "needs_recalibration": working & ((status == STALE) | (too_wide & (status != WARMING_UP))),
        "uncalibrated": has_sent & (status == WARMING_UP) & np.isnan(summary["mean"]) & ~being_taught,
        "silent": has_sent & silent,
        "changed": (status == CHANGED) | (since_change < _CHANGE_SHOWN_MS),
    }


def _undercovered(summary: Columns, level: float) -> Flags:
    """Whether recent references miss their intervals far more often than promised, and than chance allows."""
    scored = np.fmax(summary["n"], summary["recent_count"])
    chance = np.sqrt(level * (1 - level) / scored.clip(1, _RECENT_REFERENCES))
    shortfall = np.maximum(_COVERAGE_SHORTFALL, _STANDARD_ERRORS * chance)
    lost: Flags = (scored >= _FEWEST_REFERENCES) & (summary["recent_coverage"] < level - shortfall)
    return lost


def _starved(summary: Columns, spec: ModelSpec) -> Flags:
    """Whether the interval is wide for want of references, and not for a young key or an unusual reading."""
    unreferenced = (summary["last_reading_time"] - summary["last_reference_time"]) / 1000
    starved: Flags = (
        (summary["predictive_std"] > _WIDENING * summary["noise_std"])
        & (summary["n"] >= len(spec.terms) + _SPARE_REFERENCES)
        & (summary["status"] == OK)
        & ~(unreferenced <= _UNREFERENCED_READINGS * summary["reading_interval"])
    )
    return starved


def rank(columns: Columns) -> Floats:
    """Higher for more need: by reason, then by a status other than ok, then by log2 of the error."""
    level = np.zeros(len(columns["status"]), np.uint16)
    for flags in (*(columns[reason] for reason in REASONS), columns["status"] != OK):
        level = 2 * level + flags
    error = np.fmax(np.fmax(columns["predictive_std"], columns["recent_error"]), np.finfo(float).tiny)
    scores: Floats = level * _LEVEL_STEP + np.log2(np.fmin(error, np.finfo(float).max))
    return scores
