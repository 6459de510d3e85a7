"""Writes the results of every target together: for each reading in input order, or for each period."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from streamer.backends.files import read_ahead
from streamer.formats.columns import SKIPPED, USABLE, Decoded, Readings, TargetColumns
from streamer.formats.output import Answers
from streamer.formats.spool import Rows
from streamer.formats.writers import Writer
from streamer.model.keys import CodedKeys
from streamer.settings import Settings
from streamer.tools.periods import group_by
from streamer.tools.reprocess.results import Queue, as_predictions
from streamer.tools.reprocess.target import Target

_COUNT = "readings"
"""The field, under `input`, that says how many readings a mean is over."""


def write_readings(
    writer: Writer,
    inputs: Iterable[Decoded],
    results: Mapping[str, Iterable[Rows]],
    advance: Callable[[int], object],
) -> None:
    for batch, answers in read_ahead(_answered(inputs, results)):
        writer.account_for(batch)
        if batch.readings:
            writer.write(batch.readings, answers)
            advance(len(batch.readings))


def _answered(
    inputs: Iterable[Decoded], results: Mapping[str, Iterable[Rows]]
) -> Iterator[tuple[Decoded, Answers]]:
    queues = {name: Queue(each, "row") for name, each in results.items()}
    count = 0
    for batch in inputs:
        count += len(batch.readings)
        answers = {
            name: (batch.readings.of_target(name)[0], as_predictions(queue.take_through(count - 1)))
            for name, queue in queues.items()
        }
        yield batch, answers


def settings_for_means(settings: Settings) -> Settings:
    """A mean has no fields of the input to keep, and gives its count of readings in their place."""
    return settings.model_copy(update={"output": settings.output.model_copy(update={"keep": (_COUNT,)})})


def write_means(writer: Writer, targets: Mapping[str, Target], results: Mapping[str, Iterable[Rows]]) -> None:
    """One record for each key and period, in order of time and then of key."""
    queues = {name: Queue(each, "time") for name, each in results.items()}
    keys = sorted({key for target in targets.values() for key in target.bank.slots})
    code_of_key = {key: code for code, key in enumerate(keys)}
    codes = {
        name: np.array([code_of_key[key] for key in each.bank.slots], np.int64)
        for name, each in targets.items()
    }
    while ends := [
        queue.front["time"][-1] for queue in queues.values() if queue.front is not None and len(queue.front)
    ]:
        parts = {name: queue.take_through(min(ends)) for name, queue in queues.items()}
        time, readings = (
            np.concatenate([part[name] for part in parts.values()]) for name in ("time", "readings")
        )
        key = np.concatenate([codes[name][part["slot"]] for name, part in parts.items()])
        first, record = group_by(time, key)
        counts = np.zeros(len(first))
        np.maximum.at(counts, record, readings.astype(np.float64))
        no_features = np.empty((len(first), 0))
        records = Readings(CodedKeys(keys, key[first]), time[first], no_features, np.full(len(first), np.nan))
        records.kept, records.targets, answers = {_COUNT: counts}, {}, {}
        splits = np.cumsum([len(part) for part in parts.values()])[:-1]
        for (name, part), rows in zip(parts.items(), np.split(record, splits), strict=True):
            y, fault = np.full(len(first), np.nan), np.full(len(first), SKIPPED, np.uint8)
            y[rows], fault[rows] = part["y"], USABLE
            records.targets[name] = TargetColumns(no_features, y, None, fault)
            answers[name] = rows, as_predictions(part)
        writer.write(records, answers)
