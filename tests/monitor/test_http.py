import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import numpy as np
import pytest

from streamer.errors import ConfigurationError
from streamer.monitor import api
from streamer.monitor.recent import DEPTH
from streamer.monitor.server import MOST_CONNECTIONS, serve
from streamer.settings.http import HttpSettings
from tests.monitor.rig import MARKUP, Rig, get
from tests.support import wait_for


@pytest.fixture(scope="module")
def served():
    rig = Rig(3, input={"features": ["u", "v"]})
    rig.feed([MARKUP, "..", *(f"a{index}" for index in range(20))], 50)
    rig.feed([f"b{index}" for index in range(7)], partition=2, referenced=False)
    rig.reset("a3")
    with rig.serving() as url:
        yield rig, url


@pytest.mark.parametrize("limit", [1, 7, 22, 1000])
def test_following_the_cursor_lists_every_key_once(served, limit):
    rig, url = served
    pages = [get(f"{url}/api/keys", limit=limit)]
    while pages[-1]["next"]:
        pages.append(get(f"{url}/api/keys", limit=limit, cursor=pages[-1]["next"]))
    listed = [(sensor["partition"], sensor["key"]) for page in pages for sensor in page["keys"]]
    assert listed == [
        (index, key) for index, calibrator in enumerate(rig.calibrators) for key in calibrator.slots
    ]
    assert max(len(page["keys"]) for page in pages) <= limit


@pytest.mark.parametrize("key", ["a0", MARKUP, ".."])
def test_a_posterior_is_the_calibrators(served, key):
    rig, url = served
    answer = get(f"{url}/api/posterior", key=key)
    assert answer == {"key": key, **rig.calibrators[0].posterior(key).as_dict()}
    assert answer["mean"] == pytest.approx([3, 2, 2], abs=0.7)


def test_a_prediction_is_what_the_next_reading_would_get_and_teaches_nothing():
    rig = Rig(input={"features": ["u", "v"]})
    rig.feed(["a"], 50)
    reading = rig.readings(["a"], 9000)
    with rig.serving() as url:
        answer = get(f"{url}/api/predict", key="a", x=",".join(map(str, reading.x[0])), time=reading.time[0])
    made = rig.commit(reading)
    for figure in ("mean", "variance", "model_variance", "lower", "upper", "n", "reference_age"):
        assert answer[figure] == getattr(made, figure)[0]
    assert answer["n"] == 50


def test_an_undefined_figure_is_null(served):
    answer = get(f"{served[1]}/api/predict", key="b0", x="1,2")
    assert (answer["variance"], answer["status"]) == (None, "warming_up")


@pytest.mark.parametrize("path", ["posterior", "predict", "readings"])
def test_a_worker_says_that_it_does_not_own_a_key(served, path):
    refusal = get(f"{served[1]}/api/{path}", 404, key="elsewhere", x="1,2")["error"]
    assert "does not own the key 'elsewhere' (its partitions: 0, 1, 2)" in refusal


@pytest.mark.parametrize(
    ("path", "query", "cause"),
    [
        ("posterior", {}, "needs key="),
        ("predict", {"key": "a0"}, "needs x="),
        ("predict", {"key": "a0", "x": "1"}, "each feature (u, v)"),
        ("predict", {"key": "a0", "x": "1,nan"}, "not 'nan'"),
        ("predict", {"key": "a0", "x": "1,1e200"}, "no larger than 1e+100"),
        ("predict", {"key": "a0", "x": "1,"}, "not ''"),
        ("predict", {"key": "a0", "x": "1,2", "time": "noon"}, "time must be a number"),
        ("keys", {"limit": "0"}, "from 1 to 1000"),
        ("keys", {"limit": "9" * 5000}, "from 1 to 1000"),
        ("keys", {"cursor": "-1"}, "cursor"),
    ],
)
def test_a_bad_query_is_told_its_fault(served, path, query, cause):
    assert cause in get(f"{served[1]}/api/{path}", 400, **query)["error"]


def test_nothing_can_be_written_and_no_other_file_read(served):
    assert "read-only" in get(f"{served[1]}/api/posterior", 405, data=b"{}", key="a0")["error"]
    assert "no such path" in get(f"{served[1]}/../page.py", 404)["error"]


def test_recent_readings_are_the_last_made_and_rare_references_outlast_them():
    rig = Rig()
    rig.feed(["a"], 30)
    made = rig.feed(["a"], 500, start=1800, referenced=False)
    with rig.serving() as url:
        answer = get(f"{url}/api/readings", key="a")
    assert [reading["upper"] for reading in answer["readings"]] == made.upper[-DEPTH:].tolist()
    assert len(answer["references"]) == 30


def test_a_key_of_a_large_fleet_is_followed_once_asked_for_and_never_shows_anothers_readings():
    rig = Rig(http={"max_key_series": 0})
    keys = [str(index) for index in range(2 * rig.board.recent.capacity)]
    marks = np.arange(len(keys))
    rig.feed(keys, noise=0, offset=1000 * marks)
    rig.reset("5")
    rig.feed(["heir"], noise=0, offset=-1000)
    with rig.serving() as url:
        assert get(f"{url}/api/readings", key=keys[-1])["readings"] == []
        assert all(each["y"] < 0 for each in get(f"{url}/api/readings", key="heir")["readings"])
        rig.board.ask(lambda: rig.feed(keys, start=60, noise=0, offset=1000 * marks), 30)
        assert [each["y"] // 1000 for each in get(f"{url}/api/readings", key=keys[-1])["readings"]] == [
            marks[-1]
        ]
        assert {each["y"] // 1000 for each in get(f"{url}/api/readings", key="0")["readings"]} <= {0}


def test_probes_tell_restoring_from_stuck_and_metrics_never_wait_for_the_loop(monkeypatch):
    monkeypatch.setattr(api, "_PATIENCE", 0.05)
    rig = Rig()
    rig.board.set_ready(False)
    with serve(rig.board, rig.settings.http) as url:
        rig.now += 1000
        rig.board.beat()
        assert get(f"{url}/healthz") == "ok\n"
        assert "restoring" in get(f"{url}/readyz", 503)
        rig.board.set_ready(True)
        assert get(f"{url}/readyz") == "ok\n"
        rig.now += 181
        assert "stuck" in get(f"{url}/healthz", 503)
        assert 'streamer_healthy{fleet="test"} 0.0' in get(f"{url}/metrics")
        assert "try again" in get(f"{url}/api/keys", 503)["error"]
        rig.board.settle()
        assert get(f"{url}/healthz") == "ok\n"


def test_a_restoring_worker_does_not_deny_a_key_that_it_may_be_about_to_own():
    rig = Rig()
    rig.board.set_ready(False)
    with rig.serving() as url:
        assert "restoring" in get(f"{url}/api/posterior", 503, key="a")["error"]


def test_a_port_in_use_is_refused_with_the_cure_and_is_free_again_after_a_stop():
    board = Rig().board
    with serve(board, HttpSettings(port=0)) as url:
        get(f"{url}/healthz")
        taken = HttpSettings(port=urlsplit(url).port)
        with (
            pytest.raises(ConfigurationError, match=rf"{taken.port}: .*STREAMER_HTTP__PORT"),
            serve(board, taken),
        ):
            pass
    with serve(board, taken) as url:
        get(f"{url}/healthz")


def test_connections_past_the_limit_are_closed_and_service_then_resumes():
    def answers():
        try:
            return get(f"{url}/healthz")
        except OSError:
            return None

    with serve(Rig().board, HttpSettings(port=0)) as url:
        with ExitStack() as idle:
            for _ in range(MOST_CONNECTIONS):
                idle.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
            assert answers() is None
        wait_for(answers, 10)
