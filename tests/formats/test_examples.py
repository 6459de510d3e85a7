import csv
import json
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from streamer.formats.columns import REASONS
from streamer.formats.encode import reject_value
from streamer.formats.files import file_messages, read_file
from streamer.formats.layout import Layout
from streamer.settings import load_settings
from streamer.settings.input import InputSettings
from tests.formats.support import bits, decode, rows
from tests.support import ROOT, json_lines, shared, streamer

EXAMPLES = ROOT / "config" / "examples"
SAMPLES = sorted([*EXAMPLES.glob("*.jsonl"), *EXAMPLES.glob("*.csv")])


def test_every_example_has_a_sample_and_is_in_the_manual():
    configurations = sorted(EXAMPLES.glob("*.toml"))
    assert configurations == sorted(sample.with_suffix(".toml") for sample in SAMPLES)
    manual = (ROOT / "docs" / "messages.md").read_text()
    assert [path.name for path in EXAMPLES.rglob("*.toml") if path.name not in manual] == []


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
    expected = streamer("replay", tidy, shared("data/colocation/uci_co.csv")).stdout
    configuration = EXAMPLES / "published" / "uci-air-quality.toml"
    published = streamer("replay", configuration, shared("data/as-published/AirQualityUCI.csv")).stdout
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
    manual = (ROOT / "docs" / "messages.md").read_text()
    assert [name for name in (*InputSettings.model_fields, *REASONS) if f"`{name}`" not in manual] == []
    message = b'{"y":40.7}'
    assert reject_value(decode(message).rejects[0], "readings", 2, 7, b"s1", message).decode() in manual
