"""Small and large fleets at rest: memory, restore, HTTP and the state tools."""

import statistics
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, replace
from functools import cache

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.lab import Fleet, Lab, scraped_worker
from benchmarks.peers.install import last_release
from benchmarks.processes import run
from benchmarks.table import Row, at_most
from benchmarks.workloads import Workload
from tests.harness import Worker
from tests.support import STREAMER, wait_for

HTTP_HEADER = ("request to an idle worker", "1,000 keys", "1,000,000 keys")
TOOLS_HEADER = ("`streamer state`, on Kafka", "1,000 keys", "100,000 keys")

_READINGS_A_KEY = 8
"""Enough to fill each posterior, which would otherwise be zeros that compress to nothing."""
_PATHS = (
    "/metrics",
    "/",
    "/api/fleet",
    "/api/keys",
    "/api/posterior?key=sensor-1",
    "/api/predict?key=sensor-1&x=400,20,55",
)


@dataclass(frozen=True)
class Restarted:
    keys: int
    resident_bytes: int
    """The more of what the worker that learned the keys had, and the one that restored them."""
    seconds_to_learn: float
    seconds_to_ready: float
    request_seconds: dict[str, float]


def million(lab: Lab) -> Iterator[Row]:
    ours = _restarted(lab, 1_000_000)
    with chdir(last_release()):
        before = _restarted.__wrapped__(lab, 1_000_000)
    basis = f"{ours.resident_bytes / 1e6:,.0f} MB and {before.resident_bytes / 1e6:,.0f} MB"
    yield at_most(
        "1,000,000 keys, memory",
        ours.resident_bytes / before.resident_bytes,
        1,
        "{:.2f} times 0.1.0's",
        basis,
    )
    for work, figure, most in ("learning", "seconds_to_learn", 1), ("restore", "seconds_to_ready", 2):
        seconds = getattr(ours, figure), getattr(before, figure)
        basis = "{:.1f} s and {:.1f} s".format(*seconds)
        yield at_most(f"the same, {work}", seconds[0] / seconds[1], most, "{:.2f} times 0.1.0's time", basis)


def http(lab: Lab) -> Iterator[list[str]]:
    fleets = _restarted(lab, 1000), _restarted(lab, 1_000_000)
    for path in _PATHS:
        times = (f"{1000 * fleet.request_seconds[path]:.0f} ms" for fleet in fleets)
        yield [f"`{path.partition('?')[0]}`", *times]


def tools(lab: Lab) -> Iterator[list[str]]:
    small, large = _tool_seconds(lab, 1000), _tool_seconds(lab, 100_000)
    for tool in small:
        yield [f"`{tool}`", f"{small[tool]:.1f} s", f"{large[tool]:.1f} s"]


@contextmanager
def _learned(lab: Lab, keys: int) -> Iterator[tuple[Fleet, Workload, int, float]]:
    """A stopped fleet, with its input, and the memory and the seconds that its worker took."""
    workload = lab.sized(Workload(keys=keys, per_message=_READINGS_A_KEY))
    workload = replace(workload, events=workload.keys * _READINGS_A_KEY)
    with lab.fleet(workload) as fleet:
        with scraped_worker(fleet) as worker:
            rate = lab.time_workers(fleet, workload, [worker], stop=False).rate
            resident = _resident_bytes(worker)
            worker.stop()
        yield fleet, workload, resident, workload.events / rate


@cache
def _restarted(lab: Lab, keys: int) -> Restarted:
    with _learned(lab, keys) as (fleet, workload, learning_bytes, learning_seconds):
        start = time.monotonic()
        with scraped_worker(fleet) as worker:
            worker.wait_ready()
            seconds = time.monotonic() - start
            wait_for(lambda: _keys_counted(worker) == workload.keys, 300, "the census of restored keys")
            requests = {path: _request_seconds(worker, path) for path in _PATHS}
            resident = max(learning_bytes, _resident_bytes(worker))
            return Restarted(workload.keys, resident, learning_seconds, seconds, requests)


def _resident_bytes(worker: Worker) -> int:
    return psutil.Process(worker.process.pid).memory_info().rss


def _keys_counted(worker: Worker) -> float:
    time.sleep(0.2)
    lines = [line for line in worker.get("/metrics").splitlines() if line.startswith("streamer_keys{")]
    families = text_string_to_metric_families("\n".join(lines))
    return sum(sample.value for family in families for sample in family.samples)


def _request_seconds(worker: Worker, path: str) -> float:
    times = []
    for turn in range(5):
        time.sleep(0.03 * turn)  # Out of step with the worker's own wait for input.
        start = time.monotonic()
        assert worker.get(path), path
        times.append(time.monotonic() - start)
    return statistics.median(times)


def _tool_seconds(lab: Lab, keys: int) -> dict[str, float]:
    backup, listing = lab.folder / "backup.jsonl", lab.folder / "listing"
    with _learned(lab, keys) as (fleet, workload, *_):

        def state(tool: str, *arguments: object) -> float:
            return run([*STREAMER, "state", tool, fleet.config, *arguments], output=listing).seconds

        seconds = {"show": state("show", "sensor-1"), "list": state("list")}
        assert listing.read_bytes().count(b"\n") == workload.keys
        return seconds | {
            "export": state("export", backup),
            "export --format csv": state("export", coefficients := lab.folder / "coefficients.csv"),
            "set": state("set", coefficients),
            "history": state("history", "sensor-1"),
            "freeze": state("freeze", "sensor-1"),
            "import": state("import", backup, "--overwrite"),
            "reset": state("reset", "sensor-1"),
            "expire": state("expire", "--idle", "1d"),
        }
