"""A configuration that does not fit a file is one error, and not a reject for every row."""

import logging
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamer.errors import ConfigurationError
from streamer.formats.columns import Decoded
from streamer.formats.layout import Layout
from streamer.formats.records import RecordReader
from streamer.formats.table import Table

_REJECTS_THAT_SHOW_A_MISFIT = 1000

log = logging.getLogger(__name__)


class Batch(NamedTuple):
    table: Table
    reader: RecordReader
    decoded: Decoded


def checked_for_fit(batches: Iterator[Batch], layout: Layout, live: bool) -> Iterator[Batch]:
    """The same batches. A file's first rejects are held back until a reading shows that all is well.

    A pipe may be slow, so there the first reject that is held back is mentioned.
    """
    held: list[Batch] = []
    rejects = 0
    for batch in batches:
        decoded = batch.decoded
        if decoded.readings or decoded.rejects or decoded.unterminated:
            held.append(batch)
            if live and len(held) == 1 and decoded.rejects and not decoded.readings:
                first = decoded.rejects[0]
                log.warning("no usable record yet; line %d: %s", first.origin, first.detail)
        else:
            yield batch
        if decoded.readings or (rejects := rejects + len(decoded.rejects)) >= _REJECTS_THAT_SHOW_A_MISFIT:
            break
    if not any(batch.decoded.readings for batch in held):
        _refuse_misfit([batch for batch in held if not batch.decoded.unterminated], layout)
    readings = 0
    learns_here = layout.references or not layout.time_required
    untaught = {target.name: target.truth for target in layout.targets if learns_here}
    for batch in chain(held, batches):
        readings += len(batch.decoded.readings)
        for name in list(untaught):
            if not np.isnan(batch.decoded.readings.of_target(name)[1].y).all():
                del untaught[name]
        yield batch
    for name, field in untaught.items() if readings or layout.references else ():
        section = f"targets.{name}" if name else layout.section
        log.warning("no record has a value for %r (%s.target), so none is learned from", field, section)


def _refuse_misfit(batches: list[Batch], layout: Layout) -> None:
    rejects = [reject for batch in batches for reject in batch.decoded.rejects]
    if not rejects:
        return
    reasons = {reject.reason for reject in rejects}
    first = f"line {rejects[0].origin}: {rejects[0].detail}"
    if rejects[0].reason == "bad_json" and reasons <= {"bad_json", "not_a_record"}:
        raise ConfigurationError(f"{first}; the file is not JSON records in {layout.section}.encoding")
    if "bad_time" in reasons and reasons <= {"bad_time", "missing_feature", "out_of_range"}:
        reject = next(reject for reject in rejects if reject.reason == "bad_time")
        raise ConfigurationError(f"no time can be used; line {reject.origin}: {reject.detail}")
    cells = [(table, row) for table, _, _ in batches if table.schemaless for row in range(len(table))]
    for name, setting in layout.needed.items():
        if (
            cells
            and name not in [target.truth for target in layout.targets]
            and setting != "output.keep"
            and all(table.cell(name, row) is None for table, row in cells)
        ):
            raise ConfigurationError(f"no record up to line {rejects[-1].origin} has {name!r} ({setting})")
