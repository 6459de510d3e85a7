import re

import numpy as np
import pytest
from selenium.webdriver.common.by import By

from streamer.formats.columns import Readings
from streamer.monitor import plots
from tests.browser import chromium, console_errors
from tests.monitor.rig import MARKUP, Rig, get
from tests.support import wait_for


@pytest.fixture(scope="module")
def session():
    with chromium() as session:
        yield session


@pytest.fixture
def browser(session):
    yield session
    session.get("about:blank")
    console_errors(session)


def texts(browser, selector):
    """In one script, as the page replaces its elements when it refreshes."""
    script = "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent.trim())"
    return browser.execute_script(script, selector)


def follow(browser, selector):
    before = browser.current_url
    browser.execute_script("document.querySelector(arguments[0]).click()", selector)
    wait_for(lambda: browser.current_url != before and texts(browser, "#sensor .heading"))


def test_the_page_leads_with_the_neediest_and_keeps_markup_as_text(browser):
    rig = Rig(input={"features": ["adc", "<b>heat</b>"]}, model={"tolerance": 5.0})
    rig.feed(["fine", MARKUP, "noisy"], 60, noise=np.tile([0.1, 1, 10], 60))
    with rig.serving() as url:
        browser.get(url)
        assert texts(browser, "#sensors a") == ["noisy", MARKUP, "fine"]
        assert texts(browser, "#sensors .badge") == ["Needs recalibration", "OK", "OK"]
        assert texts(browser, "#sensor h2") == ["noisy"]

        follow(browser, "#sensors tr:nth-child(2) a")
        follow(browser, "nav a:last-of-type")
        assert texts(browser, "#sensor h2") == [MARKUP]
        assert "<b>heat</b>" in texts(browser, "#curve text")
        assert len(texts(browser, "#curve circle")) == len(texts(browser, "#history circle")) == 60

        rig.board.ask(lambda: rig.feed([MARKUP], 10, start=3600), 30)
        wait_for(lambda: len(texts(browser, "#curve circle")) == 70, what="the page to refresh")
        assert texts(browser, "#sensor h2") == [MARKUP]
        assert texts(browser, "main img, main b") == []
        assert browser.execute_script("return window.broken") is None
        loaded = browser.execute_script(
            "return performance.getEntriesByType('resource').map(each => each.name)"
        )
        assert loaded
        assert all(address.startswith(url) for address in loaded)
        assert console_errors(browser) == []
    wait_for(browser.find_element(By.ID, "offline").is_displayed, what="word that the worker has gone")


def test_any_key_of_a_large_fleet_opens_by_name_and_an_unknown_one_is_explained(browser):
    rig = Rig(http={"max_key_series": 90})
    rig.feed([f"s{index}" for index in range(50)], 20)
    with rig.serving() as url:
        browser.get(url)
        assert texts(browser, "#sensors .empty") == ["These are 5 of 50. Open any other by its key."]
        hidden = min({f"s{index}" for index in range(50)} - set(texts(browser, "#sensors a")))
        browser.find_element(By.NAME, "key").send_keys(f"{hidden}\n")
        wait_for(lambda: texts(browser, "#sensor h2") == [hidden])
        browser.find_element(By.NAME, "key").send_keys("<i>nobody</i>\n")
        wait_for(lambda: "does not own the key '<i>nobody</i>'" in texts(browser, "#sensor")[0])


def test_references_lie_about_the_curve_with_the_other_features_taken_out():
    rig = Rig(input={"features": ["u", "v"]})
    rig.feed(["a"], 100, noise=0.01)
    with rig.serving() as url:
        curve = re.search('<svg id="curve".*?</svg>', get(url), re.DOTALL)[0]
    line = np.array(re.findall(r"([\d.]+),([\d.]+)", re.search("<polyline[^>]*", curve)[0]), float)
    dots = np.array(re.findall(r'cx="([\d.]+)" cy="([\d.]+)"', curve), float)
    assert len(dots) == 100
    assert dots[:, 1] == pytest.approx(np.interp(dots[:, 0], *line.T), abs=1)
    assert line[0, 1] - line[-1, 1] > 0.8 * (plots.BOTTOM - plots.TOP)


@pytest.mark.parametrize("adaptive", [True, False])
def test_the_page_draws_whatever_a_sensor_sent(adaptive):
    count, ramp = 40, np.arange(40.0)
    times = 1.7e12 + 1000 * ramp
    sent = {
        "constant": (times, 5 + 0 * ramp, 7 + 0 * ramp),
        "zeros": (0 * ramp, 0 * ramp, 0 * ramp),
        "huge": (times, 1e98 * ramp, -1e98 * ramp),
        "tiny": (times, 1e-320 * ramp, 1e-320 * ramp),
        "offset": (1.7e12 + ramp / 1000, 1e15 + ramp, 1e15 + ramp),
        "timeless": (np.nan * ramp, ramp, ramp % 7),
        "ancient": (-6e13 + 1e12 * ramp, ramp, ramp % 7),
        "far future": (1e13 * ramp, ramp, ramp % 7),
        "no reference": (times, ramp, np.nan * ramp),
        "one reference": (times, ramp, np.where(ramp == 3, 1, np.nan)),
    }
    rig = Rig(model={"adaptive": adaptive})
    with rig.serving() as url:
        assert "No sensor has sent" in get(url)
    for key, (time, x, y) in sent.items():
        rig.commit(Readings([key] * count, time, x[:, None].copy(), y))
    with rig.serving() as url:
        for key in sent:
            assert not re.search(r"\b(nan|inf)\b", get(url, key=key)), key
        get(f"{url}/metrics")
