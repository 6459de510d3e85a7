"""The library's files: a bank of keys as a NumPy archive, which holds no pickle."""

import json
import zipfile
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.model.bank import Bank
from streamer.model.pool.pool import PARTS

VERSION = 2
_KEYS_AT_ONCE = 4096


class Archive(NamedTuple):
    settings: dict[str, Any]
    header: dict[str, Any]
    arrays: dict[str, NDArray[Any]]

    def fill(self, bank: Bank) -> None:
        """Give a bank that holds only slot 0 all that was saved."""
        rows = self.arrays["rows"]
        bank.slots_of(self.header["keys"])
        if len(rows) != len(bank):
            raise ValueError(f"it has {len(rows)} rows for {len(bank)} keys")
        for slots in _in_parts(len(rows)):
            if self.header["version"] == 1:
                bank.posteriors.load_format_1(slots, rows[slots])
            else:
                bank.load(slots, list(map(bytes, rows[slots])), self.header["layout"])
        for part in PARTS if bank.pool else ():
            prefix = f"pool.{part}."
            fields = {
                name.removeprefix(prefix): bytes(value)
                for name, value in self.arrays.items()
                if name.startswith(prefix)
            }
            bank.pool.load(part, fields)  # type: ignore[union-attr]
        bank.seed_pool()


def write_archive(path: str | PathLike[str], kind: str, bank: Bank) -> None:
    """The file at `path` is replaced only once the new one is whole. Slot 0 has no key."""
    header = {"kind": kind, "version": VERSION, "spec": asdict(bank.spec), "layout": bank.layout}
    held = np.fromiter(bank.slots.values(), np.int64, len(bank))
    rows = np.empty(len(held), f"V{len(bank.dump([0])[0])}")
    for places in _in_parts(len(held)):
        rows[places] = np.frombuffer(b"".join(bank.dump(held[places])), rows.dtype)
    blobs = {"header": json.dumps(header | {"keys": list(bank.slots)[1:]}).encode()}
    if bank.pool:
        blobs |= {
            f"pool.{part}.{name}": value for part in PARTS for name, value in bank.pool.dump(part).items()
        }
    arrays: dict[str, Any] = {name: np.frombuffer(value, np.uint8) for name, value in blobs.items()}
    with TemporaryDirectory(dir=Path(path).parent) as folder:
        draft = Path(folder, "draft.npz")
        np.savez(draft, rows=rows, **arrays)
        draft.replace(path)


def read_archive(path: str | PathLike[str], kind: str) -> Archive:
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = dict(archive)
        header = json.loads(arrays["header"].tobytes())
        found, version, settings = header["kind"], header["version"], dict(header["spec"])
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, EOFError) as error:
        raise damaged(path, kind, error) from error
    if found != kind or version not in range(1, VERSION + 1):
        raise ValueError(
            f"{path} holds a {found} of version {version}, not a {kind} of version 1 to {VERSION}"
        )
    return Archive(settings, header, arrays)


def damaged(path: str | PathLike[str], kind: str, cause: Exception) -> ValueError:
    return ValueError(f"{path} is damaged, or is not a saved {kind}: {cause}")


def _in_parts(count: int) -> list[NDArray[np.int64]]:
    """Slots a few thousand at a time, so that a million rows are not held three times over."""
    return np.array_split(np.arange(count), count // _KEYS_AT_ONCE + 1)
