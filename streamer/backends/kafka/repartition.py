"""`streamer state repartition`: posteriors follow their keys after input partitions were added.

A moved key may have unread messages in its old partition as well as in its new one. One posterior must
learn them in that order, which no pair of workers could do. So this tool learns them itself, in the
transaction that moves the state.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from streamer.backends.kafka.clients.base import Client, MessageBatch, Offsets, Writer
from streamer.backends.kafka.clients.calls import DEADLINE
from streamer.backends.kafka.log import read_range
from streamer.backends.kafka.outputs import Outputs
from streamer.backends.kafka.placement import PARTITIONERS, name_the_partitioner
from streamer.backends.kafka.progress import Progress
from streamer.backends.kafka.restore import restore
from streamer.backends.kafka.schema import settled
from streamer.backends.kafka.source import decode
from streamer.backends.kafka.split_keys import commands_in
from streamer.backends.kafka.store import KafkaStore
from streamer.backends.kafka.topics import Topics, create_missing
from streamer.backends.store import latest
from streamer.engine.checkpoint import LAYOUT, MODEL, key_of, split_target
from streamer.engine.commands import Import
from streamer.engine.partition import Partition
from streamer.errors import ConfigurationError, StateError
from streamer.formats.decoding import decoder_for
from streamer.settings import Settings

log = logging.getLogger(__name__)

Home = Callable[[bytes, int], int]
"""Where a key belongs now, given the key and a partition that it was found in."""


def repartition(settings: Settings, partitioner: str | None) -> None:
    with KafkaStore(settings) as store:
        topics = store.topics
        # The commands topic grows last, so until the move has committed it keeps workers from starting,
        # and remembers the old count.
        old, new = topics.count(topics.commands) or topics.count(topics.state), topics.count(topics.input)
        if settings.routed or new <= old:
            log.info("nothing to move: every posterior is where its key is read")
            return
        store.require_stopped()
        settings = settled(store.client, settings, topics) or settings
        move = _Move(settings, store, new)
        home = _choose_home(partitioner, move.holders, move.keys_seen_from(old), old, new)
        _grow(store, settings, topics.state, new)
        store.topics = create_missing(store.client, settings, store.topics)
        with store.writer() as writer, writer.transaction():
            moved = move.carry_out(writer, home)
        _grow(store, settings, topics.commands, new)
        log.info("moved %d of %d posteriors; start the workers again", moved, len(move.holders))


class _Move:
    """Every partition in memory, old and new, with how far each has been read."""

    def __init__(self, settings: Settings, store: KafkaStore, count: int) -> None:
        self._settings, self._store, self._client = settings, store, store.client
        topics = store.topics
        group = self._client.committed(topics.places(topics.input, topics.commands))
        restored = restore(self._client, settings, topics, store.partitions(), group)
        self._partitions = [
            restored[number].partition if number in restored else Partition(settings, number, count)
            for number in range(count)
        ]
        self._positions: Offsets = {
            place: at for each in restored.values() for place, at in each.positions.items()
        }
        self._ends = self._client.ends(list(self._positions))
        # The records are read before the transaction opens, which would hold up any reader.
        self._stored = {number: latest(store, number, _moves_with_keys) for number in restored}
        for batch in self._unread(topics.commands, self._ends):
            for command in commands_in(batch):
                self._partitions[batch.place.partition].apply(command, arrival_ms=time.time() * 1000)
        self._positions |= {place: self._ends[place] for place in topics.places(topics.commands)}
        self.holders: dict[bytes, int] = {}
        """The partition of each stored posterior, by key."""
        for number, partition in enumerate(self._partitions):
            for key in {key for calibrator in partition.calibrators.values() for key in calibrator.slots}:
                if self.holders.setdefault(key.encode(), number) != number:
                    raise StateError(f'the key {key!r} has two posteriors: "streamer state reset" it first')

    def keys_seen_from(self, first_partition: int) -> set[tuple[bytes, int]]:
        """Each key with unread input in this partition or a later one, and where."""
        batches = self._unread(self._store.topics.input, self._ends, first_partition)
        return {(key, batch.place.partition) for batch in batches for key in batch.keys() if key}  # noqa: SIM118

    def carry_out(self, writer: Writer, home: Home) -> int:
        """Returns how many posteriors moved."""
        topics = self._store.topics
        outputs = Outputs(self._settings, topics)
        for number in self._stored:
            effects = self._partitions[number].flush("whole")
            outputs.write(writer, effects)
            changed = {name: value for name, value in effects.state if _moves_with_keys(name)}
            self._stored[number] = {
                name: value for name, value in (self._stored[number] | changed).items() if value is not None
            }
        self._move_keys(home)
        for partition in self._learn_strays(home):
            outputs.write(writer, partition.flush("later"))
        for number, partition in enumerate(self._partitions):
            effects = partition.flush("whole")
            own = {place: at for place, at in self._positions.items() if place.partition == number}
            effects.state += Progress.at(self._settings, topics, own, partition.key_count).records()
            outputs.write(writer, effects)
        return sum(home(key, number) != number for key, number in self.holders.items())

    def _move_keys(self, home: Home) -> None:
        # Of the partitions that keep something for a key that none holds, the one with its ids goes last.
        waiting = [
            (each.last_id, key, number)
            for number, partition in enumerate(self._partitions)
            for calibrator in partition.calibrators.values()
            for key, each in calibrator.dormant.items()
        ]
        sources = {key.encode(): number for _, key, number in sorted(waiting)} | self.holders
        for number, records in self._stored.items():
            models = {name.decode(): value for name, value in records.items() if key_of(name) is None}
            leaving: dict[int, dict[str, bytes]] = defaultdict(dict)
            for name, value in records.items():
                key = (key_of(name) or "").encode()
                if sources.get(key) == number and (there := home(key, number)) != number:
                    leaving[there][name.decode()] = value
            for there, moved in leaving.items():
                self._partitions[there].apply(Import(models | moved))
                self._partitions[number].drop(list({key_of(name.encode()) or "" for name in moved}))

    def _learn_strays(self, home: Home) -> Iterator[Partition]:
        """Read each partition past its last message of a key that has left it, taking those first.

        Yields each partition that has taken a batch.
        """
        topic, decoder = self._store.topics.input, decoder_for(self._settings)

        def homes(batch: MessageBatch) -> list[int]:
            here = batch.place.partition
            return [home(key, here) if key else here for key in batch.keys()]  # noqa: SIM118

        stops: Offsets = {}
        for batch in self._unread(topic, self._ends):
            if strays := [
                index for index, there in enumerate(homes(batch)) if there != batch.place.partition
            ]:
                stops[batch.place] = batch.offset(strays[-1]) + 1
        for strays_first in (True, False):
            for batch in self._unread(topic, stops):
                by_home = defaultdict(list)
                for message, there in zip(batch.messages, homes(batch), strict=True):
                    if (there != batch.place.partition) == strays_first:
                        by_home[there].append(message)
                for there, messages in by_home.items():
                    part = replace(batch, messages=messages)
                    self._partitions[there].apply(
                        decode(decoder, part), source=part, arrival_ms=time.time() * 1000
                    )
                    yield self._partitions[there]
        self._positions |= stops

    def _unread(self, topic: str, stops: Offsets, first_partition: int = 0) -> Iterator[MessageBatch]:
        places = [place for place in stops if place.topic == topic and place.partition >= first_partition]
        return _read_exactly(self._client, {place: self._positions[place] for place in places}, stops)


def _moves_with_keys(name: bytes) -> bool:
    """A key's own records, and those that say how to read them."""
    return key_of(name) is not None or split_target(name)[1].startswith((MODEL, LAYOUT))


def _read_exactly(client: Client, starts: Offsets, stops: Offsets) -> Iterator[MessageBatch]:
    for batches in read_range(client, starts, stops):
        for batch in batches:
            within = [each for each in batch.messages if batch.get.offset(each) < stops[batch.place]]
            yield replace(batch, messages=within)


def _choose_home(
    name: str | None, holders: dict[bytes, int], arrivals: set[tuple[bytes, int]], old: int, new: int
) -> Home:
    """`arrivals` are the keys found in the added partitions, which show the producers' partitioner."""
    if name == "none":
        arrived = dict(arrivals)
        return lambda key, found: arrived.get(key, found)
    fitting = [
        partitioner
        for each, partitioner in PARTITIONERS.items()
        if name in (None, each)
        and all(partitioner(key, new) == partition for key, partition in arrivals)
        and (name or all(at in (partitioner(key, old), partitioner(key, new)) for key, at in holders.items()))
    ]
    if not fitting:
        raise ConfigurationError(
            f"the keys do not lie where {name or 'crc32 or murmur2'} would put them. If your producers "
            "choose partitions themselves, --partitioner none moves only the keys seen in an added partition"
        )
    if any(fitting[0](key, new) != fitting[-1](key, new) for key in holders):
        raise name_the_partitioner("nothing yet shows where the keys go")
    return lambda key, _: fitting[0](key, new)


def _grow(store: KafkaStore, settings: Settings, topic: str, partitions: int) -> None:
    if 0 < store.topics.count(topic) < partitions:
        store.client.grow_topic(topic, partitions)
    deadline = time.monotonic() + DEADLINE
    while 0 < store.topics.count(topic) < partitions:
        if time.monotonic() > deadline:
            raise StateError(f"Kafka has not finished adding partitions to {topic}: run this again")
        time.sleep(0.05)
        store.topics = Topics.find(store.client, settings)
