"""The model as it is installed and run: its score on public data, and its compiled code's cache."""

import os
import shutil
import subprocess
import sys

import pytest

from benchmarks.accuracy import Scoreboard, figures
from tests.support import ROOT, shared

# RMSE and interval score as shares of the best peer's, and the tenth percentile of coverage.
LAST_FIGURES = {
    "always": (0.792, 0.690, 0.942),
    "weekly": (1.029, 0.990, 0.897),
    "spot": (0.952, 0.967, 0.896),
    "never": (1.067, 1.261, 0.847),
}


@pytest.fixture(scope="module")
def scoreboard():
    return Scoreboard(shared("scoreboard.py").parent)


@pytest.mark.parametrize("scenario", LAST_FIGURES)
def test_the_scoreboard_is_no_worse_than_its_last_figures(scoreboard, scenario):
    rmse, interval, coverage, low = figures(scoreboard.scores(scenario))
    last_rmse, last_interval, last_low = LAST_FIGURES[scenario]
    assert rmse <= last_rmse + 0.01 and interval <= last_interval + 0.02 and low >= last_low - 0.02
    assert 0.92 <= coverage <= 0.97


@pytest.fixture
def install(tmp_path):
    """A copy of the package beside which nothing can be cached, and a way to run it."""
    shutil.copytree(ROOT / "streamer", tmp_path / "streamer", ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the folder's place stops even root from writing there.
    (tmp_path / "streamer/model/__pycache__").touch()
    script = """
from streamer import Model
from streamer.model.kernel import kernel_for
print(Model(adaptive=False, noise_variance=1, prior_precision=1).predict(0).upper)
print(len(kernel_for(False).stats.cache_hits))
"""

    def run(home):
        environment = {"HOME": str(home), "PYTHONPATH": str(tmp_path)}
        command = [sys.executable, "-B", "-c", script]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)
        assert done.returncode == 0, done.stderr
        upper, cached = done.stdout.split()
        return round(float(upper), 2), cached == "1", done.stderr

    return run


def test_a_read_only_install_caches_in_the_users_home_until_a_helper_changes(install, tmp_path):
    home, helper = tmp_path / "home", tmp_path / "streamer/model/student.py"
    assert install(home) == (2.77, False, "")
    assert install(home) == (2.77, True, "")
    helper.write_text(helper.read_text().replace("return float(cubic[0]", "return float(1 + cubic[0]"))
    assert install(home) == (4.19, False, "")


def test_with_nowhere_to_cache_it_still_runs_and_names_the_cure(install):
    upper, cached, warning = install(os.devnull)
    assert (upper, cached) == (2.77, False)
    assert "NUMBA_CACHE_DIR" in warning
