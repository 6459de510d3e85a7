"""The topics of a 0.1.0 worker with a reference join, which stopped with some routed events unread.

`python -m tests.faults upgrade` runs that release itself, beside this one.
"""

import gzip
import json
from base64 import b64decode

from streamer.engine.checkpoint import PROGRESS, seal, unseal
from tests.faults.forked import Forked
from tests.files import command
from tests.harness import Worker, create_topic, produce, read_json, write_config
from tests.support import ROOT


def moved_here(progress, old_name, name):
    """The topics are made afresh, so they have other names and ids, and begin at what was unread."""
    fields = json.loads(unseal(PROGRESS, progress).replace(old_name.encode(), name.encode()))
    fields |= {"topic_ids": {}, "positions": [[topic, number, 0] for topic, number, _ in fields["positions"]]}
    return seal(PROGRESS, json.dumps(fields).encode(), version=1)[1]


def test_the_state_and_the_routed_events_of_0_1_0_open_whole_and_carry_on(tmp_path, broker, name):
    def learned():
        return {each["key"]: each["n"] for each in command("state", "list", config).lines}

    old = json.loads(gzip.decompress((ROOT / "tests/fixtures/format-1/kafka-topics.json.gz").read_bytes()))
    old["sections"]["reference"]["topic"] = f"{name}.reference"
    config = write_config(tmp_path, broker, name, **old["sections"])
    for topic, count in ("in", 4), ("reference", 2), ("events", 4):
        create_topic(broker, f"{name}.{topic}", count)
    create_topic(broker, f"{name}.state", 4, {"cleanup.policy": "compact"})
    state = [(b64decode(key), value and b64decode(value), number) for number, key, value in old["state"]]
    state = [
        (key, moved_here(value, old["name"], name) if key == PROGRESS else value, at)
        for key, value, at in state
    ]
    produce(broker, f"{name}.state", state)
    produce(broker, f"{name}.events", [(None, b64decode(value), at) for at, value in old["unread_events"]])
    assert learned() == old["n_before"]
    with Worker(config, "--drain", launch=Forked) as worker:
        worker.wait()
    assert len(read_json(broker, f"{name}.predictions")) == old["unread_readings"]
    assert learned() == old["n_after"] != old["n_before"]
