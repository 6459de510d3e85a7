"""A bounded sample of the fleet's references. The keys that have rows in it are called anchors."""

from collections.abc import Sequence
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from streamer.model.results import Floats, Integers
from streamer.model.spec import ModelSpec

MAX_ANCHORS = 32
MAX_ROWS = 3072
MAX_BYTES = 400_000

Sample = NDArray[Any]
"""An array of `row_type`, with a row for each reference."""


def row_type(spec: ModelSpec) -> np.dtype[Any]:
    """`anchor` names the key as `anchor_ids` does, and `n` counts that key's references from 1."""
    numbers = [(name, "<f8") for name in ("anchor", "n", "time", "y")]
    return np.dtype([*numbers, ("x", "<f8", (len(spec.features),))])


def row_limit(sample: Sample) -> int:
    """Wide rows are fewer, so that a sample always fits in one of Kafka's messages."""
    return min(MAX_ROWS, MAX_BYTES // sample.dtype.itemsize)


def read_rows(spec: ModelSpec, data: bytes) -> Sample:
    """Raises ValueError for anything but the bytes of references that this model could have learned."""
    rows = np.frombuffer(data, row_type(spec)).copy()
    if not (
        (np.abs(rows["x"]) <= spec.feature_limit).all()
        and (np.abs(rows["y"]) <= spec.target_limit).all()
        and ((rows["anchor"] > 0) & (rows["anchor"] <= 1) & (rows["n"] >= 1) & (rows["n"] < 2**63)).all()
        and not np.isinf(rows["time"]).any()
    ):
        raise ValueError("the fleet's sample holds a number that is out of range")
    return rows


def anchor_ids(keys: Sequence[object]) -> Floats:
    """For each key, a number in (0, 1] that is the same in every process, and is its ticket in the draw."""
    sums = np.fromiter(map(crc32, map(str.encode, map(ascii, keys))), np.uint32, len(keys))
    return (sums + 1.0) / 2**32


def rank(anchor: Floats, n: Floats) -> Floats:
    """Keys of low rank become the anchors: a random choice, which leans to those with many references."""
    return anchor / (n * n)


def _differs_from_next(values: Floats) -> NDArray[np.bool_]:
    differs = np.ones(len(values), bool)
    differs[:-1] = values[1:] != values[:-1]
    return differs


def last_rows(sample: Sample) -> Integers:
    """Each anchor's latest row, in a sample that is in the order that `thinned` gives."""
    return np.flatnonzero(_differs_from_next(sample["anchor"]))


def worst_rank(sample: Sample) -> float:
    """The rank that a key must beat for a place in this thinned sample."""
    lasts = sample[last_rows(sample)]
    return float(rank(lasts["anchor"], lasts["n"]).max()) if len(lasts) >= MAX_ANCHORS else np.inf


def thinned(sample: Sample) -> Sample:
    """At most `row_limit` rows of at most MAX_ANCHORS keys, by key and in order. A repeat is dropped.

    The anchors share the rows equally. Each keeps a reference with a chance that falls as the square root
    of its age, so that the recent past is known best and no season is forgotten.
    """
    sample = sample.take(np.lexsort((sample["n"], sample["anchor"])))
    is_last = _differs_from_next(sample["n"]) | _differs_from_next(sample["anchor"])
    sample = sample.compress(np.roll(is_last, 1))
    lasts = last_rows(sample)
    counts = np.diff(lasts, prepend=-1)
    if len(lasts) > MAX_ANCHORS:
        latest = sample[lasts]
        # A key that has had no reference lately gives way to any that has.
        idle = latest["time"] < np.partition(sample["time"], len(sample) // 2)[len(sample) // 2]
        chosen = np.zeros(len(lasts), bool)
        chosen[np.lexsort((rank(latest["anchor"], latest["n"]), idle))[:MAX_ANCHORS]] = True
        sample, counts = sample[chosen.repeat(counts)], counts[chosen]
    if len(sample) <= row_limit(sample):
        return np.asarray(sample)
    ends = counts.cumsum()
    newest = sample["n"][ends - 1].repeat(counts)
    # Multiples of the golden ratio spread evenly, yet fall in step with no daily or weekly cycle.
    draw = (sample["n"] * 0.6180339887498949 + sample["anchor"]) % 1
    priority = draw * np.sqrt(1.01 - sample["n"] / newest)
    order = np.argsort(priority + 2 * np.arange(len(counts)).repeat(counts))
    place = np.arange(len(sample)) - (ends - counts).repeat(counts)
    kept = order[np.argsort(place, kind="stable")[: row_limit(sample)]]
    return np.asarray(sample[np.sort(kept)])
