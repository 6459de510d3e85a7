"""A failed sensor, and its repair.

Failure makes the noise as large as y's own spread, so when the sensor is mended no error is surprising.
Its references are therefore also fitted a few at a time, by themselves, until some fit well.
"""

from streamer.model import layout as cell
from streamer.model.adaptive.root_free import absorb, clear, copy
from streamer.model.adaptive.verdicts import coarseness, has_failed
from streamer.model.cholesky import line
from streamer.model.compiled import Cells, at, helper, subroutine
from streamer.model.layout import Shape

# A curve that leaves this share of y's variance unexplained is of no use, whatever came before.
USELESS = 0.8
# One that leaves less than this works, however much quieter the sensor once was.
SOUND = 0.01
# A trial must leave this many times less variance than the present curve does, and than its own y has.
REPAIRED = 9.0


@helper
def is_on_trial(shape: Shape, row: Cells) -> bool:
    own = at(row, shape.own)
    doubted = SOUND if has_failed(own) else USELESS
    if not own[cell.NOISE] * own[cell.WEIGHT] > doubted * row[shape.spread + shape.terms]:
        return False
    # While a feature is stuck, the others may fit a few references by chance.
    for term in range(1, shape.intercept + shape.features):
        feature = term - shape.intercept
        if row[shape.movement + term - 1] == 0 and row[shape.lows + feature] < row[shape.highs + feature]:
            return False
    return True


@subroutine
def passes_trial(shape: Shape, row: Cells, reference: Cells, spare: Cells) -> bool:
    """Add a reference to the trial. If that ends it well, take its noise for the new one."""
    own, terms, trial = at(row, shape.own), shape.terms, at(row, shape.trial)
    if own[cell.TRIAL_COUNT] == 0:
        clear(trial, (terms + 1) * (terms + 2) // 2)
    copy(reference, spare, terms + 1)
    absorb(trial, terms, spare, 1.0, 1.0)
    own[cell.TRIAL_COUNT] += 1
    if own[cell.TRIAL_COUNT] < terms + cell.WARM_UP:
        return False
    own[cell.TRIAL_COUNT] = 0.0
    total = misfit = line(trial, terms, terms)[terms]
    for term in range(shape.intercept, terms):
        upper = line(trial, terms, term)
        # What rounding leaves of a constant term explains nothing.
        if upper[term] > 1e-24 * trial[0] * trial[term] * trial[term]:
            total += upper[term] * upper[terms] * upper[terms]
    noise = max(misfit / cell.WARM_UP, coarseness(own))
    if not REPAIRED * noise < min(own[cell.NOISE], total / (terms + cell.WARM_UP - shape.intercept)):
        return False
    own[cell.MISMATCH], own[cell.NOISE] = own[cell.NOISE], noise
    return True
