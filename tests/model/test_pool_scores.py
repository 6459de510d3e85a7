"""The pool on public co-location data must not get worse than its last figures."""

import json
import runpy

import numpy as np
import pytest

from streamer import Fleet
from tests.support import shared

# RMSE and interval score as shares of the best peer's, and the tenth percentile of coverage.
LAST_FIGURES = {"anchored": (0.98, 1.01, 0.93), "borrowed": (0.88, 0.93, 0.88)}


@pytest.fixture(scope="module")
def figures():
    """A function of a scenario, that gives a row of figures for each file that has the one named `among`."""
    board, folder = runpy.run_path(str(shared("scoreboard.py"))), shared("data/colocation")
    baselines = json.loads((folder / "baselines.json").read_text())
    files = {
        name: board["load"](folder / f"{name}.csv") for name in baselines if "anchored" in baselines[name]
    }

    def scored(data, run, pool):
        order, y = np.argsort(run.time, kind="stable"), np.where(run.learned, data.y, np.nan)
        made = Fleet(data.features, pool=pool).update(
            data.key[order], data.x[order], y[order], run.time[order]
        )
        return np.c_[data.y[order], made.mean, made.lower, made.upper][run.scored[order]]

    def figures(scenario, among):
        rows = []
        for name in (name for name in files if among in baselines[name]):
            runs, best = board["plan"](files[name], scenario), baselines[name][among]
            scores = board["score"](
                *np.vstack([scored(files[name], run, scenario != "never") for run in runs]).T
            )
            rows.append(np.divide(scores, [best["rmse"], best["interval"], 1]))
        return np.array(rows)

    return figures


@pytest.mark.parametrize("scenario", LAST_FIGURES)
def test_the_scores_are_no_worse_than_the_last_ones(figures, scenario):
    rows, (rmse, interval, coverage) = figures(scenario, scenario), LAST_FIGURES[scenario]
    assert (np.exp(np.log(rows[:, :2]).mean(axis=0)) <= [rmse + 0.01, interval + 0.02]).all()
    assert np.percentile(rows[:, 2], 10) >= coverage - 0.02
    assert 0.92 <= rows[:, 2].mean() <= 0.98
    if scenario == "anchored":
        over_never = rows[:, 0] / figures("never", "anchored")[:, 0]
        assert over_never.max() <= 1.05
        assert np.exp(np.log(over_never).mean()) <= 0.95
