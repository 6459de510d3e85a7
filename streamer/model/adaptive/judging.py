"""What becomes of one reference: it is trusted, believed or withheld, and may overturn the curve."""

import math

from streamer.model.adaptive import disputes, learning, stuck, visits, window
from streamer.model.adaptive.challenger import challenge
from streamer.model.adaptive.forecast import Forecast
from streamer.model.adaptive.review import review
from streamer.model.basis import Period, Reference, mean_basis, widen_ranges
from streamer.model.clock import LARGE_JUMP
from streamer.model.compiled import dot, helper, inlined
from streamer.model.layout import Key, Model, Work, packed_size
from streamer.model.results import CALIBRATION, CHANGED, DISPUTED, OK, OUTLIER, TARE


@helper
def check(model: Model, key: Key, expected: Forecast, reference: Reference) -> int:
    """The status of a reference that is only scored: a check, or any reference of a frozen key."""
    contradicted = disputes.contradicts(model, key, expected, reference)
    key.dispute.failed_checks = contradicted * (key.dispute.failed_checks + 1)
    return OUTLIER if contradicted else OK


@helper
def _overload_ends(model: Model, key: Key, work: Work) -> bool:
    """Whether a feature has so far read one huge code, about which this x would lose its digits."""
    ends, huge = False, math.sqrt(model.diffuse)
    for feature in range(model.features):
        code = abs(key.centres[feature])
        if code > huge and key.lows[feature] == key.highs[feature]:
            ends |= 0 < huge * abs(work.x[feature]) < code
    return ends


@helper
def _has_overflowed(model: Model, key: Key) -> bool:
    finite = dot(key.mean, key.mean, model.states) + key.scales.noise + key.scales.target_variance < math.inf
    for cell in range(packed_size(model.states)):
        finite &= abs(key.factor[cell]) < math.inf
    return not finite


@inlined
def _prepare(
    model: Model, key: Key, work: Work, fresh: Key, expected: Forecast, period: Period, reference: Reference
) -> Forecast:
    """The forecast to learn by, where that is not the one that was published."""
    history, gap = key.history, expected.gap
    widens = reference.kind == CALIBRATION or (history.learned < model.window and reference.kind != TARE)
    if _overload_ends(model, key, work):
        learning.start(model, key, work, fresh, True)
        key.dispute.held, key.dispute.suspects, key.dispute.founding = 0, 0, 1
    if history.learned == 0 and not history.adopted:
        learning.centre_on(model, key, work, reference.y)
        mean_basis(model, period, key.centres, work.basis, work.spare)
        gap = 0.0
    elif abs(gap) > LARGE_JUMP / 1000:
        # A jump of years may be a wrong clock, so it makes a change likely, but does not age the curve.
        gap = key.scales.cadence
    elif not (expected.point.outside and widens):
        return expected
    if widens:
        widen_ranges(model, key, work.x)
    return learning.forecast_again(model, key, work, gap)


@inlined
def _reconsider(model: Model, key: Key, work: Work, fresh: Key, contradicted: bool) -> tuple[int, bool]:
    """Try the other hypotheses, if it is time to. Returns the status, and whether the curve was replaced."""
    dispute, alive = key.dispute, not disputes.is_dead(model, key)
    challenged = dispute.contradictions > 0 and dispute.suspects > 2 and disputes.change_odds(model, key) > 1
    # Nothing contradicts a curve that explains nothing, so it is put on trial with each full window.
    on_trial = dispute.contradictions == 0 and dispute.suspects == model.window < dispute.held
    if alive and (challenged or (on_trial and disputes.is_poor(key))) and challenge(model, key, work, fresh):
        disputes.settle(key)
        dispute.suspects = dispute.founding = dispute.paused = 0
        return CHANGED, True
    spare = dispute.held - model.terms
    due = contradicted or 2 <= spare <= model.evidence or spare == model.few
    if dispute.founding and due and dispute.contradictions <= 2 and review(model, key, work, fresh):
        if not key.window_learned[window.place_of(model, key, 0)]:
            return OUTLIER, True
        disputes.settle(key)
        return OK, True
    dispute.deadlocked |= challenged
    return DISPUTED if dispute.deadlocked else OUTLIER if contradicted else OK, False


@inlined
def _trust(
    model: Model, key: Key, work: Work, expected: Forecast, reference: Reference, contradicted: bool
) -> Forecast:
    disputes.settle(key)
    key.dispute.suspects = 0
    expected = visits.make_room(model, key, work, expected, reference, contradicted)
    if reference.kind == CALIBRATION:
        key.window_learned[window.hold(model, key, work, reference)] = 1.0
    return expected


@inlined
def _doubt(
    model: Model,
    key: Key,
    work: Work,
    expected: Forecast,
    reference: Reference,
    contradicted: bool,
    gap: float,
) -> bool:
    """Keep a reference in the window and weigh it. Returns whether it is believed."""
    dispute = key.dispute
    disputes.add_suspect(model, key, gap, contradicted)
    place = window.hold(model, key, work, reference)
    sensor_moved = disputes.note_movement(model, key, work, reference.y)
    if contradicted or dispute.contradictions > 0:
        disputes.weigh(model, key, expected, reference.y, contradicted, sensor_moved)
    if dispute.visiting and reference.kind != CALIBRATION:
        dispute.founding = dispute.visiting = 0
    believed = not (contradicted or dispute.deadlocked)
    key.window_learned[place] = believed
    return believed


@inlined
def take(
    model: Model, key: Key, work: Work, fresh: Key,
    published: Forecast, period: Period, reference: Reference, time: float,
) -> tuple[int, bool]:  # fmt: skip
    """Take a reference, after the references' clock has. Returns its status, and whether it taught."""
    history, scales, dispute, kind = key.history, key.scales, key.dispute, reference.kind
    since_last = abs(published.gap - scales.unlearned)
    expected = _prepare(model, key, work, fresh, published, period, reference)
    behind = (key.reference_clock.time - time) / 1000
    late = behind > 0
    unlearned = expected.gap + (behind if late else 0.0)
    contradicted = disputes.contradicts(model, key, expected, reference)
    stuck.note_rest(model, key, reference.y, contradicted)
    trusted = visits.is_trusted(model, key, expected, kind)

    predicted = history.target_centre + expected.mean
    is_stuck = not trusted and stuck.is_stuck(model, key, scales.main, work.x[scales.main], predicted)
    if is_stuck:
        disputes.settle(key)
        disputes.doubt_drift(key)
    # A curve without an intercept has no offset for a tare to move.
    if is_stuck or (kind == TARE and not model.intercept):
        scales.unlearned = unlearned
        return OK, False

    measures_drift = kind == TARE or not (trusted or contradicted or late)
    paused = disputes.is_pause(model, key, min(since_last, expected.gap))
    if measures_drift and paused and (scales.dof > 0 or history.adopted):
        expected = visits.end_pause(model, key, work, expected, reference)
    if trusted:
        expected = _trust(model, key, work, expected, reference, contradicted)
        believed, contradicted, late = True, False, False
    else:
        believed = _doubt(model, key, work, expected, reference, contradicted, since_last)
    dispute.founding &= dispute.held <= model.window

    if believed:
        y, freed = reference.y - history.target_centre, trusted and history.has_curve
        if freed and kind == TARE:
            learning.tare(model, key, work, expected, y, reference.variance)
        else:
            learning.assimilate(model, key, work, expected, y, reference.variance, late, freed)
        dispute.failed_checks = 0
    verdict, replaced = OK, False
    if kind == CALIBRATION or not trusted:
        verdict, replaced = _reconsider(model, key, work, fresh, contradicted)
    if verdict == OUTLIER and not contradicted:
        disputes.weigh(model, key, expected, reference.y, True, False)
    scales.unlearned = 0.0 if replaced or (believed and not late) else unlearned

    # It takes numbers a hundred orders of magnitude apart, and then nothing learned is of any use.
    if _has_overflowed(model, key):
        learning.start(model, key, work, fresh, True)
        history.has_curve = fresh.history.has_curve
        return CHANGED, True
    return verdict, bool(believed or replaced)
