"""Telling a feature that has stuck from a quantity that truly rests."""

import math

from streamer.model.compiled import Cells, helper
from streamer.model.layout import Key, Model


@helper
def _longest_sound_run(model: Model, key: Key, feature: int) -> float:
    return float(model.evidence * (key.longest_run[feature] + 2))


@helper
def is_stuck(model: Model, key: Key, feature: int, value: float) -> bool:
    """Whether a feature that used to move has kept this value far longer than it has ever kept one.

    A quantity may well rest at either end of its learned range, as an empty scale or a saturated
    hygrometer does, and at a value where a reference has seen it rest.
    """
    if value != key.last_x[feature] or key.run[feature] < _longest_sound_run(model, key, feature):
        return False
    low, high = key.lows[feature], key.highs[feature]
    at_an_end = min(abs(value - low), abs(value - high)) <= model.assumed_error * (high - low)
    used_to_move = key.last.moves >= model.evidence * model.few
    return bool(used_to_move and not at_an_end and value != key.resting_value[feature])


@helper
def any_stuck(model: Model, key: Key, x: Cells) -> bool:
    stuck = False
    for feature in range(model.features):
        stuck |= is_stuck(model, key, feature, x[feature])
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


@helper
def note_rest(model: Model, key: Key, resting: bool) -> None:
    """A reference that agrees with the curve and stays put vouches for the features that stay put too.

    One that does not takes that back, for as long as the feature keeps its value.
    """
    for feature in range(model.features):
        if key.run[feature] > 1 and not is_stuck(model, key, feature, key.last_x[feature]):
            key.resting_value[feature] = key.last_x[feature] if resting else math.nan
