"""Plots of a Bayesian linear model, each drawn on Matplotlib axes. The report and the tutorial share them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from streamer.model.results import Floats, Posterior

INK, MUTED, MODEL, RAW, ALARM = "#1f2933", "#66727f", "#2563c9", "#d9822b", "#cc2f45"

_STYLE: dict[Any, Any] = {
    "font.size": 8.5,
    "text.color": INK,
    # Column names are the user's text, in which $ is a dollar sign.
    "text.parse_math": False,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.labelcolor": MUTED,
    "axes.edgecolor": "#c5ccd4",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 6),
    "grid.color": "#edf0f3",
    "xtick.color": "#c5ccd4",
    "ytick.color": "#c5ccd4",
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.handlelength": 1.2,
    "legend.columnspacing": 1.2,
    "lines.linewidth": 1.3,
}


@contextmanager
def style() -> Iterator[None]:
    """Make, draw and save a figure within this."""
    with mpl.rc_context(_STYLE):
        yield


def extent(*columns: Floats) -> tuple[float, float] | None:
    """Axis limits that hold every value but the few that would flatten the rest."""
    values = np.concatenate([np.ravel(column) for column in columns])
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    low, high = np.quantile(values, 0.05, method="higher"), np.quantile(values, 0.95, method="lower")
    if high > low and len(values) > 20:
        values = values[(values >= low - 3 * (high - low)) & (values <= high + 3 * (high - low))]
    margin = 0.04 * (np.ptp(values) or abs(values[0]) or 1.0)
    return float(values.min() - margin), float(values.max() + margin)


def dots(axes: Axes, x: NDArray[Any], y: Floats, color: str = INK, label: str | None = None) -> None:
    """Smaller and fainter as they get many."""
    size, alpha = (4.5, 0.9) if len(x) <= 60 else (2.8, 0.65) if len(x) <= 400 else (2.0, 0.45)
    axes.plot(x, y, "o", color=color, markersize=size, markeredgewidth=0, alpha=alpha, label=label, zorder=3)


def band(axes: Axes, x: NDArray[Any], lower: Floats, upper: Floats, label: str | None = None) -> None:
    axes.fill_between(x, lower, upper, color=MODEL, alpha=0.18, linewidth=0, label=label)


def curve(axes: Axes, x: Floats, mean: Floats, lower: Floats, upper: Floats, drawn: Floats) -> None:
    """The fitted curve, its predictive band, and curves drawn from the posterior, a row each."""
    band(axes, x, lower, upper, "predictive interval")
    for number, values in enumerate(drawn):
        axes.plot(x, values, color=RAW, linewidth=0.7, alpha=0.7, label=None if number else "posterior draws")
    axes.plot(x, mean, color=MODEL, linewidth=1.6, label="fitted curve", zorder=4)
    axes.set_xmargin(0)


def has_contour(posterior: Posterior) -> bool:
    errors = posterior.std_error[:2]
    return len(errors) == 2 and posterior.dof > 0 and bool(np.all(np.isfinite(errors) & (errors > 0)))


def contour(posterior: Posterior, level: float = 0.95) -> Floats:
    """Points, a row each, around the region that holds the first two weights with this probability."""
    # In two dimensions, the quantiles of chi-squared (known noise) and 2F (learned) have closed forms.
    squared_radius = -2 * np.log1p(-level)
    if np.isfinite(posterior.dof):
        squared_radius = posterior.dof * np.expm1(squared_radius / posterior.dof)
    errors = posterior.std_error[:2]
    correlation = np.clip(posterior.covariance[0, 1] / errors[0] / errors[1], -1, 1)
    angle = np.linspace(0, 2 * np.pi, 181)
    unit = np.cos(np.column_stack([angle, angle - np.arccos(correlation)]))
    return np.asarray(posterior.mean[:2] + np.sqrt(squared_radius) * errors * unit)


def contours(axes: Axes, posteriors: Sequence[Posterior], level: float = 0.95) -> None:
    """The posterior of the first two weights, darker as points arrive."""
    shades = mpl.colormaps["Blues"](np.linspace(1, 0.4, len(posteriors)))[::-1]
    for posterior, shade in zip(posteriors, shades, strict=True):
        outline = contour(posterior, level).T
        axes.fill(*outline, facecolor=(*shade[:3], 0.12), edgecolor=shade, label=f"n = {posterior.n:,}")
    axes.set(xlabel=weight_name(posteriors[0].terms[0]), ylabel=weight_name(posteriors[0].terms[1]))
    axes.legend(labelspacing=0.25, handleheight=0.5)


def weight_name(term: str) -> str:
    return "Intercept" if term == "intercept" else f"Weight of {term}"


def density(axes: Axes, x: Floats, y: Floats, values: Floats) -> None:
    """The predictive density, given with a row for each y and a column for each x."""
    shades = mpl.colors.LinearSegmentedColormap.from_list("density", ["white", "#7fa9ea", "#123c85"])
    axes.pcolormesh(x, y, values, cmap=shades, norm=mpl.colors.PowerNorm(0.6), shading="gouraud")
    axes.grid(visible=False)
