"""Means over periods, and the figures that need them: completeness, and precision between sensors."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from streamer.formats.spool import Rows, rows_from
from streamer.model.results import Floats, Integers
from streamer.tools.periods import Periods, group_by

_COMPLETE = 0.75
"""A period counts if it has this share of the rows that its key's periods usually have, as the EPA asks."""
_SAME_SITE = 0.75
"""Two keys stand together if they share this much of the references of the one that has fewer."""


def period_means(points: Rows, period: Floats, names: tuple[str, ...]) -> Rows:
    """The means of some fields for each key and complete period, sorted by both."""
    first, group = group_by(points["slot"], period)
    count, slots = np.bincount(group), points["slot"][first]
    means = {name: np.bincount(group, points[name]) / count for name in names}
    complete = count >= _COMPLETE * _median_of_key(slots, count)
    return rows_from(slot=slots, period=period[first], **means).compress(complete)


def completeness(readings: Rows, periods: Periods, keys: int) -> tuple[Floats, Floats]:
    """For each key, its complete periods of readings, and how many lie between its first and its last.

    A sensor that reports less often than once a period is expected only as often as it usually reports.
    """
    complete = period_means(readings, periods.number(readings["time"]), ())
    slots, gaps = complete["slot"], np.diff(complete["period"])
    same = slots[1:] == slots[:-1]
    owners, gaps = slots[1:][same], gaps[same]
    found = np.bincount(slots, minlength=keys).astype(np.float64)
    expected = np.bincount(owners, gaps / _median_of_key(owners, gaps), keys) + (found > 0)
    return found, np.maximum(expected, found)


def colocated(slots: Integers, time: Floats, y: Floats, keys: int) -> Integers:
    """A number for each key, shared by the keys that have the same references at the same times."""
    order = np.lexsort((slots, y, time))
    slots, same = slots[order], (np.diff(time[order]) == 0) & (np.diff(y[order]) == 0)
    shared = coo_array((np.ones(same.sum()), (slots[:-1][same], slots[1:][same])), (keys, keys))
    shared.sum_duplicates()
    count = np.bincount(slots, minlength=keys)
    shared.data *= shared.data >= _SAME_SITE * np.minimum(count[shared.row], count[shared.col])
    shared.eliminate_zeros()
    sites: Integers = connected_components(shared, directed=False)[1]
    return sites


def precision(means: Rows, sites: Integers, name: str) -> dict[str, float]:
    """The EPA's SD and CV between co-located sensors, over the periods in which they all reported."""
    site = sites[means["slot"]]
    _, group = group_by(site, means["period"])
    together = np.bincount(group)[group]
    most = np.zeros(len(sites), np.int64)
    np.maximum.at(most, site, together)
    concurrent = (together > 1) & (together == most[site])
    if not concurrent.any():
        return {"sd": np.nan, "cv": np.nan}
    deviations = means[name] - np.bincount(group, means[name])[group] / together
    sd = float(np.sqrt(np.sum(deviations[concurrent] ** 2) / (concurrent.sum() - 1)))
    return {"sd": sd, "cv": float(sd / abs(means[name][concurrent].mean()))}


def _median_of_key(slots: Integers, values: np.ndarray) -> np.ndarray:
    """For each row, the upper median of its key's values. The slots are sorted."""
    middle = (np.searchsorted(slots, slots) + np.searchsorted(slots, slots, "right")) // 2
    return values[np.lexsort((values, slots))][middle]
