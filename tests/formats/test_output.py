"""What `[output]` adds to a prediction, and the files of `--output`."""

import csv
import json
from datetime import UTC, datetime

import numpy as np
import pyarrow.parquet as pq
import pytest

from streamer.formats import lines, table_writer
from streamer.formats.columns import Readings
from streamer.formats.decoding import decoder_for
from streamer.formats.output import calibration_values, encoder_for
from streamer.model.results import REASONS, Predictions, Records
from streamer.settings import Settings
from tests.files import HEADER, command, csv_rows, write
from tests.formats.support import encoded, reasons


def replay(tmp_path, config, data, *more, name="data.csv", status=0):
    files = write(tmp_path / "c.toml", 'name = "t"\n', config), write(tmp_path / name, *data)
    return command("replay", *files, *more, status=status)


def answered(settings, *batches, **parts):
    """The messages for some batches of input, with each reading's x as its mean."""
    decoder = decoder_for(settings)
    stamps, headers = (lambda name=name: parts[name] for name in ("timestamps", "headers"))
    decoded = [
        decoder.decode(list(map(encoded, batch)), [b"k"] * len(batch), stamps, headers) for batch in batches
    ]
    readings = Readings.concatenate([Readings.from_bytes(each.readings.to_bytes()) for each in decoded])
    x, zeros = readings.x[:, 0], np.zeros(len(readings), np.uint8)
    return encoder_for(settings).messages(
        readings, {"": (None, Predictions(x, x, x, x, x, x, zeros, zeros, x, zeros))}
    )


def test_the_minimum_holds_the_mean_and_its_interval_and_changes_nothing_else(tmp_path):
    data = [HEADER, *csv_rows(60)]
    free, held = (replay(tmp_path, config, data).lines for config in ("", "output.minimum = 8"))
    assert any(line["mean"] is None for line in free) and any((line["upper"] or 9) < 8 for line in free)
    bounded = [
        {name: line[name] and max(line[name], 8) for name in ("mean", "lower", "upper")} for line in free
    ]
    assert held == [line | bounds for line, bounds in zip(free, bounded, strict=True)]


def test_kept_fields_come_out_as_they_went_in(tmp_path):
    kept = [
        {"id": 2**63 + 1, "a": {"b": 'é\n"'}, "x": 1},
        {"id": [1, {"c": None}], "a": {"b": True}, "x": 2.5},
    ]
    config = 'input.derived = { twice = "2 * x" }\noutput.keep = ["id", "a.b", "x", "twice", "absent"]'
    done = replay(tmp_path, config, [json.dumps(each) + "\n" for each in kept], name="data.jsonl")
    assert [line["input"] for line in done.lines] == [
        {"id": each["id"], "a.b": each["a"]["b"], "x": each["x"], "twice": 2 * each["x"], "absent": None}
        for each in kept
    ]


def test_a_kept_cell_of_csv_is_a_number_if_it_spells_one_and_is_no_identifier(tmp_path):
    cells = {
        "-45,5": -45.5,
        "17": 17,
        "007": "007",
        "12345678901234567890": "12345678901234567890",
        "": None,
        "a": "a",
    }
    done = replay(tmp_path, 'output.keep = ["note"]', ["x;note\n", *(f"1,5;{cell}\n" for cell in cells)])
    assert [line["input"]["note"] for line in done.lines] == list(cells.values())


def test_a_kept_field_has_a_limit_on_its_size():
    decoder = decoder_for(Settings(name="t", output={"keep": ["note"]}))
    values = [encoded({"time": 1, "x": 1, "note": note}) for note in ("a" * 4096, "a" * 4097, [1] * 3000)]
    assert reasons(decoder.decode(values, [b"k"] * 3, list)) == [(1, "too_large"), (2, "too_large")]


def test_headers_and_the_timestamp_follow_each_reading():
    settings = Settings(name="t", output={"headers": ["trace"], "timestamp": "source"})
    headers = [[("trace", b"1"), ("token", b"secret")], None, [("trace", b"3")]]
    out = answered(
        settings, [[{"x": 1}, {"x": 2}], "junk", {"x": 3}], headers=headers, timestamps=[10, 20, 30]
    )
    assert out.headers == [[("trace", b"1")], [("trace", b"1")], [("trace", b"3")]]
    assert out.timestamps == [10, 10, 30]


def test_a_message_of_many_readings_can_be_answered_in_one():
    settings = Settings(name="t", output={"batch": True})
    many = [{"time": 1, "x": x} for x in range(10_000)]
    out = answered(settings, [many[:3]], [many[3], many], [many[4:6]])
    means = [[each["mean"] for each in json.loads(value)] for value in out.values]
    assert means[:2] == [[0, 1, 2], [3]] and means[-1] == [4, 5]
    assert [mean for part in means[2:-1] for mean in part] == list(range(10_000))
    assert max(map(len, out.values)) < 600_000 and list(out.keys) == ["k"] * len(means)


def test_calibration_records_read_back_exactly():
    random, count = np.random.default_rng(0), 3000
    rows, mean, covariance = (
        np.arange(count),
        random.normal(size=(count, 2)),
        random.normal(size=(count, 2, 2)),
    )
    mean[0] = np.nan
    records = Records(
        rows, rows, rows + 1, rows + 0.5, np.ones(count, np.uint8), rows, mean, covariance, rows / 7
    )
    values = calibration_values([f'"{row}' for row in rows], records, ("intercept", "x"), "no2")
    assert list(map(json.loads, values)) == [
        {"key": f'"{row}', "target": "no2", "id": row + 1, "time": row + 0.5, "reason": REASONS[1], "n": row}
        | {"terms": ["intercept", "x"], "mean": mean[row].tolist() if row else [None, None]}
        | {"covariance": covariance[row].tolist(), "noise_std": row / 7}
        for row in range(count)
    ]


def table_rows(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    with path.open(newline="") as file:
        return [{name: cell or None for name, cell in row.items()} for row in csv.DictReader(file)]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_table_has_a_row_for_every_line_and_the_figures_of_the_json(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 200)
    data = [HEADER, "a,1,junk,\n", *csv_rows(45), "a,1\n", *csv_rows(30, keys=["c"])]
    config, path = 'input.where = { key = ["a", "b"] }', tmp_path / f"out{suffix}"
    expected = replay(tmp_path, config, data).lines
    assert not replay(tmp_path, config, data, "--output", path).stdout
    table = table_rows(path)
    assert [int(row["line"]) for row in table] == list(range(2, len(data) + 1))
    assert [row["reason"].split(":")[0] for row in table if row["status"] == "rejected"] == [
        "bad_number",
        "bad_row",
    ]
    assert sum(row["status"] == "skipped" for row in table) == 45
    predicted = [row for row in table if row["status"] not in ("rejected", "skipped")]
    for row, line in zip(predicted, expected, strict=True):
        time = row["time"] if suffix == ".parquet" else datetime.fromisoformat(row["time"])
        assert time == datetime.fromtimestamp(line.pop("time") / 1000, UTC)
        assert {
            name: row[name] if row[name] is None else type(line[name])(row[name]) for name in line
        } == line


def test_a_file_of_json_lines_is_what_would_have_been_printed(tmp_path):
    data = [HEADER, *csv_rows(9)]
    replay(tmp_path, "", data, "--output", tmp_path / "out.jsonl")
    assert (tmp_path / "out.jsonl").read_text() == replay(tmp_path, "", data).stdout


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "+cmd", "-2+3", "-1-1", "\tx", "-1.5e-3", 'a,"b"\nc']
    data = [json.dumps({"key": "=k", "x": 1, "note": text}) + "\n" for text in texts]
    replay(tmp_path, 'output.keep = ["note"]', data, "--output", tmp_path / "out.csv", name="data.jsonl")
    table = table_rows(tmp_path / "out.csv")
    assert [row["input.note"] for row in table] == [f"'{text}" for text in texts[:6]] + texts[6:]
    assert {row["key"] for row in table} == {"'=k"}


def test_parquet_loses_nothing_when_a_kept_field_changes_its_type_late(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 20)
    monkeypatch.setattr(table_writer, "_GROUP_ROWS", 4)
    notes = [""] * 10 + ["2.5"] * 10 + ["text"] * 3
    data = ["x,note,lat\n", *(f"1,{note},{(note[:1] == '2' and 1) or ''}\n" for note in notes)]
    replay(tmp_path, 'output.keep = ["note", "lat"]', data, "--output", tmp_path / "out.parquet")
    table = pq.read_table(tmp_path / "out.parquet")
    assert table["input.note"].to_pylist() == [note or None for note in notes]
    assert table["input.lat"].to_pylist() == [None] * 10 + [1.0] * 10 + [None] * 3


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_no_input_gives_a_table_with_its_columns_and_a_failure_leaves_an_older_file(tmp_path, suffix):
    path = write(tmp_path / f"out{suffix}", "older")
    replay(tmp_path, "", ["raw\n1\n"], "--output", path, status=2)
    assert path.read_text() == "older"
    replay(tmp_path, "", [HEADER], "--output", path)
    assert table_rows(path) == [] and b"reference_age" in path.read_bytes()


def test_an_output_of_unknown_format_is_refused(tmp_path):
    assert ".parquet" in replay(tmp_path, "", [HEADER], "--output", tmp_path / "out.txt", status=2).stderr
