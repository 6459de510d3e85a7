"""The last few references, kept in a ring so that other curves can be fitted to them by least squares."""

import math

from streamer.model.adaptive import filter
from streamer.model.adaptive.filter import NOTHING
from streamer.model.basis import Reference, expand
from streamer.model.cholesky import line, rotate
from streamer.model.compiled import at, clear, copy, dot, helper, subroutine
from streamer.model.layout import WEIGHTS, Key, Model, Work, packed_size


@helper
def place_of(model: Model, key: Key, age: int) -> int:
    """Where the reference lies that came `age` before the latest."""
    return int((key.dispute.held - 1 - age) % model.window)


@helper
def hold(model: Model, key: Key, work: Work, reference: Reference) -> int:
    """Keep a reference, and say where."""
    key.dispute.held += 1
    place = place_of(model, key, 0)
    copy(work.x, at(key.window_x, place * model.features), model.features)
    key.window_y[place], key.window_variance[place] = reference.y, reference.variance
    key.window_learned[place] = 0.0
    return place


@subroutine
def observation(model: Model, key: Key, work: Work, place: int, origin: int) -> float:
    """Write φ and y into `work.spare`, weighted, and about the reference at `origin`. Returns the weight."""
    terms, row = model.terms, work.spare
    centre = at(key.window_x, origin * model.features) if model.intercept else key.centres
    expand(model, at(key.window_x, place * model.features), centre, row)
    row[terms] = key.window_y[place] - model.intercept * key.window_y[origin]
    weight = 1.0
    if key.window_variance[place] > key.scales.noise_floor:
        weight = 1 / math.sqrt(1 + (key.window_variance[place] - key.scales.noise_floor) / filter.unit(key))
        for column in range(terms + 1):
            row[column] *= weight
    return weight


@subroutine
def _absorb(model: Model, work: Work, size: int) -> None:
    """Rotate the row in `work.spare` into the regression. A term that adds only rounding is left out."""
    for column in range(size + 1):
        upper, length = line(work.regression, size, column), 0.0
        if upper[column] == 0 and column < size:
            for above in range(column):
                length += line(work.regression, size, above)[column] ** 2
        if work.spare[column] ** 2 * model.diffuse > length:
            rotate(upper, work.spare, column, size)


@helper
def _misfit(work: Work, size: int, columns: int) -> tuple[float, int]:
    """The residual sum of squares that the regression's first columns leave, and their rank."""
    misfit, rank = 0.0, 0
    for column in range(size + 1):
        upper = line(work.regression, size, column)
        misfit += upper[size] ** 2 if column >= columns else 0.0
        rank += column < columns and upper[column] != 0
    return misfit, rank


@helper
def first_kept(model: Model, key: Key, work: Work) -> int:
    age = 0
    while not work.kept[age]:
        age += 1
    return place_of(model, key, age)


@subroutine
def fit_freely(model: Model, key: Key, work: Work, count: int) -> tuple[float, int, float]:
    """Fit all the terms to the latest references that are `work.kept`: the misfit, its dof, and y's misfit
    about its own mean."""
    clear(work.regression, packed_size(model.terms + 1))
    origin, kept = first_kept(model, key, work), 0
    for age in range(count):
        if work.kept[age]:
            observation(model, key, work, place_of(model, key, age), origin)
            _absorb(model, work, model.terms)
            kept += 1
    misfit, rank = _misfit(work, model.terms, model.terms)
    return misfit, kept - rank, _misfit(work, model.terms, model.intercept)[0]


@helper
def keep_all(work: Work, count: int) -> None:
    for age in range(count):
        work.kept[age] = 1.0


@subroutine
def fit_old_curve(model: Model, key: Key, work: Work, count: int) -> tuple[float, float, float, float]:
    """Fit an offset, and then a gain too, to the old curve at the latest references.

    Returns the mean squared residual with neither, the variance left by the offset and by both, and the
    variance of y.
    """
    clear(work.regression, packed_size(3))
    weights, squared, first, centred = at(key.mean, WEIGHTS), 0.0, 0.0, float(model.intercept)
    for age in range(count):
        place = place_of(model, key, age)
        expand(model, at(key.window_x, place * model.features), key.centres, work.spare)
        curve = dot(weights, work.spare, model.terms)
        residual = key.window_y[place] - key.history.target_centre - curve
        first = first if age else centred * curve
        work.spare[0], work.spare[1], work.spare[2] = centred, curve - first, residual
        squared += residual * residual / count
        _absorb(model, work, 2)
    gain = line(work.regression, 2, 1)
    regained = _misfit(work, 2, 2)[0]
    shifted, spread = regained + gain[2] ** 2, regained + (gain[1] + gain[2]) ** 2
    return squared + NOTHING, shifted / (count - 1), regained / (count - 2), spread / (count - 1)
