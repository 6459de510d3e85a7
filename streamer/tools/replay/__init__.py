"""`streamer replay`: the loop over a file or a pipe."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from streamer.backends.files import STDIN, FileSource, FileStore, read_ahead
from streamer.backends.sqlite import SqliteStore
from streamer.engine.partition import Partition
from streamer.errors import ConfigurationError
from streamer.formats.files import open_readings, read_references
from streamer.formats.writers import open_output
from streamer.report.shift import ShiftCheck
from streamer.runtime.loop import Loop
from streamer.runtime.ports import Observer
from streamer.settings import Settings
from streamer.tools.replay.resume import ResumingStore
from streamer.tools.replay.summary import Summary

log = logging.getLogger(__name__)


def replay(
    settings: Settings,
    path: Path,
    *,
    state: Path | None = None,
    reference: Path | None = None,
    output: Path | None = None,
    report: Path | None = None,
) -> None:
    output = None if output == STDIN else output
    _check_paths(path, reference, {"state": state, "output": output, "report": report})
    references = list(read_references(reference, settings)) if reference else []
    with ExitStack() as stack:
        database = stack.enter_context(SqliteStore(state, "replay", creates=True)) if state else None
        stored = database.stored_features(settings.by_target) if database else {}
        settings, batches = open_readings(path, settings, stored)
        summary, shifts = Summary(), ShiftCheck(settings)
        observers: list[Observer] = [summary, shifts] if references else [summary]
        for batch in references:
            shifts.add_references(batch.readings)
        if report:
            from streamer.report.observer import Report  # loads Matplotlib

            observers.append(pictures := Report(settings))
        draft = stack.enter_context(_draft_of(output)) if output and state and path.is_file() else None
        with open_output(settings, draft or output) as writer:
            resuming = database and ResumingStore(settings, database, writer, path, streams=draft is None)
            batches = read_ahead(batches) if path.is_file() else batches
            source = FileSource(
                path, resuming.unseen(batches) if resuming else batches, reference, references
            )
            with resuming or FileStore(Partition(settings), writer) as store:
                Loop(*observers).run(source, store)
                waiting = store.partition.finish_input()
                store.commit([last := store.flush(store.partition)], None)
                summary.add(last)
        passed_over = resuming.passed_over if resuming else 0
        if draft and output:
            if passed_over and not summary.predictions and output.exists():
                log.warning("there is no new prediction, so %s is left as it was", output)
            else:
                draft.replace(output)
        if resuming:
            resuming.save()
    summary.log(store.partition, passed_over, waiting)
    warnings = shifts.warn() if references else []
    if report:
        pictures.write(report, warnings)
    summary.require_usable(path, summary.predictions + passed_over)
    if reference:
        summary.require_usable(reference, sum(len(batch.readings) for batch in references))


@contextmanager
def _draft_of(output: Path) -> Iterator[Path]:
    """A prediction cannot be made again once the state is saved, so only a whole file replaces another."""
    draft = output.with_stem(f"{output.stem}.partial")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _check_paths(path: Path, reference: Path | None, written: dict[str, Path | None]) -> None:
    if reference == path == STDIN:
        raise ConfigurationError("only one of the readings and the reference can come from standard input")
    taken = [each.resolve() for each in (path, reference) if each]
    for what, each in written.items():
        if each is None:
            continue
        if each.is_dir() or not each.parent.is_dir():
            raise ConfigurationError(
                f"cannot write the {what} to {each}: name a file in a folder that exists"
            )
        if each.resolve() in taken and what != "state":
            raise ConfigurationError(f"the {what} would replace {each}: name another file")
        taken.append(each.resolve())
