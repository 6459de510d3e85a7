"""Commands, targets and the limit on keys, as one partition carries them out."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from streamer.engine.commands import Adopt, Curve, Expire, Freeze, Import, Reset, Thaw, encode_command
from streamer.formats.columns import Readings
from streamer.formats.decoding import decoder_for
from streamer.model.results import REASONS, STATUSES
from streamer.settings import load_settings
from tests.calibrators import HOUR, START, Stored, make_settings, readings
from tests.support import ROOT


def line(key, first, count, slope=2.0):
    steps = np.arange(first, first + count)
    x = 50 + 30 * np.sin(steps)
    return readings(key, START + HOUR * steps, x, slope * x + 0.1 * np.cos(7 * steps))


def reading(key, step, x=50.0):
    return readings(key, [START + HOUR * step], [x])


def records(effects):
    return [
        (key, number, REASONS[reason])
        for each in effects.calibrations
        for key, number, reason in zip(each.keys, each.records.id, each.records.reason, strict=True)
    ]


@pytest.fixture
def stored():
    stored = Stored(make_settings())
    stored.commit(line("a", 0, 20), line("b", 0, 20))
    return stored


def test_a_reset_key_starts_afresh_and_its_records_go_on_from_the_same_number(stored):
    [(_, last, reason)] = records(stored.commit(b'{"command": "reset", "key": "a"}'))
    stored.restart()
    assert (reason, list(stored.calibrator.slots)) == ("reset", ["b"])
    effects = stored.commit(line("a", 20, 20))
    assert effects.predicted[0].targets[""].predictions.n[0] == 0
    assert records(effects)[0] == ("a", last + 1, "first")


def test_each_command_is_dated_after_the_record_before_it_so_that_a_rollback_can_tell_them_apart(stored):
    wrong = Adopt([Curve("a", [0.0, 5.0])], "set")
    times = []
    for command in wrong, wrong, Reset("a"), wrong:
        times += [time for each in stored.commit(command).calibrations for time in each.records.time]
        stored.restart()
    assert times == [START + 19 * HOUR + later for later in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    "change", [Reset("a"), Freeze(["a"]), reading("a", 0)], ids=lambda each: type(each).__name__
)
def test_a_curve_of_format_1_is_recorded_before_it_first_changes(change):
    fixtures = ROOT / "tests/fixtures/format-1"
    with closing(sqlite3.connect(f"file:{fixtures}/textbook.sqlite?immutable=1", uri=True)) as database:
        state = database.execute("SELECT name, value FROM records").fetchall()
    stored = Stored(load_settings(fixtures / "textbook.toml").with_lists({}), state)
    curve = stored.calibrator.posterior("a").mean
    if isinstance(change, Readings):
        change.x = np.ones((1, len(stored.settings.spec.features)))
    first = stored.commit(change).calibrations[0].records
    assert (first.id[0], REASONS[first.reason[0]]) == (1, "import")
    np.testing.assert_array_equal(first.mean[0], curve)
    stored.restart()
    assert "import" not in [reason for *_, reason in records(stored.commit(change))]


def test_a_frozen_key_learns_nothing_until_it_is_thawed_even_across_a_restart(stored):
    assert [(key, reason) for key, _, reason in records(stored.commit(Freeze(["a", "x"])))] == [
        ("a", "freeze")
    ]
    stored.restart()
    before = stored.calibrator.posterior("a").mean
    stored.commit(line("a", 20, 50, slope=2.01))
    np.testing.assert_array_equal(stored.calibrator.posterior("a").mean, before)
    stored.commit(Thaw(["a"]), line("a", 70, 200, slope=2.01))
    assert stored.calibrator.posterior("a").mean[1] == pytest.approx(2.01, abs=0.003)


def test_a_curve_on_standby_is_no_key_until_its_first_reading(stored):
    effects = stored.commit(Adopt([Curve("new", [1.0, 3.0]), Curve("a", [0.0, 5.0])], "set", standby=True))
    stored.restart()
    assert ([key for key, *_ in records(effects)], sorted(stored.calibrator.slots)) == (["a"], ["a", "b"])
    for key, mean in ("new", 151), ("a", 250):
        predictions = stored.predict(reading(key, 21))
        assert (predictions.mean[0], STATUSES[predictions.status[0]]) == (pytest.approx(mean), "borrowed")
    assert not [name for name in stored.state if name.startswith(b"dormant/")]


def test_a_curve_on_standby_can_be_frozen(stored):
    stored.commit(Adopt([Curve("new", [1.0, 3.0])], "set", standby=True), Freeze(["new"]))
    stored.restart()
    assert [reason for *_, reason in records(stored.commit(line("new", 0, 30)))] == ["set", "freeze"]
    assert stored.calibrator.posterior("new").mean.tolist() == pytest.approx([1, 3])


def test_a_reset_cancels_a_curve_on_standby(stored):
    stored.commit(Adopt([Curve("new", [1.0, 3.0])], "set", standby=True), Reset("new"))
    assert np.isnan(stored.predict(reading("new", 21)).mean[0])


@pytest.mark.parametrize(
    "command",
    [
        b"\xff",
        b'{"command": "explode"}',
        encode_command(Adopt([Curve("a", [1.0, 2.0]), Curve("c", [1.0])], "set")),
        encode_command(Freeze(["a"], target="no2")),
        encode_command(Import({"model": b"junk", "posterior/a": b"junk"})),
    ],
)
def test_a_queued_command_that_cannot_be_carried_out_changes_nothing(stored, command, caplog):
    assert stored.commit(command).state == []
    assert "ignoring a command" in caplog.text


def test_a_live_sensor_with_a_wrong_clock_does_not_expire_and_a_dead_one_does():
    stored, now = Stored(make_settings()), START
    stored.commit(readings("dead, dated 2099", [4e12], [1]), arrival_ms=now - 100 * HOUR)
    stored.commit(readings("live, dated 1970", [0], [1]), arrival_ms=now - 100 * HOUR)
    stored.commit(readings("live, dated 1970", [1000], [1]), arrival_ms=now)
    stored.restart()
    stored.commit(Expire(now - 50 * HOUR))
    assert list(stored.calibrator.slots) == ["live, dated 1970"]


def test_an_imported_key_carries_on_as_its_source_does_and_its_neighbours_are_untouched(stored):
    source = Stored(make_settings())
    source.commit(line("a", 0, 30, slope=3), checkpoint="whole")
    stored.commit(line("a", 20, 1), line("b", 20, 1))
    stored.commit(encode_command(Import({name.decode(): value for name, value in source.state.items()})))
    stored.restart()
    np.testing.assert_array_equal(
        stored.predict(line("a", 30, 5)).upper, source.predict(line("a", 30, 5)).upper
    )
    assert stored.calibrator.posterior("b").n == 21


@pytest.mark.parametrize("size", [1, 4, 12])
def test_new_keys_beyond_the_limit_are_rejected_however_the_batches_fall(size):
    stored, keys = Stored(make_settings(input={"max_keys": 3})), list("abacdbecadff")
    batch = readings(keys, START + np.arange(12), np.arange(12))
    effects = stored.commit(*(batch.take(np.arange(at, at + size)) for at in range(0, 12, size)))
    assert "".join(key for each in effects.predicted for key in each.readings.keys) == "abacbca"
    assert effects.counts.rejects == {"too_many_keys": 5}
    assert "'d' is new" in effects.rejects[0].rejects[0].detail


def test_a_target_can_be_added_without_touching_the_others():
    def messages(settings, first):
        values = [
            b'{"time": %d, "a": %d, "b": %d, "ya": %d, "yb": %d}'
            % (1.7e9 + n, n % 7, n % 5, 2 * (n % 7) + n % 2, n % 5)
            for n in range(first, first + 30)
        ]
        return decoder_for(settings).decode(values, [b"s"] * 30, list)

    first = {"one": {"features": ["a"], "target": "ya"}}
    alone = Stored(make_settings(targets=first))
    alone.commit(messages(alone.settings, 0))
    both = Stored(make_settings(targets={"two": {"features": ["b"], "target": "yb"}} | first), alone.state)
    [predicted] = both.commit(messages(both.settings, 30)).predicted
    expected = alone.predict(messages(alone.settings, 30), "one")
    np.testing.assert_array_equal(predicted.targets["one"].predictions.upper, expected.upper)
    both.restart()
    assert [each.posterior("s").n for each in both.partition.calibrators.values()] == [30, 60]
