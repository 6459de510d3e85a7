"""`state reset` and `state expire`: forgetting keys, whether or not workers run."""

import msgspec

from streamer.backends.store import Store, latest, load, unknown_key, with_stored_lists
from streamer.engine.checkpoint import Record, key_of
from streamer.engine.commands import Expire, Reset
from streamer.settings import Settings


def reset(store: Store, key: str) -> None:
    tombstones: dict[int, list[Record]] = {}
    for partition in store.partitions():
        if names := latest(store, partition, lambda name: key_of(name) == key):
            tombstones[partition] = [(name, None) for name in names]
    if not tombstones:
        raise unknown_key(key)
    if not store.tell_workers(list(tombstones), msgspec.json.encode(Reset(key))):
        store.write(tombstones.items())


def expire(settings: Settings, store: Store, before: float) -> int:
    """Forget the keys whose last reading is older than `before`, and return how many there were."""
    settings = with_stored_lists(settings, store)
    command = msgspec.json.encode(Expire(before))
    tombstones: dict[int, list[Record]] = {}
    count = 0
    for partition in store.partitions():
        calibrator = load(settings, store, partition)
        if idle := calibrator.idle_keys(before):
            count += len(idle)
            calibrator.obey(command)
            tombstones[partition] = calibrator.checkpoint()
    if tombstones and not store.tell_workers(list(tombstones), command):
        store.write(tombstones.items())
    return count
