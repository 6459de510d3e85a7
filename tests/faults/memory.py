"""One worker's resident memory, and the time to read its state back, as a topic grows old."""

import random
import subprocess
import time
from statistics import median

from tests.broker import Cluster
from tests.faults.feed import PARTITIONS, START_MS
from tests.faults.trial import Trial
from tests.harness import produce
from tests.support import json_lines, streamer

KEYS, BURST = 1000, 500_000
GROWTH_LIMIT = 1.1
SMALL_DISK = {
    "log.retention.bytes": 128 << 20,
    "log.segment.bytes": 64 << 20,
    "log.retention.check.interval.ms": 5000,
    "log.segment.delete.delay.ms": 0,
}


def measure_memory(folder, client, events):
    """Print a line for each tenth of the run. Returns whether the last is as small as the second."""
    noise = random.Random(0)
    keys = [b"sensor-%d" % (number % KEYS) for number in range(BURST)]
    tails = [_tail(noise) for _ in range(BURST)]
    bursts = max(1, -(-events // (10 * BURST)))
    tenths = []
    with (
        Cluster(1, SMALL_DISK) as cluster,
        Trial(cluster.bootstrap, folder, client, kafka={}, input={"features": ["a", "b", "c"]}) as trial,
    ):
        worker, sent = trial.start("a", proxied=False), 0
        print(
            f"{client}, {KEYS} keys, {PARTITIONS} partitions\n    events  resident MB  `state list` seconds"
        )
        for _ in range(10):
            resident = []
            for _ in range(bursts):
                times = (START_MS + row // KEYS * 1000 for row in range(sent, sent + BURST))
                values = map(b'{"time":%d,%s}'.__mod__, zip(times, tails, strict=True))
                produce(cluster.bootstrap, trial.topic("in"), zip(keys, values, strict=True))
                sent += BURST
                trial.catches_up()
                resident.append(_resident_megabytes(worker.process.pid))
            started = time.monotonic()
            listed = json_lines(streamer("state", "list", trial.config).stdout)
            assert [each["n"] for each in listed] == [sent // KEYS] * KEYS
            tenths.append(median(resident))
            print(f"{sent:10,} {tenths[-1]:12.0f} {time.monotonic() - started:21.1f}", flush=True)
    return tenths[-1] <= GROWTH_LIMIT * tenths[1]


def _tail(noise):
    a, b, c = (noise.uniform(0, 100) for _ in range(3))
    return b'"a":%.2f,"b":%.2f,"c":%.2f,"y":%.2f' % (a, b, c, a + b / 2 - c / 4 + noise.uniform(-1, 1))


def _resident_megabytes(pid):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) * 1024 / 1e6
