import json
import subprocess
import sys
import tomllib

from tests.files import HEADER, csv_rows, write
from tests.support import ROOT, json_lines, streamer


def test_the_version_is_the_projects():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert streamer("--version").stdout == f"streamer {version}\n"


def test_help_loads_no_large_library():
    script = (
        "import json, sys, streamer.cli as c; c.parse(['run', 'a']); print(json.dumps(list(sys.modules)))"
    )
    modules = json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True).stdout)
    assert {"numpy", "pydantic", "numba"}.isdisjoint(modules)


def test_json_logs_are_one_object_a_line_errors_included(tmp_path):
    config = write(tmp_path / "config.toml", 'name = "test"')
    data = write(tmp_path / "data.csv", HEADER, *(row.replace(".", "x", 1) for row in csv_rows(2)))
    entries = json_lines(streamer("replay", config, data, "--log-format", "json", status=1).stderr)
    assert [entry["level"] for entry in entries] == ["warning", "info", "error"]
    assert "line 3: rejected" in entries[0]["message"]
