"""The functions that Python calls. They check nothing: `Sensors` does."""

import math
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from numba.typed import List

from streamer.engine.join.kernel.clock import advance_clock, find_due, follow_stragglers, visit
from streamer.engine.join.kernel.meeting import meet
from streamer.engine.join.kernel.records import (
    FEATURES,
    NO_SITE,
    NOTHING,
    POSITION,
    SLOT,
    VALUE_INDEX,
    Array,
    Rules,
    Tables,
    copy_rows,
)
from streamer.engine.join.kernel.waiting import hold, tidy
from streamer.model.compiled import helper, kernel


def _compile_loop(source_digest: int) -> Any:
    def run(
        rules: Rules, sensors: Array, waiting: Tables, learned: Tables,
        slots: Array, times: Array, sites: Array, x: Array,
        values: Array, planned: Array, searching: bool,
    ) -> tuple[Array, Array, Array, Array]:  # fmt: skip
        """Hold each reading, then have its sensor meet the values that fall due.

        Those are searched for if `searching`. The `planned` meetings take place in any case.
        Returns the meetings that changed anything, the bounds and rows of the pools of those that were
        learned, and for each reading the time of its sensor's previous one.
        """
        _ = source_digest  # Numba's cache watches only this file, but keys on the closure too.
        meetings = [(0, 0, 0, 0) for _ in range(0)]
        pools = [x for _ in range(0)]
        due = [0 for _ in range(0)]
        previous_times, next_planned = np.empty(len(slots)), 0
        for position in range(max(len(slots), 1)):
            slot = -1
            if position < len(slots):
                slot, time, site = slots[position], times[position], sites[position]
                sensor = sensors[slot]
                previous_times[position] = sensor.last_time
                if math.isnan(sensor.clock):
                    sensor.clock = sensor.last_time = time
                before = sensor.clock
                advance_clock(sensor, time, rules.period)
                visit(sensor, site)
                if site != NO_SITE:
                    if sensor.rows >= sensor.tidy_at:
                        waiting[slot] = tidy(sensor, waiting[slot], min(before, sensor.clock), rules)
                    hold(sensor, waiting[slot], time, site, x, position)
                straggler, complete_until = follow_stragglers(sensor, time, before, rules.period)
                if searching:
                    find_due(sensor, before, straggler, complete_until, values, due)
            next_due = 0
            while True:
                if next_due < len(due):
                    index, next_due = due[next_due], next_due + 1
                elif next_planned < len(planned) and planned[next_planned, POSITION] == position:
                    slot, index = planned[next_planned, SLOT], planned[next_planned, VALUE_INDEX]
                    next_planned += 1
                else:
                    break
                outcome = meet(sensors[slot], waiting[slot], learned, slot, values[index], rules, pools)
                if outcome != NOTHING:
                    meetings.append((position, slot, index, outcome))
            if next_due:
                due.clear()
        table, bounds, rows = _in_columns(meetings, pools, FEATURES + x.shape[1])
        return table, bounds, rows, previous_times

    return kernel(run)


@helper
def _in_columns(meetings: list[Any], pools: list[Array], width: int) -> tuple[Array, Array, Array]:
    table = np.empty((len(meetings), 4), np.int64)
    for row, meeting in enumerate(meetings):
        for column in range(4):
            table[row, column] = meeting[column]
    bounds = np.zeros(len(pools) + 1, np.int64)
    for number, pool in enumerate(pools):
        bounds[number + 1] = bounds[number] + len(pool)
    rows = np.empty((bounds[len(pools)], width))
    for number, pool in enumerate(pools):
        copy_rows(pool, 0, len(pool), rows, bounds[number])
    return table, bounds, rows


run = _compile_loop(crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))))


# The methods of a Numba list would be compiled anew in each process. These are cached.


@kernel
def new_tables(first: Array) -> Tables:
    tables = List()
    tables.append(first)
    return tables


@kernel
def pad_tables(tables: Tables, size: int, empty: Array) -> None:
    for _ in range(size - len(tables)):
        tables.append(empty)


@kernel
def get_table(tables: Tables, slot: int) -> Array:
    return tables[slot]


@kernel
def set_table(tables: Tables, slot: int, table: Array) -> None:
    tables[slot] = table
