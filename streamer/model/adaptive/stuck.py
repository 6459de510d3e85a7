"""Telling a feature that has stuck from a quantity that truly rests."""

from streamer.model.compiled import Cells, helper
from streamer.model.layout import Key, Model

# What references have said of the main feature's present run of equal values.
UNTESTED, VOUCHED, REFUTED = range(3)


@helper
def _longest_sound_run(model: Model, key: Key, feature: int) -> float:
    return float(model.evidence * (key.longest_run[feature] + 2))


@helper
def is_stuck(model: Model, key: Key, feature: int, value: float, predicted: float) -> bool:
    """Whether a feature that used to move has kept this value far longer than it has ever kept one.

    Unless references say otherwise, it may rest at the very limit of its learned range, as a saturated
    hygrometer does, or near a limit where there is nothing to measure, as an empty scale does.
    """
    refuted = key.last.rest == REFUTED and feature == key.scales.main
    limit = _longest_sound_run(model, key, feature) / (2 if refuted else 1)
    if value != key.last_x[feature] or key.run[feature] < limit:
        return False
    if key.last.moves < model.evidence * model.few or key.last.rest == VOUCHED:
        return False
    low, high = key.lows[feature], key.highs[feature]
    from_limit = min(abs(value - low), abs(value - high))
    idle = predicted**2 <= (model.few * model.assumed_error) ** 2 * key.scales.target_variance
    may_rest = from_limit <= idle * model.assumed_error * (high - low)
    return bool(refuted or not may_rest)


@helper
def any_stuck(model: Model, key: Key, x: Cells, predicted: float) -> bool:
    stuck = False
    for feature in range(model.features):
        stuck |= is_stuck(model, key, feature, x[feature], predicted)
    return stuck


@helper
def note_runs(model: Model, key: Key, x: Cells, time: float) -> None:
    """Count a reading's repeats. The same reading sent twice is not one."""
    moved = False
    for feature in range(model.features):
        if x[feature] == key.last_x[feature]:
            key.run[feature] += time != key.reading_clock.claimed
        else:
            # A run that ends was perhaps sound, so the limit grows. It comes down again over many readings.
            run = min(key.run[feature], _longest_sound_run(model, key, feature))
            key.longest_run[feature] = max(key.longest_run[feature] * (1 - model.memory**-2), run)
            key.run[feature], moved = 0.0, True
    key.last.moves += moved
    if key.run[key.scales.main] == 0:
        key.last.rest = UNTESTED


@helper
def note_rest(model: Model, key: Key, y: float, contradicted: bool) -> None:
    """References vouch for a resting sensor for as long as they agree with it and stay where they were."""
    if key.run[key.scales.main] == 0:
        key.dispute.resting_y = y
    elif (
        contradicted or (y - key.dispute.resting_y) ** 2 > model.evidence * model.few * key.scales.step_noise
    ):
        key.last.rest = REFUTED
    elif key.last.rest == UNTESTED and 2 * key.run[key.scales.main] > model.few:
        key.last.rest = VOUCHED
