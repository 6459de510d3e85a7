"""Fit a line, a quadratic and a cubic, a point at a time. Run it as `python docs/tutorial.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.polynomial import Polynomial

from streamer import Model
from streamer.report import plots

NOISE_STD = 0.2
CURVES = {
    "line": Polynomial([-0.3, 0.8]),
    "quadratic": Polynomial([0.5, -0.4, -1.2]),
    "cubic": Polynomial([0.1, -1.3, 0.3, 1.8]),
}
PAUSES = (1, 2, 5, 30)


def fit(truth):
    """Yield the model after each of 30 noisy points, with the points so far."""
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, 30)
    y = truth(x) + random.normal(0, NOISE_STD, 30)

    model = Model(adaptive=False, degree=truth.degree(), noise_variance=NOISE_STD**2, prior_precision=0.5)
    for n in range(1, 31):
        model.update(x[n - 1], y[n - 1])
        yield model, x[:n], y[:n]


def draw_fit(axes, model, x, y, truth):
    grid = np.linspace(-1.1, 1.1, 200)
    prediction = model.predict(grid)
    drawn = model.draw(8, seed=0) @ model.basis(grid).T
    plots.curve(axes, grid, prediction.mean, prediction.lower, prediction.upper, drawn)
    plots.dots(axes, x, y, label="points")
    axes.plot(grid, truth(grid), "--", color=plots.INK, linewidth=0.9, label="truth", zorder=5)
    axes.set(title=f"n = {len(x)}", xlabel="x", ylim=(-2.5, 2.5))


def draw_density(axes, model, x, y, name):
    grid, heights = np.linspace(-2.5, 2.5, 300), np.linspace(-4, 4, 300)
    density = model.predict(grid).density(heights[:, None])
    plots.density(axes, grid, heights, density)
    plots.dots(axes, x, y, plots.RAW)
    axes.set(title=f"{name.capitalize()}, n = {len(x)}", xlabel="x", ylabel="y")
    axes.label_outer()


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    densities = Figure(figsize=(10, 5.4), layout="constrained")
    density_axes = densities.subplots(2, len(CURVES), sharex=True, sharey=True)
    for (name, truth), column in zip(CURVES.items(), density_axes.T, strict=True):
        spreads = dict(zip(PAUSES[-2:], column, strict=True))
        figure = Figure(figsize=(10, 2.8), layout="constrained")
        panels = dict(zip(PAUSES, figure.subplots(1, len(PAUSES), sharey=True), strict=True))
        posteriors = []
        for model, x, y in fit(truth):
            if len(x) in PAUSES:
                draw_fit(panels[len(x)], model, x, y, truth)
                posteriors.append(model.posterior())
            if len(x) in spreads:
                draw_density(spreads[len(x)], model, x, y, name)
        panels[1].set_ylabel("y")
        figure.legend(*panels[1].get_legend_handles_labels(), loc="outside upper right", ncols=5)
        figure.savefig(folder / f"tutorial-{name}.png", dpi=130)

        if name == "line":
            figure = Figure(figsize=(4.6, 3.4), layout="constrained")
            axes = figure.add_subplot(title="Posterior, 95% contour")
            axes.plot(*truth.coef, "+", color=plots.ALARM, markersize=7, label="truth", zorder=5)
            plots.contours(axes, posteriors)
            figure.savefig(folder / "tutorial-posterior.png", dpi=130)

        weights = zip(posteriors[-1].mean, posteriors[-1].std_error, strict=True)
        near, far = np.sqrt(model.predict([0.0, 2.5]).variance)
        print(f"{name}:", ", ".join(f"{mean:.2f} +/- {error:.2f}" for mean, error in weights))
        print(f"  predictive std {near:.2f} at x = 0, {far:.2f} at x = 2.5")
    densities.savefig(folder / "tutorial-density.png", dpi=130)


if __name__ == "__main__":
    with plots.style():
        main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
