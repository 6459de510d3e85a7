"""`reprocess` on public co-location data, with the first and last two weeks referenced."""

import csv
import json
import re
import runpy
from threading import Lock

import numpy as np

from tests.files import command
from tests.support import shared


def test_the_scoreboard_is_no_worse_than_its_last_figures(tmp_path):
    config, rows, one_at_a_time = tmp_path / "c.toml", tmp_path / "in.csv", Lock()

    def reprocessed(data, run, scenario):
        with one_at_a_time:
            config.write_text(f'name = "score"\n[input]\nfeatures = {json.dumps(data.features)}')
            columns = data.key, run.time, np.where(run.learned, data.y.astype(str), ""), *data.x.T
            with rows.open("w", newline="") as file:
                csv.writer(file).writerows(
                    [["key", "time", "y", *data.features], *zip(*columns, strict=True)]
                )
            lines = command("reprocess", config, rows).lines
        return np.array([[line[name] for name in ("mean", "lower", "upper")] for line in lines], float)

    board = runpy.run_path(str(shared("scoreboard.py")))
    _, summary = board["judge"](shared("data/colocation"), "between", reprocessed)
    figures = re.match(r"between (\S+)/\S+ (\S+)/\S+ cover (\d+)% low (\d+)%", summary).groups()
    rmse, interval, coverage, low_coverage = map(float, figures)
    assert (rmse <= 1.05, interval <= 1.19, 92 <= coverage <= 98, low_coverage >= 84) == (True,) * 4, summary
