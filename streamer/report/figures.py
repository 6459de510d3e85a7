"""The report's two figures: the fleet's, and a key's."""

import base64
import io
from datetime import UTC

import matplotlib.dates
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec, GridSpecFromSubplotSpec, SubplotSpec
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from streamer.model.posteriors import Posteriors
from streamer.model.results import CHANGED, OUTLIER, WARMING_UP, Floats, Posterior
from streamer.report import plots
from streamer.report.history import History
from streamer.report.scores import Figures
from streamer.settings import Settings

MOST_TERMS = 12
_COLUMNS = 4
_WIDTH_INCHES = 11.0
_GAP_INCHES = 0.78
_MILLISECONDS_A_DAY = 86_400_000
_PLOTTABLE_MILLISECONDS = (-3e13, 1e14)  # Well within Matplotlib's years, 1 to 9999.


def data_uri(figure: Figure) -> str:
    """A raster, whose size does not grow with the number of points."""
    image = io.BytesIO()
    figure.savefig(image, format="webp", dpi=160, pil_kwargs={"quality": 85, "method": 1})
    return "data:image/webp;base64," + base64.b64encode(image.getvalue()).decode()


def fleet_figure(keys: Figures, level: float) -> Figure:
    """How the keys' figures are spread."""
    figure, grid = _sheet([1.9])
    scored = keys.scored > 0
    panels = {
        "RMS error": {"raw": keys.raw.rmse, "calibrated": keys.calibrated.rmse},
        "Coverage": {"calibrated": keys.coverage},
        "Slope": {"raw": keys.raw.slope, "calibrated": keys.calibrated.slope},
        "R²": {"raw": keys.raw.r_squared, "calibrated": keys.calibrated.r_squared},
    }
    for column, (title, series) in enumerate(panels.items()):
        axes = figure.add_subplot(grid[0, column], title=title)
        for label, values in series.items():
            ranked = np.sort(values[scored & np.isfinite(values)])
            shown = np.unique(np.linspace(0, len(ranked) - 1, min(len(ranked), 500)).round()).astype(int)
            color = plots.RAW if label == "raw" else plots.MODEL
            marker = "o" if len(ranked) <= 40 else ""
            axes.plot(shown + 1, ranked[shown], color=color, label=label, marker=marker, markersize=3.5)
        axes.set_xlabel("keys, in rising order")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    error, coverage, slope, _ = figure.axes
    errors = np.concatenate([keys.raw.rmse[scored], keys.calibrated.rmse[scored]])
    if errors.max() > 30 * errors.min() > 0:
        error.set_yscale("log")
        error.yaxis.set_major_formatter("{x:g}")
    else:
        error.set_ylim(bottom=0)
    error.legend()
    coverage.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    coverage.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    for axes, ideal in ((coverage, level), (slope, 1)):
        axes.axhline(ideal, color=plots.MUTED, linestyle="--", linewidth=0.8)
    return figure


def key_figure(settings: Settings, history: History) -> Figure:
    """Over time: the series, its errors and the weights. Then the comparisons with the reference."""
    spec, target = settings.spec, (settings.reference or settings).input.target
    terms = spec.terms[:MOST_TERMS]
    term_rows = -(-len(terms) // _COLUMNS)
    figure, grid = _sheet([2.0, 1.1, *[1.15] * term_rows, 2.0])

    clock = _Clock(history.points)
    points = clock.ordered(history.points)
    scored = points[points["scored"]]
    _series(figure.add_subplot(grid[0, :]), clock, points, target, spec.level)
    _errors(figure.add_subplot(grid[1, :], xlabel=clock.label), clock, points)

    weights = _divide(grid[2:-1, :], term_rows, min(len(terms), _COLUMNS))
    for index, term in enumerate(terms):
        _weight(figure.add_subplot(weights[index], title=plots.weight_name(term)), clock, history, index)

    one_feature = len(spec.features) == 1
    bottom = _divide(grid[-1, :], 1, 4 if one_feature else 2)
    raw = figure.add_subplot(bottom[0], title="Raw against reference", xlabel=target, ylabel=spec.features[0])
    _agreement(raw, scored["y"], scored["raw"], plots.RAW)
    calibrated = figure.add_subplot(bottom[1], title="Calibrated against reference", xlabel=target)
    _agreement(calibrated, scored["y"], scored["mean"], plots.MODEL)
    if one_feature:
        fitted = figure.add_subplot(
            bottom[2], title="Final curve, with draws", xlabel=spec.features[0], ylabel=target
        )
        _curve(fitted, points[~np.isnan(points["y"])], history.model)
        if shown := _narrowing(history.posteriors):
            axes = figure.add_subplot(bottom[3], title=f"Posterior, {100 * spec.level:g}% contour")
            plots.contours(axes, shown, spec.level)
    return figure


class _Clock:
    """The horizontal axis: time, or the row's number where most rows have no time."""

    def __init__(self, points: NDArray[np.void]) -> None:
        times = self._times(points)
        self._dated = np.isfinite(times).mean() > 0.5 and np.nanmax(times) > np.nanmin(times)
        positions = self.of(points)
        self._limits = low, high = plots.extent(positions) or (0, 1)
        self.label = "reading"
        if self._dated:
            shown = positions[(low <= positions) & (positions <= high)]
            first, last = matplotlib.dates.num2date([shown.min(), shown.max()], UTC)  # type: ignore[no-untyped-call]
            self.label = f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC"

    def of(self, rows: NDArray[np.void]) -> Floats:
        return self._times(rows) / _MILLISECONDS_A_DAY if self._dated else rows["row"].astype(np.float64)

    def ordered(self, rows: NDArray[np.void]) -> NDArray[np.void]:
        return rows[np.argsort(self.of(rows), kind="stable")]

    def mark(self, axes: Axes, ticks: int = 12) -> None:
        axes.set_xlim(self._limits)
        if self._dated:
            locator = matplotlib.dates.AutoDateLocator(minticks=2, maxticks=ticks + 1)  # type: ignore[no-untyped-call]
            axes.xaxis.set_major_locator(locator)
            labels = matplotlib.dates.ConciseDateFormatter(locator, show_offset=False)  # type: ignore[no-untyped-call]
            axes.xaxis.set_major_formatter(labels)
        else:
            axes.xaxis.set_major_locator(MaxNLocator(ticks, integer=True))

    @staticmethod
    def _times(rows: NDArray[np.void]) -> Floats:
        earliest, latest = _PLOTTABLE_MILLISECONDS
        return np.where((rows["time"] > earliest) & (rows["time"] < latest), rows["time"], np.nan)


def _sheet(heights: list[float]) -> tuple[Figure, GridSpec]:
    """Rows of these heights in inches. Fixed margins, since an automatic layout draws everything twice."""
    top, bottom = 0.35, 0.5
    height = top + sum(heights) + _GAP_INCHES * (len(heights) - 1) + bottom
    figure = Figure(figsize=(_WIDTH_INCHES, height))
    return figure, figure.add_gridspec(
        len(heights),
        _COLUMNS,
        height_ratios=heights,
        left=0.065,
        right=0.985,
        top=1 - top / height,
        bottom=bottom / height,
        hspace=_GAP_INCHES / float(np.mean(heights)),
        wspace=0.3,
    )


def _divide(place: SubplotSpec, rows: int, columns: int) -> GridSpecFromSubplotSpec:
    return place.subgridspec(rows, columns, wspace=0.075 * columns, hspace=0.65)


def _with_gaps(x: Floats, *columns: Floats) -> list[Floats]:
    """Break lines where the sensor was silent."""
    steps = np.diff(x)
    usual = np.median(steps[steps > 0]) if (steps > 0).any() else np.inf
    gaps = np.flatnonzero(steps > 20 * usual) + 1
    return [np.insert(column, gaps, np.nan) for column in (x, *columns)]


def _settled(count: int) -> slice:
    """The part that sets an axis's limits. The first estimates swing widely, and would hide the rest."""
    return slice(min(count // 5, 20), None)


def _series(axes: Axes, clock: _Clock, points: NDArray[np.void], target: str, level: float) -> None:
    readings, references = points[~points["joined"]], points[~np.isnan(points["y"])]
    x, mean, lower, upper = _with_gaps(
        clock.of(readings), readings["mean"], readings["lower"], readings["upper"]
    )
    axes.plot(x, mean, color=plots.MODEL, linewidth=0.8, label="calibrated")
    plots.band(axes, x, lower, upper, f"{100 * level:g}% interval")
    plots.dots(axes, clock.of(references), references["y"], label="reference")
    settled = readings[_settled(len(readings))]
    limits = plots.extent(references["y"], settled["lower"], settled["upper"])
    axes.set(title="Series", ylabel=target, ylim=limits)
    _legend_above(axes)
    clock.mark(axes)


def _errors(axes: Axes, clock: _Clock, points: NDArray[np.void]) -> None:
    warm, scored = points[points["status"] != WARMING_UP], points[points["scored"]]
    error = scored["y"] - scored["mean"]
    x, lower, upper = _with_gaps(clock.of(warm), warm["lower"] - warm["mean"], warm["upper"] - warm["mean"])
    plots.band(axes, x, lower, upper)
    plots.dots(axes, clock.of(scored), error)
    settled = _settled(len(x))
    limits = plots.extent(error, lower[settled], upper[settled])
    for status, marker, label in ((OUTLIER, "x", "outlier"), (CHANGED, "D", "changed")):
        if (flagged := scored["status"] == status).any():
            # One that is off the scale is drawn at its edge.
            height = np.clip(error[flagged], *limits or (None, None))
            axes.plot(
                clock.of(scored)[flagged],
                height,
                marker,
                color=plots.ALARM,
                markersize=4,
                label=label,
                clip_on=False,
                zorder=4,
            )
            _legend_above(axes)
    axes.set(title="Error (reference less calibrated value) and interval", ylim=limits)
    clock.mark(axes)


def _legend_above(axes: Axes) -> None:
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, borderaxespad=0, borderpad=0.3)


def _weight(axes: Axes, clock: _Clock, history: History, index: int) -> None:
    order = np.argsort(clock.of(history.places), kind="stable")
    x = clock.of(history.places)[order]
    mean = np.array([posterior.mean[index] for posterior in history.posteriors])[order]
    spread = 2 * np.array([posterior.std_error[index] for posterior in history.posteriors])[order]
    axes.plot(x, mean, color=plots.MODEL)
    plots.band(axes, x, mean - spread, mean + spread)
    settled = _settled(len(x))
    axes.set_ylim(plots.extent((mean - spread)[settled], mean[settled], (mean + spread)[settled]))
    axes.locator_params(axis="y", nbins=4)
    clock.mark(axes, ticks=4)


def _agreement(axes: Axes, y: Floats, value: Floats, color: str) -> None:
    plots.dots(axes, y, value, color)
    if limits := plots.extent(y):
        axes.plot(limits, limits, color=plots.MUTED, linestyle="--", linewidth=0.8, zorder=4)
    axes.set(xlim=limits, ylim=plots.extent(value))


def _curve(axes: Axes, references: NDArray[np.void], model: Posteriors) -> None:
    plots.dots(axes, references["raw"], references["y"])
    low, high = plots.extent(references["raw"]) or (0, 1)
    x = np.linspace(low - 0.15 * (high - low), high + 0.15 * (high - low), 120)
    fitted = model.predict(np.zeros(len(x), np.int64), np.full(len(x), np.nan), x[:, None])
    drawn = model.draw(0, 8, seed=0) @ model.basis(x[:, None]).T
    plots.curve(axes, x, fitted.mean, fitted.lower, fitted.upper, drawn)
    axes.set_ylim(plots.extent(references["y"], fitted.lower, fitted.upper))


def _narrowing(posteriors: list[Posterior]) -> list[Posterior]:
    """Up to four, evenly spaced in the logarithm of n. Below 3 degrees of freedom a contour is vast."""
    usable = [each for each in posteriors if plots.has_contour(each) and each.dof >= 3]
    if not usable:
        return []
    counts = np.array([each.n for each in usable])
    wanted = np.geomspace(max(counts.min(), counts.max() / 64), counts.max(), 4)
    return [usable[index] for index in np.unique(np.abs(counts - wanted[:, None]).argmin(axis=1))]
