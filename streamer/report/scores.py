"""Each key's agreement with its reference, over every row, in constant memory a key."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamer.model.results import STATUSES, Predictions
from streamer.report.journal import Steps

Column = NDArray[np.float64]

_COUNTS = np.dtype([(name, "i8") for name in ("readings", "joined", "references", "scored", "covered")])
# The sums of squares and products are about the means, so that a large offset costs no digits.
_MOMENTS = np.dtype(
    [(name, "f8") for name in ("y", "value", "yy", "value_value", "y_value", "squared_error")]
)
_SUMS = np.dtype([*_COUNTS.descr, ("raw", _MOMENTS), ("calibrated", _MOMENTS)])


@dataclass(frozen=True)
class Agreement:
    """A value against the reference: its error, and the least-squares line value = intercept + slope * y."""

    rmse: Column
    slope: Column
    intercept: Column
    r_squared: Column


@dataclass(frozen=True)
class Figures:
    """An entry for each key, or one for the whole fleet. NaN where there is too little to tell."""

    readings: NDArray[np.int64]
    joined: NDArray[np.int64]
    references: NDArray[np.int64]
    scored: NDArray[np.int64]
    coverage: Column
    raw: Agreement
    calibrated: Agreement


def is_scored(y: Column, predictions: Predictions) -> NDArray[np.bool_]:
    """Rows with a reference, once the model has warmed up. Outliers count."""
    warm = (predictions.status != STATUSES.index("warming_up")) & np.isfinite(predictions.mean)
    return np.asarray(warm & ~np.isnan(y))


class Scores:
    def __init__(self) -> None:
        self._sums = np.zeros(0, _SUMS)

    def add(self, steps: Steps, predictions: Predictions) -> None:
        slots, group = np.unique(steps.slots, return_inverse=True)
        self._make_room(slots.max(initial=-1) + 1)
        scored, joined = is_scored(steps.y, predictions), steps.joined
        counted = {
            "readings": ~joined,
            "joined": joined,
            "references": ~np.isnan(steps.y),
            "scored": scored,
            "covered": scored & (predictions.lower <= steps.y) & (steps.y <= predictions.upper),
        }
        sums = self._sums[slots]
        for name, value in (("raw", steps.raw()), ("calibrated", predictions.mean)):
            _add_moments(sums[name], sums["scored"], group[scored], steps.y[scored], value[scored])
        for name, rows in counted.items():
            sums[name] += np.bincount(group[rows], minlength=len(slots))
        self._sums[slots] = sums

    def of_keys(self, slots: int) -> Figures:
        self._make_room(slots)
        return _figures(self._sums[:slots])

    def of_fleet(self) -> Figures:
        total = np.zeros(1, _SUMS)
        for name in _COUNTS.names or ():
            total[name] = self._sums[name].sum()
        count = self._sums["scored"]
        for name in ("raw", "calibrated"):
            parts, whole = self._sums[name], total[name]
            for mean in ("y", "value"):
                whole[mean] = count @ parts[mean] / max(count.sum(), 1)
            for product, left, right in _PRODUCTS:
                between = count * (parts[left] - whole[left]) * (parts[right] - whole[right])
                whole[product] = (parts[product] + between).sum()
            whole["squared_error"] = parts["squared_error"].sum()
        return _figures(total)

    def _make_room(self, slots: int) -> None:
        if slots > len(self._sums):
            self._sums = np.concatenate([self._sums, np.zeros(slots, _SUMS)])


_PRODUCTS = (("yy", "y", "y"), ("value_value", "value", "value"), ("y_value", "y", "value"))


def _add_moments(
    moments: NDArray[np.void], before: NDArray[np.int64], group: NDArray[np.intp], y: Column, value: Column
) -> None:
    """Measure from the old mean (for a new key, from one of its rows), then move to the new mean."""

    def total(column: Column) -> Column:
        return np.bincount(group, column, len(moments)).astype(np.float64)

    count = np.maximum(before + np.bincount(group, minlength=len(moments)), 1)
    fresh = before[group] == 0
    deviations, shifts = {}, {}
    for name, column in (("y", y), ("value", value)):
        moments[name][group[fresh]] = column[fresh]
        deviations[name] = column - moments[name][group]
        shifts[name] = total(deviations[name]) / count
        moments[name] += shifts[name]
    for product, left, right in _PRODUCTS:
        moments[product] += total(deviations[left] * deviations[right]) - count * shifts[left] * shifts[right]
    moments["squared_error"] += total((value - y) ** 2)


def _figures(sums: NDArray[np.void]) -> Figures:
    def agreement(moments: NDArray[np.void]) -> Agreement:
        slope = moments["y_value"] / moments["yy"]
        return Agreement(
            rmse=np.sqrt(moments["squared_error"] / sums["scored"]),
            slope=slope,
            intercept=moments["value"] - slope * moments["y"],
            r_squared=slope * (moments["y_value"] / moments["value_value"]),
        )

    with np.errstate(divide="ignore", invalid="ignore"):
        return Figures(
            readings=sums["readings"],
            joined=sums["joined"],
            references=sums["references"],
            scored=sums["scored"],
            coverage=sums["covered"] / sums["scored"],
            raw=agreement(sums["raw"]),
            calibrated=agreement(sums["calibrated"]),
        )
