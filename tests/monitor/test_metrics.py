import gc
import math
import subprocess
import weakref
from collections import Counter

import numpy as np
import pytest

from streamer.engine.counts import Counts
from streamer.engine.effects import Effects
from streamer.monitor import metrics
from streamer.monitor.exposition import expose
from streamer.runtime.ports import Commit, Status
from tests.monitor.fleets import SITES, network
from tests.monitor.prometheus import program
from tests.monitor.rig import Rig
from tests.support import ROOT

TEXTBOOK = {"adaptive": False}


def names(count, prefix="s"):
    return [f"{prefix}{index}" for index in range(count)]


def test_a_keys_series_are_those_of_least_squares():
    rig = Rig(model=TEXTBOOK)
    readings = rig.readings(["a"] * 80, 60 * np.arange(80))
    rig.commit(readings)
    rig.commit(last := rig.readings(["a"], 60 * 89, referenced=False))
    rig.wait(5)

    basis, at_last = np.column_stack([np.ones(80), readings.x]), np.array([1, last.x[0, 0]])
    mean, (squares,), *_ = np.linalg.lstsq(basis, readings.y)
    covariance = squares / 78 * np.linalg.inv(basis.T @ basis)
    model_variance, student = at_last @ covariance @ at_last, 78 / 76
    assert list(rig.by("streamer_key_coefficient", "term").items()) == [
        ("intercept", pytest.approx(mean[0])),
        ("x", pytest.approx(mean[1])),
    ]
    errors = rig.by("streamer_key_coefficient_std_error", "term")
    assert list(errors.values()) == pytest.approx(np.sqrt(np.diag(covariance)))
    assert rig.value("streamer_key_noise_std") == pytest.approx(math.sqrt(squares / 78))
    assert rig.value("streamer_key_model_std") == pytest.approx(math.sqrt(student * model_variance))
    predictive_variance = student * (squares / 78 + model_variance)
    assert rig.value("streamer_key_predictive_std") == pytest.approx(math.sqrt(predictive_variance))
    entropy = np.linalg.slogdet(2 * math.pi * math.e * covariance)[1] / 2
    assert rig.value("streamer_key_entropy_nats") == pytest.approx(entropy)
    assert rig.value("streamer_key_references") == 80
    assert rig.value("streamer_key_reading_age_seconds") == 5
    assert rig.value("streamer_key_reference_age_seconds") == 605


def test_the_exposition_passes_promtool_and_holds_just_what_is_declared():
    rig = network()
    rig.monitor.turn(Status(lag={("readings", 0): 3}))
    text = expose(rig.monitor)
    linted = subprocess.run([program("promtool"), "check", "metrics"], input=text, capture_output=True)
    assert (linted.returncode, linted.stdout + linted.stderr) == (0, b"")
    assert set(rig.by("streamer_key_status", "key")) == {key for keys in SITES.values() for key in keys}
    served = {
        each.name.removesuffix("_bucket") for each in rig.samples() if each.name.startswith("streamer_")
    }
    served -= {name for name in served if name.endswith(("_count", "_sum"))}
    assert served == {metric.name for metric in (*metrics.SERVICE, *metrics.FLEET, *metrics.KEY)}


def test_each_target_has_its_own_series_and_disputes_are_counted_by_site():
    rig = network()

    def series(name, *labels):
        return {
            tuple(map(each.labels.get, labels)): each.value for each in rig.samples() if each.name == name
        }

    disputed = series("streamer_site_disputed_keys", "target", "site")
    assert {place: count for place, count in disputed.items() if count} == {("no2", "roof"): 3}
    assert series("streamer_site_keys", "target", "site")["o3", "yard"] == 3
    assert set(series("streamer_key_attention", "target", "key", "reason")) == {
        ("no2", key, "disputed") for key in SITES["roof"]
    }
    assert set(series("streamer_key_frozen", "target", "key")) == {("no2", "yard-1"), ("o3", "yard-1")}
    assert series("streamer_keys", "target", "status")["o3", "borrowed"] == 1
    assert series("streamer_pool_coefficient", "term")["o3_raw",] == pytest.approx(2, abs=0.05)


def test_a_keys_value_band_and_reference_are_those_last_published():
    rig = Rig()
    rig.commit(taught := rig.readings(["a"] * 50, 60 * np.arange(50)))
    made = rig.feed(["a"], start=3000, referenced=False)
    for name, column in (
        ("value", made.mean),
        ("lower", made.lower),
        ("upper", made.upper),
        ("correction", made.correction),
    ):
        assert rig.value(f"streamer_key_{name}") == pytest.approx(column[0])
    assert rig.value("streamer_key_last_reference") == pytest.approx(taught.y[-1])


def test_the_fullest_partition_shows_how_near_the_limit_on_keys_is():
    rig = Rig(2, input={"max_keys": 100})
    rig.feed(names(10), partition=0)
    rig.feed(names(45, "t"), partition=1)
    assert rig.value("streamer_key_limit_ratio") == 0.9


def test_a_key_in_two_partitions_needs_attention_and_has_each_series_once():
    rig = Rig(2)
    rig.feed(["twice", "once"], 20)
    rig.feed(["twice"], 20, partition=1)
    rig.status = Status(split_keys=frozenset({"twice"}))
    rig.wait(1)
    assert rig.needing("split") == {"twice"}
    assert max(Counter((each.name, *each.labels.items()) for each in rig.samples()).values()) == 1


def test_the_manual_lists_every_metric():
    assert metrics.markdown() in (ROOT / "docs/monitoring.md").read_text(), (
        "run python -m streamer.monitor.metrics"
    )


def test_an_undefined_figure_has_no_series_and_is_in_no_bucket():
    rig = Rig()
    rig.feed(["new"], referenced=False)
    assert not any(math.isnan(each.value) for each in rig.samples())
    assert rig.by("streamer_key_predictive_std", "key") == {}
    assert rig.by("streamer_fleet_predictive_std_bucket", "le")["+Inf"] == 0
    assert rig.by("streamer_keys", "status")["warming_up"] == 1


def test_work_shows_only_once_it_is_committed():
    rig = Rig()
    rig.feed(["a"], 40)
    before = [each for each in rig.samples() if each.name.startswith(("streamer_key", "streamer_events"))]
    rig.partitions[0].apply(rig.readings(["a", "b"], 9000))
    assert [
        each for each in rig.samples() if each.name.startswith(("streamer_key", "streamer_events"))
    ] == before
    rig.monitor.failed("the transaction timed out", aborted=True)
    counts = Counts(2, 3, Counter(bad_json=4), Counter(revised=5))
    rig.monitor.committed(Commit([Effects(0, counts=counts)], 0.015, None))
    assert rig.value("streamer_events_total") == 42
    assert rig.value("streamer_skipped_total") == 3
    assert rig.value("streamer_aborts_total") == 1
    assert rig.by("streamer_rejects_total", "reason")["bad_json"] == 4
    assert rig.by("streamer_references_total", "outcome")["revised"] == 5
    commits = rig.by("streamer_commit_seconds_bucket", "le")
    assert (commits["0.002"], commits["0.005"], commits["0.02"], commits["+Inf"]) == (0, 1, 2, 2)
    assert rig.value("streamer_latency_seconds_count") == 1


def test_distributions_count_every_key_and_add_up_across_workers():
    whole, halves = Rig(2, http={"max_key_series": 0}), [Rig(), Rig()]
    for partition, half in enumerate(halves):
        keys = names(100, f"p{partition}-") * 20
        readings = whole.readings(keys, np.arange(2000), noise=np.tile(np.geomspace(0.01, 100, 100), 20))
        whole.commit(readings, partition)
        half.commit(readings)
    for metric in metrics.DISTRIBUTIONS:
        values = [
            value for half in halves for value in half.by(metric.name.replace("fleet", "key"), "key").values()
        ]
        first, second = (half.by(f"{metric.name}_bucket", "le") for half in halves)
        assert len(values) == 200
        assert whole.value(f"{metric.name}_count") == 200
        assert whole.value(f"{metric.name}_sum") == pytest.approx(sum(values))
        for bound, count in whole.by(f"{metric.name}_bucket", "le").items():
            assert count == first[bound] + second[bound] == sum(value <= float(bound) for value in values)


@pytest.mark.parametrize("features", [1, 31])
def test_a_large_fleet_shows_its_neediest_and_pinned_keys_under_the_cap(features):
    rig = Rig(
        2,
        input={"features": [f"x[0:{features}]"]},
        model=TEXTBOOK | {"tolerance": 100.0, "noise_variance": 1.0, "prior_precision": 1e-6},
        http={"pinned_keys": ["s777", "absent"]},
    )
    rig.feed(names(5000), 3)
    rig.feed(["t0"], 200, partition=1)
    rig.feed(["t0"], 60, start=20_000, partition=1, offset=1000)
    samples = rig.samples()
    assert 2500 < sum("key" in each.labels for each in samples) <= 5000
    assert len(samples) < 6000
    assert {"s777", "t0"} <= set(rig.by("streamer_key_status", "key"))
    assert rig.needing("coverage_lost") == {"t0"}
    assert sum(rig.by("streamer_keys", "status").values()) == 5001


def test_healthy_keys_do_not_churn_through_the_cap_but_a_far_worse_one_gets_in():
    rig = Rig(model=TEXTBOOK, http={"max_key_series": 360})
    rig.feed(names(200), 100)
    shown = set(rig.by("streamer_key_status", "key"))
    rig.feed(names(200), 100, start=6000)
    assert set(rig.by("streamer_key_status", "key")) == shown
    rig.feed(["noisy"], 200, noise=5)
    assert set(rig.by("streamer_key_status", "key")) - shown == {"noisy"}


def test_every_keys_coefficients_come_up_to_date_within_a_few_counts():
    rig = Rig(2, model=TEXTBOOK)
    for offset in (0, 10):
        for partition in (0, 1):
            rig.feed(names(40, f"p{partition}-"), 20, partition=partition, offset=offset)
    rig.wait(3)
    slopes = {
        key: calibrator.posterior(key).mean[1]
        for calibrator in map(rig.calibrator, (0, 1))
        for key in calibrator.slots
    }
    assert rig.by("streamer_key_coefficient", "key") == slopes


def test_a_lost_partitions_series_vanish_at_once():
    rig = Rig(2)
    rig.feed(["kept"], 20)
    rig.feed(["lost"], 20, partition=1)
    rig.monitor.assigned({0: rig.partitions[0]}, 0)
    assert {each.labels["key"] for each in rig.samples() if "key" in each.labels} == {"kept"}
    assert sum(rig.by("streamer_keys", "status").values()) == 1
    assert rig.by("streamer_fleet_noise_std_bucket", "le")["+Inf"] == 1


def test_a_lost_partition_is_freed_without_waiting_for_the_garbage_collector():
    rig = Rig()
    rig.feed(["a"], 20)
    posteriors = weakref.ref(rig.calibrator().posteriors)
    gc.disable()
    try:
        rig.partitions = {}
        rig.monitor.assigned({}, 0)
        assert posteriors() is None
    finally:
        gc.enable()


def test_a_reset_keys_series_vanish():
    rig = Rig()
    rig.feed(["a", "b"], 20)
    rig.reset("a")
    assert set(rig.by("streamer_key_status", "key")) == {"b"}
    assert sum(rig.by("streamer_keys", "status").values()) == 1


def test_a_large_census_is_spread_over_turns_and_loses_nothing_when_interrupted():
    rig = Rig(2)
    rig.commit(rig.readings(names(60_000), 0), count=False)
    rig.now += 0.05
    rig.monitor.turn(rig.status)
    assert sum(rig.by("streamer_keys", "status").values()) == 0
    rig.monitor.assigned({0: rig.partitions[0]}, 0)
    for _ in range(300):
        rig.now += 0.2
        rig.monitor.turn(rig.status)
    assert sum(rig.by("streamer_keys", "status").values()) == 60_000


def test_the_loop_spends_no_more_than_its_share_on_a_large_fleet():
    rig = Rig()
    rig.feed(names(60_000))
    before = rig.value("streamer_monitor_seconds_total")
    for _ in range(1000):
        rig.now += 0.2
        rig.monitor.turn(rig.status)
    assert rig.value("streamer_monitor_seconds_total") - before < 0.01 * rig.now
