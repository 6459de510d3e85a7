"""What a replay says of itself at the end."""

import logging
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from streamer.engine.counts import Counts
from streamer.engine.effects import Answers, Effects
from streamer.engine.join import OUTCOMES
from streamer.engine.partition import Partition
from streamer.errors import StreamerError
from streamer.model.results import Floats, Integers
from streamer.runtime.ports import Commit, Observer

log = logging.getLogger(__name__)

_WEEK_MS = 7 * 86_400_000


class Summary(Observer):
    def __init__(self) -> None:
        self._counts = Counts()
        self._rejects: Counter[Path] = Counter()
        """By file."""
        self._orders: dict[str, TimeOrder] = {}
        self._pooled = False
        self._latest_time, self._far_back = -np.inf, 0

    def assigned(self, partitions: Mapping[int, Partition], restore_seconds: float) -> None:
        for target, calibrator in partitions[0].calibrators.items():
            self._pooled |= calibrator.spec.pool
            slots = np.arange(len(calibrator.keys))
            self._orders[target] = TimeOrder(calibrator.summary(slots).last_reading_time)

    def committed(self, commit: Commit) -> None:
        self.add(commit.effects[0])

    def add(self, effects: Effects) -> None:
        self._counts.events += effects.counts.events
        self._counts.skipped += effects.counts.skipped
        self._counts.references += effects.counts.references
        for path, rejects in effects.rejects:
            self._rejects[path] += len(rejects)
        for predicted in effects.predicted:
            if self._pooled:
                self._count_far_back(predicted.readings.time)
            for target, answers in predicted.targets.items():
                self._orders[target].add(answers)

    def log(self, partition: Partition, passed_over: int, waiting: int) -> None:
        counts = self._counts
        if passed_over:
            log.info("passed over %d readings, which were learned before", passed_over)
        skipped = f", {counts.skipped} skipped" if counts.skipped else ""
        rejected = self._rejects.total()
        log.info(
            "%d predictions, %d keys, %d rejected%s", counts.events, partition.key_count, rejected, skipped
        )
        if joins := [each.join for each in partition.calibrators.values() if each.join]:
            outcomes = ", ".join(f"{counts.references[outcome]} {outcome}" for outcome in OUTCOMES)
            log.info("references: %s, %d still waiting for readings", outcomes, waiting)
            strangers = [join.sites_without_sensors() for join in joins]
            if counts.events and all(strangers):
                log.warning(
                    "no reading is from a site of the reference (%r, ...): check [reference]",
                    min(strangers[0]),
                )
        order = max(self._orders.values(), key=lambda each: each.backward)
        if order.backward:
            log.warning(
                "%d rows are out of time order, the first of them for the key %r. A replay learns rows in "
                'the order given, so sort them by time, or use "streamer reprocess", which takes any order',
                order.backward,
                order.first_key,
            )
        if 10 * self._far_back > counts.events:
            log.warning(
                "%d rows are over a week older than rows before them. With model.pool a key borrows only "
                "from earlier rows, so sort the file by time, not by key",
                self._far_back,
            )

    def _count_far_back(self, times: Floats) -> None:
        latest = np.fmax.accumulate(np.fmax(times, self._latest_time))
        self._far_back += int(np.count_nonzero(times < latest - _WEEK_MS))
        self._latest_time = latest[-1]

    def require_usable(self, path: Path, rows_used: int) -> None:
        if self._rejects[path] and not rows_used:
            raise StreamerError(f"no row of {path} could be used: all {self._rejects[path]} were rejected")

    @property
    def predictions(self) -> int:
        return self._counts.events


class TimeOrder:
    """Counts the readings that are dated before their key's previous one."""

    def __init__(self, last_times: Floats) -> None:
        self.backward = 0
        self.first_key = ""
        self._last = last_times.copy()
        """By slot."""

    def add(self, answers: Answers) -> None:
        slots, time = answers.slots, answers.readings.time
        if not len(slots):
            return
        if slots.max() >= len(self._last):
            self._last = np.pad(self._last, (0, int(slots.max()) + 1), constant_values=np.nan)
        previous = self._last[slots]
        # Where the whole batch is in order, as it usually is, only a key's last batch can be later.
        if (time[1:] < time[:-1]).any() or (time < previous).any():
            _fill_previous(previous, slots, time)
            backward = np.flatnonzero(time < previous)
            if len(backward) and not self.backward:
                self.first_key = answers.readings.keys[int(backward[0])]
            self.backward += len(backward)
        self._last[slots] = time


def _fill_previous(previous: Floats, slots: Integers, time: Floats) -> None:
    """Give each row the time of its key's previous row, if that is in this batch."""
    order = np.argsort(slots, kind="stable")
    follows = slots[order[1:]] == slots[order[:-1]]
    previous[order[1:][follows]] = time[order[:-1][follows]]
