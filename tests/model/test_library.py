"""The library as its users meet it."""

import copy
import doctest
import json
import subprocess
import sys
from datetime import datetime

import numpy as np
import pytest
from scipy import integrate, stats

from streamer import Fleet, Model
from streamer.model import library
from tests.model.sensors import steady
from tests.support import ROOT


def test_the_examples_in_the_docstrings_and_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for failed, tried in doctest.testmod(library), doctest.testfile(str(ROOT / "docs/library.md"), False):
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
