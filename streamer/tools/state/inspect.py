"""`state list`, `state show` and `state export --format csv`: reading posteriors."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, TextIO

import msgspec
import numpy as np

from streamer.backends.store import StateStore, calibration_rows, load, with_stored_schema
from streamer.engine.calibrator import Calibrator
from streamer.engine.effects import Effects
from streamer.engine.partition import Partition
from streamer.errors import StreamerError
from streamer.model.results import STATUSES, Floats, Posterior
from streamer.settings import Settings
from streamer.tools.state.coefficients import write_table
from streamer.tools.state.orders import Whereabouts, chosen_targets, require_known, split_key

_KEYS_AT_ONCE = 500


def list_keys(settings: Settings, store: StateStore, target: str | None) -> Iterator[dict[str, Any]]:
    """A line for each key and target, a partition at a time."""
    for number, calibrator in _calibrators(settings, store, target):
        yield from summaries(calibrator, sorted(calibrator.slots), number)


def summaries(calibrator: Calibrator, keys: list[str], partition: int | None) -> Iterator[dict[str, Any]]:
    slots = np.array([calibrator.slots[key] for key in keys], np.int64)
    summary = calibrator.summary(slots)
    columns: dict[str, list[Any]] = {
        "key": keys,
        **({"target": [calibrator.target] * len(keys)} if calibrator.target else {}),
        "partition": [partition] * len(keys),
        "n": summary.n.tolist(),
        "status": [STATUSES[status] for status in summary.status.tolist()],
        "frozen": summary.frozen.tolist(),
        "calibration": [record_id or None for record_id in summary.calibration.tolist()],
        "noise_std": summary.noise_std.tolist(),
        "last_reading_time": _whole(summary.last_reading_time),
        "last_reference_time": _whole(summary.last_reference_time),
        "last_arrival_time": _whole(calibrator.arrival_times(slots)),
    }
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def show(settings: Settings, store: StateStore, key: str, target: str | None) -> dict[str, Any]:
    """With `[targets]`, and none chosen, the posteriors are under `targets` as in a prediction."""
    posteriors: dict[str, dict[str, Any]] = {}
    for _, calibrator in _calibrators(settings, store, target, {key}):
        if key in calibrator.slots:
            if calibrator.target in posteriors:
                raise split_key(key)
            [line] = summaries(calibrator, [key], None)
            standing = {name: line[name] for name in ("frozen", "calibration")}
            posteriors[calibrator.target] = calibrator.posterior(key).as_dict() | standing
    require_known([key], [key] if posteriors else [])
    return {"key": key, **(posteriors.get(target or "") or {"targets": posteriors})}


def show_fleet(settings: Settings, store: StateStore, target: str | None) -> dict[str, Any]:
    """Every partition holds the same curve, so the first is asked."""
    partition = load(with_stored_schema(settings, store), store)
    curves = {
        name: curve.as_dict()
        for name in chosen_targets(settings, target)
        if (curve := partition.calibrators[name].bank.fleet_curve())
    }
    if not curves:
        raise StreamerError(
            "the fleet has no curve yet: it needs model.pool = true, and keys with references"
        )
    return curves.get(target or "") or {"targets": curves}


def history(settings: Settings, store: StateStore, key: str, target: str | None) -> list[dict[str, Any]]:
    """The key's records. For a key on standby, the last are those that its first reading will commit."""
    targets, found = chosen_targets(settings, target), Whereabouts(store, [key])
    records = list(store.history([key]))
    if key in found.traces and key not in found.holders:
        waking = Effects(0)
        for _ in _calibrators(settings, store, target, {key}, waking):
            pass
        records += (msgspec.json.decode(text) for _, text in calibration_rows(waking))
    require_known([key], [key] if records else found.traces)
    return [record for record in records if record.get("target", "") in targets]


def write_coefficients(
    settings: Settings, store: StateStore, output: TextIO, only: list[str] | None, target: str | None
) -> int:
    """Write each key's calibration curve as CSV, and return how many keys there were."""
    settings = with_stored_schema(settings, store)
    written: set[str] = set()

    def rows() -> Iterator[tuple[str, str, Posterior]]:
        for _, calibrator in _calibrators(settings, store, target, only and set(only)):
            keys = sorted(calibrator.slots)
            written.update(keys)
            for first in range(0, len(keys), _KEYS_AT_ONCE):
                some = keys[first : first + _KEYS_AT_ONCE]
                for key, posterior in zip(some, calibrator.describe(some), strict=True):
                    yield calibrator.target, key, posterior

    terms = {name: settings.by_target[name].spec.terms for name in chosen_targets(settings, target)}
    write_table(output, terms, rows())
    require_known(only or (), written)
    return len(written)


def _calibrators(
    settings: Settings,
    store: StateStore,
    target: str | None,
    only: Collection[str] | None = None,
    waking: Effects | None = None,
) -> Iterator[tuple[int | None, Calibrator]]:
    """Each partition's calibrators, with its number.

    Last come the keys on standby, which have no partition yet. They are shown as their first reading will
    find them, and `waking` takes the effects of that.
    """
    settings, targets = with_stored_schema(settings, store), chosen_targets(settings, target)
    held: dict[str, set[str]] = defaultdict(set)
    standby = Partition(settings).calibrators
    for number in store.partitions():
        partition = load(settings, store, number, only=only)
        for name in targets:
            calibrator, waiting = partition.calibrators[name], standby[name].dormant
            held[name].update(calibrator.slots)
            for key, each in calibrator.dormant.items():
                if each.curve and each.last_id >= waiting.get(key, each).last_id:
                    waiting.put(key, each)
            yield number, calibrator
    for name in targets:
        standby[name].admit(
            [key for key in standby[name].dormant if key not in held[name]], waking or Effects(0)
        )
        yield None, standby[name]


def _whole(times: Floats) -> list[int | None]:
    return [int(time) if time == time else None for time in times.tolist()]
