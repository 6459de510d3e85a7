"""Timing a command from its start to its exit."""

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Run(NamedTuple):
    seconds: float
    resident_bytes: int
    """At its peak."""


def run(
    command: Sequence[object], env: Mapping[str, str] | None = None, output: Path = Path(os.devnull)
) -> Run:
    with output.open("wb") as file, tempfile.TemporaryFile() as errors:
        start = time.monotonic()
        with subprocess.Popen(list(map(str, command)), stdout=file, stderr=errors, env=env) as process:
            resident = _peak_resident_bytes(process)
        seconds = time.monotonic() - start
        errors.seek(0)
        assert process.returncode == 0, errors.read().decode()
    return Run(seconds, resident)


def _peak_resident_bytes(process: subprocess.Popen[bytes]) -> int:
    """Waits for the process to end."""
    watched, most = psutil.Process(process.pid), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            most = max(most, watched.memory_info().rss)
        time.sleep(0.003)
    return most
