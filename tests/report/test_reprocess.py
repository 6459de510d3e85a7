import csv
import json
import tracemalloc

import numpy as np
import pytest

from streamer.formats import spool
from tests.files import command
from tests.report.fleets import (
    DAY,
    START,
    STATION,
    blanked,
    column,
    day_of,
    network,
    write_config,
    write_csv,
    write_reference,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_config(tmp_path / "c.toml")
    return tmp_path


def run(folder, table, *options, action="reprocess"):
    return command(action, "c.toml", write_csv(folder / "in.csv", table), *options).lines


def rmse(lines, y, rows=...):
    return np.sqrt(np.mean((column(lines, "mean") - y)[rows] ** 2))


def coverage(lines, y, rows=...):
    return np.mean(((column(lines, "lower") <= y) & (y <= column(lines, "upper")))[rows])


def between(table, first, last):
    return (day_of(table) >= first) & (day_of(table) < last)


def test_readings_before_and_between_colocations_are_calibrated_better_than_live(folder):
    table = network(keys=6, days=100, drift=0.02)
    table["raw"] += 0.08 * day_of(table)
    before, gap = between(table, 0, 7), between(table, 21, 86)
    given = blanked(table, before | gap)
    lines, live = run(folder, given), run(folder, given, action="replay")
    assert [list(line) for line in lines[:1]] == [list(live[0])]
    assert rmse(lines, table["y"], gap) < 0.7 * rmse(live, table["y"], gap)
    assert rmse(lines, table["y"], before) < 2.6
    assert min(coverage(lines, table["y"], rows) for rows in (before, gap)) > 0.9
    middle = lines[np.flatnonzero(day_of(table) == 80)[0]]
    assert middle["reference_age"] == 6 * DAY


def test_frequent_references_do_not_flatten_the_curve_for_the_time_without_them(folder):
    table = network(days=30, step=600, seed=1)
    gap = between(table, 10, 20)
    basis = np.column_stack([np.ones(len(table)), table["raw"], table["temp"]])
    fitted = np.empty(len(table))
    for key in "s1", "s2", "s3":
        own = table["key"] == key
        fitted[own] = basis[own] @ np.linalg.lstsq(basis[own & ~gap], table["y"][own & ~gap])[0]
    least_squares = np.sqrt(np.mean((fitted - table["y"])[gap] ** 2))
    assert rmse(run(folder, blanked(table, gap)), table["y"], gap) < 1.4 * least_squares


def test_rows_may_come_in_any_order_and_keep_it(folder):
    table = network(days=10)
    table = blanked(table, between(table, 3, 7))
    order = np.random.default_rng(0).permutation(len(table))
    in_order = run(folder, table)
    assert run(folder, table[order]) == [in_order[row] for row in order]


@pytest.mark.parametrize("options", [[], ["--average", "6h"], ["--reference", "station.csv"]], ids=str)
def test_results_do_not_depend_on_how_much_fits_in_memory_or_on_other_keys(folder, monkeypatch, options):
    write_config(folder / "c.toml", STATION * ("--reference" in options))
    table = network(days=24, step=1200)
    write_reference(folder / "station.csv", table[~between(table, 6, 18)])
    table = blanked(table, ... if "--reference" in options else between(table, 6, 18))
    whole = [line for line in run(folder, table[table["key"] != "s3"], *options) if line["key"] == "s2"]
    monkeypatch.setattr(spool, "RUN_BYTES", 12_000)
    pieces = [line for line in run(folder, table, *options) if line["key"] == "s2"]
    for name in "time", "mean", "upper", "reference_age":
        np.testing.assert_allclose(column(pieces, name), column(whole, name), rtol=1e-6)


def test_the_textbook_model_gives_least_squares_on_all_the_references(folder):
    write_config(folder / "c.toml", "[model]\nadaptive = false")
    table = network(keys=1, days=5)
    known = between(table, 1, 4)
    basis = np.column_stack([np.ones(len(table)), table["raw"], table["temp"]])
    weights = np.linalg.lstsq(basis[known], table["y"][known])[0]
    np.testing.assert_allclose(column(run(folder, blanked(table, ~known)), "mean"), basis @ weights)


def test_the_last_value_for_a_period_wins(folder):
    write_config(folder / "c.toml", STATION)
    table = network(keys=1, days=6, step=900)
    ratified = write_reference(folder / "ratified.csv", table).read_text()
    table["y"] *= 1.3
    provisional = write_reference(folder / "provisional.csv", table).read_text()
    (folder / "both.csv").write_text(provisional + ratified.split("\n", 1)[1])
    table = blanked(table, ...)
    assert run(folder, table, "--reference", "both.csv") == run(folder, table, "--reference", "ratified.csv")


@pytest.mark.parametrize("rows", [[0], [3], [300], range(300, 340)], ids=str)
def test_wild_or_stuck_references_do_not_bend_the_values_around_them(folder, rows):
    table = network(keys=1)
    faulty = table.copy()
    faulty["y"][rows] = 400
    lines = run(folder, faulty)
    assert {lines[row]["status"] for row in rows} <= {"outlier", "disputed"}
    assert abs(column(lines, "mean") - table["y"]).max() < 8


def test_a_swapped_sensor_has_its_own_curve_on_each_side_of_the_change(folder):
    table = network(keys=1)
    table["raw"][400:] = 1.4 * table["raw"][400:] + 30
    lines = run(folder, blanked(table, slice(1, None, 2)))
    near = np.r_[1:399, 400 : len(table)]
    assert abs(column(lines, "mean") - table["y"])[near].max() < 9
    assert [line["status"] for line in lines].count("changed") == 1
    assert "disputed" not in {line["status"] for line in lines}


def test_a_stuck_sensor_is_marked_from_its_first_repeat_on(folder):
    table = network(keys=1)
    table["raw"][400:460] = table["raw"][400]
    stuck = slice(401, 460)
    lines = run(folder, blanked(table, slice(380, 480)))
    assert [row for row, line in enumerate(lines) if line["status"] == "stuck"][:59] == list(range(401, 460))
    assert coverage(lines, table["y"], stuck) > 0.9


def test_a_line_without_noise_is_given_back(folder):
    table = network(keys=1, days=3)
    table["y"] = 1e6 + 2 * table["raw"] - table["temp"]
    np.testing.assert_allclose(
        column(run(folder, blanked(table, slice(20, 50))), "mean"), table["y"], atol=1e-4, rtol=0
    )


def load_cell(rows):
    """From rows of day, load, gain, offset and kind."""
    random = np.random.default_rng(0)
    table = np.zeros(len(rows), [("key", "O"), ("time", "i8"), ("raw", "f8"), ("y", "f8"), ("kind", "O")])
    for row, (day, load, gain, offset, kind) in enumerate(rows):
        raw = 4000 * (gain * load + offset + random.normal(0, 0.02))
        table[row] = "cell", START + day * DAY + 60 * row, raw, load if kind else np.nan, kind
    return table


def visit(day, gain):
    return [(day, load, gain, 0, "calibration") for load in (0, 125, 250, 375, 500)]


def test_a_load_cell_is_interpolated_between_its_visits_and_tares(folder):
    write_config(folder / "c.toml", 'kind = "kind"', '["raw"]')
    rows = [
        (0, 400, 1, 0, ""),
        *visit(1, 1),
        (46, 400, 1.01, 0, ""),
        *visit(91, 1.02),
        (91, 400, 1.02, 0, ""),
    ]
    rows += [
        (95, 400, 1.02, 1, ""),
        (99, 0, 1.02, 2, "tare"),
        (99, 400, 1.02, 2, ""),
        (99, 77, 1.02, 9, "check"),
    ]
    lines = [line for line in run(folder, load_cell(rows)) if line["y"] is None]
    assert column(lines, "mean") == pytest.approx([400] * 5, abs=0.2)
    first, midway, second, *_ = column(lines, "upper") - column(lines, "mean")
    assert max(first, second) < 0.3
    assert 4 < midway < 12  # Had the gain moved all at once, at either end, the value would be 4 out.


def test_means_have_intervals_that_hold_where_dividing_by_root_n_does_not(folder):
    table = network(keys=8, days=60)
    gap = between(table, 20, 40)
    given = blanked(table, gap)
    means, readings = run(folder, given, "--average", "24h"), run(folder, given)

    def by_period(values):
        return values.reshape(-1, 24, 8).mean(axis=1).ravel()

    truth, rows = by_period(table["y"]), by_period(gap) == 1
    assert [(line["key"], line["time"]) for line in means[7:9]] == [
        ("s8", 1000 * START),
        ("s1", 1000 * (START + DAY)),
    ]
    assert {line["input"]["readings"] for line in means} == {24}
    np.testing.assert_allclose(column(means, "mean"), by_period(column(readings, "mean")))
    np.testing.assert_allclose(column(means, "y"), by_period(given["y"]))
    assert coverage(means, truth, rows) > 0.9
    half_width = by_period(column(readings, "upper") - column(readings, "mean"))
    assert np.mean((abs(column(means, "mean") - truth) < half_width / np.sqrt(24))[rows]) < 0.7
    assert np.mean(((column(means, "upper") - column(means, "mean")) / half_width)[rows]) < 0.9


@pytest.mark.parametrize("options", [[], ["--average", "1h"]], ids=str)
def test_each_target_gets_what_it_would_alone_and_a_missing_feature_spoils_only_its_own(folder, options):
    table = network(keys=2, days=4)
    alone = run(folder, table[np.arange(len(table)) != 5], *options)
    table["temp"][5] = np.nan
    (folder / "c.toml").write_text(
        'name = "two"\n[targets.a]\nfeatures = ["raw", "temp"]\ntarget = "y"\n'
        '[targets.b]\nfeatures = ["raw"]\ntarget = "y"\n'
    )
    lines = run(folder, table, *options)
    spoilt = lines.pop(5)["targets"]
    assert (spoilt["a"]["mean"], spoilt["b"]["status"]) == (None, "ok")
    assert [line["targets"]["a"]["mean"] for line in lines] == [line["mean"] for line in alone]


def test_with_a_pool_a_key_without_references_borrows_from_its_first_reading_on(folder):
    write_config(folder / "c.toml", "[model]\npool = true")
    table = network(keys=8, days=10)
    alone = table["key"] == "s8"
    lines = run(folder, blanked(table, alone)[::-1])[::-1]
    assert {lines[row]["status"] for row in np.flatnonzero(alone)} <= {"borrowed", "extrapolating"}
    assert coverage(lines, table["y"], alone) > 0.85
    assert rmse(lines, table["y"], ~alone) < 2


def test_a_table_accounts_for_every_row_and_keeps_the_users_fields(folder):
    write_config(folder / "c.toml", '[output]\nkeep = ["temp"]\nminimum = 30.0')
    table = network(keys=1, days=2)[::-1].copy()
    table["raw"][7] = np.nan
    run(folder, table, "--output", "out.csv")
    with (folder / "out.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows.pop(7)["status"] == "rejected"
    assert [float(row["input.temp"]) for row in rows] == np.delete(table["temp"], 7).tolist()
    assert min(float(row["mean"]) for row in rows) == 30


def test_the_state_gets_the_final_calibrations_and_keeps_its_other_keys_and_history(folder):
    table = network(days=5)
    wrong = table.copy()
    wrong["y"] *= 2
    run(folder, wrong, "--state", "live.db", action="replay")
    run(folder, table, "--state", "right.db", action="replay")

    def show(key, database):
        return json.loads(command("state", "show", "c.toml", key, "--state", database).stdout)["mean"]

    untouched = show("s3", "live.db")
    run(folder, blanked(table, table["key"] == "s3")[::-1], "--state", "live.db")
    assert (show("s1", "live.db"), show("s3", "live.db")) == (show("s1", "right.db"), untouched)
    *earlier, last = command("state", "history", "c.toml", "s1", "--state", "live.db").lines
    assert (last["id"], last["mean"]) == (earlier[-1]["id"] + 1, show("s1", "right.db"))


def test_a_later_replay_into_the_state_learns_only_what_is_new(folder):
    table = network(keys=1, days=3)
    run(folder, table[:50], "--state", "state.db")
    assert [line["n"] for line in run(folder, table, "--state", "state.db", action="replay")] == list(
        range(50, 72)
    )


def test_a_key_without_references_is_calibrated_by_its_stored_curve(folder):
    (folder / "factory.csv").write_text("key,intercept,raw,temp\ns1,1,2,0\n")
    command("state", "set", "c.toml", "factory.csv", "--state", "state.db")
    table = network(keys=2, days=2)
    own = table["key"] == "s1"
    lines = run(folder, blanked(table, own), "--state", "state.db")
    np.testing.assert_allclose(column(lines, "mean")[own], 1 + 2 * table["raw"][own])
    assert lines[0]["status"] == "borrowed"


def test_a_prior_counts_as_it_does_live(folder):
    prior = "[model]\nnoise_variance = 4\nprior_mean = [1, 2]\nprior_precision = [1e4, 1e8]"
    write_config(folder / "c.toml", prior, '["raw"]')
    table = network(keys=2, days=1)
    table["y"] = 1 + 2 * table["raw"]
    lines = run(folder, blanked(table, np.arange(len(table)) != 20))
    np.testing.assert_allclose(column(lines, "mean"), table["y"], atol=0.01)


@pytest.mark.parametrize("rows", [0, 1, 2, 60])
@pytest.mark.parametrize(
    "fields", [["key", "raw", "temp", "y"], ["key", "time", "raw", "temp"]], ids=["no times", "no y"]
)
def test_files_with_few_rows_or_no_times_or_no_references_give_a_line_for_each_row(folder, rows, fields):
    table = network(keys=1)[:rows]
    lines = run(folder, table[fields])
    assert len(lines) == rows
    if rows == 60 and "y" in fields:
        assert rmse(lines, table["y"]) < 2
    elif "y" not in fields:
        assert all((line["mean"], line["status"]) == (None, "warming_up") for line in lines)


def test_memory_does_not_grow_with_the_rows_of_one_key(folder, monkeypatch):
    monkeypatch.setattr(spool, "RUN_BYTES", 1 << 20)

    def peak(rows):
        lines = (f"a,{START - n},{n % 97},{n % 7},{n % 97 if n % 50 == 0 else ''}\n" for n in range(rows))
        (folder / "in.csv").write_text("key,time,raw,temp,y\n" + "".join(lines))
        tracemalloc.start()
        try:
            command("reprocess", "c.toml", "in.csv", "--output", "out.parquet")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)
    assert peak(900_000) < 1.3 * peak(300_000)
