"""Judging a reference: it agrees with the curve, or is wild, or the sensor has changed or failed (8)."""

import math

from streamer.model.adaptive import factor, filter, learning, scales, stuck, window
from streamer.model.adaptive.constants import DAY
from streamer.model.adaptive.filter import NOTHING
from streamer.model.adaptive.forecast import Forecast, dof_of, scale_of
from streamer.model.basis import Reference
from streamer.model.compiled import at, clear, helper, inlined, subroutine
from streamer.model.layout import WEIGHTS, Key, Model, Work
from streamer.model.results import CALIBRATION, CHANGED, DISPUTED, OK, OUTLIER, TARE


@helper
def surprise(ratio: float, dof: float) -> float:
    """How much less likely than a perfect hit, in nats, a Student-t finds an error of that squared size."""
    return (dof + 1) / 2 * math.log1p(ratio / dof)


@helper
def _is_poor(model: Model, key: Key) -> bool:
    """Whether the curve explains little of y."""
    return bool(2 * key.scales.noise >= key.scales.target_variance)


@helper
def squared_errors(
    model: Model, key: Key, expected: Forecast, y: float, stated: float
) -> tuple[float, float]:
    """The squared error of the prediction, and the squared residual about the curve, over their variances."""
    extra = stated + expected.point.doubt + expected.point.unseen * key.scales.target_variance
    step = (y - expected.mean) ** 2 / (expected.variance * scale_of(key, expected) + extra)
    spread = max(expected.scatter, expected.variance) * max(filter.unit(key), scale_of(key, expected))
    return step, (y - expected.point.curve) ** 2 / (spread + extra)


@helper
def contradicts(model: Model, key: Key, expected: Forecast, y: float, stated: float) -> bool:
    """Whether a reference is too far both from the prediction and from the lasting curve to be believed."""
    own = key.scales
    ratio = min(squared_errors(model, key, expected, y, stated))
    ratio /= 1 + (model.k_tail * own.tail * filter.persistence(key)) ** 2
    limit = model.surprise_limit / (2 if key.dispute.contradictions >= 1 else 1)
    if ratio < limit or (own.dof == 0 and not key.history.adopted):
        return False
    # The rare steps of a coarse reference are far from a curve that explains nothing, but are not wild.
    coarse = _is_poor(model, key) and (y - own.target_mean) ** 2 <= model.memory * own.target_variance
    never_moved = own.target_variance == 0 and not key.history.adopted
    dof = min(own.dof or dof_of(model, key), model.memory / 2)
    return surprise(ratio, dof) > limit and not (coarse or never_moved)


@helper
def change_odds(model: Model, key: Key) -> float:
    """The odds that the sensor has changed, against a run of wild references."""
    return float(key.dispute.hazard * (model.evidence - 1) ** key.dispute.contradictions)


@helper
def is_disputed(model: Model, key: Key) -> bool:
    """Whether the contradictions so far are more than one wild reference would explain."""
    dispute = key.dispute
    if dispute.contradictions == 0:
        return False
    likely = dispute.contradictions >= 1 and change_odds(model, key) * model.few > 1
    return bool(dispute.deadlocked or dispute.contradictions >= 2 or likely)


@helper
def _settle(key: Key) -> None:
    key.dispute.contradictions = key.dispute.mismatch = 0.0
    key.dispute.deadlocked = key.dispute.sensor_blamed = 0


@subroutine
def _refit(model: Model, key: Key, work: Work, fresh: Key, count: int, with_prior: bool) -> None:
    """Begin again from those of the latest references that are `work.kept`."""
    learning.start(model, key, work, fresh, with_prior)
    for age in range(count - 1, -1, -1):
        place = window.place_of(model, key, age)
        key.window_learned[place] = 0.0
        if work.kept[age]:
            learning.learn_from_window(model, key, work, place, False)


@subroutine
def review(model: Model, key: Key, work: Work, fresh: Key) -> bool:
    """Judge each of a young curve's references against the rest, and fit it again without up to two.

    Returns whether the curve was fitted again.
    """
    count, wild = key.dispute.held, 0
    for age in range(count):
        work.kept[age] = 1.0
    misfit, dof, _ = window.fit_freely(model, key, work, count)
    first = second = -1
    for tried in range(1, 3):
        if dof < 2 or (tried == 2 and dof < 3):
            break
        worst, next_relief = window.worst_reference(model, key, work, count)
        if worst < 0:
            break
        work.kept[worst] = 0.0
        first, second = (worst, -1) if tried == 1 else (first, worst)
        remaining, dof, spread = window.fit_freely(model, key, work, count)
        least = max(remaining, dof * key.scales.noise_floor, model.memory * spread / model.diffuse)
        evidence = surprise(dof * (misfit / (least + NOTHING) - 1), dof)
        # If leaving out another would do as well, it is not known which of the two is wrong.
        alone = misfit - next_relief > model.evidence * least + misfit / math.sqrt(model.diffuse)
        if evidence > model.surprise_limit and spread > 0:
            if alone:
                wild = tried
            elif tried == 1 and remaining < spread / model.memory:
                return False
        misfit = remaining
    differs = False
    for age in range(count):
        work.kept[age] = not ((wild >= 1 and age == first) or (wild == 2 and age == second))
        differs |= work.kept[age] != key.window_learned[window.place_of(model, key, age)]
    if differs:
        _refit(model, key, work, fresh, count, True)
    return differs


@helper
def _free_gain(model: Model, key: Key, work: Work, variance: float) -> None:
    """Let all the slopes grow or shrink together, about the mean of x."""
    weights, direction = at(key.mean, WEIGHTS), at(work.gain, WEIGHTS)
    clear(work.gain, WEIGHTS + 1)
    for term in range(model.intercept, model.terms):
        direction[term] = weights[term]
        direction[0] -= weights[term] * key.term_mean[term]
    factor.add_variance(key.factor, WEIGHTS + model.terms - 1, work.gain, variance)


@subroutine
def challenge(model: Model, key: Key, work: Work, fresh: Key) -> bool:
    """Fit a challenger to the suspects, and let it replace the curve if it explains y through x.

    It is the old curve with another offset and gain or, failing that, a curve that is free in every term.
    """
    own, count = key.scales, key.dispute.suspects
    full, usual = count == model.window, max(own.noise, own.burst_noise)
    squared, shifted, regained, spread = window.fit_old_curve(model, key, work, count)
    if count < 3 or spread * model.diffuse <= squared:
        return False
    # The noise is known only as well as its own degrees of freedom allow.
    tolerated = model.evidence * usual * (1 + model.evidence**2 / (own.dof + 1) ** 2)
    clearly = min(model.evidence, own.target_variance / own.noise)
    spread, shifted, regained = spread / (count - 1), shifted / (count - 1), regained / (count - 2)
    explained = min(shifted, regained) < min(tolerated, spread / clearly)
    # While x rests, nothing can be explained through it: a new offset then has to do, if x is a usual one.
    resting = full and max(shifted, spread) < tolerated and not filter.load(model, key, work).outside
    if key.dispute.contradictions > 0 and (explained or resting):
        filter.wander(model, key, work, 1.0)
        filter.free_offset(model, key, work, min(squared / own.noise, model.diffuse))
        gain_variance = squared / (own.target_variance + NOTHING)
        _free_gain(
            model, key, work, min(gain_variance / own.noise, model.diffuse / (own.target_variance + NOTHING))
        )
        own.drift_gain = own.error_trace = own.last_residual = 0.0
        for age in range(count - 1, -1, -1):
            learning.learn_from_window(model, key, work, window.place_of(model, key, age), True)
        key.dispute.founding = 0
        return True

    for age in range(count):
        work.kept[age] = 1.0
    misfit, dof, _ = window.fit_freely(model, key, work, count)
    noise = misfit / max(dof, 1) + NOTHING
    rival = spread if key.dispute.contradictions > 0 else min(spread, own.step_noise)
    proved = dof / 2 * math.log(rival / noise) > model.surprise_limit
    noisier = full and key.dispute.contradictions > 0 and shifted < spread / model.evidence
    if noisier or (proved and (full or noise < tolerated)):
        _refit(model, key, work, fresh, count, False)
        key.dispute.founding = 0
        return True
    return False


@subroutine
def _open_visit(model: Model, key: Key, work: Work, expected: Forecast, y: float, tare: bool) -> Forecast:
    """Free the offset and, but for a tare, the slopes. Returns the forecast as it then stands."""
    learning.pass_time(model, key, work, expected)
    error, noise = y - expected.mean, filter.unit(key)
    filter.free_offset(
        model, key, work, min(model.memory**2 * (error * error / noise + expected.variance), model.diffuse)
    )
    for term in range(model.terms if tare else model.intercept, model.terms):
        if factor.column(key.factor, WEIGHTS + term)[WEIGHTS + term] > 0:
            filter.free_slope(
                model, key, work, term, (model.unit_spread * key.mean[WEIGHTS + term]) ** 2 / noise
            )
    key.dispute.founding = 0
    return learning.forecast_again(model, key, work, 0.0)


@subroutine
def _trust(
    model: Model, key: Key, work: Work, expected: Forecast, reference: Reference, contradicted: bool
) -> Forecast:
    """Make room in the curve for a reference that is not to be doubted, and return the forecast then."""
    dispute, history = key.dispute, key.history
    y, tare = reference.y - history.target_centre, reference.kind == TARE
    if key.scales.noise == 0 and history.adopted:
        scale = expected.variance + (y - expected.mean) ** 2
        scales.set_noise(model, key, model.assumed_error**4 * scale or 1 / model.diffuse)
        expected, contradicted = learning.forecast_again(model, key, work, expected.gap), True
    visiting = dispute.visiting and abs(expected.gap) < model.visit_gap
    opens = tare or (not visiting and (contradicted or reference.kind == CALIBRATION))
    if opens and history.has_curve:
        expected = _open_visit(model, key, work, expected, y, tare)
    elif contradicted and expected.leverage > expected.scatter:
        # The slopes have moved by more than was allowed for.
        ratio = squared_errors(model, key, expected, y, reference.variance)[0]
        factor.scale(
            key.factor,
            WEIGHTS + model.intercept,
            WEIGHTS + model.terms,
            min(model.memory * ratio, model.diffuse),
        )
        expected = learning.forecast_again(model, key, work, expected.gap)
    if not tare:
        dispute.visiting = opens or visiting
    return expected


@helper
def _weigh(model: Model, key: Key, expected: Forecast, reference: Reference, contradicted: bool) -> None:
    """Count a reference for or against the curve."""
    dispute, history = key.dispute, key.history
    repeated = reference.y == history.last_reference
    if contradicted:
        if dispute.contradictions == 0:
            # A curve that has held for n references has a chance of 1 in n + 1 of failing at the next.
            dispute.hazard = max(dispute.hazard, 1 / (history.learned + 1))
            leap = reference.y - history.last_reference
            residual = reference.y - history.target_centre - expected.point.curve
            dispute.sensor_blamed = model.evidence * leap * leap < residual * residual
        dispute.sensor_blamed &= not repeated
        dispute.deadlocked |= repeated and dispute.contradictions > 0
        squared = min((reference.y - history.target_centre - expected.point.curve) ** 2, 1e250)
        dispute.mismatch = max(squared, dispute.mismatch * (1 - 1 / model.few))
        dispute.contradictions = min(dispute.contradictions + 1, 2 * model.few)
    elif dispute.contradictions > 0 and not (dispute.deadlocked and repeated):
        dispute.contradictions = (dispute.contradictions - 1) / 2
        recovered = dispute.deadlocked and expected.point.curve != 0 and _has_moved(model, key, expected)
        if dispute.contradictions < 0.5 or recovered:
            key.scales.tail += 20 / min(history.learned + 30, 300)
            _settle(key)


@helper
def _has_moved(model: Model, key: Key, expected: Forecast) -> bool:
    """Whether agreement has come by a leap of y or of x, as when a fault ends, and not by chance."""
    before = window.place_of(model, key, 1)
    y = key.window_y[window.place_of(model, key, 0)]
    main = key.scales.main
    term = model.intercept + main
    x_step = (
        key.window_x[window.place_of(model, key, 0) * model.features + main]
        - key.window_x[before * model.features + main]
    )
    x_leapt = (x_step * key.mean[WEIGHTS + term]) ** 2 > model.evidence**2 * key.scales.noise
    was_flat = key.window_y[before] == key.window_y[window.place_of(model, key, 2)]
    return bool(x_leapt or (was_flat and y != key.window_y[before]))


@inlined
def learn(
    model: Model, key: Key, work: Work, fresh: Key, expected: Forecast, reference: Reference, late: bool
) -> tuple[int, bool]:
    """Judge a reference, and learn it if it is believed.

    Returns a status for it, and whether the filter's state is now of its time.
    """
    dispute, history, own = key.dispute, key.history, key.scales
    y, gap = reference.y - history.target_centre, abs(expected.gap)
    contradicted = contradicts(model, key, expected, y, reference.variance)
    step = reference.y - history.last_reference
    quiet = max(step * step, (y - expected.point.curve) ** 2) < model.few * (own.noise + reference.variance)
    stuck.note_rest(model, key, quiet)

    young = history.adopted and history.learned < model.window and not model.has_prior
    trusted = (reference.kind == CALIBRATION or reference.kind == TARE or young) and not history.frozen
    if trusted:
        if reference.kind == TARE and history.has_curve and not model.intercept:
            return OK, False
        _settle(key)
        expected = _trust(model, key, work, expected, reference, contradicted)
        dispute.founding = dispute.suspects = 0
        history.borrowed &= reference.kind == TARE
        late = False
    elif stuck.is_stuck(model, key, own.main, work.x[own.main]):
        _settle(key)
        return OK, False
    else:
        dispute.visiting = 0
        pause = gap > model.visit_gap and gap > model.evidence * own.cadence
        if dispute.contradictions == 0:
            # The suspects are the references since the last pause, or else since the first contradiction.
            if (
                pause
                or (contradicted and dispute.hazard * model.sensor_lifetime < model.evidence * DAY)
                or dispute.suspects == model.window
            ):
                dispute.suspects, dispute.hazard = 0, 0.0
            dispute.hazard = max(dispute.hazard, min(gap / model.sensor_lifetime, 1.0) if pause else 0.0)
        dispute.suspects = min(dispute.suspects + 1, model.window)
        place = window.hold(model, key, work, reference)
        _weigh(model, key, expected, reference, contradicted)
        key.window_learned[place] = not (contradicted or dispute.deadlocked or history.frozen)
        dispute.founding &= dispute.held <= model.window

    believed = trusted or not (contradicted or dispute.deadlocked or history.frozen)
    if believed:
        if gap > 0 and history.learned > 0 and not late:
            scales.learn_cadence(model, key, gap)
        learning.assimilate(
            model,
            key,
            work,
            expected,
            y,
            reference.variance,
            late,
            trusted and history.has_curve and (history.adopted or dispute.founding == 0),
        )
    verdict = OUTLIER if contradicted and not trusted else OK
    if trusted:
        return verdict, True

    challenged = dispute.contradictions > 0 and change_odds(model, key) > 1
    on_trial = (
        dispute.contradictions == 0
        and dispute.suspects == model.window < dispute.held
        and _is_poor(model, key)
    )
    if not history.frozen and (challenged or on_trial) and challenge(model, key, work, fresh):
        _settle(key)
        dispute.suspects, dispute.hazard = 0, 0.0
        return CHANGED, True
    spare = dispute.held - model.terms
    if dispute.founding and not history.frozen and dispute.contradictions <= 2:
        due = contradicted or 2 <= spare <= model.evidence or spare == model.few
        if due and review(model, key, work, fresh):
            if key.window_learned[window.place_of(model, key, 0)]:
                _settle(key)
                return (CHANGED if contradicted and spare < 0 else OK), True
            return OUTLIER, True
    dispute.deadlocked |= challenged and dispute.suspects > 2
    return (DISPUTED if dispute.deadlocked else verdict), believed and not late
