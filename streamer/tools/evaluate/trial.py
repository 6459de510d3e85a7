"""One target of one configuration, learned for a while and then scored as if it were deployed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.engine.join import WholeJoin
from streamer.errors import ConfigurationError
from streamer.formats.columns import Readings
from streamer.formats.spool import Rows, join_rows
from streamer.model.bank import Bank
from streamer.model.results import CHECK
from streamer.report.assessment import SERIES, Assessment
from streamer.report.holdout import Holdout, points_of, scored
from streamer.report.scores import Figures
from streamer.settings import Settings
from streamer.tools.evaluate.means import colocated, completeness, period_means, precision
from streamer.tools.periods import Periods
from streamer.tools.whole_file import events_of

_FOLDS = 5
"""With a pool, each of this many groups of keys in turn goes without references."""


@dataclass(frozen=True)
class Protocol:
    train: float
    """In seconds, as `average` is."""
    average: float
    limit: float | None = None
    """The limit value at which to give the relative expanded uncertainty."""


class Trial:
    def __init__(
        self, settings: Settings, readings: Readings, join: WholeJoin | None, protocol: Protocol
    ) -> None:
        self._settings, self._protocol = settings, protocol
        self._periods = Periods.of(protocol.average, settings.input.zone)
        self.keys = sorted(set(readings.keys))
        holdout = Holdout(settings.spec, self.keys)
        self._arrange(readings, holdout.bank, join)
        self._points, self.assessment = self._deploy(holdout, self._training)
        self.means = self._assess(self._points, self.assessment)

    def _arrange(self, readings: Readings, bank: Bank, join: WholeJoin | None) -> None:
        """Put the events in time order, and find which fall in their key's training."""
        events, began, ended = events_of(readings, bank.slots_of(readings.keys), bank, join)
        # A period's reference is known by the time of the first reading after it.
        order = np.lexsort((~events.joined, ended))
        self._events, self._began = events.take(order), began[order]
        slots = self._events.slots
        teaches = ~np.isnan(self._events.y) & (self._events.kind != CHECK)
        first = np.full(len(self.keys), np.nan)
        np.fmin.at(first, slots[teaches], self._began[teaches])
        self._training = self._began < first[slots] + 1000 * self._protocol.train
        if self._training[~np.isnan(self._events.y)].all():
            raise ConfigurationError(self._why_nothing_is_scored((self._began - first[slots])[teaches]))

    def _why_nothing_is_scored(self, since_first: NDArray[np.float64]) -> str:
        if not len(since_first):
            return "there is no reference to learn from: check input.target, or give --reference"
        longest, train = since_first.max() / 86_400_000, self._protocol.train / 86_400
        return (
            f"no reference is left to score: the longest co-location lasts {longest:.3g} days, "
            f"and --train takes the first {train:.3g}; give a shorter --train"
        )

    def _deploy(self, holdout: Holdout, learned: NDArray[np.bool_]) -> tuple[Rows, Assessment]:
        predictions = holdout.step(self._events, learned)
        points = points_of(self._events, self._events.joined, predictions)
        assessment = Assessment(self._settings, holdout.bank)
        assessment.records.append(predictions.records)
        holdout.score(points, predictions, self._training)
        points["row"] = np.arange(len(points))
        return points, assessment

    def _assess(self, points: Rows, assessment: Assessment) -> Rows:
        """Score the points, and return their means over periods."""
        assessment.add(points)
        pairs = scored(points)
        means = period_means(pairs, self._periods.number(self._began[pairs["row"]]), ("y", *SERIES))
        assessment.compare(means)
        return means

    def keep_plots(self) -> None:
        self.assessment.plot(self._points.copy())

    @np.errstate(all="ignore")
    def figures(self) -> dict[str, Any]:
        """What `--json` prints."""
        figures = self._figures_of(self.assessment)
        fleet, points = figures["fleet"], self._points
        pairs = scored(points)
        sites = colocated(pairs["slot"], self._began[pairs["row"]], pairs["y"], len(self.keys))
        fleet |= precision(self.means, sites, "held_out")
        fleet["raw"] |= precision(self.means, sites, "raw")
        found, expected = completeness(
            points[~points["joined"] & ~self._training], self._periods, len(self.keys)
        )
        fleet["completeness"] = float(found.sum() / expected.sum())
        for key, share in zip(self.keys, (found / expected).tolist(), strict=True):
            figures["keys"][key]["completeness"] = share
        figures["by_age"] = self.assessment.by_age.table()
        if self._settings.spec.pool and len(self.keys) > 1:
            figures["never_referenced"] = self._figures_of(self._without_own_references())
        return figures

    def _without_own_references(self) -> Assessment:
        """The same rows, scored by what the other keys' training taught the fleet."""
        fold = self._events.slots % min(_FOLDS, len(self.keys))
        parts = []
        for number in range(fold.max() + 1):
            holdout = Holdout(self._settings.spec, self.keys)
            points, assessment = self._deploy(holdout, self._training & (fold != number))
            parts.append(points[fold == number])
        self._assess(join_rows(parts), assessment)
        return assessment

    def _figures_of(self, assessment: Assessment) -> dict[str, Any]:
        def described(tables: dict[str, Figures], index: int, slot: int | None) -> dict[str, Any]:
            calibrated, raw, no_sensor = (tables[name].of(index, self._protocol.limit) for name in SERIES)
            coverage = assessment.held_out.of(slot)["coverage"]
            return {**calibrated, "coverage": coverage, "no_sensor_rmse": no_sensor["rmse"], "raw": raw}

        of_fleet = {name: each.of_fleet() for name, each in assessment.agreement.items()}
        of_keys = {name: each.of_keys() for name, each in assessment.agreement.items()}
        return {
            "fleet": described(of_fleet, 0, None) | {"median_r2": assessment.median_r2()},
            "keys": {key: described(of_keys, slot, slot) for slot, key in enumerate(self.keys)},
        }
