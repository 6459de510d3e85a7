"""Every metric, declared once. The exposition and the table in docs/monitoring.md are made from this."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from streamer.model.results import Integers
from streamer.monitor.attention import REASONS, Columns


@dataclass(frozen=True)
class Metric:
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = ()
    """Besides `fleet`, which every series has, and `target`."""
    figure: str = ""
    """The column of a key's summary that it shows."""
    bounds: tuple[float, ...] = ()


def _decades(first: int, last: int, steps: tuple[float, ...] = (1, 2, 5)) -> tuple[float, ...]:
    return (*(float(f"{step}e{power}") for power in range(first, last) for step in steps), math.inf)


# The user's units may be anything from farads to counts.
_SPREADS = _decades(-9, 9)
_DURATIONS = _decades(-3, 4)
_AGES = (1, 3, 10, 30, 60, 300, 900, *(3600 * hours for hours in (1, 3, 6, 12, 24, 72, 168, 720, 2160, 8760)))
_SHARES = (0.1, 0.3, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.925, 0.95, 0.975, 1, math.inf)
_NATS = (-500, -200, -100, -70, -50, -40, -30, -25, *range(-20, 21, 2), 30, 50, 100, 200, math.inf)

EVENTS = Metric("streamer_events_total", "counter", "Readings whose prediction was committed.")
SKIPPED = Metric("streamer_skipped_total", "counter", "Records left out by input.where.")
REJECTS = Metric("streamer_rejects_total", "counter", "Records that could not be used.", ("reason",))
REFERENCES = Metric("streamer_references_total", "counter", "Results of the reference join.", ("outcome",))
ABORTS = Metric("streamer_aborts_total", "counter", "Transactions that failed and were done again.")
LAG = Metric("streamer_lag_messages", "gauge", "Messages not yet committed.", ("topic", "partition"))
LATENCY = Metric(
    "streamer_latency_seconds",
    "histogram",
    "Age of the oldest message in a transaction at its commit.",
    bounds=_DURATIONS,
)
COMMIT_TIME = Metric(
    "streamer_commit_seconds", "histogram", "Time to commit a transaction.", bounds=_DURATIONS
)
RESTORE_TIME = Metric(
    "streamer_restore_seconds", "histogram", "Time to restore a partition.", bounds=_DURATIONS
)
PARTITIONS = Metric("streamer_partitions", "gauge", "Partitions whose keys this worker holds.")
HEALTHY = Metric("streamer_healthy", "gauge", "1 unless the worker is stuck or cannot commit, as /healthz.")
FAILING = Metric("streamer_failing_seconds", "gauge", "How long the worker has been unable to commit, or 0.")
KEY_LIMIT = Metric(
    "streamer_key_limit_ratio", "gauge", "How full the fullest partition is, by input.max_keys."
)
READY = Metric("streamer_ready", "gauge", "1 once joined and restored, as /readyz.")
MONITOR_TIME = Metric(
    "streamer_monitor_seconds_total", "counter", "Processor time that the loop spent on summaries."
)
SERVICE = (
    *(EVENTS, SKIPPED, REJECTS, REFERENCES, ABORTS, LAG, LATENCY, COMMIT_TIME, RESTORE_TIME),
    *(PARTITIONS, HEALTHY, READY, FAILING, KEY_LIMIT, MONITOR_TIME),
)

# figure, the end of its metrics' names, meaning, buckets
_FIGURES: tuple[tuple[str, str, str, tuple[float, ...]], ...] = (
    (
        "predictive_std",
        "predictive_std",
        "Standard deviation of the last prediction, noise included",
        _SPREADS,
    ),
    ("model_std", "model_std", "The fitted curve's share of that standard deviation", _SPREADS),
    ("noise_std", "noise_std", "Standard deviation of the noise about the curve", _SPREADS),
    ("entropy", "entropy_nats", "Entropy of the posterior of the coefficients", _NATS),
    ("recent_error", "recent_error", "Root mean square error of predictions of recent references", _SPREADS),
    ("recent_coverage", "recent_coverage_ratio", "Share of recent references inside their interval", _SHARES),
    ("reference_age", "reference_age_seconds", "Time since the last reference", (*_AGES, math.inf)),
    ("reading_age", "reading_age_seconds", "Time since the last reading", (*_AGES, math.inf)),
)

KEYS = Metric("streamer_keys", "gauge", "Keys, by the status of their last reading.", ("status",))
KEYS_IN_NEED = Metric("streamer_attention_keys", "gauge", "Keys that need attention.", ("reason",))
KEYS_SHOWN = Metric("streamer_shown_keys", "gauge", "Keys that have series of their own.")
DISTRIBUTIONS = tuple(
    Metric(f"streamer_fleet_{name}", "histogram", f"{meaning}, over all keys.", (), figure, bounds)
    for figure, name, meaning, bounds in _FIGURES
)
KEYS_FROZEN = Metric("streamer_frozen_keys", "gauge", "Keys whose learning is stopped.")
SITE_KEYS = Metric("streamer_site_keys", "gauge", "Keys whose last reading was at this site.", ("site",))
SITE_DISPUTED = Metric("streamer_site_disputed_keys", "gauge", "Those of them that are disputed.", ("site",))
POOL_KEYS = Metric("streamer_pool_keys", "gauge", "Keys from which the fleet's curve was estimated.")
POOL_COEFFICIENT = Metric(
    "streamer_pool_coefficient", "gauge", "A coefficient of the fleet's curve.", ("term",)
)
POOL_SPREAD = Metric("streamer_pool_spread", "gauge", "Its standard deviation between sensors.", ("term",))
FLEET = (
    *(KEYS, KEYS_IN_NEED, KEYS_FROZEN, KEYS_SHOWN, SITE_KEYS, SITE_DISPUTED),
    *(POOL_KEYS, POOL_COEFFICIENT, POOL_SPREAD, *DISTRIBUTIONS),
)

KEY_FIGURES = (
    Metric("streamer_key_value", "gauge", "The last calibrated value.", ("key",), "mean"),
    Metric("streamer_key_lower", "gauge", "The lower end of its interval.", ("key",), "lower"),
    Metric("streamer_key_upper", "gauge", "The upper end of its interval.", ("key",), "upper"),
    Metric(
        "streamer_key_last_reference", "gauge", "The value of the last reference.", ("key",), "last_reference"
    ),
    Metric(
        "streamer_key_correction",
        "gauge",
        "The last value, less what the coefficients give.",
        ("key",),
        "correction",
    ),
    *(
        Metric(f"streamer_key_{name}", "gauge", f"{meaning}.", ("key",), figure)
        for figure, name, meaning, _ in _FIGURES
    ),
    Metric("streamer_key_references", "gauge", "References learned.", ("key",), "n"),
)
KEY_STATUS = Metric(
    "streamer_key_status", "gauge", "1 for the status of the last reading.", ("key", "status")
)
KEY_ATTENTION = Metric(
    "streamer_key_attention", "gauge", "1 for each reason that holds now.", ("key", "reason")
)
COEFFICIENT = Metric("streamer_key_coefficient", "gauge", "A coefficient's posterior mean.", ("key", "term"))
STD_ERROR = Metric("streamer_key_coefficient_std_error", "gauge", "Its standard error.", ("key", "term"))
KEY_FROZEN = Metric("streamer_key_frozen", "gauge", "1 while the key is frozen.", ("key",))
KEY_SITE = Metric("streamer_key_site", "gauge", "1 for the site of the last reading.", ("key", "site"))
KEY = (*KEY_FIGURES, KEY_STATUS, KEY_ATTENTION, KEY_FROZEN, KEY_SITE, COEFFICIENT, STD_ERROR)


def series_of_keys(columns: Columns, terms: int) -> Integers:
    """How many series each of these keys would have, at most."""
    flags = [columns["frozen"], columns["site"].astype(bool), *(columns[reason] for reason in REASONS)]
    series: Integers = len(KEY_FIGURES) + 1 + 2 * terms + np.sum(flags, axis=0)
    return series


def markdown() -> str:
    """The table in docs/monitoring.md."""
    rows = [
        f"| `{each.name}` | {each.kind} | {', '.join(each.labels)} | {each.help} |"
        for each in (*KEY, *FLEET, *SERVICE)
    ]
    return "\n".join(["| metric | type | labels | meaning |", "|---|---|---|---|", *rows])


if __name__ == "__main__":
    print(markdown())
