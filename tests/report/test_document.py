import csv
import re
import tracemalloc

import numpy as np
import pytest
from selenium.webdriver.common.by import By

from streamer.engine.calibrator import Calibrator
from streamer.errors import StreamerError
from streamer.formats.columns import Readings
from streamer.report import Report, document, figures
from streamer.report.history import MOST_POINTS
from streamer.settings import Settings
from tests.browser import chromium, console_errors
from tests.report.fleets import MINUTE_MS, START_MS, batches, fleet
from tests.support import json_lines, streamer

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

SETTINGS = Settings(name="test")


@pytest.fixture
def histories(monkeypatch):
    """What the keys' figures would be drawn from, without the time that drawing takes."""
    found = []
    monkeypatch.setattr(figures, "key_figure", lambda _, history: found.append(history))
    monkeypatch.setattr(figures, "data_uri", lambda _: "data:,")
    return found


def report_on(path, parts, settings=SETTINGS, calibrator=None):
    calibrator = calibrator or Calibrator(settings)
    with Report(settings, calibrator) as report:
        for readings in parts:
            calibrator.process(readings)
        report.write(path / "report.html")
    return (path / "report.html").read_text(encoding="utf-8")


def listed(page):
    """The cells of the table of keys."""
    body = page.split('id="keys"')[1].split("<tbody>")[1].split("</tbody>")[0]
    return [re.findall(r">([^<>]+)<", row) for row in body.strip().splitlines()]


def test_a_replay_report_in_a_browser_agrees_with_the_predictions_and_keeps_keys_as_text(tmp_path):
    names = {"s0": '<img src=x onerror="document.title=1">', "s1": "</script>$\\frac{&amp; 温度"}
    readings = fleet(keys=2, rows=400)
    with (tmp_path / "in.csv").open("w", newline="", encoding="utf-8") as file:
        rows = zip(map(names.get, readings.keys), readings.time, readings.x[:, 0], readings.y, strict=True)
        csv.writer(file).writerows([("key", "time", "$x^$", "y"), *rows])
    (tmp_path / "c.toml").write_text('name = "ozone"\n[input]\nfeatures = ["$x^$"]')
    done = streamer("replay", "c.toml", "in.csv", "--report", "report.html", cwd=tmp_path)
    scored = [line for line in json_lines(done.stdout) if line["status"] != "warming_up"]
    rmse = np.sqrt(np.mean([(line["mean"] - line["y"]) ** 2 for line in scored]))
    coverage = np.mean([line["lower"] <= line["y"] <= line["upper"] for line in scored])

    with chromium() as browser:

        def texts(selector):
            return [element.text for element in browser.find_elements(By.CSS_SELECTOR, selector)]

        browser.get((tmp_path / "report.html").as_uri())
        assert texts(".tiles dd")[1:] == [f"{rmse:#.4g}", f"{coverage:.1%}", str(len(scored))]
        assert texts("#keys tbody th") == texts("h3 bdi") == [names["s1"], names["s0"]]
        browser.find_elements(By.XPATH, "//button[.='RMS error']")[-1].click()
        assert texts("#keys tbody th") == [names["s0"], names["s1"]]
        browser.find_element(By.TAG_NAME, "input").send_keys("SCRIPT")
        assert texts("#keys tbody th") == [names["s1"]]
        images = browser.execute_script(
            "return [...document.images].map(i => [i.src.slice(0, 5), i.naturalWidth > 0])"
        )
        assert images == [["data:", True]] * 3
        assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
        assert browser.title == "ozone: calibration report"
        assert console_errors(browser) == []


def test_ten_thousand_keys_are_all_listed_and_the_worst_are_detailed(tmp_path, histories):
    readings = fleet(keys=10_000, rows=200_000)
    readings.y[-10_000 + 1234] += 1e6
    page = report_on(tmp_path, batches(readings, 50_000))
    rows = listed(page)
    assert len({row[0] for row in rows}) == 10_000
    errors = [float(row[9]) for row in rows]
    assert errors == sorted(errors, reverse=True)
    assert re.findall("<bdi>(.*?)</bdi>", page) == [row[0] for row in rows[: document.MOST_DETAILED]]
    assert rows[0][0] == "s1234"
    assert histories[0].points["y"].max() == readings.y.max()


def test_plots_show_the_very_predictions_that_a_resumed_replay_made(tmp_path, histories):
    earlier, later = batches(fleet(keys=2, rows=1000), 500)
    calibrator, twin = Calibrator(SETTINGS), Calibrator(SETTINGS)
    calibrator.process(earlier)
    twin.process(earlier)
    expected = twin.process(later)
    report_on(tmp_path, batches(later, 37), calibrator=calibrator)
    noisier = histories[0]
    for name in ("mean", "lower", "upper"):
        np.testing.assert_array_equal(noisier.points[name], getattr(expected, name)[1::2])
    assert len(noisier.posteriors) > 50
    np.testing.assert_array_equal(noisier.posteriors[-1].mean, twin.posterior("s1").mean)


def test_memory_does_not_grow_with_the_rows_and_plots_are_thinned(tmp_path, histories):
    def peak(batch_count):
        batch = fleet(keys=1, rows=20_000)
        later = (
            Readings(batch.keys, batch.time + n * 20_000 * MINUTE_MS, batch.x, batch.y)
            for n in range(batch_count)
        )
        tracemalloc.start()
        try:
            page = report_on(tmp_path, later)
            assert listed(page)[0][2] == f"{batch_count * 20_000:,}"
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    report_on(tmp_path, [fleet(keys=1, rows=10)])
    assert peak(40) < 1.3 * peak(10)
    assert MOST_POINTS / 2 < len(histories[-1].points) <= 3 * MOST_POINTS


def test_joined_references_are_scored_against_their_periods_mean(tmp_path):
    settings = Settings(name="test", reference={"period": "10m"})
    readings = fleet(keys=1, rows=1001)
    readings.time += -START_MS % (10 * MINUTE_MS)
    means = readings.y[:1000].reshape(100, 10).mean(axis=1)
    readings.y[:] = np.nan
    calibrator = Calibrator(settings)
    calibrator.accept_references(
        Readings(["s0"] * 100, readings.time[:1000:10], np.empty((100, 0)), means), 0
    )
    page = report_on(tmp_path, [readings], settings, calibrator)

    ((_, _, reading_count, scored, coverage, raw_error, *_, calibrated_error, _, _, _),) = listed(page)
    raw = readings.x[:1000, 0].reshape(100, 10).mean(axis=1)
    assert reading_count == "1,001"
    assert 85 < int(scored) < 100
    assert float(raw_error) == pytest.approx(np.sqrt(np.mean((raw - means)[-int(scored) :] ** 2)), rel=1e-3)
    assert float(calibrated_error) == pytest.approx(1 / np.sqrt(10), rel=0.3)
    assert float(coverage.rstrip("%")) > 88


def changed(rows=60, **columns):
    readings = fleet(keys=1, rows=rows)
    for name, change in columns.items():
        setattr(readings, name, change(getattr(readings, name)))
    return [readings] if rows else []


AWKWARD = {
    "no rows": (changed(0), {}),
    "one row": (changed(1), {}),
    "no references": (changed(y=lambda y: y * np.nan), {}),
    "no times, no intercept": (changed(time=lambda time: time * np.nan), {"intercept": False}),
    "constants": (changed(x=np.ones_like, y=np.ones_like, time=np.ones_like), {"adaptive": False}),
    "wild times": (changed(10, time=lambda time: np.r_[0, 9e15, np.nan, time[3:]]), {"degree": 2}),
    "huge values": (changed(x=lambda x: x * 1e97, y=lambda y: y * 1e97), {}),
}


@pytest.mark.parametrize(("parts", "model"), AWKWARD.values(), ids=AWKWARD)
def test_awkward_input_still_gives_a_report(tmp_path, parts, model):
    page = report_on(tmp_path, parts, Settings(name="test", model=model))
    assert page.count("<img") == len(parts)
    assert not re.search(r">-?(nan|inf)%?<", page)


def test_a_report_that_cannot_be_written_names_the_path(tmp_path):
    with pytest.raises(StreamerError, match="absent"):
        report_on(tmp_path / "absent", [])
