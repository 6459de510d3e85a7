"""`streamer replay`: the pipeline over a file or a pipe."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile

from streamer.errors import ConfigurationError
from streamer.events.columns import Decoded, Readings
from streamer.events.encode import write_predictions
from streamer.events.files import read_file
from streamer.events.layout import Layout
from streamer.local.resume import Resumption
from streamer.local.store import SqliteStore
from streamer.pipeline import Pipeline
from streamer.settings import Settings
from streamer.state.store import load, with_stored_lists
from streamer.tally import Tally

log = logging.getLogger(__name__)

_STDIN = Path("-")


def replay(
    settings: Settings, path: Path, *, state: Path | None, reference: Path | None, report: Path | None
) -> None:
    if reference == path == _STDIN:
        raise ConfigurationError("only one of the readings and the reference can come from standard input")
    if report and (report.is_dir() or not report.parent.is_dir()):
        raise ConfigurationError(f"cannot write the report to {report}: name a file in a folder that exists")
    if report and report.resolve() in [each.resolve() for each in (path, state, reference) if each]:
        raise ConfigurationError(f"the report would replace {report}: name another file")
    tally = Tally()
    values = _read(reference, Layout.of_references(settings), tally) if reference else ()
    with ExitStack() as stack:
        if state:
            store = stack.enter_context(SqliteStore(state, writes=True, creates=True))
            settings = with_stored_lists(settings, store)
        batches = _read(path, Layout.of_readings(settings), tally)
        if settings.lists is None and (first := next(batches, None)):
            settings, batches = settings.with_lists(first.lists), chain([first], batches)
        if state:
            resumption = Resumption(store, batches, stack.enter_context(TemporaryFile(dir=state.parent)))
        pipeline = load(settings, store, 0) if state else Pipeline(settings)
        pipeline.tally = tally
        if report:
            from streamer.report import Report

            pictures = stack.enter_context(Report(settings, pipeline))
        for batch in values:
            pipeline.accept_references(batch.readings, arrival_ms=0)
        if state:
            _learn_with_checkpoints(pipeline, resumption, live=not path.is_file())
        else:
            for batch in batches:
                _publish(pipeline, batch.readings)
        waiting = pipeline.join.finish(tally.references) if pipeline.join else 0
        if state:
            resumption.save(pipeline.checkpoint())
        _summarise(pipeline, waiting)
        if report:
            pictures.write(report)
            log.info("wrote %s", report)


def _read(path: Path, layout: Layout, tally: Tally) -> Iterator[Decoded]:
    """A file's batches that hold usable records. The rest are reported and counted on the way."""
    name = "standard input" if path == _STDIN else path
    for batch in read_file(path, layout):
        tally.count_unused(batch)
        if batch.rejects:
            lines = (
                f"{name} line {each.origin}: rejected ({each.reason}): {each.detail}"
                for each in batch.rejects
            )
            log.warning("\n".join(lines))
        if batch.readings:
            yield batch


def _learn_with_checkpoints(pipeline: Pipeline, resumption: Resumption, *, live: bool) -> None:
    due = 0.0
    for batch in resumption.batches():
        if batch.unterminated:
            resumption.save(pipeline.checkpoint())
        if readings := resumption.unlearned(batch.readings):
            # Output comes first: after a kill, a prediction may be printed again, but none is lost.
            _publish(pipeline, readings)
            # A pipe cannot be read again, so each batch is saved. A file's saves take a tenth of the time.
            if (start := time.monotonic()) >= due or live or batch.unterminated:
                resumption.save(pipeline.checkpoint(), unterminated=batch.unterminated)
                due = start + 10 * (time.monotonic() - start)
    if resumption.skipped:
        log.info("passed over %d readings, which were learned before", resumption.skipped)


def _publish(pipeline: Pipeline, readings: Readings) -> None:
    write_predictions(sys.stdout.buffer, readings, pipeline.process(readings))
    sys.stdout.buffer.flush()


def _summarise(pipeline: Pipeline, waiting: int) -> None:
    tally = pipeline.take_tally()
    skipped = f", {tally.skipped} skipped" if tally.skipped else ""
    log.info(
        "%d predictions, %d keys, %d rejected%s",
        tally.events,
        len(pipeline.slots),
        tally.rejects.total(),
        skipped,
    )
    if pipeline.join:
        outcomes = ("learned", "sparse", "unmatched", "repeated", "late")
        counts = ", ".join(f"{tally.references[outcome]} {outcome}" for outcome in outcomes)
        log.info("references: %s, %d still waiting for readings", counts, waiting)
        if tally.events and (strangers := pipeline.join.sites_without_sensors()):
            log.warning(
                "no reading is from a site of the reference (%r, ...): check [reference]", min(strangers)
            )
