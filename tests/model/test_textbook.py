"""The textbook model against certified results and closed forms."""

import json
import re

import numpy as np
import pytest
from scipy import stats

from streamer import Model
from tests.support import json_lines, shared, streamer

# Correct digits in the worst coefficient, by plain streaming Givens rotations.
GIVENS_DIGITS = {
    "Norris": 12.0, "Pontius": 11.9, "NoInt1": 14.8, "NoInt2": 15, "Filip": 7.6, "Longley": 11.4,
    "Wampler1": 9.2, "Wampler2": 13.4, "Wampler3": 9.5, "Wampler4": 7.7, "Wampler5": 5.7,
}  # fmt: skip
# JCGM 100:2008, example H.3.
GUM_READINGS = [21.521, 22.012, 22.512, 23.003, 23.507, 23.999, 24.513, 25.002, 25.503, 26.010, 26.511]
GUM_CORRECTIONS = [-0.171, -0.169, -0.166, -0.159, -0.164, -0.165, -0.156, -0.157, -0.159, -0.161, -0.160]


def nist(name):
    """The model's settings, the rows (y first), the certified weights and their standard errors."""
    text = shared(f"data/nist/{name}.dat").read_text()
    certified = re.findall(r"^\s+B(\d+)\s+(\S+)\s+(\S+)", text, re.MULTILINE)
    rows = np.loadtxt(text.splitlines()[60:])
    settings = {"intercept": certified[0][0] == "0", "degree": int(certified[-1][0]) // (rows.shape[1] - 1)}
    return settings, rows, *np.array(certified, dtype=float).T[1:]


def assert_certified(name, mean, std_error):
    _, rows, weights, errors = nist(name)
    assert np.max(np.abs(mean / weights - 1)) <= 10 ** (1 - GIVENS_DIGITS[name])
    # Wampler 1 and 2 fit exactly: their certified errors are zero, and ours are rounding.
    exact_fit = 0 if errors.any() else 1e-14 * np.abs(rows[:, 0]).max()
    np.testing.assert_allclose(std_error, errors, rtol=1e-6, atol=exact_fit)


def replayed(folder, rows, **settings):
    """The predictions of `replay` and the posterior of `state show`, for rows with y first."""
    features = [f"x{number}" for number in range(1, len(rows[0]))]
    lines = "".join(f"{name} = {str(value).lower()}\n" for name, value in settings.items())
    config, data, state = folder / "config.toml", folder / "data.csv", folder / "state.db"
    config.write_text(f'name = "fit"\n[input]\nfeatures = {features}\n[model]\nadaptive = false\n{lines}')
    data.write_text("".join(",".join(map(str, row)) + "\n" for row in [["y", *features], *rows]))
    predictions = json_lines(streamer("replay", config, data, "--state", state).stdout)
    return predictions, json.loads(streamer("state", "show", config, "default", "--state", state).stdout)


@pytest.mark.parametrize("name", GIVENS_DIGITS)
def test_nist_sets_are_within_a_digit_of_plain_givens_rotations(name):
    settings, rows, _, _ = nist(name)
    model = Model(rows.shape[1] - 1, adaptive=False, **settings)
    model.update(rows[:, 1:], rows[:, 0])
    assert_certified(name, model.posterior().mean, model.posterior().std_error)


@pytest.mark.parametrize("name", GIVENS_DIGITS)
def test_the_commands_lose_no_digit_of_a_nist_set(name, tmp_path):
    settings, rows, _, _ = nist(name)
    _, shown = replayed(tmp_path, rows.tolist(), **settings)
    assert_certified(name, np.array(shown["mean"]), shown["std_error"])


def test_the_commands_reproduce_the_gum_thermometer(tmp_path):
    rows = [[b, t - 20] for t, b in zip(GUM_READINGS, GUM_CORRECTIONS, strict=True)]
    predictions, shown = replayed(tmp_path, [*rows, ["", 10.0]])
    assert shown["mean"] == [pytest.approx(-0.1712, abs=5e-5), pytest.approx(0.00218, abs=5e-6)]
    assert shown["std_error"] == [pytest.approx(0.0029, abs=5e-5), pytest.approx(0.00067, abs=5e-6)]
    assert shown["covariance"][0][1] / np.prod(shown["std_error"]) == pytest.approx(-0.930, abs=5e-4)
    assert shown["dof"] == 9
    assert predictions[-1]["mean"] == pytest.approx(-0.1494, abs=5e-5)
    # The GUM's uncertainty is the Student-t's scale, whose variance is larger by dof / (dof - 2).
    assert np.sqrt(predictions[-1]["model_variance"] * 7 / 9) == pytest.approx(0.0041, abs=5e-5)


def design(x):
    return np.column_stack([np.ones(len(x)), x, x**2, x[:, 0] * x[:, 1]])


@pytest.mark.parametrize("noise_variance", [0.01, 100])
@pytest.mark.parametrize("form", ["number", "list", "matrix"])
def test_a_gaussian_prior_matches_the_closed_form(noise_variance, form):
    random = np.random.default_rng(1)
    x, y, prior_mean = random.normal(3, 2, (30, 2)), random.normal(5, 3, 30), random.normal(size=6)
    root = random.normal(size=(9, 6))
    given = {"number": 0.2, "list": np.arange(1, 7) / 3, "matrix": root.T @ root}[form]
    prior = given if form == "matrix" else given * np.eye(6)
    settings = {"noise_variance": noise_variance, "prior_precision": given, "prior_mean": prior_mean}
    model = Model(2, adaptive=False, degree=2, interactions=True, **settings)
    predicted, basis = model.update(x, y), design(x)

    for seen in range(31):
        covariance = np.linalg.inv(prior + basis[:seen].T @ basis[:seen] / noise_variance)
        mean = covariance @ (prior @ prior_mean + basis[:seen].T @ y[:seen] / noise_variance)
        if seen < 30:
            curve_variance = basis[seen] @ covariance @ basis[seen]
            expected = stats.norm(basis[seen] @ mean, np.sqrt(noise_variance + curve_variance))
            figures = [expected.mean(), expected.var(), curve_variance, *expected.interval(0.95)]
            np.testing.assert_allclose([column[seen] for column in predicted[:5]], figures, rtol=1e-9)
            assert predicted.log_density(y)[seen] == pytest.approx(expected.logpdf(y[seen]), rel=1e-9)
    np.testing.assert_allclose(model.posterior().mean, mean, rtol=1e-9)
    np.testing.assert_allclose(model.posterior().covariance, covariance, rtol=1e-9)
    marginal = noise_variance * np.eye(30) + basis @ np.linalg.solve(prior, basis.T)
    evidence = stats.multivariate_normal(basis @ prior_mean, marginal).logpdf(y)
    assert model.log_evidence() == pytest.approx(evidence, rel=1e-9)


def test_a_prior_may_be_flat_in_some_directions():
    random = np.random.default_rng(2)
    x, y, prior = random.normal(3, 2, (20, 2)), random.normal(size=20), np.diag([0, 4.0, 0])
    model = Model(2, adaptive=False, noise_variance=0.5, prior_precision=[0, 4, 0], prior_mean=[9, 1, 9])
    assert model.update(x, y).status[:3].tolist() == ["warming_up", "warming_up", "ok"]
    basis = design(x)[:, :3]
    expected = np.linalg.solve(prior + basis.T @ basis / 0.5, prior @ [9, 1, 9] + basis.T @ y / 0.5)
    np.testing.assert_allclose(model.posterior().mean, expected, rtol=1e-9)


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
@pytest.mark.parametrize("count", [3, 5, 40, 257, 258, 400, 5000])
def test_learned_noise_gives_the_classical_prediction_interval(count, level):
    random = np.random.default_rng(count)
    x, y = random.normal(size=count), random.normal(size=count)
    model = Model(adaptive=False, level=level)
    model.update(x, y)
    fit = stats.linregress(x, y)
    noise = np.sqrt(np.sum((y - fit.intercept - fit.slope * x) ** 2) / (count - 2))
    scale = noise * np.sqrt(1 + 1 / count + (2 - x.mean()) ** 2 / np.sum((x - x.mean()) ** 2))
    expected, predicted = stats.t(count - 2, fit.intercept + 2 * fit.slope, scale), model.predict(2)
    np.testing.assert_allclose([predicted.lower, predicted.upper], expected.interval(level), rtol=1e-9)
    np.testing.assert_allclose(predicted.variance, expected.var() if count > 4 else np.nan, rtol=1e-9)
    assert predicted.density(0.3) == pytest.approx(expected.pdf(0.3), rel=1e-9)
    assert predicted.status == ("ok" if count > 4 else "warming_up")
    assert model.posterior().noise_std == pytest.approx(noise, rel=1e-9)


def test_a_huge_offset_in_x_costs_nothing_at_degree_two():
    random = np.random.default_rng(3)
    x = random.integers(-1000, 1000, 200) / 256
    y = 1 + x - x**2 + random.normal(size=200)
    near, far = Model(adaptive=False, degree=2), Model(adaptive=False, degree=2)
    np.testing.assert_allclose(far.update(x + 1e9, y).upper, near.update(x, y).upper, rtol=1e-9)
    assert far.posterior().noise_std == pytest.approx(near.posterior().noise_std, rel=1e-9)


@pytest.mark.parametrize(
    ("redundant", "identified"),
    [
        (lambda a, b: 0 * a + 7.3, [False, True, True, False]),
        (lambda a, b: 0 * a, [True, True, True, False]),
        (lambda a, b: a, [True, False, True, False]),
        (lambda a, b: 1.8 * a + 32, [False, False, True, False]),
        (lambda a, b: a + 1e7, [False, False, True, False]),
        (lambda a, b: 0.1 * a - 3 * b, [True, False, False, False]),
    ],
)
def test_a_redundant_feature_stops_no_prediction_and_its_weights_are_null(redundant, identified):
    random = np.random.default_rng(4)
    x = random.normal(20, 5, (5000, 2))
    y = x @ [2, -1] + random.normal(size=5000)
    plain, padded = Model(2, adaptive=False), Model(3, adaptive=False)
    expected, predicted = plain.update(x, y), padded.update(np.column_stack([x, redundant(*x.T)]), y)
    np.testing.assert_allclose(predicted.upper[4:], expected.upper[4:], rtol=1e-7)
    shown = padded.posterior().as_dict()
    assert [weight is not None for weight in shown["mean"]] == identified
    assert shown["dof"] == 4997
    assert padded.predict([20, 20, 1e3]).status == "warming_up"
