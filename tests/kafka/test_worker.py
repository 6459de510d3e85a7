"""`run` and `send` when nothing goes wrong. Faults are in tests/faults."""

import gc
import json
import time
import weakref
from contextlib import nullcontext
from functools import partial

import pytest
from confluent_kafka import Producer

from streamer.backends.kafka.clients.base import Writer
from streamer.backends.kafka.clients.calls import Calls
from streamer.backends.kafka.worker import Worker
from streamer.monitor import Monitor
from streamer.runtime.loop import Stopped
from streamer.runtime.ports import Fault, Observer
from streamer.settings import load_settings
from tests.files import command
from tests.harness import (
    create_topic,
    end_offsets,
    produce,
    read_json,
    read_topic,
)
from tests.kafka.service import START, by_key, readings
from tests.support import wait_for


def test_sent_rows_come_out_as_replay_has_them_across_a_restart_on_the_other_client(service, client):
    rows, other = readings(12_000), {"confluent": "kafka-python", "kafka-python": "confluent"}[client]
    for part, each in (rows[:11_000], client), (rows[11_000:], other):
        service.configure(kafka={"client": each})
        command("send", service.config, service.file(part))
        service.drain()
    assert by_key(service.predictions()) == service.replay(rows)
    messages = read_topic(service.broker, f"{service.name}.predictions")
    assert all(message.key().decode() == json.loads(message.value())["key"] for message in messages)


def test_each_unusable_message_is_rejected_once_and_its_neighbours_are_untouched(service, client):
    service.configure(kafka={"client": client})
    rows = readings(6, keys=1)
    bad = [
        ("s0", b"{"),
        ("s0", None),
        (None, rows[0]),
        ("s0", {"y": 1}),
        ("s0", b"\xff" * 900_000),
        (b"k" * 900_000, rows[0]),
    ]
    pairs = zip(rows, bad, strict=True)
    produce(
        service.broker, service.input, [each for row, flaw in pairs for each in [("s0", row, 1), (*flaw, 1)]]
    )
    service.drain()
    service.drain()
    rejects = read_json(service.broker, f"{service.name}.rejected")
    assert [(each["partition"], each["offset"]) for each in rejects] == [(1, at) for at in range(1, 12, 2)]
    assert by_key(service.predictions()) == service.replay(rows)


def test_workers_share_the_partitions_and_one_that_stops_hands_its_keys_over(service, client):
    service.configure(kafka={"client": client})
    rows = readings(900)
    with service.worker(env={"STREAMER_KAFKA__WORKER_ID": "a"}) as first:
        service.produce(rows[:300])
        service.await_predictions(300)
        with service.worker() as second:
            second.wait_ready()
            service.produce(rows[300:600])
            service.await_predictions(600)
            assert "(0 to restore)" in first.log, "a worker keeps the state of the partitions that it keeps"
            first.stop()
            assert len(service.members()) == 1, "even a static member leaves"
            service.produce(rows[600:])
            service.await_predictions(900)
            second.stop()
    assert by_key(service.predictions()) == service.replay(rows)


def test_with_input_key_a_sensor_has_one_posterior_however_its_messages_are_spread(service, client):
    service.configure(kafka={"client": client}, input={"key": "key"}, model={"adaptive": False})
    rows = readings(600, keys=5)
    produce(
        service.broker,
        service.input,
        [(None, row, index % 3) for index, row in enumerate(rows)] + [(None, b"{")],
    )
    service.drain()
    streams = by_key(service.predictions())
    assert {key: [each["n"] for each in stream] for key, stream in streams.items()} == {
        f"s{key}": list(range(120)) for key in range(5)
    }
    assert len(read_topic(service.broker, f"{service.name}.rejected")) == 1


@pytest.mark.parametrize(("client", "routing"), [("confluent", {"key": "key"}), ("kafka-python", {})])
def test_workers_take_a_lists_length_from_the_first_readings_and_then_from_the_state(
    service, client, routing
):
    service.configure(kafka={"client": client}, input=routing)
    rows = [row | {"x": [row["x"], row["time"] % 7]} for row in readings(240)]
    with service.worker() as one, service.worker() as other:
        one.wait_ready(), other.wait_ready()
        command("send", service.config, service.file(rows[:120]))
        service.await_predictions(120)
        one.stop(), other.stop()
    service.produce([row | {"x": 1} for row in rows] + rows[120:])
    assert "terms: intercept, x[0], x[1]" in command("check", service.config).stdout
    service.drain()
    assert by_key(service.predictions()) == service.replay(rows)
    assert len(read_topic(service.broker, f"{service.name}.rejected")) == len(rows)


def test_references_and_unusable_messages_that_come_first_leave_a_lists_length_open(service):
    topic = f"{service.name}.reference"
    service.configure(reference={"topic": topic})
    create_topic(service.broker, topic)
    produce(service.broker, topic, [("s0", {"time": START, "y": 1})])
    service.produce([{"key": "s0", "x": "N/A"}])
    with service.worker() as worker:
        wait_for(lambda: read_topic(service.broker, f"{service.name}.rejected"))
        state = partial(read_topic, service.broker, f"{service.name}.state")
        wait_for(lambda: any(message.key().startswith(b"reference/") for message in state()))
        service.produce(row | {"x": [1, 2]} for row in readings(5))
        service.await_predictions(5)
        worker.stop()


def test_a_list_alone_in_its_partition_does_not_decide_for_a_fleet_of_plain_numbers(service):
    rows = readings(9, keys=1)
    strays = [("stray", {"x": [1, 2]}, partition) for partition in (0, 2)]
    produce(service.broker, service.input, [*strays, *(("s0", row, 1) for row in rows)])
    service.drain()
    assert by_key(service.predictions()) == service.replay(rows)


def test_on_a_backlog_readings_do_not_run_ahead_of_their_references(service):
    topic, hours = f"{service.name}.reference", 200
    service.configure(
        model={"adaptive": False}, reference={"topic": topic, "site_name": "roof", "max_delay": "2h"}
    )
    create_topic(service.broker, topic, 5)
    service.produce(
        {"key": "s", "time": START + row * 600_000, "x": row % 17} for row in range(hours * 6 + 1)
    )
    values = [{"site": "roof", "time": START + hour * 3_600_000, "y": hour % 7} for hour in range(hours)]
    produce(service.broker, topic, [("roof", value, 4) for value in values])
    service.drain()
    assert [each["n"] for each in service.predictions()] == [row // 6 for row in range(hours * 6 + 1)]


def test_a_reference_topic_that_appears_later_is_picked_up(service):
    topic = f"{service.name}.reference"
    service.configure(model={"adaptive": False}, reference={"topic": topic})
    with service.worker() as worker:
        service.produce({"key": "s", "time": START + row * 600_000, "x": row} for row in range(8))
        service.await_predictions(8)
        produce(service.broker, topic, [("s", {"time": START, "y": 1})])
        wait_for(
            lambda: json.loads(worker.get("/api/posterior?key=s") or "{}").get("n") == 1, what="the reference"
        )


def test_a_command_is_obeyed_once_on_a_quiet_input_and_before_a_backlog(service, client):
    service.configure(kafka={"client": client})
    rows, commands = readings(40, keys=1), f"{service.name}.commands"

    def reset():
        produce(service.broker, commands, [(None, {"command": "reset", "key": "s0"}, at) for at in range(3)])

    with service.worker() as worker:
        service.produce(rows[:10])
        wait_for(lambda: worker.get("/api/posterior?key=s0"))
        reset()
        wait_for(lambda: worker.get("/api/posterior?key=s0") is None, what="the reset")
        service.produce(rows[10:20])
        service.await_predictions(20)
        worker.stop()
    service.produce(rows[20:30])
    service.drain()
    service.produce(rows[30:])
    reset()
    service.drain()
    assert [each["n"] for each in service.predictions()] == [*range(10), *range(20), *range(10)]


def test_state_is_small_beside_the_predictions_even_at_a_few_readings_a_transaction(service):
    rows, topics = readings(700, keys=4), [f"{service.name}.{each}" for each in ("state", "predictions")]
    service.produce(rows[:400])
    with service.worker():
        service.await_predictions(400)
        before = [end_offsets(service.broker, topic) for topic in topics]
        producer = Producer({"bootstrap.servers": service.broker, "linger.ms": 0})
        for first in range(400, 700, 12):
            for row in rows[first : first + 12]:
                producer.produce(service.input, json.dumps(row | {"y": None}), row["key"])
            producer.flush(60)
            time.sleep(0.03)
        service.await_predictions(700)
    state, predictions = (
        sum(
            len(m.key()) + len(m.value() or b"")
            for m in read_topic(service.broker, topic)
            if m.offset() >= ends[m.partition()]
        )
        for topic, ends in zip(topics, before, strict=True)
    )
    assert 0 < state < 0.25 * predictions


def test_a_key_in_the_partitions_of_two_workers_is_found_and_one_in_its_own_is_not(service):
    def stray_log():
        return [
            line for worker in (one, other) for line in worker.log.splitlines() if "two calibrations" in line
        ]

    with service.worker() as one, service.worker() as other:
        wait_for(
            lambda: sorted(len(each.assignment.topic_partitions) for each in service.members()) == [1, 2]
        )
        service.produce(readings(60))
        produce(service.broker, service.input, [("torn", {"x": 1}, 0)])
        service.await_predictions(61)
        assert not stray_log()
        # One worker has partitions 0 and 1.
        produce(service.broker, service.input, [("torn", {"x": 1}, 2)])
        assert "'torn' is in partitions 0 and 2" in wait_for(stray_log, what="the key to be found")[0]


def test_new_keys_beyond_the_limit_are_rejected_with_their_messages(service):
    service.configure(input={"max_keys": 6})
    produce(service.broker, service.input, [(f"k{row % 3}", {"x": row}, 1) for row in range(6)])
    service.drain()
    assert sorted(by_key(service.predictions())) == ["k0", "k1"]
    rejects = read_json(service.broker, f"{service.name}.rejected")
    assert [(each["reason"], each["key"], each["offset"]) for each in rejects] == [
        ("too_many_keys", "k2", offset) for offset in (2, 5)
    ]


def test_the_state_that_an_abort_drops_is_freed(service, client):
    """Even with the collector all but off, as a worker has it."""

    class Aborts(Observer):
        def assigned(self, partitions, restore_seconds):
            alive.append(sum(each() is not None for each in seen) if partitions else 0)
            seen.extend(weakref.ref(each.calibrators[""].posteriors) for each in partitions.values())
            worker.loop.stopping = len(seen) > 9

    def refuse(*_):
        raise Fault("refused")

    seen, alive = [], []
    service.produce(readings(50))
    settings = load_settings(service.configure(kafka={"client": client}))
    gc.disable()
    try:
        with Worker(settings, Monitor(settings), Aborts()) as worker, pytest.MonkeyPatch.context() as patch:
            patch.setattr(Writer, "transaction", lambda _: Calls(nullcontext).once(refuse))
            with pytest.raises(Stopped):
                worker.run()
    finally:
        gc.enable()
    assert len(seen) == 12 and not any(alive)
