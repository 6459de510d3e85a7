"""The records beside a partition's state that say which input made it.

They decide where a worker resumes. The group's offsets serve only for fencing and lag, since they can
expire or be reset. The whole record, `PROGRESS`, is written when a worker takes the partition up. Every
later transaction writes only `ADVANCE`, a few bytes with the offsets and the key count alone.
"""

from collections.abc import Mapping
from typing import Self

import msgspec

from streamer.backends.kafka.clients.base import Offsets, TopicPartition
from streamer.backends.kafka.topics import Topics, state_lost
from streamer.engine.checkpoint import PROGRESS, Record, corrupt, decode, seal, unseal
from streamer.errors import StateError
from streamer.settings import Settings

ADVANCE = b"advance"
NAMES = (PROGRESS, ADVANCE)


class Origin(msgspec.Struct, frozen=True):
    """The settings that give a partition's offsets and keys their meaning."""

    input_topic: str | tuple[str, ...]
    key: tuple[str, ...] | None
    reference_topic: str | None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        topics = settings.kafka.input_topics
        return cls(
            topics[0] if len(topics) == 1 else tuple(sorted(topics)),
            settings.input.key,
            settings.reference.topic if settings.reference else None,
        )

    def require(self, wanted: "Origin") -> None:
        """Raise unless state of this origin may carry on under the other."""
        names = {"input_topic": "kafka.input_topic", "key": "input.key", "reference_topic": "reference.topic"}
        # A routed key's partition does not depend on where it came from, so more topics can feed it.
        if (
            self.key or self.reference_topic or len(self._topics()) > 1
        ) and self._topics() < wanted._topics():
            del names["input_topic"]
        for field, setting in names.items():
            if (old := getattr(self, field)) != (new := getattr(wanted, field)):
                raise StateError(
                    f"it was made with {setting} {_spell(old)}, which is now {_spell(new)}; put that back, "
                    'or move to a new name with "streamer state export" and "import"'
                )

    def _topics(self) -> set[str]:
        return {self.input_topic} if isinstance(self.input_topic, str) else set(self.input_topic)


class Progress(msgspec.Struct):
    origin: Origin
    positions: list[tuple[str, int, int]] = []
    """Topic, partition and next offset, of each partition that feeds this one."""
    topic_ids: dict[str, str] = {}
    keys: int = 0
    """How many keys the partition held."""

    @classmethod
    def at(cls, settings: Settings, topics: Topics, offsets: Offsets, keys: int) -> Self:
        """The progress of a partition that has been read up to these offsets."""
        names = [topics.state, *(place.topic for place in offsets)]
        positions = [(place.topic, place.partition, offset) for place, offset in offsets.items()]
        return cls(Origin.of(settings), positions, {name: topics.found[name].id for name in names}, keys)

    @classmethod
    def stored(cls, records: Mapping[bytes, bytes | None]) -> Self | None:
        """From the latest values of `NAMES` in a partition; None if it has neither."""
        whole, advance = records.get(PROGRESS), records.get(ADVANCE)
        if whole is None:
            if advance is not None:
                raise state_lost("its progress record is gone")
            return None
        progress = cls.parse(whole)
        if advance is not None:
            progress.keys, offsets = decode(ADVANCE, advance, tuple[int, list[int]], msgspec.msgpack.decode)
            if len(offsets) != len(progress.positions):
                raise corrupt(ADVANCE, "it belongs to another progress record")
            pairs = zip(progress.positions, offsets, strict=True)
            progress.positions = [(topic, number, offset) for (topic, number, _), offset in pairs]
        return progress

    @classmethod
    def parse(cls, value: bytes) -> Self:
        try:
            return msgspec.json.decode(unseal(PROGRESS, value), type=cls)
        except msgspec.DecodeError as error:
            raise StateError(f"its progress record is not a Kafka worker's ({error})") from None

    @property
    def offsets(self) -> Offsets:
        return {TopicPartition(topic, partition): offset for topic, partition, offset in self.positions}

    def outlived(self, topics: Topics, place: TopicPartition) -> bool:
        """Whether this was written about an earlier topic of that name."""
        return self.topic_ids.get(place.topic) not in (None, topics.found[place.topic].id)

    def record(self) -> Record:
        """The whole record alone, as a backup keeps it."""
        return seal(PROGRESS, msgspec.json.encode(self))

    def records(self) -> list[Record]:
        """What puts this in place of a partition's progress."""
        return [self.record(), self.advance_record(self.offsets, self.keys)]

    def advance_record(self, offsets: Offsets, keys: int) -> Record:
        return seal(ADVANCE, msgspec.msgpack.encode((keys, [offsets[place] for place in self.offsets])))


def _spell(value: object) -> str:
    return "unset" if value is None else msgspec.json.encode(value).decode()
