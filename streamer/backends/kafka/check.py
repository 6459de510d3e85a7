"""`streamer check`: would a worker start, and is every key in one partition? It changes nothing."""

from collections import Counter
from collections.abc import Iterable

from streamer.backends.kafka.clients import connect
from streamer.backends.kafka.clients.base import Client, Offsets
from streamer.backends.kafka.lists import ListFinder
from streamer.backends.kafka.log import read_range
from streamer.backends.kafka.restore import restore
from streamer.backends.kafka.topics import Topics, verify
from streamer.errors import StateError
from streamer.formats.layout import Layout
from streamer.formats.messages import MessageDecoder
from streamer.settings import Settings

_SAMPLE_SECONDS = 2
_NAMED_KEYS = 10


class _Homes:
    """The partition of each key that has been seen."""

    def __init__(self) -> None:
        self._first: dict[str, int] = {}
        self._split: dict[str, set[int]] = {}

    def add(self, keys: Iterable[str], partition: int) -> None:
        for key in keys:
            if (first := self._first.setdefault(key, partition)) != partition:
                self._split.setdefault(key, {first}).add(partition)

    def require_one_each(self, topic: str) -> None:
        if self._split:
            named = [f"{key!r} in {sorted(self._split[key])}" for key in sorted(self._split)[:_NAMED_KEYS]]
            raise StateError(
                f"keys in more than one partition of {topic} get a posterior in each ({len(self._split)} "
                f"found: {', '.join(named)}): give all producers one partitioner, or set input.key under "
                "a new name"
            )


def check(settings: Settings) -> None:
    print(f"configuration: {settings.name}")
    with connect(settings) as client:
        print(f"connection: {settings.kafka.bootstrap_servers} (brokers: {client.broker_count()})")
        topics = Topics.find(client, settings)
        verify(client, topics)
        for topic in [*topics.inputs, *topics.own]:
            absent = "does not exist yet" if topic in topics.inputs else "will be created"
            print(f"topic {topic}: {f'partitions: {topics.count(topic)}' if topics.count(topic) else absent}")
        settings = ListFinder(client, settings, topics).find()
        print(f"terms: {', '.join(settings.spec.terms)}")
        homes = _Homes()
        unread = _check_state(client, settings, topics, homes)
        _check_input(client, settings, topics, homes, unread)
        homes.require_one_each(topics.input)
    print("ok")


def _check_state(client: Client, settings: Settings, topics: Topics, homes: _Homes) -> Offsets:
    """Restore each partition in turn, as a worker would, and return where workers would resume."""
    group, keys = client.committed(topics.places(*topics.found)), 0
    positions: Offsets = {}
    for partition in range(topics.count(topics.state)):
        (task,) = restore(client, settings, topics, [partition], group, lambda: None)
        homes.add(task.calibrator.slots, partition)
        positions |= task.positions
        keys += len(task.calibrator.slots)
    print(f"state: {keys} keys")
    return positions


def _check_input(
    client: Client, settings: Settings, topics: Topics, homes: _Homes, positions: Offsets
) -> None:
    """Decode the newest unread messages. The state speaks for those that were read."""
    places = topics.places(topics.input)
    ends, sample = client.ends(places), _SAMPLE_SECONDS * client.records_per_second // len(places)
    starts = {
        place: max(positions.get(place, start), ends[place] - sample)
        for place, start in client.starts(places).items()
    }
    decoder, usable = MessageDecoder(Layout.of_readings(settings)), 0
    rejects: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for batches in read_range(client, starts, ends):
        for batch in batches:
            decoded = decoder.decode(batch.values(), batch.keys(), batch.timestamps)
            usable += len(decoded.readings)
            rejects.update(reject.reason for reject in decoded.rejects)
            examples |= {reject.reason: reject.detail for reject in decoded.rejects}
            if not topics.routed:
                homes.add(set(decoded.readings.keys), batch.place.partition)
    print(f"newest unread input: {usable} usable readings, {rejects.total()} rejects")
    for reason, count in rejects.most_common():
        print(f"  {reason}: {count}, such as {examples[reason]!r}")
