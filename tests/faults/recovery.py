"""How long a SIGKILL inside a transaction holds up the output, at default settings on a default broker."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.broker import Cluster
from tests.faults.faults import restart
from tests.faults.trial import Trial, warm_up
from tests.harness import CLIENTS, read_topic

REPEATS = 5
RESTART_LIMIT, OTHERS_LIMIT = 5, 15


def measure_recovery(folder):
    """Print the times. Returns whether they are within the limits that the documentation states."""
    within = True
    with Cluster() as cluster:
        warm_up(cluster.bootstrap, folder)
        for client in CLIENTS:
            restarts = restarted(cluster.bootstrap, folder, client)
            with ThreadPoolExecutor(REPEATS) as pool:
                runs = [pool.submit(abandoned, cluster.bootstrap, folder, client, n) for n in range(REPEATS)]
            others, own = zip(*(run.result() for run in runs), strict=True)
            print(f"{client}: seconds from SIGKILL to new predictions, {REPEATS} times each")
            print(f"  restarted under its worker_id         {_spread(restarts)}")
            print(f"  never restarted: other partitions     {_spread(others)}")
            print(f"  never restarted: its own partitions   {_spread(own)}", flush=True)
            within &= max(restarts) <= RESTART_LIMIT and max(others) <= OTHERS_LIMIT
    return within


def restarted(bootstrap, folder, client):
    with Trial(bootstrap, folder, client, kafka={}) as trial:
        trial.start_fleet(seconds_a_step=0.1)
        seconds = []
        for _ in range(REPEATS):
            trap = trial.catch("a", "after the offsets")
            restart(trial, "a")
            trap.release(deliver=False)
            seconds.append(trial.advances())
        trial.verdict()
    return seconds


def abandoned(bootstrap, folder, client, number):
    """With routing, since there the dead worker's transaction blocks a log that the others read."""
    time.sleep(number * 4)  # The broker looks for timed-out transactions every 10 s: meet it at all phases.
    with Trial(bootstrap, folder, client, "routed", kafka={}) as trial:
        trial.start_fleet(seconds_a_step=0.1)
        trial.catch("b", "before the commit")
        trial.kill("b")
        killed, since = time.monotonic(), trial.feed.next_time
        # Not every transaction writes to that log, so wait this one out as any reader behind it would.
        read_topic(bootstrap, trial.topic("state"))
        trial.wait_for(lambda: trial.predicted(since), "the other worker's output")
        others = time.monotonic() - killed
        trial.advances()
        own = time.monotonic() - killed
        trial.verdict()
    return others, own


def _spread(seconds):
    return f"{min(seconds):.1f} to {max(seconds):.1f}"
