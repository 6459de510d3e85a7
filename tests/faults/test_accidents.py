"""An operator's accidents. None may silently reset, split or double a posterior."""

import json

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import NewPartitions

from streamer.engine.checkpoint import POSTERIOR
from tests.faults.feed import PARTITIONS, SENSORS
from tests.harness import (
    admin_client,
    create_topic,
    delete_topics,
    end_offsets,
    partition_count,
    produce,
    read_topic,
)
from tests.support import streamer, wait_for


def learn_a_little(trial):
    trial.feed.send(12)
    trial.run()
    trial.feed.send(12)


def refusal(trial):
    """The worker's last words. It must commit nothing."""
    before = len(read_topic(trial.bootstrap, trial.topic("predictions")))
    log = trial.run(status=1)
    assert "Traceback" not in log
    assert len(read_topic(trial.bootstrap, trial.topic("predictions"))) == before
    return log


def start_under_load(trial):
    trial.feed.start()
    trial.start("a", proxied=False)
    trial.advances()


def add_partitions(trial):
    admin = admin_client(trial.bootstrap)
    admin.create_partitions([NewPartitions(trial.topic("in"), 2 * PARTITIONS)])[trial.topic("in")].result(60)
    wait_for(lambda: partition_count(trial.bootstrap, trial.topic("in")) == 2 * PARTITIONS)
    trial.feed.spread_over(2 * PARTITIONS)


def test_check_finds_a_key_that_producers_put_in_two_partitions(lab, client):
    with lab.trial(client) as trial:
        reading = {"x": 1, "heat": 20, "y": 1}
        produce(lab.bootstrap, trial.topic("in"), [("torn", reading, 0), ("torn", reading, 1)])
        assert "torn" in streamer("check", trial.config, status=1).stderr


def test_added_partitions_stop_the_worker_until_posteriors_have_followed_their_keys(lab, client):
    with lab.trial(client) as trial:
        start_under_load(trial)
        add_partitions(trial)
        assert "streamer state repartition" in trial.workers.pop("a").wait(status=1)
        trial.feed.stop()
        trial.feed.send(5)
        assert all(end_offsets(lab.bootstrap, trial.topic("in")))
        streamer("state", "repartition", trial.config, "--partitioner", "crc32")
        trial.verdict()


def test_a_routing_worker_reads_added_partitions_and_keeps_each_posterior_whole(lab, client):
    with lab.trial(client, "routed") as trial:
        start_under_load(trial)
        add_partitions(trial)
        trial.advances()
        trial.verdict()
        assert all(end_offsets(lab.bootstrap, trial.topic("in")))


@pytest.mark.parametrize(("client", "shape"), [("confluent", "joined"), ("kafka-python", "plain")])
def test_group_offsets_that_expire_or_are_reset_change_nothing(lab, client, shape):
    with lab.trial(client, shape) as trial:
        admin, topic = admin_client(lab.bootstrap), trial.topic("in")

        def reset_to(offsets):
            places = [TopicPartition(topic, partition, offset) for partition, offset in enumerate(offsets)]
            request = ConsumerGroupTopicPartitions(trial.name, places)
            answer = admin.alter_consumer_group_offsets([request])[trial.name].result(60)
            assert not any(place.error for place in answer.topic_partitions)

        learn_a_little(trial)
        admin.delete_consumer_groups([trial.name])[trial.name].result(60)
        trial.run()
        trial.feed.send(12)
        reset_to([0] * PARTITIONS)
        trial.run()
        trial.feed.send(12)
        reset_to(end_offsets(lab.bootstrap, topic))
        trial.verdict()


def test_a_deleted_state_topic_is_not_taken_for_a_fresh_start(lab, client):
    with lab.trial(client) as trial:
        start_under_load(trial)
        delete_topics(lab.bootstrap, trial.topic("state"))
        assert "deleted" in trial.workers.pop("a").wait(status=1)
        assert "deleted" in refusal(trial)
        create_topic(lab.bootstrap, trial.topic("state"), PARTITIONS, {"cleanup.policy": "compact"})
        assert "deleted" in refusal(trial)


def test_input_that_retention_deleted_unread_is_reported(lab, client):
    with lab.trial(client) as trial:
        learn_a_little(trial)
        admin, topic = admin_client(lab.bootstrap), trial.topic("in")
        cut = TopicPartition(topic, 0, end_offsets(lab.bootstrap, topic)[0] - 1)
        next(iter(admin.delete_records([cut]).values())).result(60)
        assert "retention" in refusal(trial)


@pytest.mark.parametrize(
    ("client", "position", "word"), [("confluent", -1, "corrupt"), ("kafka-python", 1, "newer")]
)
def test_a_corrupt_or_newer_checkpoint_stops_the_worker_and_loses_nothing(lab, client, position, word):
    with lab.trial(client) as trial:
        learn_a_little(trial)
        state, name = trial.topic("state"), POSTERIOR + SENSORS[0].encode()
        good = [message for message in read_topic(lab.bootstrap, state) if message.key() == name][-1]
        damaged = bytearray(good.value())
        damaged[position] ^= 1
        produce(lab.bootstrap, state, [(name, bytes(damaged), good.partition())])
        log = trial.run(status=1)
        assert word in log and SENSORS[0] in log
        produce(lab.bootstrap, state, [(name, good.value(), good.partition())])
        trial.verdict()


def test_a_second_worker_with_another_model_stops_and_the_first_goes_on(lab, client):
    with lab.trial(client) as trial:
        start_under_load(trial)
        trial.start("b", proxied=False, env={"STREAMER_INPUT__FEATURES": json.dumps(["heat", "x"])})
        assert "another model" in trial.workers.pop("b").wait(status=1)
        trial.advances()
        trial.verdict()
