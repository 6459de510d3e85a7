import numpy as np
import pytest
from scipy import stats

from streamer.engine.calibrator import Calibrator
from streamer.model.results import WARMING_UP
from streamer.report.journal import Journal, Steps
from streamer.report.scores import Scores
from streamer.settings import Settings
from tests.report.fleets import fleet


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("batch", [7, 600])
def test_figures_are_those_of_all_the_rows_at_once(offset, batch):
    readings = fleet(keys=3, rows=600)
    readings.x += offset
    readings.y += offset
    readings.y[::5] = np.nan
    predictions = Calibrator(Settings(name="test")).process(readings)
    slots = np.arange(600) % 3
    steps = Steps(slots, readings.time, readings.x, readings.y, (np.zeros(601, np.int64), readings.x[:0]))
    scores = Scores()
    for rows in np.split(np.arange(600), range(batch, 600, batch)):
        scores.add(steps.take(rows), predictions.take(rows))

    scored = ~np.isnan(readings.y) & (predictions.status != WARMING_UP)
    cases = [(scores.of_keys(3), slot, slots == slot) for slot in range(3)]
    for figures, entry, own in [*cases, (scores.of_fleet(), 0, slots >= 0)]:
        rows = own & scored
        y = readings.y[rows]
        assert (figures.readings[entry], figures.scored[entry]) == (own.sum(), rows.sum())
        assert figures.coverage[entry] == np.mean(
            (predictions.lower[rows] <= y) & (y <= predictions.upper[rows])
        )
        for found, value in (
            (figures.raw, readings.x[rows, 0]),
            (figures.calibrated, predictions.mean[rows]),
        ):
            line = stats.linregress(y, value)
            assert found.rmse[entry] == pytest.approx(np.sqrt(np.mean((value - y) ** 2)))
            assert found.slope[entry] == pytest.approx(line.slope)
            assert found.intercept[entry] == pytest.approx(line.intercept, abs=1e-7 * offset + 1e-9)
            assert found.r_squared[entry] == pytest.approx(line.rvalue**2)


def test_a_joined_reference_keeps_its_readings_through_the_journal():
    pooled_x = np.array([[1.0, 0], [3, 0], [10, 0], [20, 0], [60, 0]])
    pools = np.array([0, 0, 2, 2, 5]), pooled_x
    steps = Steps(np.array([0, 0, 1, 1]), np.arange(4.0), np.full((4, 2), 7.0), np.arange(4.0), pools)
    journal = Journal(features=2)
    journal.append(steps)
    journal.append(steps.take(np.array([3, 0])))
    (read,) = journal
    journal.close()
    assert read.slots.tolist() == [0, 0, 1, 1, 1, 0]
    assert read.joined.tolist() == [False, True, False, True, True, False]
    assert read.raw().tolist() == [7, 2, 7, 30, 30, 7]
