"""What the loop relies on from a source and its store, in memory and on real Kafka with both clients."""

import json
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pytest

from streamer.backends.kafka.worker import Worker
from streamer.backends.memory import MemoryBackend, MemoryCluster
from streamer.engine.commands import Reset, encode_command
from streamer.engine.effects import Message
from streamer.formats.decoding import decoder_for
from streamer.runtime.loop import Loop
from streamer.runtime.ports import Fault
from streamer.settings import Settings
from tests.harness import CLIENTS, create_topic, produce, read_json
from tests.support import wait_for

PARTITIONS = (0, 1)


def message(number, row):
    return f"key-{number}".encode(), json.dumps({"time": 1.7e12 + row, "x": row, "y": 2 * row}).encode()


class InMemory:
    def __init__(self):
        self._settings = Settings(name="test").with_lists({})
        self._cluster, self._members = MemoryCluster(len(PARTITIONS)), []

    def send(self, rows):
        for number in PARTITIONS:
            keys, values = zip(*(message(number, row) for row in rows), strict=True)
            self._cluster.send(number, decoder_for(self._settings).decode(values, keys, list))

    @contextmanager
    def member(self, name):
        self._members.append(name)
        self._share_out()

        @contextmanager
        def connect():
            backend = MemoryBackend(self._cluster, self._settings, name)
            yield backend, backend

        yield Loop(), connect
        self._members.remove(name)
        self._share_out()

    def _share_out(self):
        for number in PARTITIONS:
            self._cluster.assign(
                number, self._members[number % len(self._members)] if self._members else None
            )

    def counts(self):
        """For each partition's key, the `n` of each committed prediction."""
        return [
            [
                n
                for effects in partition.committed
                for each in effects.predicted
                for n in each.targets[""].predictions.n.tolist()
            ]
            for partition in self._cluster.partitions
        ]


class OnKafka:
    def __init__(self, broker, name, client):
        self._broker, self._name = broker, name
        self._kafka = {"bootstrap_servers": broker, "input_topic": f"{name}.in", "client": client}
        create_topic(broker, f"{name}.in", len(PARTITIONS))

    def send(self, rows):
        messages = [(*message(number, row), number) for number in PARTITIONS for row in rows]
        produce(self._broker, f"{self._name}.in", messages)

    @contextmanager
    def member(self, name):
        settings = Settings(name=self._name, kafka=self._kafka | {"worker_id": name}).with_lists({})
        with Worker(settings) as worker:
            yield worker.loop, worker.connect

    def counts(self):
        predictions = read_json(self._broker, f"{self._name}.predictions")
        return [[each["n"] for each in predictions if each["key"] == f"key-{at}"] for at in PARTITIONS]


@pytest.fixture(params=["memory", *CLIENTS])
def cluster(request):
    if request.param == "memory":
        return InMemory()
    return OnKafka(request.getfixturevalue("broker"), request.getfixturevalue("name"), request.param)


class Driver:
    """A worker whose loop the test turns by hand."""

    def __init__(self, loop, connect):
        self.loop, self._connect, self._connection = loop, connect, ExitStack()
        self.source, self.store = self._connection.enter_context(connect())

    def close(self):
        self._connection.close()

    def reconnect(self):
        self.close()
        self.loop.recover("a fault")
        self.source, self.store = self._connection.enter_context(self._connect())

    def until(self, condition):
        def met():
            self.loop.step(self.source, self.store)
            return condition()

        wait_for(met)

    def learned(self):
        """By partition, how many references its key has learned."""
        held = {number: each.calibrators[""] for number, each in self.loop.partitions.items()}
        return {at: each.posterior(f"key-{at}").n for at, each in held.items() if f"key-{at}" in each.slots}

    def until_learned(self, count):
        self.until(lambda: self.learned() == dict.fromkeys(PARTITIONS, count))

    def fail_next_commit(self, *, before=lambda effects: None, lands=False):
        """Turn the loop until it tries to commit input, and have that fail."""
        commit = self.store.commit

        def failing(effects, receipt):
            if not any(each.predicted for each in effects):
                return commit(effects, receipt)
            before(effects)
            if lands:
                commit(effects, receipt)
            raise Fault("the answer was lost")

        self.store.commit = failing
        with pytest.raises(Fault):
            self.until(lambda: False)
        self.reconnect()


@contextmanager
def running(cluster, name):
    with cluster.member(name) as (loop, connect):
        driver = Driver(loop, connect)
        try:
            yield driver
        finally:
            driver.close()


def test_a_new_worker_carries_on_from_the_last_commit(cluster):
    for name, rows in ("a", range(5)), ("b", range(5, 9)):
        cluster.send(rows)
        with running(cluster, name) as worker:
            worker.until_learned(rows.stop)
            status = worker.source.status()
            assert status.ready and not any(status.lag.values())
    assert cluster.counts() == [list(range(9))] * 2


@pytest.mark.parametrize("lands", [False, True])
def test_input_is_learned_once_whether_or_not_a_failed_commit_landed(cluster, lands):
    cluster.send(range(5))
    with running(cluster, "a") as worker:
        worker.fail_next_commit(lands=lands)
        cluster.send(range(5, 9))
        worker.until_learned(9)
    assert cluster.counts() == [list(range(9))] * 2


def test_a_stalled_worker_cannot_commit_once_its_partitions_have_moved(cluster):
    with running(cluster, "a") as stalled, ExitStack() as others:
        stalled.until(lambda: len(stalled.loop.partitions) == 2)
        commit = stalled.store.commit

        def stall_and_then_commit(effects, receipt):
            if any(each.partition == 1 and each.predicted for each in effects):
                other = others.enter_context(running(cluster, "b"))
                other.until(lambda: other.learned() == {1: 5})
            commit(effects, receipt)

        stalled.store.commit = stall_and_then_commit
        cluster.send(range(5))
        with pytest.raises(Fault):
            stalled.until(lambda: False)
        stalled.reconnect()
        stalled.until(lambda: stalled.learned() == {0: 5})
    assert cluster.counts() == [list(range(5))] * 2


def test_a_rebalance_leaves_a_partition_that_stays_in_memory(cluster):
    cluster.send(range(5))
    with running(cluster, "a") as first:
        first.until_learned(5)
        before = dict(first.loop.partitions)
        with running(cluster, "b"):
            first.until(lambda: len(first.loop.partitions) == 1 and first.source.status().ready)
            assert first.loop.partitions.items() <= before.items()
        first.until_learned(5)
        assert len(first.loop.partitions.items() & before.items()) == 1


def test_a_message_for_another_partition_arrives_if_and_only_if_it_was_committed(cluster):
    def send_reset_of(number):
        reset = Message(number, encode_command(Reset(f"key-{number}")))
        return lambda effects: effects.__setitem__(0, replace(effects[0], messages=[reset]))

    with running(cluster, "a") as worker:
        cluster.send(range(5))
        worker.until_learned(5)
        cluster.send([5])
        worker.fail_next_commit(before=send_reset_of(0))
        worker.until_learned(6)
        cluster.send([6])
        worker.fail_next_commit(before=send_reset_of(1), lands=True)
        worker.until(lambda: worker.learned().get(0) == 7 and worker.learned().get(1, 0) <= 1)
