"""The report's charts: the fleet's, and a key's."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamer.formats.spool import Rows
from streamer.model.results import STATUSES, WARMING_UP, Floats, Posterior, Records
from streamer.report import plots
from streamer.report.assessment import Assessment
from streamer.report.svg import Axis, Chart, axis_for
from streamer.report.trace import FLAGGED, Trace

MOST_TERMS = 12
_MOST_RECORDS = 100
_PLOTTABLE_MILLISECONDS = (-3e13, 1e14)  # Well within Matplotlib's years, 1 to 9999.


def fleet_charts(assessment: Assessment) -> Iterator[Chart]:
    """How the keys' held-out figures are spread, each series sorted on its own."""
    calibrated, raw, no_sensor = (each.of_keys() for each in assessment.agreement.values())
    slots = np.flatnonzero(calibrated.n)
    if len(slots) < 5:
        return
    coverage = np.full(len(calibrated.n), np.nan)
    coverage[slots] = [100 * assessment.held_out.of(slot)["coverage"] for slot in slots.tolist()]
    error = f"RMS error of {target_name(assessment)}"
    panels: list[tuple[str, str, float | None, dict[str, Floats]]] = [
        ("Error", error, 0, {"calibrated": calibrated.rmse, "no sensor": no_sensor.rmse}),
        ("Coverage", "% inside the interval", 100 * assessment.settings.spec.level, {"calibrated": coverage}),
        ("Slope", "slope on the reference", 1, {"calibrated": calibrated.slope}),
        ("R²", "R² with the reference", None, {"calibrated": calibrated.r2, "raw": raw.r2}),
    ]
    keys = Axis("keys, in rising order", 0, len(slots) + 1)
    shown = np.unique(np.linspace(0, len(slots) - 1, 500).round()).astype(np.int64)
    ranks = shown.astype(np.float64) + 1
    for title, label, ideal, series in panels:
        ranked = {name: np.sort(values[slots])[shown] for name, values in series.items()}
        chart = Chart(title, keys, axis_for(label, np.array([ideal], np.float64), *ranked.values()))
        chart.line(np.array([keys.low, keys.high]), np.array([ideal, ideal], np.float64), "ideal")
        for name, values in ranked.items():
            chart.dots(ranks, values, name.replace(" ", "-"), name if len(ranked) > 1 else "")
            chart.mark_off_scale(ranks, values)
        yield chart


def key_charts(
    assessment: Assessment, slot: int, trace: Trace, posterior: Posterior, records: Records
) -> Iterator[Chart]:
    """Over time, then against the reference, then the curve itself."""
    spec, target = assessment.settings.spec, target_name(assessment)
    points, sample = trace.outline, trace.sample
    clock, position = _clock(points)
    yield _series(clock, position, points, target, spec.level)
    if np.isfinite(points["y"] - points["published"]).any():
        yield _errors(clock, position, points, target)
    if len(sample):
        yield _scatter("Raw against reference", sample, "raw", target, spec.features[0])
    if np.isfinite(sample["held_out"]).any():
        yield _scatter("Held out, against reference", sample, "held_out", target, "calibrated")
    if cycle := trace.daily_cycle():
        chart = Chart("Daily cycle", Axis("hour of the day (UTC)", 0, 23), axis_for(target, *cycle))
        chart.line(np.arange(24.0), cycle[1], "calibrated", "calibrated")
        chart.dots(np.arange(24.0), cycle[0], "reference", "reference")
        yield chart
    if (abs(points["correction"]) > 0).any():
        chart = Chart("Correction", clock, axis_for(f"added to the curve ({target})", points["correction"]))
        x, correction = _with_gaps(position, points["correction"])
        chart.line(x, correction, "calibrated")
        chart.mark_off_scale(position, points["correction"])
        yield chart
    if len(spec.features) == 1 and len(sample) and np.isfinite(posterior.mean).all():
        yield _curve(assessment, slot, sample, posterior, target)
    if len(spec.features) == 1 and plots.has_contour(posterior):
        outline = plots.contour(posterior, spec.level)[::3].T
        axes = (
            axis_for(plots.weight_name(term), each) for term, each in zip(spec.terms, outline, strict=False)
        )
        chart = Chart(f"Posterior, {100 * spec.level:g}% contour", *axes)  # type: ignore[arg-type]
        chart.line(outline[0], outline[1], "calibrated")
        chart.dots(posterior.mean[:1], posterior.mean[1:2], "calibrated")
        yield chart
    if clock.dated and len(records) >= 3:
        records = records.take(np.unique(np.linspace(0, len(records) - 1, _MOST_RECORDS).astype(np.int64)))
        yield from (_weight(clock, records, *each) for each in enumerate(spec.terms[:MOST_TERMS]))


def target_name(assessment: Assessment) -> str:
    settings = assessment.settings
    return (settings.reference or settings).input.target


def _clock(points: Rows) -> tuple[Axis, Floats]:
    """The horizontal axis, and each point's place on it: its time, or its row where few have a time."""
    earliest, latest = _PLOTTABLE_MILLISECONDS
    time = np.where((points["time"] > earliest) & (points["time"] < latest), points["time"], np.nan)
    if np.isfinite(time).mean() > 0.5 and np.nanmax(time) > np.nanmin(time):
        return replace(axis_for("time (UTC)", time), dated=True), time
    rows = points["row"] + 1.0
    return axis_for("row of the input", rows), rows


def _with_gaps(x: Floats, *columns: Floats) -> list[Floats]:
    """Break lines where the sensor was silent."""
    steps = np.diff(x)
    usual = np.quantile(steps[steps > 0], 0.9) if (steps > 0).any() else np.inf
    gaps = np.flatnonzero(steps > 10 * usual) + 1
    return [np.insert(column, gaps, np.nan) for column in (x, *columns)]


def _settled(points: Rows) -> NDArray[np.bool_]:
    """The points whose intervals an axis should hold. The first are vast, and would hide the rest."""
    return np.asarray((points["status"] != WARMING_UP) & (np.arange(len(points)) >= len(points) // 8))


def _series(clock: Axis, position: Floats, points: Rows, target: str, level: float) -> Chart:
    rows = ~points["joined"]
    readings = points[rows]
    warm = readings[_settled(readings)]
    scale = axis_for(
        target, points["y"], warm["published_lower"], warm["published_upper"], readings["published"]
    )
    chart = Chart("Calibrated values and references", clock, scale, "wide")
    fields = (readings[name] for name in ("published", "published_lower", "published_upper"))
    x, mean, lower, upper = _with_gaps(position[rows], *fields)
    chart.band(x, lower, upper, "interval", f"{100 * level:g}% interval")
    chart.dots(position, points["y"], "reference", "reference")
    chart.line(x, mean, "calibrated", "calibrated")
    if len(held_out := position[np.isfinite(points["held_out"])]):
        chart.line(held_out[[0, 0]], np.array([scale.low, scale.high]), "ideal", "held out from here")
    chart.mark_off_scale(np.r_[position, x], np.r_[points["y"], mean])
    return chart


def _errors(clock: Axis, position: Floats, points: Rows, target: str) -> Chart:
    error = points["y"] - points["published"]
    # A joined reference has its own interval, which is the one that it is judged by.
    judged = points["joined"] if points["joined"].any() else np.ones(len(points), np.bool_)
    edges = (points[name] - points["published"] for name in ("published_lower", "published_upper"))
    lower, upper = (edge[judged] for edge in edges)
    warm = _settled(points[judged])
    chart = Chart("Reference less calibrated value", clock, axis_for(target, error, lower[warm], upper[warm]))
    chart.shape = "strip"
    x, lower, upper = _with_gaps(position[judged], lower, upper)
    chart.band(x, lower, upper, "interval")
    chart.dots(position, error, "reference")
    chart.mark_off_scale(position, error)
    for status in FLAGGED:
        rows = points["status"] == status
        chart.dots(position[rows], error[rows], f"flag {STATUSES[status]}", STATUSES[status])
    return chart


def _scatter(title: str, sample: Rows, field: str, target: str, label: str) -> Chart:
    sample = sample[np.isfinite(sample[field])]
    y, value = sample["y"], sample[field]
    chart = Chart(title, axis_for(f"reference ({target})", y), axis_for(label, value))
    ends = np.array([max(chart.x.low, chart.y.low), min(chart.x.high, chart.y.high)])
    if ends[0] < ends[1]:
        chart.line(ends, ends, "ideal")
    chart.dots(y, value, "raw" if field == "raw" else "calibrated")
    chart.mark_off_scale(y, value)
    return chart


def _curve(assessment: Assessment, slot: int, sample: Rows, posterior: Posterior, target: str) -> Chart:
    """The curve of the coefficients alone, with no correction, so that it matches their table."""
    model = assessment.bank.posteriors
    across = axis_for(assessment.settings.spec.features[0], sample["raw"])
    x = np.linspace(across.low, across.high, 30)
    basis = model.basis(x[:, None])
    mean = basis @ posterior.mean
    predicted = model.predict(np.full(len(x), slot), np.full(len(x), np.nan), x[:, None])
    half_width = (predicted.upper - predicted.lower) / 2
    chart = Chart("Final curve", across, axis_for(target, sample["y"], mean))
    chart.band(x, mean - half_width, mean + half_width, "interval")
    chart.dots(sample["raw"], sample["y"], "reference")
    if np.isfinite(posterior.covariance).all():
        for number, weights in enumerate(model.draw(slot, 5, seed=0)):
            chart.line(x, basis @ weights, "raw", "" if number else "posterior draws")
    chart.line(x, mean, "calibrated", "curve")
    chart.mark_off_scale(sample["raw"], sample["y"])
    return chart


def _weight(clock: Axis, records: Records, index: int, term: str) -> Chart:
    mean, spread = records.mean[:, index], 2 * np.sqrt(records.covariance[:, index, index])
    settled = slice(len(mean) // 4, None)  # The first estimates swing widely, and would hide the rest.
    scale = axis_for("coefficient", (mean - spread)[settled], (mean + spread)[settled], mean[settled])
    chart = Chart(plots.weight_name(term), clock, scale)
    chart.band(records.time, mean - spread, mean + spread, "interval")
    chart.line(records.time, mean, "calibrated")
    return chart
