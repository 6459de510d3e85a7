"""Where each key's recent references lay: their weighted mean and covariance, in a row of numbers.

They show how a unit differs from the fleet, and how far a reading is from what its own curve has met. They
depend on the key's events alone, and never on an estimate.
"""

from streamer.model.compiled import Cells, at, helper
from streamer.model.results import CALIBRATION, CHANGED, CHECK, DISPUTED, OUTLIER, STUCK, TARE

KEPT, COUNT, WEIGHT, MEANS = range(4)
"""Whether the key's curve is only the fleet's, kept while it is frozen; its count of references, which shows
whether the rest is up to date; their weight; the means of the features and of y; and then, for each feature,
its covariance with the same."""
MEMORY = 14 * 86_400.0
_VISIT = 86_400.0


def width(features: int) -> int:
    return MEANS + (features + 1) ** 2


@helper
def covariances(moments: Cells, features: int, feature: int) -> Cells:
    return at(moments, MEANS + (features + 1) * (feature + 1))


@helper
def is_learned(kind: int, status: int) -> bool:
    return kind != CHECK and status != OUTLIER and status != DISPUTED and status != STUCK


@helper
def remember(
    moments: Cells, features: int, x: Cells, y: float, kind: int, status: int, n: int, age: float
) -> None:
    """Take a reference that came `age` seconds after the last of the key's n others."""
    if kind == CHECK:
        return
    begins_anew = kind == TARE or (kind == CALIBRATION and age > _VISIT) or status == CHANGED
    if moments[COUNT] != n or n == 0 or begins_anew:
        moments[WEIGHT] = 0.0
    moments[COUNT] = n + 1
    if not is_learned(kind, status):
        return
    moments[WEIGHT] = 1 + (moments[WEIGHT] * MEMORY / (MEMORY + age) if age > 0 else moments[WEIGHT])
    share, means = 1 / moments[WEIGHT], at(moments, MEANS)
    for feature in range(features):
        row, moved = covariances(moments, features, feature), share * (x[feature] - means[feature])
        for other in range(features):
            row[other] = (1 - share) * (row[other] + moved * (x[other] - means[other]))
        row[features] = (1 - share) * (row[features] + moved * (y - means[features]))
    for feature in range(features):
        means[feature] = (1 - share) * means[feature] + share * x[feature]
    means[features] = (1 - share) * means[features] + share * y
