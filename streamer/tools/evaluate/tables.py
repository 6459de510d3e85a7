"""An evaluation as text for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from streamer.report.scores import age_label, number
from streamer.tools.evaluate.trial import Protocol

_COLUMNS = {
    "n": ("n", "d"),
    "rmse": ("RMSE", "#.4g"),
    "nrmse": ("NRMSE", ".1%"),
    "bias": ("bias", "#.3g"),
    "slope": ("slope", "#.3g"),
    "intercept": ("intercept", "#.3g"),
    "r2": ("R²", ".3f"),
    "expanded_uncertainty": ("REU", ".1%"),
    "coverage": ("coverage", ".1%"),
    "completeness": ("complete", ".1%"),
}
"""The heading and the format of each figure."""


def method(protocol: Protocol) -> str:
    return (
        f"Each key learned its first {_duration(protocol.train)} of references, and was scored on the rest "
        f"without learning them, in means over {_duration(protocol.average)}."
    )


def summary(rankings: Mapping[str, list[dict[str, Any]]], protocol: Protocol) -> str:
    blocks = [method(protocol)]
    for target, ranking in rankings.items():
        for figures in ranking:
            blocks += _configuration(figures, target)
        if len(ranking) > 1:
            rows = [
                [
                    f"{each['rank']}. {each['config']}",
                    number(each["shared_rmse"]),
                    *_cells(each["fleet"], ["coverage"]),
                ]
                for each in ranking
            ]
            blocks.append(_table([[f"best first {target}", "RMSE on shared periods", "coverage"], *rows]))
    return "\n\n".join(blocks)


def _configuration(figures: dict[str, Any], target: str) -> Iterator[str]:
    fleet = figures["fleet"]
    names = [name for name in _COLUMNS if name in fleet]
    rows = [[f"{figures['config']} {target}", "", *_headings(names)]]
    for key, each in _keys_and_fleet(figures):
        rows += [[key, "calibrated", *_cells(each, names)], ["", "raw", *_cells(each["raw"], names)]]
    yield _table(rows, left=2)

    notes = [f"With no sensor, guessing the mean of training, the RMSE is {number(fleet['no_sensor_rmse'])}."]
    if fleet["sd"] >= 0:
        calibrated, raw = (
            f"SD {number(each['sd'], '#.3g')}, CV {number(each['cv'], '.1%')}"
            for each in (fleet, fleet["raw"])
        )
        notes.append(f"Between co-located sensors: {calibrated} (raw: {raw}).")
    yield "\n".join(notes)

    names = ["n", "rmse", "bias", "coverage"]
    rows = [[age_label(row), *_cells(row, names)] for row in figures["by_age"]]
    yield _table([["since calibration", *_headings(names)], *rows])

    if borrowed := figures.get("never_referenced"):
        names = [name for name in _COLUMNS if name in borrowed["fleet"]]
        rows = [[key, *_cells(each, names)] for key, each in _keys_and_fleet(borrowed)]
        yield _table([["if never referenced", *_headings(names)], *rows])


def _keys_and_fleet(figures: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    return [*figures["keys"].items(), ("(fleet)", figures["fleet"])]


def _headings(names: list[str]) -> list[str]:
    return [_COLUMNS[name][0] for name in names]


def _cells(figures: dict[str, Any], names: list[str]) -> list[str]:
    return [number(figures[name], _COLUMNS[name][1]) if name in figures else "" for name in names]


def _table(rows: list[list[str]], left: int = 1) -> str:
    """Columns of equal width. A key is the user's text, so one that could steer a terminal is quoted."""
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    forms = [f"{'<' if column < left else '>'}{width}" for column, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, forms)).rstrip() for row in rows)


def _duration(seconds: float) -> str:
    units = {"day": 86_400, "hour": 3600, "minute": 60}
    unit, length = next(
        ((unit, length) for unit, length in units.items() if seconds % length == 0), ("second", 1)
    )
    return f"{seconds / length:g} {unit}{'s' * (seconds != length)}"
