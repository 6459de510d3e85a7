"""One name on the shared broker, as a user would run it."""

import json
from collections import defaultdict
from functools import partial

import numpy as np

from tests.faults.forked import Forked
from tests.files import command
from tests.harness import (
    Worker,
    admin_client,
    create_topic,
    produce,
    read_json,
    write_config,
)
from tests.support import wait_for

START = 1_700_000_000_000 // 3_600_000 * 3_600_000


def readings(count, keys=12, first=0):
    random = np.random.default_rng(first)
    return [
        {"key": f"s{row % keys}", "time": START + row * 1000, "x": x, "y": 2 * x + random.normal()}
        for row, x in enumerate(random.uniform(0, 10, count).tolist(), first)
    ]


def by_key(predictions):
    streams = defaultdict(list)
    for prediction in predictions:
        streams[prediction["key"]].append(prediction)
    return streams


class Service:
    """One name, with an input topic of three partitions."""

    def __init__(self, folder, broker, name):
        self.name, self.broker, self.input = name, broker, f"{name}.in"
        self.configure = partial(write_config, folder, broker, name)
        self.config = self.configure()
        self.worker = partial(Worker, self.config, launch=Forked)
        create_topic(broker, self.input, 3)

    def produce(self, rows):
        produce(self.broker, self.input, [(row["key"], row) for row in rows])

    def drain(self, status=0, **options):
        with self.worker("--drain", **options) as worker:
            return worker.wait(status)

    def predictions(self):
        return read_json(self.broker, f"{self.name}.predictions")

    def await_predictions(self, count):
        wait_for(lambda: len(self.predictions()) >= count, what=f"{count} predictions")

    def file(self, rows, name="rows.jsonl"):
        (path := self.config.with_name(name)).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    def replay(self, rows, *arguments):
        return by_key(command("replay", self.config, self.file(rows), *arguments).lines)

    def members(self):
        admin = admin_client(self.broker)
        return admin.describe_consumer_groups([self.name])[self.name].result(60).members
