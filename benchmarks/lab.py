"""The broker, the inputs and the runs that one invocation shares among its rows."""

import logging
import math
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from pathlib import Path

import psutil
from confluent_kafka import Producer

from benchmarks.peers.install import PEERS, streams_command
from benchmarks.watch import Logs, Timing, time_output
from benchmarks.workloads import Messages, Workload
from tests.broker import Cluster
from tests.harness import Worker, create_topic, delete_topics, unique_name, write_config

log = logging.getLogger(__name__)

SCRAPE_SECONDS = 5.0
"""Three times as often as config/prometheus asks."""
_SAMPLE_SECONDS = 7.0
"""kafka-python is too slow to finish its input, and is timed to its first commit after this long."""
_SAMPLE_WARM_UP = 20_000
# Two workers that are started together join in one rebalance.
_BROKER = {"group.initial.rebalance.delay.ms": 400, "log.segment.delete.delay.ms": 1000}


@dataclass(frozen=True)
class Fleet:
    """A name on the broker, and its configuration."""

    name: str
    config: Path
    client: str


class Lab(ExitStack):
    def __init__(self, scale: float = 1.0, bootstrap: str | None = None) -> None:
        """`scale` multiplies every size and duration. Without `bootstrap` it starts a broker if need be."""
        super().__init__()
        self.scale = scale
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="streamer-benchmarks-")))
        self._given_bootstrap = bootstrap
        self._broker: list[psutil.Process] = []
        self._prefix = unique_name("benchmark")
        self._inputs: dict[Workload, str] = {}
        self._timings: dict[tuple[str, Workload, int], list[Timing]] = {}

    @cached_property
    def bootstrap(self) -> str:
        if self._given_bootstrap:
            self.callback(delete_topics, self._given_bootstrap, f"{self._prefix}-input")
            return self._given_bootstrap
        cluster = self.enter_context(Cluster(properties=_BROKER, jvm=("-Xmx2g", "-XX:+UseParallelGC")))
        self._broker = [child for child in psutil.Process().children() if child.name() == "java"]
        self.bootstrap = cluster.bootstrap
        # The broker's code is compiled as it runs, and Streamer's kernels on their first use.
        self.run("confluent", self.sized(Workload(events=1_000_000)))
        return cluster.bootstrap

    def sized(self, workload: Workload) -> Workload:
        """At this lab's scale."""
        events = max(1, round(workload.events * self.scale / workload.per_message)) * workload.per_message
        keys = workload.keys if workload.keys <= 1000 else max(1000, round(workload.keys * self.scale))
        return replace(workload, events=events, keys=keys)

    def timing(self, program: str, workload: Workload, runs: int = 1, workers: int = 1) -> Timing:
        """The median of at least this many runs. Earlier ones count."""
        timings = self._timings.setdefault((program, workload, workers), [])
        while len(timings) < runs:
            timings.append(self.run(program, self.sized(workload), workers))
        return sorted(timings, key=lambda timing: timing.rate)[len(timings) // 2]

    def run(self, program: str, workload: Workload, workers: int = 1) -> Timing:
        """`program` is "streams", with `workers` threads, a script in peers/, or the client of a worker."""
        if program == "streams" or (PEERS / f"{program}.py").exists():
            timing = self._run_peer(program, workload, workers)
        else:
            with self.fleet(workload, program) as fleet:
                timing = self.drain(fleet, workload, workers)
        log.info("%s, %s: %.0f/s, %.2f µs of CPU", program, workload, timing.rate, timing.cpu_microseconds)
        return timing

    def file(self, workload: Workload, suffix: str) -> Path:
        """The workload as CSV or Parquet."""
        path = self.folder / f"{hash(workload.readings):x}{suffix}"
        return path if path.exists() else workload.write(path)

    def input_topic(self, workload: Workload) -> str:
        workload = workload.readings
        if workload not in self._inputs:
            topic = unique_name(f"{self._prefix}-input")
            self._publish(topic, workload.partitions, workload.messages())
            if workload.form == "joined":
                self._publish(f"{topic}.reference", 1, [workload.references()])
            self._inputs[workload] = topic
        return self._inputs[workload]

    @contextmanager
    def fleet(self, workload: Workload, client: str = "confluent") -> Iterator[Fleet]:
        """Default settings, but for where the fields and the topics are."""
        topic, sections = self.input_topic(workload), workload.settings
        if "reference" in sections:
            sections["reference"]["topic"] = f"{topic}.reference"
        with self._name() as name:
            kafka = {"input_topic": topic, "client": client}
            yield Fleet(
                name, write_config(self.folder, self.bootstrap, name, kafka=kafka, **sections), client
            )

    def drain(self, fleet: Fleet, workload: Workload, workers: int = 1) -> Timing:
        with ExitStack() as stack:
            running = [stack.enter_context(scraped_worker(fleet)) for _ in range(workers)]
            return self.time_workers(fleet, workload, running, stop=True)

    def time_workers(self, fleet: Fleet, workload: Workload, workers: list[Worker], *, stop: bool) -> Timing:
        results = [f"{fleet.name}.predictions", f"{fleet.name}.rejected"]
        try:
            timing = self._time([worker.process for worker in workers], workload, results, fleet.client)
        except AssertionError as error:
            raise AssertionError(f"{error}:\n{workers[0].log}") from None
        for worker in workers if stop else ():
            assert "WARNING" not in worker.stop(), worker.log
        self._verify(fleet.name, workload, results)
        return timing

    @contextmanager
    def peer(
        self, program: str, workload: Workload, threads: int = 1, commit_ms: int = 1000
    ) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
        """A running peer and its name. It writes to `NAME.predictions`."""
        source = self.input_topic(workload)
        with self._name() as name:
            create_topic(self.bootstrap, output := f"{name}.predictions", workload.partitions)
            arguments = [self.bootstrap, name, source, output]
            command = [sys.executable, str(PEERS / f"{program}.py"), *arguments]
            if program == "streams":
                command = streams_command(*arguments, threads, commit_ms, workload.targets)
            with subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL) as process:
                try:
                    yield name, process
                finally:
                    process.kill()

    def log_sizes(self, name: str) -> dict[str, int]:
        """The bytes in each of the broker's log segments of the topics that begin with this name."""
        paths = [Path(file.path) for process in self._broker for file in process.open_files()]
        sizes = {}
        for path in paths:
            if path.suffix == ".log" and path.parent.name.startswith(name):
                with suppress(FileNotFoundError):  # Compaction has just replaced it.
                    sizes[str(path)] = path.stat().st_size
        return sizes

    def _run_peer(self, program: str, workload: Workload, threads: int) -> Timing:
        with self.peer(program, workload, threads) as (name, process):
            timing = self._time([process], workload, results := [f"{name}.predictions"], program)
            process.terminate()
            process.wait(60)
            self._verify(name, workload, results)
        return timing

    def _time(
        self, processes: list[subprocess.Popen[bytes]], workload: Workload, results: list[str], program: str
    ) -> Timing:
        """Routing may run ahead of calibrating, so a routed backlog is timed from its first commit."""
        seconds, warm_up = (
            (_SAMPLE_SECONDS, _SAMPLE_WARM_UP) if program.endswith("python") else (math.inf,) * 2
        )
        warm_up = 1 if workload.form in ("routed", "joined") else warm_up
        programs = [psutil.Process(process.pid) for process in processes]
        logs = Logs(self.bootstrap, results, workload.partitions)
        timing = time_output(logs, workload.answers, seconds, warm_up, programs, self._broker)
        return replace(timing, events=timing.events * workload.events // workload.answers)

    def _verify(self, group: str, workload: Workload, results: list[str]) -> None:
        """Each event that the program committed must have given one record."""
        messages = Logs(self.bootstrap, [self.input_topic(workload)], workload.partitions).consumed_by(group)
        records = Logs(self.bootstrap, results, workload.partitions).count()
        expected = messages * (1 if workload.answer_in_one else workload.per_message)
        assert 0 < records == expected, f"{records} records for {messages} messages"
        if rejected := Logs(self.bootstrap, results[1:], workload.partitions).count() if results[1:] else 0:
            assert workload.form == "spoiled" and rejected == round(records / 100), f"{rejected} rejects"

    @contextmanager
    def _name(self) -> Iterator[str]:
        name = unique_name(self._prefix)
        try:
            yield name
        finally:
            # Or the broker would compact this run's state during the next.
            delete_topics(self.bootstrap, name)

    def _publish(self, topic: str, partitions: int, batches: Iterable[Messages]) -> None:
        create_topic(self.bootstrap, topic, partitions)
        producer = Producer(
            {"bootstrap.servers": self.bootstrap, "enable.idempotence": True, "linger.ms": 20}
            | {"queue.buffering.max.messages": 0, "delivery.report.only.error": True}
        )
        producer.list_topics(topic)
        for keys, values in batches:
            deque(map(producer.produce, repeat(topic), values, keys), 0)
            producer.poll(0)
        assert producer.flush(300) == 0


@contextmanager
def scraped_worker(fleet: Fleet) -> Iterator[Worker]:
    """`streamer run`, with its metrics fetched as Prometheus would."""
    done = threading.Event()

    def scrape() -> None:
        while not done.wait(SCRAPE_SECONDS):
            worker.get("/metrics")

    with Worker(fleet.config) as worker:
        threading.Thread(target=scrape, daemon=True).start()
        try:
            yield worker
        finally:
            done.set()
