"""A River loop from CSV to JSON lines: predict each row, then learn it.

Usage: river_replay.py FILE, whose columns are key, time, x0, x1, x2 and y.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import orjson
from river.linear_model import BayesianLinearRegression


def replay(path: Path) -> None:
    models = defaultdict(BayesianLinearRegression)
    # Its own buffer, in case PYTHONUNBUFFERED is set.
    with path.open(newline="") as file, open(sys.stdout.fileno(), "wb", 1 << 20, closefd=False) as output:
        rows = csv.reader(file)
        next(rows)
        for key, time, x0, x1, x2, target in rows:
            model, y = models[key], float(target)
            x = {"one": 1.0, "x0": float(x0), "x1": float(x1), "x2": float(x2)}
            prediction = model.predict_dist_one(x)
            model.learn_one(x, y)
            mean, deviation = prediction.mu, prediction.sigma
            line = {
                "key": key,
                "time": int(time),
                "mean": mean,
                "variance": deviation**2,
                "lower": mean - 1.96 * deviation,
                "upper": mean + 1.96 * deviation,
                "y": y,
            }
            output.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))


if __name__ == "__main__":
    replay(Path(sys.argv[1]))
