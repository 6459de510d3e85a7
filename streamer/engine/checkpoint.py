"""State as named records of versioned, checksummed bytes.

A name is `kind/key`, or `kind/part/key` where a key has several. The records of a named target have
`target/NAME/` in front of that. A value is the format (uint16), the CRC-32C of the name and the payload
(uint32), and the payload; numbers are little-endian throughout. The checksum leaves out the target, so
that state can move from one target to another as it is.
"""

import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from crc32c import crc32c

from streamer.errors import StateError

FORMAT = 2

T = TypeVar("T")
Record = tuple[bytes, bytes | None]
"""A name and its value; None deletes the name."""

MODEL = b"model"
"""The settings that give the other records their meaning, as JSON."""
PROGRESS = b"progress"
"""How far a Kafka partition has been read."""
BOOKMARK = b"progress/"
"""A copy of one partition's `PROGRESS` in a backup."""
REPLAYED = b"replayed/"
"""A file that `replay` has learned."""
LAYOUT = b"layout/"
"""The names and types of the fields in a row, as JSON."""
POSTERIOR = b"posterior/"
"""A key's row of the model."""
LATEST = b"latest/"
"""Those fields of a key's row that readings without a reference have changed since it was written."""
JOURNAL = b"journal/"
"""The events of one transaction, kept until every key in it has been written since."""
DORMANT = b"dormant/"
"""What waits for a key that the partition does not hold: a curve, or the id of its last record."""
TARGET = b"target/"
"""Followed by a target's name, and then by one of the other names."""
POOL = b"pool/"
"""What the keys of a pool have learned together."""
SENSOR = b"sensor/"
"""A key's clock and cadence in the reference join."""
WAITING = b"waiting/"
"""A block of a key's readings that wait for a reference."""
REFERENCE = b"reference/"
"""A site's value that waits for readings."""

_HEADER = struct.Struct("<HI")


class _Features(msgspec.Struct):
    features: list[str]


def seal(name: bytes, payload: bytes, version: int = FORMAT) -> tuple[bytes, bytes]:
    return name, _HEADER.pack(version, crc32c(payload, crc32c(name))) + payload


def unseal(name: bytes, value: bytes) -> bytes:
    """The payload of a record in this format or an earlier one, which `format_of` tells apart."""
    if len(value) >= _HEADER.size:
        version, checksum = _HEADER.unpack_from(value)
        if version > FORMAT:
            raise StateError(
                f"checkpoint {_text(name)!r} is in format {version}, newer than the {FORMAT} that this "
                "Streamer reads: upgrade Streamer (if no newer one wrote it, it is corrupt)"
            )
        payload = value[_HEADER.size :]
        bare = split_target(name)[1] if name.startswith(TARGET) else name
        if version and checksum == crc32c(payload, crc32c(bare)):
            return payload
    raise corrupt(name, "its checksum does not match")


def format_of(value: bytes) -> int:
    return int.from_bytes(value[:2], "little")


def target_prefix(target: str) -> bytes:
    """What the names of a target's records begin with. The only target of a plain configuration is ""."""
    return b"%b%b/" % (TARGET, target.encode()) if target else b""


def split_target(name: bytes) -> tuple[str, bytes]:
    """The target that a record belongs to, and the rest of its name."""
    if not name.startswith(TARGET):
        return "", name
    target, _, rest = name.removeprefix(TARGET).partition(b"/")
    return _text(target), rest


def renamed(record: tuple[bytes, bytes], new_key: str) -> tuple[bytes, bytes]:
    """One of a key's records, as a record of another key."""
    name, value = record
    target, bare = split_target(name)
    stem = bare.removesuffix((key_of(name) or "").encode())
    new_name, new_value = seal(stem + new_key.encode(), unseal(name, value), format_of(value))
    return target_prefix(target) + new_name, new_value


def decode(name: bytes, value: bytes, kind: type[T], decoder: Callable[..., T]) -> T:
    """Unseal a record whose payload is JSON or MessagePack."""
    try:
        return decoder(unseal(name, value), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise corrupt(name, str(error)) from None


def corrupt(name: bytes, cause: str) -> StateError:
    cure = 'bring back a backup with "streamer state import --overwrite"'
    if key_of(name) is not None:
        cure += ', or forget that key with "streamer state reset"'
    return StateError(f"checkpoint {_text(name)!r} is corrupt ({cause}): {cure}")


def key_of(name: bytes) -> str | None:
    """The stream key that a record belongs to, if to any."""
    name = split_target(name)[1]
    if name.startswith((POSTERIOR, LATEST, DORMANT, SENSOR)):
        return _text(name.partition(b"/")[2])
    if name.startswith(WAITING):
        return _text(name.split(b"/", 2)[-1])
    return None


def model_record(identity: dict[str, Any]) -> tuple[bytes, bytes]:
    return seal(MODEL, msgspec.json.encode(identity))


def stored_features(stretches: Iterable[Iterable[Record]]) -> dict[str, list[str]]:
    """The features of each target that has an intact `MODEL` record among these."""
    features = {}
    for records in stretches:
        for name, value in records:
            if value and name.endswith(MODEL) and (parts := split_target(name))[1] == MODEL:
                with suppress(StateError):
                    features[parts[0]] = features_of(value)
    return features


def features_of(model: bytes) -> list[str]:
    return decode(MODEL, model, _Features, msgspec.json.decode).features


def check_model(value: bytes, identity: dict[str, Any]) -> None:
    """Refuse state whose `MODEL` record describes another model."""
    stored = decode(MODEL, value, dict[str, Any], msgspec.json.decode)
    current = msgspec.json.decode(msgspec.json.encode(identity))
    differences = [
        f"{name} was {_json(stored.get(name))} and is now {_json(current.get(name))}"
        for name in sorted(stored | current)
        if stored.get(name) != current.get(name)
    ]
    if differences:
        raise StateError(
            f"the state was made under another model ({'; '.join(differences)}): put those settings "
            "back, or start afresh under a new name or in a new database"
        )


def _json(value: object) -> str:
    return "unset" if value is None else msgspec.json.encode(value).decode()


def _text(name: bytes) -> str:
    return name.decode(errors="replace")
