"""What a partition keeps for keys that it does not hold, until their next reading."""

import msgspec

from streamer.engine.checkpoint import DORMANT, Record, decode, key_of, seal
from streamer.engine.commands import Curve


class Dormant(msgspec.Struct, omit_defaults=True, gc=False):
    last_id: int = 0
    """Of the last calibration record of a key that was reset."""
    last_time: float | None = None
    """Of the same record."""
    curve: Curve | None = None
    """A curve that was set before anyone knew which partition the key would appear in."""
    reason: str = "set"
    frozen: bool = False
    """Whether the key is to be frozen as soon as it has taken that curve."""


class DormantKeys(dict[str, Dormant]):
    """Change it only through `put` and `take`, which note what must be stored."""

    def __init__(self) -> None:
        super().__init__()
        self._unsaved: set[str] = set()

    def put(self, key: str, dormant: Dormant) -> None:
        self[key] = dormant
        self._unsaved.add(key)

    def take(self, key: str) -> Dormant:
        """Remove a key. One that is absent has nothing waiting."""
        if key in self:
            self._unsaved.add(key)
        return self.pop(key, Dormant())

    def set_frozen(self, keys: list[str], frozen: bool) -> None:
        """Only a key that has a curve waiting can be frozen."""
        for key in keys:
            if key in self and self[key].curve:
                self.put(key, msgspec.structs.replace(self[key], frozen=frozen))

    def checkpoint(self) -> list[Record]:
        unsaved, self._unsaved = sorted(self._unsaved), set()
        return [
            seal(name, msgspec.json.encode(self[key])) if key in self else (name, None)
            for key in unsaved
            for name in [DORMANT + key.encode()]
        ]

    def restore(self, name: bytes, value: bytes | None) -> None:
        key = key_of(name) or ""
        self.pop(key, None)
        if value is not None:
            self[key] = decode(name, value, Dormant, msgspec.json.decode)
