import numpy as np
import pytest

from streamer.engine.commands import Freeze
from streamer.errors import StreamerError
from streamer.monitor.recent import DEPTH, RecentReadings
from tests.monitor.fleets import network
from tests.monitor.rig import MARKUP, Rig, get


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
    assert listed == [(index, key) for index in range(3) for key in rig.calibrator(index).slots]
    assert max(len(page["keys"]) for page in pages) <= limit


@pytest.mark.parametrize("key", ["a0", MARKUP, ".."])
def test_a_posterior_is_the_calibrators(served, key):
    rig, url = served
    answer = get(f"{url}/api/posterior", key=key)
    assert answer == {"key": key, **rig.calibrator().posterior(key).as_dict()}
    assert answer["mean"] == pytest.approx([3, 2, 2], abs=0.7)


def test_a_prediction_is_what_the_next_reading_would_get_and_teaches_nothing():
    rig = Rig(input={"features": ["u", "v"]})
    rig.feed(["a"], 50)
    reading = rig.readings(["a"], 9000)
    with rig.serving() as url:
        answer = get(f"{url}/api/predict", key="a", x=",".join(map(str, reading.x[0])), time=reading.time[0])
    made = rig.commit(reading).predicted[0].targets[""].predictions
    for figure in ("mean", "variance", "model_variance", "lower", "upper", "n", "reference_age"):
        assert answer[figure] == getattr(made, figure)[0]
    assert answer["n"] == 50


def test_an_undefined_figure_is_null(served):
    answer = get(f"{served[1]}/api/predict", key="b0", x="1,2")
    assert (answer["variance"], answer["status"]) == (None, "warming_up")


@pytest.mark.parametrize("path", ["posterior", "predict", "readings", "history", "sensor"])
def test_a_key_that_no_worker_has_is_said_to_be_unknown(served, path):
    refusal = get(f"{served[1]}/api/{path}", 404, key="elsewhere", x="1,2")["error"]
    assert "the key 'elsewhere' is unknown" in refusal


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
        ("sensors", {"show": "broken"}, "show must be one of attention, stuck"),
        ("sensors", {"after": "x"}, "next and previous"),
        ("sensors", {"ids": "[1"}, "ids must be a JSON list"),
        ("posterior", {"key": "a0", "target": "no2"}, "has no [targets]"),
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
    keys = [str(index) for index in range(2 * RecentReadings(1).capacity)]
    marks = np.arange(len(keys))
    rig.feed(keys, noise=0, offset=1000 * marks)
    rig.reset("5")
    rig.feed(["heir"], noise=0, offset=-1000)
    with rig.serving() as url:
        assert get(f"{url}/api/readings", key=keys[-1])["readings"] == []
        assert all(each["y"] < 0 for each in get(f"{url}/api/readings", key="heir")["readings"])
        rig.on_loop(lambda: rig.feed(keys, start=60, noise=0, offset=1000 * marks))
        assert [each["y"] // 1000 for each in get(f"{url}/api/readings", key=keys[-1])["readings"]] == [
            marks[-1]
        ]
        assert {each["y"] // 1000 for each in get(f"{url}/api/readings", key="0")["readings"]} <= {0}


def test_each_target_of_a_key_can_be_read_and_a_borrower_predicts_from_the_fleets_curve():
    with network().serving() as url:
        assert get(f"{url}/api/posterior", key="yard-2")["terms"] == ["intercept", "no2_raw"]
        assert get(f"{url}/api/pool", target="o3")["mean"] == pytest.approx([0, 2], abs=0.5)
        borrowed = get(f"{url}/api/predict", key="borrower", target="o3", x=25)
        assert (borrowed["status"], borrowed["mean"]) == ("borrowed", pytest.approx(50, abs=1))
        assert len(get(f"{url}/api/readings", key="yard-2", target="o3")["references"]) == DEPTH
        assert {
            each["target"] for each in get(f"{url}/api/history", key="yard-2", target="o3")["records"]
        } == {"o3"}
        assert get(f"{url}/api/sensors", target="o3", show="attention")["matches"] == 0
        pages = [get(f"{url}/api/sensors", limit=3)]
        while pages[-1]["next"]:
            pages.append(get(f"{url}/api/sensors", limit=3, after=pages[-1]["next"]))
        assert [each for page in pages for each in page["sensors"]] == get(f"{url}/api/sensors")["sensors"]
        assert "references are all 0. Check whether the reference is stuck" in get(url)
        assert "the targets are no2, o3" in get(f"{url}/api/pool", 400, target="co")["error"]


def test_records_are_read_again_only_when_there_is_a_new_one_or_the_store_failed():
    rig, reads = Rig(), []

    def read(key):
        reads.append(key)
        if len(reads) == 1:
            raise StreamerError("no broker answers")
        return list(rig.records)

    rig.monitor.history = read
    rig.feed(["a"], 30)
    with rig.serving() as url:
        assert "no broker answers" in get(f"{url}/api/history", 503, key="a")["error"]
        assert get(f"{url}/api/history", key="a") == get(f"{url}/api/history", key="a")
        assert len(reads) == 2
        rig.on_loop(lambda: rig.commit(Freeze(["a"])))
        assert get(f"{url}/api/history", key="a")["records"][-1]["reason"] == "freeze"


def test_values_are_shown_as_published_under_a_minimum():
    rig = Rig(output={"minimum": 100.0})
    rig.feed(["a"], 30)
    with rig.serving() as url:
        answer = get(f"{url}/api/readings", key="a")
        assert (answer["mean"], answer["readings"][-1]["lower"]) == (100, 100)
        assert [get(f"{url}/api/predict", key="a", x=x)["mean"] > 100 for x in (1, 1000)] == [False, True]
