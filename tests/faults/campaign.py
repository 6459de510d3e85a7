"""Rounds of faults, each on a fresh name and judged once at its end."""

import random
from contextlib import ExitStack
from itertools import cycle
from typing import NamedTuple

from tests.broker import Cluster
from tests.faults.broker_faults import ONE_BROKER, QUICK_TO_NOTICE, THREE_BROKERS
from tests.faults.faults import FAULTS
from tests.faults.feed import COMMANDED, SHAPES
from tests.faults.forked import Forked
from tests.faults.trial import Trial

EVERY_FAULT = FAULTS | ONE_BROKER | THREE_BROKERS
FAULTS_A_ROUND = 12
UNDER_LOAD = ("SIGKILL before", "SIGKILL after", "stall", "cut off")
BACKLOG = {"confluent": 100_000, "kafka-python": 10_000}


class Round(NamedTuple):
    client: str
    shape: str
    faults: list[str]
    seed: int = 0
    """Fixes the input and every choice, though not how processes and brokers interleave."""
    backlog: int = 0
    """Readings that arrive just before each fault, so that it meets the workers at full load."""

    @property
    def own_brokers(self):
        return 3 if THREE_BROKERS.keys() & self.faults else 1 if ONE_BROKER.keys() & self.faults else 0


class Outcome(NamedTuple):
    predictions: int
    recoveries: list[tuple[str, float]]
    """For each fault, the seconds from its end until every worker and partition had advanced."""


def play(round, bootstrap, folder):
    """Raises unless the workers survive each fault by themselves, and the oracle finds no difference."""
    with ExitStack() as stack:
        cluster = (
            stack.enter_context(Cluster(round.own_brokers, QUICK_TO_NOTICE)) if round.own_brokers else None
        )
        address = cluster.bootstrap if cluster else bootstrap
        trial = stack.enter_context(
            Trial(address, folder, round.client, round.shape, round.seed, launch=Forked)
        )
        trial.cluster = cluster
        trial.start_fleet()
        choose, recoveries = random.Random(round.seed), []
        for fault in round.faults:
            try:
                if round.backlog:
                    trial.feed.send_crowd(round.backlog)
                EVERY_FAULT[fault](trial, choose)
                recoveries.append((fault, trial.recovers()))
            except Exception as error:
                error.add_note(f"In fault {len(recoveries) + 1}, {fault!r}")
                raise
        return Outcome(trial.verdict(), recoveries)


def plan(client, count, seed, loaded=0):
    """Rounds with at least `count` faults in all, of every kind, and then `loaded` rounds at full load."""
    choose = random.Random(f"{client} {seed}")
    lists = [choose.sample(list(kinds), len(kinds)) for kinds in (THREE_BROKERS, ONE_BROKER)]
    others, wanted = [], max(len(FAULTS), count - sum(map(len, lists)))
    while len(others) < wanted:
        others += choose.sample(list(FAULTS), min(len(FAULTS), wanted - len(others)))
    lists += [others[first : first + FAULTS_A_ROUND] for first in range(0, len(others), FAULTS_A_ROUND)]
    shapes = cycle(choose.sample(list(SHAPES), len(SHAPES)))

    def shape_for(faults):
        """The oracle cannot place commands once the state is compacted."""
        return next(each for each in shapes if each not in COMMANDED or "compacted state" not in faults)

    rounds = [Round(client, shape_for(faults), faults, choose.getrandbits(32)) for faults in lists]
    for _ in range(loaded):
        faults = [choose.choice([each for each in FAULTS if each.startswith(kind)]) for kind in UNDER_LOAD]
        rounds.append(Round(client, next(shapes), faults, choose.getrandbits(32), BACKLOG[client]))
    return rounds
