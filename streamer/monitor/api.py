"""The read-only API. The loop only copies a key's state; the work on that copy is done by the caller."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

import numpy as np

from streamer.errors import StreamerError
from streamer.model.bank import Bank
from streamer.model.results import STATUSES, Floats, Posterior, Predictions
from streamer.monitor import listing
from streamer.monitor.attention import REASONS
from streamer.monitor.observer import Monitor
from streamer.monitor.plots import usual_span
from streamer.monitor.query import (
    Elsewhere,
    Json,
    Query,
    Refusal,
    chosen_target,
    number,
    on_loop,
    page_size,
    required,
)
from streamer.monitor.recent import COLUMNS
from streamer.monitor.table import Moment, Sensors

_LATEST_TIME = 1e15
_CURVE_POINTS = 60
_RECORDS_IN_BRIEF = 8
_HISTORY_PATIENCE = 30.0
_BRIEF_PATIENCE = 0.5


@dataclass(frozen=True, slots=True)
class Sensor:
    """A copy of all that the worker knows of one key and target."""

    figures: Json
    posterior: Posterior
    model: Bank
    """The key is its slot 0."""
    readings: Floats
    references: Floats
    minimum: float
    version: tuple[int, ...]
    """The id of the latest calibration record of each of the key's targets."""

    def predict(self, x: Floats, time: float = math.nan) -> Predictions:
        return self.model.predict(np.zeros(len(x), np.int64), np.full(len(x), time), x)


def fleet(monitor: Monitor, query: Query) -> Json:
    census, store = monitor.census, monitor.store
    counts = census.counts()
    ranked = [
        pair
        for share in census.shares.values()
        for pair in zip(share.shown.columns["rank"].tolist(), share.shown.records(), strict=True)
    ]
    ranked.sort(key=lambda pair: (-pair[0], pair[1]["key"]))
    return {
        "name": monitor.settings.name,
        **listing.condition(monitor),
        "ready": not monitor.health.why_not_ready(),
        "healthy": not monitor.health.why_unhealthy(),
        "partitions": sorted(monitor.partitions),
        "events": store.events,
        "rejects": sum(dict(store.rejects).values()),
        "lag": sum(store.lag.values()),
        "keys": counts.statuses.total(),
        "statuses": {status: counts.statuses[status] for status in STATUSES},
        "in_need": counts.in_need,
        "attention": {reason: counts.reasons[reason] for reason in REASONS},
        "frozen": counts.frozen,
        "sensors": [sensor for _, sensor in ranked],
    }


def keys(monitor: Monitor, query: Query) -> Json:
    limit = page_size(query)
    cursor = re.fullmatch("([0-9]{1,9})-([0-9]{1,12})", query.get("cursor", "0-0"))
    if not cursor:
        raise Refusal(HTTPStatus.BAD_REQUEST, 'cursor must be the "next" of an earlier answer')
    first_table, first_slot = map(int, cursor.groups())

    def page() -> tuple[list[Sensors], str | None]:
        found, room = [], limit
        for place, name in list(enumerate(sorted(monitor.tables)))[first_table:]:
            table, start = monitor.tables[name], first_slot if place == first_table else 0
            stretch = table.calibrator.keys[start : start + room]
            found.append(table.assess_now(stretch, _now(monitor)))
            room -= len(stretch)
            if start + len(stretch) < len(table.calibrator.keys):
                return found, f"{place}-{start + len(stretch)}"
        return found, None

    found, following = on_loop(monitor, page)
    return {"keys": [sensor for sensors in found for sensor in sensors.records()], "next": following}


def posterior(monitor: Monitor, query: Query) -> Json:
    return {"key": required(query, "key"), **_fetch(monitor, query).posterior.as_dict()}


def readings(monitor: Monitor, query: Query) -> Json:
    return _readings(_fetch(monitor, query))


def predict(monitor: Monitor, query: Query) -> Json:
    texts = required(query, "x").split(",")
    time = number(query["time"], "time", _LATEST_TIME) if "time" in query else math.nan
    sensor = _fetch(monitor, query)
    spec = sensor.model.spec
    x = [number(text, "x", spec.feature_limit) for text in texts]
    if len(x) != len(spec.features):
        wanted = ", ".join(spec.features)
        raise Refusal(
            HTTPStatus.BAD_REQUEST, f"x needs a number for each feature ({wanted}), with commas between"
        )
    made = sensor.predict(np.array([x]), time)
    figures = ("mean", "variance", "model_variance", "lower", "upper", "n", "reference_age", "correction")
    answer = {name: getattr(made, name)[0].item() for name in figures}
    answer |= {name: max(answer[name], sensor.minimum) for name in ("mean", "lower", "upper")}
    named = {"status": STATUSES[made.status[0]], "calibration": made.calibration[0].item() or None}
    return {"key": query["key"], "x": x, **answer, **named}


def history(monitor: Monitor, query: Query) -> Json:
    records = _history(monitor, _fetch(monitor, query), _HISTORY_PATIENCE)
    return {"key": query["key"], "records": records}


def sensor(monitor: Monitor, query: Query) -> Json:
    """All that the page shows of one key."""
    found = _fetch(monitor, query)
    spec = found.model.spec
    try:
        records, problem = _history(monitor, found, _BRIEF_PATIENCE), None
    except Refusal as refusal:
        records, problem = [], str(refusal)
    estimate = monitor.census.pool(found.figures["target"])
    feature = query["feature"] if query.get("feature") in spec.features else spec.features[0]
    return {
        **_readings(found),
        "worker": monitor.url,
        "features": spec.features,
        "level": spec.level,
        "tolerance": spec.tolerance,
        "posterior": found.posterior.as_dict(),
        "pool": estimate.as_dict() if estimate else None,
        "curve": _curve(found, feature),
        "history": {"count": len(records), "latest": records[-_RECORDS_IN_BRIEF:], "problem": problem},
    }


def pool(monitor: Monitor, query: Query) -> Json:
    estimate = monitor.census.pool(chosen_target(monitor, query))
    if estimate is None:
        raise Refusal(
            HTTPStatus.NOT_FOUND, "there is no fleet's curve: it needs model.pool, and keys with references"
        )
    return estimate.as_dict()


PATHS: dict[str, Callable[[Monitor, Query], Json]] = {
    f"/api/{answer.__name__}": answer
    for answer in (listing.sensors, sensor, fleet, keys, posterior, predict, readings, history, pool)
}


def _fetch(monitor: Monitor, query: Query) -> Sensor:
    """The key that the query names. Raises `Elsewhere` if another worker holds it."""
    key, target = required(query, "key"), chosen_target(monitor, query)

    def copy() -> Sensor | None:
        holders = [table for table in monitor.tables.values() if key in table.calibrator.slots]
        figures = [table.assess_now([key], _now(monitor)).records()[0] for table in holders]
        for table, own in zip(holders, figures, strict=True):
            if table.name.target == target:
                calibrator = table.calibrator
                model = calibrator.bank.copy([key])
                version = tuple(each["calibration"] for each in figures)
                return Sensor(
                    own, calibrator.posterior(key), model, *table.recent(key), table.minimum, version
                )
        if holders:
            raise Refusal(
                HTTPStatus.NOT_FOUND, f"the key {key!r} has sent no reading for the target {target}"
            )
        return None

    if monitor.tables and (found := on_loop(monitor, copy)):
        return found

    doubts = [f"this worker: {why}"] if (why := monitor.health.why_not_ready()) else []
    if "local" not in query:
        question = {"key": key, "target": target}
        for reply in monitor.others.ask(monitor.workers, monitor.url, "/api/posterior", question):
            if reply.status == HTTPStatus.OK:
                raise Elsewhere(key, reply.url)
            if reply.status != HTTPStatus.NOT_FOUND:
                doubts.append(f"{reply.url or 'the list of workers'}: {reply.body['error']}")
    if doubts:
        raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, f"cannot tell who has the key {key!r} ({doubts[0]})")
    if "local" in query:
        raise Refusal(HTTPStatus.NOT_FOUND, f"this worker does not own the key {key!r}")
    raise Refusal(
        HTTPStatus.NOT_FOUND, f"the key {key!r} is unknown: it has sent no usable reading, or was reset"
    )


def _now(monitor: Monitor) -> Moment:
    return monitor.census.moment._replace(wall_time=monitor.wall_clock())


def _readings(sensor: Sensor) -> Json:
    def listed(rows: Floats) -> list[Json]:
        return [dict(zip(COLUMNS, row, strict=False), x=row[len(COLUMNS) :]) for row in rows.tolist()]

    return {**sensor.figures, "readings": listed(sensor.readings), "references": listed(sensor.references)}


def _history(monitor: Monitor, sensor: Sensor, patience: float) -> list[Json]:
    if monitor.history is None:
        raise Refusal(HTTPStatus.NOT_FOUND, "this worker keeps no calibration records")
    try:
        records = monitor.histories.get(monitor.history, sensor.figures["key"], sensor.version, patience)
    except StreamerError as error:
        raise Refusal(
            HTTPStatus.SERVICE_UNAVAILABLE, f"cannot read the calibration records: {error}"
        ) from None
    if records is None:
        raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the calibration records are still being read")
    return [record for record in records if record.get("target", "") == sensor.figures["target"]]


def _curve(sensor: Sensor, feature: str) -> Json | None:
    """The calibration along one feature, with the others held at their usual values."""
    column = sensor.model.spec.features.index(feature)
    read, referenced = sensor.readings[:, len(COLUMNS) :], sensor.references[:, len(COLUMNS) :]
    centre, low, high = sensor.model.posteriors.feature_ranges(0)
    seen = np.concatenate([read, referenced])
    if len(seen):
        centre = np.where(np.isfinite(centre), centre, np.median(seen, axis=0))
    if not np.isfinite(centre).all():
        return None

    def along(values: Floats) -> Floats:
        x = np.tile(centre, (len(values), 1))
        x[:, column] = values
        return x

    known = seen[:, column] if len(seen) >= _CURVE_POINTS else [*seen[:, column], low[column], high[column]]
    grid = np.linspace(*usual_span(np.array(known)), _CURVE_POINTS)
    made = sensor.predict(along(grid))
    # Each reference is moved by what the other features explain, so that it can be compared with this curve.
    explained = sensor.predict(referenced).mean - sensor.predict(along(referenced[:, column])).mean
    return {
        "feature": feature,
        "x": grid.tolist(),
        **{name: getattr(made, name).tolist() for name in ("mean", "lower", "upper")},
        "reference_x": referenced[:, column].tolist(),
        "reference_y": (sensor.references[:, COLUMNS.index("y")] - explained).tolist(),
    }
