"""The first references, and the first after a change, which come before there is a noise to judge them by.

They are learned as they come and also kept. When there are enough, each is judged against the others.
"""

import math

from streamer.model import layout as cell
from streamer.model.adaptive.curve import remember, rounding
from streamer.model.adaptive.root_free import absorb, clear, copy, dot, leverage, soften, solve
from streamer.model.adaptive.verdicts import WILD, caution, coarseness
from streamer.model.basis import shift, widen_ranges
from streamer.model.cholesky import line
from streamer.model.compiled import Cells, at, helper, inlined, subroutine
from streamer.model.layout import Shape

MOST_WILD = 2


@helper
def _kept(shape: Shape, row: Cells, index: int) -> Cells:
    """A kept reference: its basis vector, then y as it came."""
    return at(row, shape.previous + index * (shape.terms + 1))


@subroutine
def _demote_worst(shape: Shape, row: Cells, count: int, by_size: bool, spare: Cells) -> tuple[float, bool]:
    """Fit the first `count` kept references, and put last the one that fits worst, or has the oddest y.

    Returns the misfit of all of them, and whether that one's x is remote from the rest.
    """
    terms = shape.terms
    softness, weights, factor = at(spare, terms + 1), at(spare, 2 * terms + 1), at(spare, 3 * terms + 1)
    clear(weights, terms + (terms + 1) * (terms + 2) // 2)
    for index in range(count):
        copy(_kept(shape, row, index), spare, terms + 1)
        absorb(factor, terms, spare, 1.0, 1.0)
    for term in range(terms):
        softness[term] = soften(factor, terms, term, 1e-20 * row[shape.spread + term])
    solve(factor, terms, softness, weights)
    last = worst = _kept(shape, row, count - 1)
    most, remote = 0.0, False
    for index in range(count):
        reference = _kept(shape, row, index)
        freedom = 1 - leverage(factor, terms, softness, reference, spare)[0]
        residual = reference[terms] - dot(weights, reference, terms)
        # What leaving it out would take off the misfit. A remote x draws the fit right through itself.
        badness = residual * residual / freedom if freedom > 1e-9 else math.inf
        if by_size:
            badness = abs(reference[terms] - shape.intercept * factor[terms])
        if badness > most:
            worst, most, remote = reference, badness, freedom < 1e-4
    for term in range(terms + 1):
        worst[term], last[term] = last[term], worst[term]
    return line(factor, terms, terms)[terms], remote


@inlined
def _start_again(shape: Shape, row: Cells, fresh: Cells, count: int, spare: Cells) -> None:
    """Learn only the first `count` kept references, about a new centre, since the old one may be wild."""
    terms, own, first = shape.terms, at(row, shape.own), _kept(shape, row, 0)
    distance, x = at(spare, terms + 1), at(spare, 2 * terms + 2)
    own[cell.AGE], own[cell.WEIGHT], own[cell.PRIOR_DOF] = 0.0, 0.0, fresh[shape.own + cell.PRIOR_DOF]
    copy(at(fresh, shape.weights), at(row, shape.weights), shape.previous - shape.weights)
    copy(at(fresh, shape.lows), at(row, shape.lows), shape.own - shape.lows)
    for feature in range(shape.features):
        distance[feature] = shape.centred * first[shape.intercept + feature]
        row[cell.CENTRES + feature] += distance[feature]
    row[cell.TARGET_CENTRE] = shape.centred * first[terms]
    for index in range(count):
        reference = _kept(shape, row, index)
        if shape.centred:
            shift(shape, distance, reference)
        reference[terms] -= row[cell.TARGET_CENTRE]
        remember(shape, row, reference, 1.0, 1.0, spare)
        for feature in range(shape.features):
            x[feature] = row[cell.CENTRES + feature] + reference[shape.intercept + feature]
        widen_ranges(shape, row, x)


@inlined
def _screen(shape: Shape, row: Cells, fresh: Cells, latest: Cells, spare: Cells) -> None:
    """Unlearn the worst one or two references, if the others fit far better without them."""
    count = shape.terms + cell.WARM_UP
    # A curve can bend to any one remote x, so there a good fit proves nothing.
    remote_limit = 0.0 if shape.terms > shape.intercept + shape.features else WILD / 4
    least = max(rounding(shape, row), coarseness(at(row, shape.own)))
    sound, before, remote = count, 0.0, False
    # Two wild references can hide each other in the fit. So if that finds none, suspect the oddest.
    for attempt in range(2 * (MOST_WILD + 1)):
        by_size, dropped = attempt > MOST_WILD, attempt % (MOST_WILD + 1)
        if by_size and not dropped and sound < count:
            break
        misfit, next_remote = _demote_worst(shape, row, count - dropped, by_size, spare)
        dof = cell.WARM_UP - dropped
        limit = remote_limit if remote and dropped == 1 else WILD * dropped
        if dropped and before - misfit > limit * caution(dof) * max(misfit / dof, least):
            sound = count - dropped
        before, remote = misfit, next_remote
    if sound < count:
        _start_again(shape, row, fresh, sound, spare)
        copy(_kept(shape, row, sound - 1), latest, shape.terms + 1)  # which may itself have been wild
        row[shape.own + cell.PRIOR_DOF] -= count - sound
        row[shape.own + cell.AGE] = count


@inlined
def warm_up(
    shape: Shape, row: Cells, fresh: Cells, reference: Cells, y: float, kept: float, spare: Cells
) -> None:
    """Learn one reference as the textbook would. The last of the warm-up starts the rest of the model."""
    own, terms = at(row, shape.own), shape.terms
    place = _kept(shape, row, int(own[cell.AGE]))
    copy(reference, place, terms)
    place[terms] = y
    remember(shape, row, reference, 1.0, kept, spare)
    finished = own[cell.AGE] == terms + cell.WARM_UP
    if finished:
        _screen(shape, row, fresh, reference, spare)
    dof, misfit = own[cell.AGE] + own[cell.PRIOR_DOF], line(at(row, shape.long_memory), terms, terms)[terms]
    noise = misfit / dof if dof > 0 else row[shape.spread + terms] / own[cell.WEIGHT]
    own[cell.NOISE] = shape.noise_variance if shape.noise_variance > 0 else max(noise, rounding(shape, row))
    if finished:
        clear(at(row, shape.previous), shape.width - shape.previous)
        copy(reference, at(row, shape.previous), terms + 1)
        own[cell.STEP_NOISE] = own[cell.BURST_NOISE] = own[cell.NOISE]
