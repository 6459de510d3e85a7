"""A board over real calibrators, driven as a worker drives it, by a clock that the test moves."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import msgspec
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from streamer.engine.calibrator import Calibrator
from streamer.engine.commands import Reset
from streamer.formats.columns import Readings
from streamer.monitor.board import Board
from streamer.monitor.exposition import expose
from streamer.monitor.server import serve
from streamer.settings import Settings

START = 1_700_000_000.0
MARKUP = '<img src=x onerror="window.broken=1">&amp;\'"\\ {{7*7}} /../?#%41 é\nend'


class Rig:
    def __init__(self, partitions=1, **sections):
        sections["http"] = {"port": 0, **sections.get("http", {})}
        self.settings = Settings(name="test", **sections)
        self.now = 0.0
        self.board = Board(self.settings, lambda: self.now)
        self.calibrators = [Calibrator(self.settings) for _ in range(partitions)]
        self.random = np.random.default_rng(1)
        for partition, calibrator in enumerate(self.calibrators):
            self.board.own(partition, calibrator, 0.25)
        self.board.set_ready(True)

    def readings(self, keys, seconds, noise=0.5, offset=0.0, referenced=True):
        """Readings of y = 3 + 2 sum(x), at times in seconds from START."""
        x = self.random.uniform(0, 10, (len(keys), len(self.settings.spec.features)))
        y = 3 + 2 * x.sum(axis=1) + offset + noise * self.random.normal(size=len(keys))
        time = 1000 * (START + np.broadcast_to(seconds, len(keys)).astype(float))
        return Readings(list(keys), time, x, np.where(referenced, y, np.nan))

    def commit(self, readings, partition=0):
        predictions = self.calibrators[partition].process(readings)
        self.board.committed([self.calibrators[partition].take_tally()], 0.004, 0.03)
        self.board.count_now()
        return predictions

    def feed(self, keys, rounds=1, start=0.0, interval=60.0, partition=0, **options):
        """A reading from each key in each round, all in one transaction."""
        seconds = np.repeat(start + interval * np.arange(rounds), len(keys))
        return self.commit(self.readings(list(keys) * rounds, seconds, **options), partition)

    def wait(self, seconds):
        for _ in range(int(seconds)):
            self.now += 1
            self.board.settle()
        self.board.count_now()

    def reset(self, key):
        self.calibrators[0].obey(msgspec.json.encode(Reset(key)))
        self.board.count_now()

    def restart(self):
        """A new worker, restored from the checkpoints of this one."""
        self.board = Board(self.settings, lambda: self.now)
        for partition, old in enumerate(self.calibrators):
            self.calibrators[partition] = Calibrator(self.settings)
            self.calibrators[partition].restore(old.checkpoint())
            self.calibrators[partition].finish_restore()
            self.board.own(partition, self.calibrators[partition], 0.25)
        self.board.set_ready(True)
        self.board.count_now()

    def samples(self):
        return parse(expose(self.board).decode())

    def by(self, name, label):
        return {each.labels[label]: each.value for each in self.samples() if each.name == name}

    def value(self, name):
        (value,) = (each.value for each in self.samples() if each.name == name)
        return value

    def needing(self, reason):
        flagged = [each for each in self.samples() if each.name == "streamer_key_attention"]
        return {each.labels["key"] for each in flagged if each.labels["reason"] == reason}

    @contextmanager
    def serving(self):
        """Serve, with a thread in the loop's place. `board.ask` runs a function on that thread."""
        stop = threading.Event()

        def loop():
            while not stop.wait(0.005):
                self.board.settle()

        with serve(self.board, self.settings.http) as url, ThreadPoolExecutor() as pool:
            looping = pool.submit(loop)
            try:
                yield url
            finally:
                stop.set()
                looping.result()


def parse(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def get(url, status=200, data=None, **query):
    """The body, decoded if it is JSON."""
    try:
        response = build_opener(ProxyHandler({})).open(f"{url}?{urlencode(query)}", data, timeout=30)
    except HTTPError as error:
        response = error
    with response:
        body = response.read().decode()
    assert response.status == status, body
    return json.loads(body) if response.headers.get_content_type() == "application/json" else body
