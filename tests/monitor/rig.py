"""A monitor over real partitions, driven as the loop drives it, with a clock that the test moves."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from streamer.engine.commands import Reset
from streamer.engine.partition import Partition
from streamer.formats.columns import Readings
from streamer.formats.decoding import decoder_for
from streamer.formats.output import calibration_values
from streamer.monitor import Monitor
from streamer.monitor.exposition import expose
from streamer.monitor.server import serve
from streamer.runtime.ports import Commit, Status
from streamer.settings import Settings

START = 1_700_000_000.0
"""When the sensors' clocks start. The wall clock starts years later."""
WALL_START = 1_800_000_000.0
MARKUP = '<img src=x onerror="window.broken=1">&amp;\'"\\ {{7*7}} /../?#%41 é\nend'


class Rig:
    def __init__(self, partitions=1, name="test", **sections):
        sections["http"] = {"port": 0, **sections.get("http", {})}
        self.settings = Settings(name=name, **sections).with_lists({})
        self.now = 0.0
        self.status = Status()
        self.random = np.random.default_rng(1)
        self.stored = [{} for _ in range(partitions)]
        self.records = []
        self.restart()

    def restart(self):
        """A new worker, restored from what this one has committed."""
        self.monitor = Monitor(self.settings, lambda: self.now, lambda: WALL_START + self.now)
        self.monitor.history = lambda key: [record for record in self.records if record["key"] == key]
        self.partitions = {}
        for number, stored in enumerate(self.stored):
            self.partitions[number] = partition = Partition(self.settings, number, len(self.stored))
            partition.restore(stored.items())
            partition.finish_restore()
        self.monitor.assigned(self.partitions, 0.25)
        self.monitor.turn(self.status)
        self.monitor.count_now()

    def calibrator(self, partition=0, target=""):
        return self.partitions[partition].calibrators[target]

    def readings(self, keys, seconds, noise=0.5, offset=0.0, referenced=True):
        """Readings of y = 3 + 2 sum(x), at times in seconds from START."""
        x = self.random.uniform(0, 10, (len(keys), len(self.settings.spec.features)))
        y = 3 + 2 * x.sum(axis=1) + offset + noise * self.random.normal(size=len(keys))
        time = 1000 * (START + np.broadcast_to(seconds, len(keys)).astype(float))
        return Readings(list(keys), time, x, np.where(referenced, y, np.nan))

    def decode(self, messages, references=False):
        """Each message is a key and a dict."""
        values, keys = (
            [json.dumps(value).encode() for _, value in messages],
            [key.encode() for key, _ in messages],
        )
        return decoder_for(self.settings, references).decode(values, keys, lambda: [1000 * START] * len(keys))

    def commit(self, batch, partition=0, count=True):
        """Apply and commit a batch or a command, and return its effects."""
        self.partitions[partition].apply(batch, arrival_ms=1000 * (WALL_START + self.now))
        effects = self.partitions[partition].flush()
        self.stored[partition].update(effects.state)
        for made in effects.calibrations:
            self.records += map(
                json.loads, calibration_values(made.keys, made.records, made.terms, made.target)
            )
        self.monitor.committed(Commit([effects], 0.004, 0.03))
        for receiver, command in effects.messages:
            self.commit(command, receiver, count=False)
        if count:
            self.monitor.count_now()
        return effects

    def feed(self, keys, rounds=1, start=0.0, interval=60.0, partition=0, **options):
        """A reading from each key in each round, all in one transaction. Returns the predictions."""
        seconds = np.repeat(start + interval * np.arange(rounds), len(keys))
        effects = self.commit(self.readings(list(keys) * rounds, seconds, **options), partition)
        return effects.predicted[0].targets[""].predictions

    def wait(self, seconds):
        for _ in range(int(seconds)):
            self.now += 1
            self.monitor.turn(self.status)
        self.monitor.count_now()

    def reset(self, key):
        self.commit(Reset(key))

    def samples(self):
        return parse(expose(self.monitor).decode())

    def by(self, name, label):
        return {each.labels[label]: each.value for each in self.samples() if each.name == name}

    def value(self, name):
        (value,) = (each.value for each in self.samples() if each.name == name)
        return value

    def needing(self, reason):
        flagged = [each for each in self.samples() if each.name == "streamer_key_attention"]
        return {each.labels["key"] for each in flagged if each.labels["reason"] == reason}

    def on_loop(self, action):
        """While serving, only the loop's thread may change the partitions."""
        return self.monitor.ask(action, 60)

    @contextmanager
    def serving(self):
        """Serve, with a thread that gives the monitor its turns."""
        stop = threading.Event()

        def loop():
            while not stop.wait(0.005):
                self.monitor.turn(self.status)

        with serve(self.monitor), ThreadPoolExecutor() as pool:
            looping = pool.submit(loop)
            try:
                yield self.monitor.url
            finally:
                stop.set()
                looping.result()


@contextmanager
def serving_together(first, second):
    """Serve two rigs as the two workers of one fleet."""
    with first.serving() as one, second.serving() as other:
        first.monitor.workers = second.monitor.workers = lambda: [one, other]
        yield one, other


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
