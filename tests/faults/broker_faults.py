"""Faults of the brokers. The victim is whichever broker worker "a" is talking to at a chosen moment."""

import time
from functools import partial

from tests.faults.link import IN_TRANSACTION
from tests.harness import admin_client

QUICK_TO_NOTICE = {
    "broker.heartbeat.interval.ms": 1000,
    "broker.session.timeout.ms": 6000,
    "log.cleaner.backoff.ms": 1000,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
}


def kill_broker(trial, moment):
    trap = trial.catch("a", moment)
    trial.cluster.kill(trap.connection.broker_id)
    trap.release(deliver=False)
    return trap.connection.broker_id


def restart_the_only_broker(trial, choose, moment):
    node = kill_broker(trial, moment)
    time.sleep(choose.uniform(0, 3))
    trial.cluster.start(node)


def terminate_with_no_broker(trial, choose):
    node = kill_broker(trial, choose.choice(list(IN_TRANSACTION)))
    workers = [trial.workers.pop(label) for label in "ab"]
    for worker in workers:
        worker.process.terminate()
    for worker in workers:
        assert worker.process.wait(60) in (0, 1), worker.log
        assert "Traceback" not in worker.log, worker.log
    trial.cluster.start(node)
    trial.start("a")
    trial.start("b", proxied=False)


def lose_one_of_three(trial, choose, moments):
    """Work must go on while the broker is still dead."""
    node = kill_broker(trial, choose.choice(moments))
    trial.recovers()
    trial.cluster.start(node)
    admin = admin_client(trial.bootstrap)

    def in_sync():
        topics = admin.list_topics(timeout=60).topics.values()
        return all(
            len(each.isrs) == len(each.replicas) for topic in topics for each in topic.partitions.values()
        )

    trial.wait_for(in_sync, "the broker to catch up")


ONE_BROKER = {
    **{f"broker restart {each}": partial(restart_the_only_broker, moment=each) for each in IN_TRANSACTION},
    "SIGTERM with the broker down": terminate_with_no_broker,
}
THREE_BROKERS = {
    f"{role} lost": partial(lose_one_of_three, moments=[f"before the {step}", f"after the {step}"])
    for role, step in [
        ("leader", "state"),
        ("group coordinator", "offsets"),
        ("transaction coordinator", "commit"),
    ]
}
