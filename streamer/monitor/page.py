"""The page at `/`. It is drawn here, and a few lines of script keep it fresh."""

import math
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from streamer.monitor import api, plots
from streamer.monitor.board import Board

if TYPE_CHECKING:
    import jinja2

ASSETS = {"/page.css": "text/css", "/page.js": "text/javascript", "/icon.svg": "image/svg+xml"}

_UNDEFINED = "\N{EN DASH}"
_UNITS = (("d", 86400), ("h", 3600), ("min", 60))
_ADVICE = {
    "coverage_lost": "Recent references fall outside the interval too often: do not rely on its error bars.",
    "needs_recalibration": "The interval has grown too wide. Give this sensor fresh references.",
    "silent": "Readings have stopped for much longer than is usual for this sensor.",
    "changed": "Its response changed abruptly within the last day, as when a sensor is swapped or moved.",
}


def asset(path: str) -> bytes:
    return (files(__package__) / "assets" / path.removeprefix("/")).read_bytes()


def render(board: Board, query: api.Query) -> str:
    """The fleet, and the sensor that the query names or else the one in most need."""
    spec, fleet = board.settings.spec, api.fleet(board, query)
    key = query.get("key") or next((sensor["key"] for sensor in fleet["sensors"]), None)
    feature = query["feature"] if query.get("feature") in spec.features else spec.features[0]
    sensor = curve = history = refusal = None
    if key is not None:
        try:
            sensor = api.fetch_sensor(board, key)
        except api.Refusal as error:
            refusal = str(error)
        else:
            curve = plots.curve_plot(sensor, spec.features.index(feature), feature)
            history = plots.history_plot(sensor)
    return _template().render(
        fleet=fleet,
        spec=spec,
        key=key,
        feature=feature,
        sensor=sensor,
        curve=curve,
        history=history,
        refusal=refusal,
    )


@cache
def _template() -> "jinja2.Template":
    import jinja2  # Most workers are never asked for the page.

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "figure": _figure,
        "share": _share,
        "age": _age,
        "count": "{:,}".format,
        "words": _words,
    }
    environment.globals |= {"advice": _ADVICE, "frame": plots}
    return environment.from_string(asset("page.html").decode())


def _figure(value: float, digits: int = 3) -> str:
    if not math.isfinite(value):
        return _UNDEFINED
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:#.{digits}g}"


def _share(value: float) -> str:
    return f"{value:.0%}" if math.isfinite(value) else _UNDEFINED


def _age(seconds: float) -> str:
    if not math.isfinite(seconds):
        return _UNDEFINED
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), ("s", 1))
    return f"{seconds / size:,.0f} {unit}"


def _words(name: str) -> str:
    return name.replace("_", " ").capitalize().replace("Ok", "OK")
