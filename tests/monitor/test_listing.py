"""The list of sensors, and the way to a key's owner, over two workers."""

import json
from itertools import pairwise
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, ProxyHandler, build_opener

import numpy as np
import pytest

from streamer.errors import StreamerError
from tests.monitor.rig import MARKUP, Rig, get, serving_together
from tests.support import free_port

KEYS = [MARKUP, *(f"Node-{index:03}" for index in range(120))]
NOISY, UNREFERENCED = KEYS[7::10], KEYS[4::15]
IN_ORDER = [*NOISY, *UNREFERENCED, *sorted(set(KEYS) - {*NOISY, *UNREFERENCED})]


@pytest.fixture(scope="module")
def workers():
    rigs = [Rig(2, model={"adaptive": False, "tolerance": 5.0}) for _ in range(2)]
    for quarter in range(4):
        keys = KEYS[quarter::4]
        noise, referenced = np.where(np.isin(keys, NOISY), 20, 0.5), ~np.isin(keys, UNREFERENCED)
        options = {"noise": np.tile(noise, 20), "referenced": np.tile(referenced, 20)}
        rigs[quarter // 2].feed(keys, 20, partition=quarter % 2, **options)
    with serving_together(*rigs) as urls:
        yield urls


def listed(answer):
    return [sensor["key"] for sensor in answer["sensors"]]


@pytest.mark.parametrize("limit", [7, 50, 1000])
def test_either_worker_pages_through_every_key_by_need_and_name_and_back(workers, limit):
    pages = [get(f"{workers[0]}/api/sensors", limit=limit)]
    while pages[-1]["next"]:
        pages.append(get(f"{workers[1]}/api/sensors", limit=limit, after=pages[-1]["next"]))
    assert [key for page in pages for key in listed(page)] == IN_ORDER
    assert [page["skipped"] for page in pages] == list(range(0, len(KEYS), limit))
    assert pages[0]["previous"] is None
    for earlier, later in pairwise(pages[:3]):
        back = get(f"{workers[0]}/api/sensors", limit=limit, before=later["previous"])
        assert (listed(back), back["skipped"]) == (listed(earlier), earlier["skipped"])


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"search": "de-11"}, [key for key in IN_ORDER if "de-11" in key]),
        ({"search": "NODE-007"}, ["Node-007"]),
        ({"search": "%41 É"}, [MARKUP]),
        ({"search": ".*"}, []),
        ({"show": "attention"}, NOISY + UNREFERENCED),
        ({"show": "uncalibrated"}, UNREFERENCED),
        ({"show": "warming_up", "search": "-0"}, [key for key in UNREFERENCED if "-0" in key]),
    ],
)
def test_keys_are_found_by_part_of_a_name_and_by_state(workers, query, expected):
    answer = get(f"{workers[0]}/api/sensors", **query)
    assert (listed(answer), answer["matches"]) == (expected, len(expected))
    assert (answer["counts"]["keys"], answer["counts"]["needs_recalibration"]) == (len(KEYS), len(NOISY))


class NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_):
        return None


def test_a_key_that_another_worker_owns_leads_to_that_worker(workers):
    with pytest.raises(HTTPError) as redirect:
        build_opener(ProxyHandler({}), NoRedirects).open(f"{workers[0]}/api/predict?key=Node-001&x=2")
    with redirect.value as response:
        assert (response.status, json.load(response)["worker"]) == (307, workers[1])
        assert response.headers["Location"] == f"{workers[1]}/api/predict?key=Node-001&x=2"
    assert get(f"{workers[1]}/api/posterior", key=MARKUP)["mean"] == pytest.approx([3, 2], abs=0.7)
    assert "is unknown" in get(f"{workers[0]}/api/posterior", 404, key="nobody")["error"]


def refuse():
    raise StreamerError("no broker answers")


@pytest.mark.parametrize("trouble", ["does not answer", "the same address", "no broker answers"])
def test_while_a_worker_cannot_be_asked_no_key_is_called_unknown_and_the_list_says_so(trouble):
    rig = Rig()
    rig.feed(["here"], 20)
    with rig.serving() as url:
        other = url if trouble == "the same address" else f"http://127.0.0.1:{free_port()}"
        rig.monitor.workers = refuse if trouble == "no broker answers" else lambda: [url, other]
        assert trouble in get(f"{url}/api/posterior", 503, key="nobody")["error"]
        answer = get(f"{url}/api/sensors")
    assert listed(answer) == ["here"]
    assert [worker["state"] for worker in answer["workers"]] == ["running", "unreachable"]
    assert trouble in answer["workers"][1]["problem"]
