"""An operator's page over two real workers, while their broker is killed and started again."""

import time

from tests.broker import Cluster
from tests.browser import chromium, in_view, texts
from tests.harness import Worker, create_topic, produce, write_config
from tests.monitor.rig import get
from tests.support import wait_for

KEYS = [f"sensor-{index:03}" for index in range(500)]


def hourly_readings(hours):
    now = time.time()
    for hour in hours:
        for key in KEYS:
            yield key, {"time": now + 3600 * hour, "x": hour % 7, "y": 3 + 2 * (hour % 7) + 0.1 * (hour % 3)}


def test_the_page_covers_both_workers_and_never_looks_live_when_it_is_not(tmp_path):
    with Cluster() as cluster, chromium() as browser:
        create_topic(cluster.bootstrap, "site.in", 4)
        produce(cluster.bootstrap, "site.in", hourly_readings(range(-12, 0)))
        config = write_config(
            tmp_path, cluster.bootstrap, "site", kafka={"session_timeout": "6s"}, http={"stuck_after": "15s"}
        )
        with Worker(config) as first, Worker(config) as second:
            url, other = (f"http://127.0.0.1:{worker.wait_ready().port}" for worker in (first, second))

            def shows_the_whole_fleet():
                return (texts(browser, "#state"), texts(browser, "#tiles b")[0]) == (["Running"], "500")

            def shares():
                return [get(f"{each}/api/fleet")["keys"] for each in (url, other)]

            wait_for(lambda: all(counts := shares()) and sum(counts) == 500, what="both workers to hold keys")
            far = get(f"{other}/api/keys")["keys"][0]["key"]
            browser.get(f"{url}/?key={far}")
            wait_for(shows_the_whole_fleet)
            wait_for(lambda: texts(browser, "#owner a") == [other])
            wait_for(lambda: "first" in texts(browser, "#history td"), what="records from their topic")
            assert get(f"{url}/api/readings", key=far)["n"] == 12

            cluster.kill(1)
            killed = time.monotonic()
            browser.execute_script("scrollTo(0, document.body.scrollHeight)")
            wait_for(lambda: texts(browser, "#state") == ["Failing"], what="the page to show the outage")
            assert in_view(browser, "#problems .banner")
            assert "No sensor has sent" not in texts(browser, "#fleet")[0]
            assert texts(browser, "#tiles b")[1] != "0"
            wait_for(lambda: first.get("/healthz") is None, what="the worker to be unhealthy")
            assert "cannot commit" in get(f"{url}/healthz", 503)

            cluster.start(1)
            wait_for(shows_the_whole_fleet, 120, "the workers to recover")
            assert get(f"{url}/healthz") == "ok\n"
            outage = time.monotonic() - killed
            assert get(f"{url}/api/readings", key=far)["reading_age"] > outage

            first.stop()
            wait_for(lambda: texts(browser, "#state") == ["No answer"])
            assert in_view(browser, "#offline")
