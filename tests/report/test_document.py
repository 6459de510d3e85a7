import base64
import html
import re
import subprocess
import tracemalloc

import numpy as np
import pytest
from selenium.webdriver.common.by import By

from streamer.formats import spool
from streamer.report import document
from streamer.report.svg import SIZE
from tests.browser import chromium, console_errors
from tests.files import command
from tests.report.fleets import (
    STATION,
    blanked,
    column,
    day_of,
    network,
    write_config,
    write_csv,
    write_reference,
)
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

DASH = "\N{EN DASH}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_config(tmp_path / "c.toml")
    return tmp_path


@pytest.fixture(scope="module")
def browser():
    with chromium() as session:
        yield session


def replay(folder, table, *options, status=0):
    """The predictions and the report."""
    path = write_csv(folder / "in.csv", table)
    done = command("replay", "c.toml", path, "--report", "report.html", *options, status=status)
    return done.lines, (folder / "report.html").read_text(encoding="utf-8")


def words(page):
    body = re.sub(r"<(style|script|svg).*?</\1>", "", page, flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def headlines(page):
    tiles = re.search(r'class="tiles">(.*?)</dl>', page, re.S)[1]
    return [float(text.rstrip("%")) for text in re.findall(r"<dd[^>]*>(.*?)<", tiles)]


def chart(page, title):
    return re.search(f"<figcaption><b>{title}</b>.*?</figure>", page, re.S)[0]


def heights(figure, style):
    """Of the points of one mark, from 0 at the bottom to 1 at the top."""
    path = re.search(f'<path class="{style}" d="(.*?)"', figure)[1].replace("h0", " ")
    return 1 - np.array(re.findall(r"-?\d+", path), float)[1::2] / SIZE


def test_the_headlines_score_the_second_half_as_a_deployed_sensor_would_give_it(folder):
    table = network()
    late = day_of(table) >= 14
    deployed, _ = replay(folder, blanked(table, late))
    live, page = replay(folder, table)
    y = table["y"][late]
    mean, lower, upper = (column(deployed, name)[late] for name in ("mean", "lower", "upper"))
    error, no_sensor, _, coverage = headlines(page)
    assert error == pytest.approx(np.sqrt(np.mean((mean - y) ** 2)), rel=1e-3)
    assert no_sensor == pytest.approx(np.sqrt(np.mean((table["y"][~late].mean() - y) ** 2)), rel=1e-3)
    assert coverage == pytest.approx(100 * np.mean((lower <= y) & (y <= upper)), abs=0.06)
    errors = [line["mean"] - line["y"] for line in live if line["status"] != "warming_up"]
    assert f'class="published">{np.sqrt(np.mean(np.square(errors))):#.4g}<' in page


def test_useless_sensors_fail_the_headlines_even_at_sites_of_different_levels(folder):
    write_config(folder / "c.toml", features='["raw"]')
    table = network()
    table["raw"] = np.random.default_rng(0).normal(size=len(table))
    table["y"] += 200 * (table["key"] == "s1")
    _, page = replay(folder, table)
    error, no_sensor, r2, _ = headlines(page)
    assert error > 0.9 * no_sensor
    assert r2 < 0.1
    assert "s1 : Held out, it did little or no better than no sensor" in words(page)


def test_lost_rows_and_what_stopped_are_told(folder):
    table = network(keys=4)
    table["raw"][table["key"] == "s4"] = np.nan
    table = blanked(table, (table["key"] == "s2") & (day_of(table) > 20))
    text = words(replay(folder, table[(table["key"] != "s3") | (day_of(table) <= 9)])[1])
    assert "672 as missing_feature" in text
    assert "Every row was rejected for 1 key: s4 (672 rows)" in text
    assert "s2 : Its reference stopped on 2025-05-21 00:00 UTC." in text
    assert "s3 : Its readings stopped on 2025-05-10 00:00 UTC." in text
    assert "2 keys to look at" in text


def test_a_key_without_references_is_a_problem_unless_it_can_borrow(folder):
    table = network(keys=6, days=4)
    table = blanked(table, table["key"] == "s6")
    assert "s6 : It had no reference" in words(replay(folder, table)[1])
    write_config(folder / "c.toml", "[model]\npool = true")
    text = words(replay(folder, table)[1])
    assert ("to look at" in text, "s6 borrowed" in text) == (False, True)


def test_the_coefficients_and_the_correction_add_up_to_the_last_value(folder):
    table = network(keys=1)
    lines, page = replay(folder, blanked(table, -1))
    weights = re.search(r"Standard error intercept (\S+) \S+ raw (\S+) \S+ temp (\S+)", words(page)).groups()
    correction, value = re.search(r"correction was (\S+), so the value was (\S+)\.", words(page)).groups()
    curve = np.array(weights, float) @ [1, table["raw"][-1], table["temp"][-1]]
    assert float(value) == pytest.approx(lines[-1]["mean"], abs=1e-3)
    assert curve + float(correction) == pytest.approx(float(value), abs=0.01)


def test_thinning_keeps_the_daily_cycle_and_a_peak_and_a_wild_value_is_marked(folder):
    table = network(keys=1, days=1000)
    table["y"] = 50 + 20 * np.cos(2 * np.pi * day_of(table))
    table["y"][[5001, 9001]] = 130, 9999
    table["raw"] = table["y"].clip(max=130) + np.random.default_rng(0).normal(0, 0.1, len(table))
    figure = chart(replay(folder, table)[1], "Calibrated values and references")
    line = heights(figure, "line calibrated")
    assert len(line) < len(table) / 4
    assert 0.8 < line.max() < 1
    low, high = np.quantile(line, [0.1, 0.9])
    assert (high - low) / (line.max() - low) == pytest.approx(40 / 100, abs=0.03)
    assert figure.count('class="off above"') == 1
    assert "out to 9999." in figure


def test_a_rerun_that_learns_nothing_leaves_the_report(folder):
    table = network(keys=1, days=3)
    _, first = replay(folder, table, "--state", "state.db")
    lines, second = replay(folder, table, "--state", "state.db")
    assert (lines, second) == ([], first)


def test_joined_references_are_scored_against_their_periods_mean(folder):
    write_config(folder / "c.toml", STATION)
    table = network(keys=1, days=8, step=600)
    _, page = replay(
        folder, blanked(table, ...), "--reference", write_reference(folder / "station.csv", table)
    )
    error = (table["raw"] - table["y"]).reshape(-1, 6).mean(axis=1)[96:191]
    calibrated, raw = map(float, re.search(r"Raw RMS error (\S+) (\S+)", words(page)).groups())
    assert raw == pytest.approx(np.sqrt(np.mean(error**2)), rel=1e-3)
    assert calibrated < raw


def test_each_target_has_its_own_section(folder):
    (folder / "c.toml").write_text(
        'name = "two"\n[targets.good]\nfeatures = ["raw"]\ntarget = "y"\n'
        '[targets.poor]\nfeatures = ["temp"]\ntarget = "y"\n'
    )
    _, good, poor = replay(folder, network(keys=1))[1].split('<h2 class="target">')
    assert (good[:4], poor[:4]) == ("good", "poor")
    assert headlines(good)[0] < headlines(poor)[0] / 2


def test_the_first_example_gives_a_report_with_every_figure(folder):
    examples = ROOT / "config/examples"
    for action in "replay", "evaluate":
        command(action, examples / "colocation.toml", examples / "colocation.csv", "--report", "report.html")
        page = (folder / "report.html").read_text(encoding="utf-8")
        error, no_sensor, r2, coverage = headlines(page)
        assert (error < no_sensor / 4, r2 > 0.95, coverage > 90) == (True, True, True)
        assert DASH not in page
        assert all(figure.count("<path") > 1 for figure in page.split("<figure")[1:])


def test_in_a_browser_any_key_opens_and_keys_stay_text(folder, browser):
    names = {"s1": '<img src=x onerror="document.title=1">', "s2": "</script>$\\frac{&amp; 温度"}
    table = network(keys=120, days=2)
    table["key"] = [names.get(key, key) for key in table["key"]]
    replay(folder, table)

    def texts(selector):
        return [element.text for element in browser.find_elements(By.CSS_SELECTOR, selector)]

    browser.get((folder / "report.html").as_uri())
    browser.find_element(By.XPATH, "//button[.='RMS error']").click()
    best = browser.find_element(By.CSS_SELECTOR, ".keys tbody a")
    best.click()
    assert texts("details:last-of-type[open] bdi") == [best.text]
    assert browser.find_element(By.CSS_SELECTOR, "details:last-of-type svg").size["width"] > 500
    browser.find_element(By.TAG_NAME, "input").send_keys("SCRIPT")
    assert texts(".keys tbody a") == [names["s2"]]
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.title == "ozone: calibration report"
    assert console_errors(browser) == []


def test_it_can_be_read_on_a_phone_and_on_portrait_paper(folder, browser):
    _, page = replay(folder, network(keys=6, days=6))
    browser.get((folder / "report.html").as_uri())
    cells = [cell.text for cell in browser.find_elements(By.CSS_SELECTOR, ".keys tbody tr:last-child > *")]
    for width, height in (8.27, 11.69), (8.5, 11):
        pdf = browser.execute_cdp_cmd("Page.printToPDF", {"paperWidth": width, "paperHeight": height})
        printed = subprocess.run(
            ["pdftotext", "-layout", "-", "-"], input=base64.b64decode(pdf["data"]), capture_output=True
        )
        assert cells in [line.split() for line in printed.stdout.decode().splitlines()]

    phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        assert browser.execute_script("return document.documentElement.scrollWidth") == 390
        plots = browser.find_elements(By.CSS_SELECTOR, "details:first-of-type .area")
        assert min(plot.size["width"] for plot in plots) > 250
        assert plots[0].find_element(By.CLASS_NAME, "y").size["height"] >= 12
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert not re.search(r'class="[xy]-label"><', page)


def test_in_a_large_fleet_the_worst_keys_are_listed_and_detailed(folder, monkeypatch):
    monkeypatch.setattr(document, "MOST_LISTED", 30)
    monkeypatch.setattr(document, "MOST_DETAILED", 2)
    table = network(keys=40, days=2)
    table["y"][-17] += 1e4
    _, page = replay(folder, table)
    assert "the worst 30 are listed" in page
    assert re.findall("<summary><h3><bdi>(.*?)<", page)[0] == table["key"][-17]
    assert page.count("<details") == 2


def test_memory_does_not_grow_with_the_rows(folder, monkeypatch):
    monkeypatch.setattr(spool, "RUN_BYTES", 1 << 20)

    def peak(rows):
        (folder / "in.csv").write_text(
            "key,time,raw,temp,y\n"
            + "".join(f"a,{1_700_000_000 + n},{n % 97},{n % 7},\n" for n in range(rows))
        )
        tracemalloc.start()
        try:
            command("replay", "c.toml", "in.csv", "--report", "report.html", "--output", "out.parquet")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)
    assert peak(900_000) < 1.3 * peak(300_000)


def changed(rows=60, **columns):
    table = network(keys=1)[:rows].astype(
        [("key", "O"), *((name, "f8") for name in ("time", "raw", "temp", "y"))]
    )
    for name, change in columns.items():
        table[name] = change(table[name])
    return table


AWKWARD = {
    "no rows": (changed(0), ""),
    "one row": (changed(1), ""),
    "no references": (changed(y=lambda y: np.nan), ""),
    "no times, no intercept": (changed(time=lambda time: np.nan), "intercept = false"),
    "constants": (changed(raw=np.ones_like, y=np.ones_like, time=np.max), "adaptive = false"),
    "wild times": (changed(10, time=lambda time: np.r_[0, 4e12, np.nan, time[3:]]), "degree = 2"),
    "huge values": (changed(raw=lambda x: x * 1e97, y=lambda y: y * 1e97), ""),
}


@pytest.mark.parametrize(("table", "model"), AWKWARD.values(), ids=AWKWARD)
def test_awkward_input_still_gives_a_report(folder, table, model):
    write_config(folder / "c.toml", f"[model]\n{model}", '["raw"]')
    _, page = replay(folder, table)
    assert page.count("<details") == min(len(table), 1)
    assert not re.search(r"[>:\s]-?(nan|inf)\b", page)
