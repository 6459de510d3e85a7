import csv
import json
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from streamer.formats.columns import REASONS
from streamer.formats.encode import reject_value
from streamer.formats.files import file_messages, read_file
from streamer.formats.layout import Layout
from streamer.settings import load_settings
from streamer.settings.input import InputSettings
from tests.files import command
from tests.formats.support import bits, decode, rows
from tests.support import ROOT, json_lines, shared

EXAMPLES = ROOT / "config" / "examples"
# These all hold the same readings, in different shapes.
SAMPLES = sorted(path for path in EXAMPLES.glob("*.[jc][s]*") if path.stem != "colocation")
MANUAL = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))


def test_every_example_is_in_the_manual():
    manual = MANUAL + (ROOT / "README.md").read_text()
    assert [path.name for path in EXAMPLES.rglob("*.toml") if path.name not in manual] == []


def test_the_air_quality_network_calibrates_a_node_that_never_stood_beside_a_station(tmp_path):
    folder, output = EXAMPLES / "air-quality", tmp_path / "calibrated.parquet"
    files = folder / "network.toml", folder / "readings.csv", "--reference", folder / "reference.csv"
    command("replay", *files, "--output", output)
    table = pq.read_table(output)
    assert table["line"].to_pylist() == list(range(2, 1442))
    last_days = table.slice(len(table) // 2)
    beside, alone = (last_days.filter(pc.field("key") == key) for key in ("n1", "n6"))
    assert set(alone["input.lat"].to_pylist()) == {45.451}
    for target in ("no2", "o3", "pm25"):
        # The simulated town has much the same air everywhere.
        ours, theirs = (each[f"{target}.mean"].to_numpy() for each in (alone, beside))
        assert np.sqrt(np.mean((ours - theirs) ** 2)) < 0.2 * theirs.mean()
        assert "borrowed" in alone[f"{target}.status"].to_pylist()
        assert pc.min(table[f"{target}.lower"]).as_py() >= 0
    # Both of one node's particle counters fail for three hours, which does not disturb its gases.
    failed = table.filter(pc.field("pm25.status") == "missing_feature")
    assert failed["key"].to_pylist() == ["n4"] * 6 and failed["no2.mean"].null_count == 0


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_every_shape_gives_the_same_readings_from_a_file_and_from_messages(sample):
    expected = [
        (r["key"], datetime.fromisoformat(r["time"]).timestamp() * 1000, [r["raw"], r["temp"]], r.get("y"))
        for r in json_lines((EXAMPLES / "flat.jsonl").read_text())
    ]
    layout = Layout.of_readings(load_settings(sample.with_suffix(".toml")))
    batches = list(read_file(sample, layout))
    assert sorted((key.removeprefix("farm/"), *rest) for key, *rest in rows(*batches)) == sorted(expected)
    assert not any(batch.rejects for batch in batches)
    worker = replace(layout, lists=batches[0].lists)
    sent = [decode(*values, keys=keys, layout=worker) for keys, values in file_messages(sample, layout)]
    assert bits(*sent) == bits(*batches)
    if sample.suffix == ".jsonl":
        messages = sample.read_bytes().splitlines()
        keys = [None if layout.key else json.loads(message)["key"].encode() for message in messages]
        assert bits(decode(*messages, keys=keys, layout=worker)) == bits(*batches)


def test_uci_as_published_gives_the_predictions_of_the_tidy_file(tmp_path):
    tidy = tmp_path / "tidy.toml"
    tidy.write_text('name = "uci"\n[input]\nfeatures = ["s1", "s2", "s3", "s4", "s5", "temp", "rh"]\n')
    expected = command("replay", tidy, shared("data/colocation/uci_co.csv")).stdout
    configuration = EXAMPLES / "published" / "uci-air-quality.toml"
    published = command("replay", configuration, shared("data/as-published/AirQualityUCI.csv")).stdout
    assert published.count("\n") == 8991
    assert published.replace('"key":"default"', '"key":"uci"').splitlines() == expected.splitlines()


def test_the_epa_files_as_published_are_read_as_the_csv_module_reads_them():
    settings = load_settings(EXAMPLES / "published" / "epa-ozone.toml")
    path = shared("data/as-published/toco_toucan_RT01_raw.csv")
    table = [
        row
        for row in list(csv.reader(path.read_text("utf-8").splitlines()))[7:]
        if all(row[2:6:2] + row[5:6])
    ]
    readings = rows(*read_file(path, Layout.of_readings(settings)))
    np.testing.assert_array_equal(
        [x for _, _, x, _ in readings], [[float(r[i]) for i in (2, 4, 5)] for r in table]
    )
    assert readings[0][1] == datetime(2019, 8, 1, 12, 12, tzinfo=UTC).timestamp() * 1000
    path = shared("data/as-published/airnowtech_example_reference_data.csv")
    with path.open() as file:
        ozone = [
            row["Value"] for row in csv.DictReader(file) if (row["Param"], row["QC Code"]) == ("O3", "0")
        ]
    assert [y for *_, y in rows(*read_file(path, Layout.of_references(settings)))] == list(map(float, ozone))


def test_the_manual_has_every_setting_and_reason_and_a_true_reject():
    assert [name for name in (*InputSettings.model_fields, *REASONS) if f"`{name}`" not in MANUAL] == []
    message = b'{"y":40.7}'
    assert reject_value(decode(message).rejects[0], "readings", 2, 7, b"s1", message).decode() in MANUAL
