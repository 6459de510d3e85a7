"""`streamer reprocess`: calibrate a file with hindsight, from the references on both sides of each reading.

The input is read once. It waits in temporary files while each target sorts it, smooths it, and sorts its
results back, so memory does not grow with the rows.
"""

import logging
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

import numpy as np
from tqdm import tqdm

from streamer.backends.files import read_ahead
from streamer.backends.sqlite import SqliteStore
from streamer.errors import ConfigurationError, StreamerError
from streamer.formats.columns import Decoded
from streamer.formats.files import open_readings
from streamer.formats.spool import Spool
from streamer.formats.writers import open_output
from streamer.report.problems import Rejections
from streamer.report.shift import ShiftCheck
from streamer.settings import Settings
from streamer.tools.periods import Periods
from streamer.tools.reprocess.output import settings_for_means, write_means, write_readings
from streamer.tools.reprocess.state import State
from streamer.tools.reprocess.target import Target
from streamer.tools.whole_file import join_for, log_outcomes, usable, whole_reference

log = logging.getLogger(__name__)


def reprocess(
    settings: Settings,
    path: Path,
    *,
    reference: Path | None = None,
    state: Path | None = None,
    output: Path | None = None,
    average: float | None = None,
) -> None:
    """`average` is the length of the periods to give means over, in seconds."""
    rejections = Rejections()
    references = whole_reference(settings, reference, rejections)
    settings, batches = open_readings(path, settings)
    periods = Periods.of(average, settings.input.zone) if average else None
    targets = {
        name: Target(each, join_for(settings, name, references), periods)
        for name, each in settings.by_target.items()
    }
    shifts = ShiftCheck(settings)
    if references:
        shifts.add_references(references)

    with ExitStack() as stack:
        stored = state and State(settings, stack.enter_context(SqliteStore(state, "replay", creates=True)))
        writer = stack.enter_context(
            open_output(settings_for_means(settings) if periods else settings, output)
        )

        inputs: Spool[Decoded] = Spool()
        batches = read_ahead(batches) if path.is_file() else batches
        count = 0
        for readings in usable(batches if periods else _kept_in(inputs, batches), path, rejections):
            if periods and np.isnan(readings.time).any():
                raise ConfigurationError("--average needs a time in every reading: check input.time")
            for name, target in targets.items():
                target.add(*readings.of_target(name), first_row=count)
            if references:
                shifts.add_readings(readings)
            if stored:
                stored.note(readings)
            count += len(readings)
        rejected = rejections.by_reason.total()
        if rejected and not count:
            raise StreamerError(f"no row of {path} could be used: all were rejected")

        # Each target goes forward and then back over the readings, and then they are written.
        with _progress_bar((2 * len(targets) + 1) * count) as bar:
            results = {
                name: target.smooth(stored.partition.calibrators[name].bank if stored else None, bar.update)
                for name, target in targets.items()
            }
            if periods:
                write_means(writer, targets, results)
            else:
                write_readings(writer, inputs, results, bar.update)
        if stored:
            stored.save(targets)
    _log_summary(targets, f"{count} {'readings' if periods else 'predictions'}", rejected)
    shifts.warn()


def _progress_bar(total: int) -> "tqdm[NoReturn]":
    form, hidden = "{l_bar}{bar}| {elapsed}<{remaining}", not sys.stderr.isatty()
    return tqdm(desc="smoothing", total=total, bar_format=form, leave=False, disable=hidden)


def _log_summary(targets: Mapping[str, Target], done: str, rejected: int) -> None:
    keys = {key for target in targets.values() for key in target.bank.slots}
    log.info("%s, %d keys, %d rejected", done, len(keys), rejected)
    for name, target in targets.items():
        log_outcomes(target.join, name)
        if keys and not target.join and not target.referenced_keys:
            whose = f" for {name}" if name else ""
            log.warning("no reading has a reference%s: check input.target, or give --reference", whose)


def _kept_in(spool: Spool[Decoded], batches: Iterable[Decoded]) -> Iterator[Decoded]:
    for batch in batches:
        spool.append(batch)
        yield batch
