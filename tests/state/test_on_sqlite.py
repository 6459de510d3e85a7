import csv
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pytest

from streamer.runtime.loop import Loop
from tests.files import HEADER, command, csv_rows, write


@pytest.fixture
def tool(tmp_path, monkeypatch):
    """Runs a state tool on fleet.db, which has learned 30 readings of each of a, b and =c."""
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "config.toml", 'name = "test"')
    write(tmp_path / "data.csv", HEADER, *csv_rows(90, keys=("a", "b", "=c")))
    command("replay", "config.toml", "data.csv", "--state", "fleet.db")

    def tool(name, *arguments, state="fleet.db", status=0):
        return command("state", name, "config.toml", *arguments, "--state", state, status=status)

    return tool


def feed(*keys, time=1_700_005_400, y=""):
    """The prediction for a reading of each key at x = 5, where the truth is 11."""
    data = write(Path("more.csv"), HEADER, *(f"{key},{time},5,{y}\n" for key in keys))
    return command("replay", "config.toml", data, "--state", "fleet.db").lines


def records(path):
    with closing(sqlite3.connect(path)) as database:
        return dict(database.execute("SELECT name, value FROM records"))


def test_list_and_show_describe_the_keys(tool):
    assert [(line["key"], line["n"]) for line in tool("list").lines] == [("=c", 30), ("a", 30), ("b", 30)]
    [posterior] = tool("show", "a").lines
    assert posterior["mean"] == pytest.approx([1, 2], abs=0.2)
    assert "no state for the key 'z'" in tool("show", "z", status=1).stderr
    assert "does not exist" in tool("list", state="absent.db", status=2).stderr


def test_a_backup_is_lossless(tool, tmp_path):
    tool("export", "backup.jsonl")
    tool("import", "backup.jsonl", state="copy.db")
    write(tmp_path / "data.csv", HEADER, *csv_rows(180, keys=("a", "b", "=c"), seed=1))
    original, copy = (
        command("replay", "config.toml", "data.csv", "--state", each) for each in ("fleet.db", "copy.db")
    )
    assert len(copy.lines) == 90
    assert copy.stdout == original.stdout


def test_coefficients_are_exact_and_a_key_is_never_a_formula(tool):
    rows = list(csv.DictReader(tool("export", "--format", "csv").stdout.splitlines()))
    [posterior] = tool("show", "a").lines
    assert [row["key"] for row in rows] == ["'=c", "a", "b"]
    assert [float(rows[1][term]) for term in posterior["terms"]] == posterior["mean"]


def test_a_copy_is_borrowed_and_less_sure_unless_it_is_the_same_device(tool):
    tool("export", "backup.jsonl")
    tool("import", "backup.jsonl", "--key", "a", "--as", "spare")
    tool("import", "backup.jsonl", "--key", "a", "--as", "renamed", "--same-device")
    donor, spare, renamed = feed("a", "spare", "renamed")
    assert renamed | {"key": "a", "calibration": donor["calibration"]} == donor
    assert (donor["status"], spare["status"]) == ("ok", "borrowed")
    assert spare["mean"] == pytest.approx(donor["mean"] - donor["correction"])
    assert spare["variance"] > 2 * donor["variance"]


def test_an_import_replaces_state_only_when_told_to(tool):
    tool("export", "backup.jsonl")
    before = records("fleet.db")
    assert "--overwrite" in tool("import", "backup.jsonl", "--key", "a", "--as", "b", status=1).stderr
    assert records("fleet.db") == before
    tool("import", "backup.jsonl", "--key", "a", "--as", "b", "--overwrite")
    assert tool("show", "b").lines[0]["mean"] == pytest.approx(tool("show", "a").lines[0]["mean"])


def test_frozen_keys_learn_nothing_until_they_are_thawed(tool):
    assert "no state for the key 'z'" in tool("freeze", "a", "z", status=1).stderr
    assert not any(line["frozen"] for line in tool("list").lines)
    tool("freeze", "--all")
    tool("thaw", "b", "=c")
    feed("a", "b", y=11)
    assert [(line["n"], line["frozen"]) for line in tool("list").lines] == [
        (30, False),
        (30, True),
        (31, False),
    ]
    assert [record["reason"] for record in tool("history", "b").lines][-2:] == ["freeze", "thaw"]


@pytest.mark.parametrize("mistake", [["reset", "a", "b"], ["set", "wrong.csv"]], ids=["reset", "set"])
def test_a_mistake_is_rolled_back_and_both_are_recorded(tool, tmp_path, mistake):
    write(tmp_path / "wrong.csv", "key,intercept,x\na,0,100\nb,0,100\n")
    tool("freeze", "a", "b")
    tool("thaw", "a", "b")
    good = tool("show", "a").lines[0]
    feed("a", "b", time=1_700_010_000)
    tool(*mistake)
    tool("rollback", "a", "b", "--to", "2023-11-15T01:00:00+00:30")
    assert tool("show", "a").lines[0]["mean"] == pytest.approx(good["mean"])
    history = tool("history", "a").lines
    assert [record["reason"] for record in history[-3:]] == ["thaw", mistake[0], "rollback"]
    assert [record["id"] for record in history] == list(range(1, len(history) + 1))
    [prediction] = feed("a", time=1_700_010_060)
    assert (prediction["mean"], prediction["calibration"]) == (pytest.approx(11, abs=0.2), len(history))


def test_a_rollback_that_a_named_key_cannot_make_changes_no_key(tool):
    feed("late", "late", "late", time=1_700_010_000, y=11)
    before = records("fleet.db")
    assert "'late' has no" in tool("rollback", "a", "late", "--to", "2023-11-15", status=1).stderr
    assert "2025-03-01T12:00:00Z" in tool("rollback", "a", "--to", "yesterday", status=2).stderr
    assert records("fleet.db") == before
    assert "1 keys have no record" in tool("rollback", "--all", "--to", "2023-11-15").stderr
    first = tool("history", "a").lines[0]
    tool("rollback", "a", "--to-id", "1")
    assert tool("show", "a").lines[0]["mean"] == pytest.approx(first["mean"])


@pytest.mark.parametrize("cut", [5, 15, 500])
def test_a_backup_that_was_cut_short_imports_nothing(tool, tmp_path, cut):
    write(tmp_path / "backup.jsonl", tool("export").stdout[:-cut])
    assert "cut short" in tool("import", "backup.jsonl", state="copy.db", status=1).stderr
    assert not (tmp_path / "copy.db").exists()


def test_features_may_be_renamed_on_import_but_only_on_purpose(tool, tmp_path):
    tool("export", "backup.jsonl")
    mean = tool("show", "a").lines[0]["mean"]
    write(tmp_path / "config.toml", 'name = "test"\n[input]\nfeatures = ["fields.x"]')
    assert "--renamed-features" in tool("import", "backup.jsonl", state="copy.db", status=1).stderr
    tool("import", "backup.jsonl", "--renamed-features", state="copy.db")
    assert tool("show", "a", state="copy.db").lines[0]["mean"] == mean


def test_a_corrupt_key_spoils_no_backup_and_can_be_brought_back_or_reset(tool, tmp_path):
    def damage():
        with closing(sqlite3.connect("fleet.db")) as database, database:
            database.execute(
                "UPDATE records SET value = substr(value, 1, 99) WHERE name = ?", [b"posterior/a"]
            )

    tool("export", "backup.jsonl")
    before = tool("export", "--format", "csv").stdout
    damage()
    assert "'posterior/a' is corrupt" in tool("export", "backup.jsonl", status=1).stderr
    tool("import", "backup.jsonl", "--key", "a", "--overwrite")
    assert tool("export", "--format", "csv").stdout == before
    damage()
    tool("reset", "a")
    assert [line["key"] for line in tool("list").lines] == ["=c", "b"]


def test_keys_expire_by_arrival_whatever_their_own_clocks_say(tool, monkeypatch):
    assert "forgot 0 keys" in tool("expire", "--idle", "30d").stderr
    later = time.time() + 40 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    monkeypatch.setattr("streamer.tools.replay.Loop", partial(Loop, clock=time.time))
    feed("b", time=1_000_000_000)
    assert sorted(line["key"] for line in tool("expire", "--idle", "30d", "--dry-run").lines) == ["=c", "a"]
    assert len(tool("list").lines) == 3
    assert "forgot 2 keys" in tool("expire", "--idle", "30d").stderr
    assert [line["key"] for line in tool("list").lines] == ["b"]


def test_state_moves_into_a_target_and_each_tool_can_be_held_to_one(tool, tmp_path):
    tool("export", "plain.jsonl")
    mean = tool("show", "a").lines[0]["mean"]
    targets = 'targets.no2 = { features = ["x"], target = "y" }\ntargets.o3 = { features = ["x", "z"] }'
    write(tmp_path / "config.toml", 'name = "test"\n', targets)
    assert "--target" in tool("list", status=1).stderr
    tool = partial(tool, state="targets.db")
    assert "--target" in tool("import", "plain.jsonl", status=2).stderr
    tool("import", "plain.jsonl", "--target", "no2")
    tool("set", write(tmp_path / "o3.csv", "key,intercept,x,z\na,1,2,3\n"), "--target", "o3")
    tool("freeze", "a", "--target", "o3")
    shown = tool("show", "a").lines[0]["targets"]
    assert (shown["no2"]["mean"], shown["no2"]["frozen"]) == (mean, False)
    assert (shown["o3"]["mean"], shown["o3"]["frozen"]) == (pytest.approx([1, 2, 3]), True)
    assert [each["reason"] for each in tool("history", "a", "--target", "o3").lines] == ["set", "freeze"]
    for file, load in ("backup.jsonl", "import"), ("table.csv", "set"):
        tool("export", file)
        tool(load, file, state=f"{load}.db")
        copy = tool("show", "a", state=f"{load}.db").lines[0]["targets"]
        assert [copy[name]["mean"] for name in shown] == [
            pytest.approx(each["mean"]) for each in shown.values()
        ]
    tool("reset", "a", "--target", "no2")
    assert [line["target"] for line in tool("list").lines if line["key"] == "a"] == ["o3"]


def test_a_rollback_sees_past_a_reset_and_a_wrong_set_that_no_reading_has_followed(tool, tmp_path):
    tool("freeze", "a")
    good = tool("history", "a").lines[-1]
    tool("reset", "a")
    tool("set", write(tmp_path / "wrong.csv", "key,intercept,x\na,0,100\n"))
    tool("rollback", "a", "--to", datetime.fromtimestamp(good["time"] / 1000, UTC).isoformat())
    assert tool("show", "a").lines[0]["mean"] == pytest.approx(good["mean"])


def test_a_command_that_replaces_the_curve_is_dated_just_after_the_last_reading(tool, tmp_path):
    last_reading = tool("list").lines[1]["last_reading_time"]
    tool("freeze", "a")
    tool("set", write(tmp_path / "wrong.csv", "key,intercept,x\na,0,100\n"))
    assert [record["time"] - last_reading for record in tool("history", "a").lines[-2:]] == [0, 1]
