"""A configuration that does not fit a file is one error, and not a reject for every row."""

import logging
from collections.abc import Iterator
from itertools import chain

import numpy as np

from streamer.errors import ConfigurationError
from streamer.formats.columns import Decoded
from streamer.formats.layout import Layout
from streamer.formats.records import Table

_REJECTS_THAT_SHOW_A_MISFIT = 1000

Batch = tuple[Table, Decoded]

log = logging.getLogger(__name__)


def checked_for_fit(batches: Iterator[Batch], layout: Layout) -> Iterator[Batch]:
    """The same batches. A file's first rejects are held back until a reading shows that all is well."""
    held: list[Batch] = []
    for table, decoded in batches:
        if decoded.readings or decoded.rejects or decoded.unterminated:
            held.append((table, decoded))
        else:
            yield table, decoded
        if decoded.readings or sum(len(early.rejects) for _, early in held) >= _REJECTS_THAT_SHOW_A_MISFIT:
            break
    if not any(decoded.readings for _, decoded in held):
        _refuse_misfit([(table, decoded) for table, decoded in held if not decoded.unterminated], layout)
    readings, teaches = 0, layout.time_required and not layout.references
    for table, decoded in chain(held, batches):
        readings += len(decoded.readings)
        teaches = teaches or not np.isnan(decoded.readings.y).all()
        yield table, decoded
    if not teaches and (readings or layout.references):
        name, section = layout.options.target, layout.section
        log.warning("no record has a value for %r (%s.target), so none is learned from", name, section)


def _refuse_misfit(batches: list[Batch], layout: Layout) -> None:
    rejects = [reject for _, decoded in batches for reject in decoded.rejects]
    if not rejects:
        return
    reasons = {reject.reason for reject in rejects}
    first = f"line {rejects[0].origin}: {rejects[0].detail}"
    if rejects[0].reason == "bad_json" and reasons <= {"bad_json", "not_a_record"}:
        raise ConfigurationError(
            f"{first}; each line must be one JSON value, in {layout.section}.encoding "
            "(`jq -c '.[]'` rewrites an array so)"
        )
    if "bad_time" in reasons and reasons <= {"bad_time", "missing_feature", "out_of_range"}:
        reject = next(reject for reject in rejects if reject.reason == "bad_time")
        raise ConfigurationError(f"no time can be used; line {reject.origin}: {reject.detail}")
    cells = [(table, row) for table, _ in batches if table.schemaless for row in range(len(table))]
    for name, setting in layout.needed.items():
        if (
            cells
            and name != layout.options.target
            and all(table.cell(name, row) is None for table, row in cells)
        ):
            raise ConfigurationError(f"no record up to line {rejects[-1].origin} has {name!r} ({setting})")
