"""How well values agree with their references, for each key and the fleet, in constant memory a key."""

import math
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from streamer.model.results import Floats, Integers

# The sums of squares and products are about the means, so that a large offset costs no digits.
_PRODUCTS = {"y_y": ("y", "y"), "value_value": ("value", "value"), "y_value": ("y", "value")}
_MOMENTS = np.dtype([("n", "i8"), *((name, "f8") for name in ("y", "value", *_PRODUCTS, "squared_error"))])

_AGE_EDGES_DAYS = np.array([0, 1, 3, 7, 14, 30, 60, 90, 180, 365, 730, np.inf])


@dataclass(frozen=True)
class Figures:
    """An entry for each key, or one for the whole fleet. NaN where there is too little to tell.

    The slope, intercept and R² are those of the least-squares line value = intercept + slope * reference.
    """

    n: Integers
    rmse: Floats
    nrmse: Floats
    """The RMSE as a share of the mean reference."""
    bias: Floats
    slope: Floats
    intercept: Floats
    r2: Floats
    scatter: Floats
    """The standard deviation of the values about that line."""

    def of(self, index: int, limit: float | None = None) -> dict[str, float]:
        """One entry. With a limit value, it includes the relative expanded uncertainty (k = 2) there."""
        figures = {each.name: getattr(self, each.name)[index].item() for each in fields(self)}
        scatter = figures.pop("scatter")
        if limit is not None:
            bias_at_limit = figures["intercept"] + (figures["slope"] - 1) * limit
            figures["expanded_uncertainty"] = 2 * math.hypot(scatter, bias_at_limit) / limit
        return figures


class Agreement:
    """Gathers pairs of a reference and a value, batch by batch."""

    def __init__(self, keys: int) -> None:
        self._moments = np.zeros(keys, _MOMENTS)

    def add(self, slots: Integers, y: Floats, value: Floats) -> None:
        """Measure from the old mean (for a new key, from one of its rows), then move to the new mean."""
        touched, group = np.unique(slots, return_inverse=True)
        moments = self._moments[touched]
        fresh = moments["n"][group] == 0
        moments["n"] += np.bincount(group)
        deviations, shifts = {}, {}
        for name, column in (("y", y), ("value", value)):
            moments[name][group[fresh]] = column[fresh]
            deviations[name] = column - moments[name][group]
            shifts[name] = np.bincount(group, deviations[name]) / moments["n"]
            moments[name] += shifts[name]
        for product, (left, right) in _PRODUCTS.items():
            about_old_means = np.bincount(group, deviations[left] * deviations[right])
            moments[product] += about_old_means - moments["n"] * shifts[left] * shifts[right]
        moments["squared_error"] += np.bincount(group, (value - y) ** 2)
        self._moments[touched] = moments

    def of_keys(self) -> Figures:
        return _figures(self._moments)

    def of_fleet(self) -> Figures:
        """All keys' pairs, pooled."""
        parts, whole = self._moments, np.zeros(1, _MOMENTS)
        for total in ("n", "squared_error"):
            whole[total] = parts[total].sum()
        for mean in ("y", "value"):
            whole[mean] = parts["n"] @ parts[mean] / max(whole["n"][0], 1)
        for product, (left, right) in _PRODUCTS.items():
            between_keys = parts["n"] * (parts[left] - whole[left]) * (parts[right] - whole[right])
            whole[product] = (parts[product] + between_keys).sum()
        return _figures(whole)


@np.errstate(all="ignore")
def _figures(moments: NDArray[np.void]) -> Figures:
    count = np.where(moments["n"] > 0, moments["n"], np.nan)
    rmse = np.sqrt(moments["squared_error"] / count)
    slope = moments["y_value"] / moments["y_y"]
    explained = slope * moments["y_value"]
    return Figures(
        n=moments["n"],
        rmse=rmse,
        nrmse=rmse / abs(moments["y"]),
        bias=np.where(count > 0, moments["value"] - moments["y"], np.nan),
        slope=slope,
        intercept=moments["value"] - slope * moments["y"],
        # A value that never moves, as a dead sensor's, explains nothing of a reference that does.
        r2=np.where(moments["value_value"] > 0, explained / moments["value_value"], explained),
        scatter=np.sqrt(np.maximum(moments["value_value"] - explained, 0) / (count - 2)),
    )


class Errors:
    """The errors of single references, and how many lay inside their intervals, in numbered groups."""

    def __init__(self, groups: int) -> None:
        self._sums = np.zeros((5, groups))

    def add(self, groups: Integers, points: NDArray[np.void], value: str) -> None:
        """`value` names the field to score; the interval is in the same name with _lower and _upper."""
        y = points["y"]
        error = points[value] - y
        covered = (points[f"{value}_lower"] <= y) & (y <= points[f"{value}_upper"])
        has_interval = np.isfinite(points[f"{value}_lower"])
        for sums, column in zip(self._sums, (1, error, error**2, has_interval, covered), strict=True):
            np.add.at(sums, groups, np.asarray(column, np.float64))

    @np.errstate(all="ignore")
    def of(self, group: int | None = None) -> dict[str, float]:
        """The figures of one group, or of all together."""
        sums = self._sums.sum(axis=1) if group is None else self._sums[:, group]
        count, error, squared, intervals, covered = sums
        return {
            "n": int(count),
            "rmse": float(np.sqrt(squared / count)),
            "bias": float(error / count),
            "coverage": float(covered / intervals),
        }


class ErrorsByAge:
    """Errors by the time since the key last learned a reference."""

    def __init__(self) -> None:
        self._errors = Errors(len(_AGE_EDGES_DAYS) - 1)

    def add(self, points: NDArray[np.void]) -> None:
        points = points[points["age"] >= 0]
        groups = np.searchsorted(_AGE_EDGES_DAYS[1:], points["age"] / 86_400)
        self._errors.add(groups, points, "held_out")

    def table(self) -> list[dict[str, float]]:
        edges = _AGE_EDGES_DAYS.tolist()
        rows = (
            {"from_days": edges[group], "to_days": edges[group + 1], **self._errors.of(group)}
            for group in range(len(edges) - 1)
        )
        return [row for row in rows if row["n"]]


def age_label(row: dict[str, float]) -> str:
    """The span of a row of `ErrorsByAge.table`, in words."""
    if row["to_days"] == np.inf:
        return f"over {row['from_days']:g} days"
    return f"{row['from_days']:g} to {row['to_days']:g} days" if row["from_days"] else "up to 1 day"


def number(value: float, form: str = "#.4g") -> str:
    """A figure as text, or a dash if it is not defined."""
    return format(value, form).removesuffix(".") if np.isfinite(value) else "\N{EN DASH}"
