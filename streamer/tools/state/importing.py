"""`state import`: a whole backup, chosen keys of one, or one key's calibration for another key."""

from collections import defaultdict
from collections.abc import Collection

from streamer.backends.store import StateStore, latest
from streamer.engine.checkpoint import (
    DORMANT,
    LATEST,
    LAYOUT,
    MODEL,
    POSTERIOR,
    REFERENCE,
    REPLAYED,
    key_of,
    renamed,
    split_target,
)
from streamer.engine.commands import Curve, Import
from streamer.errors import ConfigurationError, StateError
from streamer.formats.columns import MAX_KEY_BYTES
from streamer.settings import Settings
from streamer.tools.state.backup import Backup, Records, keys_with_curves
from streamer.tools.state.change import adopt
from streamer.tools.state.orders import Whereabouts, carry_out, in_parts, is_kind, obey


class Importer:
    def __init__(
        self, backup: Backup, store: StateStore, *, partitioner: str | None, overwrite: bool
    ) -> None:
        self._backup, self._settings, self._store = backup, backup.settings, store
        self._partitioner, self._overwrite = partitioner, overwrite
        self._targets = {split_target(name)[0] for name in backup.records}

    def whole(self) -> int:
        """Load everything in one transaction, which needs the workers stopped. Returns how many keys."""
        records, store = self._backup.records, self._store
        keys = _keys_of(records)
        found = self._make_room(keys)
        owners = {name: _owner(self._settings, name) for name in records}
        homes = self._homes(set(filter(None, owners.values())), found)
        shares: dict[int, dict[str, bytes]] = {number: {} for number in store.partitions()}
        for name, key in owners.items():
            for number in [homes[key]] if key in homes else shares:
                shares[number][name.decode()] = records[name]
        effects = obey(self._settings, store, {number: [Import(share)] for number, share in shares.items()})
        takes_back = found.holders and self._targets == self._settings.by_target.keys()
        unlearned = self._replayed_since(keys) if takes_back else []
        effects[0].state += [*((name, None) for name in unlearned), *self._backup.positions.items()]
        store.write(effects)
        return len(keys_with_curves(records))

    def keys(self, keys: Collection[str]) -> None:
        """Load chosen keys, whether or not workers run."""
        self._load(self._records_of(keys))

    def same_device(self, key: str, new_key: str) -> None:
        """A key's posterior goes on under a new name. Its readings in the join stay behind."""
        _check_key(new_key)
        records = self._records_of([key]).items()
        self._load(dict(renamed(each, new_key) for each in records if is_kind(each[0], POSTERIOR, LATEST)))

    def copy(self, key: str, new_key: str) -> None:
        """Another device starts from a key's curve, which it has only borrowed."""
        _check_key(new_key)
        self._records_of([key])
        self._make_room([new_key])
        curves = {}
        for target, calibrator in self._backup.partition.calibrators.items():
            if key in calibrator.slots and None not in (donor := calibrator.posterior(key).as_dict())["mean"]:
                curves[target] = [Curve(new_key, donor["mean"], donor["covariance"], donor["noise_std"])]
        if not curves:
            raise ConfigurationError(f"the key {key!r} has learned too little to have a curve to copy")
        adopt(self._settings, self._store, curves, "copy", self._partitioner)

    def _records_of(self, keys: Collection[str]) -> Records:
        wanted = set(keys)
        records = {name: value for name, value in self._backup.records.items() if key_of(name) in wanted}
        if absent := wanted - _keys_of(records):
            raise ConfigurationError(f"the backup has no key {min(absent)!r}")
        return records

    def _load(self, records: Records) -> None:
        keys = _keys_of(records)
        homes = self._homes(keys, self._make_room(keys))
        models = {
            name.decode(): value
            for name, value in self._backup.records.items()
            if is_kind(name, MODEL, LAYOUT)
        }
        by_home: dict[int, dict[str, dict[str, bytes]]] = defaultdict(lambda: defaultdict(dict))
        for name, value in records.items():
            key = key_of(name) or ""
            by_home[homes[key]][key][name.decode()] = value
        orders = {
            number: [
                Import(models | {name: value for each in part for name, value in each.items()}, recorded=True)
                for part in in_parts(by_key.values(), lambda each: sum(map(len, each.values())))
            ]
            for number, by_key in by_home.items()
        }
        carry_out(self._settings, self._store, orders)

    def _make_room(self, keys: Collection[str]) -> Whereabouts:
        """Refuse to replace state unless the user has allowed it."""
        found = Whereabouts(self._store, keys, self._targets)
        if found.holders and not self._overwrite:
            raise StateError(f"the key {min(found.holders)!r} already has state; --overwrite replaces it")
        return found

    def _homes(self, keys: set[str], found: Whereabouts) -> dict[str, int]:
        homes = found.homes()
        return homes | self._store.place(keys - homes.keys(), self._partitioner, search=True)

    def _replayed_since(self, keys: set[str]) -> list[bytes]:
        """The marks of rows replayed since the backup. With its keys taken back, they are unlearned."""
        store, earlier = self._store, self._backup.positions
        marks = list(latest(store, 0, lambda name: name.startswith(REPLAYED) and name not in earlier))
        if marks and (others := Whereabouts(store, None).holders.keys() - keys):
            raise StateError(
                "this database has learned files since the backup, and keys that it lacks, such as "
                f"{min(others)!r}: import into a new database, or chosen keys with --key"
            )
        return marks


def _keys_of(records: Records) -> set[str]:
    return {key_of(name) or "" for name in records if is_kind(name, POSTERIOR)}


def _owner(settings: Settings, name: bytes) -> str | None:
    """The key whose partition needs this record; None if any partition may."""
    bare = split_target(name)[1]
    if bare.startswith(REFERENCE) and settings.reference and not settings.reference.shared:
        return bare.split(b"/", 2)[-1].decode()
    return None if bare.startswith(DORMANT) else key_of(name)


def _check_key(key: str) -> None:
    if not 0 < len(key.encode()) <= MAX_KEY_BYTES:
        raise ConfigurationError(f"a key has 1 to {MAX_KEY_BYTES} bytes")
