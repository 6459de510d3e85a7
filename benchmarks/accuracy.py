"""Accuracy on public co-location data: `python -m benchmarks.accuracy [FOLDER]`.

FOLDER (default ../shared) holds scoreboard.py, whose protocol and scores are used, and data/colocation.
"""

import json
import runpy
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.table import print_table
from streamer import Fleet

MODELS = ("adaptive", "textbook", "repeat the last reference")
HEADER = ("reference", "model", "RMSE", "interval score", "coverage")


def _seconds(text: str) -> float:
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _repeat_last(keys: list[str], references: np.ndarray) -> np.ndarray:
    last: dict[str, float] = {}
    means = []
    for key, y in zip(keys, references, strict=True):
        means.append(last.get(key, np.nan))
        last[key] = means[-1] if np.isnan(y) else y
    return np.array(means)


def _scores(board: dict[str, Any], path: Path, scenario: str) -> dict[str, dict[str, float]]:
    features, steps = board["plan"](path, scenario)
    table, learned, scored = zip(*steps, strict=True)
    keys, times = [row[0] for row in table], [_seconds(row[1]) for row in table]
    numbers, scored = np.array([row[2:] for row in table], dtype=float), np.array(scored)
    y, references = numbers[:, 0], np.where(learned, numbers[:, 0], np.nan)
    forecasts = []
    for adaptive in (True, False):
        predicted = Fleet(features, adaptive=adaptive).update(keys, numbers[:, 1:], references, times)
        forecasts.append((predicted.mean, predicted.lower, predicted.upper))
    forecasts.append((_repeat_last(keys, references),) * 3)
    return {
        model: board["score"](y[scored], *(column[scored] for column in forecast))
        for model, forecast in zip(MODELS, forecasts, strict=True)
    }


def _rows(
    scenario: str, scores: list[dict[str, Any]], baselines: list[dict[str, float]]
) -> Iterator[list[str]]:
    """Geometric means over the files of each score as a share of its baseline, and the range of coverage."""
    for model in MODELS:
        rmse, interval = (
            np.exp(
                np.mean(
                    [
                        np.log(ours[model][name] / base[name])
                        for ours, base in zip(scores, baselines, strict=True)
                    ]
                )
            )
            for name in ("rmse", "interval")
        )
        coverage = [ours[model]["coverage"] for ours in scores]
        bands = [f"{interval:.2f}", f"{min(coverage):.1%} to {max(coverage):.1%}"]
        yield [scenario, model, f"{rmse:.2f}", *(["", ""] if model == MODELS[-1] else bands)]


def against_river(board: dict[str, Any], data: Path) -> Iterator[list[str]]:
    peers = json.loads((data / "baselines.json").read_text())
    for scenario in board["TARGETS"]:
        scores = [_scores(board, data / f"{name}.csv", scenario) for name in peers]
        yield from _rows(scenario, scores, [peer[scenario]["tuned"] for peer in peers.values()])


def from_a_later_start(board: dict[str, Any], data: Path) -> Iterator[list[str]]:
    """The same files without their first third, so that each sensor is calibrated in other weather."""
    with TemporaryDirectory() as folder:
        for source in data.glob("*.csv"):
            header, *lines = source.read_text().splitlines(keepends=True)
            Path(folder, source.name).write_text(header + "".join(lines[len(lines) // 3 :]))
        for scenario in board["TARGETS"]:
            scores = [_scores(board, path, scenario) for path in sorted(Path(folder).iterdir())]
            yield from _rows(scenario, scores, [ours["textbook"] for ours in scores])


def main(folder: Path) -> None:
    if not (folder / "scoreboard.py").exists():
        sys.exit(f"{folder} has no scoreboard.py: name the folder that holds it and the public data")
    board, data = runpy.run_path(str(folder / "scoreboard.py")), folder / "data" / "colocation"
    print_table("As a share of River tuned in hindsight", HEADER, against_river(board, data))
    print_table(
        "From a later start, as a share of the textbook model", HEADER, from_a_later_start(board, data)
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2] / "shared")
