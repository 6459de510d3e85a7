"""The state topic and its neighbours, as the state tools see them."""

import heapq
import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, Self

import msgspec

from streamer.backends.kafka.bookmarks import bookmarks_in, require_drained, starting_offsets
from streamer.backends.kafka.clients import connect
from streamer.backends.kafka.clients.base import Offsets, TopicPartition, Writer
from streamer.backends.kafka.log import read_range, read_to_end
from streamer.backends.kafka.log import records as records_of
from streamer.backends.kafka.outputs import Outputs
from streamer.backends.kafka.placement import PARTITIONERS, find_in_input, name_the_partitioner
from streamer.backends.kafka.progress import NAMES, Origin, Progress
from streamer.backends.kafka.split_keys import commands_in
from streamer.backends.kafka.topics import NoInput, Topics, create_missing, verify
from streamer.backends.store import await_workers
from streamer.engine.checkpoint import BOOKMARK, PROGRESS, REPLAYED, Record, seal, unseal
from streamer.engine.effects import Effects
from streamer.engine.routing import partition_of
from streamer.errors import StateError, StreamerError
from streamer.settings import Settings

TOOL_TRANSACTION_SECONDS = 600
_PAGE_HISTORY_SECONDS = 5


class KafkaStore:
    def __init__(self, settings: Settings, *, creates: bool = False) -> None:
        self._settings, self._creates = settings, creates
        self._progress_records: dict[int, dict[bytes, bytes | None]] = {}
        self._commands_taken: Offsets = {}

    def __enter__(self) -> Self:
        self.client = connect(self._settings)
        self.topics = topics = Topics.find(self.client, self._settings)
        if topics.state not in topics.found and not (self._creates and topics.input in topics.found):
            self.client.close()
            if self._creates:
                raise NoInput(f"create the input topic {topics.input} first: state follows its partitions")
            raise StreamerError(f"{topics.state} does not exist: no worker has run under this name")
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    def partitions(self) -> list[int]:
        return list(range(self.topics.count(self.topics.state) or self.topics.count(self.topics.input)))

    def read(self, partition: int) -> Iterator[list[Record]]:
        """The records that say how far the partition has read are kept back, for `positions`."""
        progress: dict[bytes, bytes | None] = {}
        if self.topics.state in self.topics.found:
            for batches in read_to_end(self.client, [TopicPartition(self.topics.state, partition)]):
                for stretch in map(dict, map(records_of, batches)):
                    progress.update((name, stretch.pop(name)) for name in NAMES if name in stretch)
                    yield list(stretch.items())
        self._progress_records[partition] = progress

    def positions(self, partition: int) -> dict[bytes, bytes]:
        if (progress := Progress.stored(self._progress_records[partition])) is None:
            return {}
        return dict([seal(b"%b%d" % (BOOKMARK, partition), unseal(PROGRESS, progress.record()[1] or b""))])

    def history(self, keys: Collection[str], seconds: float = math.inf) -> Iterator[dict[str, Any]]:
        wanted, deadline = {key.encode() for key in keys}, time.monotonic() + seconds
        logs: dict[TopicPartition, list[tuple[int, bytes]]] = defaultdict(list)
        places = self.topics.places(self.topics.calibrations)
        for batches in read_to_end(self.client, places) if places else ():
            if time.monotonic() > deadline:
                raise StreamerError(f'{self.topics.calibrations} is long: use "streamer state history"')
            for batch in batches:
                if not wanted.isdisjoint(batch.keys()):
                    messages = zip(batch.keys(), batch.timestamps(), batch.values(), strict=True)
                    logs[batch.place] += (
                        (at, value) for key, at, value in messages if key in wanted and value
                    )
        # A key that has moved has records in two partitions. Within each, the log's order is kept.
        return (msgspec.json.decode(value) for _, value in heapq.merge(*logs.values(), key=itemgetter(0)))

    def place(self, keys: Collection[str], partitioner: str | None, *, search: bool) -> dict[str, int]:
        count = len(self.partitions())
        if self._settings.routed or count == 1:
            return {key: partition_of(key, count) for key in keys}
        seen: dict[str, set[int]] = {}
        if search:
            places = self.topics.places(self.topics.input)
            # What was read long ago may date from before partitions were added, so a partitioner outranks it.
            seen = find_in_input(
                self.client, places, keys, self.client.committed(places) if partitioner else {}
            )
        homes = {key: min(partitions) for key, partitions in seen.items() if len(partitions) == 1}
        rest = sorted(key for key in keys if key not in homes)
        if partitioner:
            return homes | {key: PARTITIONERS[partitioner](key.encode(), count) for key in rest}
        if search and rest:
            where = "several partitions" if rest[0] in seen else "no partition"
            raise name_the_partitioner(f"the key {rest[0]!r} is in {where} of {self.topics.input}")
        return homes

    def tell_workers(self, commands: Mapping[int, Sequence[bytes]]) -> bool:
        if not self.client.members():
            return False
        places = [TopicPartition(self.topics.commands, partition) for partition in commands]
        with self.client.writer() as writer:
            for place in places:
                writer.write(place, [None] * len(commands[place.partition]), commands[place.partition])
            writer.flush()
        ends = self.client.ends(places)

        def obeyed() -> bool:
            reached = self.client.committed(places)
            return all(reached.get(place, 0) >= end for place, end in ends.items())

        await_workers(obeyed, self.topics.commands)
        return True

    def take_commands(self, partition: int) -> list[bytes]:
        place = TopicPartition(self.topics.commands, partition)
        if partition >= self.topics.count(place.topic):
            return []
        starts, ends, progress = (
            self.client.starts([place]),
            self.client.ends([place]),
            self._progress(partition),
        )
        if not progress.outlived(self.topics, place):
            starts[place] = (starts | self.client.committed([place]) | progress.offsets)[place]
        self._commands_taken |= starts
        commands: list[bytes] = []
        for batches in read_range(self.client, starts, ends):
            for batch in batches:
                commands += commands_in(batch)
                self._commands_taken[place] = batch.next_offset
        return commands

    def write(self, effects: Sequence[Effects]) -> None:
        self.require_stopped()
        if self.topics.state in self.topics.found:
            verify(self.client, self.topics)
        progresses = {each.partition: self._progress(each.partition) for each in effects}
        offsets = self._bookmarked(effects, progresses.values()) | self._commands_taken
        self.topics = create_missing(self.client, self._settings, self.topics)
        outputs = Outputs(self._settings, self.topics)
        with self.writer() as writer, writer.transaction():
            for each in effects:
                progress = progresses[each.partition]
                own = {
                    place: at for place, at in offsets.items() if self.topics.owner(place) == each.partition
                }
                progress.positions = [(*place, at) for place, at in (progress.offsets | own).items()]
                progress.topic_ids[self.topics.commands] = self.topics.found[self.topics.commands].id
                state = [record for record in each.state if not record[0].startswith((REPLAYED, BOOKMARK))]
                outputs.write(writer, replace(each, state=state + progress.records()))
            # A worker that starts from here on waits for this transaction before it restores.
            writer.flush()
            self.require_stopped()

    def require_stopped(self) -> None:
        if members := self.client.members():
            raise StreamerError(
                f"the group {self.topics.name} has {len(members)} running workers: stop them first (one "
                "that was killed counts until kafka.session_timeout has passed)"
            )

    def writer(self) -> Writer:
        return self.client.writer(f"{self.topics.name}.tools", timeout=TOOL_TRANSACTION_SECONDS)

    def _progress(self, partition: int) -> Progress:
        """A partition's progress as of its last `read`, fit to be written back once its keys have changed."""
        origin = Origin.of(self._settings)
        try:
            progress = Progress.stored(self._progress_records[partition]) or Progress(origin)
        except StateError:
            # The group's offsets were committed with it, and a worker falls back on them.
            return Progress(origin)
        progress.origin.require(origin)
        progress.keys = 0
        return progress

    def _bookmarked(self, effects: Sequence[Effects], progresses: Iterable[Progress]) -> Offsets:
        bookmarks = bookmarks_in(record for each in effects for record in each.state)
        known = {place: at for progress in progresses for place, at in progress.offsets.items()}
        offsets = starting_offsets(self.client, self.topics, bookmarks, known)
        if offsets and not self._settings.kafka.skip_lost_input:
            require_drained(self.client, self.topics, bookmarks)
        return offsets


def read_history(settings: Settings, key: str) -> list[dict[str, Any]]:
    """A key's calibration records for the live page, oldest first. Any thread may call this."""
    with KafkaStore(settings) as store:
        return list(store.history([key], _PAGE_HISTORY_SECONDS))
