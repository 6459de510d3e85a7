"""A summary of each key of one partition. Only the loop uses a Watch; it hands out copies."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.engine.calibrator import Calibrator
from streamer.formats.columns import Readings
from streamer.model.results import STATUSES, Floats, Integers, Predictions, Summary
from streamer.model.spec import ModelSpec
from streamer.monitor.attention import REASONS, Columns, find_reasons, rank
from streamer.monitor.recent import RecentReadings
from streamer.monitor.silence import ListeningClock, judge_silence, learn_pauses

FIGURES = (
    "n",
    "predictive_std",
    "model_std",
    "half_width",
    "noise_std",
    "entropy",
    "recent_error",
    "recent_coverage",
    "reference_age",
    "reading_age",
    "last_reading_time",
)
_SUMMARY = tuple(field.name for field in fields(Summary))
_VALUES_A_STEP = 1 << 17
"""Of stored state: about a millisecond's work."""


@dataclass(frozen=True, slots=True)
class Sensors:
    """Some keys of one partition as they stood at one moment."""

    partition: int
    keys: list[str]
    columns: Columns

    def records(self) -> list[dict[str, Any]]:
        """A mapping for each key; NaN where a figure is not defined."""
        plain = {name: column.tolist() for name, column in self.columns.items()}
        return [
            {
                "key": key,
                "partition": self.partition,
                "status": STATUSES[plain["status"][row]],
                "attention": [reason for reason in REASONS if plain[reason][row]],
                **{name: plain[name][row] for name in FIGURES},
            }
            for row, key in enumerate(self.keys)
        ]


class Watch:
    def __init__(
        self,
        partition: int,
        calibrator: Calibrator,
        spec: ModelSpec,
        clock: ListeningClock,
        recent: RecentReadings,
    ) -> None:
        self.partition = partition
        self.calibrator = calibrator
        self._spec = spec
        self._clock = clock
        self._recent = recent
        self._size = 0
        empty = calibrator.posteriors.summary(np.zeros(0, np.int64))
        self._table: dict[str, NDArray[Any]] = {name: getattr(empty, name) for name in _SUMMARY}
        self._table |= {
            name: np.zeros(0) for name in ("heard", "heard_before", "longest_pause", "usual_pause")
        }
        self._table |= {
            "used": np.zeros(0, bool),
            "outdated": np.zeros(0, bool),
            "ring": np.zeros(0, np.int16),
        }
        self._grow()
        for _ in self.refresh():
            pass
        calibrator.watcher = self._hear

    def __len__(self) -> int:
        return self._size

    def refresh(self) -> Iterator[None]:
        """Bring the summary up to date, in short steps."""
        self._grow()
        # The marks outlive a refresh that is dropped half way.
        outdated = self._table["outdated"]
        outdated[self.calibrator.take_changed()] = True
        slots = np.flatnonzero(outdated)
        step = max(1, _VALUES_A_STEP // self.calibrator.posteriors.width)
        for start in range(0, len(slots), step):
            chunk = slots[start : start + step]
            self._store(chunk)
            self._learn_pauses(chunk)
            self._table["outdated"][chunk] = False
            yield

    def clocks(self, stride: int) -> Floats:
        """What the clock of every so many keys would show now."""
        sample = slice(0, self._size, stride)
        unheard = self._clock.seconds - self._table["heard"][sample]
        clocks: Floats = self._table["last_reading_time"][sample] + 1000 * unheard
        return clocks

    def used_slots(self, start: int, stop: int) -> Integers:
        return start + np.flatnonzero(self._table["used"][start:stop])

    def assess(self, slots: Integers, fleet_time: float) -> Columns:
        """The figures of these slots at the last refresh, with their ages, reasons for attention and rank."""
        columns = {name: self._table[name][slots] for name in _SUMMARY}
        last_reading = columns["last_reading_time"]
        age, silent = judge_silence(
            unheard=self._clock.seconds - self._table["heard"][slots],
            longest_pause=self._table["longest_pause"][slots],
            usual_pause=self._table["usual_pause"][slots],
            behind_fleet=(fleet_time - last_reading) / 1000,
            interval=columns["reading_interval"],
        )
        columns["reading_age"] = age
        columns["reference_age"] = np.maximum(last_reading - columns["last_reference_time"], 0) / 1000 + age
        columns |= find_reasons(columns, silent, self._spec)
        columns["rank"] = rank(columns)
        return columns

    def look(self, keys: list[str], fleet_time: float) -> Sensors:
        """These keys as they are now."""
        slots = self.slots_of(keys)
        self._grow()
        self._store(slots)
        return Sensors(self.partition, keys, self.assess(slots, fleet_time))

    def slots_of(self, keys: list[str]) -> Integers:
        return np.fromiter(map(self.calibrator.slots.__getitem__, keys), np.int64, len(keys))

    def follow(self, slot: int) -> int:
        """Keep this slot's recent readings, at the cost of the key followed longest ago. Returns its ring."""
        owner = (self.partition, slot, self.calibrator.keys[slot])
        ring = self._table["ring"][slot] = self._recent.claim(owner, self._unfollow)
        return ring

    def follow_many(self, slots: Integers, share: float) -> None:
        """Follow as many as fit in this share of half the rings. The other half is for keys asked for."""
        for slot in slots[: int(share * self._recent.capacity / 2)].tolist():
            self.follow(slot)

    def close(self) -> None:
        self.calibrator.watcher = None
        self._recent.release(self._unfollow)

    def _unfollow(self, slot: int, ring: int) -> None:
        if self._table["ring"][slot] == ring:
            self._table["ring"][slot] = -1

    def _hear(self, slots: Integers, readings: Readings, predictions: Predictions) -> None:
        self._grow()
        self._table["heard"][slots] = self._clock.seconds
        self._recent.record(self._table["ring"], slots, readings, predictions)

    def _grow(self) -> None:
        old, size = self._size, len(self.calibrator.keys)
        if size == old:
            return
        self._size = size
        if size > len(self._table["used"]):
            for name, column in self._table.items():
                self._table[name] = np.zeros(size + size // 4, column.dtype)
                self._table[name][:old] = column[:old]
        for name in ("heard_before", "longest_pause", "usual_pause", "last_reading_time"):
            self._table[name][old:size] = np.nan
        self._table["heard"][old:size] = self._clock.seconds
        self._table["outdated"][old:size] = True
        self._table["ring"][old:size] = -1
        for slot in range(old, min(size, old + self._recent.spare)):
            self.follow(slot)

    def _store(self, slots: Integers) -> None:
        summary, keys = self.calibrator.posteriors.summary(slots), self.calibrator.keys
        for name in _SUMMARY:
            self._table[name][slots] = getattr(summary, name)
        self._table["used"][slots] = True
        if len(self.calibrator.slots) < len(keys):
            freed = [slot for slot in slots.tolist() if keys[slot] is None]
            self._table["used"][freed] = False
            for name in ("heard_before", "longest_pause", "usual_pause"):
                self._table[name][freed] = np.nan

    def _learn_pauses(self, slots: Integers) -> None:
        table = self._table
        slots = slots[table["used"][slots]]
        pause = table["heard"][slots] - table["heard_before"][slots]
        table["heard_before"][slots] = table["heard"][slots]
        slots, pause = slots[pause > 0], pause[pause > 0]
        learned = learn_pauses(pause, table["longest_pause"][slots], table["usual_pause"][slots])
        table["longest_pause"][slots], table["usual_pause"][slots] = learned
