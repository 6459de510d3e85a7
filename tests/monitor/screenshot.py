"""Take docs/images/page.png from the demo: `python -m tests.monitor.screenshot`."""

import subprocess
import time

from tests.browser import chromium
from tests.support import ROOT, STREAMER, free_port

WIDTH, SECONDS = 1360, 33

if __name__ == "__main__":
    port = free_port()
    with subprocess.Popen([*STREAMER, "demo", "--port", str(port)], stdout=subprocess.DEVNULL) as demo:
        try:
            with chromium(WIDTH) as browser:
                time.sleep(SECONDS)
                browser.get(f"http://127.0.0.1:{port}/?key=swapped")
                browser.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
                browser.refresh()
                height = browser.execute_script("return document.querySelector('footer').offsetTop")
                size = {"width": WIDTH, "height": height, "deviceScaleFactor": 1.5, "mobile": False}
                browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
                browser.save_screenshot(ROOT / "docs/images/page.png")
        finally:
            demo.terminate()
