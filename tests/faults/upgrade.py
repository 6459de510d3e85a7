"""A rolling upgrade from release 0.1.0, which is taken from the repository's history, under traffic."""

import io
import json
import subprocess
import sys
import tarfile
from collections import Counter
from functools import partial

from tests.broker import CACHE, shared_broker
from tests.faults.trial import Trial
from tests.harness import launch, read_json, read_topic
from tests.support import ROOT, json_lines, streamer

RELEASE = "d817339"


def check_upgrade(folder):
    """Every reading must get one prediction, and no key may forget a reference or learn one twice."""
    with shared_broker() as bootstrap:
        for client, shape in ("confluent", "plain"), ("kafka-python", "routed"), ("confluent", "merged"):
            with Trial(bootstrap, folder, client, shape, model={"adaptive": False}) as trial:
                stopped = _roll(trial)
                count = _judge(trial, joined=shape == "merged")
                print(f"{client}, {shape}: {count} predictions, no difference; {stopped}", flush=True)
    return True


def _roll(trial):
    # -P keeps the current folder, and so this checkout, off the path.
    old = {
        "env": {"PYTHONPATH": str(_checkout())},
        "launch": partial(launch, command=[sys.executable, "-Pm", "streamer"]),
    }
    trial.feed.send_strangers(200)
    trial.feed.send(40)
    trial.feed.start()
    for label in "ab":
        trial.start(label, **old)
    trial.recovers()
    assert b"advance" not in {each.key() for each in read_topic(trial.bootstrap, trial.topic("state"))}
    trial.stop("a")
    trial.advances()
    # The old worker stops by itself if it meets the new format. Either way, all partitions must go on.
    remaining = trial.workers.pop("b")
    trial.start("a")
    trial.recovers()
    if remaining.process.poll() is None:
        remaining.stop()
        outcome = "the old worker ran beside the new one"
    else:
        assert "upgrade Streamer" in remaining.wait(status=1)
        outcome = "the old worker stopped and asked for the upgrade"
    trial.start("b")
    trial.recovers()
    trial.finish()
    trial.start("a", "--drain", **old)
    assert "upgrade Streamer" in trial.workers.pop("a").wait(status=1), "going back must be refused"
    return outcome


def _judge(trial, joined):
    sent = [
        json.loads(m.value())
        for m in read_topic(trial.bootstrap, trial.topic("in"))
        if b"unusable" not in m.value()
    ]
    predictions = read_json(trial.bootstrap, trial.topic("predictions"))
    assert Counter((each["key"], each["time"]) for each in predictions) == Counter(
        (each["id"], each["time"]) for each in sent
    )
    learned = {each["key"]: each["n"] for each in json_lines(streamer("state", "list", trial.config).stdout)}
    assert learned.keys() == {each["id"] for each in sent}
    if joined:
        # Every sensor was there for each period of its site's references.
        values = {
            m.value() for m in read_topic(trial.bootstrap, trial.topic("reference")) if b"north" in m.value()
        }
        assert {n for key, n in learned.items() if key.startswith("sensor-")} == {len(values)}
    else:
        assert +Counter(learned) == Counter(each["id"] for each in sent if "y" in each)
    return len(predictions)


def _checkout():
    if not (folder := CACHE / f"streamer-{RELEASE}").exists():
        archive = subprocess.check_output(["git", "archive", RELEASE, "streamer"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return folder
