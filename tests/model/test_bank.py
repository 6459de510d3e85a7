"""The bank gives each key one slot, however the keys are held."""

import numpy as np
import pytest

from streamer.model.bank import UNKNOWN, Bank, CodedKeys
from streamer.model.spec import ModelSpec


@pytest.mark.parametrize("rows", [3, 200])
def test_coded_keys_get_the_slots_that_a_list_gets(rows):
    names = ["unused", "c", "a", "b", "a", "d"]
    coded = CodedKeys(names, np.random.default_rng(0).integers(1, len(names), rows, dtype=np.int32))
    one, other = Bank(ModelSpec()), Bank(ModelSpec())
    assert one.slots_of(coded).tolist() == other.slots_of(list(coded)).tolist()
    assert one.keys == other.keys == list(dict.fromkeys(coded))


def test_finding_a_key_does_not_add_it():
    bank = Bank(ModelSpec())
    bank.slots_of(["a"])
    assert bank.find(["b", "a"]).tolist() == [UNKNOWN, 0]
    assert bank.keys == ["a"]


def test_a_new_key_inherits_nothing_from_the_key_whose_slot_it_takes():
    bank = Bank(ModelSpec(adaptive=False))
    slots = bank.slots_of(["a"] * 3)
    bank.step(slots, np.zeros(3), [[0.0], [1.0], [2.0]], [1.0, 3.0, 5.1])
    assert (bank.release("a"), bank.release("a")) == (0, None)
    assert bank.slots_of(["b"]).tolist() == [0]
    assert bank.posteriors.posterior(0).n == 0
