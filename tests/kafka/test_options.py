"""Where a worker reads from, and what it carries through."""

import json
from datetime import UTC, datetime
from itertools import chain

import pytest
from confluent_kafka import Producer

from streamer.backends.kafka.worker import Worker
from streamer.settings import load_settings
from tests.harness import (
    create_topic,
    produce,
    read_json,
    read_topic,
    topic_config,
)
from tests.kafka.service import by_key, readings


def test_several_input_topics_feed_one_calibration_for_each_key_and_more_can_be_added(service, client):
    rows, others = readings(180, keys=6), [f"{service.name}.{each}" for each in ("south", "east")]
    for count, topic in enumerate(others, 1):
        create_topic(service.broker, topic, count)
    for first, topics in (0, [service.input, others[0]]), (60, [service.input, *others]):
        service.configure(kafka={"client": client, "input_topic": topics}, model={"adaptive": False})
        for number, topic in enumerate(topics):
            produce(service.broker, topic, [(row["key"], row) for row in rows[first + 30 * number :][:30]])
        service.drain()
    counts = {key: [each["n"] for each in stream] for key, stream in by_key(service.predictions()).items()}
    assert counts == {f"s{key}": list(range(25)) for key in range(6)}
    service.configure(kafka={"input_topic": others}, model={"adaptive": False})
    assert "kafka.input_topic" in service.drain(status=1)


def test_a_new_name_can_start_at_the_latest_message_and_then_misses_none(service):
    rows = readings(90)
    service.configure(kafka={"start": "latest"})
    service.produce(rows[:30])
    service.drain()
    for part in rows[30:60], rows[60:]:
        service.produce(part)
        service.drain()
    assert by_key(service.predictions()) == service.replay(rows[30:])


def test_a_worker_that_starts_at_the_latest_of_an_empty_topic_reads_its_first_message(service):
    service.configure(kafka={"start": "latest"})
    with service.worker() as worker:
        worker.wait_ready()
        service.produce(readings(12))
        service.await_predictions(12)


def test_a_new_name_can_start_at_a_time(service, client):
    rows, now = readings(40, keys=2), int(datetime.now(UTC).timestamp())
    producer = Producer({"bootstrap.servers": service.broker})
    producer.produce(service.input, json.dumps(rows[0]), "long silent", 2, timestamp=(now - 900) * 1000)
    for number, row in enumerate(rows):
        producer.produce(
            service.input, json.dumps(row), row["key"], number % 2, timestamp=(now - 40 + number) * 1000
        )
    producer.flush(60)
    service.configure(kafka={"client": client, "start": datetime.fromtimestamp(now - 15, UTC).isoformat()})
    service.drain()
    assert by_key(service.predictions()) == service.replay(rows[25:])


@pytest.mark.parametrize(("client", "routing"), [("confluent", {"key": "key"}), ("kafka-python", {})])
def test_headers_and_the_sources_timestamp_are_carried_through(service, client, routing):
    service.configure(
        kafka={"client": client}, input=routing, output={"headers": True, "timestamp": "source"}
    )
    stamp, producer = (
        int(datetime.now(UTC).timestamp() - 3600) * 1000,
        Producer({"bootstrap.servers": service.broker}),
    )
    headers = [[("trace", b"\xff1"), ("trace", b"2")], None, [("empty", b"")]]
    for number, row in enumerate(readings(3, keys=1)):
        producer.produce(
            service.input, json.dumps(row), row["key"], timestamp=stamp + number, headers=headers[number]
        )
    producer.flush(60)
    service.drain()
    messages = read_topic(service.broker, f"{service.name}.predictions")
    assert [each.headers() for each in messages] == headers
    assert [each.timestamp()[1] for each in messages] == [stamp, stamp + 1, stamp + 2]


@pytest.mark.parametrize("routing", [{}, {"key": "key"}])
def test_a_message_of_many_readings_can_be_answered_in_one(service, routing):
    service.configure(input=routing, output={"batch": True})
    rows = readings(30, keys=1)
    produce(service.broker, service.input, [("s0", json.dumps(rows[at : at + 10])) for at in (0, 10, 20)])
    service.drain()
    answers = service.predictions()
    assert list(map(len, answers)) == [10, 10, 10]
    assert by_key(each for answer in answers for each in answer) == service.replay(rows)


def test_each_prediction_names_a_calibration_record_that_is_kept(service):
    service.produce(readings(300, keys=3))
    service.drain()
    topic = f"{service.name}.calibrations"
    records = {(each["key"], each["id"]) for each in read_json(service.broker, topic)}
    named = {(each["key"], each["calibration"]) for each in service.predictions() if each["calibration"]}
    assert len(named) >= 3 and named <= records
    assert all(
        json.loads(each.value())["key"] == each.key().decode() for each in read_topic(service.broker, topic)
    )
    config = topic_config(service.broker, topic)
    assert (config["cleanup.policy"], config["retention.ms"], config["retention.bytes"]) == (
        "delete",
        "-1",
        "-1",
    )


@pytest.mark.parametrize("batch", [False, True])
def test_a_large_batch_with_several_targets_comes_out_as_replay_has_it(service, batch, monkeypatch):
    """It is encoded a part at a time, and one target cannot use every reading."""
    targets = {"a": {"features": ["x"], "target": "y"}, "b": {"features": ["z"], "target": "y"}}
    rows = [row | {"z": row["x"] ** 2 if at % 3 else None} for at, row in enumerate(readings(140, keys=1))]
    produce(service.broker, service.input, [("s0", json.dumps(rows[at : at + 7])) for at in range(0, 140, 7)])
    monkeypatch.setattr("streamer.backends.kafka.outputs._READINGS_A_TURN", 10)
    with Worker(
        load_settings(service.configure(targets=targets, output={"batch": batch})), drain=True
    ) as worker:
        worker.run()
    messages = service.predictions()
    assert len(messages) == (20 if batch else 140)
    assert by_key(chain.from_iterable(messages) if batch else messages) == service.replay(rows)
