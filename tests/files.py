"""Small made-up inputs, and the command run in this process, which spares its start-up."""

import io
import logging
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import numpy as np

from streamer.cli import main
from tests.support import json_lines

HEADER = "key,time,x,y\n"


class Done(NamedTuple):
    stdout: str
    stderr: str

    @property
    def lines(self):
        return json_lines(self.stdout)


def command(*arguments, status=0):
    stdout, stderr = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
    handler = logging.StreamHandler(stderr)
    logging.getLogger("streamer").addHandler(handler)
    try:
        with redirect_stdout(stdout), redirect_stderr(stderr):
            result = main(list(map(str, arguments)))
            sys.stdout.flush()
    finally:
        logging.getLogger("streamer").removeHandler(handler)
    assert result == status, stderr.getvalue()
    return Done(stdout.buffer.getvalue().decode(), stderr.getvalue())


def csv_rows(count, keys=("a", "b", "c"), seed=0):
    """Lines under HEADER, a minute apart, of y = 1 + 2x with noise."""
    random = np.random.default_rng(seed)
    x = random.uniform(0, 10, count)
    y = 1 + 2 * x + random.normal(0, 0.1, count)
    return [
        f"{keys[row % len(keys)]},{1_700_000_000 + 60 * row},{x[row]:.4f},{y[row]:.4f}\n"
        for row in range(count)
    ]


def write(path, *parts):
    path.write_text("".join(parts), encoding="utf-8")
    return path
