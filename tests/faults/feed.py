"""A seeded fleet that keeps sending while faults happen, with some unusable messages among its readings."""

import json
import random
import threading
from zlib import crc32

import numpy as np
from confluent_kafka import Producer

from streamer.engine.commands import Adopt, Curve, Freeze, Reset, Thaw, encode_command
from streamer.engine.routing import partition_of
from tests.harness import QUICK, unique_name

PARTITIONS = 4
SENSORS = [f"sensor-{number}" for number in range(24)]
SITES = ("north", "south")
START_MS, STEP_MS, STEPS_A_PERIOD = 1_700_000_400_000, 60_000, 5
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
UNUSABLE = (b'{"unusable', b"\xff unusable", b'{"unusable": true, "id": "sensor-0", "x": "NaN"}')

_KEYED, _SCATTERED = {"features": ["x", "heat"]}, {"features": ["x", "heat"], "key": "id"}
_REFERENCE = {"site": "site", "period": f"{STEPS_A_PERIOD}m", "max_delay": "6h"}
SHAPES = {
    "plain": {"input": _KEYED},
    "routed": {"input": _SCATTERED},
    "joined": {"input": _KEYED, "reference": _REFERENCE},
    "merged": {"input": _SCATTERED, "reference": _REFERENCE},
    "commanded": {"input": _KEYED},
    "pooled": {"input": _KEYED, "model": {"pool": True}},
    "pooled and joined": {"input": _SCATTERED, "reference": _REFERENCE, "model": {"pool": True}},
}
COMMANDED = ("commanded", "pooled", "pooled and joined")
"""In these shapes an operator keeps setting, freezing, thawing, rolling back and resetting sensors."""
CROWD = 5000


class Feed:
    """Each step is a minute of the sensors' time, in which every one of them reports."""

    def __init__(self, bootstrap, name, shape, seed):
        self._bootstrap, self._name, self._shape = bootstrap, name, SHAPES[shape]
        self._commanded = shape in COMMANDED
        self._random = random.Random(seed)
        self._producer = self._connect({"enable.idempotence": True})
        self._partitions = PARTITIONS
        self._levels = []
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._thread = None

    @property
    def next_time(self):
        return START_MS + len(self._levels) * STEP_MS

    def transaction(self, properties):
        """Another producer, with a transaction open."""
        producer = self._connect(
            {"transactional.id": unique_name(), "transaction.timeout.ms": 600_000} | properties
        )
        producer.init_transactions(60)
        producer.begin_transaction()
        return producer

    def _connect(self, properties):
        common = {"bootstrap.servers": self._bootstrap, "metadata.recovery.strategy": "none"}
        return Producer(common | QUICK | properties)

    def start(self, seconds_a_step=0.3):
        def run():
            while not self._stopped.wait(seconds_a_step):
                self._step(self._producer)

        self._stopped.clear()
        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()

    def stop(self):
        self._stopped.set()
        if self._thread:
            self._thread.join()

    def send(self, steps, producer=None):
        """Send these steps at once, and wait until the broker has all that was sent."""
        producer = self._producer if producer is None else producer
        for _ in range(steps):
            self._step(producer)
        assert producer.flush(120) == 0

    def spread_over(self, partitions):
        """Move keys as a producer does when it learns of added partitions."""
        with self._lock:
            self._producer.list_topics(f"{self._name}.in", timeout=60)
            self._partitions = partitions

    def send_strangers(self, count):
        """One reading each from sensors that are never heard again: state that only a restore touches."""
        for number in range(count):
            self._send_reading(self._producer, f"stranger-{number}", number, 1.0)

    def send_crowd(self, count):
        """This many readings from other sensors, which all become visible at one moment."""
        producer = self.transaction({"queue.buffering.max.messages": 0, "linger.ms": 50})
        with self._lock:
            for row in range(count):
                level = self._random.uniform(10, 90)
                self._send_reading(producer, f"crowd-{row % CROWD}", row % CROWD, level, row // CROWD)
            producer.commit_transaction(120)

    def _step(self, producer):
        with self._lock:
            level = self._random.uniform(10, 90)
            for number, sensor in enumerate(SENSORS):
                self._send_reading(producer, sensor, number, level)
            if self._random.random() < 0.3:
                value, partition = self._random.choice(UNUSABLE), self._random.randrange(PARTITIONS)
                producer.produce(f"{self._name}.in", value, None, partition)
            self._levels.append(level)
            if "reference" in self._shape and len(self._levels) % STEPS_A_PERIOD == 0:
                self._send_references(producer)
            if self._commanded and self._random.random() < 0.5:
                self._send_command(producer)
            producer.poll(0)

    def _send_command(self, producer):
        sensor, slope = self._random.choice(SENSORS), self._random.uniform(0.5, 1)
        curve = Curve(sensor, [0.0, slope, -0.3 * slope])
        earlier = Curve(sensor, curve.mean, (np.eye(3) / 100).tolist(), 1.0, 20, self.next_time - 9 * STEP_MS)
        commands = [Adopt([curve], "set"), Adopt([earlier], "rollback"), Freeze([sensor]), Reset(sensor)]
        command = self._random.choice([*commands, Thaw(SENSORS)])
        producer.produce(
            f"{self._name}.commands", encode_command(command), None, partition_of(sensor, PARTITIONS)
        )

    def _send_reading(self, producer, sensor, number, level, delay_ms=0):
        heat = self._random.gauss(20, 5)
        x = (1 + number % 7 / 10) * level + 0.3 * heat + self._random.gauss(0, 1)
        reading = {
            "id": sensor,
            "site": SITES[number % 3 % 2],
            "time": self.next_time + delay_ms,
            "x": x,
            "heat": heat,
        }
        # In a pool, a third of the sensors never see a reference.
        borrows = "model" in self._shape and number % 3 == 2
        if borrows:
            reading["site"] = "afield"
        elif "reference" not in self._shape and self._random.random() < 0.7:
            reading["y"] = level
        key, partition = sensor, crc32(sensor.encode()) % self._partitions
        if "key" in self._shape["input"]:
            key, partition = None, self._random.randrange(self._partitions)
        producer.produce(f"{self._name}.in", json.dumps(reading), key, partition)

    def _send_references(self, producer):
        """The means of the period before last, now and then repeated or unusable."""
        first = len(self._levels) - 2 * STEPS_A_PERIOD
        for partition, site in enumerate(SITES if first >= 0 else ()):
            mean = sum(self._levels[first : first + STEPS_A_PERIOD]) / STEPS_A_PERIOD
            value = json.dumps({"site": site, "time": START_MS + first * STEP_MS, "y": mean})
            for message in [value, *self._random.choice([[], [], [value], [UNUSABLE[0]]])]:
                producer.produce(f"{self._name}.reference", message, site, partition)
