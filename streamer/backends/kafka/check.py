"""`streamer check`: would a worker start, and is every key in one partition? It changes nothing."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from streamer.backends.kafka.clients import connect
from streamer.backends.kafka.clients.base import Client, Offsets
from streamer.backends.kafka.log import read_range
from streamer.backends.kafka.restore import first_offsets, restore
from streamer.backends.kafka.schema import newest_messages, settled
from streamer.backends.kafka.source import decode
from streamer.backends.kafka.topics import Topics, verify
from streamer.errors import ConfigurationError, StateError
from streamer.formats.decoding import decoder_for
from streamer.formats.layout import Layout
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
        settings = settled(client, settings, topics) or settings
        for name, single in settings.by_target.items():
            print(f"terms{name and f' of {name}'}: {', '.join(single.spec.terms)}")
        homes = _Homes()
        unread, taught = _check_state(client, settings, topics, homes)
        _check_unread_input(client, settings, topics, homes, unread)
        homes.require_one_each(topics.input)
        _check_fields(client, settings, topics, taught, references=False)
        if topics.reference:
            _check_fields(client, settings, topics, taught, references=True)
    print("ok")


def _check_state(
    client: Client, settings: Settings, topics: Topics, homes: _Homes
) -> tuple[Offsets, set[str]]:
    """Restore each partition in turn, as a worker would.

    Returns where workers would resume, and the targets that have learned from a reference.
    """
    group, first = client.committed(topics.places(*topics.found)), first_offsets(client, settings)
    positions, taught, keys = dict(first), set(), 0
    for number in range(topics.count(topics.state)):
        partition, own, _ = restore(client, settings, topics, [number], group, first=first)[number]
        positions |= own
        keys += partition.key_count
        for name, calibrator in partition.calibrators.items():
            homes.add(calibrator.slots, number)
            if calibrator.posteriors.summary(np.fromiter(calibrator.slots.values(), np.int64)).n.any():
                taught.add(name)
    print(f"state: {keys} keys")
    return positions, taught


def _check_unread_input(
    client: Client, settings: Settings, topics: Topics, homes: _Homes, positions: Offsets
) -> None:
    """Decode the newest unread messages. The state speaks for those that were read."""
    places = topics.places(*topics.readings)
    ends, sample = client.ends(places), _SAMPLE_SECONDS * client.records_per_second // len(places)
    starts = {
        place: max(positions.get(place, start), ends[place] - sample)
        for place, start in client.starts(places).items()
    }
    decoder, usable = decoder_for(settings), 0
    rejects: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for batches in read_range(client, starts, ends):
        for batch in batches:
            decoded = decode(decoder, batch)
            usable += len(decoded.readings)
            rejects.update(reject.reason for reject in decoded.rejects)
            examples |= {reject.reason: reject.detail for reject in decoded.rejects}
            if not topics.routed:
                homes.add(set(decoded.readings.keys), batch.place.partition)
    print(f"newest unread input: {usable} usable readings, {rejects.total()} rejects")
    for reason, count in rejects.most_common():
        print(f"  {reason}: {count}, such as {examples[reason]!r}")


def _check_fields(
    client: Client, settings: Settings, topics: Topics, taught: set[str], *, references: bool
) -> None:
    """Refuse settings that no recent message fits. A misspelt time or target rejects nothing, so look."""
    names = [topics.reference] if references and topics.reference else topics.readings
    layout = Layout.of_references(settings) if references else Layout.of_readings(settings)
    decoder, where = decoder_for(settings, references), f"of the newest messages in {', '.join(names)}"
    decoded = [
        # Without the messages' own timestamps, a record that has no time shows.
        decoder.decode(batch.values(), batch.keys(), lambda batch=batch: [-1] * len(batch.messages))  # type: ignore[misc]
        for batch in newest_messages(
            client, topics.places(*names), _SAMPLE_SECONDS * client.records_per_second
        )
    ]
    usable = [each.readings for each in decoded if each.readings]
    if not usable:
        if rejects := [reject for each in decoded for reject in each.rejects]:
            raise ConfigurationError(f"none {where} can be used; the last: {rejects[-1].detail}")
        if not any(each.skipped for each in decoded):
            return
    if usable and all(np.isnan(each.time).all() for each in usable):
        lack = f"none {where} has {' and '.join(map(repr, layout.options.time))} ({layout.section}.time)"
        if layout.options.time[0] in layout.needed:
            raise ConfigurationError(f"{lack}: correct that setting")
        print(f"{lack}, so Kafka's timestamps serve as their times")
    for target in layout.targets if references or not topics.reference else ():
        if all(np.isnan(each.of_target(target.name)[1].y).all() for each in usable):
            setting = f"targets.{target.name}.target" if target.name else f"{layout.section}.target"
            lack = f"none {where} has a value for {target.truth!r} ({setting})"
            # References may be rare, so only a field that was named and has never been seen is a mistake.
            if (references or target.truth not in ("y", target.name)) and target.name not in taught:
                raise ConfigurationError(
                    f"{lack}, so nothing would be learned: correct that setting, or where"
                )
            print(f"{lack}, so they teach nothing")
