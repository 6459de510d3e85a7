"""From the state log to tasks that carry on exactly where the last commit left off."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence

from streamer.backends.kafka.clients.base import Client, Offsets, TopicPartition
from streamer.backends.kafka.lists import ListsFound
from streamer.backends.kafka.log import Wait, read_to_end, records
from streamer.backends.kafka.progress import Origin, Progress
from streamer.backends.kafka.task import Task
from streamer.backends.kafka.topics import Topics, state_lost
from streamer.engine.calibrator import Calibrator
from streamer.engine.checkpoint import PROGRESS, features_of, first_model
from streamer.errors import StateError
from streamer.settings import Settings

log = logging.getLogger(__name__)

Pulse = Callable[[], None]
"""Called often during a wait; it ends the wait by raising."""


def await_earlier_owners(client: Client, places: Sequence[TopicPartition], pulse: Pulse) -> Offsets:
    """The group's offsets, once no earlier owner of these partitions can still commit.

    An owner whose offsets were accepted before the rebalance may commit after it, with state that is not
    yet in the log. Only its pending offsets show that, so this must come before the log's end is taken.
    """
    wait = Wait(client)
    while (offsets := client.settled(places)) is None:
        pulse()
        wait.go_on(places)
        time.sleep(0.05)
    return offsets


def restore(
    client: Client,
    settings: Settings,
    topics: Topics,
    partitions: Iterable[int],
    group: Offsets,
    pulse: Pulse,
) -> list[Task]:
    """A task for each partition. `group` is what `await_earlier_owners` gave."""
    calibrators = {partition: Calibrator(settings) for partition in partitions}
    stored: dict[int, bytes | None] = {}
    states = [TopicPartition(topics.state, partition) for partition in calibrators]
    for batches in read_to_end(client, states):
        pulse()
        for batch in batches:
            if latest := dict(records(batch)):
                _require_known_lists(settings, first_model([latest.items()]))
                partition = batch.place.partition
                calibrators[partition].restore(latest.items())
                stored[partition] = latest.get(PROGRESS, stored.get(partition))
    sources = [place for partition in calibrators for place in topics.sources(partition)]
    starts, ends = client.starts([*sources, *states]), client.ends(sources)
    tasks = []
    for state in states:
        partition, own = state.partition, topics.sources(state.partition)
        if partition not in stored and (read := [place for place in own if group.get(place)]):
            raise state_lost(topics.name, f"{state} is empty, but the group has read {read[0]} before")
        calibrator = calibrators[partition]
        progress = _finish(calibrator, stored.get(partition), settings, state)
        if progress.outlived(topics, state) or (starts[state] and len(calibrator.slots) < progress.keys):
            raise state_lost(
                topics.name,
                f"{state} has lost records, and holds {len(calibrator.slots)} keys of {progress.keys}",
            )
        # Imported state has no positions of its own, so there the group's offsets are all that is known.
        wanted = starts | group | progress.offsets
        positions = {place: wanted[place] for place in own}
        for place, position in positions.items():
            replaced = progress.outlived(topics, place)
            if replaced or not starts[place] <= position <= ends[place]:
                positions[place] = _after_loss(settings, topics, place, position, starts[place], replaced)
        tasks.append(Task(settings, topics, partition, calibrator, positions))
    return tasks


def _require_known_lists(settings: Settings, model: bytes | None) -> None:
    if model and settings.lists is None and (fitted := settings.with_features(features_of(model))).lists:
        raise ListsFound(fitted)


def _finish(
    calibrator: Calibrator, stored: bytes | None, settings: Settings, state: TopicPartition
) -> Progress:
    origin = Origin.of(settings)
    try:
        progress = Progress(origin) if stored is None else Progress.parse(stored)
        progress.origin.require(origin)
        calibrator.finish_restore()
    except StateError as error:
        raise StateError(f"cannot use {state}: {error}") from None
    return progress


def _after_loss(
    settings: Settings, topics: Topics, place: TopicPartition, position: int, start: int, replaced: bool
) -> int:
    """Where to go on in a partition that no longer holds our position, if the user allows that."""
    if replaced and place.topic == topics.commands:
        return start
    if replaced:
        loss = f"{place.topic} was deleted and made again since offset {position} of {place} was reached"
    elif position < start:
        loss = f"offsets {position} to {start - 1} of {place} were deleted unread, as by retention"
    else:
        # Messages before the position were learned, and those now after it cannot be told from them.
        raise StateError(
            f"{place} ends before offset {position}, which was already read, so Kafka has lost messages: "
            'move to a new name with "streamer state export" and "import"'
        )
    if not settings.kafka.skip_lost_input:
        raise StateError(
            f"{loss}: to go on from what it holds now, run once with kafka.skip_lost_input = true"
        )
    log.warning("%s; going on from offset %d", loss, start)
    return start
