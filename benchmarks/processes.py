"""Timing a command that needs no broker's help to be timed."""

import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.watch import Timing, cpu_seconds
from tests.support import STREAMER

_POLL_SECONDS = 0.01


def seconds_of(*arguments: object, output: Path, env: Mapping[str, str] | None = None) -> float:
    """Of a `streamer` command from start to exit, run in the folder of `output`."""
    command = [*STREAMER, *map(str, arguments)]
    with output.open("wb") as file:
        start = time.monotonic()
        done = subprocess.run(
            command, stdout=file, stderr=subprocess.PIPE, cwd=output.parent, env={**os.environ, **(env or {})}
        )
        seconds = time.monotonic() - start
    assert done.returncode == 0, done.stderr.decode()
    return seconds


def time_lines(command: Sequence[object], output: Path, lines: int) -> tuple[Timing, int]:
    """From a command's first output to its last, with the most bytes that it held resident."""
    samples, resident = {}, 0
    with output.open("wb") as file, psutil.Popen(command, stdout=file, stderr=subprocess.PIPE) as process:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_POLL_SECONDS)
                resident = max(resident, process.memory_info().rss)
                if size := output.stat().st_size:
                    samples.setdefault(size, (time.monotonic(), cpu_seconds(process)))
        assert process.wait() == 0, process.stderr.read().decode()
    with output.open("rb") as file:
        before = file.read(min(samples)).count(b"\n")
        after = sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))
    output.unlink()
    assert before + after == lines, f"{before + after} lines for {lines} rows"
    first, last = samples[min(samples)], samples[max(samples)]
    return Timing(after, max(last[0] - first[0], _POLL_SECONDS), last[1] - first[1]), resident
