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
from streamer.backends.kafka.lists import ListFinder
from streamer.backends.kafka.log import read_range
from streamer.backends.kafka.placement import PARTITIONERS, name_the_partitioner
from streamer.backends.kafka.progress import Origin, Progress
from streamer.backends.kafka.restore import restore
from streamer.backends.kafka.sideline import Sideline
from streamer.backends.kafka.store import KafkaStore
from streamer.backends.kafka.task import Task
from streamer.backends.kafka.topics import Topics
from streamer.engine.calibrator import Calibrator
from streamer.engine.checkpoint import POSTERIOR, Record, model_record
from streamer.errors import ConfigurationError, StateError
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
        move = _Move(ListFinder(store.client, settings, topics).find(), store)
        home = _choose_home(partitioner, move.holders, move.keys_seen_from(old), old, new)
        _grow(store, settings, topics.state, new)
        with store.writer() as writer, writer.transaction():
            move.learn_strays(writer, home)
            moved = move.write_state(writer, home)
        _grow(store, settings, topics.commands, new)
        log.info("moved %d of %d posteriors; start the workers again", moved, len(move.holders))


class _Move:
    """Every partition's keys in one calibrator, with how far each partition has been read."""

    def __init__(self, settings: Settings, store: KafkaStore) -> None:
        self._settings, self._store, self._client = settings, store, store.client
        self._calibrator = Calibrator(settings)
        self._positions: Offsets = {}
        self._changed: set[bytes] = set()
        self._last_seen: dict[bytes, int] = {}
        self.holders: dict[bytes, int] = {}
        """The partition of each stored posterior, by key."""
        topics = store.topics
        group = self._client.committed(topics.places(topics.input, topics.commands))
        for partition in store.partitions():
            (task,) = restore(self._client, settings, topics, [partition], group, lambda: None)
            self._positions |= task.positions
            keys = list(task.calibrator.slots)
            for key in keys:
                if self.holders.setdefault(key.encode(), partition) != partition:
                    raise StateError(f'the key {key!r} has two posteriors: "streamer state reset" it first')
            self._calibrator.restore(task.calibrator.records(keys))
        self._ends = self._client.ends(list(self._positions))

    def keys_seen_from(self, first_partition: int) -> set[tuple[bytes, int]]:
        """Each key with unread input in this partition or a later one, and where."""
        batches = self._unread(self._store.topics.input, self._ends, first_partition)
        return {(key, batch.place.partition) for batch in batches for key in batch.keys() if key}  # noqa: SIM118

    def learn_strays(self, writer: Writer, home: Home) -> None:
        """Read each partition past its last message of a key that has left it, taking those first."""
        topics = self._store.topics

        def strays(batch: MessageBatch) -> list[bool]:
            partition, keys = batch.place.partition, batch.keys()
            return [bool(key and home(key, partition) != partition) for key in keys]

        stops = {place: self._ends[place] for place in topics.places(topics.commands)}
        for batch in self._unread(topics.input, self._ends):
            if indexes := [index for index, stray in enumerate(strays(batch)) if stray]:
                stops[batch.place] = batch.offset(indexes[-1]) + 1
        for batch in self._unread(topics.commands, stops):
            self._learn(writer, batch)
        for wanted in (True, False):
            for batch in self._unread(topics.input, stops):
                pairs = zip(batch.messages, strays(batch), strict=True)
                part = replace(batch, messages=[message for message, stray in pairs if stray == wanted])
                self._last_seen |= dict.fromkeys(filter(None, part.keys()), batch.place.partition)
                self._learn(writer, part)
        self._positions |= stops

    def write_state(self, writer: Writer, home: Home) -> int:
        """Put each posterior in its key's partition, and return how many moved."""
        topics, moved = self._store.topics, 0
        records: dict[int, list[Record]] = defaultdict(list)
        for key, found in (self._last_seen | self.holders).items():
            name, there, holder = POSTERIOR + key, home(key, found), self.holders.get(key)
            text = key.decode(errors="replace")
            kept = text in self._calibrator.slots and text.encode() == key
            if holder is not None and (holder != there or not kept):
                records[holder].append((name, None))
                moved += kept
            if kept and (holder != there or name in self._changed):
                records[there] += self._calibrator.records([text])
        for partition in self._store.partitions():
            own = [(*place, at) for place, at in self._positions.items() if place.partition == partition]
            progress = Progress(Origin.of(self._settings), own, {t: topics.found[t].id for t, _, _ in own})
            model = [] if self._settings.lists is None else [model_record(self._settings.spec.identity())]
            self._store.put(writer, partition, [*model, *records[partition], progress.record()])
        return moved

    def _learn(self, writer: Writer, batch: MessageBatch) -> None:
        topics = self._store.topics
        task = Task(self._settings, topics, batch.place.partition, self._calibrator, {})
        with Sideline() as sideline:
            task.consume(batch, batch.values(), sideline)
            outputs = task.result().outputs
        for output in outputs:
            if output.place.topic == topics.state:
                self._changed.update(name for name in output.keys if isinstance(name, bytes))
            else:
                writer.write(*output)

    def _unread(self, topic: str, stops: Offsets, first_partition: int = 0) -> Iterator[MessageBatch]:
        places = [place for place in stops if place.topic == topic and place.partition >= first_partition]
        return _read_exactly(self._client, {place: self._positions[place] for place in places}, stops)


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
