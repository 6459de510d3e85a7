"""Stored state that is damaged, too new or made for something else is refused, and can be mended."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.engine.checkpoint import FORMAT, MODEL, key_of, renamed, seal, unseal
from streamer.engine.commands import Import, Reset
from streamer.engine.partition import References
from streamer.errors import StateError
from tests.calibrators import MINUTE, START, Stored, compacted, make_settings, readings, references, restored

SETTINGS = make_settings(reference={"period": "10m"})


def some_readings(first, count, keys=("a", "b/c")):
    steps = np.arange(first, first + count)
    return readings(
        [keys[step % len(keys)] for step in steps], START + MINUTE * steps, np.sin(steps), np.cos(steps)
    )


def some_state():
    """With rows, a journal and a join."""
    stored = Stored(SETTINGS)
    stored.commit(References(references("a", [START], [1]), 0), some_readings(0, 36))
    stored.commit(some_readings(36, 4))
    assert any(name.startswith(b"journal/") for name in stored.state)
    return stored


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"input": {"features": ["z"]}}, r'features was \["x"\] and is now \["z"\]'),
        ({"model": {"degree": 2}}, "degree was 1 and is now 2"),
        ({"model": {"adaptive": False}}, "adaptive was true and is now false"),
        ({"targets": {"a": {"features": ["x"], "target": "y"}}}, r"made without \[targets\]"),
    ],
)
def test_state_from_another_model_is_refused_naming_the_difference(change, cause):
    with pytest.raises(StateError, match=cause):
        restored(make_settings(**change), some_state().state.items())


def test_the_interval_and_tolerance_may_change_under_a_fleet():
    settings = make_settings(model={"level": 0.8, "tolerance": 2})
    assert restored(settings, some_state().state.items()).key_count == 2


def test_a_newer_format_is_refused():
    state = some_state().state
    state[b"posterior/a"] = (FORMAT + 1).to_bytes(2, "little") + state[b"posterior/a"][2:]
    with pytest.raises(StateError, match="upgrade"):
        restored(SETTINGS, state.items())


def test_posteriors_without_their_model_are_refused():
    state = some_state().state
    del state[MODEL]
    with pytest.raises(StateError, match="missing"):
        restored(SETTINGS, state.items())


def test_a_damaged_record_that_was_later_replaced_is_harmless():
    stored = some_state()
    partition = type(stored.partition)(SETTINGS)
    partition.restore([(b"posterior/a", b"junk"), (b"journal/2", b"junk")])
    partition.restore(stored.state.items())
    partition.finish_restore()
    assert partition.calibrators[""].posterior("a").n == 21


def test_a_value_does_not_open_under_another_name():
    with pytest.raises(StateError, match="corrupt"):
        unseal(b"posterior/b", seal(b"posterior/a", b"payload")[1])


def test_a_record_can_be_given_to_another_key_of_the_same_target():
    name, value = seal(b"waiting/3/a/b", b"payload")
    name, value = renamed((b"target/no2/" + name, value), "c")
    assert (name, key_of(name), unseal(name, value)) == (b"target/no2/waiting/3/c", "c", b"payload")


@given(st.data())
def test_any_damage_to_any_record_is_refused(data):
    state = some_state().state
    name = data.draw(st.sampled_from(sorted(state)))
    start = data.draw(st.integers(0, len(state[name]) - 1))
    stop = data.draw(st.integers(start + 1, len(state[name])))
    patch = data.draw(st.binary(max_size=20).filter(lambda patch: patch != state[name][start:stop]))
    state[name] = state[name][:start] + patch + state[name][stop:]
    with pytest.raises(StateError):
        restored(SETTINGS, state.items())


@given(
    st.sampled_from(
        b"model posterior/ latest/ journal/ layout/ dormant/ sensor/ waiting/1/ reference/".split()
    ),
    st.binary(max_size=4) | st.just(b"7"),
    st.binary(max_size=40) | st.sampled_from([b"[]", b"{}", b"1", b"\x90", b"\x91\xa1a"]),
)
def test_well_sealed_nonsense_is_refused_or_leaves_the_posteriors_alone(kind, suffix, payload):
    stored = some_state()
    with suppress(StateError):
        other = restored(SETTINGS, [*stored.state.items(), seal(kind + suffix, payload)])
        assert other.calibrators[""].posterior("a").as_dict() == stored.calibrator.posterior("a").as_dict()


def test_a_reset_mends_a_damaged_key_and_leaves_the_others_as_they_were():
    stored = some_state()
    state = stored.state | {b"posterior/b/c": b"junk"}
    partition = restored(SETTINGS, state.items(), mending=True)
    partition.apply(Reset("b/c"))
    mended = restored(SETTINGS, compacted([*state.items(), *partition.flush().state]).items()).calibrators[""]
    assert list(mended.slots) == ["a"]
    assert mended.posterior("a").as_dict() == stored.calibrator.posterior("a").as_dict()


@pytest.mark.parametrize("name", [b"model", b"journal/2", b"posterior/a"])
def test_an_import_mends_any_damage(name):
    backup, state = some_state(), some_state().state | {name: b"junk"}
    backup.commit(checkpoint="whole")
    partition = restored(SETTINGS, state.items(), mending=True)
    partition.apply(Import({name.decode(): value for name, value in backup.state.items()}))
    mended = restored(SETTINGS, compacted([*state.items(), *partition.flush().state]).items()).calibrators[""]
    assert mended.posterior("a").as_dict() == backup.calibrator.posterior("a").as_dict()
