"""The record beside a partition's state that says which input made it.

It decides where a worker resumes. The group's offsets serve only for fencing and lag, since they can
expire or be reset.
"""

from typing import Self

import msgspec

from streamer.backends.kafka.clients.base import Offsets, TopicPartition
from streamer.backends.kafka.topics import Topics
from streamer.engine.checkpoint import PROGRESS, Record, seal, unseal
from streamer.errors import StateError
from streamer.settings import Settings


class Origin(msgspec.Struct, frozen=True):
    """The settings that give a partition's offsets and keys their meaning."""

    input_topic: str
    key: tuple[str, ...] | None
    reference_topic: str | None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(
            settings.kafka.input_topic,
            settings.input.key,
            settings.reference.topic if settings.reference else None,
        )

    def require(self, wanted: "Origin") -> None:
        """Raise unless state of this origin may carry on under the other."""
        names = {"input_topic": "kafka.input_topic", "key": "input.key", "reference_topic": "reference.topic"}
        for field, setting in names.items():
            if (old := getattr(self, field)) != (new := getattr(wanted, field)):
                raise StateError(
                    f"it was made with {setting} {_spell(old)}, which is now {_spell(new)}; put that back, "
                    'or move to a new name with "streamer state export" and "import"'
                )


class Progress(msgspec.Struct):
    origin: Origin
    positions: list[tuple[str, int, int]] = []
    """Topic, partition and next offset, of each partition that feeds this one."""
    topic_ids: dict[str, str] = {}
    keys: int = 0
    """How many keys the partition held."""

    @property
    def offsets(self) -> Offsets:
        return {TopicPartition(topic, partition): offset for topic, partition, offset in self.positions}

    def outlived(self, topics: Topics, place: TopicPartition) -> bool:
        """Whether this was written about an earlier topic of that name."""
        return self.topic_ids.get(place.topic) not in (None, topics.found[place.topic].id)

    def record(self) -> Record:
        return seal(PROGRESS, msgspec.json.encode(self))

    @classmethod
    def parse(cls, value: bytes) -> Self:
        try:
            return msgspec.json.decode(unseal(PROGRESS, value), type=cls)
        except msgspec.DecodeError as error:
            raise StateError(f"its progress record is not a Kafka worker's ({error})") from None


def _spell(value: object) -> str:
    return "unset" if value is None else msgspec.json.encode(value).decode()
