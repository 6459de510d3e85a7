"""What hindsight makes of the filter's verdicts: which references to believe, and where the curve jumped."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.model.compiled import helper, kernel
from streamer.model.events import Events
from streamer.model.layout import Model, Shapes
from streamer.model.posteriors import Posteriors
from streamer.model.results import (
    CALIBRATION,
    CHANGED,
    DISPUTED,
    OK,
    OUTLIER,
    STUCK,
    TARE,
    Floats,
    Integers,
    Predictions,
)

Flags = NDArray[np.bool_]
Codes = NDArray[np.uint8]

OFFSET, SLOPES = range(2)
"""The columns of a jump: the variance that it adds to each, in the units of y."""


class Verdicts(NamedTuple):
    """A row for each event."""

    status: Codes
    believed: Flags
    """Whether it has a reference to learn."""
    jumps: Floats
    """Of the curve, between the believed reference before it and its own."""


def judge(
    posteriors: Posteriors,
    shapes: Shapes,
    events: Events,
    time: Floats,
    teaches: Flags,
    filtered: Predictions,
) -> Verdicts:
    """Times are in seconds. An event `teaches` if it has a reference that is not a check."""
    count, rows = len(events), np.flatnonzero(teaches)
    status = _stuck_from_the_start(events, filtered.status)
    believed, jumps = np.zeros(len(rows), np.bool_), np.zeros((len(rows), 2))
    since = np.empty(len(rows), np.int64)
    slots, kind, error = (
        events.slots[rows],
        events.kind[rows],
        _errors(posteriors, shapes.model, events, filtered)[rows],
    )
    _review(shapes.work["model"].copy(), slots, time[rows], kind, status[rows], error, believed, jumps, since)

    # What was in dispute before a change is in dispute no more.
    changes = status[rows] == CHANGED
    begins, ends = (np.bincount(each, minlength=count) for each in (rows[since[changes]], rows[changes]))
    status[(np.cumsum(begins - ends) > 0) & np.isin(status, (OUTLIER, DISPUTED))] = OK

    verdicts = Verdicts(status, np.zeros(count, np.bool_), np.zeros((count, 2)))
    verdicts.believed[rows], verdicts.jumps[rows] = believed, jumps
    return verdicts


def _errors(posteriors: Posteriors, model: Model, events: Events, filtered: Predictions) -> Floats:
    """The filter's errors. It follows a visit point by point, so a visit's are about the curve before it."""
    errors, records = events.y - filtered.mean, filtered.records
    points = np.flatnonzero((events.kind == CALIBRATION) & np.isfinite(events.time))
    if len(points) and len(records):
        # NumPy orders complex numbers by one part and then the other.
        wanted = events.slots[points] + 1j * (events.time[points] - 1000 * model.visit_gap)
        before = np.searchsorted(records.slot + 1j * records.time, wanted) - 1
        found = (before >= 0) & (records.slot[before] == events.slots[points])
        points, curves = points[found], records.mean[before[found]]
        errors[points] = events.y[points] - (posteriors.basis(events.x[points]) * np.nan_to_num(curves)).sum(
            axis=1
        )
    return errors


def _stuck_from_the_start(events: Events, status: Codes) -> Codes:
    """The filter knows that a feature is stuck only after many repeats. Hindsight marks those too."""
    status, stuck = status.copy(), status == STUCK
    noticed = np.flatnonzero(stuck[1:] & ~stuck[:-1]) + 1
    if len(noticed):
        readings = np.flatnonzero(~events.joined)
        new_key = np.diff(events.slots[readings], prepend=-1) != 0
        moved = np.zeros(events.x.shape, np.bool_)
        moved[readings] = (np.diff(events.x[readings], axis=0, prepend=np.nan) != 0) | new_key[:, None]
        last_move = np.maximum.accumulate(np.where(moved, np.arange(len(events))[:, None], 0))
        # A feature that never moved is not the one that stuck.
        first_of_key = readings[np.searchsorted(events.slots[readings], events.slots[noticed])][:, None]
        began = np.where(last_move[noticed] > first_of_key, last_move[noticed], noticed[:, None]).min(axis=1)
        for start, stop in zip(began.tolist(), noticed.tolist(), strict=True):
            status[start + 1 : stop] = STUCK
    return status


@helper
def _first_after_change(model: Model, slots: Integers, time: Floats, status: Codes, verdict: int) -> int:
    """The first reference of a changed sensor: that after the last long pause, or else the first suspect."""
    first, earliest = verdict, max(verdict - model.window + 1, 1)
    for index in range(verdict, earliest - 1, -1):
        if slots[index - 1] != slots[verdict] or (index < verdict and status[index] == CHANGED):
            break
        suspect = status[index] == OUTLIER or status[index] == DISPUTED
        gap = time[index] - time[index - 1]
        after_pause = gap > model.visit_gap and gap * (verdict - index) > model.evidence * (
            time[verdict] - time[index]
        )
        if suspect and first - index <= 2:
            first = index
        if after_pause and index < verdict:
            return index
    return first


@kernel
def _review(
    models: NDArray[np.void], slots: Integers, time: Floats, kind: Codes, status: Codes, error: Floats,
    believed: Flags, jumps: Floats, since: Integers,
) -> None:  # fmt: skip
    """Judge references, given the filter's status and error for each. Times are in seconds.

    A change makes believers of the suspects that led to it, the first of which `since` names. At a change,
    a calibration visit or a tare, the curve has jumped by about the errors that the filter then saw.
    """
    model, visit = models[0], 0
    for index in range(len(slots)):
        trusted = kind[index] == CALIBRATION or kind[index] == TARE
        believed[index] = trusted or status[index] not in (OUTLIER, DISPUTED, STUCK)
        first = start = since[index] = index
        if kind[index] == CALIBRATION:
            same_key = index > 0 and slots[index - 1] == slots[index]
            if not (
                same_key
                and kind[index - 1] == CALIBRATION
                and time[index] - time[index - 1] < model.visit_gap
            ):
                visit = index
            first = visit
        elif status[index] == CHANGED:
            first = start = since[index] = _first_after_change(model, slots, time, status, index)
        elif kind[index] != TARE:
            continue
        for each in range(start, index + 1):
            believed[each] = True
            if not math.isnan(error[each]):
                jumps[first, OFFSET] += (error[each] ** 2 - jumps[first, OFFSET]) / (each + 1 - first)
        jumps[first, SLOPES] = 0.0 if kind[index] == TARE else jumps[first, OFFSET]
