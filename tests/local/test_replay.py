import json
import random
import resource
import sqlite3
import subprocess
from contextlib import closing
from unittest.mock import Mock

import pyarrow.csv
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.files import HEADER, command, csv_rows, write
from tests.support import STREAMER, streamer


@pytest.fixture
def config(tmp_path):
    return write(tmp_path / "config.toml", 'name = "test"')


@pytest.fixture
def replay(tmp_path, config):
    def replay(*parts, state="state.db", status=0):
        options = ["--state", tmp_path / state] if state else []
        return command(
            "replay", config, write(tmp_path / "data.csv", HEADER, *parts), *options, status=status
        )

    return replay


def posteriors(config, database):
    return command("state", "export", config, "--state", database, "--format", "csv").stdout


def test_predictions_come_in_input_order_each_made_before_its_reading_is_learned(replay):
    lines = replay(*csv_rows(90), state=None).lines
    assert [(line["key"], line["n"]) for line in lines] == [("abc"[row % 3], row // 3) for row in range(90)]
    assert (lines[0]["status"], lines[0]["variance"]) == ("warming_up", None)
    assert lines[-1]["mean"] == pytest.approx(lines[-1]["y"], abs=0.5)


def test_a_reject_is_reported_with_its_line_and_leaves_its_neighbours_alone(replay):
    rows = csv_rows(30)
    done = replay(*rows[:10], "a,1700000000,oops,1\n", *rows[10:], state=None)
    assert "line 12: rejected" in done.stderr
    assert done.stdout == replay(*rows, state=None).stdout


def test_a_rerun_learns_nothing_and_a_grown_file_only_its_new_rows(replay):
    rows = csv_rows(200)
    outputs = [replay(*rows[:count]).stdout for count in (70, 70, 200, 70, 200)]
    assert [output.count("\n") for output in outputs] == [70, 0, 130, 0, 0]
    assert "".join(outputs) == replay(*rows, state=None).stdout


def test_a_file_caught_in_the_middle_of_a_line_is_mended_once_it_has_grown(replay):
    rows = csv_rows(40)
    for _ in range(2):
        replay(*rows[:19], rows[19][:-3])
    assert replay(*rows).lines == replay(*rows, state=None).lines[19:]


def test_a_whole_last_line_with_no_end_is_learned_once(replay):
    rows = csv_rows(40)
    assert len(replay(*rows[:19], rows[19].strip()).lines) == 20
    assert replay(*rows).lines == replay(*rows, state=None).lines[20:]


def test_rolling_back_to_a_backup_makes_later_rows_unlearned(replay, config, tmp_path):
    rows, state = csv_rows(40), ["--state", tmp_path / "state.db"]
    replay(*rows[:10])
    command("state", "export", config, *state, tmp_path / "backup.jsonl")
    expected = replay(*rows).stdout
    command("state", "import", config, tmp_path / "backup.jsonl", "--overwrite", *state)
    assert replay(*rows).stdout == expected


def edited(row):
    return row.rsplit(",", 1)[0] + ",99\n"


ROWS = csv_rows(60)
REWRITES = {
    "a row edited": [*ROWS[:9], edited(ROWS[9]), *ROWS[10:]],
    "its start cut off": ROWS[25:],
    "sorted by key": sorted(ROWS),
    "shuffled": random.Random(0).sample(ROWS, len(ROWS)),
}


@pytest.mark.parametrize("rewrite", REWRITES)
def test_no_row_is_learned_twice_however_the_file_was_rewritten(replay, rewrite):
    replay(*ROWS[:50])
    done = replay(*REWRITES[rewrite])
    assert sorted(line["time"] // 1000 for line in done.lines) == [
        int(row.split(",")[1]) for row in ROWS[50:]
    ]
    assert f"passed over {len(REWRITES[rewrite]) - 10} readings" in done.stderr


def test_no_new_row_is_lost_to_a_wild_clock_a_gap_another_key_or_a_late_reference(replay):
    bare = ROWS[29].rsplit(",", 1)[0] + ",\n"
    replay(*ROWS[:10], *ROWS[20:29], bare, "a,4000000000,1,3\n")
    others = csv_rows(5, keys=["z"])
    assert len(replay(*ROWS, *others).lines) == 10 + 1 + 30 + len(others)


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 1), st.integers(0, 2))), st.booleans(), st.data()
)
@settings(max_examples=15)
def test_a_file_replayed_as_it_grows_equals_one_replay_even_where_rows_look_alike(
    tmp_path_factory, rows, timed, data
):
    folder = tmp_path_factory.mktemp("grown")
    config = write(folder / "config.toml", 'name = "test"\nmodel.adaptive = false')
    lines = [
        json.dumps({"key": key, "x": x, "y": 2 * x} | ({"time": 1.7e9 + time} if timed else {})) + "\n"
        for key, time, x in rows
    ]
    cut = data.draw(st.integers(0, len(lines)))
    runs = [
        command("replay", config, write(folder / "rows.jsonl", *lines[:stop]), "--state", folder / "state.db")
        for stop in (cut, len(lines), len(lines))
    ]
    assert "".join(run.stdout for run in runs) == command("replay", config, folder / "rows.jsonl").stdout


def test_a_replay_in_which_every_row_is_rejected_fails(replay):
    done = replay("a,1700000000,oops,1\n", "a,1700000060,oops,1\n", state=None, status=1)
    assert "all 2 were rejected" in done.stderr
    assert replay(state=None).stdout == ""


def test_rows_out_of_time_order_are_counted_for_each_key_alone(replay):
    assert "order" not in replay(*sorted(ROWS), state=None).stderr
    warning = replay(*ROWS[30:], *ROWS[:30], state=None).stderr
    assert "3 rows are out of time order" in warning and "streamer reprocess" in warning
    replay(*ROWS[30:])
    assert "3 rows are out of time order" in replay(*ROWS[:30]).stderr


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_table_of_output_accounts_for_every_row_of_the_input(config, tmp_path, name):
    write(config, 'name = "test"\ninput.max_keys = 3')
    output, state = tmp_path / name, ["--state", tmp_path / "state.db"]
    command("replay", config, write(tmp_path / "data.csv", HEADER, *ROWS[:2]), *state)
    rows = [*ROWS[:4], "a,1700009000,oops,1\n", "fourth,1700009000,1,1\n", ROWS[4]]
    done = command("replay", config, write(tmp_path / "data.csv", HEADER, *rows), *state, "--output", output)
    table = (pyarrow.csv.read_csv if name.endswith("csv") else pyarrow.parquet.read_table)(output)
    assert done.stdout == ""
    assert table["line"].to_pylist() == list(range(2, 9))
    assert table["status"].to_pylist() == ["skipped"] * 2 + ["warming_up"] * 2 + ["rejected"] * 2 + [
        "warming_up"
    ]


def test_neither_a_failed_run_nor_a_rerun_costs_the_predictions_in_an_output_file(
    config, tmp_path, monkeypatch
):
    data, state = write(tmp_path / "data.csv", HEADER, *ROWS), ["--state", tmp_path / "state.db"]
    with monkeypatch.context() as patch:
        patch.setattr("pyarrow.parquet.ParquetWriter.write_table", Mock(side_effect=OSError(28, "No space")))
        command("replay", config, data, *state, "--output", tmp_path / "out.parquet", status=1)
    for _ in range(2):
        command("replay", config, data, *state, "--output", tmp_path / "out.jsonl")
        assert (tmp_path / "out.jsonl").read_text() == command("replay", config, data).stdout
    assert "would replace" in command("replay", config, data, "--output", data, status=2).stderr


def test_a_replay_killed_again_and_again_ends_with_the_undisturbed_state(replay, config, tmp_path):
    whole = replay(*csv_rows(300_000), state="whole.db").stdout.splitlines()
    arguments = ["replay", config, tmp_path / "data.csv", "--state", tmp_path / "killed.db"]
    printed = set()
    for _ in range(2):
        with subprocess.Popen([*STREAMER, *arguments], stdout=subprocess.PIPE, text=True) as process:
            printed.update(process.stdout.readline().strip() for _ in range(110_000))
            process.kill()
            printed.update(line.strip() for line in process.stdout if line.endswith("\n"))
    rest = command(*arguments).stdout.splitlines()
    assert 0 < len(rest) < len(whole)
    assert printed.union(rest) == set(whole)
    assert posteriors(config, tmp_path / "killed.db") == posteriors(config, tmp_path / "whole.db")


def test_a_pipe_is_answered_and_saved_line_by_line_and_holds_its_database(config, tmp_path, monkeypatch):
    monkeypatch.setattr("streamer.backends.sqlite._LOCK_WAIT_SECONDS", 0.1)
    state = ["--state", tmp_path / "state.db"]
    arguments = [*STREAMER, "replay", config, "-", *state]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for n in range(3):
            print(json.dumps({"key": "a", "x": n, "y": n}), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["n"] == n
        assert "in use" in command("state", "reset", config, "a", *state, status=1).stderr
        process.kill()
    assert command("state", "show", config, "a", *state).lines[0]["n"] >= 2


def test_a_full_disk_stops_the_replay_and_a_rerun_completes_it(replay, config, tmp_path):
    rows = csv_rows(3000, keys=[f"k{number}" for number in range(1000)])
    replay(*rows[:10])
    replay(*rows, state="whole.db")
    arguments = ["replay", config, tmp_path / "data.csv", "--state", tmp_path / "state.db"]
    limit = 200_000
    done = streamer(
        *arguments, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    assert "state.db" in done.stderr
    assert "Traceback" not in done.stderr
    assert 0 < len(command(*arguments).lines) <= 2990
    assert posteriors(config, tmp_path / "state.db") == posteriors(config, tmp_path / "whole.db")


def test_state_from_another_model_is_refused_and_kept(replay, config, tmp_path):
    replay(*csv_rows(30))
    before = (tmp_path / "state.db").read_bytes()
    write(config, 'name = "test"\n[model]\ndegree = 2')
    assert "degree was 1 and is now 2" in replay(*csv_rows(40), status=1).stderr
    assert (tmp_path / "state.db").read_bytes() == before


def test_somebody_elses_file_is_not_taken_for_state(replay, tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE orders (id)")
    assert "holds no Streamer state" in replay(*csv_rows(3), state="other.db", status=1).stderr
    assert "not a database" in replay(*csv_rows(30), state="data.csv", status=1).stderr


def test_a_reference_file_names_its_site_by_a_column_or_the_configuration(config, tmp_path):
    times = range(1_700_000_000, 1_700_018_000, 3600)
    data = write(tmp_path / "data.csv", "key,time,x\n", *(f"a,{time},{time % 7}\n" for time in times))
    for section, header, start, outcome in [
        ("", "key,time,y", "a,", "4 learned"),
        ('site_name = "roof"', "time,y", "", "4 learned"),
        ("", "site,time,y", "roof,", "no reading is from a site of the reference"),
    ]:
        write(config, f'name = "test"\n[reference]\n{section}')
        values = write(tmp_path / "y.csv", header, *(f"\n{start}{time},1" for time in times))
        assert outcome in command("replay", config, data, "--reference", values).stderr


def test_a_reference_file_may_come_before_after_or_again(config, tmp_path):
    write(config, 'name = "test"\n[model]\nadaptive = false\n[reference]\nsite_name = "roof"\nperiod = "30m"')
    rows = [row.rsplit(",", 1)[0] + ",\n" for row in csv_rows(600)]
    data, empty = write(tmp_path / "data.csv", HEADER, *rows), write(tmp_path / "empty.csv", HEADER)
    values = (f"{1_700_000_000 + 1800 * period},{period % 7}\n" for period in range(20))
    reference = ["--reference", write(tmp_path / "reference.csv", "time,y\n", *values)]
    orders = {
        "together": [[data, *reference]],
        "before": [[empty, *reference], [data]],
        "after": [[data], [empty, *reference]],
        "again": [[data, *reference], [data, *reference]],
    }
    for order, runs in orders.items():
        for run in runs:
            command("replay", config, *run, "--state", tmp_path / order)
    assert len({posteriors(config, tmp_path / order) for order in orders}) == 1
    assert command("state", "show", config, "a", "--state", tmp_path / "again").lines[0]["n"] == 20


@pytest.mark.parametrize("block", [300, 1 << 20])
def test_an_export_with_the_newest_first_learns_only_what_was_added_at_its_top(replay, monkeypatch, block):
    monkeypatch.setattr("streamer.formats.lines.BLOCK_BYTES", block)
    rows = csv_rows(400)
    for start, stop in (0, 1), (1, 100), (100, 250), (250, 250), (250, 400):
        times = [line["time"] // 1000 for line in replay(*rows[:stop][::-1]).lines]
        assert times == [int(row.split(",")[1]) for row in rows[start:stop][::-1]]


def test_a_pool_over_a_file_that_is_sorted_by_key_is_warned_of(replay, config):
    write(config, 'name = "test"\nmodel.pool = true')
    rows = [f"{key},{1_700_000_000 + 86400 * day},{day},\n" for day in range(20) for key in "ab"]
    assert "sort the file" not in replay(*rows, state=None).stderr
    assert "sort the file by time" in replay(*sorted(rows), state=None).stderr
