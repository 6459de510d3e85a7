"""A short campaign on both clients, and the proof that its oracle can fail. The long one is `__main__`."""

import random
import sys
from functools import partial

import pytest

from tests.faults.campaign import EVERY_FAULT, Round, plan, play
from tests.faults.faults import UPSTREAM_STEPS, open_upstream
from tests.faults.feed import CODECS, SENSORS
from tests.faults.oracle import Difference
from tests.faults.trial import TIMEOUTS
from tests.harness import launch

ROUNDS = {
    "three brokers": ("routed", ["leader lost", "group coordinator lost"]),
    "one broker": (
        "plain",
        [
            "write delayed past the timeout",
            "broker restart before the offsets",
            "SIGTERM with the broker down",
        ],
    ),
    "stalls": (
        "routed",
        [
            "stall before the first write",
            "brief stall before the state",
            "stall, then rejoin, before the offsets",
        ],
    ),
    "commits": (
        "merged",
        ["SIGKILL after the offsets", "commit repeated late", "cut off after the commit"],
    ),
    "restores": (
        "joined",
        ["SIGKILL on reading the state", "workers come and go in a restore", "four start at once"],
    ),
    "state logs": (
        "plain",
        ["open transaction in the state", "aborted end of the state", "compacted state"],
    ),
}


@pytest.mark.parametrize("theme", ROUNDS)
def test_faults_change_nothing_that_is_committed(lab, client, theme):
    play(Round(client, *ROUNDS[theme]), *lab)


def test_only_committed_input_is_learned_whatever_its_codec(lab, client):
    with lab.trial(client) as trial:
        for codec in CODECS:
            aborting, committing = open_upstream(trial, codec), open_upstream(trial, codec)
            committing.commit_transaction(60)
            aborting.abort_transaction(60)
        assert trial.verdict() == len(CODECS) * UPSTREAM_STEPS * len(SENSORS)


@pytest.mark.parametrize(
    ("client", "safeguard", "fault"),
    [
        ("confluent", "fencing", "stall before the first write"),
        ("kafka-python", "fencing", "stall before the first write"),
        ("confluent", "restore target", "open transaction in the state"),
        ("kafka-python", "restore target", "open transaction in the state"),
        ("confluent", "wait for earlier owners", "brief stall before the state"),
    ],
)
def test_the_oracle_catches_a_worker_that_lacks_a_safeguard(lab, client, safeguard, fault):
    mutant = partial(launch, command=[sys.executable, "-m", "tests.faults.mutants", safeguard])
    # A transaction's timeout would fence the stalled worker too, on a slow machine.
    kafka = TIMEOUTS | {"transaction_timeout": "60s"}
    if safeguard == "wait for earlier owners":
        # The state then leaves only at the flush, so the offsets are never queued behind it.
        kafka["properties"] = {"linger.ms": 5000}
    # A mutant does harm only if it wins a race, which on a busy machine it may lose.
    with pytest.raises(Difference, match="predictions differ"):
        for _ in range(3):
            with lab.trial(client, launch=mutant, kafka=kafka) as trial:
                trial.start_fleet()
                EVERY_FAULT[fault](trial, random.Random(0))
                trial.recovers()
                trial.verdict()


def test_the_long_campaign_has_every_kind_of_fault_and_follows_its_seed():
    rounds = plan("kafka-python", 100, seed=1)
    faults = [fault for each in rounds for fault in each.faults]
    assert len(faults) == 100 and set(faults) == set(EVERY_FAULT)
    assert rounds == plan("kafka-python", 100, seed=1) != plan("kafka-python", 100, seed=2)
