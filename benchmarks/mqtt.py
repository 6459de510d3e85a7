"""An MQTT worker on a backlog in Mosquitto: its rate, and its memory with the page in use."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks.lab import Lab
from benchmarks.table import Row, at_most, per_second
from benchmarks.workloads import Workload
from streamer.backends.mqtt.commands import send
from streamer.settings import load_settings
from tests.files import write
from tests.harness import Worker
from tests.local.mosquitto import Mosquitto
from tests.support import streamer, wait_for

BACKLOG = Workload(events=60_000)


def rows(lab: Lab) -> Iterator[Row]:
    workload, folder = lab.sized(BACKLOG), lab.folder / "mqtt"
    folder.mkdir()
    with Mosquitto(folder) as broker:
        features = f"input.features = {workload.feature_names}\n"
        config = write(
            folder / "site.toml", f'name = "site"\nhttp.port = 0\nmqtt.port = {broker.port}\n', features
        )
        # This makes the session that keeps the backlog, and compiles the kernels.
        streamer("run", config, "--drain")
        batches = (([key.encode() for key in keys], values) for keys, values in workload.messages())
        send(load_settings(config), batches, references=False)
        with Worker(config) as worker:
            rate, resident = _drain(worker, folder / "streamer.db", workload.events)
    yield Row("MQTT backlog, 1,000 keys", per_second(rate), "", None, "until the broker has every prediction")
    yield at_most("the same: peak memory", resident / 1e6, 300, "{:.0f} MB")


def _drain(worker: Worker, state: Path, events: int) -> tuple[float, int]:
    """Events a second from the worker's subscription on, and its most resident bytes."""
    process, resident = psutil.Process(worker.process.pid), 0
    query = "SELECT (SELECT max(id) FROM received), EXISTS (SELECT * FROM outbox)"
    wait_for(lambda: "subscribed" in worker.log, what="the worker to subscribe")
    started = time.monotonic()
    with closing(sqlite3.connect(state)) as database:
        while database.execute(query).fetchone() != (events, 0):
            assert worker.process.poll() is None, worker.log
            resident = max(resident, process.memory_info().rss)
            time.sleep(0.05)
    rate = events / (time.monotonic() - started)
    assert all(map(worker.get, ["/", "/api/sensors", "/metrics"]))
    return rate, max(resident, process.memory_info().rss)
