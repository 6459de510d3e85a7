import json
import os
import pty
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from urllib.request import urlopen

from streamer.tools.demo import READINGS_A_SECOND
from tests.support import STREAMER, free_port, streamer

GLYPHS = "_.-=*#"
HEADLINE = r"raw error ([\d.]+), calibrated error ([\d.]+), median curve uncertainty ([\d.]+)"


def environment(**variables):
    return os.environ | {"STREAMER_HTTP__PORT": "0"} | variables


@contextmanager
def running(*arguments, **options):
    # A test run in the background inherits an ignored SIGINT; a user's terminal does not.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*STREAMER, "demo", *arguments], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_piped_demo_shows_the_error_and_uncertainty_fall_serves_http_and_stops_on_ctrl_c():
    port = free_port()
    variables = environment(STREAMER_HTTP__PORT=str(port), PYTHONIOENCODING="ascii")
    with running(env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        url = f"http://127.0.0.1:{port}"
        assert url in process.stdout.readline()
        lines = [process.stdout.readline() for _ in range(3)]
        with urlopen(f"{url}/metrics") as metrics, urlopen(f"{url}/api/posterior?key=swapped") as posterior:
            events = re.search(r"^streamer_events_total\S* (\S+)", metrics.read().decode(), re.MULTILINE)
            assert float(events[1]) >= 3 * READINGS_A_SECOND
            assert json.load(posterior)["terms"] == ["intercept", "raw"]
        process.send_signal(signal.SIGINT)
        table, errors = process.communicate(timeout=30)

    assert process.returncode == 0, errors
    raw, calibrated, _ = map(float, re.search(HEADLINE, lines[-1]).groups())
    assert calibrated < raw / 3
    # The uncertainty falls within the first second, to the floor that the drift sets, so its bars show it.
    trends = [
        [GLYPHS.index(bar) for bar in bars] for bars in re.findall(r"sensor-.*\|([-_.=*#]{5,}) ", table)
    ]
    assert len(trends) == 6
    assert sum(trend[-1] for trend in trends) < sum(trend[0] for trend in trends) / 2
    assert re.search("never-referenced.*borrowed", table)
    assert "\x1b" not in "".join(lines) + table


def test_on_a_terminal_the_demo_redraws_one_table_and_ends_when_told():
    ours, theirs = pty.openpty()
    variables = environment(TERM="xterm", COLUMNS="80")
    with running("--seconds", "1", env=variables, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # Linux's way of saying that the terminal has closed.
            while block := os.read(ours, 65536):
                shown += block
        os.close(ours)
        assert process.wait(30) == 0
    cursor_up, show_cursor = b"\x1b[1A", b"\x1b[?25h"
    assert cursor_up in shown
    assert shown.rindex(show_cursor) > shown.rindex(b"drifting")
    assert b"lost-reference" in shown


def test_a_wrong_variable_is_named():
    done = streamer("demo", "--seconds", "1", env=environment(STREAMER_HTTP__PORT="many"), status=2)
    assert "http.port" in done.stderr
