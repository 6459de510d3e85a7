"""Without a broker: `replay` beside polars-online, start-up, and the other commands that read a file."""

import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import streamer
from benchmarks.lab import Lab
from benchmarks.peers.install import PEERS, last_release, polars_online_python
from benchmarks.processes import Run, run
from benchmarks.table import Row, at_least, at_most, per_second
from benchmarks.workloads import Workload
from tests.harness import write_config
from tests.support import STREAMER

COMMANDS_HEADER = ("command, from start to exit", "1,000 rows", "2,000,000 rows", "memory")

_SMALL = Workload(events=1000, keys=10)
_MEDIUM = Workload(events=2_000_000)
_LARGE = Workload(events=10_000_000)


def replay(lab: Lab) -> Iterator[Row]:
    large = lab.sized(_LARGE)
    _command(lab, "replay", _SMALL)  # Compiles, if need be.
    for work, suffix, written in (
        ("CSV to JSON lines", ".csv", ".jsonl"),
        ("Parquet to Parquet", ".parquet", ".parquet"),
    ):
        source, output = lab.file(large, suffix), lab.folder / f"predictions{written}"
        commands = (
            [*STREAMER, "replay", _config(lab, large), source, "--output", output],
            [polars_online_python(), PEERS / "online.py", "kalman", source, output],
        )
        seconds = []
        for command in commands * 2:
            seconds.append(run(command).seconds)
            output.unlink()
        ours, theirs = large.events / min(seconds[::2]), large.events / min(seconds[1::2])
        basis = f"{per_second(ours)} and {per_second(theirs)}"
        yield at_least(f"`replay`, {work}", ours / theirs, 1, "{:.2f} times polars-online", basis)


def startup(lab: Lab) -> Iterator[Row]:
    small = [*STREAMER, "replay", _config(lab, _SMALL), lab.file(_SMALL, ".csv")]
    for work, command in ("`--help`", [*STREAMER, "--help"]), ("`replay`, 1,000 rows", small):
        ours = _median_seconds(command)
        with chdir(last_release()):
            before = _median_seconds(command)
        yield at_most(work, ours / before, 1, "{:.2f} times 0.1.0's time", f"{ours:.2f} s and {before:.2f} s")
    with chdir(lab.folder):
        env, start = _read_only_install(lab.folder / "install"), time.monotonic()
        with subprocess.Popen(small, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=env) as process:
            process.stderr.readline()
            first_line = time.monotonic() - start
            process.communicate()
        compiled = time.monotonic() - start
        basis = f"results after {compiled:.0f} s; the next run takes {run(small, env).seconds:.1f} s"
    yield at_most(
        "the first run, installed read-only", first_line, 5, "a progress line after {:.1f} s", basis
    )


def commands(lab: Lab) -> Iterator[list[str]]:
    page, database = lab.folder / "report.html", lab.folder / "state.db"
    for label, (command, *options), changes in (
        ("`replay`", ["replay"], {}),
        ("`replay`, with the pool", ["replay"], {"form": "pooled"}),
        ("`replay`, two derived features", ["replay"], {"form": "derived"}),
        ("`replay`, three targets", ["replay"], {"targets": 3}),
        ("`replay`, 16 terms", ["replay"], {"features": 15}),
        ("`replay --state`", ["replay", "--state", database], {}),
        ("`replay --report`", ["replay", "--report", page], {}),
        ("`reprocess`", ["reprocess"], {}),
        ("`evaluate --train 30m`", ["evaluate", "--train", "30m"], {}),
    ):
        runs = []
        for workload in _SMALL, _SMALL, lab.sized(_MEDIUM):  # The first may have to compile.
            database.unlink(missing_ok=True)
            runs.append(_command(lab, command, replace(workload, **changes), *options))
        yield [
            label,
            *(f"{each.seconds:.1f} s" for each in runs[1:]),
            f"{runs[-1].resident_bytes / 1e6:.0f} MB",
        ]


def _command(lab: Lab, command: str, workload: Workload, *options: object) -> Run:
    return run([*STREAMER, command, _config(lab, workload), lab.file(workload, ".csv"), *options])


def _config(lab: Lab, workload: Workload) -> Path:
    return write_config(lab.folder, "127.0.0.1:9092", "files", **workload.settings)


def _median_seconds(command: list[object]) -> float:
    return statistics.median(run(command).seconds for _ in range(7))


def _read_only_install(folder: Path) -> dict[str, str]:
    """The environment for a copy of the package beside which nothing can be cached, even by root."""
    package = shutil.copytree(
        Path(streamer.__file__).parent, folder / "streamer", ignore=shutil.ignore_patterns("__pycache__")
    )
    for module in list(package.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    # An installer would have left bytecode there.
    bytecode = {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    return (
        os.environ
        | bytecode
        | {
            "PYTHONPATH": str(folder),
            "XDG_CACHE_HOME": str(folder / "cache"),
            "NUMBA_CACHE_DIR": "",
        }
    )
