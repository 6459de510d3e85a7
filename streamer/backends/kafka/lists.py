"""The length of a feature that is a list, which the configuration need not give.

The state decides if there is any, and else the first readings do. Until then no model is stored.
"""

import time
from collections.abc import Callable, Sequence

from streamer.backends.kafka.clients.base import Client, MessageBatch
from streamer.backends.kafka.log import read_range, read_to_end, records
from streamer.backends.kafka.topics import Topics
from streamer.engine.checkpoint import check_model, features_of, first_model
from streamer.engine.routing import unpack
from streamer.errors import StateError
from streamer.formats.layout import Layout
from streamer.formats.messages import MessageDecoder
from streamer.settings import Settings

_SAMPLE_MESSAGES = 1000
_SAMPLE_SECONDS = 2.0


class ListsFound(Exception):
    """Work must begin again under these settings."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings


class ListFinder:
    def __init__(
        self, client: Client, settings: Settings, topics: Topics, pulse: Callable[[], None] = lambda: None
    ) -> None:
        self.known = settings.lists is not None
        self._client, self._settings, self._topics, self._pulse = client, settings, topics, pulse
        self._decoder = MessageDecoder(Layout.of_readings(settings))

    def vet(self, batch: MessageBatch, values: list[bytes | None]) -> None:
        """Raise `ListsFound` before a batch is read under the wrong model."""
        if self.known or not values:
            return
        fresh = batch.place.topic == self._topics.input and self._decoder.list_lengths(values) is not None
        # Readings that were routed as lists come from a worker that has stored its model.
        routed = unpack(list(filter(None, values))) if batch.place.topic == self._topics.events else ()
        if fresh or any(each.arrival_ms is None for each in routed):
            settings = self.find(values if fresh else ())
            if settings.lists:
                raise ListsFound(settings)
            self.known = True

    def find(self, values: Sequence[bytes | None] = ()) -> Settings:
        """The settings with their lists. `values` are input messages already in hand."""
        if (model := self._stored_model()) is None:
            return self._settings.with_lists(self._decoder.list_lengths([*values, *self._newest_input()]))
        settings = self._settings.with_features(features_of(model))
        try:
            check_model(model, settings.spec.identity())
        except StateError as error:
            raise StateError(f"cannot use {self._topics.state}: {error}") from None
        return settings

    def _stored_model(self) -> bytes | None:
        for batches in read_to_end(self._client, self._topics.places(self._topics.state)):
            self._pulse()
            if model := first_model(map(records, batches)):
                return model
        return None

    def _newest_input(self) -> list[bytes | None]:
        """From every partition, so that one bad message at the head of one does not decide."""
        places = self._topics.places(self._topics.input)
        ends, share = self._client.ends(places), _SAMPLE_MESSAGES // len(places) + 1
        starts = {at: max(start, ends[at] - share) for at, start in self._client.starts(places).items()}
        values, deadline = [], time.monotonic() + _SAMPLE_SECONDS
        for batches in read_range(self._client, starts, ends):
            values += [value for batch in batches for value in batch.values()[:share]]
            # A producer's open transaction may hide the end for long.
            if not batches and time.monotonic() > deadline:
                break
        return values
