"""All that is known about how well one target was calibrated. `evaluate` and the report both read it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamer.formats.spool import Rows, Sorter, Spool
from streamer.model.bank import Bank
from streamer.model.results import WARMING_UP, Integers, Posterior, Records
from streamer.report.holdout import scored
from streamer.report.scores import Agreement, Errors, ErrorsByAge
from streamer.settings import Settings

SERIES = ("held_out", "raw", "no_sensor")
"""The fields of a point that are compared with the reference. With no sensor, the best guess at a
reference is the mean of those that were learned."""


class Span:
    """How many events each key had, and the first and last of their times."""

    def __init__(self, keys: int) -> None:
        self.count = np.zeros(keys, np.int64)
        self.first, self.last = np.full((2, keys), np.nan)

    def add(self, slots: Integers, time: Any) -> None:
        np.add.at(self.count, slots, 1)
        np.fmin.at(self.first, slots, time)
        np.fmax.at(self.last, slots, time)


class Assessment:
    def __init__(
        self, settings: Settings, bank: Bank, describe: Callable[[list[str]], list[Posterior]] | None = None
    ) -> None:
        """`bank` holds the final curves. `describe` gives them by key, if it knows later ones."""
        self.settings, self.bank = settings, bank
        self.describe = describe or (lambda keys: bank.describe(bank.find(keys)))
        self.keys = [key or "" for key in bank.keys]
        count = len(self.keys)
        self.readings, self.references = Span(count), Span(count)
        self.agreement = {name: Agreement(count) for name in SERIES}
        self.held_out, self.published = Errors(count), Errors(count)
        self.by_age = ErrorsByAge()
        self.points = Sorter("slot", "time", "row")
        self.records: Spool[Records] = Spool()
        self._rows = 0

    @np.errstate(all="ignore")  # Values near the model's limit overflow; such a figure is undefined.
    def add(self, points: Rows) -> None:
        """Count the points, and score their references one by one."""
        slots, time = points["slot"], points["time"]
        referenced, readings = ~np.isnan(points["y"]), ~points["joined"]
        self.readings.add(slots[readings], time[readings])
        self.references.add(slots[referenced], time[referenced])
        live = points[referenced & np.isfinite(points["published"]) & (points["status"] != WARMING_UP)]
        self.published.add(live["slot"], live, "published")
        held_out = scored(points)
        self.held_out.add(held_out["slot"], held_out, "held_out")
        self.by_age.add(held_out)

    @np.errstate(all="ignore")
    def compare(self, pairs: Rows) -> None:
        """Take scored points, or their means over periods, into the figures of agreement."""
        for name, agreement in self.agreement.items():
            known = np.isfinite(pairs[name])
            agreement.add(pairs["slot"][known], pairs["y"][known], pairs[name][known])

    def plot(self, points: Rows) -> None:
        """Keep the points for the report's plots."""
        points["row"] = self._rows + np.arange(len(points))
        self._rows += len(points)
        self.points.add(points)

    def median_r2(self) -> float:
        """The typical key's. Pooled, even useless sensors get a high R² if their sites differ in level."""
        keys = self.agreement["held_out"].of_keys()
        r2 = keys.r2[np.isfinite(keys.r2) & (keys.n > 2)]
        return float(np.median(r2)) if len(r2) else np.nan
