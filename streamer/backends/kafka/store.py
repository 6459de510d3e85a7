"""The state topic, as the state tools see it."""

import logging
import time
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Self

from streamer.backends.kafka.bookmarks import bookmarks_in, require_drained, starting_offsets
from streamer.backends.kafka.clients import connect
from streamer.backends.kafka.clients.base import Offsets, TopicPartition, Writer
from streamer.backends.kafka.log import read_to_end
from streamer.backends.kafka.log import records as records_of
from streamer.backends.kafka.placement import PARTITIONERS, find_in_input, name_the_partitioner
from streamer.backends.kafka.progress import Origin, Progress
from streamer.backends.kafka.topics import NoInput, Topics, create_missing, verify
from streamer.backends.store import latest
from streamer.engine.checkpoint import BOOKMARK, POSTERIOR, PROGRESS, REPLAYED, Record
from streamer.engine.routing import partition_of
from streamer.errors import StateError, StreamerError
from streamer.settings import Settings

log = logging.getLogger(__name__)

TOOL_TRANSACTION_SECONDS = 600
_OBEY_SECONDS = 60


class KafkaStore:
    def __init__(self, settings: Settings, *, creates: bool = False) -> None:
        self._settings, self._creates = settings, creates
        self._progress: dict[int, bytes | None] = {}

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
        progress = None
        if self.topics.state in self.topics.found:
            for batches in read_to_end(self.client, [TopicPartition(self.topics.state, partition)]):
                for stretch in map(records_of, batches):
                    progress = dict(stretch).get(PROGRESS, progress)
                    yield stretch
        self._progress[partition] = progress

    def place(self, keys: list[str], partitioner: str | None) -> dict[str, int]:
        count = len(self.partitions())
        if self._settings.routed or count == 1:
            return {key: partition_of(key, count) for key in keys}
        homes: dict[str, int] = {}
        names = {POSTERIOR + key.encode(): key for key in keys}
        for partition in self.partitions():
            homes |= {names[name]: partition for name in latest(self, partition, names.__contains__)}
        places = self.topics.places(self.topics.input)
        # What was read long ago may date from before partitions were added, so a partitioner outranks it.
        read = self.client.committed(places) if partitioner else {}
        seen = find_in_input(self.client, places, set(keys) - homes.keys(), read)
        homes |= {key: min(partitions) for key, partitions in seen.items() if len(partitions) == 1}
        if rest := [key for key in keys if key not in homes]:
            if partitioner is None:
                where = "several partitions" if rest[0] in seen else "no partition"
                raise name_the_partitioner(f"the key {rest[0]!r} is in {where} of {self.topics.input}")
            homes |= {key: PARTITIONERS[partitioner](key.encode(), count) for key in rest}
        return homes

    def write(self, records_by_partition: Iterable[tuple[int, list[Record]]]) -> None:
        self.require_stopped()
        if self.topics.state in self.topics.found:
            verify(self.client, self.topics)
        changes = dict(records_by_partition)
        progresses = {partition: self.progress(partition) for partition in changes}
        positions = self._bookmarked(changes, progresses.values())
        self.topics = create_missing(self.client, self._settings, self.topics)
        importing = [at for at, records in changes.items() if any(map(_is_posterior, records))]
        positions |= self._past_commands({partition: progresses[partition] for partition in importing})
        with self.writer() as writer, writer.transaction():
            for partition, progress in progresses.items():
                own = {place: at for place, at in positions.items() if self.topics.owner(place) == partition}
                progress.positions = [(*place, at) for place, at in (progress.offsets | own).items()]
                kept = [each for each in changes[partition] if not each[0].startswith((REPLAYED, BOOKMARK))]
                self.put(writer, partition, [*kept, progress.record()])
            # A worker that starts from here on waits for this transaction before it restores.
            writer.flush()
            self.require_stopped()

    def tell_workers(self, partitions: list[int], command: bytes) -> bool:
        if not self.client.members():
            return False
        places = [TopicPartition(self.topics.commands, partition) for partition in partitions]
        with self.client.writer() as writer:
            for place in places:
                writer.write(place, [None], [command])
            writer.flush()
        ends, deadline = self.client.ends(places), time.monotonic() + _OBEY_SECONDS
        while any(self.client.committed([place]).get(place, 0) < ends[place] for place in places):
            if time.monotonic() > deadline:
                raise StreamerError(
                    f"no worker has obeyed in {_OBEY_SECONDS} s. The command stays in "
                    f"{self.topics.commands}, and the next worker to run will obey it unless an import "
                    "comes first"
                )
            time.sleep(0.1)
        return True

    def progress(self, partition: int) -> Progress:
        """A partition's progress record, fit to be written back once its keys have changed."""
        if partition not in self._progress:
            for _ in self.read(partition):
                pass
        origin, value = Origin.of(self._settings), self._progress[partition]
        try:
            progress = Progress(origin) if value is None else Progress.parse(value)
        except StateError:
            # The group's offsets were committed with it, and a worker falls back on them.
            return Progress(origin)
        progress.origin.require(origin)
        progress.keys = 0
        return progress

    def _bookmarked(self, changes: dict[int, list[Record]], progresses: Iterable[Progress]) -> Offsets:
        bookmarks = bookmarks_in(chain.from_iterable(changes.values()))
        known = {place: at for progress in progresses for place, at in progress.offsets.items()}
        offsets = starting_offsets(self.client, self.topics, bookmarks, known)
        if offsets and not self._settings.kafka.skip_lost_input:
            require_drained(self.client, self.topics, bookmarks)
        return offsets

    def _past_commands(self, progresses: dict[int, Progress]) -> Offsets:
        """A reset that no worker has obeyed yet would erase what is imported after it."""
        places = [TopicPartition(self.topics.commands, partition) for partition in progresses]
        if not places:
            return {}
        ends, obeyed = self.client.ends(places), self.client.committed(places)
        for progress in progresses.values():
            obeyed |= progress.offsets
        if waiting := sum(max(end - obeyed.get(place, 0), 0) for place, end in ends.items()):
            log.warning("cancelling %d commands in %s that no worker has obeyed", waiting, places[0].topic)
        return ends

    def require_stopped(self) -> None:
        if members := self.client.members():
            raise StreamerError(
                f"the group {self.topics.name} has {len(members)} running workers: stop them first (one "
                "that was killed counts until kafka.session_timeout has passed)"
            )

    def writer(self) -> Writer:
        return self.client.writer(f"{self.topics.name}.tools", timeout=TOOL_TRANSACTION_SECONDS)

    def put(self, writer: Writer, partition: int, records: list[Record]) -> None:
        writer.write(
            TopicPartition(self.topics.state, partition), [r[0] for r in records], [r[1] for r in records]
        )


def _is_posterior(record: Record) -> bool:
    return record[0].startswith(POSTERIOR) and record[1] is not None
