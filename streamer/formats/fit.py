"""A configuration that does not fit a file is one error, and not a reject for every row."""

import logging
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamer.errors import ConfigurationError
from streamer.formats.columns import Decoded, Floats, Readings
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
    unseen, any_readings = _expected(layout), layout.references
    for batch in chain(held, batches):
        readings = batch.decoded.readings
        any_readings = any_readings or bool(readings)
        unseen = [each for each in unseen if not each.is_in(readings.of_target(each.target)[1])]
        yield batch
    # One lack explains a target's others.
    for target in layout.targets if any_readings else ():
        if lack := next((each for each in unseen if each.target == target.name), None):
            log.warning("no record has %s", lack.description)


class _Expected(NamedTuple):
    """Something whose absence rejects nothing, so that a misspelt name would go unnoticed."""

    target: str
    is_in: Callable[[Readings], bool]
    description: str


def _expected(layout: Layout) -> list[_Expected]:
    def any_number(values: Floats | None) -> bool:
        return values is not None and not np.isnan(values).all()

    expected = []
    for target in layout.targets:
        name, section = target.name, f"targets.{target.name}" if target.name else layout.section
        if target.features:
            expected.append(_Expected(name, bool, f"a usable value for each of {section}.features"))
        if layout.time_required and not layout.references:
            continue
        lack = f"a value for {target.truth!r} ({section}.target), so none is learned from"
        expected.append(_Expected(name, lambda readings: any_number(readings.y), lack))
        if isinstance(target.truth_std, str):
            lack = f"a value for {target.truth_std!r} ({section}.target_std)"
            expected.append(_Expected(name, lambda readings: any_number(readings.y_std), lack))
        if layout.options.kind:
            lack = f"a value for {layout.options.kind!r} ({layout.section}.kind)"
            expected.append(
                _Expected(
                    name, lambda readings: readings.kind is not None and bool(readings.kind.any()), lack
                )
            )
    return expected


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
