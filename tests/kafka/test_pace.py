"""The size of transactions, against a model of a link. `tests/faults/test_slow_link.py` uses a real one."""

import pytest

from streamer.backends.kafka.pace import Pace

TIMEOUT, MESSAGE_BYTES = 4.0, 100


def transact(pace, bytes_per_second, round_trips, expansion):
    """Make a full transaction, and return its input and its seconds; None if the broker aborts it."""
    taken = max(pace.input_bytes, MESSAGE_BYTES)
    output = taken * expansion
    seconds = round_trips + output / bytes_per_second
    if seconds > pace.timeout_for(output):
        return pace.failed(taken)
    pace.committed(taken, output, taken / 30e6, seconds)
    return taken, seconds


@pytest.mark.parametrize("expansion", [3, 100])
@pytest.mark.parametrize("round_trips", [0.01, 0.3, 6])
@pytest.mark.parametrize("bytes_per_second", [300, 12_000, 1.25e6, 1e9])
def test_transactions_come_to_commit_on_any_link_even_one_that_was_fast(
    bytes_per_second, round_trips, expansion
):
    pace = Pace(TIMEOUT)
    for _ in range(10):
        transact(pace, 1e9, 0.01, expansion)
    outcomes = [transact(pace, bytes_per_second, round_trips, expansion) for _ in range(60)]
    assert sum(map(bool, outcomes[20:])) >= 20


@pytest.mark.parametrize("bytes_per_second", [100_000, 1.25e6, 12e6])
def test_full_transactions_settle_at_a_third_of_the_timeout(bytes_per_second):
    pace = Pace(TIMEOUT)
    outcomes = [transact(pace, bytes_per_second, 0.25, 3) for _ in range(12)]
    assert all(outcomes)
    assert outcomes[-1][1] == pytest.approx(TIMEOUT / 3, rel=0.05)


def test_a_slow_model_keeps_transactions_short_enough_for_a_rebalance_to_wait():
    pace = Pace(TIMEOUT)
    for _ in range(5):
        pace.committed(pace.input_bytes, pace.input_bytes, pace.input_bytes / 1e6, 0.01)
    assert pace.input_bytes == pytest.approx(500_000, rel=0.01)


def test_only_output_that_needs_it_gets_a_longer_timeout():
    pace = Pace(TIMEOUT)
    pace.committed(1_000_000, 10_000_000, 0.1, 1.0)
    assert pace.timeout_for(10_000_000) == TIMEOUT
    assert 100 < pace.timeout_for(1_000_000_000) <= 600
