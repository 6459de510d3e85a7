"""The client interface on kafka-python."""

import logging
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import repeat
from operator import attrgetter
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaAdminClient, KafkaConsumer, KafkaProducer, errors, structs
from kafka.admin import ConfigResource, ConfigResourceType, MemberToRemove, OffsetSpec
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.net import KafkaNetClient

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
from streamer.backends.kafka.clients.kafka_python_options import options_for
from streamer.formats.columns import Headers
from streamer.runtime.ports import Fault
from streamer.settings.kafka import KafkaSettings

Options = dict[str, Any]


def _network(**options: Any) -> Any:
    """The client drops its own `allow_auto_create_topics`, and so would remake a deleted topic."""
    network = KafkaNetClient(**options)
    network.cluster.config["allow_auto_create_topics"] = False
    return network


_READ_MESSAGES = 2000
_COMMON: Options = {
    "client_id": "streamer",
    "kafka_client": _network,
    "reconnect_backoff_max_ms": 1000,
    "bootstrap_timeout_ms": int(CONNECT_DEADLINE * 1000),
}
_CONSUMER: Options = {
    "metrics_enabled": False,
    "enable_auto_commit": False,
    "isolation_level": "read_committed",
}
_READER: Options = {
    "auto_offset_reset": "none",
    "fetch_max_wait_ms": 250,
    # A busy partition's next fetch can queue behind a wait on quiet ones, so fetches are few and large.
    "max_partition_fetch_bytes": 4 << 20,
    "fetch_max_bytes": 16 << 20,
}
_WRITER: Options = {
    "metrics_enabled": False,
    "enable_idempotence": True,
    "compression_type": "lz4",
    "batch_size": 256 << 10,
    "linger_ms": 20,
    # A transaction that follows another at once is told to retry, so this wait is part of each commit.
    "retry_backoff_ms": 5,
    "max_request_size": MAX_RECORD_BYTES,
}


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except errors.KafkaConfigurationError as error:
        raise calls.bad_properties(str(error)) from None
    except errors.KafkaError as error:
        raise calls.failure(getattr(error, "message", ""), str(error)) from None


_call = calls.Calls(_translated)


class _ConnectionErrors(logging.Handler):
    """The client retries a refused password or certificate, and tells the cause only to its log."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.seen: deque[BaseException] = deque(maxlen=8)

    def emit(self, record: logging.LogRecord) -> None:
        self.seen.extend(each for each in record.args or () if isinstance(each, BaseException))

    def raise_refusal(self) -> None:
        for error in list(self.seen):
            if isinstance(error, errors.SaslAuthenticationFailedError | errors.UnsupportedSaslMechanismError):
                raise calls.login_refused(str(error))
            if "certificate" in str(error).lower():
                raise calls.certificate_refused(str(error))

    @contextmanager
    def listening(self) -> Iterator[None]:
        _client_log.addHandler(self)
        try:
            yield
        finally:
            _client_log.removeHandler(self)


# The client's own log repeats each retry as an error, and at its lower levels prints passwords.
_client_log = logging.getLogger("kafka")
_client_log.setLevel(logging.WARNING)
_client_log.propagate = False


class PythonReader(Reader):
    def __init__(self, options: Options, starts: Offsets) -> None:
        super().__init__(starts, Getters(*map(attrgetter, Getters._fields)))
        self._assigned = {structs.TopicPartition(*place): place for place in starts}
        self._consumer = _call.once(lambda: KafkaConsumer(**options))
        self._consumer.assign(list(self._assigned))
        for partition, place in self._assigned.items():
            self._consumer.seek(partition, starts[place])

    def _fetch(self, seconds: float) -> tuple[dict[TopicPartition, list[Any]], Offsets]:
        def poll() -> tuple[dict[structs.TopicPartition, list[Any]], Offsets]:
            fetched = self._consumer.poll(int(seconds * 1000), _READ_MESSAGES)
            return fetched, {
                place: self._consumer.position(at, 0) or 0 for at, place in self._assigned.items()
            }

        fetched, positions = _call.once(poll)
        return {self._assigned[partition]: messages for partition, messages in fetched.items()}, positions

    def close(self) -> None:
        _call.closing(self._consumer.close)


class _Producer(KafkaProducer):  # type: ignore[misc]
    """The client's `close` flushes first, and leaves its sender running if that times out."""

    abandoned = False

    def flush(self, timeout: float | None = None) -> None:
        if not self.abandoned:
            super().flush(timeout)


class PythonWriter(Writer):
    def __init__(self, options: Options, timeout: float) -> None:
        self._deadline = max(timeout, DEADLINE)
        self._producer = _call.once(lambda: _Producer(**options))
        self._undelivered: deque[Exception] = deque(maxlen=1)
        if "transactional_id" in options:
            try:
                _call.once(self._producer.init_transactions)
            except BaseException:
                self.close()
                raise

    def write(
        self,
        place: TopicPartition,
        keys: Iterable[bytes | str | None],
        values: Iterable[bytes | None],
        headers: Iterable[Headers | None] | None = None,
        timestamps: Iterable[int] | None = None,
    ) -> None:
        send, (topic, partition) = self._producer.send, place
        with _translated():
            self._producer.partitions_for(topic)
            extras = zip(headers or repeat(None), timestamps or repeat(0), strict=False)
            for key, value, (own, stamp) in zip(keys, values, extras, strict=False):
                name = key.encode() if isinstance(key, str) else key
                # The client takes no header without a value.
                filled = own and [(header, content or b"") for header, content in own]
                sent = send(topic, value, name, filled, partition, stamp if stamp > 0 else None)
                # The client can drop a message, or its whole transaction, and still report a commit.
                sent.add_errback(self._undelivered.append)

    def flush(self) -> None:
        _call.once(lambda: self._producer.flush(self._deadline), self._deadline + 1)
        if self._undelivered:
            with _translated():
                raise self._undelivered[0]

    def advance(self, offsets: Offsets, generation: object) -> None:
        positions = {
            structs.TopicPartition(*place): structs.OffsetAndMetadata(at, "", -1)
            for place, at in offsets.items()
        }
        _call.once(lambda: self._producer.send_offsets_to_transaction(positions, generation))

    def _begin(self) -> None:
        with _translated():
            self._producer.begin_transaction()

    def _commit(self) -> None:
        _call.once(self._producer.commit_transaction, self._deadline)

    def close(self) -> None:
        def stop() -> None:
            with suppress(errors.KafkaError):
                self._producer.flush(0.5)
            self._producer.abandoned = True
            self._producer.close(timeout=0)

        _call.closing(stop)


class _RangeAssignor(RangePartitionAssignor):  # type: ignore[misc]
    """The client's own leaves some members out unless static and dynamic ones come apart."""

    def assign(self, cluster: Any, members: list[Any]) -> Any:
        return super().assign(cluster, sorted(members, key=lambda member: member.group_instance_id is None))


class PythonMember(Member, ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, options: Options, admin: Options, topic: str, listener: GroupListener) -> None:
        self._options = options
        self._admin_options = admin
        self._listener = listener
        self._consumer = _call.once(lambda: KafkaConsumer(**options))
        self._consumer.subscribe([topic], listener=self)
        # If this member leads the first rebalance, it shares out only the partitions that it knows of.
        _call.once(lambda: self._consumer.partitions_for_topic(topic))

    def on_partitions_assigned(self, assigned: set[structs.TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        for partition in assigned:
            self._consumer.seek(partition, 0)
        generation = self._consumer.group_metadata()
        # After an eviction the client gives generation -1, which brokers accept from anybody.
        if generation.generation_id < 0 or not generation.member_id:
            self._listener.lost()
        else:
            numbers = frozenset(each.partition for each in assigned)
            self._listener.assigned(Assignment(numbers, generation.member_id, generation))

    def on_partitions_revoked(self, revoked: set[structs.TopicPartition]) -> None:
        self._listener.rebalancing()

    def on_partitions_lost(self, lost: set[structs.TopicPartition]) -> None:
        self._listener.lost()

    def poll(self) -> None:
        # A join that ends between two polls is thrown away and begun again, so no gap is left here.
        with _translated():
            self._consumer.poll(500)

    def close(self) -> None:
        def leave() -> None:
            member_id = self._consumer.group_metadata().member_id
            self._consumer.close(timeout_ms=1000)
            # Closing keeps a static member's place.
            if member_id and (instance := self._options.get("group_instance_id")):
                with KafkaAdminClient(**self._admin_options) as admin:
                    admin.remove_group_members(
                        self._options["group_id"], [MemberToRemove(member_id, instance)]
                    )

        _call.closing(leave)


class PythonClient(Client):
    records_per_second = 16_000

    def __init__(self, settings: KafkaSettings, group: str) -> None:
        self._settings = settings
        self._group = group
        self._group_consumer: Any = None
        options, causes = self._options(KafkaAdminClient, {}), _ConnectionErrors()
        try:
            with causes.listening():
                self._admin = _call.once(lambda: KafkaAdminClient(**options), watch=causes.raise_refusal)
        except Fault as fault:
            # The client discards a refusal that it reads together with the hang-up, as on a busy machine.
            hung_up = any("socket disconnected" in str(error) for error in list(causes.seen))
            if hung_up and settings.properties.get("security.protocol", "").upper().startswith("SASL"):
                raise Fault(str(calls.login_refused("the broker hung up before the login ended"))) from None
            raise calls.unreachable(settings, str(causes.seen[-1] if causes.seen else fault)) from None

    def _options(self, kind: Any, own: Options) -> Options:
        servers = {"bootstrap_servers": self._settings.bootstrap_servers.replace(" ", "").split(",")}
        return _COMMON | own | options_for(kind, self._settings.properties) | servers

    def broker_count(self) -> int:
        brokers = _call.retried(self._admin.describe_cluster)["brokers"]
        return sum(not broker.get("is_fenced") for broker in brokers)

    def topics(self, names: Sequence[str]) -> dict[str, Topic]:
        def describe() -> dict[str, Topic]:
            found = {}
            for topic in self._admin.describe_topics(list(names)):
                if not topic["error_code"]:
                    topic_id = uuid.UUID(str(topic.get("topic_id") or uuid.UUID(int=0)))
                    found[topic["name"]] = Topic(len(topic["partitions"]), topic_id.hex)
                elif topic["error_code"] != errors.UnknownTopicOrPartitionError.errno:
                    raise errors.for_code(topic["error_code"])(topic["name"])
            return found

        return _call.retried(describe)

    def topic_config(self, name: str) -> dict[str, str]:
        resource = ConfigResource(ConfigResourceType.TOPIC, name)
        answer = _call.retried(lambda: self._admin.describe_configs([resource], config_filter="all"))
        # The client drops the broker's error, and gives no entries.
        if not (entries := answer["topic"][name]):
            raise Fault(
                f"Kafka did not describe {name}: it is gone, or this user lacks DescribeConfigs on it"
            )
        return {key: entry["value"] for key, entry in entries.items()}

    def create_topic(
        self, name: str, partitions: int, replicas: int, config: Mapping[str, str], *, dry_run: bool = False
    ) -> None:
        def create() -> None:
            topic = {"num_partitions": partitions, "replication_factor": replicas, "configs": dict(config)}
            with suppress(errors.TopicAlreadyExistsError):
                self._admin.create_topics({name: topic}, validate_only=dry_run)

        _call.retried(create)

    def grow_topic(self, name: str, partitions: int) -> None:
        _call.once(lambda: self._admin.create_partitions({name: partitions}))

    def starts(self, places: Sequence[TopicPartition]) -> Offsets:
        return self._list_offsets(places, OffsetSpec.EARLIEST)

    def ends(self, places: Sequence[TopicPartition]) -> Offsets:
        return self._list_offsets(places, OffsetSpec.LATEST)

    def offsets_at(self, places: Sequence[TopicPartition], time_ms: int) -> Offsets:
        return self._list_offsets(places, time_ms)

    def _list_offsets(self, places: Sequence[TopicPartition], spec: OffsetSpec | int) -> Offsets:
        specs = {structs.TopicPartition(*place): spec for place in places}
        return _offsets(_call.retried(lambda: self._admin.list_partition_offsets(specs, "read_uncommitted")))

    def committed(self, places: Sequence[TopicPartition]) -> Offsets:
        if not places:
            return {}
        request = {self._group: [structs.TopicPartition(*place) for place in places]}
        return _offsets(_call.retried(lambda: self._admin.list_group_offsets(request))[self._group])

    def settled(self, places: Sequence[TopicPartition]) -> Offsets | None:
        def ask() -> Offsets | None:
            # Only a consumer, and only under read_committed, waits for pending offsets.
            if self._group_consumer is None:
                options = self._options(KafkaConsumer, _CONSUMER | {"group_id": self._group})
                self._group_consumer = KafkaConsumer(**options)
            offsets = {}
            for place in places:
                try:
                    offset = self._group_consumer.committed(structs.TopicPartition(*place), timeout_ms=1000)
                except errors.KafkaTimeoutError:
                    return None
                if offset is not None:
                    offsets[place] = offset
            return offsets

        return _call.once(ask)

    def members(self) -> list[str]:
        def describe() -> list[str]:
            group = self._admin.describe_groups([self._group])[self._group]
            if group["error"] and errors.GroupIdNotFoundError.__name__ not in group["error"]:
                raise Fault(f"Kafka: {group['error']}")
            return [member["client_id"] for member in group["members"]]

        return _call.retried(describe)

    def reader(self, starts: Offsets) -> Reader:
        return PythonReader(self._options(KafkaConsumer, _CONSUMER | _READER), starts)

    def writer(self, transactional_id: str | None = None, timeout: float = 60) -> Writer:
        transactions = {"transactional_id": transactional_id, "transaction_timeout_ms": int(timeout * 1000)}
        options = (
            _WRITER | {"max_block_ms": int(DEADLINE * 1000)} | (transactions if transactional_id else {})
        )
        return PythonWriter(self._options(KafkaProducer, options), timeout)

    def member(self, topic: str, client_id: str, listener: GroupListener) -> Member:
        own = _CONSUMER | {
            "group_id": self._group,
            "group_instance_id": self._settings.worker_id,
            "session_timeout_ms": int(self._settings.session_timeout * 1000),
            "heartbeat_interval_ms": int(self._settings.heartbeat_interval * 1000),
            "max_poll_interval_ms": int(self._settings.rebalance_timeout * 1000),
            "partition_assignment_strategy": [_RangeAssignor],
            # It is also how long the client sleeps in a poll that has nothing to fetch.
            "retry_backoff_ms": 250,
        }
        options = self._options(KafkaConsumer, own) | {"client_id": client_id}
        return PythonMember(options, self._options(KafkaAdminClient, {}), topic, listener)

    def close(self) -> None:
        _call.closing(self._admin.close)
        if self._group_consumer is not None:
            _call.closing(self._group_consumer.close)


def _offsets(answers: Mapping[structs.TopicPartition, Any]) -> Offsets:
    return {
        TopicPartition(*partition): answer.offset
        for partition, answer in answers.items()
        if answer.offset >= 0
    }
