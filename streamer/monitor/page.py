"""The page at `/`. It is drawn here from the API's answers, and a short script keeps it fresh."""

import math
from datetime import UTC, datetime
from functools import cache
from http import HTTPStatus
from importlib.resources import files
from typing import TYPE_CHECKING
from urllib.parse import urlencode

import msgspec

from streamer.monitor import api, listing, plots, wording
from streamer.monitor.attention import REASONS
from streamer.monitor.observer import Monitor
from streamer.monitor.query import Elsewhere, Json, Query, Refusal
from streamer.monitor.workers import ask_worker

if TYPE_CHECKING:
    import jinja2

ASSETS = {"/page.css": "text/css", "/page.js": "text/javascript", "/icon.svg": "image/svg+xml"}
ROWS = 25

_LIST = ("search", "show", "only", "after", "before")
_SENSOR = ("key", "target", "feature")
_UNDEFINED = "\N{EN DASH}"
_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def asset(path: str) -> bytes:
    return (files(__package__) / "assets" / path.removeprefix("/")).read_bytes()


def render(monitor: Monitor, query: Query) -> str:
    """The fleet, and the sensor that the query names or else the first in the list."""
    view = {name: query[name] for name in (*_LIST, *_SENSOR) if query.get(name)}
    fleet = _fleet(monitor, view, query.get("held"))
    wanted = {name: view[name] for name in _SENSOR if name in view}
    if "key" not in wanted and fleet["sensors"]:
        wanted = {name: fleet["sensors"][0][name] for name in ("key", "target")}
    sensor = refusal = None
    if "key" in wanted:
        try:
            sensor = _sensor(monitor, wanted)
        except Refusal as error:
            refusal = str(error)

    def link(**changes: str | None) -> str:
        return "?" + urlencode({name: value for name, value in {**view, **changes}.items() if value})

    return _template().render(
        fleet=fleet,
        view=view,
        link=link,
        targets=[target for target in monitor.settings.by_target if target],
        key=wanted.get("key"),
        sensor=sensor,
        refusal=refusal,
        held="held" in query,
    )


def _fleet(monitor: Monitor, view: Query, held: str | None) -> Json:
    """A page of the list. If the browser holds some rows in place, it has those, with fresh figures."""
    question = {name: view[name] for name in _LIST if name in view}
    question |= {"target": view.get("only", ""), "limit": str(ROWS)}
    fleet = listing.sensors(monitor, question)
    if held:
        rows = {row["id"]: row for row in listing.sensors(monitor, {"ids": held})["sensors"]}
        fleet["sensors"] = [rows[each] for each in msgspec.json.decode(held) if each in rows]
    return fleet


def _sensor(monitor: Monitor, query: Query) -> Json:
    """From whichever worker holds the key, so that a browser need reach only one."""
    try:
        return api.sensor(monitor, query)
    except Elsewhere as elsewhere:
        reply = ask_worker(elsewhere.worker, "/api/sensor", query)
        if reply.status != HTTPStatus.OK:
            raise Refusal(HTTPStatus.BAD_GATEWAY, f"{elsewhere}: {reply.body['error']}") from None
        return reply.body


@cache
def _template() -> "jinja2.Template":
    import jinja2  # Most workers are never asked for the page.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": _figure,
        "margin": lambda value: f"± {_figure(value)}".replace(f"± {_UNDEFINED}", _UNDEFINED),
        "share": _share,
        "age": _age,
        "date": _date,
        "count": "{:,}".format,
        "words": wording.title,
        "sentence": lambda text: f"{text[0].upper()}{text[1:]}.",
    }
    environment.globals |= {
        "wording": wording,
        "plots": plots,
        "REASONS": REASONS,
        "FILTERS": listing.FILTERS,
    }
    return environment.get_template("page.html")


def _figure(value: float | None, digits: int = 3) -> str:
    if value is None or not math.isfinite(value):
        return _UNDEFINED
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:#.{digits}g}"


def _share(value: float | None) -> str:
    return _UNDEFINED if value is None or not math.isfinite(value) else f"{value:.0%}"


def _age(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return _UNDEFINED
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), ("s", 1))
    return f"{seconds / size:,.0f} {unit}"


def _date(milliseconds: float | None) -> str:
    if milliseconds is None or not 0 <= milliseconds < 1000 * plots.LAST_DATE:
        return _UNDEFINED
    return f"{datetime.fromtimestamp(milliseconds / 1000, UTC):%Y-%m-%d %H:%M:%S}"
