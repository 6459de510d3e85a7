from collections import defaultdict

import numpy as np
import pytest
from confluent_kafka.admin import NewPartitions

from streamer.engine.routing import route_readings
from streamer.formats.columns import Readings
from tests.files import HEADER, command, csv_rows, write
from tests.harness import (
    Worker,
    admin_client,
    create_topic,
    delete_topics,
    partition_count,
    produce,
    read_json,
    write_config,
)
from tests.support import wait_for

KEYS = [f"sensor-{number}" for number in range(12)]
ROWS = csv_rows(720, KEYS)


def by_key(predictions):
    grouped = defaultdict(list)
    for prediction in predictions:
        grouped[prediction["key"]].append(prediction)
    return {key: sorted(each, key=lambda prediction: prediction["time"]) for key, each in grouped.items()}


class Fleet:
    def __init__(self, folder, broker, name, partitions=3, **sections):
        self.folder, self.broker, self.name = folder, broker, name
        self.config = write_config(folder, broker, name, **sections)
        create_topic(broker, f"{name}.in", partitions)

    def send(self, rows, partitioner="murmur2_random"):
        cells = [row.strip().split(",") for row in rows]
        messages = [
            (key, {"key": key, "time": int(t), "x": float(x), "y": float(y)}) for key, t, x, y in cells
        ]
        produce(self.broker, f"{self.name}.in", messages, {"partitioner": partitioner})

    def replay(self, rows, *options):
        return command("replay", self.config, write(self.folder / "data.csv", HEADER, *rows), *options).lines

    def tool(self, tool, *arguments, status=0):
        return command("state", tool, self.config, *arguments, status=status)

    def drain(self, status=0):
        return command("run", self.config, "--drain", status=status)

    def predictions(self):
        return by_key(read_json(self.broker, f"{self.name}.predictions"))

    def add_partitions(self, count):
        admin, topic = admin_client(self.broker), f"{self.name}.in"
        admin.create_partitions([NewPartitions(topic, count)])[topic].result(60)
        wait_for(lambda: partition_count(self.broker, topic) == count)


@pytest.mark.parametrize(
    "sections",
    [{"kafka": {"client": "kafka-python"}}, {"input": {"key": "key"}}],
    ids=["kafka-python", "routed"],
)
def test_a_fleet_calibrated_offline_carries_on_in_kafka_exactly(tmp_path, broker, name, sections):
    fleet = Fleet(tmp_path, broker, name, **sections)
    offline, backup = ["--state", tmp_path / "fleet.db"], tmp_path / "backup.jsonl"
    fleet.replay(ROWS[:360], *offline)
    fleet.tool("export", backup, *offline)
    fleet.send(ROWS[360:366])
    if "input" not in sections:
        assert "--partitioner" in fleet.tool("import", backup, status=2).stderr
    fleet.tool("import", backup, "--partitioner", "murmur2")
    fleet.send(ROWS[366:])
    fleet.drain()
    assert fleet.predictions() == by_key(fleet.replay(ROWS, *offline))
    assert fleet.tool("show", KEYS[0]).lines == fleet.tool("show", KEYS[0], *offline).lines
    assert sorted(line["key"] for line in fleet.tool("list").lines) == sorted(KEYS)


def test_a_backup_brings_back_a_deleted_state_topic(tmp_path, broker, name):
    fleet = Fleet(tmp_path, broker, name)
    fleet.send(ROWS[:360])
    fleet.drain()
    fleet.tool("export", tmp_path / "backup.jsonl")
    delete_topics(broker, f"{name}.state")
    wait_for(lambda: not partition_count(broker, f"{name}.state"))
    fleet.tool("import", tmp_path / "backup.jsonl")
    fleet.send(ROWS[360:])
    fleet.drain()
    assert fleet.predictions() == by_key(fleet.replay(ROWS))


def test_one_key_is_reset_while_workers_run_or_not_but_imported_only_when_not(tmp_path, broker, name):
    fleet = Fleet(tmp_path, broker, name)
    fleet.send(ROWS[:360])
    with Worker(fleet.config) as worker:
        worker.wait_ready()
        wait_for(lambda: sum(map(len, fleet.predictions().values())) == 360)
        fleet.tool("export", tmp_path / "backup.jsonl")
        fleet.tool("reset", KEYS[0])
        assert "no state" in fleet.tool("show", KEYS[0], status=1).stderr
        assert "stop them" in fleet.tool("import", tmp_path / "backup.jsonl", "--overwrite", status=1).stderr
        worker.stop()
    fleet.tool("reset", KEYS[1])
    fleet.send(ROWS[360:372])
    fleet.drain()
    assert [fleet.predictions()[key][-1]["n"] for key in KEYS[:3]] == [0, 0, 30]


@pytest.mark.parametrize(
    ("partitioner", "client"), [("murmur2_random", "confluent"), ("consistent_random", "kafka-python")]
)
def test_posteriors_follow_their_keys_to_added_partitions(tmp_path, broker, name, partitioner, client):
    fleet = Fleet(tmp_path, broker, name, partitions=2, kafka={"client": client})
    fleet.send(ROWS[:240], partitioner)
    fleet.drain()
    fleet.send(ROWS[240:360], partitioner)
    produce(broker, f"{name}.in", [(key, b"{") for key in KEYS], {"partitioner": partitioner})
    fleet.add_partitions(5)
    fleet.send(ROWS[360:366], partitioner)
    assert "state repartition" in fleet.drain(status=1).stderr
    fleet.tool("repartition")
    fleet.send(ROWS[366:], partitioner)
    fleet.drain()
    assert fleet.predictions() == by_key(fleet.replay(ROWS))
    assert len(read_json(broker, f"{name}.rejected")) == len(KEYS)
    assert "nothing to move" in fleet.tool("repartition").stderr
    command("check", fleet.config)
    fleet.tool("export", tmp_path / "backup.jsonl")
    homes = fleet.tool("list").lines
    fleet.tool("import", tmp_path / "backup.jsonl", "--overwrite")
    assert fleet.tool("list").lines == homes


def test_a_fleet_moved_to_a_new_name_learns_nothing_again(tmp_path, broker, name):
    fleet = Fleet(tmp_path, broker, name)
    fleet.send(ROWS[:360])
    fleet.drain()
    fleet.tool("export", tmp_path / "backup.jsonl")
    fleet.send(ROWS[360:])
    fleet.name = f"{name}-2"
    sections = {"input": {"key": "key"}, "kafka": {"input_topic": f"{name}.in"}}
    fleet.config = write_config(tmp_path, broker, fleet.name, **sections)
    fleet.tool("import", tmp_path / "backup.jsonl")
    fleet.drain()
    assert fleet.predictions() == by_key(fleet.replay(ROWS)[360:])


def test_a_backup_that_lacks_routed_readings_does_not_start_a_new_name(tmp_path, broker, name):
    fleet, backup = Fleet(tmp_path, broker, name, input={"key": "key"}), tmp_path / "backup.jsonl"
    fleet.send(ROWS[:60])
    fleet.drain()
    # As a worker leaves the log when it stops between routing a reading and learning it.
    reading = Readings([KEYS[0]], np.array([1.8e12]), np.ones((1, 1)), np.array([3.0]))
    produce(broker, f"{name}.events", [(None, value, to) for to, value in route_readings(reading, 3)])
    new = write_config(
        tmp_path, broker, f"{name}-2", input={"key": "key"}, kafka={"input_topic": f"{name}.in"}
    )
    fleet.tool("export", backup)
    assert "--drain" in command("state", "import", new, backup, status=1).stderr
    fleet.drain()
    fleet.tool("export", backup)
    command("state", "import", new, backup)
    assert command("state", "show", new, KEYS[0]).lines[0]["n"] == 6


def test_a_reset_that_no_worker_obeyed_does_not_erase_a_later_import(tmp_path, broker, name):
    fleet, backup = Fleet(tmp_path, broker, name, partitions=1), tmp_path / "backup.jsonl"
    fleet.send(ROWS[:60])
    fleet.drain()
    fleet.tool("export", backup)
    produce(broker, f"{name}.commands", [(None, {"command": "reset", "key": KEYS[0]})])
    fleet.tool("import", backup, "--overwrite")
    fleet.send(ROWS[60:120])
    fleet.drain()
    assert fleet.predictions() == by_key(fleet.replay(ROWS[:120]))


@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
def test_factory_curves_find_keys_that_have_sent_nothing_under_any_partitioner(
    tmp_path, broker, name, running
):
    fleet, many = Fleet(tmp_path, broker, name), [f"cell-{number}" for number in range(5000)]
    table = write(
        tmp_path / "factory.csv", "key,intercept,x\n", *(f"{key},{at},2\n" for at, key in enumerate(many))
    )
    if running:
        with Worker(fleet.config) as worker:
            worker.wait_ready()
            fleet.tool("set", table)
            worker.stop()
    else:
        fleet.tool("set", table)
    assert fleet.tool("show", many[7]).lines[0]["mean"] == pytest.approx([7, 2])
    fleet.tool("freeze", many[0])
    waiting = fleet.tool("history", many[0]).lines
    assert [record["reason"] for record in waiting] == ["set", "freeze"]
    produce(broker, f"{name}.in", [(key, {"x": 1}, at % 3) for at, key in enumerate(many[::500])])
    fleet.drain()
    assert {key: (each["status"], round(each["mean"], 6)) for key, [each] in fleet.predictions().items()} == {
        many[at]: ("borrowed", at + 2) for at in range(0, 5000, 500)
    }
    assert sorted(line["key"] for line in fleet.tool("list").lines) == sorted(many)
    assert fleet.tool("history", many[0]).lines == waiting
    assert "exported 5000 keys" in fleet.tool("export", tmp_path / "backup.jsonl").stderr
    offline = ["--state", tmp_path / "copy.db"]
    fleet.tool("import", tmp_path / "backup.jsonl", *offline)
    assert sorted(line["key"] for line in fleet.tool("list", *offline).lines) == sorted(many)


def test_the_tools_do_beside_workers_exactly_what_they_do_on_sqlite(tmp_path, broker, name):
    fleet, offline = Fleet(tmp_path, broker, name), ["--state", tmp_path / "fleet.db"]
    fleet.replay(csv_rows(120, KEYS, seed=1), "--state", tmp_path / "revised.db")
    fleet.tool("export", revised := tmp_path / "revised.jsonl", "--state", tmp_path / "revised.db")
    expected = fleet.replay(ROWS[:360], *offline)
    fleet.send(ROWS[:360])
    with Worker(fleet.config) as worker:
        worker.wait_ready()
        wait_for(lambda: sum(map(len, fleet.predictions().values())) == 360)
        for arguments in [
            ["freeze", *KEYS[:4]],
            ["thaw", KEYS[0]],
            ["reset", KEYS[4], KEYS[5]],
            ["rollback", KEYS[4], KEYS[6], "--to", "2023-11-15T01:00Z"],
            ["import", revised, "--key", KEYS[7], "--key", KEYS[8], "--overwrite"],
            ["import", revised, "--key", KEYS[7], "--as", KEYS[9], "--overwrite"],
        ]:
            fleet.tool(*arguments)
            fleet.tool(*arguments, *offline)
        fleet.send(ROWS[360:])
        wait_for(lambda: sum(map(len, fleet.predictions().values())) == len(ROWS))
    assert fleet.predictions() == by_key(expected + fleet.replay(ROWS, *offline))
    for key in KEYS[0], KEYS[4], KEYS[7]:
        assert fleet.tool("history", key).lines == fleet.tool("history", key, *offline).lines != []
