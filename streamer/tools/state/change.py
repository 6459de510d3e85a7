"""`state set`, `freeze`, `thaw`, `rollback`, `reset` and `expire`. All of them work while workers run."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from streamer.backends.store import StateStore, load, with_stored_schema
from streamer.engine.commands import Adopt, Command, Curve, Expire, Freeze, Reset, Thaw
from streamer.errors import StreamerError
from streamer.settings import Settings
from streamer.tools.state.coefficients import CoefficientTable
from streamer.tools.state.inspect import summaries
from streamer.tools.state.orders import Whereabouts, carry_out, chosen_targets, in_parts, obey, require_known

log = logging.getLogger(__name__)

_NUMBER_BYTES = 25


def set_curves(
    settings: Settings, store: StateStore, path: Path, target: str | None, partitioner: str | None
) -> None:
    settings = with_stored_schema(settings, store)
    table = CoefficientTable(path, settings, chosen_targets(settings, target))
    curves = table.curves()
    if table.unused_columns:
        log.warning("%s: these columns are not used: %s", path, ", ".join(table.unused_columns))
    if table.keys_without_curves:
        log.warning("%s: passed over %d keys that had no curve yet", path, table.keys_without_curves)
    if settings.lists is None and table.settings.lists:
        # Workers that have not yet seen a list would take it for one number, and refuse the curves.
        store.write(obey(table.settings, store, {number: [] for number in store.partitions()}))
    adopt(table.settings, store, curves, "set", partitioner)
    log.info("set %d keys", len({curve.key for each in curves.values() for curve in each}))


def adopt(
    settings: Settings,
    store: StateStore,
    curves: Mapping[str, Sequence[Curve]],
    reason: Literal["set", "rollback", "copy"],
    partitioner: str | None = None,
) -> None:
    """Give keys these curves, which are by target.

    If nothing shows which partition a key will appear in, every partition keeps its curve on standby.
    """
    keys = {curve.key for each in curves.values() for curve in each}
    homes = Whereabouts(store, keys).homes()
    homes |= store.place(keys - homes.keys(), partitioner, search=False)
    orders: dict[int, list[Command]] = defaultdict(list)
    for target, own in curves.items():
        by_home: dict[int | None, list[Curve]] = defaultdict(list)
        for curve in own:
            by_home[homes.get(curve.key)].append(curve)
        for home, group in by_home.items():
            commands = [Adopt(part, reason, target, home is None) for part in in_parts(group, _curve_bytes)]
            for number in store.partitions() if home is None else [home]:
                orders[number] += commands
    carry_out(settings, store, orders)
    if unplaced := len(keys - homes.keys()):
        log.info("%d keys have sent nothing yet, and each takes its curve at its first reading", unplaced)


def freeze(settings: Settings, store: StateStore, keys: list[str] | None, target: str | None) -> int:
    """None is every key. Returns how many there were."""
    return _switch_learning(settings, store, Freeze, keys, target)


def thaw(settings: Settings, store: StateStore, keys: list[str] | None, target: str | None) -> int:
    return _switch_learning(settings, store, Thaw, keys, target)


def _switch_learning(
    settings: Settings,
    store: StateStore,
    kind: type[Freeze | Thaw],
    keys: list[str] | None,
    target: str | None,
) -> int:
    chosen_targets(settings, target)
    traces = Whereabouts(store, keys).traces
    require_known(keys or (), traces)
    orders = {
        number: [kind(part, target) for part in in_parts(_keys_in(number, traces), _key_bytes)]
        for number in store.partitions()
    }
    carry_out(settings, store, orders)
    return len(traces)


def rollback(
    settings: Settings,
    store: StateStore,
    keys: list[str] | None,
    target: str | None,
    *,
    until: float | None,
    record_id: int | None,
) -> None:
    """Take each key back to its last curve at or before a time, or else to the record with an id."""
    targets = chosen_targets(settings, target)
    asked = set(Whereabouts(store, None, targets).holders if keys is None else keys)
    chosen: dict[tuple[str, str], dict[str, Any]] = {}
    times: dict[tuple[str, str], float] = defaultdict(lambda: -math.inf)
    for record in store.history(asked):
        owner = record["key"], record.get("target", "")
        # A record with no time comes just after the one before it.
        times[owner] = math.nextafter(times[owner], math.inf) if record["time"] is None else record["time"]
        wanted = record["id"] == record_id if until is None else times[owner] <= until
        if wanted and owner[1] in targets and any(weight is not None for weight in record["mean"]):
            chosen[owner] = record
    if lacking := sorted(asked - {key for key, _ in chosen}):
        which = "by that time" if record_id is None else f"with the id {record_id}"
        if keys is not None or not chosen:
            raise StreamerError(
                f"the key {lacking[0]!r} has no recorded curve {which}, so nothing was rolled back; "
                '"streamer state history" shows its records'
            )
        log.warning(
            "%d keys have no record %s, and stay as they are: %r, ...", len(lacking), which, lacking[0]
        )
    curves = defaultdict(list)
    for (key, name), record in chosen.items():
        figures = (record[field] for field in ("mean", "covariance", "noise_std", "n", "time"))
        curves[name].append(Curve(key, *figures))
    adopt(settings, store, curves, "rollback")
    for (key, name), record in chosen.items():
        log.info("%r%s is back at record %d (%s)", key, name and f" ({name})", record["id"], record["reason"])


def reset(settings: Settings, store: StateStore, keys: list[str], target: str | None) -> None:
    chosen_targets(settings, target)
    traces = Whereabouts(store, keys).traces
    require_known(keys, traces)
    orders = {
        number: [Reset(key, target) for key in _keys_in(number, traces)] for number in store.partitions()
    }
    carry_out(settings, store, orders)


def idle_keys(settings: Settings, store: StateStore, before: float) -> Iterator[dict[str, Any]]:
    """The line of `state list` for each key that has sent nothing since that time."""
    settings = with_stored_schema(settings, store)
    for number in store.partitions():
        for calibrator in load(settings, store, number).calibrators.values():
            yield from summaries(calibrator, calibrator.idle_keys(before), number)


def expire(settings: Settings, store: StateStore, before: float) -> int:
    """Returns how many keys were idle. One whose reading comes first is spared."""
    idle = list(idle_keys(settings, store, before))
    carry_out(settings, store, {line["partition"]: [Expire(before)] for line in idle})
    return len({line["key"] for line in idle})


def _keys_in(partition: int, traces: Mapping[str, set[int]]) -> list[str]:
    return [key for key, numbers in traces.items() if partition in numbers]


def _curve_bytes(curve: Curve) -> int:
    terms = len(curve.mean)
    return _key_bytes(curve.key) + _NUMBER_BYTES * (3 + terms + (terms**2 if curve.covariance else 0))


def _key_bytes(key: str) -> int:
    return len(key.encode()) + 3
