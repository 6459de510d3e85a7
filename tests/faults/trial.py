"""One name on a broker: a fleet that feeds it, workers behind proxies, and a reader of its output."""

import json
import signal
import time
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from tests.faults.feed import COMMANDED, PARTITIONS, SENSORS, SHAPES, SITES, Feed
from tests.faults.link import Link
from tests.faults.oracle import judge
from tests.harness import (
    Worker,
    admin_client,
    create_topic,
    delete_topics,
    end_offsets,
    launch,
    partition_count,
    reader,
    unique_name,
    write_config,
)
from tests.support import wait_for

SESSION_SECONDS, TRANSACTION_SECONDS = 3, 8
TIMEOUTS = {"session_timeout": f"{SESSION_SECONDS}s", "transaction_timeout": f"{TRANSACTION_SECONDS}s"}
"""A transaction outlasts a session here, so that fencing, and not its timeout, must stop a stalled worker."""
PATIENCE_SECONDS = 150
"""Far more than any recovery needs, even on a busy machine: this decides "stuck", not "slow"."""


def warm_up(bootstrap, folder):
    """Fill Numba's cache, or every worker of a fresh checkout would compile the same kernels at once."""
    import_module("tests.faults.preloaded")
    with Trial(bootstrap, folder, "confluent", "pooled and joined") as trial:
        for _ in range(2):  # The second run restores, and has keys for the commands to act on.
            trial.feed.send(60)
            trial.run()


class Trial:
    """Workers are known by a label, which is also their stable identity unless `stable` is false."""

    cluster = None
    """Set where the brokers are the trial's own, to harm."""

    def __init__(
        self, bootstrap, folder, client, shape="plain", seed=0, *, launch=launch, prefix="test", **sections
    ):
        """`sections` of the configuration replace those of the shape."""
        self.bootstrap, self.name, self._launch = bootstrap, unique_name(prefix), launch
        self.workers, self.links = {}, {}
        self.feed = Feed(bootstrap, self.name, shape, seed)
        self.folder = Path(folder, self.name)
        self.folder.mkdir()
        sections = SHAPES[shape] | {"kafka": TIMEOUTS} | sections
        sections["kafka"] = sections["kafka"] | {"client": client}
        self._commanded = shape in COMMANDED
        self._joined = "reference" in sections
        if self._joined:
            sections["reference"] = sections["reference"] | {"topic": self.topic("reference")}
        self.config = write_config(self.folder, bootstrap, self.name, **sections)
        self._cleanup = ExitStack()
        self._output = None
        self._newest = dict.fromkeys(SENSORS, 0)

    def __enter__(self):
        create_topic(self.bootstrap, self.topic("in"), PARTITIONS)
        if self._joined:
            create_topic(self.bootstrap, self.topic("reference"), len(SITES))
        if self._commanded:
            create_topic(
                self.bootstrap,
                self.topic("commands"),
                PARTITIONS,
                {"retention.ms": "-1", "retention.bytes": str(1 << 30)},
            )
            # The oracle needs every progress record, to know where the commands fell among the readings.
            whole = {"cleanup.policy": "compact", "min.compaction.lag.ms": "86400000"}
            create_topic(self.bootstrap, self.topic("state"), PARTITIONS, whole)
        return self

    def __exit__(self, _, error, __):
        self.feed.stop()
        for worker in self.workers.values() if error else ():
            # With Python's fault handler on, this leaves each thread's stack in the log.
            worker.process.send_signal(signal.SIGABRT)
            worker.process.send_signal(signal.SIGCONT)
            worker.process.wait()
        self._cleanup.close()
        if error is None:
            delete_topics(self.bootstrap, self.name)
        else:
            error.add_note(f"The workers' logs are in {self.folder}")

    def topic(self, suffix):
        return f"{self.name}.{suffix}"

    def link(self, label):
        if label not in self.links:
            self.links[label] = Link(self.bootstrap, self.topic("state"))
            self._cleanup.callback(self.links[label].close)
        return self.links[label]

    def start(self, label, *arguments, stable=True, proxied=True, env=None, launch=None):
        environment = {"STREAMER_HTTP__PORT": "0", "PYTHONFAULTHANDLER": "1"}
        if stable:
            environment["STREAMER_KAFKA__WORKER_ID"] = label
        if proxied:
            environment["STREAMER_KAFKA__BOOTSTRAP_SERVERS"] = self.link(label).bootstrap
        worker = Worker(self.config, *arguments, env=environment | (env or {}), launch=launch or self._launch)
        self.workers[label] = self._cleanup.enter_context(worker)
        return worker

    def start_fleet(self, seconds_a_step=0.7):
        """Start the input, with a backlog, and workers "a" and "b"; return once both are at work."""
        self.feed.send_strangers(200)
        self.feed.send(20)
        self.feed.start(seconds_a_step)
        self.start("a")
        # A proxy accepts connections for a dead broker, so one worker should meet the real refusal.
        self.start("b", proxied=not self.cluster)
        self.recovers()

    def kill(self, label):
        self.workers.pop(label).kill()

    def stop(self, label):
        self.workers.pop(label).stop(seconds=PATIENCE_SECONDS)

    def run(self, status=0):
        """Run worker "a" until it has drained the input or given up, and return its log."""
        self.start("a", "--drain", proxied=False)
        return self.workers.pop("a").wait(status, PATIENCE_SECONDS)

    @contextmanager
    def stalled(self, label):
        self.workers[label].process.send_signal(signal.SIGSTOP)
        yield
        self.workers[label].process.send_signal(signal.SIGCONT)

    def catch(self, label, moment):
        """Return once the worker is held at this moment."""
        return self.sprung(self.link(label).trap(moment))

    def sprung(self, trap):
        self.wait_for(trap.sprung.is_set, f"a worker to reach {trap.moment}")
        return trap

    def wait_for(self, condition, what):
        """Workers have no reason to exit, so one that does fails the trial."""

        def met():
            for label, worker in self.workers.items():
                status = worker.process.poll()
                assert status is None, f"worker {label} exited with status {status}:\n{worker.log[-3000:]}"
            return condition()

        return wait_for(met, PATIENCE_SECONDS, what)

    def catches_up(self):
        """Wait until the group has committed all that is in the input."""
        topic = self.topic("in")
        ends = [
            TopicPartition(topic, *end) for end in enumerate(end_offsets(self.bootstrap, topic)) if end[1]
        ]
        with reader(self.bootstrap, "read_uncommitted", self.name) as group:

            def caught_up():
                committed = group.committed(ends, 60)
                return all(at.offset >= end.offset for at, end in zip(committed, ends, strict=True))

            self.wait_for(caught_up, "the group to catch up")

    def shrinks_to(self, size):
        """Wait until the group has no more members than this."""
        admin = admin_client(self.bootstrap)

        def shrunk():
            return len(admin.describe_consumer_groups([self.name])[self.name].result(60).members) <= size

        self.wait_for(shrunk, "an eviction")

    def advances(self):
        """Wait until each sensor has a committed prediction for a reading not yet sent. Returns the wait."""
        started, since = time.monotonic(), self.feed.next_time
        self.wait_for(lambda: self.predicted(since) == set(SENSORS), "every partition to advance")
        return time.monotonic() - started

    def recovers(self):
        """Wait until every worker commits again, and every partition advances. Returns the wait."""
        started = time.monotonic()
        traps = [
            self.links[each].trap("after the commit").release() for each in self.workers.keys() & self.links
        ]
        for trap in traps:
            self.sprung(trap)
        self.advances()
        return time.monotonic() - started

    def predicted(self, since):
        """The sensors with a committed prediction for this time or later."""
        topic = self.topic("predictions")
        if self._output is None and (count := partition_count(self.bootstrap, topic)):
            self._output = self._cleanup.enter_context(reader(self.bootstrap))
            self._output.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in range(count)])
        for message in self._output.consume(100_000, 0.02) if self._output is not None else ():
            if not message.error() and message.key().startswith(b"sensor-"):
                prediction = json.loads(message.value())
                self._newest[prediction["key"]] = prediction["time"]
        return {sensor for sensor in SENSORS if self._newest[sensor] >= since}

    def finish(self):
        """End the input and the workers, and drain what is left."""
        self.feed.stop()
        self.feed.send(0)
        for label in list(self.workers):
            self.kill(label)
        self.run()

    def verdict(self):
        self.finish()
        return judge(self.bootstrap, self.config, commanded=self._commanded)
