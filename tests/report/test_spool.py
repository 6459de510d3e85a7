import numpy as np
import pytest

from streamer.formats import spool


@pytest.mark.parametrize("count", [0, 1, 300, 50_000])
@pytest.mark.parametrize("keys", [1, 1000])
def test_a_sorter_gives_what_sorting_in_memory_does_in_bounded_stretches(monkeypatch, count, keys):
    monkeypatch.setattr(spool, "RUN_BYTES", 40_000)
    random = np.random.default_rng(0)
    time = np.where(random.random(count) < 0.3, np.nan, random.integers(0, 50, count))
    rows = spool.rows_from(key=random.integers(0, keys, count), time=time, row=np.arange(count))
    sorter = spool.Sorter("key", "time", "row")
    for start in range(0, count, 700):
        sorter.add(rows[start : start + 700])
    stretches = list(sorter)
    expected = np.lexsort((time, rows["key"]))
    assert [row for stretch in stretches for row in stretch["row"]] == expected.tolist()
    assert all(0 < stretch.nbytes < 100_000 for stretch in stretches)
