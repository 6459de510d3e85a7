"""A feature that is a list, with its length left out of the configuration."""

import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from tests.files import command, write

_X = np.random.default_rng(0).uniform(0, 10, (40, 4)).round(3).tolist()
ROWS = [{"x": x[:3], "heat": x[3], "y": 1 + 2 * x[0] - x[1] + 3 * x[2] + 4 * x[3]} for x in _X]


@pytest.fixture
def configure(tmp_path):
    def configure(features, *lines):
        text = f'name = "test"\nmodel.adaptive = false\ninput.features = {json.dumps(features)}\n'
        return write(tmp_path / "config.toml", text, *lines)

    return configure


@pytest.fixture
def replay(tmp_path, configure):
    def replay(rows, *options, features=("x", "heat"), settings="", status=0):
        path = write(tmp_path / "rows.jsonl", *(json.dumps(row) + "\n" for row in rows))
        return command("replay", configure(features, settings), path, *options, status=status)

    return replay


def test_a_list_is_read_as_if_each_element_were_named(replay, configure, tmp_path):
    named = replay(ROWS, features=["x[0]", "x[1]", "x[2]", "heat"]).lines
    assert replay(ROWS).lines == named
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), parquet := tmp_path / "rows.parquet")
    assert command("replay", configure(["x", "heat"]), parquet).lines == named


@pytest.mark.parametrize("odd", [[1, 2], [1, 2, 3, 4], 5, [], [1, None, 3], [0] * 5000])
def test_a_record_of_another_shape_is_rejected_even_if_it_comes_first(replay, odd):
    done = replay([ROWS[0] | {"x": odd}, *ROWS])
    assert done.lines == replay(ROWS).lines
    assert "line 1: rejected" in done.stderr


def test_a_stray_list_does_not_change_a_model_of_plain_numbers(replay):
    done = replay([{"x": [1, 2], "y": 1}, {"x": 1, "y": 1}], features=["x"])
    assert len(done.lines) == 1 and "line 1: rejected (bad_number)" in done.stderr


def test_records_that_are_filtered_out_have_no_say_and_a_range_holds_for_each_element(replay):
    rows = [{"kind": "other", "x": 1, "heat": 1}] * 99 + [row | {"kind": "air"} for row in ROWS]
    done = replay(rows, settings='input.where.kind = "air"\ninput.ranges.x = [0, 9]')
    assert [line["y"] for line in done.lines] == [row["y"] for row in ROWS if max(row["x"]) <= 9]


def test_stored_state_keeps_the_length_for_later_files_and_for_the_tools(replay, configure, tmp_path):
    first, second = (["--state", tmp_path / name] for name in ("first.db", "second.db"))
    replay([], *first)
    replay(ROWS, *first)
    assert "first readings had a list of 3" in replay([ROWS[0] | {"x": [1, 2]}], *first, status=1).stderr
    config = configure(["x", "heat"])
    command("state", "export", config, tmp_path / "backup.jsonl", *first)
    command("state", "import", config, tmp_path / "backup.jsonl", *second)
    (shown,) = command("state", "show", config, "default", *second).lines
    assert shown["terms"] == ["intercept", "x[0]", "x[1]", "x[2]", "heat"]
    assert shown["mean"] == pytest.approx([1, 2, -1, 3, 4])
    assert command("state", "list", config, *second).lines[0]["n"] == len(ROWS)
    assert "x[2]" in command("state", "export", config, "--format", "csv", *second).stdout


def test_lists_that_make_too_many_terms_are_refused_by_name(replay):
    done = replay([{"x": [1] * 100}], features=["x"], settings="model.degree = 2", status=2)
    assert "{'x': 100}" in done.stderr and "201 terms" in done.stderr


def test_records_that_are_of_no_use_have_no_say(replay):
    assert replay([{"x": "N/A", "heat": 1}] * 99 + ROWS).lines == replay(ROWS).lines


def test_a_backup_fixes_a_length_only_if_it_has_keys_and_its_list_may_be_renamed(replay, configure, tmp_path):
    backup = tmp_path / "backup.jsonl"
    for rows in [], ROWS:
        replay(rows, "--state", old := tmp_path / "old.db")
        command("state", "export", configure(["x", "heat"]), backup, "--state", old)
        new = [configure(["z", "warmth"]), backup, "--renamed-features", "--state", tmp_path / "new.db"]
        command("state", "import", *new)
    assert command("state", "show", new[0], "default", *new[-2:]).lines[0]["terms"][-2:] == ["z[2]", "warmth"]
