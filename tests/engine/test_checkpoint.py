import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.engine.calibrator import Calibrator
from streamer.engine.checkpoint import FORMAT, MODEL, seal, unseal
from streamer.errors import StateError
from tests.calibrators import MINUTE, START, compacted, make_settings, readings, references, restored

SETTINGS = make_settings(reference={"period": "10m"})


def some_readings(first, count, keys=("a", "b/c")):
    steps = np.arange(first, first + count)
    return readings(
        [keys[step % len(keys)] for step in steps], START + MINUTE * steps, np.sin(steps), np.cos(steps)
    )


def some_state():
    calibrator = Calibrator(SETTINGS)
    calibrator.accept_references(references("a", [START], [1]), 0)
    calibrator.process(some_readings(0, 40))
    return calibrator, compacted(calibrator.checkpoint())


def test_a_restored_calibrator_carries_on_bit_for_bit():
    calibrator, state = some_state()
    expected = calibrator.process(some_readings(40, 40))
    got = restored(SETTINGS, state.items()).process(some_readings(40, 40))
    np.testing.assert_array_equal([got.mean, got.lower], [expected.mean, expected.lower])


def test_a_checkpoint_holds_only_the_keys_that_changed():
    calibrator = Calibrator(make_settings())
    calibrator.process(some_readings(0, 10))
    calibrator.checkpoint()
    calibrator.process(some_readings(10, 1))
    assert [name for name, _ in calibrator.checkpoint()] == [b"posterior/a"]
    assert calibrator.checkpoint() == []


def test_a_reset_key_leaves_nothing_behind_and_starts_afresh():
    calibrator, state = some_state()
    calibrator.obey(json.dumps({"command": "reset", "key": "b/c"}).encode())
    assert not [
        name for name in compacted([*state.items(), *calibrator.checkpoint()]) if name.endswith(b"b/c")
    ]
    assert calibrator.process(some_readings(40, 3, keys=("new", "a", "b/c"))).n.tolist() == [21, 0, 0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"input": {"features": ["z"]}}, r'features was \["x"\] and is now \["z"\]'),
        ({"model": {"degree": 2}}, "degree was 1 and is now 2"),
        ({"model": {"adaptive": False}}, "adaptive was true and is now false"),
    ],
)
def test_state_from_another_model_is_refused_naming_the_difference(change, cause):
    with pytest.raises(StateError, match=cause):
        restored(make_settings(**change), some_state()[1].items())


def test_the_interval_and_tolerance_may_change_under_a_fleet():
    assert restored(make_settings(model={"level": 0.8, "tolerance": 2}), some_state()[1].items()).slots


def test_a_newer_format_is_refused():
    state = some_state()[1]
    state[b"posterior/a"] = (FORMAT + 1).to_bytes(2, "little") + state[b"posterior/a"][2:]
    with pytest.raises(StateError, match="upgrade"):
        restored(SETTINGS, state.items())


def test_posteriors_without_their_model_are_refused():
    state = some_state()[1]
    del state[MODEL]
    with pytest.raises(StateError, match="missing"):
        restored(SETTINGS, state.items())


def test_a_damaged_record_that_was_later_replaced_is_harmless():
    calibrator = Calibrator(SETTINGS)
    calibrator.restore([(b"posterior/a", b"junk")])
    calibrator.restore(some_state()[1].items())
    calibrator.finish_restore()
    assert calibrator.posterior("a").n == 21


def test_a_value_does_not_open_under_another_name():
    with pytest.raises(StateError, match="corrupt"):
        unseal(b"posterior/b", seal(b"posterior/a", b"payload")[1])


@given(st.data())
def test_any_damage_to_any_record_is_refused(data):
    state = some_state()[1]
    name = data.draw(st.sampled_from(sorted(state)))
    start = data.draw(st.integers(0, len(state[name]) - 1))
    stop = data.draw(st.integers(start + 1, len(state[name])))
    patch = data.draw(st.binary(max_size=20).filter(lambda patch: patch != state[name][start:stop]))
    state[name] = state[name][:start] + patch + state[name][stop:]
    with pytest.raises(StateError):
        restored(SETTINGS, state.items())


@given(
    st.sampled_from([b"model", b"posterior/", b"sensor/", b"waiting/", b"waiting/1/", b"reference/", b""]),
    st.binary(max_size=4),
    st.binary(max_size=40) | st.sampled_from([b"[]", b"{}", b"1", b"\x90", b"\x91\xa1a"]),
)
def test_well_sealed_nonsense_is_refused_or_leaves_the_posteriors_alone(kind, suffix, payload):
    calibrator, state = some_state()
    with suppress(StateError):
        other = restored(SETTINGS, [*state.items(), seal(kind + suffix, payload)])
        assert other.posterior("a").as_dict() == calibrator.posterior("a").as_dict()
