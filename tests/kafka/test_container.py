"""The path that tests take to a broker wherever Docker answers, with a stand-in for the Docker client."""

from types import SimpleNamespace
from unittest.mock import create_autospec

from docker.utils import convert_port_bindings
from testcontainers.core.config import testcontainers_config
from testcontainers.core.docker_client import DockerClient

from tests.broker import IMAGE, shared_broker


def test_a_container_is_started_on_loopback_only_and_removed(broker, monkeypatch):
    engine, port = create_autospec(DockerClient, instance=True), broker.rpartition(":")[2]
    engine.client = SimpleNamespace(close=lambda: None)
    monkeypatch.setattr("testcontainers.core.container.DockerClient", lambda **_: engine)
    monkeypatch.setattr(testcontainers_config, "ryuk_disabled", True)
    monkeypatch.setattr("docker.from_env", lambda **_: SimpleNamespace(ping=lambda: True))
    monkeypatch.delenv("STREAMER_TEST_BOOTSTRAP", raising=False)
    # The session's broker answers in place of the container's.
    monkeypatch.setattr("tests.broker.free_port", lambda: int(port))
    with shared_broker() as address:
        assert address == f"127.0.0.1:{port}"
        (image,), options = engine.create.call_args
        assert image == IMAGE
        assert convert_port_bindings(options["ports"]) == {
            "9092/tcp": [{"HostIp": "127.0.0.1", "HostPort": port}]
        }
        assert f"PLAINTEXT://{address}" in options["environment"]["KAFKA_ADVERTISED_LISTENERS"]
        engine.create.return_value.remove.assert_not_called()
    engine.create.return_value.remove.assert_called_once()
