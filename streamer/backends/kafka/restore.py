"""From the state topic to partitions that carry on exactly where their last commit left off."""

import logging
from collections.abc import Collection, Mapping
from typing import NamedTuple

from streamer.backends.kafka.clients.base import Client, Offsets, TopicPartition
from streamer.backends.kafka.log import read_to_end, records
from streamer.backends.kafka.progress import NAMES, Origin, Progress
from streamer.backends.kafka.topics import Topics, state_lost
from streamer.engine.partition import Partition
from streamer.errors import StateError
from streamer.runtime.ports import Heartbeat
from streamer.settings import Settings

log = logging.getLogger(__name__)


class Restored(NamedTuple):
    partition: Partition
    positions: Offsets
    """The next offset in each partition that it reads."""
    vouches_for_settings: bool
    """Whether its state was made under these settings, so that a worker with others would refuse it."""


def first_offsets(client: Client, settings: Settings) -> Offsets:
    """Where `kafka.start` has a new name begin, in each partition of the user's topics that exists now."""
    topics, start = Topics.find(client, settings), settings.kafka.start
    places = topics.places(*topics.inputs)
    if isinstance(start, str):
        return client.ends(places) if start == "latest" else {}
    time_ms = int(start.replace(tzinfo=start.tzinfo or settings.input.zone).timestamp() * 1000)
    return client.ends(places) | client.offsets_at(places, max(time_ms, 0))


def restore(
    client: Client,
    settings: Settings,
    topics: Topics,
    numbers: Collection[int],
    group: Offsets,
    heartbeat: Heartbeat = lambda: None,
    *,
    first: Offsets | None = None,
    live: bool = False,
) -> dict[int, Restored]:
    """`group` has the group's offsets. `first` has those for a partition that no worker has taken up yet."""
    count = topics.count(topics.state)
    partitions = {number: Partition(settings, number, count, live=live) for number in numbers}
    states = [TopicPartition(topics.state, number) for number in numbers]
    stored = _read_state(client, states, partitions, heartbeat)
    sources = [place for number in numbers for place in topics.sources(number)]
    starts, ends = client.starts([*sources, *states]), client.ends(sources)
    restored = {}
    for state in states:
        number, own = state.partition, topics.sources(state.partition)
        if number not in stored and (read := [place for place in own if group.get(place)]):
            raise state_lost(f"{state} is empty, but the group has read {read[0]} before")
        partition = partitions[number]
        progress = _finish(partition, stored.get(number, {}), state)
        if progress.outlived(topics, state) or (starts[state] and partition.key_count < progress.keys):
            raise state_lost(f"{state} holds {partition.key_count} keys of {progress.keys}")
        # Imported state has no positions of its own, so there the group's offsets are all that is known.
        wanted = (
            starts | ({} if topics.state in progress.topic_ids else first or {}) | group | progress.offsets
        )
        positions = {place: wanted[place] for place in own}
        for place, position in positions.items():
            replaced = progress.outlived(topics, place)
            if replaced or not starts[place] <= position <= ends[place]:
                positions[place] = _after_loss(settings, topics, place, position, starts[place], replaced)
        # A partition with keys has a model for some target, so a target can be added one worker at a time.
        vouches = (partition.has_model or partition.key_count > 0) and progress.origin == Origin.of(settings)
        restored[number] = Restored(partition, positions, vouches)
    return restored


def _read_state(
    client: Client, states: list[TopicPartition], partitions: Mapping[int, Partition], heartbeat: Heartbeat
) -> dict[int, dict[bytes, bytes | None]]:
    """Give each partition its records, and return the progress records of those that have any state."""
    stored: dict[int, dict[bytes, bytes | None]] = {}
    for batches in read_to_end(client, states):
        heartbeat()
        for batch in batches:
            if latest := dict(records(batch)):
                number = batch.place.partition
                stored.setdefault(number, {}).update(
                    (name, latest.pop(name)) for name in NAMES if name in latest
                )
                partitions[number].restore(latest.items())
    return stored


def _finish(partition: Partition, stored: Mapping[bytes, bytes | None], state: TopicPartition) -> Progress:
    origin = Origin.of(partition.settings)
    try:
        progress = Progress.stored(stored) or Progress(origin)
        progress.origin.require(origin)
        partition.finish_restore()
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
