"""Finding wild references among a key's first, which came before there was a curve to judge them by."""

import math

from streamer.model.adaptive import learning, window
from streamer.model.adaptive.filter import NOTHING
from streamer.model.adaptive.forecast import surprise
from streamer.model.cholesky import line, substitute
from streamer.model.compiled import at, dot, helper, subroutine
from streamer.model.layout import Key, Model, Work


@helper
def _solve_each(model: Model, key: Key, work: Work, count: int) -> None:
    """For each kept reference write u = R⁻ᵀφ, whose products make the hat matrix, then its residual."""
    origin, terms = window.first_kept(model, key, work), model.terms
    for age in range(count):
        solved = at(work.solved, age * (terms + 1))
        window.observation(model, key, work, window.place_of(model, key, age), origin)
        for column in range(terms):
            upper = line(work.regression, terms, column)
            solved[column] = substitute(upper, work.spare, column, terms) if upper[column] != 0 else 0.0
        solved[terms] = work.spare[terms]


@helper
def _relief(model: Model, work: Work, one: int, other: int) -> float:
    """What leaving out two references, or one that is named twice, takes off the misfit."""
    terms = model.terms
    first, second = at(work.solved, one * (terms + 1)), at(work.solved, other * (terms + 1))
    room, least = 1 - dot(first, first, terms), 1 / math.sqrt(model.diffuse)
    if not (work.kept[one] and work.kept[other] and room > least):
        return 0.0
    shared = dot(first, second, terms) / room
    other_room = 1 - dot(second, second, terms) - shared * shared * room
    relief: float = first[terms] ** 2 / room
    if one != other and other_room > least:
        relief += (second[terms] + shared * first[terms]) ** 2 / other_room
    return relief


@subroutine
def _worst(
    model: Model, key: Key, work: Work, count: int, misfit: float, dof: int, pairs: bool
) -> tuple[int, float]:
    """The age of the reference that fits worst, and the most that leaving out any other would relieve.

    Two wild references can hide each other, so one of a pair is taken if that leaves far less misfit.
    The age is -1 if no reference or pair accounts for enough of the misfit to be wild.
    """
    _solve_each(model, key, work, count)
    worst, most = -1, 0.0
    for age in range(count):
        relief = _relief(model, work, age, age)
        if relief > most:
            worst, most = age, relief
    left = least = misfit - most
    for one in range(count if pairs and dof > 2 and left > misfit / model.few**2 else 0):
        for other in range(one):
            remaining = misfit - _relief(model, work, one, other)
            if remaining < least:
                worst = one if dof > 3 and remaining < left / model.few**2 else worst
                least = remaining
    if least > misfit * math.exp(-2 * model.surprise_limit / dof) and left > misfit / model.few**2:
        return -1, 0.0
    runner_up = 0.0
    for age in range(count):
        runner_up = max(runner_up, 0.0 if age == worst else _relief(model, work, age, age))
    return worst, runner_up


@subroutine
def leave_out_wild(model: Model, key: Key, work: Work, count: int) -> bool:
    """Judge each of the latest references against the rest, and mark all but up to two as `work.kept`.

    Returns False if something is wrong among them, but it is not yet known which.
    """
    window.keep_all(work, count)
    misfit, dof, _ = window.fit_freely(model, key, work, count)
    first = second = -1
    # Declared points are doubted only on far better evidence.
    wild, limit = 0, model.surprise_limit * (2 if key.dispute.visiting else 1)
    for tried in range(1, 3):
        if dof <= tried:
            break
        worst, runner_up = _worst(model, key, work, count, misfit, dof, tried == 1)
        if worst < 0:
            break
        first, second = (worst, -1) if tried == 1 else (first, worst)
        work.kept[worst] = 0.0
        remaining, dof, spread = window.fit_freely(model, key, work, count)
        least = max(remaining, dof * key.scales.noise_floor, model.memory * spread / model.diffuse, NOTHING)
        if surprise(dof * (misfit / least - 1), dof) > limit and spread > 0:
            if misfit - runner_up > model.evidence * least + misfit / math.sqrt(model.diffuse):
                wild = tried
            elif tried == 1:
                work.kept[worst] = 1.0
                return False
        misfit = remaining
    for age in range(count):
        work.kept[age] = not ((wild >= 1 and age == first) or (wild == 2 and age == second))
    return True


@subroutine
def review(model: Model, key: Key, work: Work, fresh: Key) -> bool:
    """Fit a young curve again if it has learned a wild reference, or held back a sound one, and say so."""
    count, differs = key.dispute.held, False
    if leave_out_wild(model, key, work, count):
        for age in range(count):
            differs |= work.kept[age] != key.window_learned[window.place_of(model, key, age)]
    if differs:
        learning.refit(model, key, work, fresh, count, True)
    return differs
