"""Workers forked from a process that has loaded the libraries, which is most of what a start costs.

The campaign starts hundreds. The recovery times are measured on the real command.
"""

import faulthandler
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from streamer.cli import main
from streamer.settings import load_settings

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, "tests.faults.preloaded"])
_lock = threading.Lock()
"""multiprocessing loses an exit status that two threads ask for at once."""


class Forked:
    """As much of `subprocess.Popen` as a `Worker` uses."""

    def __init__(self, arguments, log, env, mutate=None):
        """`mutate` is called in the new process, with its settings, before the command runs."""
        self._process = _forks.Process(target=_run, args=(arguments, log, env, mutate), daemon=True)
        with _lock:
            self._process.start()

    @property
    def returncode(self):
        return self.poll()

    def poll(self):
        with _lock:
            return self._process.exitcode

    def wait(self, seconds=float("inf")):
        deadline = time.monotonic() + seconds
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("streamer run", seconds)
            time.sleep(0.02)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self._process.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(arguments, log, env, mutate):
    os.environ.update(env)
    multiprocessing.current_process().daemon = False  # A worker may start a compiler.
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    faulthandler.enable()
    if mutate:
        mutate(load_settings(Path(arguments[1])))
    sys.exit(main(arguments))
