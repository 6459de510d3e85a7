"""One surprising reference is an outlier; a run of them is a change."""

import math
from typing import Any

from streamer.model import layout as cell
from streamer.model.adaptive.curve import redundancy
from streamer.model.adaptive.forecast import Forecast
from streamer.model.adaptive.root_free import NOTHING, clear
from streamer.model.cholesky import line
from streamer.model.compiled import Cells, at, helper, subroutine
from streamer.model.layout import Shape
from streamer.model.results import CHANGED, OK, OUTLIER

WILD = 5.0**2
# The change detector is a CUSUM of squared errors over two sigmas. One reference adds at most
# MOST_SURPRISE - 1, so it takes six wild ones in a row, or more of a smaller step.
ALLOWANCE = 2.0**2
MOST_SURPRISE = 6.0
ALARM_LEVEL = 28
# After a change, the old noise counts for this many references.
CARRIED_DOF = 4.0
# A sensor has failed while a change has left its noise's variance this many times what it was.
FAILED_NOISE = 4.0
# The resolution of a y that has never moved.
UNRESOLVED = 1e150


@helper
def note_resolution(own: Cells, y: float) -> None:
    step, least = abs(y - own[cell.LAST_TARGET]), own[cell.RESOLUTION]
    if own[cell.AGE] > 0:
        own[cell.RESOLUTION] = math.copysign(min(step, abs(least)), least) if step else abs(least)
    own[cell.LAST_TARGET] = y


@helper
def coarseness(own: Cells) -> float:
    """The variance that rounding gives a y reported in whole steps. A flip of one step is never wild."""
    step = own[cell.RESOLUTION]
    return step * step / 12 if 0 < step < UNRESOLVED else 0.0


@helper
def has_failed(own: Cells) -> Any:
    return (own[cell.SOUND_NOISE] > 0) & (own[cell.NOISE] > FAILED_NOISE * own[cell.SOUND_NOISE])


@helper
def caution(dof: float) -> float:
    """By how much to raise a limit on squared errors while the noise rests on few degrees of freedom."""
    factor = 1 + 2 / dof
    return factor * factor * factor


@helper
def judge(shape: Shape, row: Cells, expected: Forecast, error: float, residual: float) -> tuple[int, bool]:
    """A status for a reference with these errors from the forecast and the curve, and whether to learn it."""
    own = at(row, shape.own)
    dof = math.inf if shape.noise_variance > 0 else own[cell.AGE] - shape.terms
    if dof < 3 or expected.unseen or not expected.variance > 0:
        return OK, True
    correlation = own[cell.CORRELATION]
    if own[cell.ALARM] == 0:
        # Held from the start of a run, or the model would learn to expect the errors that it is counting.
        independent = own[cell.AGE] / redundancy(correlation)
        noise = shape.noise_variance if shape.noise_variance > own[cell.NOISE] else own[cell.NOISE]
        own[cell.CALM_NOISE] = noise * caution(dof) * (1 + 16 / (independent + 1))
        own[cell.CALM_CORRELATION] = correlation
    calm = own[cell.CALM_NOISE] * expected.loudness * (1 + expected.leverage) + expected.drift_variance
    # Correlated residuals make long excursions of their own accord.
    excursion = residual * residual / (1 + 4 * own[cell.CALM_CORRELATION] * own[cell.CALM_CORRELATION])
    surprise = max(excursion, error * error) / (ALLOWANCE * max(calm, coarseness(own)))
    if not surprise <= 1:
        surprise = surprise if surprise < MOST_SURPRISE else MOST_SURPRISE
        mismatch = min(1e250, residual * residual)
        own[cell.MISMATCH] = (own[cell.MISMATCH] + mismatch) / 2 if own[cell.ALARM] else mismatch
    own[cell.ALARM] = max(own[cell.ALARM] + surprise - 1, 0.0)
    if own[cell.ALARM] > ALARM_LEVEL:
        if not has_failed(own):
            own[cell.SOUND_NOISE] = own[cell.NOISE]
        return CHANGED, True
    wildness = error * error / (WILD * caution(dof) * max(expected.variance, coarseness(own)))
    if wildness <= 1:
        return OK, True
    # Where residuals persist, so do most spikes: all but the wildest are learned, at a bounded weight.
    persistence = 8 * correlation * correlation
    return OUTLIER, wildness <= 1 + persistence * persistence


@subroutine
def begin_again(shape: Shape, row: Cells) -> None:
    """After a change, warm up again, with the old curve as a prior that is as loose as it was wrong."""
    own, terms, memory = at(row, shape.own), shape.terms, at(row, shape.long_memory)
    noise = own[cell.NOISE] = max(own[cell.NOISE], 1e-20 * own[cell.MISMATCH])
    kept = min(noise / (own[cell.MISMATCH] * own[cell.WEIGHT] + NOTHING), 1.0)
    for term in range(terms):
        line(memory, terms, term)[term] *= kept
    line(memory, terms, terms)[terms] = CARRIED_DOF * noise
    own[cell.PRIOR_DOF], own[cell.INFLATION] = CARRIED_DOF, 1.0
    clear(at(own, cell.AGE), cell.SCALARS - cell.AGE)
    clear(at(row, shape.spread), shape.long_memory - shape.spread)
