"""TLS and SASL/SCRAM, on a real broker."""

import pytest

from tests.faults.oracle import judge
from tests.faults.secured import PASSWORD
from tests.faults.trial import Trial
from tests.harness import write_config
from tests.support import streamer


@pytest.mark.parametrize("listener", ["SCRAM", "MUTUAL"])
def test_a_worker_runs_on_a_secured_listener(secured, client, listener):
    with Trial(secured.cluster.bootstrap, secured.folder, client, kafka=secured.access(listener)) as trial:
        trial.feed.send(10)
        assert PASSWORD not in trial.run()
        judge(trial.bootstrap, trial.config)


def refusal(secured, client, name, access):
    """A worker must stop and say why, where it would wait for a broker that was merely down."""
    config = write_config(secured.folder, "", f"{name}-{client}", kafka=access | {"client": client})
    message = streamer("run", config, status=1, timeout=90).stderr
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
