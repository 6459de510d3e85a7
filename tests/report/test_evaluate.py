import json

import numpy as np
import pytest
from scipy.stats import linregress

from tests.files import command
from tests.report.fleets import (
    DAY,
    HOUR,
    STATION,
    blanked,
    column,
    day_of,
    network,
    write_config,
    write_csv,
    write_reference,
)
from tests.support import shared

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_config(tmp_path / "c.toml")
    return tmp_path


def evaluate(folder, table, *options, config="c.toml"):
    done = command("evaluate", config, write_csv(folder / "in.csv", table), "--json", *options)
    return json.loads(done.stdout)


def test_the_figures_are_those_of_a_replay_that_loses_its_reference_after_training(folder):
    table = network()
    table = table[(table["key"] != "s2") | (day_of(table) >= 3)]
    late = day_of(table) >= np.where(table["key"] == "s2", 13, 10)
    lines = command("replay", "c.toml", write_csv(folder / "blank.csv", blanked(table, late))).lines
    (result,) = evaluate(folder, np.random.default_rng(0).permutation(table), "--train", "10d")

    assert result["config"] == "c.toml"
    for figures, rows in (result["fleet"], late), (result["keys"]["s2"], late & (table["key"] == "s2")):
        y = table["y"][rows]
        mean, lower, upper = (column(lines, name)[rows] for name in ("mean", "lower", "upper"))
        line, rmse = linregress(y, mean), np.sqrt(np.mean((mean - y) ** 2))
        expected = {
            "n": len(y),
            "rmse": rmse,
            "nrmse": rmse / y.mean(),
            "bias": np.mean(mean - y),
            "slope": line.slope,
            "intercept": line.intercept,
            "r2": line.rvalue**2,
            "coverage": np.mean((lower <= y) & (y <= upper)),
        }
        assert {name: figures[name] for name in expected} == pytest.approx(expected)
        assert figures["raw"]["bias"] == pytest.approx(np.mean(table["raw"][rows] - y))

    age = column(lines, "reference_age") / DAY
    rows = late & (age > 3) & (age <= 7)
    (week,) = (row for row in result["by_age"] if row["from_days"] == 3)
    assert week["n"] == rows.sum()
    assert week["rmse"] == pytest.approx(np.sqrt(np.mean((column(lines, "mean") - table["y"])[rows] ** 2)))


# What sensortoolkit 1.1.0 gives for the raw values after their first 14 days: each sensor's N, RMSE, slope,
# intercept and R² from `regression_stats` and its NRMSE (%) from `rmse`, then the SD and CV (%) from `cv`.
SENSORTOOLKIT = {
    ("o3", "1h"): (
        [350, 4.1936264, 0.9582865, 4.8431304, 0.9839513, 15.326],
        [351, 9.0842190, 0.4503006, 18.3591194, 0.9760283, 33.252],
        [351, 10.0886508, 0.3440689, 17.0475687, 0.9625986, 36.929],
        [4.649, 15.811],
    ),
    ("o3", "24h"): (
        [14, 3.9752978, 0.8729024, 7.0838740, 0.9390322, 15.084],
        [14, 5.1462555, 0.4129398, 19.4407674, 0.8710956, 19.556],
        [14, 3.8248873, 0.3002818, 18.3306820, 0.7957776, 14.535],
        [2.368, 8.2],
    ),
    ("pm25", "24h"): (
        [14, 3.5801790, 0.7520421, -1.8079756, 0.3654195, 53.469],
        [14, 3.6245953, 0.6900960, -1.4285207, 0.3137864, 54.095],
        [14, 4.0835409, 0.6229829, -1.4244689, 0.2323312, 60.945],
        [0.281, 9.201],
    ),
}


def evaluate_epa(folder, pollutant, *options):
    write_config(folder / "c.toml", 'timezone = "-05:00"', f'["{pollutant}", "temp", "rh"]')
    done = command("evaluate", "c.toml", shared(f"data/colocation/epa_{pollutant}.csv"), "--json", *options)
    return json.loads(done.stdout)[0]


@pytest.mark.parametrize(("pollutant", "average"), SENSORTOOLKIT)
def test_the_statistics_agree_with_the_epas_sensortoolkit(folder, pollutant, average):
    *sensors, precision = SENSORTOOLKIT[pollutant, average]
    result = evaluate_epa(folder, pollutant, "--average", average)
    for figures, (*regression, nrmse) in zip(result["keys"].values(), sensors, strict=True):
        raw = figures["raw"]
        assert [raw[name] for name in ("n", "rmse", "slope", "intercept", "r2")] == pytest.approx(regression)
        assert 100 * raw["nrmse"] == pytest.approx(nrmse, abs=1e-3)
    raw = result["fleet"]["raw"]
    assert [raw["sd"], 100 * raw["cv"]] == pytest.approx(precision, abs=1e-3)


def test_completeness_and_expanded_uncertainty_agree_with_public_implementations(folder):
    keys = evaluate_epa(folder, "o3", "--limit", "40")["keys"]
    uptime = [94.962, 95.466, 95.466]  # From sensortoolkit.
    assert [100 * each["completeness"] for each in keys.values()] == pytest.approx(uptime, abs=1e-3)
    # The formula of quantpy.reu (Diez et al., 2022) gives 17.577895% of the sensor's 41.925, where y is 40.
    assert 40 * keys["RT01"]["raw"]["expanded_uncertainty"] == pytest.approx(0.17577895 * 41.925)


def test_random_numbers_and_a_dead_sensor_fail(folder):
    write_config(folder / "c.toml", features='["raw"]')
    table = network()
    noise, dead = table["key"] == "s1", (table["key"] == "s2") & (day_of(table) >= 14)
    table["raw"][noise], table["raw"][dead] = np.random.default_rng(0).normal(size=noise.sum()), 20.0
    keys = evaluate(folder, table)[0]["keys"]
    for key in "s1", "s2":
        assert keys[key]["r2"] < 0.1
        assert keys[key]["rmse"] > 0.9 * keys[key]["no_sensor_rmse"]
    assert keys["s3"]["rmse"] < 0.5 * keys["s3"]["no_sensor_rmse"]


def test_precision_compares_only_sensors_that_stand_together(folder):
    here, there = network(keys=2, seed=1), network(keys=2, seed=2)
    there["key"] = there["key"] + "b"
    here["raw"], there["raw"] = here["y"] + (here["key"] == "s1"), there["y"] + (there["key"] == "s1b")
    (result,) = evaluate(folder, np.concatenate([here, there]))
    assert result["fleet"]["raw"]["sd"] == pytest.approx(0.5, rel=1e-3)
    assert evaluate(folder, network(keys=1))[0]["fleet"]["sd"] is None


def test_configurations_are_ranked_on_the_periods_that_all_can_score(folder):
    table = network(drift=0)
    hard = day_of(table) > 24
    table["y"][hard] += 30
    table["temp"] = np.where(hard, np.nan, np.random.default_rng(0).normal(size=len(table)))
    table["raw"] = table["y"] - 30 * hard + np.random.default_rng(1).normal(size=len(table))
    table["temp"] += 0.2 * table["y"]
    write_config(folder / "c.toml", features='["temp"]')
    write_config(folder / "raw.toml", features='["raw"]')
    best, other = evaluate(folder, table, "--against", "raw.toml")
    assert [(each["config"], each["rank"]) for each in (best, other)] == [("raw.toml", 1), ("c.toml", 2)]
    assert best["fleet"]["rmse"] > other["fleet"]["rmse"] == pytest.approx(other["shared_rmse"])
    assert "1. raw.toml" in command("evaluate", "c.toml", "in.csv", "--against", "raw.toml").stdout


def test_a_joined_reference_is_scored_against_its_periods_mean(folder):
    write_config(folder / "c.toml", STATION)
    table = network(keys=2, days=8, step=600)
    reference = write_reference(folder / "station.csv", table)
    (result,) = evaluate(folder, blanked(table, ...), "--reference", reference, "--train", "5d")
    late = table[(table["key"] == "s2") & (day_of(table) >= 5)]
    error = (late["raw"] - late["y"]).reshape(-1, 6).mean(axis=1)
    assert result["keys"]["s2"]["n"] == 72
    assert result["keys"]["s2"]["raw"]["rmse"] == pytest.approx(np.sqrt(np.mean(error**2)))
    assert result["fleet"]["rmse"] < 0.5 * result["fleet"]["raw"]["rmse"]
    assert result["warnings"] == []
    assert 0 < result["fleet"]["sd"] < result["fleet"]["raw"]["sd"]


@pytest.mark.parametrize("action", [["evaluate", "--train", "5d"], ["replay"]], ids=lambda each: each[0])
@pytest.mark.parametrize(
    ("hours", "advice"),
    [(1, ["moved 1 hour earlier", 'stamp = "end"']), (-5, ["moved 5 hours later", "time zones"]), (0, [])],
)
def test_a_reference_that_is_out_by_whole_hours_is_noticed(folder, action, hours, advice):
    write_config(folder / "c.toml", STATION)
    table = network(keys=2, days=8, step=600)
    reference = write_reference(folder / "station.csv", table, hours)
    readings = write_csv(folder / "in.csv", blanked(table, ...))
    log = command(*action, "c.toml", readings, "--reference", reference).stderr
    assert ("fits far better" in log) == bool(advice)
    assert all(words in log for words in advice), log


def test_a_merged_file_whose_reference_is_out_by_hours_is_noticed(folder):
    table = network(keys=1)
    table["y"] = np.roll(table["y"], 3)
    assert "moved 3 hours earlier" in evaluate(folder, table)[0]["warnings"][0]


def test_each_target_gets_the_figures_that_it_would_alone(folder):
    table = network()
    (folder / "two.toml").write_text(
        'name = "two"\n[targets.a]\nfeatures = ["raw", "temp"]\ntarget = "y"\n'
        '[targets.b]\nfeatures = ["temp"]\ntarget = "y"\n'
    )
    (alone,), (both,) = evaluate(folder, table), evaluate(folder, table, config="two.toml")
    assert both["targets"]["a"]["keys"] == alone["keys"]
    assert both["targets"]["b"]["fleet"]["rmse"] > 2 * alone["fleet"]["rmse"]


def test_a_sensor_that_reports_daily_is_complete_and_one_with_a_gap_is_not(folder):
    table = network(keys=2, days=54)
    daily = (table["key"] == "s1") & (table["time"] % DAY == 12 * HOUR)
    gapped = (table["key"] == "s2") & ((day_of(table) < 20) | (day_of(table) >= 30))
    keys = evaluate(folder, table[daily | gapped])[0]["keys"]
    assert [keys[key]["completeness"] for key in keys] == [1, 0.75]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table[day_of(table) < 10], [], "give a shorter --train"),
        (lambda table: blanked(table, ...), [], "no reference to learn from"),
        (lambda table: table[["key", "raw", "temp", "y"]], [], "--train needs times"),
        (lambda table: table, ["--report", "in.csv"], "would replace in.csv"),
        (lambda table: table, ["--reference", "in.csv"], "[reference]"),
    ],
)
def test_what_cannot_be_evaluated_is_refused_with_its_cause(folder, change, options, message):
    write_csv(folder / "in.csv", change(network(keys=1)))
    assert message in command("evaluate", "c.toml", "in.csv", *options, status=2).stderr


def test_with_a_pool_each_key_is_also_scored_as_if_it_never_had_a_reference(folder):
    write_config(folder / "c.toml", "[model]\npool = true")
    table = network(keys=5, days=8)
    late, own = day_of(table) >= 5, table["key"] == "s3"
    lines = command("replay", "c.toml", write_csv(folder / "blank.csv", blanked(table, late | own))).lines
    (result,) = evaluate(folder, table, "--train", "5d", "--report", "report.html")
    borrowed, error = result["never_referenced"], (column(lines, "mean") - table["y"])[late & own]
    assert borrowed["keys"]["s3"]["rmse"] == pytest.approx(np.sqrt(np.mean(error**2)))
    assert borrowed["fleet"]["n"] == result["fleet"]["n"]
    assert f"an RMS error of {borrowed['fleet']['rmse']:#.4g}" in (folder / "report.html").read_text()
    assert "if never referenced" in command("evaluate", "c.toml", "in.csv", "--train", "5d").stdout
