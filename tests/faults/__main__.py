"""The long runs, each on brokers of its own. Exits 1 on any difference, stuck worker or missed limit."""

import shutil
import sys
import tempfile
import time
import traceback
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from statistics import median

from tests.broker import Cluster
from tests.faults.broker_faults import QUICK_TO_NOTICE
from tests.faults.campaign import plan, play
from tests.faults.memory import measure_memory
from tests.faults.recovery import measure_recovery
from tests.faults.trial import warm_up
from tests.faults.upgrade import check_upgrade
from tests.harness import CLIENTS

SPAWN = get_context("spawn")


def run_campaign(folder, counts, loaded, seed, at_a_time, only):
    rounds = [each for name in CLIENTS if counts[name] for each in plan(name, counts[name], seed, loaded)]
    rounds = {number: each for number, each in enumerate(rounds, 1) if not only or number in only}
    outcomes, failed, started = {client: [] for client in CLIENTS}, [], time.monotonic()
    with (
        Cluster(1, QUICK_TO_NOTICE) as cluster,
        ProcessPoolExecutor(at_a_time, SPAWN) as light,
        ProcessPoolExecutor(2, SPAWN) as heavy,  # Brokers and backlogs cost more than all else.
    ):
        warm_up(cluster.bootstrap, folder)
        playing = {
            (heavy if each.own_brokers or each.backlog else light).submit(
                play, each, cluster.bootstrap, folder
            ): number
            for number, each in rounds.items()
        }
        for done in as_completed(playing):
            client, shape, faults, _, backlog = rounds[playing[done]]
            load = ", at full load" if backlog else ""
            title = f"round {playing[done]:2} ({client}, {shape}, {len(faults)} faults{load})"
            if error := done.exception():
                failed.append(playing[done])
                print(f"{title}: FAILED", "".join(traceback.format_exception(error)), sep="\n", flush=True)
            else:
                outcomes[client].append(done.result())
                print(f"{title}: no difference", flush=True)
    print(
        f"\nseed {seed}, {(time.monotonic() - started) / 60:.1f} minutes, rounds failed: {failed or 'none'}"
    )
    for client, survived in outcomes.items():
        if survived:
            summarise(client, survived)
    return not failed


def summarise(client, outcomes):
    recoveries = [recovery for outcome in outcomes for recovery in outcome.recoveries]
    faults, seconds = zip(*recoveries, strict=True)
    slowest = faults[seconds.index(max(seconds))]
    print(
        f"{client}: survived {len(faults)} faults of {len(set(faults))} kinds, with "
        f"{sum(outcome.predictions for outcome in outcomes):,} predictions equal to the replay's. Recovery: "
        f"median {median(seconds):.1f} s, longest {max(seconds):.1f} s ({slowest})"
    )


def main():
    parser = ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument(
        "part", nargs="?", choices=["campaign", "recovery", "memory", "upgrade"], help="(default: all)"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--confluent", type=int, default=300, metavar="N", help="faults (default: 300)")
    parser.add_argument("--kafka-python", type=int, default=100, metavar="N", help="faults (default: 100)")
    parser.add_argument("--loaded", type=int, default=3, metavar="N", help="rounds at full load (default: 3)")
    parser.add_argument("--at-a-time", type=int, default=6, metavar="N", help="rounds (default: 6)")
    parser.add_argument("--round", type=int, action="append", metavar="N", help="play only this one")
    parser.add_argument("--events", type=int, default=50_000_000, metavar="N", help="of the memory run")
    options = parser.parse_args()
    folder = tempfile.mkdtemp(prefix="streamer-faults-")
    counts = {"confluent": options.confluent, "kafka-python": options.kafka_python}
    parts = {
        "campaign": lambda: run_campaign(
            folder, counts, options.loaded, options.seed, options.at_a_time, options.round
        ),
        "recovery": lambda: measure_recovery(folder),
        "memory": lambda: measure_memory(folder, "confluent", options.events),
        "upgrade": lambda: check_upgrade(folder),
    }
    if failed := [name for name, part in parts.items() if options.part in (None, name) and not part()]:
        sys.exit(f"FAILED: {', '.join(failed)}. The workers' logs are in {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
