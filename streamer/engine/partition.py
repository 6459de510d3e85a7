"""One partition of the keys: batches go in through `apply`, and their effects come out through `flush`."""

import logging
import math
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamer.engine.calibrator import Calibrator
from streamer.engine.checkpoint import Record
from streamer.engine.commands import Command, encode_command
from streamer.engine.effects import Answers, Effects, Predicted, Rejected
from streamer.formats.columns import Decoded, Readings
from streamer.settings import Settings

log = logging.getLogger(__name__)


class References(NamedTuple):
    """Values for the reference join."""

    readings: Readings | Decoded
    arrival_ms: float


Batch = Decoded | Readings | References | Command | bytes
"""Bytes are an encoded command."""


class Partition:
    """It lives for one assignment, and is dropped whole if its effects cannot be committed."""

    def __init__(self, settings: Settings, number: int = 0, count: int = 1) -> None:
        self.settings, self.number = settings, number
        self.calibrators = {"": Calibrator(settings)}
        self._effects = Effects(number)

    @property
    def key_count(self) -> int:
        return max(len(each.slots) for each in self.calibrators.values())

    @property
    def has_model(self) -> bool:
        return self.calibrators[""].has_model

    def apply(self, batch: Batch, *, source: Any = None, arrival_ms: float = math.nan) -> None:
        calibrator = self.calibrators[""]
        if isinstance(batch, References):
            calibrator.accept_references(self._usable(batch.readings, source), batch.arrival_ms)
        elif isinstance(batch, Decoded | Readings):
            if readings := self._usable(batch, source):
                known = len(calibrator.slots)
                predictions = calibrator.process(readings)
                self._effects.new_keys += islice(reversed(calibrator.slots), len(calibrator.slots) - known)
                slots = np.fromiter(map(calibrator.slots.__getitem__, readings.keys), np.int64)
                answers = {"": Answers(None, readings, slots, predictions)}
                self._effects.predicted.append(Predicted(readings, answers, source))
        else:
            calibrator.obey(batch if isinstance(batch, bytes) else encode_command(batch))

    def finish_input(self) -> int:
        """At the end of a file, settle the join's counts, and return how many values still wait."""
        calibrator = self.calibrators[""]
        return calibrator.join.finish(calibrator.tally.references) if calibrator.join else 0

    def flush(self, checkpoint: str = "journal") -> Effects:
        calibrator = self.calibrators[""]
        effects, self._effects = self._effects, Effects(self.number)
        effects.state, effects.counts = calibrator.checkpoint(), calibrator.take_tally()
        effects.changed = {"": calibrator.take_changed()}
        return effects

    def restore(self, records: Iterable[Record]) -> None:
        self.calibrators[""].restore(records)

    def finish_restore(self) -> None:
        self.calibrators[""].finish_restore()

    def _usable(self, batch: Decoded | Readings, source: Any) -> Readings:
        if isinstance(batch, Readings):
            return batch
        self.calibrators[""].tally.count_unused(batch)
        if batch.rejects:
            self._effects.rejects.append(Rejected(source, batch.rejects))
        return batch.readings
