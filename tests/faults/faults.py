"""The faults. Each finds workers "a" and "b" running, harms something, and leaves them running.

A fault is a function of a trial and a seeded source of choices.
"""

import time
from functools import partial
from itertools import pairwise

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tests.faults.feed import CODECS, PARTITIONS
from tests.faults.link import IN_RESTORE, IN_TRANSACTION
from tests.faults.trial import SESSION_SECONDS, TRANSACTION_SECONDS
from tests.harness import admin_client, read_topic

UPSTREAM_STEPS = 3


def kill(trial, choose, moment):
    """The request in flight may still reach the broker."""
    victim = choose.choice("ab")
    trap = trial.catch(victim, moment)
    trial.kill(victim)
    trap.release(deliver=choose.random() < 0.5)
    trial.start(victim)


def kill_at_random(trial, choose):
    time.sleep(choose.uniform(0, 1))
    restart(trial, choose.choice("ab"))


def kill_for_good(trial, choose):
    """No successor ends the dead worker's transaction, and the other must take over."""
    victim = choose.choice("ab")
    trap = trial.catch(victim, choose.choice(["after the state", "after the offsets"]))
    trial.kill(victim)
    trap.release()
    trial.advances()
    trial.start(victim)


def kill_in_restore(trial, choose, moment):
    victim = choose.choice("ab")
    trap = restart_until(trial, victim, moment)
    restart(trial, victim)
    trap.release(deliver=False)


def terminate(trial, choose):
    victim = choose.choice("ab")
    trap = trial.catch(victim, choose.choice(list(IN_TRANSACTION)))
    trial.workers[victim].process.terminate()
    time.sleep(0.2)
    trap.release()
    trial.workers.pop(victim).wait()
    trial.start(victim)


def stall(trial, choose, moment, rejoin_first=False):
    """Freeze a worker until the other has done its work, then let it finish what it was doing."""
    victim = choose.choice("ab")
    trap = trial.catch(victim, moment)
    with trial.stalled(victim):
        time.sleep(SESSION_SECONDS)
        trial.advances()
    if rejoin_first:
        time.sleep(SESSION_SECONDS)
    trap.release()


def stall_briefly(trial, choose, moment):
    """Wake the worker once it is evicted, but while its transaction lives and may still commit."""
    victim = choose.choice("ab")
    trap = trial.catch(victim, moment)
    time.sleep(0.5)  # Its requests on other connections go on ahead.
    with trial.stalled(victim):
        time.sleep(SESSION_SECONDS)
        trial.shrinks_to(1)
        time.sleep(2)
    trap.release()


def stall_at_random(trial, choose):
    """For about a session, so that the eviction and the waking race."""
    time.sleep(choose.uniform(0, 1))
    with trial.stalled(choose.choice("ab")):
        time.sleep(SESSION_SECONDS * choose.uniform(0.7, 2))


def stall_in_restore(trial, choose):
    """What the worker has read is stale by the time that it wakes."""
    victim = choose.choice("ab")
    trap = restart_until(trial, victim, "on reading the state")
    with trial.stalled(victim):
        trial.advances()
    trap.release()


def lose_message(trial, choose, moment):
    trial.catch(choose.choice("ab"), moment).release(deliver=False)


def delay_past_timeout(trial, choose):
    """The broker aborts the transaction while its worker, still in the group, waits for a write."""
    trap = trial.catch(choose.choice(sorted(trial.links.keys() & trial.workers)), "before the state")
    time.sleep(TRANSACTION_SECONDS + 2.5)
    trap.release()


def repeat_commit_late(trial, choose):
    """The client gives up on a commit and sends it again; the first copy lands in a later transaction."""
    victim = choose.choice("ab")
    first_copy = trial.catch(victim, "before the commit")
    time.sleep(1)
    first_copy.hang_up_on_worker()
    trial.recovers()
    half_written = trial.catch(victim, "before the state")
    time.sleep(0.3)
    first_copy.release()
    time.sleep(0.3)
    trial.kill(victim)
    half_written.release(deliver=False)
    trial.start(victim)


def cut_off(trial, choose, moment):
    """At "after the commit", the worker cannot learn the outcome of its commit."""
    victim = choose.choice("ab")
    trap = trial.catch(victim, moment)
    trial.link(victim).cut()
    trap.release(deliver=False)
    time.sleep(SESSION_SECONDS * choose.uniform(0.3, 3))
    trial.link(victim).mend()


def come_and_go_in_restore(trial, choose):
    victim, other = choose.sample("ab", 2)
    trap = restart_until(trial, victim, "on reading the state")
    joining = trial.link("c").trap("on joining").release()
    trial.start("c", stable=False)
    trial.sprung(joining)
    trial.stop(other)
    trap.release()
    trial.stop("c")
    trial.start(other)


def start_four_at_once(trial, choose):
    for label in "ab":
        trial.kill(label)
    for label in choose.sample("abcd", 4):
        trial.start(label, stable=label in "ab")
    trial.recovers()
    for label in "cd":
        trial.stop(label)


def open_transaction_in_state(trial, choose):
    """Committed state then lies beyond the last stable offset, where a restore must not stop."""
    intruder = begin_in_state(trial)
    trial.advances()
    trial.advances()
    victim = choose.choice("ab")
    restart_until(trial, victim, "on finding the end of the state").release()
    time.sleep(3)
    intruder.abort_transaction(60)


def aborted_end_of_state(trial, choose):
    for label in "ab":
        trial.kill(label)
    begin_in_state(trial).abort_transaction(60)
    for label in choose.sample("ab", 2):
        trial.start(label)


def compact_state(trial, choose):
    """The cleaner then stays busy under the faults that follow."""
    eager = {"segment.ms": "3000", "min.cleanable.dirty.ratio": "0.01", "min.compaction.lag.ms": "0"}
    configure_topic(trial.bootstrap, trial.topic("state"), eager)

    def compacted():
        # An uncompacted log starts at 0, and skips one offset at a time, for a transaction's marker.
        time.sleep(1)
        log = read_topic(trial.bootstrap, trial.topic("state"), "read_uncommitted")
        offsets = [0, *(message.offset() for message in log if message.partition() == 0)]
        return any(after - before > 10 for before, after in pairwise(offsets))

    trial.wait_for(compacted, "the broker to compact the state")
    kill(trial, choose, "after the state")


def abort_upstream(trial, choose, codec):
    """Two producers' transactions overlap: one aborts, one commits, and a worker dies behind them."""
    aborting, committing = open_upstream(trial, codec), open_upstream(trial, codec)
    victim = choose.choice("ab")
    aborting.abort_transaction(60)
    trial.kill(victim)
    committing.commit_transaction(60)
    trial.start(victim)


def open_upstream(trial, codec):
    producer = trial.feed.transaction({"compression.type": codec, "linger.ms": 50})
    trial.feed.send(UPSTREAM_STEPS, producer)
    return producer


def restart(trial, label):
    trial.kill(label)
    trial.start(label)


def restart_until(trial, label, moment):
    trial.kill(label)
    time.sleep(0.5)  # Answers to the dead process must not spring the trap.
    trap = trial.link(label).trap(moment)
    trial.start(label)
    return trial.sprung(trap)


def begin_in_state(trial):
    """Open a transaction that, were it ever read, would wreck every partition's state."""
    intruder = trial.feed.transaction({})
    for partition in range(PARTITIONS):
        for name in ("model", "progress"):
            intruder.produce(trial.topic("state"), b"never committed", name, partition)
    assert intruder.flush(60) == 0
    return intruder


def configure_topic(bootstrap, topic, config):
    admin = admin_client(bootstrap)
    entries = [ConfigEntry(*entry, incremental_operation=AlterConfigOpType.SET) for entry in config.items()]
    changes = admin.incremental_alter_configs([ConfigResource("topic", topic, incremental_configs=entries)])
    next(iter(changes.values())).result(60)


def _at(moments, name, fault, **options):
    return {f"{name} {moment}": partial(fault, moment=moment, **options) for moment in moments}


FAULTS = {
    **_at(IN_TRANSACTION, "SIGKILL", kill),
    **_at(IN_RESTORE, "SIGKILL", kill_in_restore),
    "SIGKILL at random": kill_at_random,
    "SIGKILL for good": kill_for_good,
    "SIGTERM in a transaction": terminate,
    **_at(IN_TRANSACTION, "stall", stall),
    **_at(["before the first write", "before the offsets"], "stall, then rejoin,", stall, rejoin_first=True),
    **_at(["before the state", "before the offsets", "before the commit"], "brief stall", stall_briefly),
    "stall at random": stall_at_random,
    "stall in a restore": stall_in_restore,
    **_at(IN_TRANSACTION, "lost message", lose_message),
    **_at(
        ["after the state", "before the offsets", "before the commit", "after the commit"], "cut off", cut_off
    ),
    "write delayed past the timeout": delay_past_timeout,
    "commit repeated late": repeat_commit_late,
    "workers come and go in a restore": come_and_go_in_restore,
    "four start at once": start_four_at_once,
    "open transaction in the state": open_transaction_in_state,
    "aborted end of the state": aborted_end_of_state,
    "compacted state": compact_state,
    **{f"upstream abort, {codec}": partial(abort_upstream, codec=codec) for codec in CODECS},
}
