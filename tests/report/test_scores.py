import numpy as np
import pytest
from scipy.stats import linregress

from streamer.report.scores import Agreement


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("batch", [7, 1000])
def test_figures_gathered_in_batches_equal_those_of_all_rows_whatever_the_offset(offset, batch):
    random = np.random.default_rng(0)
    slots = random.integers(0, 3, 1000)
    y = 5 * slots + random.normal(size=1000)
    value = 0.9 * y + random.normal(0, 0.3, 1000)
    agreement = Agreement(4)
    for start in range(0, 1000, batch):
        rows = slice(start, start + batch)
        agreement.add(slots[rows], offset + y[rows], offset + value[rows])

    for figures, rows in (agreement.of_keys().of(1), slots == 1), (agreement.of_fleet().of(0), slots >= 0):
        line, error = linregress(y[rows], value[rows]), (value - y)[rows]
        expected = [rows.sum(), np.sqrt(np.mean(error**2)), error.mean(), line.slope, line.rvalue**2]
        found = [figures[name] for name in ("n", "rmse", "bias", "slope", "r2")]
        assert found == pytest.approx(expected, rel=1e-5)
    unseen = agreement.of_keys().of(3)
    assert unseen.pop("n") == 0
    assert np.isnan(list(unseen.values())).all()
