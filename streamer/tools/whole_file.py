"""What `evaluate` and `reprocess` share: reading and joining whole files."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from streamer.engine.join import WholeJoin
from streamer.errors import ConfigurationError
from streamer.formats.columns import Decoded, Readings
from streamer.formats.files import read_references
from streamer.model.bank import Bank
from streamer.model.events import Events
from streamer.model.results import Floats, Integers
from streamer.report.problems import Rejections
from streamer.settings import Settings

log = logging.getLogger(__name__)


def usable(batches: Iterable[Decoded], path: Path, rejections: Rejections) -> Iterator[Readings]:
    """The readings of each batch that has some. Its rejects are logged and counted on the way."""
    name = "standard input" if str(path) == "-" else path
    for batch in batches:
        rejections.add(batch.rejects)
        for reject in batch.rejects:
            log.warning("%s line %d: rejected (%s): %s", name, reject.origin, reject.reason, reject.detail)
        if batch.readings:
            yield batch.readings


def whole_reference(settings: Settings, path: Path | None, rejections: Rejections) -> Readings | None:
    if path is None:
        return None
    parts = list(usable(read_references(path, settings), path, rejections))
    if not parts:
        raise ConfigurationError(f"{path} has no reference value that can be used: check [reference.input]")
    return Readings.concatenate(parts)


def join_for(settings: Settings, target: str, references: Readings | None) -> WholeJoin | None:
    if references is None:
        return None
    return WholeJoin(settings.by_target[target], references.of_target(target)[1])


def events_of(
    readings: Readings, slots: Integers, bank: Bank, join: WholeJoin | None
) -> tuple[Events, Floats, Floats]:
    """The readings and then the references that join them, with the times at which each began and ended."""
    events = Events.of(slots, readings.time, readings.x, readings.y, readings.kind, readings.y_std)
    if join is None or not (joined := join.observations(readings)):
        return events, events.time, events.time
    weighted = np.add.reduceat(joined.x * joined.weights[:, None], joined.bounds[:-1])
    x = weighted / np.add.reduceat(joined.weights, joined.bounds[:-1])[:, None]
    references = Events(
        bank.slots_of(joined.keys), joined.mean_time, x, joined.y, joined.kind, joined.y_std, joined.pools
    )
    return events + references, np.r_[events.time, joined.start], np.r_[events.time, joined.time]


def log_outcomes(join: WholeJoin | None, target: str) -> None:
    if join is not None:
        counts = ", ".join(
            f"{join.outcomes[name]} {name}" for name in ("learned", "sparse", "revised", "repeated")
        )
        log.info("references%s: %s", f" of {target}" * bool(target), counts)
        if not join.outcomes["learned"]:
            log.warning("no reference met enough readings: check the sites and times in [reference]")
