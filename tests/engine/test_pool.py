"""The pool across partitions: what is sent, what is stored, and what a restart repeats."""

import numpy as np
import pytest

from streamer.engine.checkpoint import POOL
from streamer.engine.commands import (
    Adopt,
    Curve,
    Import,
    PoolEstimate,
    PoolSample,
    Reset,
    Tick,
    decode_command,
    encode_command,
)
from streamer.engine.partition import Partition, References
from streamer.formats.columns import TargetColumns
from streamer.model.results import BORROWED, REASONS, WARMING_UP
from tests.calibrators import HOUR, MINUTE, START, Stored, compacted, make_settings, readings, references
from tests.model.fleets import Network

PLAIN = make_settings(input={"features": ["raw", "warmth"]})
POOLED = make_settings(input={"features": ["raw", "warmth"]}, model={"pool": True})
NETWORK = Network(0, units=9, days=12)


def batch(hours, units, y=None):
    y = NETWORK.referenced(6) if y is None else y
    cells = np.ix_(hours, units)
    keys = np.broadcast_to(NETWORK.names, y.shape)[cells].ravel().tolist()
    return readings(keys, 1000 * NETWORK.time[cells].ravel(), NETWORK.x[cells], y[cells].ravel())


def target_columns(x, y):
    return TargetColumns(x, y, None, np.zeros(len(y), np.uint8))


def answer(effects):
    return effects.predicted[0].targets[""].predictions


class Workers:
    """Three live partitions, whose messages are delivered once they are committed."""

    def __init__(self, settings=POOLED, forgetful=False, stores=None):
        self.settings, self.forgetful, self.now = settings, forgetful, 0.0
        self.stores, self.inboxes, self.sent = stores or [{}, {}, {}], [[], [], []], []
        self.partitions = [self.restored(number) for number in range(3)]

    def restored(self, number):
        partition = Partition(self.settings, number, 3, live=True)
        partition.restore(self.stores[number].items())
        partition.finish_restore()
        return partition

    def commit(self, number, *batches):
        partition, inbox = self.partitions[number], self.inboxes[number]
        self.inboxes[number] = []
        for each in [*inbox, *batches]:
            partition.apply(each, arrival_ms=self.now)
        effects = partition.flush()
        self.stores[number] = compacted([*self.stores[number].items(), *effects.state])
        for receiver, command in effects.messages:
            self.inboxes[receiver].append(command)
            self.sent.append(decode_command(command))
        if self.forgetful:
            self.partitions[number] = self.restored(number)
        return effects

    def feed(self, days, y=None):
        for hours in np.array_split(np.arange(24 * days), 4):
            for number in range(3):
                self.commit(number, batch(hours, np.arange(number, 9, 3), y))
        self.wait()

    def wait(self, seconds=5):
        for _ in range(seconds):
            self.now += 1000
            for number in [1, 2, 0, 0, 1, 2]:
                if self.partitions[number].due(self.now) or self.inboxes[number]:
                    self.commit(number, Tick())

    def borrowed(self, number):
        return answer(self.commit(number, readings("new", [1000 * NETWORK.time[-1, 0]], [[50, 8]])))

    @property
    def sample(self):
        return self.partitions[0].calibrators[""].bank.pool.sample


def test_every_partition_has_the_same_estimate_seconds_after_input_stops_and_then_all_is_quiet():
    workers = Workers()
    workers.feed(10)
    answers = [workers.borrowed(number) for number in range(3)]
    assert {(each.status[0], each.mean[0], each.upper[0]) for each in answers} == {
        (BORROWED, answers[0].mean[0], answers[0].upper[0])
    }
    assert answers[0].mean[0] == pytest.approx(NETWORK.weights[:6].mean(axis=0) @ [1, 50, 8], abs=0.3)
    sent = len(workers.sent)
    workers.wait(30)
    assert len(workers.sent) == sent
    assert not [name for store in workers.stores for name in store if b"unsent" in name]


def test_a_restart_after_every_commit_neither_loses_nor_repeats_a_reference():
    steady, restarted = Workers(), Workers(forgetful=True)
    for workers in steady, restarted:
        workers.feed(10)
    assert len(steady.sample) > 0.99 * 6 * 240
    assert restarted.sample.tobytes() == steady.sample.tobytes()
    assert restarted.borrowed(1).upper == steady.borrowed(1).upper


def test_a_restored_partition_predicts_with_the_estimate_that_it_had_taken():
    workers = Workers()
    workers.feed(3)
    before = workers.borrowed(2)
    workers.commit(0, batch(np.arange(72, 288), [0, 3]))
    assert workers.inboxes[2], "a newer estimate is on its way"
    workers.inboxes[2], workers.partitions[2] = [], workers.restored(2)
    assert workers.borrowed(2).upper == before.upper


def test_a_reset_takes_back_what_the_key_taught_the_fleet():
    workers = Workers()
    workers.feed(3)
    workers.commit(1, Reset("unit-1"))
    workers.wait(1)
    assert [each.calibrators[""].bank.fleet_curve().anchors for each in workers.partitions] == [5, 5, 5]
    for unit in range(6):
        workers.commit(unit % 3, Reset(f"unit-{unit}"))
    workers.wait(1)
    assert workers.borrowed(2).status == WARMING_UP


def test_the_pool_can_be_switched_on_and_off_over_stored_state():
    plain = Workers(PLAIN)
    plain.feed(10)
    pooled = Workers(stores=[dict(store) for store in plain.stores])
    pooled.wait()
    assert pooled.borrowed(1).mean == pytest.approx(NETWORK.weights[:6].mean(axis=0) @ [1, 50, 8], abs=1)
    rest = batch(np.arange(240, 264), [0, 3, 6])
    pooled.commit(0, rest)
    plain.commit(0, rest)
    off_again, probe = Workers(PLAIN, stores=pooled.stores), batch([270], [0, 3, 6])
    off_again.inboxes = pooled.inboxes
    made, expected = (answer(workers.commit(0, probe)) for workers in (off_again, plain))
    np.testing.assert_array_equal(made.columns[:-1], expected.columns[:-1])  # but for the count of records


def test_a_replay_gives_the_same_bits_whatever_its_batches_and_restarts():
    y, units = NETWORK.referenced(5, days_of_others=2), np.arange(9)
    whole, stored = Stored(POOLED).predict(batch(np.arange(288), units, y)), Stored(POOLED)
    parts = []
    for hours in np.split(np.arange(288), [1, 2, 7, 24, 25, 100, 191]):
        parts.append(stored.predict(batch(hours, units, y)).columns)
        stored.restart()
    np.testing.assert_array_equal(np.hstack(parts), whole.columns)


def test_the_summary_of_a_key_is_its_last_prediction_whether_it_borrows_or_is_helped():
    y, stored = NETWORK.referenced(5, days_of_others=1), Stored(POOLED)
    y[:, 8] = np.nan
    last = stored.predict(batch(np.arange(288), np.arange(9), y)).take(slice(-2, None))
    summary = stored.calibrator.summary(np.array([7, 8]))
    assert (summary.status.tolist(), summary.status[1]) == (last.status.tolist(), BORROWED)
    assert summary.mean == pytest.approx(last.mean, abs=0.05)
    assert summary.half_width == pytest.approx(last.upper - last.mean, rel=0.1)


def test_each_target_has_a_pool_of_its_own_that_learns_from_joined_references():
    settings = make_settings(
        reference={"period": "1h", "site": "site"},
        model={"pool": True},
        targets={name: {"features": ["raw"], "target": name} for name in ("up", "down")},
    )
    stored, random = Stored(settings), np.random.default_rng(0)
    for hour in range(40):
        level, start = random.uniform(10, 90), START + hour * HOUR
        keys, minutes = ["a", "b", "c", "far"] * 12, np.arange(48) // 4 * 5
        raw = level + 10 * np.sin(minutes / 60 * 2 * np.pi)
        sites = ["nowhere" if key == "far" else "station" for key in keys]
        sensors, values = (
            readings(keys, start + minutes * MINUTE, raw, sites=sites),
            references("station", [start], [0]),
        )
        sensors.targets = {name: target_columns(sensors.x, sensors.y) for name in ("up", "down")}
        values.targets = {
            name: target_columns(values.x, random.normal([value], 0.1))
            for name, value in (("up", 5 + 2 * level), ("down", 100 - level))
        }
        [last] = stored.commit(sensors).predicted
        stored.commit(References(values, start + HOUR))
    for name, truth in ("up", 5 + 2 * raw[-1]), ("down", 100 - raw[-1]):
        made = last.targets[name].predictions
        assert (made.status[-1], made.mean[-1]) == (BORROWED, pytest.approx(truth, abs=0.2))


def test_a_key_gets_one_record_for_borrowing_and_its_own_records_follow_on():
    y, stored = NETWORK.referenced(6), Stored(POOLED)
    y[50:, 8] = NETWORK.y[50:, 8]
    effects = stored.commit(batch(np.arange(60), np.arange(9), y))
    [(_, keys, _, records)] = effects.calibrations
    borrower, late = (records.take(np.array(keys) == key) for key in ("unit-7", "unit-8"))
    assert (borrower.id.tolist(), REASONS[borrower.reason[0]], borrower.n[0]) == ([1], "copy", 0)
    assert late.id.tolist() == list(range(1, len(late) + 1))
    assert [REASONS[reason] for reason in late.reason[:2]] == ["copy", "first"]
    made = answer(effects).take(slice(7, None, 9))
    assert made.calibration.tolist() == (made.status == BORROWED).tolist()
    stored.restart()
    assert stored.predict(batch([60], [7, 8])).calibration.tolist() == [1, len(late)]


def test_a_copy_of_a_siblings_curve_is_as_uncertain_as_the_units_differ():
    stored = Stored(POOLED)
    stored.commit(batch(np.arange(200), np.arange(9)))
    donor = stored.calibrator.posterior("unit-0").as_dict()
    stored.commit(Adopt([Curve("copy", donor["mean"], donor["covariance"], donor["noise_std"])], "copy"))
    made = stored.predict(readings(["copy", "new"], [1000 * NETWORK.time[200, 0]] * 2, [[50, 8]] * 2))
    assert made.status.tolist() == [BORROWED] * 2
    assert 0.8 < (made.upper - made.mean)[0] / (made.upper - made.mean)[1] < 1.6


def test_a_backup_of_a_replay_gives_workers_their_first_estimate():
    stored, workers = Stored(POOLED), Workers()
    stored.commit(batch(np.arange(100), np.arange(9)), checkpoint="whole")
    keyless = {name.decode(): value for name, value in stored.state.items() if b"unit" not in name}
    workers.commit(2, Import(keyless))
    expected = stored.predict(readings("new", [1000 * NETWORK.time[-1, 0]], [[50, 8]]))
    assert workers.borrowed(2).upper == expected.upper
    workers.commit(0, Import(keyless))
    assert len(workers.sample) > 0.99 * 6 * 100


def test_messages_and_state_do_not_grow_with_events_or_keys():
    workers, random = Workers(), np.random.default_rng(0)
    keys = [f"key-{number}" for number in range(60)] * 200
    sizes = []
    for round_ in range(4):
        x = random.normal(size=(len(keys), 2))
        time = 60_000.0 * (200 * round_ + np.arange(len(keys)) // 60)
        workers.commit(1, readings(keys, time, x, x.sum(axis=1) + random.normal(size=len(keys))))
        workers.wait()
        sizes.append(sum(len(value) for name, value in workers.stores[0].items() if name.startswith(POOL)))
    assert sizes[0] == sizes[-1] < 200_000
    assert max(len(encode_command(each)) for each in workers.sent) < 250_000


@pytest.mark.parametrize(
    "command",
    [PoolEstimate({"number": bytes(8)}), PoolSample(b"short"), PoolSample(np.full(6, np.inf).tobytes())],
)
def test_a_message_that_does_not_fit_the_model_is_passed_over(command, caplog):
    workers = Workers()
    workers.feed(2)
    before = workers.borrowed(0)
    workers.commit(0, encode_command(command))
    workers.wait(12)
    assert workers.borrowed(0).upper == before.upper
    assert "ignoring a command" in caplog.text
