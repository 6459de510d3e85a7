"""The read-only API. The loop only copies a key's state; the work on that copy is done by the caller."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar

import numpy as np

from streamer.model.posteriors import Posteriors
from streamer.model.results import STATUSES, Floats, Posterior, Predictions
from streamer.monitor.attention import REASONS
from streamer.monitor.board import Board
from streamer.monitor.recent import COLUMNS
from streamer.monitor.watch import Sensors

Answer = TypeVar("Answer")
Query = Mapping[str, str]
Json = dict[str, Any]

MOST_KEYS_A_PAGE = 1000
_PATIENCE = 5.0
_LATEST_TIME = 1e15


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, slots=True)
class Sensor:
    """A copy of all that the worker knows of one key."""

    figures: Json
    posterior: Posterior
    model: Posteriors
    """The key is its slot 0."""
    readings: Floats
    references: Floats

    def predict(self, x: Floats, time: float = math.nan) -> Predictions:
        return self.model.predict(np.zeros(len(x), np.int64), np.full(len(x), time), x)


def fetch_sensor(board: Board, key: str) -> Sensor:
    def copy() -> tuple[Sensors, Posterior, Floats, tuple[Floats, Floats]]:
        for watch in board.watches.values():
            if (slot := watch.calibrator.slots.get(key)) is not None:
                return (
                    watch.look([key], board.census.fleet_time),
                    watch.calibrator.posterior(key),
                    watch.calibrator.posteriors.read(np.array([slot])),
                    board.recent.read(watch.follow(slot)),
                )
        if not board.ready:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "this worker is joining its group or restoring")
        held = ", ".join(map(str, sorted(board.watches))) or "none"
        raise Refusal(
            HTTPStatus.NOT_FOUND,
            f"this worker does not own the key {key!r} (its partitions: {held}); "
            "another worker may, or the key has sent nothing yet",
        )

    sensors, posterior, state, recent = _ask(board, copy)
    model = Posteriors(board.settings.spec)
    model.add(1)
    model.write([0], state)
    return Sensor(sensors.records()[0], posterior, model, *recent)


def fleet(board: Board, query: Query) -> Json:
    census = board.census
    counts = census.counts()
    ranked = [
        pair
        for share in census.shares.values()
        for pair in zip(share.shown.columns["rank"].tolist(), share.shown.records(), strict=True)
    ]
    ranked.sort(key=lambda pair: (-pair[0], pair[1]["key"]))
    return {
        "name": board.settings.name,
        "ready": board.ready,
        "healthy": board.healthy,
        "partitions": sorted(board.watches),
        "events": board.totals.events,
        "rejects": sum(dict(board.totals.rejects).values()),
        "lag": sum(board.lag.values()),
        "keys": counts.statuses.total(),
        "statuses": {status: counts.statuses[status] for status in STATUSES},
        "in_need": counts.in_need,
        "attention": {reason: counts.reasons[reason] for reason in REASONS},
        "sensors": [sensor for _, sensor in ranked],
    }


def keys(board: Board, query: Query) -> Json:
    limit = query.get("limit", str(MOST_KEYS_A_PAGE))
    if not re.fullmatch("[0-9]{1,4}", limit) or not 1 <= int(limit) <= MOST_KEYS_A_PAGE:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"limit must be a whole number from 1 to {MOST_KEYS_A_PAGE}")
    cursor = re.fullmatch("([0-9]{1,9})-([0-9]{1,12})", query.get("cursor", "0-0"))
    if not cursor:
        raise Refusal(HTTPStatus.BAD_REQUEST, 'cursor must be the "next" of an earlier answer')
    first_partition, first_slot = map(int, cursor.groups())

    def page() -> tuple[list[Sensors], str | None]:
        found, room = [], int(limit)
        for partition, watch in sorted(board.watches.items()):
            if partition >= first_partition:
                start = first_slot if partition == first_partition else 0
                stretch = watch.calibrator.keys[start : start + room]
                found.append(watch.look([key for key in stretch if key is not None], board.census.fleet_time))
                room -= len(stretch)
                if start + len(stretch) < len(watch.calibrator.keys):
                    return found, f"{partition}-{start + len(stretch)}"
        return found, None

    found, following = _ask(board, page)
    return {"keys": [sensor for sensors in found for sensor in sensors.records()], "next": following}


def posterior(board: Board, query: Query) -> Json:
    key = _required(query, "key")
    return {"key": key, **fetch_sensor(board, key).posterior.as_dict()}


def readings(board: Board, query: Query) -> Json:
    sensor = fetch_sensor(board, _required(query, "key"))

    def listed(rows: Floats) -> list[Json]:
        return [dict(zip(COLUMNS, row, strict=False), x=row[len(COLUMNS) :]) for row in rows.tolist()]

    return {**sensor.figures, "readings": listed(sensor.readings), "references": listed(sensor.references)}


def predict(board: Board, query: Query) -> Json:
    spec, key = board.settings.spec, _required(query, "key")
    x = [_number(text, "x", spec.feature_limit) for text in _required(query, "x").split(",")]
    if len(x) != len(spec.features):
        wanted = ", ".join(spec.features)
        raise Refusal(
            HTTPStatus.BAD_REQUEST, f"x needs a number for each feature ({wanted}), with commas between"
        )
    time = _number(query["time"], "time", _LATEST_TIME) if "time" in query else math.nan
    made = fetch_sensor(board, key).predict(np.array([x]), time)
    figures = ("mean", "variance", "model_variance", "lower", "upper", "n", "reference_age")
    answer = {name: getattr(made, name)[0].item() for name in figures}
    return {"key": key, "x": x, **answer, "status": STATUSES[made.status[0]]}


def _ask(board: Board, question: Callable[[], Answer]) -> Answer:
    try:
        return board.ask(question, _PATIENCE)
    except TimeoutError:
        raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the worker is restoring or stuck; try again") from None


def _required(query: Query, name: str) -> str:
    if name not in query:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"the query needs {name}=")
    return query[name]


def _number(text: str, name: str, limit: float) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) <= limit:
        raise Refusal(
            HTTPStatus.BAD_REQUEST, f"{name} must be a number no larger than {limit:g}, not {text!r}"
        )
    return value
