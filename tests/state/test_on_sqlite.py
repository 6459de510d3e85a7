import csv
import sqlite3
import time
from contextlib import closing

import pytest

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


def records(path):
    with closing(sqlite3.connect(path)) as database:
        return dict(database.execute("SELECT name, value FROM records"))


def test_list_and_show_describe_the_keys(tool):
    assert [(line["key"], line["n"]) for line in tool("list").lines] == [("=c", 30), ("a", 30), ("b", 30)]
    [posterior] = tool("show", "a").lines
    assert posterior["mean"] == pytest.approx([1, 2], abs=0.2)
    assert "no state for the key 'z'" in tool("show", "z", status=1).stderr
    assert "does not exist" in tool("list", state="absent.db", status=2).stderr


def test_a_backup_is_lossless(tool):
    tool("export", "backup.jsonl")
    tool("import", "backup.jsonl", state="copy.db")
    assert records("copy.db") == records("fleet.db")


def test_coefficients_are_exact_and_a_key_is_never_a_formula(tool):
    rows = list(csv.DictReader(tool("export", "--format", "csv").stdout.splitlines()))
    [posterior] = tool("show", "a").lines
    assert [row["key"] for row in rows] == ["'=c", "a", "b"]
    assert [float(rows[1][term]) for term in posterior["terms"]] == posterior["mean"]


def test_a_posterior_can_be_imported_under_another_key(tool):
    tool("export", "backup.jsonl")
    tool("import", "backup.jsonl", "--key", "a", "--as", "spare")
    assert tool("show", "spare").lines[0] == tool("show", "a").lines[0] | {"key": "spare"}


def test_an_import_replaces_state_only_when_told_to(tool):
    tool("export", "backup.jsonl")
    before = records("fleet.db")
    assert "--overwrite" in tool("import", "backup.jsonl", "--key", "a", "--as", "b", status=1).stderr
    assert records("fleet.db") == before
    tool("import", "backup.jsonl", "--key", "a", "--as", "b", "--overwrite")
    assert tool("show", "b").lines[0]["mean"] == tool("show", "a").lines[0]["mean"]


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
    before = records("fleet.db")
    damage()
    assert "'posterior/a' is corrupt" in tool("export", "backup.jsonl", status=1).stderr
    tool("import", "backup.jsonl", "--key", "a", "--overwrite")
    assert records("fleet.db") == before
    damage()
    tool("reset", "a")
    assert [line["key"] for line in tool("list").lines] == ["=c", "b"]


def test_only_idle_keys_expire(tool, tmp_path):
    write(tmp_path / "data.csv", HEADER, *(f"b,{time.time() - ago},1,3\n" for ago in (180, 120, 60, 0)))
    command("replay", "config.toml", "data.csv", "--state", "fleet.db")
    assert "forgot 2 keys" in tool("expire", "--idle", "30d").stderr
    assert [line["key"] for line in tool("list").lines] == ["b"]
