import socket
from contextlib import ExitStack
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from streamer.errors import ConfigurationError
from streamer.monitor import query
from streamer.monitor.server import MOST_CONNECTIONS, serve
from streamer.runtime.ports import Commit, Status
from tests.monitor.rig import Rig, get
from tests.support import free_port


@pytest.fixture
def rig():
    """Served, but the monitor has only the turns that the test gives it."""
    rig = Rig()
    with serve(rig.monitor):
        yield rig


def test_probes_tell_restoring_from_stuck_and_metrics_never_wait_for_the_loop(rig, monkeypatch):
    monkeypatch.setattr(query, "LOOP_PATIENCE", 0.05)
    url = rig.monitor.url
    rig.monitor.assigned(rig.partitions, 0)
    rig.now += 1000
    rig.monitor.heartbeat()
    assert get(f"{url}/healthz") == "ok\n"
    assert "restoring" in get(f"{url}/readyz", 503)
    rig.monitor.turn(Status())
    assert get(f"{url}/readyz") == "ok\n"
    rig.now += 181
    assert "stuck" in get(f"{url}/healthz", 503)
    assert "stuck" in get(f"{url}/livez", 503)
    assert 'streamer_healthy{fleet="test"} 0.0' in get(f"{url}/metrics")
    assert "try again" in get(f"{url}/api/keys", 503)["error"]
    rig.monitor.turn(Status())
    assert get(f"{url}/healthz") == "ok\n"


def test_a_worker_that_keeps_failing_is_unhealthy_and_says_why_until_it_recovers(rig):
    url, cause = rig.monitor.url, "the schema registry does not answer"

    def fail_for(seconds):
        rig.monitor.failed(cause, aborted=False)
        rig.monitor.committed(Commit([], 0.01, None))  # As after each restore, which proves nothing.
        rig.wait(seconds)

    fail_for(20)
    assert get(f"{url}/healthz") == "ok\n"
    assert cause in get(f"{url}/readyz", 503)
    fail_for(20)
    assert get(f"{url}/healthz", 503) == f"cannot commit for 40 s: {cause}\n"
    assert get(f"{url}/livez") == "ok\n"
    assert (rig.value("streamer_healthy"), rig.value("streamer_failing_seconds")) == (0, 40)
    assert cause in get(f"{url}/api/fleet")["problem"]
    rig.monitor.recovered()
    assert get(f"{url}/healthz") == get(f"{url}/readyz") == "ok\n"


def test_a_restoring_worker_does_not_deny_a_key_that_it_may_be_about_to_own(rig):
    rig.monitor.assigned({}, 0)
    assert "restoring" in get(f"{rig.monitor.url}/api/posterior", 503, key="a")["error"]


def test_a_port_in_use_is_refused_with_the_cure_and_is_free_again_after_a_stop():
    with Rig().serving() as url:
        get(f"{url}/healthz")
        second = Rig(http={"port": urlsplit(url).port})
        with (
            pytest.raises(ConfigurationError, match=rf"{urlsplit(url).port}: .*STREAMER_HTTP__PORT"),
            second.serving(),
        ):
            pass
    with second.serving() as url:
        get(f"{url}/healthz")


def test_slow_connections_past_the_limit_do_not_keep_out_a_probe_or_a_scrape(rig):
    url = rig.monitor.url
    with ExitStack() as stack:
        slow = []
        for _ in range(2 * MOST_CONNECTIONS):
            slow.append(stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port), 5)))
            slow[-1].sendall(b"GET /metrics HTTP/1.1\r\nHost: local")
        assert get(f"{url}/healthz") == "ok\n"
        assert "streamer_events_total" in get(f"{url}/metrics")
        assert slow[0].recv(1) == b""


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9464", 200),
        ("127.0.0.1", 200),
        ("[::1]:80", 200),
        ("Sensors.Example", 200),
        ("other.example:9464", 403),
        ("127.0.0.1.other.example", 403),
        ("[", 403),
    ],
)
def test_on_loopback_only_the_workers_own_names_are_served(host, status):
    port = free_port()
    with serve(Rig(http={"port": port, "url": "https://sensors.example/streamer/"}).monitor):
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/metrics", headers={"Host": host})
        assert connection.getresponse().status == status
        connection.close()
