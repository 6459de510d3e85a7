"""`state export` and `state import`: checkpoint records, unchanged, as JSON lines.

The first line gives the model, each later one a record (its value in base64), and the last the number
of records, so that a backup that was cut short is known for one.
"""

import re
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from streamer.backends.store import Store, latest, unknown_key, with_stored_lists
from streamer.engine.calibrator import Calibrator
from streamer.engine.checkpoint import (
    BOOKMARK,
    FORMAT,
    MODEL,
    POSTERIOR,
    PROGRESS,
    REFERENCE,
    REPLAYED,
    Record,
    check_model,
    features_of,
    key_of,
    model_record,
    seal,
    unseal,
)
from streamer.errors import ConfigurationError, StateError
from streamer.formats.columns import MAX_KEY_BYTES
from streamer.settings import Settings


class _Header(msgspec.Struct):
    streamer_backup: int
    model: dict[str, Any]


class _Entry(msgspec.Struct, gc=False):
    name: str
    value: bytes


class _Footer(msgspec.Struct):
    records: int


def export(settings: Settings, store: Store, output: BinaryIO, only: str | None = None) -> int:
    """Write a backup of all keys or of one, and return how many it holds."""

    def wanted(name: bytes) -> bool:
        if (key := key_of(name)) is not None:
            return only in (None, key)
        return name == MODEL or (only is None and name.startswith((REFERENCE, REPLAYED, PROGRESS)))

    identity, encoder = with_stored_lists(settings, store).spec.identity(), msgspec.json.Encoder()
    output.write(encoder.encode_lines([_Header(FORMAT, identity)]))
    written: set[bytes] = set()
    for partition in store.partitions():
        records = latest(store, partition, wanted)
        if MODEL in records:
            check_model(records.pop(MODEL), identity)
        if PROGRESS in records:
            records.update([seal(b"%b%d" % (BOOKMARK, partition), unseal(PROGRESS, records.pop(PROGRESS)))])
        for name, value in records.items():
            unseal(name, value)
            if name not in written:
                output.write(encoder.encode(_Entry(name.decode(), value)) + b"\n")
            elif key_of(name) is not None:
                raise StateError(
                    f'the key {key_of(name)!r} is in two partitions; "streamer check" gives the cure'
                )
        written.update(records)
    keys = sum(name.startswith(POSTERIOR) for name in written)
    if only is not None and not keys:
        raise unknown_key(only)
    output.write(encoder.encode_lines([_Footer(len(written))]))
    return keys


def read_backup(
    settings: Settings, path: Path, *, renamed_features: bool = False
) -> tuple[Settings, dict[bytes, bytes]]:
    """The settings with a backup's lists, and its records, checked as a worker would check them."""
    decode_entry = msgspec.json.Decoder(_Entry).decode
    records: dict[bytes, bytes] = {}
    with path.open("rb") as file:
        try:
            header = msgspec.json.decode(file.readline().removeprefix(b"\xef\xbb\xbf"), type=_Header)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise ConfigurationError(f'{path} is not a backup made by "streamer state export"') from None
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
    features = features_of(model_record(header.model)[1])
    settings = settings.with_features(_renamed(features, settings) if renamed_features else features)
    _check(settings, header.model, records, renamed_features)
    return settings, records


def _renamed(features: list[str], settings: Settings) -> list[str]:
    """A backup's features under the configured names, where some of those stand for whole lists."""
    parts = [re.split(r"(?=\[\d+\]$)", feature) for feature in features]
    old, new = list(dict.fromkeys(name for name, *_ in parts)), settings.input.features
    if len(old) != len(new):
        return features
    return ["".join([new[old.index(name)], *index]) for name, *index in parts]


def _check(
    settings: Settings, model: dict[str, Any], records: dict[bytes, bytes], renamed_features: bool
) -> None:
    features, stored = list(settings.spec.features), model["features"]
    if stored != features and len(stored) == len(features):
        if not renamed_features:
            raise StateError(
                f"the backup's features are {stored} and this configuration's are {features}: if they are "
                "the same quantities in the same order, add --renamed-features"
            )
        model = model | {"features": features}
    calibrator = Calibrator(settings)
    calibrator.restore([model_record(model)])
    remaining = iter(records.items())
    while stretch := list(islice(remaining, 4096)):
        calibrator.restore(stretch)
    calibrator.finish_restore()


def select(records: dict[bytes, bytes], key: str, new_key: str | None) -> dict[bytes, bytes]:
    """One key's records; under a new key, its posterior alone, since the rest are its own readings."""
    name = POSTERIOR + key.encode()
    if name not in records:
        raise ConfigurationError(f"the backup has no key {key!r}")
    if new_key is None:
        return {name: value for name, value in records.items() if key_of(name) == key}
    if not 0 < len(new_key.encode()) <= MAX_KEY_BYTES:
        raise ConfigurationError(f"a key has 1 to {MAX_KEY_BYTES} bytes")
    return dict([seal(POSTERIOR + new_key.encode(), unseal(name, records[name]))])


def import_records(
    settings: Settings,
    store: Store,
    records: dict[bytes, bytes],
    *,
    partitioner: str | None,
    overwrite: bool,
    whole: bool,
) -> int:
    """Write a backup's records in one transaction, and return how many keys they hold."""
    identity = settings.spec.identity()
    keys = {key for name in records if (key := key_of(name)) is not None}
    owners = {name: _owner(settings, name) for name in records}
    homes = store.place(sorted(set(filter(None, owners.values()))), partitioner)
    changes: dict[int, list[Record]] = {}
    for partition in store.partitions():
        present = latest(store, partition, lambda name: name == MODEL or key_of(name) in keys)
        if (model := present.pop(MODEL, None)) is not None and (not overwrite or _intact(MODEL, model)):
            check_model(model, identity)
        if present and not overwrite:
            raise StateError(f"the key {key_of(min(present))!r} already has state; --overwrite replaces it")
        later = _later_marks(store, partition, records, keys) if present and whole else []
        changes[partition] = [model_record(identity)] if keys else []
        changes[partition] += ((name, None) for name in [*present, *later])
    for name, key in owners.items():
        for partition in changes if key is None else [homes[key]]:
            changes[partition].append((name, records[name]))
    store.write(changes.items())
    return len(keys)


def _owner(settings: Settings, name: bytes) -> str | None:
    """The key whose partition needs this record; None if any partition may."""
    if name.startswith(REFERENCE) and settings.reference and not settings.reference.shared:
        return name.split(b"/", 2)[-1].decode()
    return key_of(name)


def _later_marks(store: Store, partition: int, records: dict[bytes, bytes], keys: set[str]) -> list[bytes]:
    """The files replayed since the backup. With its keys rolled back, they must count as unlearned."""
    marks = list(latest(store, partition, lambda name: name.startswith(REPLAYED) and name not in records))
    others = marks and latest(store, partition, lambda name: bool(key_of(name)) and key_of(name) not in keys)
    if others:
        raise StateError(
            "this database has learned files since the backup, and keys that it lacks, such as "
            f"{key_of(min(others))!r}: import into a new database, or one key at a time with --key"
        )
    return marks


def _intact(name: bytes, value: bytes) -> bool:
    try:
        unseal(name, value)
    except StateError:
        return False
    return True
