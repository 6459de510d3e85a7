import re
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from matplotlib.path import Path
from scipy import stats

from streamer import Model
from streamer.report import plots
from tests.support import ROOT


@pytest.mark.parametrize("noise", [{}, {"noise_variance": 4.0}], ids=["learned", "known"])
def test_the_contour_holds_its_share_of_the_posterior(noise):
    random = np.random.default_rng(0)
    x = random.uniform(10, 20, 7)
    model = Model(adaptive=False, **noise)
    model.update(x, 2 * x + random.normal(0, 2, 7))
    posterior = model.posterior()
    weights = stats.multivariate_t(posterior.mean, posterior.covariance, df=posterior.dof).rvs(20_000, random)
    assert Path(plots.contour(posterior, 0.9)).contains_points(weights).mean() == pytest.approx(0.9, abs=0.01)


def test_one_wild_value_does_not_flatten_a_plot():
    assert plots.extent(np.linspace(0, 1, 100), np.array([1e9, np.nan])) == pytest.approx((-0.04, 1.04))


def test_the_tutorial_runs_and_its_page_quotes_it_truly(tmp_path):
    script, page = ROOT / "docs/tutorial.py", (ROOT / "docs/tutorial.md").read_text()
    done = subprocess.run([sys.executable, "-Werror", script, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"```text\n{done.stdout}```" in page

    drawn = {path.name for path in tmp_path.iterdir()}
    assert drawn == set(re.findall(r"\(images/(.+?)\)", page))
    assert drawn == {path.name for path in (ROOT / "docs/images").glob("tutorial-*")}

    quoted = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert quoted
    for code in quoted:
        assert code in script.read_text() or textwrap.indent(code, "    ") in script.read_text()
