"""What the engine knows of each key beside its model: how far the store lags behind it."""

import numpy as np

from streamer.model.results import Integers

_COLUMNS = ("number", "arrival_ms", "behind_since", "learned", "unrecorded")


class Ledger:
    """Columns by slot. They are longer than the bank, and hold a free slot's values beyond its end."""

    def __init__(self) -> None:
        self.number = np.zeros(0, np.uint32)
        """The key's number in the journal; 0 until the store holds a row that has one."""
        self.arrival_ms = np.zeros(0)
        """When the key's last reading arrived; NaN if that is not known."""
        self.behind_since = np.zeros(0, np.int64)
        """The first journal record that the key's stored row lacks; 0 if the row is up to date."""
        self.learned = np.zeros(0, np.bool_)
        """Whether the stored row lacks a reference, and so must be written whole."""
        self.unrecorded = np.zeros(0, np.bool_)
        """Whether the key comes from format 1, which had no calibration records, and has none yet."""

    def reserve(self, slots: int) -> None:
        if slots > (size := len(self.number)):
            for name in _COLUMNS:
                setattr(self, name, np.pad(getattr(self, name), (0, slots - size + size // 8)))
            self.arrival_ms[size:] = np.nan

    def clear(self, slots: Integers) -> None:
        self.number[slots] = self.behind_since[slots] = self.learned[slots] = self.unrecorded[slots] = 0
        self.arrival_ms[slots] = np.nan


class SlotSet:
    """Slots that are added in arrays, with repeats, and taken out once each and in order."""

    def __init__(self) -> None:
        self._members = np.zeros(0, np.bool_)

    def add(self, slots: Integers) -> None:
        if len(slots) and (needed := int(slots.max()) + 1) > len(self._members):
            self._members = np.pad(self._members, (0, needed - len(self._members) + needed // 8))
        self._members[slots] = True

    def take(self) -> Integers:
        slots = np.flatnonzero(self._members)
        self._members[slots] = False
        return slots
