"""The join's state through snapshots and the journal, and from format 1."""

import base64
import json
from collections import Counter

import numpy as np
import pytest

from streamer.engine.join import Join
from streamer.errors import StateError
from tests.join.rig import HOUR, MINUTE, START, Rig, each_observation, readings, references, settings_of
from tests.support import ROOT

KEYS = ["a", "b", "c"]


def restored(settings, records):
    join = Join(settings)
    for name, value in dict(records).items():
        join.restore(name, value)
    join.finish_restore()
    return join


def bits(observations, keys=KEYS):
    observed = zip(each_observation(observations), observations.mean_time, strict=True)
    return [
        (*each[:3], time, each.x.tobytes(), each.weights.tobytes())
        for each, time in observed
        if each.key in keys
    ]


def unruly_stream(seed):
    """Batches of fast readings that jump about in time and site, and values that come early and late."""
    random, now = np.random.default_rng(seed), START
    for _ in range(60):
        count = random.integers(1, 400)
        time = (
            now + np.sort(random.uniform(0, count * 400, count)) - random.choice([0] * 6 + [4, 40]) * MINUTE
        )
        time[random.random(count) < 0.005] += 500 * MINUTE
        now += count * 400
        sites = [str(random.choice(["roof"] * 8 + ["yard", ""]))] * count
        yield readings(random.choice(KEYS, count).tolist(), time, random.normal(size=count), sites), None
        starts = (now // (5 * MINUTE) + random.integers(-8, 3, 2)) * 5 * MINUTE + random.choice([0, 0, 1234])
        yield references(str(random.choice(["roof", "roof", "yard"])), starts, random.normal(size=2)), now


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("seed", range(4))
def test_snapshots_of_any_age_with_the_journal_give_the_same_bits(seed, degree):
    settings = settings_of(
        model={"degree": degree}, site="site", period="5m", max_delay="30m", retention="30m", resolution="20s"
    )
    steady, restarted, random = Join(settings), Join(settings), np.random.default_rng(seed)
    store, journal, snapshot_age = {}, [], dict.fromkeys(KEYS, 0)
    expected_outcomes, outcomes = Counter(), Counter()

    def take(join, batch, arrival, outcomes):
        if arrival is None:
            return [(batch, join.accept_readings(batch, outcomes))]
        none = readings([], [0], [0], []).take(slice(0))
        return [(none, each) for each in join.accept_references(batch, arrival, outcomes)]

    for batch, arrival in unruly_stream(seed):
        expected, steps = (
            take(steady, batch, arrival, expected_outcomes),
            take(restarted, batch, arrival, outcomes),
        )
        assert [bits(each) for _, each in steps] == [bits(each) for _, each in expected]
        journal += steps
        written = [key for key in KEYS if random.random() < 0.1]
        store |= restarted.checkpoint() + restarted.snapshot(written)
        snapshot_age |= dict.fromkeys(written, len(journal))
        if random.random() < 0.15:
            restarted = restored(settings, store)
            for age, (entry, observations) in enumerate(journal):
                behind = [key for key in KEYS if snapshot_age[key] <= age]
                assert bits(restarted.redo(entry, observations.note, behind.__contains__)) == bits(
                    observations, behind
                )
    assert restarted.snapshot(KEYS) == steady.snapshot(KEYS)
    assert outcomes == expected_outcomes
    assert min(outcomes["learned"], outcomes["sparse"], outcomes["late"]) > 0


def test_a_reading_that_meets_no_value_writes_nothing():
    rig = Rig()
    observations = rig.join.accept_readings(
        readings("s", START + MINUTE * np.arange(500), np.ones(500)), Counter()
    )
    assert (observations.note, rig.join.checkpoint()) == (b"", [])


def test_a_long_table_is_stored_in_parts_that_go_when_it_shrinks_or_is_forgotten():
    rig = Rig(input={"end": "until"})
    rig.read("s", START + 100 * np.arange(36_001), np.arange(36_001))
    store = dict(rig.join.snapshot(["s"]))
    assert len(store) > 1
    assert max(map(len, store.values())) < 300_000
    with pytest.raises(StateError, match="some of its waiting readings are missing"):
        restored(rig.settings, list(store.items())[:-1])
    forgetful = restored(rig.settings, store)
    forgetful.forget("s")
    assert dict(forgetful.checkpoint()) == dict.fromkeys(store)
    rig.join = restored(rig.settings, store)
    rig.refer("s", [START])
    assert rig.means().tolist() == [[17_999.5]]
    assert [name for name, value in (store | dict(rig.join.snapshot(["s"]))).items() if value] == [
        b"sensor/s"
    ]


def test_state_of_format_1_carries_on_as_release_0_1_0_did():
    """In the fixture one sensor stays and one has moved. Both have learned, and readings and values wait."""
    fixture = json.loads((ROOT / "tests/fixtures/format-1/join.json").read_text())
    store = {name.encode(): base64.b64decode(value) for name, value in fixture["records"].items()}
    rig, start = Rig(2, site="site"), 472_000 * HOUR
    store |= restored(rig.settings, store).snapshot(["stays", "moves"])
    assert not any(value for name, value in store.items() if name.startswith(b"waiting/"))
    rig.join = restored(rig.settings, store)
    for site, hours in ("roof", np.arange(3)), ("garden", np.array([2])):
        rig.refer(site, start + HOUR * hours, hours + len(site))
    for key, minutes, site in (
        ("stays", np.arange(200, 241), "roof"),
        ("moves", np.arange(200, 241, 2), "garden"),
        ("stays", np.arange(61), "roof"),
    ):
        rig.read(key, start + MINUTE * minutes, np.column_stack([np.sin(minutes), minutes / 7]), site)
    learned = sorted([*each[:3], *each.mean] for each in rig.observed)
    for got, expected in zip(learned, fixture["then_learned"], strict=True):
        assert (got[:3], got[3:]) == (expected[:3], pytest.approx(expected[3:], rel=1e-12))
    assert rig.outcomes["repeated"] == 2
