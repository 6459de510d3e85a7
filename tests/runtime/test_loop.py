"""The loop on the in-memory backend, where a seed fixes every crash, rebalance and failed commit."""

import random
from contextlib import contextmanager
from itertools import count

import numpy as np
import pytest

from streamer.backends.memory import MemoryBackend, MemoryCluster
from streamer.engine.commands import Adopt, Curve, Freeze, Reset, Thaw
from streamer.engine.partition import Partition, References
from streamer.errors import StateError, Unavailable
from streamer.runtime.loop import Loop
from streamer.runtime.ports import Fault, Observer
from tests.calibrators import MINUTE, START, make_settings, readings, references
from tests.faults.oracle import check_pool, posteriors, published_by, restore

PARTITIONS, WORKERS = 3, "abc"
SHAPES = {
    "plain": {},
    "textbook": {"model": {"adaptive": False}},
    "pooled": {"model": {"pool": True}},
    "joined": {"reference": {"site": "site", "period": "5m"}},
    "pooled and joined": {"model": {"pool": True}, "reference": {"site": "site", "period": "5m"}},
}


class Audit(Observer):
    """Keeps what an observer is told."""

    def __init__(self):
        self.effects, self.events = [], []

    def assigned(self, partitions, restore_seconds):
        self.events.append(sorted(partitions))

    def committed(self, commit):
        self.effects += commit.effects

    def failed(self, cause, *, aborted):
        self.events.append((cause, aborted))

    def recovered(self):
        self.events.append("recovered")


class Unreliable(MemoryBackend):
    """At the last moment before each commit, it lets the simulation do its worst."""

    def __init__(self, simulation, worker):
        super().__init__(simulation.cluster, simulation.settings, worker, simulation.random.randint(1, 6))
        self._simulation, self._name = simulation, worker

    def commit(self, effects, receipt):
        trouble = self._simulation.trouble()
        if trouble == "stall":
            self._simulation.carry_on_without(self._name)
        if trouble != "refused":
            super().commit(effects, receipt)
        if trouble in ("refused", "answer lost"):
            raise Fault(trouble)


class Simulation:
    def __init__(self, shape, seed, backend=Unreliable):
        self.settings = make_settings(**SHAPES[shape]).with_lists({})
        self.cluster, self.random, self.audit = MemoryCluster(PARTITIONS), random.Random(seed), Audit()
        self._backend, self._calm, self._minute, self._ticks = backend, False, 0, count()
        self._workers, self._stalled = {}, set()
        self.rebalance()

    def run(self, steps=150):
        for _ in range(steps):
            self.random.choices(
                [self.feed, self.command, self.rebalance, self.crash, self.work], [5, 1, 1, 1, 8]
            )[0]()
        self._calm = True
        while any(each.position < len(each.input) for each in self.cluster.partitions):
            self.work()
        return self

    def feed(self):
        minutes = range(self._minute, self._minute + self.random.randint(1, 5))
        self._minute = minutes.stop
        for number in range(PARTITIONS):
            rows = [(key, minute) for minute in minutes for key in range(5) if self.random.random() < 0.9]
            x = np.array([level(minute) * (1 + key / 20) + self.random.gauss(0, 0.1) for key, minute in rows])
            # One key in each partition never has a reference.
            y = [level(minute) if key and not self.settings.reference else np.nan for key, minute in rows]
            sites = ["roof" if key else "afield" for key, _ in rows] if self.settings.reference else None
            times = [START + minute * MINUTE for _, minute in rows]
            self.cluster.send(number, readings([f"{number}-{key}" for key, _ in rows], times, x, y, sites))
            for first in (minute - 10 for minute in minutes if self.settings.reference and minute % 5 == 0):
                value = references("roof", [START + first * MINUTE], [level(first)])
                self.cluster.send(number, References(value, START + minutes.stop * MINUTE))

    def command(self):
        number = self.random.randrange(PARTITIONS)
        key = f"{number}-{self.random.randrange(6)}"
        earlier = Curve(key, [0.1, 0.9], [[0.01, 0], [0, 0.01]], 0.2, 10, START)
        commands = [Adopt([Curve(key, [0, 1])], "set"), Adopt([earlier], "rollback"), Reset(key)]
        self.cluster.send(number, self.random.choice([*commands, Freeze([key]), Thaw([key])]))

    def rebalance(self):
        for number in range(PARTITIONS):
            self.cluster.assign(number, self.random.choice(WORKERS))

    def crash(self):
        self._workers.pop(self.random.choice(WORKERS), None)

    def work(self):
        name = self.random.choice(sorted(set(WORKERS) - self._stalled))
        if name not in self._workers:
            loop = Loop(self.audit, clock=lambda: START / 1000 + next(self._ticks), sleep=lambda _: None)
            self._workers[name] = loop, self._backend(self, name)
        loop, backend = self._workers[name]
        try:
            loop.step(backend, backend)
        except Fault as fault:
            loop.recover(str(fault))

    def trouble(self):
        troubles = [None] if self._calm or self._stalled else [None] * 6 + ["refused", "answer lost", "stall"]
        return self.random.choice(troubles)

    def carry_on_without(self, name):
        self._stalled.add(name)
        self.rebalance()
        for _ in range(3):
            self.work()
        self._stalled.remove(name)

    def published(self):
        """For each partition, its committed predictions and its calibration records."""
        batches = [
            [published_by(self.settings, each) for each in own.committed] for own in self.cluster.partitions
        ]
        return [tuple([value for each in own for value in each[part]] for part in (0, 1)) for own in batches]

    def judge(self):
        """All that was committed equals one undisturbed pass over each partition's input."""
        for number, (stored, published) in enumerate(
            zip(self.cluster.partitions, self.published(), strict=True)
        ):
            undisturbed = Partition(self.settings, number, PARTITIONS, live=True)
            for batch in stored.input:
                undisturbed.apply(batch)
            assert published == published_by(self.settings, undisturbed.flush("later"))
            assert posteriors([restore(self.settings, stored.state.items())]) == posteriors([undisturbed])
        if self.settings.model.pool:
            queues = [
                [each for each in own.input if isinstance(each, bytes)] for own in self.cluster.partitions
            ]
            check_pool(self.settings, queues)


def level(minute):
    return 10 + minute // 5 * 7 % 13


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", SHAPES)
def test_crashes_rebalances_and_failed_commits_change_nothing_that_is_committed(shape, seed):
    simulation = Simulation(shape, seed).run()
    simulation.judge()
    assert all(predictions and records for predictions, records in simulation.published())
    assert any(event == ("refused", True) for event in simulation.audit.events)
    committed = {id(effects) for each in simulation.cluster.partitions for effects in each.committed}
    assert set(map(id, simulation.audit.effects)) <= committed, "an observer saw what was never committed"


def test_a_seed_fixes_the_whole_run():
    one, again, other = (Simulation("pooled", seed).run(60) for seed in (1, 1, 2))
    assert one.published() == again.published() != other.published()
    assert one.audit.events == again.audit.events


def test_the_simulation_catches_a_store_that_does_not_fence():
    class Unfenced(Unreliable):
        def commit(self, effects, receipt):
            if self._simulation.trouble() == "stall":
                self._simulation.carry_on_without(self._name)
            leases = [each.lease for each in self._cluster.partitions]
            MemoryBackend.commit(
                self, effects, {at: step._replace(lease=leases[at]) for at, step in receipt.items()}
            )

    with pytest.raises((AssertionError, StateError)):
        Simulation("plain", 0, Unfenced).run().judge()


class Scripted(MemoryBackend):
    """One partition with one batch, and a list of what each poll or commit is to raise."""

    def __init__(self, polls=(), commits=()):
        cluster = MemoryCluster()
        cluster.assign(0, "a")
        cluster.send(0, readings("key", [START], [1], [1]))
        super().__init__(cluster, make_settings(), "a")
        self._polls, self._commits = list(polls), list(commits)
        self.audit, self.pauses = Audit(), []

    def poll(self):
        if self._polls:
            raise self._polls.pop(0)
        return super().poll()

    def commit(self, effects, receipt):
        if self._commits:
            raise self._commits.pop(0)
        super().commit(effects, receipt)

    def exhausted(self):
        return self._cluster.partitions[0].position == 1

    def serve(self):
        Loop(self.audit, sleep=self.pauses.append).serve(contextmanager(lambda: (yield self, self)))
        return self.audit.events


def test_after_a_fault_the_loop_drops_its_partitions_says_why_and_restores_them():
    assert Scripted(commits=[Fault("no")]).serve() == [[0], [], ("no", True), [0], "recovered"]


def test_while_something_is_unavailable_the_loop_waits_ever_longer_and_keeps_its_partitions():
    backend = Scripted(polls=[Unavailable("the registry is down")] * 9)
    assert backend.serve() == [[0], *[("the registry is down", False)] * 9, "recovered"]
    assert backend.pauses == sorted(backend.pauses) and (backend.pauses[0], backend.pauses[-1]) == (0, 2)


def test_an_error_that_cannot_pass_stops_the_loop():
    with pytest.raises(StateError):
        Scripted(commits=[StateError("corrupt")]).serve()
