"""The pool's share of `reprocess`: the fleet's help, for readings with no later reference of their own."""

from collections.abc import Sequence

import numpy as np

from streamer.formats.spool import Rows, Sorter, Spool, rows_from
from streamer.model.bank import Bank
from streamer.model.events import COLUMNS, Events
from streamer.model.results import WARMING_UP, Floats, Predictions
from streamer.model.smoother import Stretch
from streamer.model.spec import ModelSpec
from streamer.tools.reprocess.results import FIGURES, Queue, as_predictions, as_rows


class Borrowing:
    def __init__(self, spec: ModelSpec, keys: list[str], stretches: Sequence[Stretch]) -> None:
        """Replay all the events in order of time, as the pool needs them, and sort the results back."""
        self._bank = Bank(spec)
        self._bank.slots_of(keys)
        by_time, results, ends = Sorter("time", "number"), Sorter("number"), [0]
        for stretch in stretches:
            ends.append(ends[-1] + len(stretch.events))
            columns = {name: getattr(stretch.events, name) for name in COLUMNS}
            by_time.add(rows_from(number=np.arange(*ends[-2:]), **columns))
        for rows in by_time:
            events = Events.of(*(np.ascontiguousarray(rows[name]) for name in COLUMNS))
            results.add(as_rows(events.step(self._bank), number=rows["number"]))
        self._replayed: Spool[Rows] = Spool()
        queue = Queue(results, "number")
        for end in ends[1:]:
            self._replayed.append(queue.take_through(end - 1))

    def improve(
        self, number: int, stretch: Stretch, predictions: Predictions, last_reference: Floats
    ) -> None:
        """Replace the predictions that come after their key's last reference, or that have no curve."""
        events, groups, replayed = stretch.events, stretch.groups, self._replayed[number]
        # Before the fleet had a curve, its final one serves.
        early = np.flatnonzero(replayed["status"] == WARMING_UP)
        final = self._bank.predict(events.slots[early], events.time[early], events.x[early])
        replayed[early] = as_rows(final, number=early)
        borrowed = groups.averaged(as_predictions(replayed))
        first = groups.members[groups.starts]
        alone = ~(events.time <= last_reference)[first] | (predictions.status == WARMING_UP)
        for name in FIGURES:
            np.copyto(
                getattr(predictions, name),
                getattr(borrowed, name),
                where=alone & np.isfinite(borrowed.variance),
            )
