"""Accuracy on public co-location data: `python -m benchmarks.accuracy [FOLDER]`.

FOLDER (default ../shared) holds scoreboard.py, whose scenarios, scores and targets are used, and
data/colocation. With `--hold-out` it also tunes the constants without each source in turn, and scores that
source: a guide to what other data can expect.
"""

import argparse
import json
import runpy
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.table import print_table
from streamer import Fleet
from streamer.model.adaptive.constants import Constants
from streamer.model.posteriors import Posteriors
from streamer.model.results import Floats
from streamer.model.spec import ModelSpec

HEADER = ("reference", "RMSE", "target", "interval score", "target", "coverage", "tenth percentile", "")
SINGLE_KEY_SCENARIOS = ("always", "weekly", "spot", "never")
# The constants that the data had a say in. The rest follow from what the model promises.
TUNED = (
    "white_share", "slow_share", "slow_lifetime", "bend_share", "walk_rate", "slope_walk", "season",
    "drift_learning", "irrelevance", "sampling_time", "tail_weight",
)  # fmt: skip


class Scoreboard:
    """The scoreboard's own protocol, run in this process where the library can do it."""

    def __init__(self, folder: Path) -> None:
        self._board, self._data = runpy.run_path(str(folder / "scoreboard.py")), folder / "data/colocation"
        self._peers = json.loads((self._data / "baselines.json").read_text())
        self._load = cache(lambda name: self._board["load"](self._data / f"{name}.csv"))
        self.targets: dict[str, Any] = self._board["TARGETS"]

    def files(self, scenario: str) -> list[str]:
        return [name for name, peers in self._peers.items() if scenario in peers]

    def scores(self, scenario: str, constants: Constants = Constants()) -> Floats:  # noqa: B008
        """For each file: RMSE and interval score as shares of the best peer's, and coverage."""
        rows = []
        for name in self.files(scenario):
            data, best = self._load(name), self._peers[name][scenario]
            scored = [
                np.c_[data.y, self._predict(data, run, scenario, constants)][run.scored]
                for run in self._board["plan"](data, scenario)
            ]
            rows.append(
                np.divide(self._board["score"](*np.vstack(scored).T), [best["rmse"], best["interval"], 1])
            )
        return np.array(rows)

    def _predict(self, data: Any, run: Any, scenario: str, constants: Constants) -> Floats:
        y = np.where(run.learned, data.y, np.nan)
        if scenario == "between":
            return np.asarray(self._board["streamer"](data, run, scenario))
        if scenario in SINGLE_KEY_SCENARIOS:
            keys, slots = np.unique(data.key, return_inverse=True)
            posteriors = Posteriors(ModelSpec(tuple(data.features)), constants)
            posteriors.add(len(keys))
            made = posteriors.step(slots, 1000 * run.time, data.x, y, records=False)
            return np.column_stack([made.mean, made.lower, made.upper])
        order = np.argsort(run.time, kind="stable")
        pooled = Fleet(data.features, pool=True).update(
            data.key[order], data.x[order], y[order], run.time[order]
        )
        return np.column_stack([pooled.mean, pooled.lower, pooled.upper])[np.argsort(order)]


def figures(scores: Floats) -> tuple[float, float, float, float]:
    """Geometric means of the two shares, and the mean and tenth percentile of coverage."""
    rmse, interval = np.exp(np.log(scores[:, :2]).mean(axis=0))
    return rmse, interval, scores[:, 2].mean(), float(np.percentile(scores[:, 2], 10))


def _row(scenario: str, scores: Floats, target: Any) -> list[str]:
    rmse, interval, coverage, low = figures(scores)
    met = rmse <= target.rmse and interval <= target.interval and low >= target.low_coverage
    met = met and target.mean_coverage[0] <= coverage <= target.mean_coverage[1]
    shares = (f"{share:.2f}" for share in (rmse, target.rmse, interval, target.interval))
    return [scenario, *shares, f"{coverage:.1%}", f"{low:.1%}", "met" if met else "**missed**"]


def held_out(board: Scoreboard) -> Iterator[list[str]]:
    """Halve or double each tuned constant wherever the other sources favour that, and score the one left."""
    usual, names = Constants(), board.files("always")
    sources = np.array([name.partition("_")[0] for name in names])

    def all_scores(**changes: float) -> Floats:
        return np.array(
            [board.scores(scenario, usual._replace(**changes)) for scenario in SINGLE_KEY_SCENARIOS]
        )

    def losses(scores: Floats) -> Floats:
        return np.asarray((np.log(scores[..., 0]) + np.log(scores[..., 1]) / 2).mean(axis=0))

    result = all_scores()
    options = {name: [getattr(usual, name) * ratio for ratio in (1, 0.5, 2)] for name in TUNED}
    tried = {
        name: np.array([losses(result), *(losses(all_scores(**{name: value})) for value in values[1:])])
        for name, values in options.items()
    }
    for source in np.unique(sources):
        others = sources != source
        chosen = {name: options[name][tried[name][:, others].mean(axis=1).argmin()] for name in TUNED}
        result[:, ~others] = all_scores(**chosen)[:, ~others]
    for scenario, scores in zip(SINGLE_KEY_SCENARIOS, result, strict=True):
        yield _row(scenario, scores, board.targets[scenario])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parents[2] / "shared")
    parser.add_argument("--hold-out", action="store_true")
    arguments = parser.parse_args()
    if not (arguments.folder / "scoreboard.py").exists():
        sys.exit(
            f"{arguments.folder} has no scoreboard.py: name the folder that holds it and the public data"
        )
    board = Scoreboard(arguments.folder)
    rows = (_row(scenario, board.scores(scenario), target) for scenario, target in board.targets.items())
    print_table("As a share of the best peer, chosen in hindsight", HEADER, rows)
    if arguments.hold_out:
        print_table("With the constants tuned on the other sources", HEADER, held_out(board))


if __name__ == "__main__":
    main()
