import pytest

from streamer.backends.kafka.round import Pace


@pytest.mark.parametrize("records_per_second", [50, 5_000, 80_000])
def test_full_transactions_settle_at_a_third_of_the_timeout_on_any_cluster(records_per_second):
    pace = Pace(most_records=400_000, timeout=6)
    for _ in range(12):
        pace.observe(pace.records, 0.02 + pace.records / records_per_second)
    assert pace.records / records_per_second == pytest.approx(2, rel=0.05)


def test_small_transactions_and_a_fast_cluster_do_not_lift_the_bound():
    pace = Pace(most_records=400_000, timeout=6)
    first = pace.records
    pace.observe(10, 0.00001)
    assert pace.records == first
    pace.observe(first, 0.00001)
    assert pace.records == 400_000
