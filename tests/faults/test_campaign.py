"""A short campaign on both clients, and the proof that its oracle can fail. The long one is `__main__`."""

from functools import partial

import pytest

from tests.faults.campaign import EVERY_FAULT, Round, plan, play
from tests.faults.faults import UPSTREAM_STEPS, open_upstream
from tests.faults.feed import CODECS, SENSORS
from tests.faults.forked import Forked
from tests.faults.mutants import MUTANTS
from tests.faults.oracle import Difference
from tests.faults.trial import TIMEOUTS

ROUNDS = {
    "three brokers": ("routed", ["leader lost", "group coordinator lost"]),
    "one broker": (
        "commanded",
        [
            "write delayed past the timeout",
            "broker restart before the offsets",
            "SIGTERM with the broker down",
        ],
    ),
    "stalls": (
        "pooled",
        [
            "stall before the first write",
            "brief stall before the state",
            "stall, then rejoin, before the offsets",
        ],
    ),
    "commits": (
        "pooled and joined",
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
    ("client", "safeguard"),
    [
        ("confluent", "fencing"),
        ("kafka-python", "fencing"),
        ("confluent", "restore target"),
        ("confluent", "wait for earlier owners"),
    ],
)
def test_the_oracle_catches_a_worker_that_lacks_a_safeguard(lab, client, safeguard):
    remove, expose = MUTANTS[safeguard]
    # A transaction's timeout would fence the stalled worker too, on a slow machine.
    kafka = TIMEOUTS | {"transaction_timeout": "120s"}
    if safeguard == "wait for earlier owners":
        kafka["properties"] = {"linger.ms": 30_000}
    with lab.trial(client, launch=partial(Forked, mutate=remove), kafka=kafka) as trial:
        trial.start_fleet()
        expose(trial)
        with pytest.raises(Difference, match="predictions differ"):
            trial.verdict()


def test_faults_at_full_load_change_nothing_that_is_committed(lab):
    play(
        Round("confluent", "pooled", ["SIGKILL after the state", "cut off after the commit"], 0, 60_000), *lab
    )


def test_the_long_campaign_has_every_kind_of_fault_and_follows_its_seed():
    rounds = plan("kafka-python", 100, seed=1)
    faults = [fault for each in rounds for fault in each.faults]
    assert len(faults) == 100 and set(faults) == set(EVERY_FAULT)
    assert rounds == plan("kafka-python", 100, seed=1) != plan("kafka-python", 100, seed=2)
