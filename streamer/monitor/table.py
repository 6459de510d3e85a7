"""A summary of each key of one partition and target. Only the loop uses a table; it hands out copies."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.engine.calibrator import Calibrator
from streamer.engine.effects import Effects
from streamer.model.results import STATUSES, Floats, Integers, Summary
from streamer.monitor.attention import REASONS, Columns, find_reasons, rank
from streamer.monitor.recent import RecentReadings
from streamer.monitor.silence import ListeningClock, judge_silence, learn_pauses

FIGURES = (
    *("n", "mean", "lower", "upper", "correction", "last_reference", "calibration", "frozen"),
    *("predictive_std", "model_std", "half_width", "noise_std", "entropy", "recent_error", "recent_coverage"),
    *("reference_age", "reading_age", "last_reading_time", "site"),
)
"""What the API tells of a key, besides its status and its reasons for attention."""

_SUMMARY = tuple(field.name for field in fields(Summary) if field.name != "x")
_PAUSES = ("heard_before", "longest_pause", "usual_pause")
_BYTES_A_STEP = 1 << 20
"""Of the model's state: about a millisecond's work."""


class TableId(NamedTuple):
    partition: int
    target: str


class Moment(NamedTuple):
    """What a key's figures are judged against."""

    wall_time: float
    """Epoch seconds."""
    fleet_time: float
    """The event time that the fleet has reached, in epoch milliseconds."""
    split_keys: Collection[str]


@dataclass(frozen=True, slots=True)
class Sensors:
    """Some keys of one table as they stood at one moment."""

    table: TableId
    keys: list[str]
    columns: Columns

    def records(self, rows: Iterable[int] | None = None) -> list[dict[str, Any]]:
        """A mapping for each key, or for those of these rows. A figure that is not defined is NaN."""
        chosen = list(range(len(self.keys)) if rows is None else rows)
        plain = {name: column[chosen].tolist() for name, column in self.columns.items()}
        return [
            {
                "key": self.keys[row],
                **self.table._asdict(),
                "status": STATUSES[plain["status"][place]],
                "attention": [reason for reason in REASONS if plain[reason][place]],
                **{name: plain[name][place] for name in FIGURES if name in plain},
            }
            for place, row in enumerate(chosen)
        ]


class KeyTable:
    """A column for each figure, and a row for each of the calibrator's slots.

    A commit only marks rows as outdated, so the cost of a summary is paid once a census, not once an event.
    """

    def __init__(
        self, name: TableId, calibrator: Calibrator, clock: ListeningClock, recent: RecentReadings
    ) -> None:
        self.name = name
        self.calibrator = calibrator
        minimum = calibrator.settings.output.minimum
        self.minimum = -np.inf if minimum is None else minimum
        """Values are shown as they were published: no lower than this."""
        self._clock = clock
        self._recent = recent
        self._size = 0
        empty = calibrator.summary(np.zeros(0, np.int64))
        self._columns: dict[str, NDArray[Any]] = {name: getattr(empty, name) for name in _SUMMARY}
        self._columns |= {name: np.zeros(0) for name in ("arrival_time", "heard", *_PAUSES)}
        self._columns |= {"used": np.zeros(0, bool), "outdated": np.zeros(0, bool)}
        self._columns |= {"ring": np.zeros(0, np.int16), "site": np.zeros(0, object)}
        self._grow()

    def __len__(self) -> int:
        return self._size

    def note(self, effects: Effects) -> None:
        """Take in a commit. This is all the work that the monitor does for each event."""
        self._grow()
        columns, target = self._columns, self.name.target
        if target in effects.changed:
            columns["outdated"][effects.changed[target]] = True
        for predicted in effects.predicted:
            if target in predicted.targets:
                _, readings, slots, made = predicted.targets[target]
                columns["heard"][slots] = self._clock.seconds
                self._recent.record(columns["ring"][slots], readings.time, readings.x, readings.y, made)
        for learned in effects.learned:
            if learned.target == target:
                rings = columns["ring"][learned.slots]
                self._recent.record(
                    rings, learned.time, learned.x, learned.y, learned.predictions, joined=True
                )

    def refresh(self) -> Iterator[None]:
        """Bring the outdated rows up to date, in short steps."""
        slots = np.flatnonzero(self._columns["outdated"])
        step = max(1, _BYTES_A_STEP // self.calibrator.posteriors.row_bytes)
        for start in range(0, len(slots), step):
            some = slots[start : start + step]
            self._summarise(some)
            self._learn_pauses(some)
            self._columns["outdated"][some] = False
            yield

    def clocks(self, stride: int) -> Floats:
        """What the clock of every so many keys would show now."""
        sample = slice(0, self._size, stride)
        unheard = self._clock.seconds - self._columns["heard"][sample]
        clocks: Floats = self._columns["last_reading_time"][sample] + 1000 * unheard
        return clocks

    def assess_range(self, start: int, stop: int, moment: Moment) -> Sensors:
        """The keys in this range of slots, as the last refresh found them."""
        stop = min(stop, self._size)
        keys: list[Any] = self.calibrator.keys[start:stop]
        used = self._columns["used"][start:stop]
        if used.all() and not self._has_free_slots:
            return self._assess(keys, slice(start, stop), moment)
        rows = [row for row in np.flatnonzero(used).tolist() if keys[row] is not None]
        return self._assess([keys[row] for row in rows], start + np.array(rows, np.int64), moment)

    def assess_now(self, keys: Iterable[str | None], moment: Moment) -> Sensors:
        """Those of these keys that the table holds, as they are now."""
        held = [key for key in keys if key is not None and key in self.calibrator.slots]
        slots = np.array([self.calibrator.slots[key] for key in held], np.int64)
        self._summarise(slots)
        return self._assess(held, slots, moment)

    def recent(self, key: str) -> tuple[Floats, Floats]:
        """The key's last readings and last references. They are kept from now on, if they were not."""
        return self._recent.read(self._follow(self.calibrator.slots[key]), self.minimum)

    def follow_many(self, keys: list[str], share: float) -> None:
        """Follow as many as fit in this share of half the rings. The other half is for keys asked for."""
        for key in keys[: int(share * self._recent.capacity / 2)]:
            self._follow(self.calibrator.slots[key])

    def close(self) -> None:
        self._recent.release(self._unfollow)

    @property
    def _has_free_slots(self) -> bool:
        return len(self.calibrator.slots) < len(self.calibrator.keys)

    def _assess(self, keys: list[str], slots: Integers | slice, moment: Moment) -> Sensors:
        stored = {name: column[slots] for name, column in self._columns.items()}
        columns = {name: stored[name].copy() for name in (*_SUMMARY, "arrival_time", "site")}
        last_reading = columns["last_reading_time"]
        age, silent = judge_silence(
            since_arrival=moment.wall_time - stored["arrival_time"] / 1000,
            unheard=self._clock.seconds - stored["heard"],
            longest_pause=stored["longest_pause"],
            usual_pause=stored["usual_pause"],
            behind_fleet=(moment.fleet_time - last_reading) / 1000,
            interval=columns["reading_interval"],
        )
        split = np.zeros(len(keys), bool)
        if moment.split_keys:
            split[:] = list(map(moment.split_keys.__contains__, keys))
        columns["reading_age"] = age
        columns["reference_age"] = np.maximum(last_reading - columns["last_reference_time"], 0) / 1000 + age
        columns |= find_reasons(columns, silent, split, self.calibrator.spec)
        columns["rank"] = rank(columns)
        return Sensors(self.name, keys, columns)

    def _follow(self, slot: int) -> int:
        """Keep this slot's recent readings, at the cost of the key followed longest ago. Returns its ring."""
        owner = (self.name.partition, slot, self.calibrator.keys[slot])
        ring = self._columns["ring"][slot] = self._recent.claim(owner, self._unfollow)
        return ring

    def _unfollow(self, slot: int, ring: int) -> None:
        if self._columns["ring"][slot] == ring:
            self._columns["ring"][slot] = -1

    def _grow(self) -> None:
        old, size, columns = self._size, len(self.calibrator.keys), self._columns
        if size == old:
            return
        self._size = size
        if size > len(columns["used"]):
            for name, column in columns.items():
                columns[name] = np.zeros(size + size // 4, column.dtype)
                columns[name][:old] = column[:old]
        fresh = dict.fromkeys((*_PAUSES, "last_reading_time"), np.nan)
        for name, value in {
            **fresh,
            "heard": self._clock.seconds,
            "outdated": True,
            "ring": -1,
            "site": "",
        }.items():
            columns[name][old:size] = value
        for slot in range(old, min(size, old + self._recent.spare)):
            self._follow(slot)

    def _summarise(self, slots: Integers) -> None:
        columns, calibrator = self._columns, self.calibrator
        summary = calibrator.summary(slots)
        for name in _SUMMARY:
            columns[name][slots] = getattr(summary, name)
        for name in ("mean", "lower", "upper"):
            columns[name][slots] = np.maximum(getattr(summary, name), self.minimum)
        # State of format 1 does not say when a reading arrived, so its own time stands in.
        arrival = calibrator.arrival_times(slots)
        columns["arrival_time"][slots] = np.where(np.isnan(arrival), summary.last_reading_time, arrival)
        columns["used"][slots] = True
        if self._has_free_slots:
            freed = [slot for slot in slots.tolist() if calibrator.keys[slot] is None]
            columns["used"][freed] = False
            for name in _PAUSES:
                columns[name][freed] = np.nan
        if calibrator.join:
            columns["site"][slots] = calibrator.join.sites_of(
                [calibrator.keys[slot] or "" for slot in slots.tolist()]
            )

    def _learn_pauses(self, slots: Integers) -> None:
        columns = self._columns
        slots = slots[columns["used"][slots]]
        pause = columns["heard"][slots] - columns["heard_before"][slots]
        columns["heard_before"][slots] = columns["heard"][slots]
        slots, pause = slots[pause > 0], pause[pause > 0]
        learned = learn_pauses(pause, columns["longest_pause"][slots], columns["usual_pause"][slots])
        columns["longest_pause"][slots], columns["usual_pause"][slots] = learned
