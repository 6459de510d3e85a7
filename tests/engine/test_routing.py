import numpy as np

from streamer.engine.routing import partition_of, route_readings, route_references, unpack
from tests.calibrators import readings, references


def test_each_reading_reaches_its_keys_partition_once_in_order_in_records_that_a_broker_accepts():
    count = 100_000
    keys = [f"sensor-{number}-é" for number in np.random.default_rng(0).integers(50, size=count)]
    sent = readings(keys, np.arange(count), np.arange(3 * count), -np.arange(count), sites=keys)
    routed = route_readings(sent, 3)
    assert max(len(value) for _, value in routed) < 1_000_000
    for partition in range(3):
        [(got, arrival)] = unpack([value for home, value in routed if home == partition])
        rows = [row for row, key in enumerate(keys) if partition_of(key, 3) == partition]
        assert arrival is None
        assert got.keys == got.sites == [keys[row] for row in rows]
        for column in ("time", "x", "y"):
            np.testing.assert_array_equal(getattr(got, column), getattr(sent, column)[rows])


def test_a_shared_sites_value_goes_to_every_partition_and_a_keys_own_to_one():
    value = references("roof", [0], [1.5], end=[60])
    assert [partition for partition, _ in route_references(value, 3, 7.0)] == [0, 1, 2]
    [(partition, record)] = route_references(value, 3, 7.0, shared=False)
    [(got, arrival)] = unpack([record])
    assert (partition, arrival, got.keys, got.y[0], got.end[0]) == (
        partition_of("roof", 3),
        7.0,
        ["roof"],
        1.5,
        60,
    )


def test_the_home_of_a_key_never_changes():
    # The check value of CRC-32 for "123456789" is 0xCBF43926.
    assert partition_of("123456789", 1000) == 0xCBF43926 % 1000
