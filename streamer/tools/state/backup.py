"""Backup files: stored records as JSON lines.

The first line gives each target's model, each later one a record (its value in base64), and the last the
number of records, so that a backup that was cut short is known for one.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from streamer.backends.store import StateStore, latest, with_stored_schema
from streamer.engine.checkpoint import (
    DORMANT,
    FORMAT,
    LAYOUT,
    MODEL,
    POSTERIOR,
    REPLAYED,
    decode,
    key_of,
    model_record,
    split_target,
    target_prefix,
    unseal,
)
from streamer.engine.dormant import Dormant
from streamer.engine.partition import Partition
from streamer.errors import ConfigurationError, StateError
from streamer.formats.decoding import settle_schema
from streamer.settings import Settings
from streamer.tools.state.orders import chosen_targets, is_kind, require_known, split_key

Records = dict[bytes, bytes]
Models = dict[str, dict[str, Any]]
"""The identity of each target's model."""


class _Header(msgspec.Struct, omit_defaults=True):
    streamer_backup: int
    model: dict[str, Any] | None = None
    """Of a configuration without `[targets]`."""
    targets: Models = {}


class _Entry(msgspec.Struct, gc=False):
    name: str
    value: bytes


class _Footer(msgspec.Struct):
    records: int


@dataclass(frozen=True)
class Backup:
    """A backup that fits a configuration, and that opens as a worker would open it."""

    settings: Settings
    """With the backup's list lengths."""
    records: Records
    """The state, with its models."""
    positions: Records
    """How far the input had been read: Kafka's offsets, or the rows that `replay` had learned."""
    partition: Partition
    """All the keys, restored."""


def export(
    settings: Settings, store: StateStore, output: BinaryIO, only: list[str] | None, target: str | None
) -> int:
    """Write a backup of all keys or of some, and return how many it holds."""
    settings, targets = with_stored_schema(settings, store), chosen_targets(settings, target)
    models = {name: settings.by_target[name].spec.identity() for name in targets}
    encode = msgspec.json.Encoder().encode
    output.write(encode(_Header(FORMAT, models.pop("", None), models)) + b"\n")
    written: set[bytes] = set()
    standby: Records = {}

    def write(records: Records) -> None:
        for name, value in records.items():
            unseal(name, value)
            if name not in written:
                output.write(encode(_Entry(name.decode(), value)) + b"\n")
            elif (key := key_of(name)) is not None:
                raise split_key(key)
        written.update(records)

    for number in store.partitions():
        records = _snapshot(settings, store, number, targets, set(only) if only else None)
        standby |= {name: records.pop(name) for name in list(records) if is_kind(name, DORMANT)}
        write(records | ({} if only else store.positions(number)))
    # Every partition may keep a curve for a key, but only until one of them holds the key.
    write(
        {name: value for name, value in standby.items() if name.replace(DORMANT, POSTERIOR, 1) not in written}
    )
    keys = keys_with_curves({name: standby.get(name, b"") for name in written})
    require_known(only or (), keys)
    output.write(encode(_Footer(len(written))) + b"\n")
    return len(keys)


def _snapshot(
    settings: Settings, store: StateStore, number: int, targets: list[str], only: set[str] | None
) -> Records:
    """A partition's records with the journal worked into the rows, and without its models."""

    def wanted(name: bytes) -> bool:
        key = key_of(name)
        return split_target(name)[0] in targets and (key is None or only is None or key in only)

    stored = latest(store, number, lambda name: wanted(name) or is_kind(name, MODEL))
    partition = Partition(settings, number, len(store.partitions()))
    partition.restore(stored.items())
    partition.finish_restore()
    return {
        name: value
        for name, value in (stored | dict(partition.flush("whole").state)).items()
        if value is not None and wanted(name) and not is_kind(name, MODEL) and not is_position(name)
        if only is None or key_of(name) is not None or is_kind(name, LAYOUT)
    }


def read_backup(settings: Settings, path: Path, *, target: str | None, renamed_features: bool) -> Backup:
    models, records = _parse(path)
    positions = {name: records.pop(name) for name in list(records) if is_position(name)}
    sources = _match_targets(settings, models, target)
    features = {}
    for name, source in sources.items():
        stored, configured = models[source]["features"], settings.by_target[name].input.features
        features[name] = _renamed(stored, configured) if renamed_features else stored
    unsettled, settings = settings, settle_schema(settings, features, list) or settings
    state: Records = {}
    for name, source in sources.items():
        model = _with_features(models[source], list(settings.by_target[name].spec.features), renamed_features)
        own = {
            bare: value
            for each, value in records.items()
            for owner, bare in [split_target(each)]
            if owner == source
        }
        own.update([model_record(model)])
        state |= {target_prefix(name) + bare: value for bare, value in own.items()}
    partition = Partition(settings)
    partition.restore(state.items())
    partition.finish_restore()
    if not any(map(key_of, state)):
        # A backup with no keys must not fix the lengths of lists.
        return Backup(unsettled, {}, positions, partition)
    return Backup(settings, state, positions, partition)


def keys_with_curves(records: Records) -> set[str]:
    """The keys that have a posterior among these records, or a curve on standby."""
    return {
        key_of(name) or ""
        for name, value in records.items()
        if is_kind(name, POSTERIOR)
        or (is_kind(name, DORMANT) and decode(name, value, Dormant, msgspec.json.decode).curve)
    }


def is_position(name: bytes) -> bool:
    return name.startswith((REPLAYED, b"progress"))


def _parse(path: Path) -> tuple[Models, Records]:
    decode_entry = msgspec.json.Decoder(_Entry).decode
    records: Records = {}
    with path.open("rb") as file:
        try:
            header = msgspec.json.decode(file.readline().removeprefix(b"\xef\xbb\xbf"), type=_Header)
            models = header.targets or {"": header.model or {}}
            msgspec.convert([model.get("features") for model in models.values()], list[list[str]])
        except (msgspec.DecodeError, UnicodeDecodeError):
            cure = ': load coefficients with "streamer state set"' if path.suffix.lower() == ".csv" else ""
            raise ConfigurationError(
                f'{path} is not a backup made by "streamer state export"{cure}'
            ) from None
        if header.streamer_backup > FORMAT:
            raise StateError(
                f"{path} is in format {header.streamer_backup}, newer than this Streamer: upgrade it"
            )
        lines = filter(bytes.strip, file)
        last = next(lines, b"")
        try:
            for line in lines:
                entry, last = decode_entry(last), line
                records[entry.name.encode()] = entry.value
            whole = msgspec.json.decode(last, type=_Footer).records == len(records)
        except (msgspec.DecodeError, UnicodeDecodeError):
            whole = False
    if not whole:
        raise StateError(f"{path} is cut short or damaged after {len(records)} records; nothing was imported")
    return models, records


def _match_targets(settings: Settings, models: Models, target: str | None) -> dict[str, str]:
    """For each configured target that is imported, the backup's target that it is taken from."""
    if target is None:
        if unknown := [name for name in models if name not in settings.by_target]:
            cause = (
                f"the target {unknown[0]!r}, which this configuration lacks" if unknown[0] else "no targets"
            )
            raise ConfigurationError(f"the backup has {cause}: choose the one to import with --target")
        return {name: name for name in models}
    ours, theirs = (target if target in each else "" for each in (settings.targets, models))
    if ours not in settings.by_target or theirs not in models or not (ours or theirs):
        raise ConfigurationError(f"the backup or the configuration has no target {target!r}")
    return {ours: theirs}


def _renamed(stored: list[str], configured: tuple[str, ...]) -> list[str]:
    """A backup's features under the configured names, where some of those stand for whole lists."""
    parts = [re.split(r"(?=\[\d+\]$)", feature) for feature in stored]
    names = list(dict.fromkeys(name for name, *_ in parts))
    if len(names) != len(configured):
        return stored
    return ["".join([configured[names.index(name)], *index]) for name, *index in parts]


def _with_features(model: dict[str, Any], features: list[str], renamed_features: bool) -> dict[str, Any]:
    stored = model["features"]
    if stored == features or len(stored) != len(features):
        return model
    if not renamed_features:
        raise StateError(
            f"the backup's features are {stored} and this configuration's are {features}: if they are "
            "the same quantities in the same order, add --renamed-features"
        )
    return model | {"features": features}
