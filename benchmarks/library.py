"""The library: a table beside polars-online, and one event a call beside the last release."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet

from benchmarks.lab import Lab
from benchmarks.peers.install import PEERS, last_release, polars_online_python
from benchmarks.table import Row, at_least, at_most, per_second
from benchmarks.workloads import Workload
from tests.support import ROOT

_ONE_AT_A_TIME = """
import time, numpy, streamer
random = numpy.random.default_rng(0)
x = random.normal(10, 3, (20_000, 3))
events = list(zip(x.tolist(), random.normal(x.sum(axis=1)).tolist(), range(1_700_000_000, 1_700_020_000)))
rounds = []
for _ in range(7):
    model, start = streamer.Model(3), time.thread_time()
    for event in events:
        model.update(*event)
    rounds.append(time.thread_time() - start)
print(1e6 * min(rounds) / len(events))
"""


def library(lab: Lab) -> Iterator[Row]:
    workload = lab.sized(Workload())
    path = lab.file(workload, ".parquet")
    for name, adaptive, peer, target in ("default", True, "kalman", 1), ("textbook", False, "rls", 2):
        theirs = float(subprocess.check_output([polars_online_python(), PEERS / "online.py", peer, path]))
        ours = _seconds(workload, path, adaptive)
        basis = f"{per_second(workload.events / ours)} and {per_second(workload.events / theirs)}"
        yield at_least(
            f"library, a table, {name} model", theirs / ours, target, f"{{:.2f}} times `{peer}`", basis
        )
    ours, before = (
        float(subprocess.check_output([sys.executable, "-c", _ONE_AT_A_TIME], cwd=folder))
        for folder in (ROOT, last_release())
    )
    basis = f"{ours:.2f} µs and {before:.2f} µs"
    yield at_most("library, one event a call", ours / before, 1, "{:.2f} times 0.1.0's time", basis)


def _seconds(workload: Workload, path: Path, adaptive: bool) -> float:
    """The least of three rounds, as for the peer."""
    from streamer import Fleet

    table, rounds = pyarrow.parquet.read_table(path), []
    table = table.set_column(1, "time", table["time"].cast("timestamp[ms]"))
    for _ in range(3):
        start = time.perf_counter()
        Fleet(workload.feature_names, adaptive=adaptive).update(table)
        rounds.append(time.perf_counter() - start)
    return min(rounds)
