"""The client interface on confluent-kafka."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby, repeat
from typing import Any

import confluent_kafka as confluent
from confluent_kafka import KafkaError, KafkaException, Message
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewPartitions, NewTopic

from streamer.backends.kafka.clients import calls
from streamer.backends.kafka.clients.base import (
    MAX_RECORD_BYTES,
    Assignment,
    Client,
    Getters,
    GroupListener,
    Member,
    Offsets,
    Reader,
    Topic,
    TopicPartition,
    Writer,
)
from streamer.backends.kafka.clients.calls import CONNECT_DEADLINE, DEADLINE
from streamer.errors import StreamerError
from streamer.formats.columns import Headers
from streamer.runtime.ports import Fault
from streamer.settings.kafka import KafkaSettings

Config = dict[str, Any]

_READ_MESSAGES = 10_000
_COMMON: Config = {
    "client.id": "streamer",
    "log_level": 0,
    # A transaction that follows another at once is told to retry, so this wait is part of each commit.
    "retry.backoff.ms": 2,
    "retry.backoff.max.ms": 200,
    "reconnect.backoff.max.ms": 1000,
    "socket.nagle.disable": True,
    "allow.auto.create.topics": False,
}
_CONSUMER: Config = {"enable.auto.commit": False, "enable.auto.offset.store": False}
_READER: Config = {
    "isolation.level": "read_committed",
    "auto.offset.reset": "error",
    "enable.partition.eof": True,
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,
    "fetch.error.backoff.ms": 50,
    "queued.max.messages.kbytes": 32 << 10,
}
_WRITER: Config = {
    "enable.idempotence": True,
    "delivery.report.only.error": True,
    "compression.type": "lz4",
    # Short, so that a small transaction's messages travel while its offsets do.
    "linger.ms": 2,
    "message.max.bytes": MAX_RECORD_BYTES,
    # Callers bound the queue, by committing or flushing.
    "queue.buffering.max.messages": 0,
    "queue.buffering.max.kbytes": 2**31 - 1,
    # Starting again from the bootstrap servers leaves a transaction's coordinator unknown.
    "metadata.recovery.strategy": "none",
}
_COMMON_NAMES = {"MSG_SIZE_TOO_LARGE": "MESSAGE_SIZE_TOO_LARGE", "TOPIC_EXCEPTION": "INVALID_TOPIC"}


def _failure(error: KafkaError) -> StreamerError:
    if error.code() == KafkaError._INVALID_ARG:
        return calls.bad_properties(error.str())
    # A consumer's fatal error comes under one code, and only its text tells which it is.
    name = "FENCED_INSTANCE_ID" if "fenced by other consumer" in error.str() else error.name()
    return calls.failure(_COMMON_NAMES.get(name, name), error.str())


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise _failure(error.args[0]) from None


_call = calls.Calls(_translated)


def _partitions(offsets: Offsets) -> list[confluent.TopicPartition]:
    return [confluent.TopicPartition(*place, offset) for place, offset in offsets.items()]


def _offsets(partitions: Iterable[confluent.TopicPartition]) -> Offsets:
    return {
        TopicPartition(each.topic, each.partition): each.offset for each in partitions if each.offset >= 0
    }


def _timestamp(message: Message) -> int:
    return message.timestamp()[1]


class ConfluentReader(Reader):
    def __init__(self, config: Config, starts: Offsets) -> None:
        getters = Getters(Message.key, Message.value, Message.offset, _timestamp, Message.headers)  # type: ignore[arg-type]
        super().__init__(starts, getters)
        self._consumer = confluent.Consumer(config)
        self._assigned = _partitions(starts)
        _call.once(lambda: self._consumer.assign(self._assigned))

    def _fetch(self, seconds: float) -> tuple[dict[TopicPartition, list[Any]], Offsets]:
        with _translated():
            # `consume` waits until it has its full count, so only the first message is waited for.
            messages = self._consumer.consume(1, seconds)
            messages += self._consumer.consume(_READ_MESSAGES, 0)
            positions = _offsets(self._consumer.position(self._assigned))
        if any(map(Message.error, messages)):
            messages = [message for message in messages if self._is_record(message, positions)]
        runs: dict[TopicPartition, list[Any]] = {}
        for topic, of_topic in groupby(messages, Message.topic):
            for partition, run in groupby(of_topic, Message.partition):
                runs.setdefault(TopicPartition(topic, partition), []).extend(run)  # type: ignore[arg-type]
        return runs, positions

    @staticmethod
    def _is_record(message: Any, positions: Offsets) -> bool:
        if (error := message.error()) is None:
            return True
        if error.code() != KafkaError._PARTITION_EOF:
            raise _failure(error)
        # The client's position does not pass a gap that compaction left at the end of a log.
        place = TopicPartition(message.topic(), message.partition())
        positions[place] = max(positions.get(place, 0), message.offset())
        return False

    def close(self) -> None:
        _call.closing(self._consumer.close)


class ConfluentWriter(Writer):
    def __init__(self, config: Config, timeout: float) -> None:
        undelivered: deque[KafkaError] = deque(maxlen=1)
        self._undelivered = undelivered
        self._deadline = max(timeout, DEADLINE)
        transactional = "transactional.id" in config
        # In a transaction, a message that is not delivered fails the commit.
        reports = {} if transactional else {"on_delivery": lambda error, _: undelivered.append(error)}
        self._producer = confluent.Producer(config | reports)
        self._known: set[str] = set()
        if transactional:
            # Begun before it has met a broker, the search for a coordinator waits half a second.
            _call.once(lambda: self._producer.cluster_id(DEADLINE))
            _call.once(lambda: self._producer.init_transactions(DEADLINE))

    def write(
        self,
        place: TopicPartition,
        keys: Iterable[bytes | str | None],
        values: Iterable[bytes | None],
        headers: Iterable[Headers | None] | None = None,
        timestamps: Iterable[int] | None = None,
    ) -> None:
        if place.topic not in self._known:
            # Left to itself, the client may wait a second before it looks a new topic up.
            _call.once(lambda: self._producer.list_topics(place.topic, DEADLINE))
            self._known.add(place.topic)
        produce, (topic, partition) = self._producer.produce, place
        with _translated():
            if headers is None and timestamps is None:
                deque(map(produce, repeat(topic), values, keys, repeat(partition)), 0)
            else:
                extras = zip(headers or repeat(None), timestamps or repeat(0), strict=False)
                for key, value, (own, stamp) in zip(keys, values, extras, strict=False):
                    produce(topic, value, key, partition, timestamp=max(stamp, 0), headers=own)  # type: ignore[arg-type]
            self._producer.poll(0)  # Frees the messages that have been delivered.

    def flush(self) -> None:
        # With no reports of success to wake it, one long flush would look at its queue only every 10 ms.
        deadline = time.monotonic() + self._deadline
        with _translated():
            while (waiting := self._producer.flush(0.001)) and time.monotonic() < deadline:
                pass
        if self._undelivered:
            raise _failure(self._undelivered[0])
        if waiting:
            raise Fault(f"Kafka did not take {waiting} messages within {self._deadline:.0f} s")

    def advance(self, offsets: Offsets, generation: object) -> None:
        partitions = _partitions(offsets)
        _call.once(lambda: self._producer.send_offsets_to_transaction(partitions, generation, DEADLINE))

    def _begin(self) -> None:
        with _translated():
            self._producer.begin_transaction()

    def _commit(self) -> None:
        _call.once(lambda: self._producer.commit_transaction(self._deadline), self._deadline)

    def close(self) -> None:
        # The producer is destroyed with its last reference, which an abandoned call may still hold.
        _call.closing(lambda: self._producer.purge(blocking=False))


class ConfluentMember(Member):
    def __init__(self, config: Config, topic: str, listener: GroupListener) -> None:
        self._listener = listener
        self._consumer = confluent.Consumer(config)
        self._consumer.subscribe(
            [topic],
            on_assign=self._assigned,
            on_revoke=lambda *_: listener.rebalancing(),
            on_lost=lambda *_: listener.lost(),
        )

    def _assigned(self, consumer: confluent.Consumer, partitions: list[confluent.TopicPartition]) -> None:
        generation = consumer.consumer_group_metadata()
        consumer.assign([])
        numbers = frozenset(each.partition for each in partitions)
        self._listener.assigned(Assignment(numbers, consumer.memberid(), generation))

    def poll(self) -> None:
        with _translated():
            message = self._consumer.poll(0.2)
        if message is not None and (error := message.error()):
            raise _failure(error)

    def close(self) -> None:
        def leave() -> None:
            # Closing alone would keep a static member's place.
            with suppress(KafkaException):
                self._consumer.unsubscribe()
                self._consumer.poll(0.1)
            self._consumer.close()

        _call.closing(leave)


class ConfluentClient(Client):
    records_per_second = 400_000

    def __init__(self, settings: KafkaSettings, group: str) -> None:
        self._settings = settings
        self._group = group
        self._group_consumers: dict[str, confluent.Consumer] = {}
        errors: deque[KafkaError] = deque(maxlen=8)
        self._errors = errors
        with _translated():
            self._admin = AdminClient(self._config({"error_cb": errors.append}))
        try:
            _call.once(self._brokers, CONNECT_DEADLINE, self._raise_refusal)
        except Fault as fault:
            causes = [error.str() for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN]
            raise calls.unreachable(settings, causes[-1] if causes else str(fault)) from None

    def _config(self, own: Config) -> Config:
        servers = {"bootstrap.servers": self._settings.bootstrap_servers}
        return _COMMON | own | self._settings.properties | servers

    def _raise_refusal(self) -> None:
        """The client retries a refused password or certificate for ever, and only reports it aside."""
        self._admin.poll(0)
        for error in self._errors:
            if error.code() == KafkaError._AUTHENTICATION and "transport failure" not in error.str():
                raise calls.login_refused(error.str())
            if "certificate" in error.str():
                raise calls.certificate_refused(error.str())

    def _brokers(self) -> int:
        return len(self._admin.describe_cluster(request_timeout=DEADLINE).result().nodes)

    def broker_count(self) -> int:
        return _call.retried(self._brokers)

    def topics(self, names: Sequence[str]) -> dict[str, Topic]:
        def describe() -> dict[str, Topic]:
            self._admin.poll(0)
            found = {}
            for name, answer in self._admin.describe_topics(confluent.TopicCollection(list(names))).items():
                with _unless(KafkaError.UNKNOWN_TOPIC_OR_PART):
                    topic = answer.result()
                    halves = (
                        topic.topic_id.get_most_significant_bits(),
                        topic.topic_id.get_least_significant_bits(),
                    )
                    found[name] = Topic(
                        len(topic.partitions), "".join(f"{half % 2**64:016x}" for half in halves)
                    )
            return found

        return _call.retried(describe)

    def topic_config(self, name: str) -> dict[str, str]:
        resource = ConfigResource(ResourceType.TOPIC, name)
        entries = _call.retried(lambda: self._admin.describe_configs([resource])[resource].result())
        return {key: entry.value for key, entry in entries.items()}

    def create_topic(
        self, name: str, partitions: int, replicas: int, config: Mapping[str, str], *, dry_run: bool = False
    ) -> None:
        def create() -> None:
            with _unless(KafkaError.TOPIC_ALREADY_EXISTS):
                topic = NewTopic(name, partitions, replicas, config=dict(config))
                self._admin.create_topics([topic], validate_only=dry_run)[name].result()

        _call.retried(create)

    def grow_topic(self, name: str, partitions: int) -> None:
        _call.once(lambda: self._admin.create_partitions([NewPartitions(name, partitions)])[name].result())

    def starts(self, places: Sequence[TopicPartition]) -> Offsets:
        return self._list_offsets(places, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def ends(self, places: Sequence[TopicPartition]) -> Offsets:
        return self._list_offsets(places, OffsetSpec.latest())  # type: ignore[no-untyped-call]

    def offsets_at(self, places: Sequence[TopicPartition], time_ms: int) -> Offsets:
        found = self._list_offsets(places, OffsetSpec.for_timestamp(time_ms))
        return {place: offset for place, offset in found.items() if offset >= 0}

    def _list_offsets(self, places: Sequence[TopicPartition], spec: OffsetSpec) -> Offsets:
        def ask() -> Offsets:
            answers = self._admin.list_offsets(
                {confluent.TopicPartition(*place): spec for place in places},
                isolation_level=confluent.IsolationLevel.READ_UNCOMMITTED,
                request_timeout=DEADLINE,
            )
            return {
                TopicPartition(at.topic, at.partition): answer.result().offset
                for at, answer in answers.items()
            }

        return _call.retried(ask) if places else {}

    def committed(self, places: Sequence[TopicPartition]) -> Offsets:
        return _call.retried(lambda: self._group_offsets(places, "read_uncommitted"))

    def settled(self, places: Sequence[TopicPartition]) -> Offsets | None:
        def ask() -> Offsets | None:
            with _unless(KafkaError._TIMED_OUT, KafkaError.UNSTABLE_OFFSET_COMMIT):
                return self._group_offsets(places, "read_committed")
            return None

        return _call.retried(ask)

    def _group_offsets(self, places: Sequence[TopicPartition], isolation: str) -> Offsets:
        """Through a consumer: while a group has no coordinator, the admin client hangs or crashes on it."""
        if not places:
            return {}
        if isolation not in self._group_consumers:
            config = _CONSUMER | {"group.id": self._group, "isolation.level": isolation}
            self._group_consumers[isolation] = confluent.Consumer(self._config(config))
        partitions = self._group_consumers[isolation].committed(
            [confluent.TopicPartition(*at) for at in places], 1
        )
        for partition in partitions:
            if partition.error:
                raise KafkaException(partition.error)
        return _offsets(partitions)

    def members(self) -> list[str]:
        def describe() -> list[str]:
            with _unless(KafkaError.GROUP_ID_NOT_FOUND):
                group = self._admin.describe_consumer_groups([self._group])[self._group].result()
                return [member.client_id for member in group.members]
            return []

        self.committed(
            [TopicPartition(f"{self._group}.state", 0)]
        )  # Only to wait for the group's coordinator.
        return _call.retried(describe)

    def reader(self, starts: Offsets) -> Reader:
        with _translated():
            return ConfluentReader(self._config(_CONSUMER | _READER | {"group.id": self._group}), starts)

    def writer(self, transactional_id: str | None = None, timeout: float = 60) -> Writer:
        transactions = {"transactional.id": transactional_id, "transaction.timeout.ms": int(timeout * 1000)}
        with _translated():
            return ConfluentWriter(
                self._config(_WRITER | (transactions if transactional_id else {})), timeout
            )

    def member(self, topic: str, client_id: str, listener: GroupListener) -> Member:
        config = _CONSUMER | {
            "group.id": self._group,
            "group.protocol": "classic",
            "partition.assignment.strategy": "range",
            "session.timeout.ms": int(self._settings.session_timeout * 1000),
            "heartbeat.interval.ms": int(self._settings.heartbeat_interval * 1000),
            "max.poll.interval.ms": int(self._settings.rebalance_timeout * 1000),
        }
        if self._settings.worker_id:
            config["group.instance.id"] = self._settings.worker_id
        with _translated():
            return ConfluentMember(self._config(config) | {"client.id": client_id}, topic, listener)

    def close(self) -> None:
        # The admin client is destroyed with its last reference.
        for consumer in self._group_consumers.values():
            _call.closing(consumer.close)


@contextmanager
def _unless(*codes: int) -> Iterator[None]:
    """Go on after these errors."""
    try:
        yield
    except KafkaException as error:
        if error.args[0].code() not in codes:
            raise
