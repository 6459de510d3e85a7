import json
import re
import subprocess
import sys

import pytest
import yaml

from tests.monitor.prometheus import CONFIG, program
from tests.support import ROOT


@pytest.mark.parametrize("command", ["check config prometheus.yml", "test rules alerts.test.yml"])
def test_promtool_passes(command):
    done = subprocess.run([program("promtool"), *command.split()], cwd=CONFIG, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_has_a_test_that_fires_it_and_an_entry_in_the_runbook():
    groups = yaml.safe_load((CONFIG / "alerts.yml").read_text())["groups"]
    alerts = {rule["alert"]: rule for group in groups for rule in group["rules"] if "alert" in rule}
    tests = yaml.safe_load((CONFIG / "alerts.test.yml").read_text())["tests"]
    fired = {
        case["alertname"] for test in tests for case in test.get("alert_rule_test", []) if case["exp_alerts"]
    }
    assert fired == set(alerts)
    for name, rule in alerts.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"
        assert f"### {name}\n" in (ROOT / "docs/runbook.md").read_text()


def test_the_dashboards_are_what_their_script_builds(tmp_path):
    subprocess.run([sys.executable, ROOT / "config/grafana/build.py", tmp_path], check=True)
    shipped = {path.name: path.read_text() for path in (ROOT / "config/grafana/dashboards").iterdir()}
    assert shipped == {path.name: path.read_text() for path in tmp_path.iterdir()}, (
        "run config/grafana/build.py"
    )


def test_links_between_dashboards_are_in_view_and_a_sensors_value_comes_first():
    dashboards = {
        path.stem: json.loads(path.read_text()) for path in (ROOT / "config/grafana/dashboards").iterdir()
    }
    assert [link.get("placement") for each in dashboards.values() for link in each["links"]] == [None] * 3
    first = min(dashboards["sensor"]["panels"], key=lambda panel: panel["gridPos"]["y"])
    shown = {re.search(r"streamer_key_(\w+)", query["expr"])[1] for query in first["targets"]}
    assert shown == {"value", "lower", "upper", "last_reference"}
