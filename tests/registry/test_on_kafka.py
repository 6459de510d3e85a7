import json

from tests.files import command, write
from tests.harness import Worker, create_topic, produce, read_topic, write_config
from tests.registry.support import PLAIN, TIME, avro, from_avro, record
from tests.support import wait_for


def test_a_worker_waits_out_the_registry_then_reads_and_writes_avro(tmp_path, broker, name, registry):
    rows = [{"time": TIME + 1000 * n, "x": n % 11 / 2, "y": n % 11 + n % 3 / 10} for n in range(600)]
    newer = record(y="double", firmware="int", x="float", time="long")
    values = avro(registry, PLAIN, rows[:300]) + avro(
        registry, newer, [row | {"firmware": 2} for row in rows[300:]]
    )
    sections = {
        "input": {"format": "avro"},
        "output": {"format": "avro"},
        "schema_registry": {"url": registry.url},
    }
    create_topic(broker, f"{name}.in")
    produce(broker, f"{name}.in", [("s", value) for value in values[:300]])
    registry.failure = 503, {}
    with Worker(write_config(tmp_path, broker, name, **sections)) as worker:
        wait_for(lambda: "HTTP status 503" in worker.log, what="the worker to wait at its start")
        registry.failure = None
        wait_for(lambda: len(read_topic(broker, f"{name}.predictions")) == 300, 120)
        registry.failure = 502, {}
        produce(broker, f"{name}.in", [("s", value) for value in [b"online", *values[300:]]])
        wait_for(lambda: "HTTP status 502" in worker.log, what="the worker to wait for the new schema")
        registry.failure = None
        wait_for(lambda: len(read_topic(broker, f"{name}.predictions")) >= 600)

    predictions = from_avro(registry, [each.value() for each in read_topic(broker, f"{name}.predictions")])
    file = write(tmp_path / "rows.jsonl", *(json.dumps({"key": "s"} | row) + "\n" for row in rows))
    expected = command("replay", write(tmp_path / "plain.toml", 'name = "plain"'), file).lines
    assert [each | {"time": round(each["time"].timestamp() * 1000)} for each in predictions] == expected
    assert [json.loads(each.value())["reason"] for each in read_topic(broker, f"{name}.rejected")] == [
        "bad_encoding"
    ]
