"""`run`, `send` and `check` when nothing goes wrong, and what they refuse. Faults are in tests/faults."""

import json
from collections import defaultdict
from functools import partial

import numpy as np
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import ConfigResource

from tests.harness import (
    Worker,
    admin_client,
    create_topic,
    delete_topics,
    end_offsets,
    partition_count,
    produce,
    read_json,
    read_topic,
    write_config,
)
from tests.support import json_lines, streamer, wait_for

START = 1_700_000_000_000 // 3_600_000 * 3_600_000


def readings(count, keys=12, first=0):
    random = np.random.default_rng(first)
    return [
        {"key": f"s{row % keys}", "time": START + row * 1000, "x": x, "y": 2 * x + random.normal()}
        for row, x in enumerate(random.uniform(0, 10, count).tolist(), first)
    ]


def by_key(predictions):
    streams = defaultdict(list)
    for prediction in predictions:
        streams[prediction["key"]].append(prediction)
    return streams


class Service:
    """One name, with an input topic of three partitions."""

    def __init__(self, folder, broker, name):
        self.name, self.broker, self.input = name, broker, f"{name}.in"
        self.configure = partial(write_config, folder, broker, name)
        self.config = self.configure()
        create_topic(broker, self.input, 3)

    def produce(self, rows):
        produce(self.broker, self.input, [(row["key"], row) for row in rows])

    def drain(self, status=0, **options):
        with Worker(self.config, "--drain", **options) as worker:
            return worker.wait(status)

    def predictions(self):
        return read_json(self.broker, f"{self.name}.predictions")

    def await_predictions(self, count):
        wait_for(lambda: len(self.predictions()) >= count, what=f"{count} predictions")

    def file(self, rows, name="rows.jsonl"):
        (path := self.config.with_name(name)).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    def replay(self, rows, *arguments):
        return by_key(json_lines(streamer("replay", self.config, self.file(rows), *arguments).stdout))

    def members(self):
        admin = admin_client(self.broker)
        return admin.describe_consumer_groups([self.name])[self.name].result(60).members


@pytest.fixture
def service(tmp_path, broker, name):
    return Service(tmp_path, broker, name)


def test_sent_rows_come_out_as_replay_has_them_across_a_restart_on_the_other_client(service, client):
    rows, other = readings(12_000), {"confluent": "kafka-python", "kafka-python": "confluent"}[client]
    for part, each in (rows[:11_000], client), (rows[11_000:], other):
        service.configure(kafka={"client": each})
        streamer("send", service.config, service.file(part))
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
    with Worker(service.config, env={"STREAMER_KAFKA__WORKER_ID": "a"}) as first:
        service.produce(rows[:300])
        service.await_predictions(300)
        with Worker(service.config) as second:
            second.wait_ready()
            service.produce(rows[300:600])
            service.await_predictions(600)
            assert "(0 restored" in first.log, "a worker keeps the state of the partitions that it keeps"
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
    with Worker(service.config) as one, Worker(service.config) as other:
        one.wait_ready(), other.wait_ready()
        streamer("send", service.config, service.file(rows[:120]))
        service.await_predictions(120)
        one.stop(), other.stop()
    service.produce([row | {"x": 1} for row in rows] + rows[120:])
    assert "terms: intercept, x[0], x[1]" in streamer("check", service.config).stdout
    service.drain()
    assert by_key(service.predictions()) == service.replay(rows)
    assert len(read_topic(service.broker, f"{service.name}.rejected")) == len(rows)


def test_references_and_unusable_messages_that_come_first_leave_a_lists_length_open(service):
    topic = f"{service.name}.reference"
    service.configure(reference={"topic": topic})
    create_topic(service.broker, topic)
    produce(service.broker, topic, [("s0", {"time": START, "y": 1})])
    service.produce([{"key": "s0", "x": "N/A"}])
    with Worker(service.config) as worker:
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
    with Worker(service.config) as worker:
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

    with Worker(service.config) as worker:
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


def test_check_changes_nothing_and_the_worker_makes_a_compacted_state_topic(service):
    service.produce([*readings(5), {"key": "s0", "z": 1}])
    assert "5 usable readings, 1 rejects" in streamer("check", service.config).stdout
    state = f"{service.name}.state"
    assert partition_count(service.broker, state) == 0
    service.drain()
    admin, resource = admin_client(service.broker), ConfigResource("topic", state)
    assert admin.describe_configs([resource])[resource].result(60)["cleanup.policy"].value == "compact"
    assert partition_count(service.broker, state) == 3
    assert "state: 5 keys" in streamer("check", service.config).stdout


@pytest.mark.parametrize(
    ("partitions", "config", "cause"),
    [
        (3, {"cleanup.policy": "delete"}, "cleanup.policy=delete"),
        (3, {"cleanup.policy": "compact,delete"}, "cleanup.policy=compact,delete"),
        (3, {"cleanup.policy": "compact", "unclean.leader.election.enable": "true"}, "unclean"),
        (4, {"cleanup.policy": "compact"}, "has 4 partitions but"),
    ],
)
def test_a_state_topic_that_could_lose_data_or_does_not_match_is_refused(service, partitions, config, cause):
    create_topic(service.broker, f"{service.name}.state", partitions, config)
    assert cause in service.drain(status=1)


def test_state_is_refused_under_another_model_input_or_routing_and_is_left_as_it_was(service):
    service.produce(readings(50))
    service.drain()
    ends = end_offsets(service.broker, f"{service.name}.state")
    create_topic(service.broker, f"{service.name}.other", 3)
    for change, cause in [
        ({"model": {"degree": 2}}, "degree was 1 and is now 2"),
        ({"input": {"key": "key"}}, "input.key unset"),
        ({"kafka": {"input_topic": f"{service.name}.other"}}, f'kafka.input_topic "{service.input}"'),
    ]:
        service.configure(**change)
        assert cause in service.drain(status=1)
    assert end_offsets(service.broker, f"{service.name}.state") == ends


def test_an_input_topic_that_was_made_again_is_read_only_once_the_user_accepts_that(service):
    rows = readings(300)
    service.produce(rows[:100])
    service.drain()
    delete_topics(service.broker, service.input)
    wait_for(lambda: partition_count(service.broker, service.input) == 0)
    assert "does not exist" in service.drain(status=1)
    create_topic(service.broker, service.input, 3)
    service.produce(rows[100:])
    assert "kafka.skip_lost_input" in service.drain(status=1)
    service.drain(env={"STREAMER_KAFKA__SKIP_LOST_INPUT": "true"})
    assert by_key(service.predictions()) == service.replay(rows)


def test_state_that_has_lost_its_oldest_records_is_refused(service):
    state = f"{service.name}.state"
    create_topic(service.broker, state, 3, {"cleanup.policy": "compact,delete", "retention.ms": "-1"})
    service.produce(readings(50))
    service.drain()
    # All but the last progress record, and the marker after it.
    cuts = [TopicPartition(state, at, end - 2) for at, end in enumerate(end_offsets(service.broker, state))]
    admin = admin_client(service.broker)
    for deletion in admin.delete_records(cuts).values():
        deletion.result(60)
    assert "deleted or emptied" in service.drain(status=1)


def test_one_of_two_workers_with_the_same_id_stops_and_nothing_is_doubled(service, client):
    service.configure(kafka={"client": client, "worker_id": "twin"})
    rows = []

    def stopped_under_traffic():
        rows.extend(more := readings(12, first=len(rows)))
        service.produce(more)
        return [worker for worker in (one, other) if worker.process.poll() is not None]

    with Worker(service.config) as one, Worker(service.config) as other:
        (stopped,) = wait_for(stopped_under_traffic, what="a worker to stop")
        assert "the same kafka.worker_id: give each its own" in stopped.wait(status=1)
        service.await_predictions(len(rows))
    assert by_key(service.predictions()) == service.replay(rows)
