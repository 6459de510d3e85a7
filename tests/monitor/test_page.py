"""The live page, in a real browser unless only its text matters."""

import re

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from streamer.engine.commands import Freeze
from streamer.formats.columns import Readings
from streamer.monitor import wording
from streamer.monitor.listing import FILTERS
from streamer.monitor.page import ROWS
from tests.browser import chromium, console_errors, in_view, resize, texts
from tests.monitor.rig import MARKUP, Rig, get, serving_together
from tests.support import wait_for

KEYS = [f"warehouse-north/sensor-{index:03}" for index in range(60)]
NAMES = "#sensors td a"


@pytest.fixture(scope="module")
def session():
    with chromium() as session:
        yield session


@pytest.fixture
def browser(session):
    resize(session, 1360, 700)
    ActionChains(session).move_to_element_with_offset(
        session.find_element(By.TAG_NAME, "html"), 0, 0
    ).perform()
    yield session
    session.get("about:blank")
    console_errors(session)


@pytest.fixture
def fleet():
    """Two workers, and the address of the first."""
    rigs = [Rig(input={"features": ["raw", "heat"]}) for _ in range(2)]
    for index, rig in enumerate(rigs):
        rig.feed(KEYS[index::2], 30, interval=1)
    with serving_together(*rigs) as (url, _):
        yield rigs, url


def follow(browser, selector):
    before = browser.current_url
    browser.execute_script("document.querySelector(arguments[0]).click()", selector)
    wait_for(lambda: browser.current_url != before and texts(browser, "footer"))


def test_the_page_leads_with_the_neediest_and_keeps_markup_as_text(browser):
    rig = Rig(input={"features": ["adc", "<b>heat</b>"]}, model={"tolerance": 5.0})
    rig.feed(["fine", MARKUP, "noisy"], 60, noise=np.tile([0.1, 0.5, 10], 60))
    with rig.serving() as url:
        browser.get(url)
        assert texts(browser, NAMES) == ["noisy", MARKUP, "fine"]
        assert texts(browser, "#sensors tr:first-child .badge") == ["Needs recalibration"]
        assert texts(browser, "#sensor h2") == ["noisy"]

        follow(browser, "#sensors tr:nth-child(2) a")
        follow(browser, ".choices a:last-of-type")
        assert texts(browser, "#sensor h2") == [MARKUP]
        assert "<b>heat</b>" in texts(browser, "#curve text")
        assert len(texts(browser, "#curve circle")) == len(texts(browser, "#recent circle")) == 60

        rig.on_loop(lambda: rig.feed([MARKUP], 10, start=3600))
        wait_for(lambda: len(texts(browser, "#curve circle")) == 70, what="the page to refresh")
        assert texts(browser, "#sensor h2") == [MARKUP]
        assert texts(browser, "main img, #sensor b") == []
        assert browser.execute_script("return window.broken") is None
        loaded = browser.execute_script(
            "return performance.getEntriesByType('resource').map(each => each.name)"
        )
        assert loaded
        assert all(address.startswith(url) for address in loaded)
        assert console_errors(browser) == []
        browser.execute_script("scrollTo(0, document.body.scrollHeight)")
    wait_for(lambda: texts(browser, "#state") == ["No answer"], what="word that the worker has gone")
    assert browser.execute_script("return scrollY") > 0
    assert in_view(browser, "#offline")


def test_any_sensor_of_any_worker_is_reached_by_paging_searching_or_filtering(browser, fleet):
    (first, second), url = fleet
    second.on_loop(lambda: second.feed(["newcomer"], 3, referenced=False))
    browser.get(url)
    listed = texts(browser, NAMES)
    while texts(browser, "a[rel=next][href]"):
        follow(browser, "a[rel=next]")
        listed += texts(browser, NAMES)
    assert listed == ["newcomer", *KEYS]
    follow(browser, "a[rel=prev]")
    assert texts(browser, NAMES) == listed[ROWS : 2 * ROWS]

    browser.find_element(By.NAME, "search").send_keys("OR-04\n")
    wait_for(lambda: texts(browser, NAMES) == KEYS[40:50])
    follow(browser, "#sensors tr:nth-child(2) a")
    assert (texts(browser, "#sensor h2"), texts(browser, "#owner a")) == ([KEYS[41]], [second.monitor.url])
    assert texts(browser, NAMES) == KEYS[40:50]
    follow(browser, "#owner a")
    assert "this worker" in texts(browser, "#owner")[0]

    Select(browser.find_element(By.NAME, "show")).select_by_visible_text("Uncalibrated")
    follow(browser, "form button")
    assert texts(browser, NAMES) == ["newcomer"]
    assert "The key &#39;nobody&#39; is unknown" in get(first.monitor.url, key="nobody")


@pytest.mark.parametrize("hold", ["pointer", "focus"])
def test_rows_in_use_keep_their_places_while_their_figures_stay_live(browser, fleet, hold):
    rigs, url = fleet
    browser.get(url)
    row = browser.find_elements(By.CSS_SELECTOR, NAMES)[3]
    if hold == "pointer":
        ActionChains(browser).move_to_element(row).perform()
    else:
        browser.execute_script("arguments[0].focus()", row)
    browser.execute_script("getSelection().selectAllChildren(document.querySelector('#tiles'))")
    wait_for(lambda: texts(browser, "#held") != [""])

    def silence_all_but_the_first_two():
        rigs[0].wait(15)
        rigs[0].feed(KEYS[:4:2], start=45)

    rigs[0].on_loop(silence_all_but_the_first_two)
    wait_for(lambda: len(texts(browser, "#sensors .silent")) == 11, what="the silent sensors to show")
    assert texts(browser, "#tiles .silent b") == ["28"]
    assert texts(browser, NAMES) == KEYS[:ROWS]
    assert row.text == KEYS[3]

    ActionChains(browser).move_to_element(browser.find_element(By.TAG_NAME, "h1")).click().perform()
    wait_for(lambda: texts(browser, NAMES) == KEYS[4::2][:ROWS], what="the list to be sorted again")


def test_on_a_phone_a_sensor_opens_in_view_with_whole_names_and_legible_charts(browser, fleet):
    resize(browser, 390, 800)
    browser.get(fleet[1])
    cells = "[...document.querySelectorAll('#sensors td')]"
    assert not browser.execute_script(f"return {cells}.some(cell => cell.scrollWidth > cell.clientWidth)")
    follow(browser, "#sensors tr:last-child a")
    assert in_view(browser, "#sensor h2")
    assert in_view(browser, "#recent")
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 390
    assert (
        browser.execute_script("return document.querySelector('#curve text').getBoundingClientRect().height")
        >= 11
    )
    ActionChains(browser).send_keys(Keys.TAB * 5).perform()
    assert browser.switch_to.active_element.text == "heat"


def test_a_worker_that_has_lost_its_partitions_does_not_report_an_empty_healthy_fleet():
    rig = Rig()
    rig.feed(["a"], 20)
    rig.monitor.assigned({}, 0)
    rig.monitor.failed("no broker answers", aborted=False)
    with rig.serving() as url:
        page = get(url)
    assert "no broker answers" in page
    assert set(re.findall("<b>(.*?)</b>", page)) == {"?"}
    assert "No sensor has sent" not in page
    assert "Running" not in page


def test_advice_fits_the_cause():
    rig = Rig(model={"tolerance": 3.0})
    rig.feed(["noisy", "lost", "frozen"], 100, noise=np.tile([5, 0.5, 0.5], 100), interval=3600)
    rig.feed(["noisy"], 50, start=100 * 3600, referenced=False)  # As between two hourly references.
    rig.commit(Freeze(["frozen"]))
    rig.feed(["lost", "frozen"], 20, start=3e8, interval=3600, referenced=False)
    with rig.serving() as url:
        advice = {
            key: re.search("<strong>(.*?)</strong>", get(url, key=key))[1]
            for key in ("noisy", "lost", "frozen")
        }
    assert "more references will not help" in advice["noisy"]
    assert "no reference for a while" in advice["lost"]
    assert "state thaw" in advice["frozen"]


def test_every_state_is_explained():
    assert set(wording.STATES) == set(FILTERS) - {"attention"}


def test_the_correction_and_the_calibration_history_are_shown(browser):
    rig = Rig()
    rig.feed(["a"], 200, interval=3600)
    made = rig.feed(["a"], 5, start=200 * 3600, interval=3600, offset=1)
    with rig.serving() as url:
        browser.get(url)
        assert float(texts(browser, "#correction td")[1]) == pytest.approx(made.correction[-1], rel=0.01)
        rig.on_loop(lambda: rig.commit(Freeze(["a"])))
        wait_for(lambda: texts(browser, "#history tr:first-child td")[2] == "freeze")
        assert texts(browser, "#history tr:first-child td")[0] == str(len(rig.records))
        assert texts(browser, "#sensor .badge.frozen") == ["Frozen"]
        assert get(f"{url}/api/history", key="a")["records"] == rig.records


@pytest.mark.parametrize("wild", [None, "reference", "reading"])
def test_references_lie_about_a_curve_that_one_wild_value_does_not_flatten(wild):
    rig = Rig(input={"features": ["u", "v"]})
    readings = rig.readings(["a"] * 100, 60 * np.arange(100), noise=0.01)
    if wild == "reference":
        readings.y[70] = 1e6
    elif wild == "reading":
        readings.x[70, 0], readings.y[70] = 1e6, np.nan
    rig.commit(readings)
    with rig.serving() as url:
        recent, curve = re.findall("<figure>.*?</figure>", get(url), re.DOTALL)

    def line(chart):
        return np.array(re.findall(r"([\d.]+),([\d.]+)", re.search("<polyline[^>]*", chart)[0]), float)

    dots = np.array(re.findall(r'<circle cx="([\d.]+)%" cy="([\d.]+)%"', curve), float)
    assert len(dots) == (99 if wild else 100)
    assert dots[:, 1] == pytest.approx(np.interp(dots[:, 0], *line(curve).T), abs=1)
    assert line(curve)[0, 1] - line(curve)[-1, 1] > 80
    assert np.ptp(np.percentile(line(recent)[:, 1], [5, 95])) > 40
    assert ("off the scale" in curve) == (wild == "reference")
    assert not wild or "off the scale" in recent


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
