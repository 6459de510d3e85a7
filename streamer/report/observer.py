"""`replay --report`: follows a replay, and writes it up."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from streamer.engine.calibrator import Calibrator
from streamer.engine.partition import Partition
from streamer.formats.spool import Rows, Spool
from streamer.model.events import Events
from streamer.model.results import Integers, Predictions, Records
from streamer.report.assessment import Assessment
from streamer.report.document import Section, write_report
from streamer.report.holdout import Holdout, points_of, scored
from streamer.report.problems import Rejections
from streamer.runtime.ports import Commit, Observer
from streamer.settings import Settings

log = logging.getLogger(__name__)

_METHOD = (
    "To show what a deployed sensor would give, a fresh model learned the first half of each key's "
    "references, and was scored on the second half without learning it."
)


class Report(Observer):
    """Events wait in temporary files, since a key's references can be halved only at the end."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._calibrators: Mapping[str, Calibrator] = {}
        self._batches: dict[str, Spool[tuple[Rows, Events]]] = defaultdict(Spool)
        """For each target: the points of a batch, and those of its events that have a reference."""
        self._records: dict[str, Spool[Records]] = defaultdict(Spool)
        self._rejections = Rejections()

    def assigned(self, partitions: Mapping[int, Partition], restore_seconds: float) -> None:
        for partition in partitions.values():
            self._calibrators = partition.calibrators

    def committed(self, commit: Commit) -> None:
        for effects in commit.effects:
            for predicted in effects.predicted:
                for target, (_, each, slots, predictions) in predicted.targets.items():
                    events = Events.of(slots, each.time, each.x, each.y, each.kind, each.y_std)
                    self._keep(target, events, predictions, joined=False)
            for learned in effects.learned:
                events = Events.of(learned.slots, learned.time, learned.x, learned.y)
                self._keep(learned.target, events, learned.predictions, joined=True)
            for calibrations in effects.calibrations:
                self._records[calibrations.target].append(calibrations.records)
            for rejected in effects.rejects:
                self._rejections.add(rejected.rejects)

    def write(self, path: Path, warnings: Iterable[str] = ()) -> None:
        if not self._batches and path.exists():
            log.warning("there were no new readings to report on, so %s is left as it was", path)
            return
        sections = [Section(target, self._assess(target), _METHOD) for target in self._calibrators]
        write_report(path, self._settings.name, sections, self._rejections, warnings)

    def _keep(self, target: str, events: Events, predictions: Predictions, *, joined: bool) -> None:
        if len(events):
            points = points_of(events, np.full(len(events), joined), predictions)
            self._batches[target].append((points, events.take(np.flatnonzero(~np.isnan(events.y)))))

    def _assess(self, target: str) -> Assessment:
        calibrator, settings = self._calibrators[target], self._settings.by_target[target]
        assessment = Assessment(settings, calibrator.bank, calibrator.describe)
        assessment.records = self._records[target]
        holdout = Holdout(settings.spec, list(map(str, range(len(assessment.keys)))))
        total, seen = np.zeros((2, len(assessment.keys)), np.int64)
        for _, references in self._batches[target]:
            np.add.at(total, references.slots, 1)
        # It takes one reference more than the curve has terms to give an interval.
        to_learn = np.maximum(total / 2, len(settings.spec.terms) + 1)
        for points, references in self._batches[target]:
            slots = references.slots
            training = seen[slots] + _earlier_of_same_key(slots) < to_learn[slots]
            np.add.at(seen, slots, 1)
            referenced = ~np.isnan(points["y"])
            predictions = holdout.step(references, training)
            points[referenced] = holdout.score(points[referenced], predictions, training)
            assessment.add(points)
            assessment.compare(scored(points))
            assessment.plot(points)
        return assessment


def _earlier_of_same_key(slots: Integers) -> Integers:
    """For each row, how many rows before it have its slot."""
    order = np.argsort(slots, kind="stable")
    earlier = np.empty(len(slots), np.int64)
    earlier[order] = np.arange(len(slots)) - np.searchsorted(slots[order], slots[order])
    return earlier
