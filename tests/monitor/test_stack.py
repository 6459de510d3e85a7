"""Sensors through Kafka, a worker and Prometheus, with the shipped rules and dashboards."""

import json
import re
import time
from urllib.parse import urlsplit

import numpy as np

from tests.harness import Worker, create_topic, produce, write_config
from tests.monitor.fleets import network
from tests.monitor.prometheus import alerts, prometheus
from tests.monitor.rig import MARKUP, START, Rig, get
from tests.support import ROOT, wait_for

HEALTHY = [MARKUP, *(f"steady-{index}" for index in range(6))]
HOURS = 600


def history(hours, adaptive):
    """Hourly readings from years ago, of a fleet in which one sensor drifts and one falls silent.

    The adaptive model follows a drift while it has references, so there they are years old.
    It is also given a swap.
    """
    random = np.random.default_rng(7)
    for hour in hours:
        offsets = dict.fromkeys(HEALTHY, 0) | {"drifting": 0.1 * max(0, hour - 300)}
        if hour < 300:
            offsets["silent"] = 0
        if adaptive:
            offsets["swapped"] = 30 * (hour >= HOURS - 20)
        for key, offset in offsets.items():
            x = random.uniform(0, 10)
            y = 3 + 2 * x + offset + random.normal(0, 0.5)
            seconds = START + 3600 * hour
            if adaptive and key == "drifting":
                seconds, y = (seconds - 3 * 365 * 86400, y) if hour < 40 else (seconds, None)
            yield key, {"time": seconds, "x": x, "y": y}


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


def textbook_fleet():
    rig = Rig(name="textbook", model={"adaptive": False})
    rig.commit(rig.decode(list(history(range(HOURS), adaptive=False))))
    rig.wait(12)
    return rig


def test_alerts_fire_for_the_faulty_sensors_alone_and_every_panel_has_data(broker, name, tmp_path):
    topic = f"{name}.in"
    create_topic(broker, topic, 3)
    produce(broker, topic, history(range(HOURS), adaptive=True))
    expected = {
        (name, "SensorNeedsRecalibration", "drifting"),
        (name, "SensorSilent", "silent"),
        (name, "SensorChanged", "swapped"),
        ("textbook", "SensorCoverageLost", "drifting"),
        ("textbook", "SensorSilent", "silent"),
        ("network", "ReferenceSuspect", None),
    }
    with (
        Worker(write_config(tmp_path, broker, name)) as worker,
        textbook_fleet().serving() as textbook,
        network().serving() as sites,
        prometheus(
            tmp_path, [worker.wait_ready().port, urlsplit(textbook).port, urlsplit(sites).port]
        ) as server,
    ):
        wait_for(lambda: server.firing() >= expected, what=expected)
        # At this speed, Prometheus's own start lasts long enough to look like having no worker at all.
        fired = 'max_over_time(ALERTS{alertstate="firing"}[10m])'
        ever = server.query(f'{fired} unless on (job, instance) absent(none{{job="streamer"}})')
        assert alerts(ever) == expected

        produce(broker, topic, [("steady-0", b"not JSON")] * 3)
        produce(broker, topic, history([HOURS], adaptive=True))
        wait_for(lambda: server.query('increase(streamer_rejects_total{reason="bad_json"}[1m]) > 0'))

        def empty_queries(**variables):
            queries = list(panel_queries(**variables, key=MARKUP, __rate_interval="1m", __range="1m"))
            assert len(queries) > 90
            for query in queries:
                span = {"start": time.time() - 3, "end": time.time(), "step": 0.25}
                series = get(f"{server.url}/api/v1/query_range", query=query, **span)["data"]["result"]
                if not any(value != "NaN" for each in series for _, value in each["values"]):
                    yield query

        # The worker has no pool, sites or targets, and the network reads no topic.
        for query in empty_queries(fleet=name, target=""):
            assert re.search(r"streamer_pool_|streamer_site_|count by \(target\)", query)
        for query in empty_queries(fleet="network", target="no2"):
            assert re.search("streamer_(lag|latency|commit)_", query)

        wait_for(lambda: (name, "StreamerRejects", None) in server.firing(), what="the alert for rejects")
        worker.kill()
        down = 'ALERTS{alertname="StreamerWorkerDown", alertstate="firing", instance!=""}'
        wait_for(lambda: server.query(down), what="the alert for a dead worker")
