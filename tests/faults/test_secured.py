"""TLS, SASL/SCRAM and the limits of managed clusters, on a real broker."""

import pytest

from tests.faults.forked import Forked
from tests.faults.oracle import judge
from tests.faults.secured import PASSWORD
from tests.faults.trial import Trial
from tests.harness import Worker, topic_config, write_config


@pytest.mark.parametrize("listener", ["SCRAM", "MUTUAL"])
def test_a_worker_runs_on_a_secured_listener(secured, client, listener):
    with Trial(
        secured.cluster.bootstrap, secured.folder, client, launch=Forked, kafka=secured.access(listener)
    ) as trial:
        trial.feed.send(10)
        assert PASSWORD not in trial.run()
        judge(trial.bootstrap, trial.config)


def refusal(secured, client, name, access):
    """A worker must stop and say why, where it would wait for a broker that was merely down."""
    config = write_config(secured.folder, "", f"{name}-{client}", kafka=access | {"client": client})
    with Worker(config, launch=Forked) as worker:
        message = worker.wait(status=1)
    assert "Traceback" not in message
    return message


def test_a_wrong_password_stops_the_worker_and_is_not_shown(secured, client):
    access = secured.access("SCRAM")
    access["properties"]["sasl.password"] = "incorrect-horse"
    message = refusal(secured, client, "password", access)
    assert "sasl.password" in message and "incorrect-horse" not in message


def test_a_broker_certified_by_an_unknown_authority_stops_the_worker(secured, client):
    assert "certificate" in refusal(
        secured, client, "authority", secured.access("SCRAM", trusting="stranger")
    )


def test_a_broker_with_the_certificate_of_another_host_stops_the_worker(secured, client):
    assert "certificate" in refusal(secured, client, "host", secured.access("MISNAMED"))


def test_a_client_certificate_that_the_broker_does_not_trust_stops_the_worker(secured, client):
    assert "certificate" in refusal(
        secured, client, "identity", secured.access("MUTUAL", identity="stranger")
    )


@pytest.mark.parametrize(
    ("provider", "client", "expected"),
    [
        ("confluent-cloud", "confluent", {"segment.bytes": "52428800", "max.message.bytes": "8388608"}),
        ("msk-serverless", "kafka-python", {"segment.bytes": "1073741824", "max.message.bytes": "8388608"}),
        ("msk-express", "confluent", {"segment.bytes": "33554432", "max.message.bytes": "16777216"}),
        ("redpanda", "confluent", {"segment.bytes": "33554432", "segment.ms": "604800000"}),
        ("redpanda", "kafka-python", {"segment.bytes": "33554432", "segment.ms": "604800000"}),
    ],
)
def test_a_worker_makes_its_topics_with_the_best_settings_that_a_provider_allows(
    secured, provider, client, expected
):
    bootstrap = secured.cluster.bootstrap
    with Trial(bootstrap, secured.folder, client, "routed", launch=Forked, prefix=provider) as trial:
        trial.feed.send(10)
        trial.verdict()
        state = topic_config(bootstrap, trial.topic("state"))
        assert (expected | {"cleanup.policy": "compact"}).items() <= state.items()
        for kept in "events", "commands", "calibrations":
            assert topic_config(bootstrap, trial.topic(kept))["retention.ms"] == "-1"


def test_a_worker_that_may_not_make_a_compacted_topic_stops_and_says_why(secured, client):
    with Trial(
        secured.cluster.bootstrap, secured.folder, client, launch=Forked, prefix="uncompacted"
    ) as trial:
        log = trial.run(status=1)
        assert "cleanup.policy" in log and "create the topics yourself" in log
