"""Decides when each sensor learns each reference value.

A value is offered to a sensor once both have happened: it has arrived, and the sensor's own clock has
reached the end of its period. So the order of arrival does not change what is learned, and no
prediction uses a period that had not ended at the reading's time.
"""

from collections import Counter
from copy import deepcopy
from math import inf, isnan
from typing import NamedTuple

import msgspec

from streamer.engine.checkpoint import REFERENCE, SENSOR, WAITING, Record, corrupt, decode, key_of, seal
from streamer.engine.join.sensor import BLOCK_ROWS, Block, Habits, Sensor
from streamer.engine.join.sites import Sites
from streamer.engine.join.values import Value, Values
from streamer.formats.columns import Readings
from streamer.settings import Settings

_KINDS: dict[bytes, type[Habits | Block | Value]] = {SENSOR: Habits, WAITING: Block, REFERENCE: Value}
_DAY = 86_400_000.0


class Observation(NamedTuple):
    """One y for the mean over a period's readings."""

    position: int
    """It is learned just before the reading at this position in the batch."""
    key: str
    end: float
    y: float
    features: bytes


class Join:
    def __init__(self, settings: Settings) -> None:
        assert settings.reference
        self._period = settings.reference.period * 1000
        self._max_delay = settings.reference.max_delay * 1000
        self._min_coverage = settings.reference.min_coverage
        self._sites = Sites(settings)
        self._values = Values()
        self._sensors: dict[str, Sensor] = {}
        self._visitors: dict[str, set[str]] = {}
        """The keys seen at each site. Some may have left it since."""
        self._unsaved: set[str] = set()
        self._deleted: list[Record] = []
        self._restored: dict[bytes, Habits | Block | Value] = {}

    def accept_readings(self, readings: Readings, outcomes: Counter[str]) -> list[Observation]:
        """Hold the readings, and return what falls due among them, in order."""
        observations: list[Observation] = []
        rows = readings.x.astype("<f8", copy=False).view(f"V{readings.x.shape[1] * 8}").ravel().tolist()
        columns = zip(readings.keys, self._sites.of(readings), readings.time.tolist(), rows, strict=True)
        sensors = self._sensors
        for position, (key, site, time, row) in enumerate(columns):
            if (sensor := sensors.get(key)) is None:
                sensor = sensors[key] = Sensor(Habits(time, time))
            habits, block = sensor.habits, sensor.open_block
            if habits.clock <= time < sensor.due and site == block.site and len(block.times) < BLOCK_ROWS:
                # What `_advance` comes to when nothing falls due, at a tenth of the cost.
                habits.clock = habits.last_time = time
                block.times.append(time)
                block.features += row
            else:
                for value in self._advance(key, sensor, site, time, row):
                    observations += self._offer(value, position, key, sensor, outcomes)
        self._unsaved.update(readings.keys)
        return observations

    def accept_references(
        self, references: Readings, arrival: float, outcomes: Counter[str]
    ) -> list[Observation]:
        """Hold the values, and return those that sensors can learn at once."""
        observations: list[Observation] = []
        starts = references.time.tolist()
        ends = [float("nan")] * len(starts) if references.end is None else references.end.tolist()
        for site, start, end, y in zip(references.keys, starts, ends, references.y.tolist(), strict=True):
            value = Value(site, start, start + self._period if isnan(end) else end, y, arrival)
            if not self._values.add(value):
                outcomes["repeated"] += 1
                continue
            for key, sensor in self._sensors_at(site).items():
                if sensor.habits.clock < value.end:
                    sensor.due = min(sensor.due, value.end)
                elif sensor.habits.clock - value.end > self._max_delay:
                    self._values.mark_matched(value)
                    outcomes["late"] += 1
                else:
                    observations += self._offer(value, 0, key, sensor, outcomes)
            # On a backlog all values come at once and must outwait each sensor's turn, so one goes
            # only when it has also been here for max_delay.
            self._drop_values(site, arrival - self._max_delay, outcomes)
            # Silent sensors pass nothing. A day is longer than any backlog takes.
            self._drop_values(site, arrival - max(self._max_delay, _DAY), outcomes, wait_for_sensors=False)
        return observations

    def finish(self, outcomes: Counter[str]) -> int:
        """At the end of a file, drop the values that its readings have passed, and count those that wait."""
        for site in self._values.by_site:
            self._drop_values(site, inf, outcomes)
        return sum(not value.matched for values in self._values.by_site.values() for value in values)

    def sites_without_sensors(self) -> list[str]:
        """The sites that have had values, if no sensor has been at any of them."""
        return list(self._values.by_site) if self._visitors.keys().isdisjoint(self._values.by_site) else []

    def pending(self, key: str) -> list[Observation]:
        """What a sensor would learn if its next reading came after every period. Changes nothing."""
        sensor = self._sensors.get(key)
        if sensor is None or not (values := self._due_values(sensor, sensor.habits.clock, inf)):
            return []
        sensor = deepcopy(sensor)
        met = ((value, *self._meet(sensor, value)) for value in values)
        return [
            Observation(0, key, value.end, value.y, features)
            for value, outcome, features in met
            if outcome == "learned"
        ]

    def forget(self, key: str) -> None:
        if sensor := self._sensors.pop(key, None):
            self._unsaved.discard(key)
            self._deleted.append((SENSOR + key.encode(), None))
            self._deleted += [
                (_block_name(key, number), None) for number in sensor.unsaved | {*sensor.blocks}
            ]

    def _advance(self, key: str, sensor: Sensor, site: str, time: float, row: bytes) -> list[Value]:
        """Take one reading, and return the values whose ends it has carried the clock past."""
        habits, before = sensor.habits, sensor.habits.clock
        sensor.advance_clock(time, self._period)
        habits.site = site
        if site:
            sensor.hold(site, time, row, oldest=min(before, habits.clock) - self._max_delay - self._period)
            self._visitors.setdefault(site, set()).add(key)
        sensor.due = -inf
        if site and sensor.open_block.times[-1] == time == habits.clock:
            sensor.due = min(
                time + 2 * self._period, *(self._values.next_end(each, time) for each in sensor.sites)
            )
        return self._due_values(sensor, before, habits.clock)

    def _due_values(self, sensor: Sensor, after: float, until: float) -> list[Value]:
        values = []
        for site in sensor.sites:
            values += self._values.ending(site, after, until)
        return sorted(values, key=lambda value: (value.end, value.start, value.site))

    def _offer(
        self, value: Value, position: int, key: str, sensor: Sensor, outcomes: Counter[str]
    ) -> list[Observation]:
        outcome, features = self._meet(sensor, value)
        if outcome is None:
            return []
        self._unsaved.add(key)
        self._values.mark_matched(value)
        outcomes[outcome] += 1
        return [Observation(position, key, value.end, value.y, features)] if outcome == "learned" else []

    def _meet(self, sensor: Sensor, value: Value) -> tuple[str | None, bytes]:
        """Take a sensor's readings for a value: the outcome, or None if it has none, and their features."""
        times, features = sensor.take(value.site, value.start, value.end)
        if not times:
            return None, features
        # Readings that are sent again turn the clock back, and bring the same values due again.
        if sensor.has_learned(value.start, value.end):
            return "repeated", features
        if not sensor.covers(times, value.start, value.end, self._min_coverage):
            return "sparse", features
        sensor.note_learned(value.start, value.end, sensor.habits.clock - self._max_delay - self._period)
        return "learned", features

    def _sensors_at(self, site: str) -> dict[str, Sensor]:
        visitors = self._visitors.get(site, set())
        present = {key: each for key in visitors if (each := self._sensors.get(key)) and each.is_at(site)}
        visitors.intersection_update(present)
        return present

    def _drop_values(
        self, site: str, arrived_before: float, outcomes: Counter[str], *, wait_for_sensors: bool = True
    ) -> None:
        """Drop values that are max_delay behind the site's sensors, or else behind its newest value."""
        values = self._values.by_site[site]
        if values and values[0].arrival < arrived_before:
            sensors = self._sensors_at(site) if wait_for_sensors else {}
            now = max((each.habits.clock for each in sensors.values()), default=values[-1].end)
            dropped = self._values.drop(site, now - self._max_delay, arrived_before)
            outcomes.update("unmatched" for value in dropped if not value.matched)

    def checkpoint(self) -> list[Record]:
        records, self._deleted = self._deleted, []
        for key in self._unsaved:
            sensor = self._sensors[key]
            records.append(seal(SENSOR + key.encode(), msgspec.msgpack.encode(sensor.habits)))
            for number in sensor.unsaved:
                name, block = _block_name(key, number), sensor.blocks.get(number)
                records.append((name, None) if block is None else seal(name, msgspec.msgpack.encode(block)))
            # Readings are appended to the open block without a mark, so it stays marked.
            sensor.unsaved = {sensor.habits.next_block - 1} & sensor.blocks.keys()
        self._unsaved.clear()
        return records + self._values.checkpoint()

    def restore(self, name: bytes, value: bytes | None) -> None:
        kind = _KINDS.get(name[: name.find(b"/") + 1])
        if value is None:
            self._restored.pop(name, None)
        elif kind:
            self._restored[name] = decode(name, value, kind, msgspec.msgpack.decode)

    def finish_restore(self) -> None:
        restored, self._restored = self._restored, {}
        self._values.restore([each for each in restored.values() if isinstance(each, Value)])
        blocks = []
        for name, each in restored.items():
            key = key_of(name) or ""
            if isinstance(each, Habits):
                self._sensors[key] = Sensor(each)
                self._visitors.setdefault(each.site, set()).add(key)
            elif isinstance(each, Block):
                if not ((digits := name.split(b"/")[1]).isdigit() and each.times):
                    raise corrupt(name, "it is not a numbered block of readings")
                blocks.append((key, int(digits), each))
        # Blocks are searched in the order in which they were opened, which fixes the order of each sum.
        for key, number, block in sorted(blocks, key=lambda entry: entry[1]):
            if key not in self._sensors:
                raise corrupt(SENSOR + key.encode(), "it is missing")
            self._sensors[key].add_block(number, block)
            self._visitors.setdefault(block.site, set()).add(key)


def _block_name(key: str, number: int) -> bytes:
    return b"%b%d/%b" % (WAITING, number, key.encode())
