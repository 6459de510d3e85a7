import csv
import re
import shlex
import subprocess

import pytest

from tests.files import command
from tests.support import ROOT, shared


def rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_network_howto_runs_and_does_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "toco_toucan_RT01_raw.csv", "airnowtech_example_reference_data.csv":
        (tmp_path / name).symlink_to(shared(f"data/as-published/{name}"))
    page = (ROOT / "docs/howto-network.md").read_text(encoding="utf-8")
    (tmp_path / "ozone.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.S)[1], encoding="utf-8")
    done = {}
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.S)).splitlines():
        program, *words = shlex.split(line)
        if program == "streamer":
            done[words[words[0] == "state"]] = command(*words)
        else:
            subprocess.run(line, shell=True, check=True)

    assert "fits far better" not in done["evaluate"].stderr
    assert re.search(r"1\. \w+\.toml.*\n2\. \w+\.toml", done["evaluate"].stdout)

    freeze = done["history"].lines[-1]
    provisional = [row for row in rows(tmp_path / "provisional.csv") if row["mean"]]
    assert (freeze["reason"], {row["calibration"] for row in provisional}) == ("freeze", {str(freeze["id"])})
    (exported,), last = rows(tmp_path / "coefficients.csv"), rows(tmp_path / "deployed.csv")[-1]
    value = sum(float(exported[term]) * float(last.get(term, 1)) for term in freeze["terms"])
    assert float(provisional[-1]["mean"]) == pytest.approx(value)

    final = rows(tmp_path / "final.csv")
    assert f"{sum(int(row['input.readings']) for row in final)} readings" in done["reprocess"].stderr
    assert 700 < len(final) <= 31 * 24
    assert all(float(row["lower"]) < float(row["mean"]) < float(row["upper"]) for row in final)
    latest = command("state", "history", "ozone.toml", "default", "--state", "network.db").lines[-1]
    assert (latest["reason"], latest["n"]) == ("freeze", 665)
