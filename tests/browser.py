"""Headless Chromium, for the tests of pages."""

import os
import shutil
from contextlib import contextmanager

from selenium import webdriver

from tests.support import unavailable


@contextmanager
def chromium(width=1360, height=900):
    """A Selenium driver for the installed browser, which can resolve no name and so stays on this host."""
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser and driver):
        unavailable("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for argument in (
        "--headless=new",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--no-proxy-server",
        "--blink-settings=primaryHoverType=2,availableHoverTypes=2",  # As if it had a mouse.
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--window-size={width},{height}",
    ):
        options.add_argument(argument)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium will not start as root without it.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


def resize(session, width, height):
    """Set the size of the page itself: a window cannot be made as narrow as a phone."""
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    session.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


def texts(session, selector):
    """The text of each match. It is read in one script, as a live page may change between two."""
    script = "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent.trim())"
    return session.execute_script(script, selector)


def in_view(session, selector):
    script = """const box = document.querySelector(arguments[0]).getBoundingClientRect();
        return box.height > 0 && box.top >= 0 && box.bottom <= innerHeight"""
    return session.execute_script(script, selector)


def console_errors(session):
    """Script errors, failed loads and refusals by the page's security policy since the last call."""
    return [entry["message"] for entry in session.get_log("browser") if entry["level"] == "SEVERE"]
