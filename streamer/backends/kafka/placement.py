"""Which partition of the input holds a key, for the tools that must put its state there."""

from collections.abc import Callable, Iterable
from itertools import chain

import confluent_kafka

from streamer.backends.kafka.clients.base import Client, Offsets, TopicPartition
from streamer.backends.kafka.log import read_range
from streamer.errors import ConfigurationError

PARTITIONERS: dict[str, Callable[[bytes, int], int]] = {
    "crc32": confluent_kafka.consistent,
    "murmur2": confluent_kafka.murmur2,
}
_FIRST_WINDOW = 100_000


def find_in_input(
    client: Client, places: list[TopicPartition], keys: Iterable[str], floors: Offsets
) -> dict[str, set[int]]:
    """The partitions in which these keys were last seen. Reads backwards, no further than `floors`."""
    wanted = {key.encode(): key for key in keys}
    found: dict[str, set[int]] = {}
    starts, ends, window = client.starts(places), client.ends(places), _FIRST_WINDOW
    starts = {place: min(max(start, floors.get(place, 0)), ends[place]) for place, start in starts.items()}
    while wanted and ends != starts:
        firsts = {place: max(starts[place], ends[place] - window) for place in places}
        for batch in chain.from_iterable(read_range(client, firsts, ends)):
            for key in wanted.keys() & batch.keys():
                found.setdefault(wanted[key], set()).add(batch.place.partition)
        wanted = {name: key for name, key in wanted.items() if key not in found}
        ends, window = firsts, window * 4
    return found


def name_the_partitioner(cause: str) -> ConfigurationError:
    return ConfigurationError(
        f"{cause}: say how your producers choose partitions, with --partitioner crc32 (librdkafka, "
        'confluent-kafka, "streamer send") or --partitioner murmur2 (Java, kafka-python)'
    )
