"""Without a broker: `replay`, start-up and the report."""

import shutil
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import streamer
from benchmarks.lab import PEERS, Lab
from benchmarks.processes import seconds_of, time_lines
from benchmarks.table import Row, at_least, at_most, per_second
from benchmarks.workloads import Workload
from tests.harness import write_config
from tests.support import STREAMER

REPORT_HEADER = ("file", "`replay`", "with `--report`", "size of the report")

_SMALL = Workload(events=1000, keys=10)


def replay(lab: Lab) -> Iterator[Row]:
    long, short, sample = (lab.sized(Workload(events=rows)) for rows in (5_000_000, 500_000, 200_000))
    command, output = [*STREAMER, "replay", _config(lab)], lab.folder / "predictions"
    _median_seconds(lab, 1, "replay", _config(lab), _csv(lab, _SMALL))  # Compiles, if need be.
    ours, most = time_lines([*command, _csv(lab, long)], output, long.events)
    _, fewer = time_lines([*command, _csv(lab, short)], output, short.events)
    river, _ = time_lines(
        [sys.executable, PEERS / "river_replay.py", _csv(lab, sample)], output, sample.events
    )
    basis = f"{per_second(ours.rate)} and {per_second(river.rate)}"
    yield at_least("`replay`, 5,000,000 rows", ours.rate / river.rate, 25, "{:.1f} times a River loop", basis)
    basis = f"{most / 1e6:.0f} MB and {fewer / 1e6:.0f} MB"
    yield at_most("`replay`, memory", most / fewer, 1.1, "{:.2f} times that for 500,000 rows", basis)


def startup(lab: Lab) -> Iterator[Row]:
    yield at_most("`--help`", _median_seconds(lab, 5, "--help"), 0.3, "{:.2f} s")
    small = "replay", _config(lab), _csv(lab, _SMALL)
    yield at_most("`replay`, 1,000 rows", _median_seconds(lab, 5, *small), 1.5, "{:.2f} s")
    env = _read_only_install(lab.folder / "install")
    basis = f"{_median_seconds(lab, 1, *small, env=env):.0f} s the first time, which compiles"
    seconds = _median_seconds(lab, 5, *small, env=env)
    yield at_most("the same, installed read-only", seconds, 1.5, "{:.2f} s", basis)


def report(lab: Lab) -> Iterator[list[str]]:
    page = lab.folder / "report.html"
    for workload in _SMALL, lab.sized(Workload(events=1_000_000, keys=10_000)):
        command = "replay", _config(lab), _csv(lab, workload)
        bare, reported = (_median_seconds(lab, 1, *command, *more) for more in ((), ("--report", page)))
        label = f"{workload.events:,} rows, {workload.keys:,} keys"
        yield [label, f"{bare:.1f} s", f"{reported:.1f} s", f"{page.stat().st_size / 1e6:.1f} MB"]


def _config(lab: Lab) -> Path:
    return write_config(lab.folder, "127.0.0.1:9092", "files", **Workload().settings)


def _csv(lab: Lab, workload: Workload) -> Path:
    return workload.write_csv(lab.folder / f"{workload.events}-{workload.keys}.csv")


def _median_seconds(lab: Lab, runs: int, *arguments: object, env: dict[str, str] | None = None) -> float:
    return statistics.median(
        seconds_of(*arguments, output=lab.folder / "output", env=env) for _ in range(runs)
    )


def _read_only_install(folder: Path) -> dict[str, str]:
    """The environment for a copy of the package beside which nothing can be cached, even by root."""
    package = shutil.copytree(
        Path(streamer.__file__).parent, folder / "streamer", ignore=shutil.ignore_patterns("__pycache__")
    )
    for module in list(package.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    # An installer would have left bytecode there.
    bytecode = {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    return bytecode | {
        "PYTHONPATH": str(folder),
        "XDG_CACHE_HOME": str(folder / "cache"),
        "NUMBA_CACHE_DIR": "",
    }
