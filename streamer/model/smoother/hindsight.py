"""What hindsight makes of the filter's verdicts: which references to believe, and where the curve jumped."""

import math

import numpy as np
from numpy.typing import NDArray

from streamer.model.compiled import helper, kernel
from streamer.model.layout import Model
from streamer.model.results import CALIBRATION, CHANGED, DISPUTED, OUTLIER, STUCK, TARE, Floats, Integers

Flags = NDArray[np.bool_]
Codes = NDArray[np.uint8]

OFFSET, SLOPES = range(2)
"""The columns of a jump: the variance that it adds to each, in the units of y."""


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


def _review(
    models: NDArray[np.void], slots: Integers, time: Floats, kind: Codes, status: Codes, error: Floats,
    believed: Flags, jumps: Floats, since: Integers,
) -> None:  # fmt: skip
    """Judge references, given the filter's status and error for each. Times are in seconds.

    A change makes believers of the suspects that led to it, the first of which `since` names. At a change,
    a calibration visit or a tare, the curve has jumped by about the largest error that the filter then saw.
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
                jumps[first, OFFSET] = max(jumps[first, OFFSET], error[each] ** 2)
        jumps[first, SLOPES] = 0.0 if kind[index] == TARE else jumps[first, OFFSET]


review = kernel(_review, nogil=True)
