"""What `check` and a worker refuse."""

import pytest
from confluent_kafka import TopicPartition

from tests.files import command
from tests.harness import (
    admin_client,
    create_topic,
    delete_topics,
    end_offsets,
    partition_count,
    produce,
    topic_config,
)
from tests.kafka.service import START, by_key, readings
from tests.support import wait_for


def test_check_changes_nothing_and_the_worker_makes_a_compacted_state_topic(service):
    service.produce([*readings(5), {"key": "s0", "z": 1}])
    assert "5 usable readings, 1 rejects" in command("check", service.config).stdout
    state = f"{service.name}.state"
    assert partition_count(service.broker, state) == 0
    service.drain()
    assert topic_config(service.broker, state)["cleanup.policy"] == "compact"
    assert partition_count(service.broker, state) == 3
    assert "state: 5 keys" in command("check", service.config).stdout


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
    # All but the last record, and the marker after it.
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

    with service.worker() as one, service.worker() as other:
        (stopped,) = wait_for(stopped_under_traffic, what="a worker to stop")
        assert "the same kafka.worker_id: give each its own" in stopped.wait(status=1)
        service.await_predictions(len(rows))
    assert by_key(service.predictions()) == service.replay(rows)


@pytest.mark.parametrize(
    ("topic", "config", "cause"),
    [
        ("events", {"retention.ms": "3600000"}, "retention.ms=3600000"),
        ("events", {"retention.bytes": "1000000"}, "retention.bytes=1000000"),
        ("commands", {"retention.ms": "60000"}, "retention.ms=60000"),
        ("commands", {"cleanup.policy": "compact"}, "compacted"),
    ],
)
def test_a_hand_made_queue_that_could_soon_lose_records_is_refused(service, topic, config, cause):
    service.configure(input={"key": "key"})
    create_topic(service.broker, f"{service.name}.{topic}", 3, config)
    assert cause in command("check", service.config, status=1).stderr


def test_a_hand_made_queue_with_the_brokers_retention_gets_a_warning(service):
    create_topic(service.broker, f"{service.name}.commands", 3)
    assert "stop for 7 days" in service.drain()


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"input": {"time": "tiem"}}, "'tiem' (input.time)"),
        ({"input": {"target": "why"}}, "'why' (input.target)"),
        ({"input": {"features": ["ex"]}}, "ex is missing"),
        ({"targets": {"no2": {"features": ["x"], "target": "why"}}}, "'why' (targets.no2.target)"),
        ({"reference": {"input": {"target": "why"}}}, "'why' (reference.input.target)"),
    ],
)
def test_check_says_no_to_a_misspelt_field(service, sections, cause):
    if "reference" in sections:
        sections = {"reference": sections["reference"] | {"topic": f"{service.name}.reference"}}
        create_topic(service.broker, f"{service.name}.reference")
        produce(service.broker, f"{service.name}.reference", [("s0", {"time": START, "y": 1})])
    service.configure(**sections)
    service.produce(readings(20))
    assert cause in command("check", service.config, status=2).stderr


def test_check_accepts_input_with_no_time_or_reference_under_their_default_names(service):
    service.produce([{"key": "s0", "x": 1}])
    report = command("check", service.config).stdout
    assert "Kafka's timestamps" in report and "teach nothing" in report and report.endswith("ok\n")
