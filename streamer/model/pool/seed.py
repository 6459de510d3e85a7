"""Stand-in references for keys that were calibrated before the pool was switched on."""

import numpy as np

from streamer.model.pool.sample import MAX_ANCHORS, Sample, rank, row_type
from streamer.model.posteriors import Posteriors
from streamer.model.results import Floats

_ROWS_FOR_A_KEY = 96
_KEYS_AT_ONCE = 1 << 15


def drawn_from_curves(posteriors: Posteriors, anchor_ids: Floats) -> Sample:
    """Points drawn about the curves of the likeliest anchors, over the features that each has learned."""
    counts = np.zeros(len(posteriors))
    for first in range(0, len(counts), _KEYS_AT_ONCE):
        slots = np.arange(first, min(first + _KEYS_AT_ONCE, len(counts)))
        summary = posteriors.summary(slots)
        counts[slots] = summary.n * ~summary.failed
    taught = np.flatnonzero(counts)
    chosen = taught[np.argsort(rank(anchor_ids[taught], counts[taught]))[:MAX_ANCHORS]]
    drawn = [_draw(posteriors, slot, anchor_ids[slot]) for slot in chosen.tolist()]
    return np.concatenate([np.empty(0, row_type(posteriors.spec)), *drawn])


def _draw(posteriors: Posteriors, slot: int, anchor_id: float) -> Sample:
    summary, (centre, low, high) = posteriors.summary([slot]), posteriors.feature_ranges(slot)
    random, count = np.random.default_rng(int(anchor_id * 2**32)), min(int(summary.n[0]), _ROWS_FOR_A_KEY)
    rows, earlier = np.empty(count, row_type(posteriors.spec)), np.arange(count)
    side = random.triangular(-1, 0, 1, rows["x"].shape)
    rows["x"] = centre + side * np.where(side < 0, centre - low, high - centre)
    rows["anchor"], rows["n"] = anchor_id, summary.n - earlier
    rows["time"] = summary.last_reference_time - 1000 * np.nan_to_num(summary.reading_interval) * earlier
    rows = rows[np.isfinite(rows["x"]).all(axis=1)]
    fitted = posteriors.predict(
        np.full(len(rows), slot), np.full(len(rows), summary.last_reference_time), rows["x"]
    )
    noise = np.nan_to_num(summary.noise_std) * random.standard_normal(len(rows))
    rows["y"] = fitted.mean - fitted.correction + noise
    return np.asarray(rows[np.abs(rows["y"]) <= posteriors.spec.target_limit])
