"""docker-compose.yml without a Docker engine: Compose validates it, and its services run natively."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

from streamer.settings import load_settings
from tests.broker import Cluster
from tests.support import ROOT, STREAMER, free_port, unavailable, wait_for


@pytest.fixture(scope="module")
def services():
    """As Compose itself reads them."""
    for compose in (["docker", "compose"], ["docker-compose"]):
        if (
            shutil.which(compose[0])
            and not subprocess.run([*compose, "version"], capture_output=True).returncode
        ):
            done = subprocess.run(
                [*compose, "config", "--format", "json"], cwd=ROOT, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout)["services"]
    return unavailable("Docker Compose is not installed")


def on_host(service, path):
    """The file that a service sees at this path."""
    (mount,) = (volume for volume in service["volumes"] if Path(path).is_relative_to(volume["target"]))
    return Path(mount["source"], Path(path).relative_to(mount["target"]))


def test_every_image_is_pinned_to_one_release(services):
    images = [service["image"] for service in services.values() if "build" not in service]
    images += re.findall(r"^FROM (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    assert [bool(re.search(r":v?\d+\.\d+\.\d+", image)) for image in images] == [True] * 4


def test_ports_are_published_on_loopback_only(services):
    assert {port.get("host_ip") for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }


def test_the_worker_does_not_run_as_root(services):
    *_, user = re.findall(r"^USER (\d+)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    assert int(services["worker"].get("user", user)) != 0


def test_grafana_finds_its_dashboards_and_prometheus(services):
    grafana = services["grafana"]
    assert on_host(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]).is_file()
    provisioning = "".join(
        path.read_text() for path in on_host(grafana, "/etc/grafana/provisioning").glob("*/*")
    )
    assert list(on_host(grafana, re.search(r"path: (\S+)", provisioning)[1]).glob("*.json"))
    assert f"url: http://prometheus:{services['prometheus']['ports'][0]['target']}" in provisioning


class StackBroker(Cluster):
    """A broker with the stack's settings and no others, moved to free ports on loopback."""

    def __init__(self, environment):
        super().__init__(listeners={"STACK": "PLAINTEXT"})
        self._environment = environment

    def moved(self, text):
        listeners = {"9092": "PLAINTEXT", "19092": "STACK", "9093": "CONTROLLER"}
        return re.sub(
            r"(?:kafka|127\.0\.0\.1)?:(\d+)", lambda found: self.address(1, listeners[found[1]]), text
        )

    def _settings(self, node):
        settings = {
            name.removeprefix("KAFKA_").lower().replace("_", "."): self.moved(value)
            for name, value in self._environment.items()
        }
        return settings | {"log.dirs": super()._settings(node)["log.dirs"]}


def test_run_natively_the_stack_carries_the_simulated_fleet_to_prometheus(services, tmp_path):
    if not shutil.which("prometheus"):
        unavailable("Prometheus is not installed")
    worker_port, prometheus_port = free_port(), free_port()
    settings = load_settings(on_host(services["worker"], services["worker"]["command"][1]))
    assert (settings.http.host, settings.http.port) == ("0.0.0.0", services["worker"]["ports"][0]["target"])

    folder = shutil.copytree(on_host(services["prometheus"], "/etc/prometheus"), tmp_path / "prometheus")
    scraping = (
        (folder / "prometheus.yml")
        .read_text()
        .replace(f"worker:{settings.http.port}", f"127.0.0.1:{worker_port}")
    )
    (folder / "prometheus.yml").write_text(re.sub(r"scrape_interval: \w+", "scrape_interval: 1s", scraping))

    with ExitStack() as stack:
        broker = stack.enter_context(StackBroker(services["kafka"]["environment"]))
        environment = os.environ | {
            "STREAMER_KAFKA__BOOTSTRAP_SERVERS": broker.moved(settings.kafka.bootstrap_servers),
            "STREAMER_HTTP__HOST": "127.0.0.1",
            "STREAMER_HTTP__PORT": str(worker_port),
        }
        commands = [
            [
                "prometheus",
                f"--config.file={folder}/prometheus.yml",
                f"--storage.tsdb.path={tmp_path}/data",
                f"--web.listen-address=127.0.0.1:{prometheus_port}",
            ]
        ]
        for service in (services["worker"], services["simulator"]):
            verb, path, *options = service["command"]
            commands.append([*STREAMER, verb, on_host(service, path), *options])
        processes = []
        for command in commands:
            processes.append(stack.enter_context(subprocess.Popen(command, env=environment)))
            stack.callback(processes[-1].kill)

        def sensors_seen():
            assert [process.poll() for process in processes] == [None] * 3
            query = urlencode({"query": "sum(streamer_keys) and sum(streamer_events_total) > 0"})
            with (
                suppress(OSError),
                urlopen(f"http://127.0.0.1:{prometheus_port}/api/v1/query?{query}") as answer,
            ):
                return [series["value"][1] for series in json.load(answer)["data"]["result"]]
            return []

        simulator = services["simulator"]["command"]
        sensors = simulator[simulator.index("--sensors") + 1]
        wait_for(lambda: sensors_seen() == [sensors], 120, "Prometheus to count every sensor")
