"""`streamer replay`: the calibrator over a file or a pipe."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile

from streamer.backends.sqlite import SqliteStore
from streamer.backends.store import load, with_stored_lists
from streamer.engine.calibrator import Calibrator
from streamer.engine.counts import Counts
from streamer.errors import ConfigurationError
from streamer.formats.columns import Decoded, Readings
from streamer.formats.encode import write_predictions
from streamer.formats.files import read_file
from streamer.formats.layout import Layout
from streamer.settings import Settings
from streamer.tools.resume import Resumption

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
    tally = Counts()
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
        calibrator = load(settings, store, 0) if state else Calibrator(settings)
        calibrator.tally = tally
        if report:
            from streamer.report import Report

            pictures = stack.enter_context(Report(settings, calibrator))
        for batch in values:
            calibrator.accept_references(batch.readings, arrival_ms=0)
        if state:
            _learn_with_checkpoints(calibrator, resumption, live=not path.is_file())
        else:
            for batch in batches:
                _publish(calibrator, batch.readings)
        waiting = calibrator.join.finish(tally.references) if calibrator.join else 0
        if state:
            resumption.save(calibrator.checkpoint())
        _summarise(calibrator, waiting)
        if report:
            pictures.write(report)
            log.info("wrote %s", report)


def _read(path: Path, layout: Layout, tally: Counts) -> Iterator[Decoded]:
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


def _learn_with_checkpoints(calibrator: Calibrator, resumption: Resumption, *, live: bool) -> None:
    due = 0.0
    for batch in resumption.batches():
        if batch.unterminated:
            resumption.save(calibrator.checkpoint())
        if readings := resumption.unlearned(batch.readings):
            # Output comes first: after a kill, a prediction may be printed again, but none is lost.
            _publish(calibrator, readings)
            # A pipe cannot be read again, so each batch is saved. A file's saves take a tenth of the time.
            if (start := time.monotonic()) >= due or live or batch.unterminated:
                resumption.save(calibrator.checkpoint(), unterminated=batch.unterminated)
                due = start + 10 * (time.monotonic() - start)
    if resumption.skipped:
        log.info("passed over %d readings, which were learned before", resumption.skipped)


def _publish(calibrator: Calibrator, readings: Readings) -> None:
    write_predictions(sys.stdout.buffer, readings, calibrator.process(readings))
    sys.stdout.buffer.flush()


def _summarise(calibrator: Calibrator, waiting: int) -> None:
    tally = calibrator.take_tally()
    skipped = f", {tally.skipped} skipped" if tally.skipped else ""
    log.info(
        "%d predictions, %d keys, %d rejected%s",
        tally.events,
        len(calibrator.slots),
        tally.rejects.total(),
        skipped,
    )
    if calibrator.join:
        outcomes = ("learned", "sparse", "unmatched", "repeated", "late")
        counts = ", ".join(f"{tally.references[outcome]} {outcome}" for outcome in outcomes)
        log.info("references: %s, %d still waiting for readings", counts, waiting)
        if tally.events and (strangers := calibrator.join.sites_without_sensors()):
            log.warning(
                "no reading is from a site of the reference (%r, ...): check [reference]", min(strangers)
            )
