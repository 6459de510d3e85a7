"""docs/howto-bench.md, run as it is written."""

import re
import shlex

import pytest

from tests.files import command, write
from tests.support import ROOT


def test_the_scale_reads_400_kg_after_each_step(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/howto-bench.md").read_text()
    names = re.findall(r"`(\w+\.(?:toml|csv))`", page)
    for name, text in zip(names, re.findall(r"```(?:toml|csv)\n(.*?)```", page, re.DOTALL), strict=True):
        write(tmp_path / name, text)
    *replays, history = (
        command(*shlex.split(line)).lines for line in re.findall(r"^streamer (.*)", page, re.MULTILINE)
    )
    assert len(replays) == 3
    for predictions in replays:
        assert (predictions[-1]["mean"], predictions[-1]["status"]) == (pytest.approx(400, abs=0.05), "ok")
        assert "outlier" not in [each["status"] for each in predictions]
    assert [record["reason"] for record in history] == [
        "first",
        "calibration",
        "tare",
        "calibration",
        "calibration",
    ]
