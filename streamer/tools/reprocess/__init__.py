"""`streamer reprocess`: calibrate a file with hindsight, from the references on both sides of each reading.

The input is read once. It waits in temporary files while each target sorts it, smooths it, and sorts its
results back, so memory does not grow with the rows.
"""

import logging
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

from tqdm import tqdm

from streamer.backends.files import read_ahead
from streamer.backends.sqlite import SqliteStore
from streamer.backends.store import load
from streamer.engine.commands import Import
from streamer.engine.effects import Effects
from streamer.engine.partition import Partition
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
        database = stack.enter_context(SqliteStore(state, "replay", creates=True)) if state else None
        stored = load(settings, database) if database else None  # State of another model is refused at once.
        writer = stack.enter_context(
            open_output(settings_for_means(settings) if periods else settings, output)
        )

        inputs: Spool[Decoded] = Spool()
        batches = read_ahead(batches) if path.is_file() else batches
        count = 0
        for readings in usable(batches if periods else _kept_in(inputs, batches), path, rejections):
            if periods and (readings.time != readings.time).any():
                raise ConfigurationError("--average needs a time in every reading: check input.time")
            for name, target in targets.items():
                target.add(*readings.of_target(name), first_row=count)
            if references:
                shifts.add_readings(readings)
            count += len(readings)
        rejected = rejections.by_reason.total()
        if rejected and not count:
            raise StreamerError(f"no row of {path} could be used: all were rejected")

        # Each target goes forward and then back over the readings, and then they are written.
        total = (2 * len(targets) + 1) * count
        shown = "{l_bar}{bar}| {elapsed}<{remaining}"
        with tqdm(
            None, "smoothing", total, bar_format=shown, leave=False, disable=not sys.stderr.isatty()
        ) as bar:
            results = {name: target.smooth(bar.update) for name, target in targets.items()}
            if periods:
                write_means(writer, targets, results)
            else:
                write_readings(writer, inputs, results, bar.update)
        if database and stored:
            stored.apply(_import_of(settings, targets))
            database.write([stored.flush("whole")])

    keys = {key for target in targets.values() for key in target.bank.slots}
    log.info(
        "%d %s, %d keys, %d rejected", count, "readings" if periods else "predictions", len(keys), rejected
    )
    for name, target in targets.items():
        log_outcomes(target.join, name)
        if count and not target.join and not target.referenced_keys():
            log.warning(
                "no reading has a reference%s: check input.target, or give --reference",
                f" for {name}" * bool(name),
            )
    shifts.warn()


def _kept_in(spool: Spool[Decoded], batches: Iterable[Decoded]) -> Iterator[Decoded]:
    for batch in batches:
        spool.append(batch)
        yield batch


def _import_of(settings: Settings, targets: Mapping[str, Target]) -> Import:
    """The command that gives a partition the final calibration of each key that had references."""
    scratch = Partition(settings)
    for name, target in targets.items():
        calibrator, bank = scratch.calibrators[name], target.bank
        keys = target.referenced_keys()
        slots = calibrator.admit(keys, Effects(0))
        calibrator.bank.load(slots, bank.dump(bank.find(keys)), bank.layout)
        calibrator.rewritten(slots)
    records = {name.decode(): value for name, value in scratch.flush("whole").state if value is not None}
    return Import(records, recorded=True)
