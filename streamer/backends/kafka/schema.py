"""Settling the lengths of list features on Kafka: by the stored model, or else by the newest input.

A new name on an empty topic has neither. Its worker runs all the same, storing no model, so that it can
reject unusable messages and keep references. It starts again once something shows the lengths.
"""

import time
from collections.abc import Iterator

from streamer.backends.kafka.clients.base import Client, MessageBatch, TopicPartition
from streamer.backends.kafka.log import read_range, read_to_end, records
from streamer.backends.kafka.topics import Topics
from streamer.engine.checkpoint import stored_features
from streamer.formats.decoding import settle_schema
from streamer.runtime.ports import Heartbeat
from streamer.settings import Settings

_SAMPLE_MESSAGES = 1000
_SAMPLE_SECONDS = 2.0


class SchemaShown(Exception):
    """Work must begin again under these settings."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings


def settled(
    client: Client,
    settings: Settings,
    topics: Topics,
    heartbeat: Heartbeat = lambda: None,
    in_hand: list[bytes | None] | None = None,
) -> Settings | None:
    """The settings with their lengths; None if nothing shows those yet. `in_hand` is more input."""
    if settings.lists is not None:
        return settings
    stored: dict[str, list[str]] = {}
    for batches in read_to_end(client, topics.places(topics.state)):
        heartbeat()
        stored |= stored_features(map(records, batches))
        if settings.by_target.keys() <= stored.keys():
            break

    def sample() -> list[bytes | None]:
        batches = newest_messages(client, topics.places(*topics.readings), _SAMPLE_MESSAGES)
        return [*(in_hand or ()), *(value for batch in batches for value in batch.values())]

    return settle_schema(settings, stored, sample)


def raise_if_shown(
    client: Client,
    settings: Settings,
    topics: Topics,
    heartbeat: Heartbeat,
    in_hand: list[bytes | None] | None = None,
) -> None:
    if settings.lists is None and (shown := settled(client, settings, topics, heartbeat, in_hand)):
        raise SchemaShown(shown)


def raise_if_shown_by(
    batch: MessageBatch, client: Client, settings: Settings, topics: Topics, heartbeat: Heartbeat
) -> None:
    """Raise before a batch is read under the wrong schema."""
    if settings.lists is not None or batch.place.topic == topics.reference:
        return
    if batch.place.topic not in topics.readings:
        # Another worker may have routed this, or a tool sent it, under a model that is stored by now.
        raise_if_shown(client, settings, topics, heartbeat)
    elif settle_schema(settings, {}, batch.values):
        raise_if_shown(client, settings, topics, heartbeat, batch.values())


def newest_messages(client: Client, places: list[TopicPartition], count: int) -> Iterator[MessageBatch]:
    """About this many, from every partition, so that a stray message at the head of one does not decide."""
    ends, share = client.ends(places), count // max(len(places), 1) + 1
    starts = {place: max(start, ends[place] - share) for place, start in client.starts(places).items()}
    deadline = time.monotonic() + _SAMPLE_SECONDS
    for batches in read_range(client, starts, ends):
        yield from batches
        # A producer's open transaction may hide the end for long.
        if not batches and time.monotonic() > deadline:
            return
