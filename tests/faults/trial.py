"""One name on a broker: a fleet that feeds it, workers behind proxies, and a reader of its output."""

import json
import signal
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from tests.faults.feed import PARTITIONS, SENSORS, SHAPES, SITES, Feed
from tests.faults.link import Link
from tests.faults.oracle import judge
from tests.harness import (
    Worker,
    create_topic,
    delete_topics,
    partition_count,
    reader,
    unique_name,
    write_config,
)
from tests.support import STREAMER, wait_for

SESSION_SECONDS = 3
PATIENCE_SECONDS = 150
"""Far more than any recovery needs, even on a busy machine: this decides "stuck", not "slow"."""


class Trial:
    """Workers are known by a label, which is also their stable identity unless `stable` is false."""

    cluster = None
    """Set where the brokers are the trial's own, to harm."""

    def __init__(self, bootstrap, folder, client, shape="plain", seed=0, *, launcher=STREAMER, kafka=None):
        self.bootstrap, self.name, self.launcher = bootstrap, unique_name(), launcher
        self.workers, self.links = {}, {}
        self.feed = Feed(bootstrap, self.name, shape, seed)
        self.folder = Path(folder, self.name)
        self.folder.mkdir()
        sections = dict(SHAPES[shape])
        if "reference" in sections:
            sections["reference"] = sections["reference"] | {"topic": self.topic("reference")}
        kafka = {"session_timeout": f"{SESSION_SECONDS}s"} if kafka is None else kafka
        self.config = write_config(
            self.folder, bootstrap, self.name, **sections, kafka={"client": client} | kafka
        )
        self._joined = "reference" in sections
        self._cleanup = ExitStack()
        self._output = None
        self._newest = dict.fromkeys(SENSORS, 0)

    def __enter__(self):
        create_topic(self.bootstrap, self.topic("in"), PARTITIONS)
        if self._joined:
            create_topic(self.bootstrap, self.topic("reference"), len(SITES))
        return self

    def __exit__(self, _, error, __):
        self.feed.stop()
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

    def start(self, label, *arguments, stable=True, proxied=True, env=None):
        environment = {"STREAMER_HTTP__PORT": "0"}
        if stable:
            environment["STREAMER_KAFKA__WORKER_ID"] = label
        if proxied:
            environment["STREAMER_KAFKA__BOOTSTRAP_SERVERS"] = self.link(label).bootstrap
        worker = Worker(self.config, *arguments, env=environment | (env or {}), launcher=self.launcher)
        self.workers[label] = self._cleanup.enter_context(worker)
        return worker

    def kill(self, label):
        self.workers.pop(label).kill()

    def stop(self, label):
        self.workers.pop(label).stop(seconds=PATIENCE_SECONDS)

    def run(self, status=0):
        """Run one more worker until it has drained the input or given up, and return its log."""
        self.start("once", "--drain", stable=False, proxied=False)
        return self.workers.pop("once").wait(status, PATIENCE_SECONDS)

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
                assert worker.process.poll() is None, f"worker {label} exited:\n{worker.log[-3000:]}"
            return condition()

        return wait_for(met, PATIENCE_SECONDS, what)

    def advances(self, sensors=SENSORS, since=None):
        """Wait until each sensor has a committed prediction for a reading not yet sent. Returns the wait."""
        started, since = time.monotonic(), self.feed.next_time if since is None else since
        self.wait_for(lambda: set(sensors) <= self.predicted(since), "every partition to advance")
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
            if not message.error():
                prediction = json.loads(message.value())
                self._newest[prediction["key"]] = prediction["time"]
        return {sensor for sensor in SENSORS if self._newest[sensor] >= since}

    def verdict(self):
        """End the input and the workers, and judge all that they committed."""
        self.feed.stop()
        self.feed.send(0)
        for worker in self.workers.values():
            worker.process.terminate()
        for label in list(self.workers):
            self.workers.pop(label).wait(0, PATIENCE_SECONDS)
        self.run()
        return self.judge()

    def judge(self):
        return judge(self.bootstrap, self.config)
