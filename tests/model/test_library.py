"""The library as its users meet it."""

import copy
import doctest
import json
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import integrate, stats

from streamer import Fleet, Model
from streamer.model import keys as keys_module
from streamer.model import library
from tests.model.fleets import Network
from tests.model.sensors import steady
from tests.support import ROOT


def test_the_examples_in_the_docstrings_and_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pages = [doctest.testfile(str(ROOT / "docs" / page), False) for page in ("library.md", "fleet.md")]
    for failed, tried in doctest.testmod(library), doctest.testmod(keys_module), *pages:
        assert tried and not failed


def test_importing_it_loads_no_kafka_client_and_the_package_alone_no_numpy():
    script = """
import sys, streamer, streamer.model.spec
assert "numpy" not in sys.modules
from streamer import Fleet, Model
assert not [name for name in sys.modules if "kafka" in name or "pydantic" in name]
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


@pytest.mark.parametrize("features", [1, 3])
@pytest.mark.parametrize("convert", [np.asarray, lambda value: value.tolist(), np.float32])
def test_one_event_a_call_equals_a_batch(features, convert):
    sensors = steady(1, 40, features)
    x, y = (
        sensors.x[0].squeeze().astype(np.float32).astype(float),
        sensors.y[0].astype(np.float32).astype(float),
    )
    model, fleet = Model(features), Fleet(features)
    batch = Model(features).update(x, y, sensors.time)
    for index, time in enumerate(sensors.time):
        event = convert(x[index]), convert(y[index]), time
        for single in model.update(*event), fleet.update("a", *event):
            np.testing.assert_array_equal(single, [column[index] for column in batch])
            assert (type(single.mean), type(single.n), single.status) == (float, int, batch.status[index])


def test_a_fleet_is_a_model_for_each_key_and_predicting_adds_none():
    sensors, fleet, model = steady(1, 90), Fleet(3), Model(3)
    keys = np.resize(["a", "b", "c"], 90)
    predicted = fleet.update(keys, sensors.x[0], sensors.y[0])
    np.testing.assert_array_equal(
        predicted.upper[1::3], model.update(sensors.x[0, 1::3], sensors.y[0, 1::3]).upper
    )
    assert fleet.predict(["a", "new"], sensors.x[0, :2]).status.tolist() == ["ok", "warming_up"]
    assert (fleet.keys(), len(fleet), "new" in fleet) == (["a", "b", "c"], 3, False)
    with pytest.raises(KeyError):
        fleet.posterior("new")


def test_a_copy_learns_apart_from_its_original():
    model = Model(adaptive=False)
    model.update(0, 1)
    twin = copy.deepcopy(model)
    twin.update(1, 3)
    assert (model.posterior().n, twin.posterior().mean.tolist()) == (1, pytest.approx([1, 2]))


def test_single_events_still_reach_their_key_after_the_fleet_has_grown():
    fleet = Fleet()
    for key in ["a", "a", *range(3000), "a"]:
        fleet.update(key, 1, 2)
    assert fleet.posterior("a").n == 3


def test_times_may_be_datetime64():
    model = Model()
    model.update(1.0, 2.0, np.datetime64("2024-01-01T00:00"))
    assert model.predict(1.0, 1704067200 + 90).reference_age == 90


@pytest.mark.parametrize("adaptive", [False, True])
def test_the_density_has_the_stated_variance_and_interval(adaptive):
    sensors, model = steady(1, 12), Model(3, adaptive=adaptive)
    model.update(sensors.x[0], sensors.y[0])
    at = model.predict([12, 8, 10])
    assert integrate.quad(at.density, at.lower, at.upper)[0] == pytest.approx(0.95)
    assert integrate.quad(lambda e: e * e * at.density(at.mean + e), -np.inf, np.inf)[0] == pytest.approx(
        at.variance
    )


@pytest.mark.parametrize("settings", [{}, {"adaptive": False}, {"adaptive": False, "noise_variance": 0.01}])
def test_draws_follow_the_posterior(settings):
    sensors, model = steady(1, 10, 1), Model(degree=2, **settings)
    model.update(sensors.x[0], sensors.y[0])
    posterior, direction = model.posterior(), np.array([1, 9, 70])
    scale = np.sqrt(direction @ posterior.covariance @ direction)
    expected = stats.t(posterior.dof, direction @ posterior.mean, scale)
    assert stats.kstest(model.draw(20_000, seed=0) @ direction, expected.cdf).pvalue > 0.01


def test_a_flat_prior_has_no_evidence():
    with pytest.raises(ValueError, match="proper prior"):
        Model(adaptive=False, noise_variance=1, prior_precision=[0, 1]).log_evidence()


def test_a_loaded_fleet_carries_on_bit_for_bit(tmp_path):
    sensors, path = steady(1, 200), tmp_path / "saved"
    keys = ["ü", 7, "7", "a"] * 25
    fleet = Fleet(["a", "b", "c"], noise_variance=2.0, prior_precision=np.eye(4), level=0.9)
    fleet.update(keys, sensors.x[0, :100], sensors.y[0, :100], sensors.time[:100])
    fleet.save(path)
    rest = keys, sensors.x[0, 100:], sensors.y[0, 100:], sensors.time[100:]
    np.testing.assert_array_equal(Fleet.load(path).update(*rest), fleet.update(*rest))
    assert list(tmp_path.iterdir()) == [path]


def test_a_damaged_foreign_pickled_or_newer_file_is_refused(tmp_path):
    path = tmp_path / "model.npz"
    Model().save(path)
    with pytest.raises(ValueError, match="holds a Model"):
        Fleet.load(path)
    saved = path.read_bytes()
    with np.load(path) as archive:
        header, rows = archive["header"], archive["rows"]
    for damaged in b"", saved[:-40], saved[:900] + b"?" + saved[901:]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            Model.load(path)
    np.savez(path, header=header, rows=np.array([{}]))
    with pytest.raises(ValueError, match="damaged"):
        Model.load(path)
    newer = json.dumps(json.loads(header.tobytes()) | {"version": 99}).encode()
    np.savez(path, header=np.frombuffer(newer, np.uint8), rows=rows)
    with pytest.raises(ValueError, match="version 99"):
        Model.load(path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("a", [1, np.nan], 1), "x must be finite"),
        (("b", [[1, 2], [1e101, 2]], [1, 2]), "row 1"),
        (("a", [1, 2, 3], 1), "a column for each"),
        (("a", [1, 2], np.inf), "y must be within"),
        (("b", [[1, 2], [3, 4]], [1, 2, 3]), "y must have a value for each"),
        (("a", [1, 2], 1, 1.7e12), "epoch seconds"),
        ((["b"], [[1, 2], [3, 4]], [1, 2]), "1 keys for 2 events"),
        (("a", [1, 2], 1, None, "spot"), "kind must be one of"),
        (("b", [[1, 2], [3, 4]], [1, 2], None, ["tare"]), "kind must have a value for each"),
        (("a", [1, 2], 1, None, None, -1), "target_std must not be negative"),
        (("a", [1, 2]), "give y"),
        ((pa.table({"key": ["b"], "x1": [1], "x2": [2]}),), "no column 'y'"),
        ((pa.table({"key": ["b"], "x1": [1], "y": [2]}),), "no column 'x2'"),
        ((pl.DataFrame({"key": ["b", None], "x1": [1, 1], "x2": [2, 2], "y": [3, 3]}),), "one is missing"),
        ((pd.DataFrame({"key": ["b"], "x1": ["high"], "x2": [2], "y": [3]}),), "x1 must be numbers"),
        ((["b", None], [[1, 2], [3, 4]], [1, 2]), "string or an integer"),
    ],
)
def test_bad_input_names_its_cause_and_nothing_of_it_is_learned(arguments, cause):
    fleet = Fleet(2)
    fleet.update("a", [0, 0], 0)
    with pytest.raises(ValueError, match=cause):
        fleet.update(*arguments)
    assert (fleet.keys(), fleet.posterior("a").n) == (["a"], 1)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"features": ["a", "a"]}, "only once"),
        ({"features": 40, "interactions": True}, "821 terms"),
        ({"degree": 0}, "degree"),
        ({"level": 95}, "level"),
        ({"noise_variance": 0}, "noise_variance"),
        ({"tolerance": float("nan")}, "tolerance"),
        ({"half_life": 60, "adaptive": False}, "never forgets"),
        ({"prior_precision": 1}, "needs noise_variance"),
        ({"prior_mean": [0, 1]}, "needs prior_precision"),
        ({"noise_variance": 1, "prior_precision": [1]}, "intercept, x"),
        ({"noise_variance": 1, "prior_precision": [1, 2, 3]}, "intercept, x"),
        ({"noise_variance": 1, "prior_precision": 1, "prior_mean": [0]}, "intercept, x"),
        ({"noise_variance": 1, "prior_precision": -1}, "positive"),
        ({"noise_variance": 1, "prior_precision": [[1, 2], [2, 1]]}, "positive"),
        ({"noise_variance": 1, "prior_precision": [[1, 0.5], [0, 1]]}, "symmetric"),
    ],
)
def test_settings_that_cannot_be_fitted_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        Model(**settings)


def test_a_masked_reference_is_not_learned():
    model = Model(adaptive=False)
    model.update([0, 1, 2, 3], np.ma.masked_equal([1, 3, -200, 7], -200))
    assert (model.posterior().n, model.predict(2).mean) == (3, pytest.approx(5))


def test_a_time_or_a_duration_of_the_wrong_type_is_a_value_error():
    with pytest.raises(ValueError, match="datetime64"):
        Model().predict(1, datetime(2024, 1, 1))
    with pytest.raises(ValueError, match="half_life"):
        Model(half_life="1d")


def test_a_time_may_be_a_datetime_that_knows_its_zone():
    model = Model()
    model.update(1.0, 2.0, datetime(2024, 1, 1, tzinfo=UTC))
    assert model.predict(1.0, 1704067200 + 90).reference_age == 90


TABLES = {
    "arrow": lambda table: table,
    "arrow in chunks, with coded keys": lambda table: pa.concat_tables(
        part.set_column(0, "key", part["key"].dictionary_encode()) for part in (table[:7], table[7:])
    ),
    "pandas": lambda table: table.to_pandas(),
    "pandas, with categories and nullable numbers": lambda table: (
        table.to_pandas().astype({"key": "category", "y": "Float64"}).set_axis(range(99, 99 + len(table)))
    ),
    "pandas, with times as text": lambda table: table.to_pandas().astype({"time": str}),
    "polars": pl.from_arrow,
    "polars, with categories": lambda table: pl.from_arrow(table).cast({"key": pl.Categorical}),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_gives_what_its_columns_give(form):
    network = Network(0, units=4, days=2)
    keys, x, y, time = network.events(network.referenced(2, days_of_others=1))
    stamps = pa.array(time.astype(int), pa.timestamp("s", "Asia/Tokyo"))
    columns = {
        "key": keys,
        "warmth": x[:, 1],
        "y": pa.array(y, from_pandas=True),
        "raw": x[:, 0],
        "time": stamps,
    }
    table, expected = TABLES[form](pa.table(columns)), Fleet(["raw", "warmth"])
    made = expected.update(keys, x, y, time)
    whole, apart = Fleet(["raw", "warmth"]), Fleet(["raw", "warmth"])
    np.testing.assert_array_equal(whole.update(table), made)
    np.testing.assert_array_equal(apart.update(table["key"], table, table["y"], table["time"]), made)
    np.testing.assert_array_equal(whole.predict(table), expected.predict(keys, x, time))
    assert whole.keys() == expected.keys()
    assert pl.DataFrame(made.as_dict())["status"].to_list() == made.status.tolist()


def test_columns_of_other_names_can_be_named_and_unnamed_features_are_taken_in_order():
    frame = pd.DataFrame({"id": 7, "a": [0, 1, 2.0], "ref": [1, 3, 9.0], "what": [None, "", "check"]})
    fleet, model = Fleet("a", adaptive=False), Model(adaptive=False)
    fleet.update(frame, key="id", y="ref", kind="what")
    model.update(frame[["a"]][:2], frame["ref"][:2])
    assert fleet.posterior(7).mean.tolist() == model.posterior().mean.tolist() == pytest.approx([1, 2])


def test_a_tare_moves_the_offset_alone():
    model, counts = Model(drift={"std": 0.1, "per": 30 * 86400}), np.array([0.0, 500, 1000, 1500, 2000])
    model.update(counts, counts / 4, 60 * np.arange(5), kind="calibration", target_std=0.02)
    model.update(8.0, 0.0, 86400, kind="tare", target_std=0.02)
    assert model.predict([8.0, 1608.0]).mean == pytest.approx([0, 400], abs=0.1)


def test_set_weights_are_borrowed_and_a_frozen_key_learns_nothing_until_it_thaws():
    fleet, x = Fleet(), np.tile([0.0, 5, 10], 10)
    fleet.set(["a", "b"], [[1, 2], [0, 3]], std_error=[0.1, 0.01], noise_std=0.05)
    answer = fleet.predict(["a", "b"], [10, 10])
    assert (answer.mean.tolist(), answer.status.tolist()) == (pytest.approx([21, 30]), ["borrowed"] * 2)
    assert fleet.posterior("a").std_error == pytest.approx([0.1, 0.01], rel=0.01)
    fleet.freeze("a")
    fleet.update("a", x, 4 * x, kind="calibration")
    assert fleet.predict("a", 10).mean == pytest.approx(21)
    fleet.thaw(["a"])
    fleet.update("a", x, 4 * x, kind="calibration")
    assert fleet.predict("a", 10).mean == pytest.approx(40, abs=0.05)
    with pytest.raises(KeyError, match="nobody"):
        fleet.freeze(["b", "nobody"])
    with pytest.raises(ValueError, match="intercept"):
        fleet.set("c", [1, 2, 3])
    assert fleet.keys() == ["a", "b"]


def test_a_pool_is_saved_with_its_fleet_and_can_be_switched_on_and_off_in_loading(tmp_path):
    network, path = Network(0, days=6), tmp_path / "fleet.npz"
    events = network.events(network.referenced(6, days_of_others=1))
    fleet = Fleet(2, pool=True)
    fleet.update(*(column[:1000] for column in events))
    fleet.reset("unit-1")
    assert ("unit-1" in fleet, fleet.fleet_curve().anchors) == (False, 11)
    fleet.save(path)
    rest = [column[1000:] for column in events]
    np.testing.assert_array_equal(Fleet.load(path).update(*rest), fleet.update(*rest))
    plain = Fleet.load(path, pool=False)
    assert plain.predict("new", [50, 6]).status == "warming_up"
    plain.save(path)
    assert Fleet.load(path, pool=True).predict("new", [50, 6]).mean == pytest.approx(47, abs=2)
    with pytest.raises(ValueError, match="something else"):
        Fleet.load(path, degree=2)


def test_files_saved_by_the_first_release_open_with_all_that_they_had_learned():
    folder = ROOT / "tests/fixtures/format-1"
    before = json.loads((folder / "library-posteriors.json").read_text())
    fleet, model = Fleet.load(folder / "library-fleet.npz"), Model.load(folder / "library-model.npz")
    assert (fleet.keys(), fleet.spec.level) == (["ü", 7, "young"], 0.9)
    for now, then in (fleet.posterior(7), before["fleet"]), (model.posterior(), before["model"]):
        assert (now.n, now.mean.tolist()) == (then["n"], pytest.approx(then["mean"]))
        assert [*now.std_error, now.noise_std] == pytest.approx(
            [*then["std_error"], then["noise_std"]], rel=0.05
        )
    assert model.log_evidence() == pytest.approx(before["model"]["log_evidence"])
    assert fleet.predict([7, "young"], [[50, 20]] * 2).status.tolist() == ["ok", "warming_up"]
