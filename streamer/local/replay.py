"""`streamer replay`: the pipeline over a file or a pipe."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from streamer.checkpoint import REPLAYED
from streamer.errors import ConfigurationError
from streamer.events.columns import Readings
from streamer.events.encode import write_predictions
from streamer.events.files import read_file
from streamer.events.layout import Layout
from streamer.local.resume import Resumption
from streamer.local.store import SqliteStore
from streamer.pipeline import Pipeline
from streamer.settings import Settings
from streamer.state.store import latest, load
from streamer.tally import Tally

log = logging.getLogger(__name__)

_STDIN = Path("-")


class _Source:
    """A file's usable records. The rest are reported and counted on the way."""

    def __init__(self, path: Path, layout: Layout, tally: Tally) -> None:
        self._path, self._layout, self._tally = path, layout, tally
        self.unfinished_line = False
        """Whether the last record so far came from a line with no end."""

    def __iter__(self) -> Iterator[Readings]:
        name = "standard input" if self._path == _STDIN else self._path
        for decoded in read_file(self._path, self._layout):
            self._tally.count_unused(decoded)
            if decoded.rejects:
                log.warning(
                    "\n".join(
                        f"{name} line {r.origin}: rejected ({r.reason}): {r.detail}" for r in decoded.rejects
                    )
                )
            if decoded.readings:
                self.unfinished_line = decoded.unterminated
                yield decoded.readings


def replay(
    settings: Settings, path: Path, *, state: Path | None, reference: Path | None, report: Path | None
) -> None:
    if reference and not settings.reference:
        raise ConfigurationError("--reference needs a [reference] section in the configuration")
    if reference == path == _STDIN:
        raise ConfigurationError("only one of the readings and the reference can come from standard input")
    if report and (report.is_dir() or not report.parent.is_dir()):
        raise ConfigurationError(f"cannot write the report to {report}: name a file in a folder that exists")
    with ExitStack() as stack:
        store = stack.enter_context(SqliteStore(state, writes=True, creates=True)) if state else None
        pipeline = load(settings, store, 0) if store else Pipeline(settings)
        if report:
            from streamer.report import Report

            pictures = stack.enter_context(Report(settings, pipeline))
        if reference:
            for references in _Source(reference, Layout.of_references(settings), pipeline.tally):
                pipeline.accept_references(references, arrival_ms=0)
        source = _Source(path, Layout.of_readings(settings), pipeline.tally)
        if store and state:
            resumption = Resumption(latest(store, 0, lambda name: name.startswith(REPLAYED)), state.parent)
            _learn_with_checkpoints(pipeline, source, store, resumption, live=not path.is_file())
        else:
            for readings in source:
                _publish(pipeline, readings)
        waiting = pipeline.join.finish(pipeline.tally.references) if pipeline.join else 0
        if store:
            store.write([(0, pipeline.checkpoint())])
        _summarise(pipeline, waiting)
        if report:
            pictures.write(report)
            log.info("wrote %s", report)


def _learn_with_checkpoints(
    pipeline: Pipeline, source: _Source, store: SqliteStore, resumption: Resumption, *, live: bool
) -> None:
    def save() -> None:
        mark = resumption.checkpoint(unfinished_line=source.unfinished_line)
        store.write([(0, pipeline.checkpoint() + mark)])

    due = 0.0
    for readings in resumption.unlearned(iter(source)):
        # Output comes first: after a kill, a prediction may be printed again, but none is lost.
        _publish(pipeline, readings)
        # A pipe cannot be read again, so each batch is saved. A file's checkpoints take a tenth of the time.
        if (start := time.monotonic()) >= due or live:
            save()
            due = start + 10 * (time.monotonic() - start)
    save()
    if resumption.skipped:
        log.info(
            "passed over the first %d readings, which this state has already learned", resumption.skipped
        )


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
