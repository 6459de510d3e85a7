"""Measure Streamer against its targets, and print Markdown."""

import argparse
import logging
import os
import platform
import signal
import time
from importlib.metadata import version

import psutil

from benchmarks import files, fleets, latency, library, mqtt, schemas, throughput
from benchmarks.lab import Lab
from benchmarks.table import TARGET_HEADER, print_table
from tests.broker import KAFKA_VERSION

TARGETS = {
    "plain": throughput.plain,
    "keys": throughput.keys,
    "sparse": throughput.sparse,
    "targets": throughput.targets,
    "batched": throughput.batched,
    "pool": throughput.pool,
    "latency": latency.latency,
    "library": library.library,
    "replay": files.replay,
    "startup": files.startup,
    "million": fleets.million,
    "schemas": schemas.rows,
    "mqtt": mqtt.rows,
}
TABLES = {
    "growth": ("Growth", throughput.GROWTH_HEADER, throughput.growth),
    "commands": ("Commands on files", files.COMMANDS_HEADER, files.commands),
    "http": ("HTTP", fleets.HTTP_HEADER, fleets.http),
    "tools": ("State tools", fleets.TOOLS_HEADER, fleets.tools),
}


def main(argv: list[str] | None = None) -> None:
    known = [*TARGETS, *TABLES]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies sizes; below 1, only a trial")
    parser.add_argument("--bootstrap", metavar="HOST:PORT", help="use this broker instead of starting one")
    parser.add_argument("--verbose", action="store_true", help="log each run on Kafka")
    arguments = parser.parse_args(argv)
    if unknown := set(arguments.rows) - set(known):
        parser.error(f"no row is named {min(unknown)}; choose from {', '.join(known)}")
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("benchmarks").setLevel(logging.INFO if arguments.verbose else logging.WARNING)
    chosen, start = arguments.rows or known, time.monotonic()
    print(_setting(arguments.scale, arguments.bootstrap))
    with Lab(arguments.scale, arguments.bootstrap) as lab:
        if targets := [measure for name, measure in TARGETS.items() if name in chosen]:
            print_table("Targets", TARGET_HEADER, (row.cells() for each in targets for row in each(lab)))
        for name, (title, header, measure) in TABLES.items():
            if name in chosen:
                print_table(title, header, measure(lab))
    print(f"\nThis took {(time.monotonic() - start) / 60:.1f} minutes.")


def _setting(scale: float, bootstrap: str | None) -> str:
    machine = f"{os.cpu_count()} cores ({platform.machine()}), {psutil.virtual_memory().total / 2**30:.0f} GB"
    packages = ", ".join(f"{name} {version(name)}" for name in ("confluent-kafka", "kafka-python", "numba"))
    broker = f"Kafka at {bootstrap}" if bootstrap else f"Apache Kafka {KAFKA_VERSION}"
    trial = "" if scale == 1 else f" Sizes are {scale:g} times those that the rows name."
    return f"{machine}; {broker}; Python {platform.python_version()}, {packages}.{trial}"


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the broker is stopped.
    main()
