"""All that Streamer asks of a Kafka client. Each call returns, or raises, within a deadline."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from streamer.errors import StreamerError
from streamer.formats.columns import Headers
from streamer.runtime.ports import Fault

MAX_RECORD_BYTES = 16 << 20
_MESSAGE_BYTES = 20
_RESEND_SECONDS = 0.5
"""Less than the shortest time after which a client gives up on a request and sends it again."""


class Displaced(Fault):
    """The group knows this worker's `kafka.worker_id` under a newer member: a twin, or itself rejoined."""


class TopicRefused(StreamerError):
    """The cluster does not allow a topic with these settings."""


class TopicPartition(NamedTuple):
    """A partition of a topic."""

    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}]"


Offsets = dict[TopicPartition, int]


class Topic(NamedTuple):
    partitions: int
    id: str
    """Tells a topic from an earlier one of the same name."""


class Getters(NamedTuple):
    """How to take each field from one client's messages, which are never copied into ours."""

    key: Callable[[Any], bytes | None]
    value: Callable[[Any], bytes | None]
    offset: Callable[[Any], int]
    timestamp: Callable[[Any], int]
    headers: Callable[[Any], Headers | None]


@dataclass(slots=True)
class MessageBatch:
    """Consecutive messages of one partition; none where the log held only markers or aborted records."""

    place: TopicPartition
    messages: list[Any]
    next_offset: int
    get: Getters
    _keys: list[bytes | None] | None = field(default=None, init=False)
    _values: list[bytes | None] | None = field(default=None, init=False)
    _size: int | None = field(default=None, init=False)

    def keys(self) -> list[bytes | None]:
        if self._keys is None:
            self._keys = list(map(self.get.key, self.messages))
        return self._keys

    def values(self) -> list[bytes | None]:
        if self._values is None:
            self._values = list(map(self.get.value, self.messages))
        return self._values

    def size(self) -> int:
        """Its bytes, counting a little for each message, so that a message with no value has a size."""
        if self._size is None:
            self._size = sum(map(len, filter(None, self.values()))) + _MESSAGE_BYTES * len(self.messages)
        return self._size

    def headers(self) -> list[Headers | None]:
        return list(map(self.get.headers, self.messages))

    def timestamps(self) -> list[int]:
        return list(map(self.get.timestamp, self.messages))

    def offset(self, index: int) -> int:
        return self.get.offset(self.messages[index])

    @classmethod
    def joined(cls, parts: Sequence["MessageBatch"]) -> "MessageBatch":
        """Consecutive batches of one partition, as one."""
        whole = cls(parts[0].place, [], parts[-1].next_offset, parts[0].get)
        whole._values, whole._size = [], sum(part.size() for part in parts)
        for part in parts:
            whole.messages += part.messages
            whole._values += part.values()
        return whole

    def split(self, count: int) -> tuple["MessageBatch", "MessageBatch"]:
        """The first `count` messages, and the rest, of which there must be some."""
        head = MessageBatch(self.place, self.messages[:count], self.offset(count), self.get)
        return head, MessageBatch(self.place, self.messages[count:], self.next_offset, self.get)


class Closing(ABC):
    @abstractmethod
    def close(self) -> None:
        """Never raises, and does not wait long for a broker."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Reader(Closing):
    """Reads committed messages onward from given offsets, outside any group.

    It never seeks, so nothing fetched for an earlier position can be taken for a later one.
    """

    def __init__(self, starts: Offsets, getters: Getters) -> None:
        self._reached = dict(starts)
        self._getters = getters

    def read(self, seconds: float) -> list[MessageBatch]:
        """What has come, waiting this long if nothing has. An offset outside its log is a `Fault`."""
        messages, positions = self._fetch(seconds)
        for place, run in messages.items():
            positions[place] = max(positions.get(place, 0), self._getters.offset(run[-1]) + 1)
        moved = {place: offset for place, offset in positions.items() if offset > self._reached[place]}
        self._reached |= moved
        return [
            MessageBatch(place, messages.get(place, []), end, self._getters) for place, end in moved.items()
        ]

    @abstractmethod
    def _fetch(self, seconds: float) -> tuple[dict[TopicPartition, list[Any]], Offsets]:
        """New messages, and the client's positions, which also pass what is never delivered."""


class Writer(Closing):
    """A producer. After any failure it is good only for closing: see `transaction`."""

    spent = False
    """Its last commit was so slow that the client may have sent it twice.

    Neither client numbers its transactions (KIP-890), so a copy that arrived late would commit half of
    the next one. Only a new writer under the same id makes the brokers refuse that copy.
    """

    @abstractmethod
    def write(
        self,
        place: TopicPartition,
        keys: Iterable[bytes | str | None],
        values: Iterable[bytes | None],
        headers: Iterable[Headers | None] | None = None,
        timestamps: Iterable[int] | None = None,
    ) -> None:
        """Queue messages. A key that is text goes as UTF-8. A timestamp that is not positive means now."""

    @abstractmethod
    def flush(self) -> None:
        """Wait until the brokers hold all that was written."""

    @abstractmethod
    def advance(self, offsets: Offsets, generation: object) -> None:
        """Add the group's offsets to the transaction; a `Fault` if the group has left that generation."""

    @contextmanager
    def transaction(self) -> Iterator[Self]:
        """Commit at the end of the block.

        There is no abort, since kafka-python would carry refused offsets into its next transaction.
        Opening a new writer under the same id settles whatever this one left, and fences it.
        """
        self._begin()
        yield self
        self.flush()
        began = time.monotonic()
        self._commit()
        self.spent = time.monotonic() - began > _RESEND_SECONDS

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def _commit(self) -> None: ...


class Assignment(NamedTuple):
    partitions: frozenset[int]
    member_id: str
    generation: object
    """The client's group metadata as it was when these partitions were granted, and never fresher:
    fresh metadata would let a worker commit what it made under an assignment that it has since lost."""
    tenures: Mapping[int, object] = {}
    """For each partition, a token that stays the same for as long as each new assignment includes it."""

    def after(self, last: "Assignment | None") -> "Assignment":
        """This assignment with its tenures, given the one just before it."""
        held = last.tenures if last and last.member_id == self.member_id else {}
        return self._replace(tenures={number: held.get(number) or object() for number in self.partitions})

    def held_since(self, earlier: "Assignment") -> set[int]:
        return {number for number, _ in self.tenures.items() & earlier.tenures.items()}


class GroupListener(Protocol):
    """Called on a thread of the client's."""

    def assigned(self, assignment: Assignment) -> None: ...

    def rebalancing(self) -> None: ...

    def lost(self) -> None: ...


class Member(Closing):
    """A place in the consumer group. It fetches nothing, and closing it leaves the group."""

    @abstractmethod
    def poll(self) -> None:
        """Take part in the group for a moment."""


class Client(Closing):
    """A connection to the cluster, made at construction."""

    records_per_second: ClassVar[int]
    """A cautious figure for how fast it reads, which sizes samples."""

    @abstractmethod
    def topics(self, names: Sequence[str]) -> dict[str, Topic]:
        """Those that exist."""

    @abstractmethod
    def topic_config(self, name: str) -> dict[str, str]: ...

    @abstractmethod
    def broker_count(self) -> int: ...

    @abstractmethod
    def create_topic(
        self, name: str, partitions: int, replicas: int, config: Mapping[str, str], *, dry_run: bool = False
    ) -> None:
        """Unless it exists. -1 asks for the broker's default number. It may raise `TopicRefused`."""

    @abstractmethod
    def grow_topic(self, name: str, partitions: int) -> None:
        """To this many partitions in all."""

    @abstractmethod
    def starts(self, places: Sequence[TopicPartition]) -> Offsets: ...

    @abstractmethod
    def ends(self, places: Sequence[TopicPartition]) -> Offsets:
        """The true ends, past any open transaction."""

    @abstractmethod
    def offsets_at(self, places: Sequence[TopicPartition], time_ms: int) -> Offsets:
        """The first message that is stamped at or after this time, in each partition that has one."""

    @abstractmethod
    def committed(self, places: Sequence[TopicPartition]) -> Offsets:
        """The group's offsets, where it has any."""

    @abstractmethod
    def settled(self, places: Sequence[TopicPartition]) -> Offsets | None:
        """As `committed`, but None while an open transaction holds an offset for one of these."""

    @abstractmethod
    def members(self) -> list[str]:
        """The client id of each member of the group; none when the group is stopped."""

    @abstractmethod
    def reader(self, starts: Offsets) -> Reader: ...

    @abstractmethod
    def writer(self, transactional_id: str | None = None, timeout: float = 60) -> Writer:
        """With an id it writes in transactions, which the broker aborts after `timeout` seconds."""

    @abstractmethod
    def member(self, topic: str, client_id: str, listener: GroupListener) -> Member:
        """Join the group, to share out this topic's partitions. The member outlives this client."""
