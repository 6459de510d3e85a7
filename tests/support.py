"""Helpers that tests of every part share."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
STREAMER = [sys.executable, "-m", "streamer"]
_PORT_TURNS = count(os.getpid() * 613)


def streamer(*arguments, status=0, **options):
    """Run the command as a user would, and check its exit status."""
    options.setdefault("timeout", 300)
    done = subprocess.run([*STREAMER, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == status, f"exit status {done.returncode}:\n{done.stderr}"
    return done


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def shared(name):
    """A path in the folder of public data beside the checkout, which is not part of the project."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"the public data is not at ../shared/{name}")
    return path


def unavailable(reason):
    """Skip for want of a program, except in CI, which installs them all."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def free_port():
    """Below the ports that the system gives to connections, one of which could take it before it is used."""
    while True:
        port = 10_000 + next(_PORT_TURNS) % 20_000
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


def wait_for(condition, seconds=60, what="the condition"):
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up after {seconds} s waiting for {what}"
        time.sleep(0.05)
    return value
