"""A real Prometheus that runs the shipped configuration."""

import re
import shutil
import subprocess
from contextlib import contextmanager, suppress

import yaml

from tests.monitor.rig import get
from tests.support import ROOT, free_port, unavailable, wait_for

CONFIG = ROOT / "config/prometheus"


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


class Prometheus:
    def __init__(self, url):
        self.url = url

    def query(self, expression):
        return get(f"{self.url}/api/v1/query", query=expression)["data"]["result"]

    def firing(self):
        return alerts(self.query('ALERTS{alertstate="firing"}'))


def alerts(series):
    return {tuple(map(each["metric"].get, ("fleet", "alertname", "key"))) for each in series}


@contextmanager
def prometheus(folder, ports):
    """Scrape these workers. Time runs faster: each minute in the rules lasts a second."""
    settings = yaml.safe_load((CONFIG / "prometheus.yml").read_text())
    settings["global"] = {"scrape_interval": "500ms", "evaluation_interval": "250ms"}
    settings["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
    rules = re.sub(r"\b(\d+)m\b", lambda minutes: f"{minutes[1]}s", (CONFIG / "alerts.yml").read_text())
    (folder / "alerts.yml").write_text(rules)
    address = f"127.0.0.1:{free_port()}"

    def ready():
        with suppress(OSError, AssertionError):
            return get(f"http://{address}/-/ready")

    with (folder / "prometheus.log").open("w") as log:
        command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        process = subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=folder, stderr=log)
    try:
        wait_for(ready, what="Prometheus")
        yield Prometheus(f"http://{address}")
    finally:
        process.kill()
        process.wait()
