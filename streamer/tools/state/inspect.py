"""`state list`, `state show` and the coefficient table: reading posteriors."""

import csv
import math
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np

from streamer.backends.store import Store, load, unknown_key, with_stored_lists
from streamer.errors import StateError
from streamer.model.results import STATUSES
from streamer.settings import Settings

_KEYS_AT_ONCE = 500


def list_keys(settings: Settings, store: Store) -> Iterator[list[dict[str, Any]]]:
    """A line for each key, a partition at a time."""
    settings = with_stored_lists(settings, store)
    for partition in store.partitions():
        calibrator = load(settings, store, partition)
        keys = sorted(calibrator.slots)
        summary = calibrator.posteriors.summary(np.array([calibrator.slots[key] for key in keys], np.int64))
        columns = {
            "key": keys,
            "partition": [partition] * len(keys),
            "n": summary.n.tolist(),
            "status": [STATUSES[status] for status in summary.status.tolist()],
            "noise_std": summary.noise_std.tolist(),
            "last_reading_time": _whole(summary.last_reading_time.tolist()),
            "last_reference_time": _whole(summary.last_reference_time.tolist()),
        }
        yield [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def show(settings: Settings, store: Store, key: str) -> dict[str, Any]:
    settings = with_stored_lists(settings, store)
    calibrators = {partition: load(settings, store, partition, only=key) for partition in store.partitions()}
    holders = [partition for partition, calibrator in calibrators.items() if key in calibrator.slots]
    if not holders:
        raise unknown_key(key)
    if len(holders) > 1:
        raise StateError(
            f'the key {key!r} is in each of partitions {holders}; "streamer check" gives the cure'
        )
    return {"key": key, **calibrators[holders[0]].posterior(key).as_dict()}


def write_coefficients(settings: Settings, store: Store, output: TextIO, only: str | None = None) -> int:
    """Write each key's calibration curve as CSV, and return how many."""
    settings = with_stored_lists(settings, store)
    terms = settings.spec.terms
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(
        map(_as_text, ["key", "n", "noise_std", *terms, *(f"std_error({term})" for term in terms)])
    )
    count = 0
    for partition in store.partitions():
        calibrator = load(settings, store, partition, only)
        keys = sorted(calibrator.slots)
        for some in (keys[first : first + _KEYS_AT_ONCE] for first in range(0, len(keys), _KEYS_AT_ONCE)):
            for key, each in zip(some, calibrator.describe(some), strict=True):
                figures = [each.noise_std, *each.mean.tolist(), *each.std_error.tolist()]
                writer.writerow([_as_text(key), each.n, *(x if math.isfinite(x) else None for x in figures)])
        count += len(calibrator.slots)
    if only is not None and not count:
        raise unknown_key(only)
    return count


def _whole(times: list[float]) -> list[int | None]:
    return [int(time) if time == time else None for time in times]


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
