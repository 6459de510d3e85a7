"""What the loop relies on, on each adapter and a real broker."""

import queue
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest

from streamer.backends.kafka.clients import connect
from streamer.backends.kafka.clients.base import TopicPartition
from streamer.backends.kafka.log import read_to_end
from streamer.backends.kafka.topics import await_topics
from streamer.errors import ConfigurationError, StreamerError
from streamer.runtime.ports import Fault
from streamer.settings import Settings
from tests.harness import produce, read_topic
from tests.support import wait_for


@pytest.fixture
def kafka(broker, name, client):
    kafka = {"bootstrap_servers": broker, "client": client, "session_timeout": "2s"}
    with connect(Settings(name=name, kafka=kafka)) as connection:
        yield connection


@pytest.fixture
def place(kafka, name):
    """The second partition of a new topic."""
    kafka.create_topic(f"{name}.log", 2, 1, {"segment.ms": "123456"})
    await_topics(kafka, [f"{name}.log"])
    return TopicPartition(f"{name}.log", 1)


def values_to_end(kafka, place):
    return [value for batches in read_to_end(kafka, [place]) for batch in batches for value in batch.values()]


class Listener:
    def __init__(self):
        self._assignments = queue.SimpleQueue()
        self.assigned = self._assignments.put
        self.rebalancing = self.lost = lambda: None

    def assignment_of(self, count):
        while len((assignment := self._assignments.get(timeout=60)).partitions) != count:
            pass
        return assignment


@contextmanager
def joined(kafka, topic, client_id):
    listener, leaving = Listener(), threading.Event()

    def attend():
        with kafka.member(topic, client_id, listener) as member:
            while not leaving.is_set():
                member.poll()

    thread = threading.Thread(target=attend)
    thread.start()
    try:
        yield listener
    finally:
        leaving.set()
        thread.join()


def test_a_topic_is_created_once_described_and_grown(kafka, name, place):
    before = kafka.topics([place.topic, f"{name}.absent"])
    kafka.create_topic(place.topic, 5, 1, {})
    assert list(before) == [place.topic]
    assert before[place.topic].partitions == 2
    assert kafka.topics([place.topic]) == before
    config = kafka.topic_config(place.topic)
    assert (config["segment.ms"], config["cleanup.policy"]) == ("123456", "delete")
    kafka.grow_topic(place.topic, 3)
    wait_for(lambda: kafka.topics([place.topic])[place.topic] == (3, before[place.topic].id))


def test_using_a_topic_that_is_gone_does_not_make_it_again(kafka, name, monkeypatch):
    """The broker would make it on request, as by default, with settings that lose state."""
    monkeypatch.setattr(f"{type(kafka).__module__}.DEADLINE", 1)
    read, written, shared = (TopicPartition(f"{name}.{use}", 0) for use in ("read", "written", "shared"))
    with kafka.reader({read: 0}) as reader, suppress(Fault):
        reader.read(1)
    with kafka.member(shared.topic, "only", Listener()) as member, suppress(Fault):
        member.poll()
    with kafka.writer(timeout=1) as writer, pytest.raises(Fault):
        writer.write(written, [b"k"], [b"v"])
        writer.flush()
    assert kafka.topics([read.topic, written.topic, shared.topic]) == {}


def test_messages_come_back_as_written_from_any_offset(kafka, place):
    with kafka.writer() as writer:
        writer.write(place, [b"skipped", "é", None, b"gone", b"empty"], [b"0", b"1", b"\0\xff", None, b""])
        writer.flush()
    with kafka.reader({place: 1}) as reader:
        (batch,) = wait_for(lambda: reader.read(0.2))
    assert batch.place == place
    assert batch.keys() == ["é".encode(), None, b"gone", b"empty"]
    assert batch.values() == [b"1", b"\0\xff", None, b""]
    assert (batch.offset(0), batch.next_offset) == (1, 5)
    assert min(batch.timestamps()) > 1.7e12
    assert (kafka.starts([place]), kafka.ends([place])) == ({place: 0}, {place: 5})


def test_an_offset_outside_the_log_is_a_fault_and_never_a_jump(kafka, broker, place):
    produce(broker, place.topic, [("k", b"v", place.partition)])
    with kafka.reader({place: 10}) as reader, pytest.raises(Fault):
        wait_for(lambda: reader.read(0.2), 20)


def test_a_message_that_the_broker_refuses_fails_the_flush_or_the_commit(kafka, name):
    compacted = TopicPartition(f"{name}.compacted", 0)
    kafka.create_topic(compacted.topic, 1, 1, {"cleanup.policy": "compact"})
    await_topics(kafka, [compacted.topic])
    with kafka.writer() as writer, pytest.raises(StreamerError, match="compacted"):
        writer.write(compacted, [None], [b"has no key"])
        writer.flush()
    with (
        kafka.writer(name) as writer,
        pytest.raises(StreamerError, match="compacted"),
        writer.transaction(),
    ):
        writer.write(compacted, [None], [b"has no key"])


def test_a_new_writer_aborts_and_fences_the_old_one_of_its_id(kafka, name, place):
    with kafka.writer(name) as old, pytest.raises(Fault), old.transaction():
        old.write(place, [b"k"], [b"old"])
        old.flush()
        with kafka.writer(name) as new, new.transaction():
            new.write(place, [b"k"], [b"new"])
    assert values_to_end(kafka, place) == [b"new"]


def test_reading_to_the_end_waits_for_what_is_committed_behind_an_open_transaction(kafka, name, place):
    with kafka.writer(f"{name}.stalled") as stalled, pytest.raises(Fault), stalled.transaction():
        stalled.write(place, [b"k"], [b"never committed"])
        stalled.flush()
        with kafka.writer(f"{name}.owner") as owner, owner.transaction():
            owner.write(place, [b"k"], [b"committed"])
        reading = read_to_end(kafka, [place])
        assert [next(reading) for _ in range(10)] == [[]] * 10
        kafka.writer(f"{name}.stalled").close()
        assert [value for batches in reading for batch in batches for value in batch.values()] == [
            b"committed"
        ]


def test_offsets_are_unsettled_until_their_transaction_ends(kafka, name, place):
    assert (kafka.members(), kafka.committed([place]), wait_for(lambda: [kafka.settled([place])])) == (
        [],
        {},
        [{}],
    )
    with joined(kafka, place.topic, "only") as listener, kafka.writer(name) as writer:
        assignment = listener.assignment_of(2)
        assert kafka.members() == ["only"]
        with writer.transaction():
            writer.advance({place: 7}, assignment.generation)
            assert kafka.settled([place]) is None
            assert kafka.committed([place]) == {}
        assert wait_for(lambda: kafka.settled([place])) == kafka.committed([place]) == {place: 7}
    assert kafka.members() == []


def test_work_done_under_an_earlier_assignment_cannot_commit(kafka, broker, name, place):
    with ExitStack() as stack:
        first = stack.enter_context(joined(kafka, place.topic, "first"))
        earlier = first.assignment_of(2)
        second = stack.enter_context(joined(kafka, place.topic, "second"))
        later = first.assignment_of(1)
        assert later.partitions | second.assignment_of(1).partitions == {0, 1}
        assert later.member_id == earlier.member_id
        with kafka.writer(name) as writer, pytest.raises(Fault), writer.transaction():
            writer.write(place, [b"k"], [b"stale"])
            writer.advance({place: 1}, earlier.generation)
        with kafka.writer(name) as writer, writer.transaction():
            writer.write(place, [b"k"], [b"current"])
            writer.advance({place: 2}, later.generation)
    assert [message.value() for message in read_topic(broker, place.topic)] == [b"current"]
    assert kafka.committed([place]) == {place: 2}


@pytest.mark.parametrize(
    "properties",
    [
        {"no.such.thing": 1},
        {"security.protocol": "SSL", "ssl.ca.location": "no-such.pem"},
        {"security.protocol": "TSL"},
    ],
)
def test_a_property_that_the_client_cannot_use_is_a_configuration_error(broker, client, properties):
    settings = Settings(
        name="x", kafka={"bootstrap_servers": broker, "client": client, "properties": properties}
    )
    with pytest.raises(ConfigurationError, match=list(properties)[-1]):
        connect(settings)


def test_both_clients_give_a_topic_the_same_id(broker, name):
    """A name may change its client, and its progress records hold these ids."""
    ids = set()
    for client in ("confluent", "kafka-python"):
        with connect(Settings(name=name, kafka={"bootstrap_servers": broker, "client": client})) as kafka:
            kafka.create_topic(name, 1, 1, {})
            ids.add(await_topics(kafka, [name])[name].id)
    assert len(ids) == 1
    assert int(ids.pop(), 16)
