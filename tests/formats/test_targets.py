"""Several quantities from one message, and what a record says about its true value."""

import json

import numpy as np
import pytest

from streamer.formats.columns import FAULTS, Readings
from streamer.formats.decoding import decoder_for, settle_schema
from streamer.model.results import KINDS
from streamer.settings import Settings
from tests.files import command, write
from tests.formats.support import decode, encoded, reasons

SHARED = 'name = "t"\n[model]\nlevel = 0.9\n'
TABLES = {
    "no2": 'features = ["a", "temp"]\ntarget = "no2_ref"\n',
    "o3": 'features = ["b"]\ntarget = "o3_ref"\n',
}


def decoded(settings, *messages, references=False):
    decoder = decoder_for(settings, references)
    return decoder.decode(list(map(encoded, messages)), [b"k"] * len(messages), lambda: [0] * len(messages))


def network(count=80):
    random = np.random.default_rng(0)
    for row in range(count):
        a, b, temp, noise = random.normal(20, 5, 4).round(2).tolist()
        record = {"time": 1_700_000_000 + 1800 * row, "a": a, "b": b, "temp": temp}
        record |= {"no2_ref": 2 * a - temp + noise / 50, "o3_ref": b * b / 20 + noise / 50}
        yield record | ({"temp": None} if row % 7 == 3 else {"b": "error"} if row % 7 == 5 else {})


def lines(records):
    return (json.dumps(record) + "\n" for record in records)


def test_each_target_gets_what_it_would_get_alone_and_a_fault_spoils_only_its_own(tmp_path):
    data = write(tmp_path / "data.jsonl", *lines(network()))
    both = f"{SHARED}[targets.no2]\n{TABLES['no2']}[targets.o3]\n{TABLES['o3']}degree = 2\n"
    together = command("replay", write(tmp_path / "both.toml", both), data).lines
    assert len(together) == 80 and list(together[0]) == ["key", "time", "targets"]
    for name, model, fault in [("no2", "", "missing_feature"), ("o3", "degree = 2\n", "bad_number")]:
        alone = command(
            "replay", write(tmp_path / "one.toml", SHARED, model, "[input]\n", TABLES[name]), data
        )
        mine = [{"key": line["key"], "time": line["time"], **line["targets"][name]} for line in together]
        assert [line for line in mine if line["status"] != fault] == alone.lines
        spoiled = [line for line in mine if line["status"] == fault]
        assert len(spoiled) == 11 and {line["mean"] for line in spoiled} == {None}


def test_a_target_can_be_added_without_touching_the_others(tmp_path):
    records, state = list(network()), ("--state", tmp_path / "state.db")
    one = write(tmp_path / "one.toml", f"{SHARED}[targets.no2]\n{TABLES['no2']}")
    two = write(tmp_path / "two.toml", one.read_text(), f"[targets.o3]\n{TABLES['o3']}")
    undisturbed = command("replay", one, write(tmp_path / "all.jsonl", *lines(records))).lines[-1]["targets"]
    command("replay", one, write(tmp_path / "first.jsonl", *lines(records[:40])), *state)
    last = command("replay", two, write(tmp_path / "rest.jsonl", *lines(records[40:])), *state).lines[-1]
    assert last["targets"]["no2"] == undisturbed["no2"]
    assert 0 < last["targets"]["o3"]["n"] < 40


def test_references_in_wide_and_in_long_form_teach_the_same(tmp_path):
    records = list(network())
    data = write(tmp_path / "data.jsonl", *lines(records))
    hours = [(each["time"] - each["time"] % 3600, each["no2_ref"], each["o3_ref"]) for each in records[::2]]
    wide = "time,no2,o3\n" + "".join(f"{time},{no2},{o3}\n" for time, no2, o3 in hours)
    long = "time,what,value\n" + "".join(f"{t},NO2,{no2}\n{t},CO,1\n{t},O3,{o3}\n" for t, no2, o3 in hours)
    start = 'name = "t"\n[reference]\nsite_name = "roof"\n'
    targets = '[targets.no2]\nfeatures = ["a"]\n{}\n[targets.o3]\nfeatures = ["temp"]\n{}\n'
    selected = targets.format('where = { what = "NO2" }', 'where = { what = "O3" }')
    results = [
        command(
            "replay", write(tmp_path / "c.toml", config), data, "--reference", write(tmp_path / "r.csv", text)
        ).lines
        for config, text in [
            (start + targets.format("", ""), wide),
            (f'{start}input.target = "value"\n{selected}', long),
        ]
    ]
    assert results[0] == results[1]
    assert results[0][-1]["targets"]["no2"]["n"] > 30


def test_with_a_join_a_readings_field_is_never_taken_for_the_reference_of_that_name():
    settings = Settings(
        name="t", reference={}, targets={"no2": {"features": ["raw"]}, "o3": {"features": ["o3"]}}
    )
    readings = decoded(settings, {"raw": 1, "no2": 55, "o3": 2}).readings
    assert np.isnan([readings.of_target(name)[1].y for name in ("no2", "o3")]).all()


def test_a_bad_reference_value_is_reported_and_the_others_in_its_record_are_used():
    settings = Settings(name="t", reference={}, targets={"no2": {}, "o3": {}})
    result = decoded(settings, {"time": 1, "no2": "error", "o3": 5}, {"time": 2}, references=True)
    assert (reasons(result), result.skipped) == ([(0, "bad_number")], 1)
    assert [result.readings.of_target(name)[1].y.tolist() for name in ("no2", "o3")] == [[], [5]]


def test_a_reading_is_rejected_only_if_no_target_can_use_it():
    targets = {"one": {"features": ["a"], "where": {"mode": 1}}, "two": {"features": ["b"]}}
    settings = Settings(name="t", input={"ranges": {"b": [0, 9]}}, targets=targets)
    result = decoded(settings, {"a": 1, "b": 10, "mode": 1}, {"a": 1, "b": 1}, {"a": 1})
    faults = [[FAULTS[code] for code in each.fault] for each in result.readings.targets.values()]
    assert faults == [["", "skipped"], ["out_of_range", ""]]
    assert [(each.origin, each.detail, each.key) for each in result.rejects] == [(2, "b is missing", "k")]


def test_a_target_that_no_record_of_a_file_serves_is_pointed_out(tmp_path):
    config = write(
        tmp_path / "c.toml", f'name = "t"\n[targets.no2]\n{TABLES["no2"]}[targets.o3]\nfeatures = ["bb"]'
    )
    done = command("replay", config, write(tmp_path / "data.jsonl", *lines(network(3))))
    assert "targets.o3.features" in done.stderr and "targets.no2" not in done.stderr


def test_readings_survive_as_bytes_and_lack_only_a_target_that_came_later():
    settings = Settings(name="t", targets={"one": {}}, output={"keep": ["x", "note"], "batch": True})
    before = decoded(settings, [{"x": 1, "one": 2, "note": {"a": [1]}}, {"x": 3, "note": 10**30}]).readings
    after = Readings.from_bytes(before.to_bytes())
    before.origin = None
    assert repr(after) == repr(before).replace("CodedKeys(['k', 'k'])", "['k', 'k']")
    assert [len(after.of_target(name)[1]) for name in ("one", "later")] == [2, 0]


def test_a_reference_says_its_kind_and_its_uncertainty():
    records = [{"kind": " Tare", "u": 0.5}, {"kind": "check"}, {}, {"kind": "tear"}, {"u": -1}]
    messages = [{"x": 1, "y": 2, **record} for record in records] + [{"x": 1, "kind": "reading", "u": "n"}]
    result = decode(*messages, kind="kind", target_std="u")
    assert reasons(result) == [(3, "bad_kind"), (4, "bad_number")]
    assert [KINDS[kind] for kind in result.readings.kind] == ["tare", "check", "", ""]
    np.testing.assert_array_equal(result.readings.y_std, [0.5, np.nan, np.nan, np.nan])
    assert decode(messages[0], target_std=0.02).readings.y_std.tolist() == [0.02]


def test_a_tare_in_a_file_moves_the_offset_at_once(tmp_path):
    points = [
        f"{60 * step},{4 * load + (-1) ** step / 20},{load},calibration\n"
        for step, load in enumerate(range(0, 501, 100))
    ]
    data = write(tmp_path / "d.csv", "time,x,y,kind\n", *points, "604800,8,0,tare\n604860,1608,,\n")
    config = write(tmp_path / "c.toml", 'name = "t"\n[input]\nkind = "kind"\ntarget_std = 0.01')
    assert command("replay", config, data).lines[-1]["mean"] == pytest.approx(400, abs=0.2)


def test_a_misspelt_kind_field_is_pointed_out(tmp_path):
    config = write(tmp_path / "c.toml", 'name = "t"\ninput.kind = "knd"')
    assert "input.kind" in command("replay", config, write(tmp_path / "d.csv", "x,y,kind\n1,0,tare\n")).stderr


@pytest.mark.parametrize(
    ("stored", "sample", "lengths"),
    [
        ({}, [], None),
        ({}, ["online"], None),
        ({}, [{"v": [1], "w": 1}, *[{"v": [1, 2, 3], "w": 1}] * 2], {"v": 3}),
        ({"one": ["v[0]", "v[1]"]}, [{"v": [1, 2, 3], "w": [1]}], {"v": 2, "w": 1}),
        ({"one": ["v"], "two": ["w[0]"]}, None, {"w": 1}),
    ],
)
def test_the_stored_models_settle_the_schema_and_else_the_majority_of_a_sample(stored, sample, lengths):
    settings = Settings(name="t", targets={"one": {"features": ["v"]}, "two": {"features": ["w"]}})
    settled = settle_schema(settings, stored, lambda: list(map(encoded, sample)))
    assert (settled and settled.lists) == lengths
    if settled:
        assert len(settled.by_target["one"].spec.features) == lengths.get("v", 1)
