import numpy as np
import pytest

from tests.files import command, write
from tests.harness import Worker, create_topic, produce, read_json, write_config

START = 1_699_999_200


@pytest.mark.parametrize(
    ("client", "count", "run"), [("confluent", 150_000, 700), ("kafka-python", 9_000, 1)], ids=str
)
def test_a_backlog_spread_over_partitions_joins_as_a_file_in_order_does(
    tmp_path, broker, name, client, count, run
):
    """Unkeyed messages go to partitions in turn, in runs. The backlog is several slices long."""
    reference = {"topic": f"{name}.y", "period": "10m", "max_delay": "1h"}
    config = write_config(
        tmp_path, broker, name, input={"key": "key"}, reference=reference, kafka={"client": client}
    )
    random = np.random.default_rng(0)
    readings = [
        {"key": "s", "time": START + 10 * n, "x": x} for n, x in enumerate(random.random(count).tolist())
    ]
    values = [{"site": "s", "time": START + 600 * n, "y": n % 7} for n in range(count // 60)]
    create_topic(broker, f"{name}.in", 3)
    create_topic(broker, f"{name}.y")
    produce(broker, f"{name}.y", [(None, value) for value in values])
    produce(broker, f"{name}.in", [(None, reading, n // run % 3) for n, reading in enumerate(readings)])
    with Worker(config, "--drain") as one, Worker(config, "--drain") as other:
        one.wait()
        other.wait()
    files = [
        write(
            tmp_path / f"{file}.csv",
            *(",".join(map(str, row)) + "\n" for row in [rows[0], *map(dict.values, rows)]),
        )
        for file, rows in {"x": readings, "y": values}.items()
    ]
    expected = command("replay", config, files[0], "--reference", files[1]).lines
    assert expected[-1]["n"] == len(values) - 1
    assert read_json(broker, f"{name}.predictions") == expected
