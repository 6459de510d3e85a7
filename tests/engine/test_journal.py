"""Rows and journal together always give back the state in memory, and cost little to write."""

import numpy as np
import pytest

from streamer.engine.checkpoint import seal, unseal
from streamer.engine.commands import Adopt, Curve, Expire, Freeze, Reset, Thaw
from streamer.engine.partition import References
from streamer.engine.rows import layout_id, layout_record
from streamer.formats.output import encoder_for
from tests.calibrators import MINUTE, START, Stored, make_settings, readings, references, restored

FEATURES = {"features": ["raw", "temp", "rh"]}


def traffic(random, keys, first, count, referenced):
    """Keys take turns, and each reads once a minute."""
    turn, key = np.divmod(np.arange(first, first + count), keys)
    x = random.normal([400, 20, 55], [80, 6, 15], (count, 3)).round(2)
    y = (x @ [0.1, -0.4, 0.05] + random.normal(size=count)).round(2)
    y[random.random(count) >= referenced] = np.nan
    return readings([f"sensor-{each}" for each in key], START + MINUTE * turn, x, y)


def some_history(seed, joined):
    """Batches of any size, with commands and references among them."""
    random, first, keys = np.random.default_rng(seed), 0, 12
    for _ in range(120):
        key, choice = f"sensor-{random.integers(keys + 1)}", random.random()
        if choice < 0.1:
            curve = Curve(key, [0.0, 0.1, -0.4, 0.05], noise_std=1.0)
            commands = [Reset(key), Freeze([key]), Thaw([key]), Adopt([curve], "set", standby=choice < 0.05)]
            yield commands[random.integers(len(commands))]
        elif choice < 0.3 and joined:
            period = max(first // keys // 5 - random.integers(-1, 3), 0)
            yield References(references("roof", [START + 5 * MINUTE * period], [random.normal(35)]), 0)
        else:
            count = int(random.choice([1, 3, 10, 60]))
            yield traffic(random, keys, first, count, 0 if joined else random.choice([0, 0, 0.1, 1]))
            first += count


def published(effects):
    predictions = [each.targets[""].predictions for each in effects.predicted]
    records = [
        (each.keys, each.records.id.tolist(), each.records.mean.tobytes()) for each in effects.calibrations
    ]
    return [[column.tobytes() for column in each.columns] for each in predictions], records


@pytest.mark.parametrize("joined", [False, True], ids=["plain", "joined"])
@pytest.mark.parametrize("seed", range(5))
def test_restarts_change_no_bit_of_what_is_published(seed, joined):
    join = {"reference": {"period": "5m", "site_name": "roof"}} if joined else {}
    settings, random = make_settings(input=FEATURES, **join), np.random.default_rng(seed)
    calm, restarted, history = Stored(settings), Stored(settings), list(some_history(seed, joined))
    while history:
        count = random.integers(1, 4)
        batches, history = history[:count], history[count:]
        checkpoint = random.choice(["journal", "whole"], p=[0.95, 0.05])
        assert published(restarted.commit(*batches, checkpoint=checkpoint)) == published(
            calm.commit(*batches)
        )
        if random.random() < 0.4:
            # A store may give its records back in any order.
            names = list(restarted.state)
            restarted.state = {names[at]: restarted.state[names[at]] for at in random.permutation(len(names))}
            restarted.restart()
    assert max(calm.calibrator.posterior(key).n for key in calm.calibrator.slots) > 5


def test_state_that_was_put_off_is_all_written_by_the_next_checkpoint():
    stored, random = Stored(make_settings(input=FEATURES)), np.random.default_rng(0)
    assert stored.commit(traffic(random, 5, 0, 100, 1), checkpoint="later").state == []
    stored.commit(traffic(random, 5, 100, 2, 1))
    stored.restart()
    assert [stored.calibrator.posterior(f"sensor-{key}").n for key in range(5)] == [21, 21, 20, 20, 20]


def test_a_whole_checkpoint_leaves_no_journal_and_then_has_nothing_to_write():
    stored, random = Stored(make_settings(input=FEATURES)), np.random.default_rng(0)
    for first in range(0, 50, 5):
        stored.commit(traffic(random, 5, first, 5, 1))
    stored.commit(checkpoint="whole")
    assert {name.split(b"/")[0] for name in stored.state} == {b"model", b"layout", b"posterior"}
    assert stored.commit(checkpoint="whole").state == []


@pytest.mark.parametrize("keys", [1, 30, 1000])
@pytest.mark.parametrize(("referenced", "most"), [(0, 0.25), (1, 0.5)])
def test_a_caught_up_worker_writes_little_state_and_keeps_its_journal_short(keys, referenced, most):
    settings, random = make_settings(input=FEATURES), np.random.default_rng(0)
    stored, encoder = Stored(settings), encoder_for(settings)
    stored.commit(traffic(random, keys, 0, first := 30 * keys, 1), checkpoint="whole")
    rows = sum(map(len, stored.state.values()))
    state_bytes = prediction_bytes = 0
    for start in range(first, first + 40_000, 100 if keys > 100 else 40)[:500]:
        effects = stored.commit(traffic(random, keys, start, 100 if keys > 100 else 40, referenced))
        [(batch, answers, _)] = effects.predicted
        prediction_bytes += sum(
            map(len, encoder.messages(batch, {"": (None, answers[""].predictions)}).values)
        )
        state_bytes += sum(len(name) + len(value or b"") for name, value in effects.state)
    assert state_bytes / prediction_bytes <= most
    assert sum(map(len, stored.state.values())) < 2.2 * rows + 10_000


def test_a_long_transaction_fits_records_that_any_broker_takes():
    stored, random = Stored(make_settings(input=FEATURES)), np.random.default_rng(0)
    stored.commit(traffic(random, 5000, 0, 5000, 1))
    stored.commit(traffic(random, 5000, 5000, 50_000, 1))
    assert b"journal/2/1" in stored.state and max(map(len, stored.state.values())) < 1_000_000
    stored.restart()
    assert set(stored.calibrator.summary(np.arange(5000)).n) == {11}
    stored.commit(checkpoint="whole")
    assert not [name for name in stored.state if name.startswith(b"journal/")]


def test_restarts_in_quick_succession_do_not_let_the_journal_grow():
    stored, random = Stored(make_settings(input=FEATURES)), np.random.default_rng(0)
    stored.commit(traffic(random, 100, 0, 100, 1))
    rows = sum(map(len, stored.state.values()))
    for first in range(100, 12_000, 100):
        stored.commit(traffic(random, 100, first, 100, 1))
        stored.restart()
    assert sum(map(len, stored.state.values())) < 2.2 * rows


def test_an_expired_key_does_not_come_back_from_the_journal():
    stored, random = Stored(make_settings(input=FEATURES)), np.random.default_rng(0)
    for first in range(0, 20, 2):
        stored.commit(traffic(random, 2, first, 2, 1), arrival_ms=1000)
    stored.commit(traffic(random, 2, 20, 1, 1), arrival_ms=3000)
    stored.commit(Expire(2000))
    stored.restart()
    assert list(stored.calibrator.slots) == ["sensor-0"]
    assert stored.predict(traffic(random, 2, 22, 2, 1)).n.tolist() == [11, 0]


def test_rows_open_under_a_layout_whose_fields_have_moved():
    stored, random = Stored(settings := make_settings(input=FEATURES)), np.random.default_rng(0)
    stored.commit(traffic(random, 1, 0, 40, 1))
    layout = stored.calibrator.bank.layout
    other = [each | {"part": "whole"} for each in layout[::-1]]

    def dtype(fields):
        return np.dtype([(each["name"], each["dtype"], tuple(each["shape"])) for each in fields])

    payload = unseal(name := b"posterior/sensor-0", stored.state[name])
    old, moved = np.frombuffer(payload[24:], dtype(layout)), np.zeros(1, dtype(other))
    for field in layout:
        moved[field["name"]] = old[field["name"]]
    row = seal(name, layout_id(other).to_bytes(4, "little") + payload[4:24] + moved.tobytes())
    opened = restored(settings, [(b"model", stored.state[b"model"]), row, layout_record(other)])
    assert (
        opened.calibrators[""].posterior("sensor-0").as_dict()
        == stored.calibrator.posterior("sensor-0").as_dict()
    )
