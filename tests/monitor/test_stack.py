"""Sensors through Kafka, a worker and Prometheus, with the shipped rules and dashboards."""

import json
import re
import time

import numpy as np

from tests.harness import Worker, create_topic, produce, write_config
from tests.monitor.prometheus import prometheus
from tests.monitor.rig import MARKUP, START, get
from tests.support import ROOT, wait_for

HEALTHY = [MARKUP, *(f"steady-{index}" for index in range(6))]
HOURS = 600


def history(hours):
    """Hourly readings from years ago. From hour 300 one sensor sends nothing, and one wanders off."""
    random = np.random.default_rng(7)
    for hour in hours:
        for key in [*HEALTHY, "drifting", *["silent"] * (hour < 300)]:
            x = random.uniform(0, 10)
            drift = 0.1 * max(0, hour - 300) if key == "drifting" else 0
            yield key, {"time": START + 3600 * hour, "x": x, "y": 3 + 2 * x + drift + random.normal(0, 0.5)}


def panel_queries(**variables):
    """Each query with its variables filled in, escaped as Grafana does."""
    escaped = {name: json.dumps(value)[1:-1] for name, value in variables.items()}
    for path in (ROOT / "config/grafana/dashboards").glob("*.json"):
        dashboard = json.loads(path.read_text())
        queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
        for variable in dashboard["templating"]["list"]:
            if match := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
                queries.append(f"count by ({match[2]}) ({match[1]}) unless on ({match[2]}) vector(1)")
        for query in queries:
            yield re.sub(r"\$(\w+)", lambda name: escaped[name[1]], query)


def test_alerts_fire_for_the_faulty_sensors_alone_and_every_panel_has_data(broker, name, tmp_path):
    topic = f"{name}.in"
    create_topic(broker, topic, 3)
    produce(broker, topic, history(range(HOURS)))
    config = write_config(tmp_path, broker, name, model={"adaptive": False})
    expected = {("SensorCoverageLost", "drifting"), ("SensorSilent", "silent")}
    with Worker(config) as worker, prometheus(tmp_path, [worker.wait_ready().port]) as server:
        wait_for(lambda: server.firing() >= expected, what=expected)
        # At this speed, Prometheus's own start lasts long enough to look like having no worker at all.
        fired = 'max_over_time(ALERTS{alertstate="firing"}[10m])'
        ever = server.query(f'{fired} unless on (job, instance) absent(none{{job="streamer"}})')
        assert {(each["metric"]["alertname"], each["metric"].get("key")) for each in ever} == expected

        produce(broker, topic, [("steady-0", b"not JSON")] * 3)
        produce(broker, topic, history([HOURS]))
        wait_for(lambda: server.query('increase(streamer_rejects_total{reason="bad_json"}[1m]) > 0'))
        queries = list(panel_queries(fleet=name, key=MARKUP, __rate_interval="1m", __range="1m"))
        assert len(queries) > 70
        for query in queries:
            span = {"start": time.time() - 3, "end": time.time(), "step": 0.25}
            series = get(f"{server.url}/api/v1/query_range", query=query, **span)["data"]["result"]
            assert any(value != "NaN" for each in series for _, value in each["values"]), query

        wait_for(lambda: ("StreamerRejects", None) in server.firing(), what="the alert for rejects")
        worker.kill()
        down = 'ALERTS{alertname="StreamerWorkerDown", alertstate="firing", instance!=""}'
        wait_for(lambda: server.query(down), what="the alert for a dead worker")
