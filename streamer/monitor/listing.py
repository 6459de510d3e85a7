"""`/api/sensors`: search, filter and page through the keys of every worker.

Each worker lists its own keys from its last census, without the loop, and the one that was asked merges the
lists. Keys are in the order of their gravest reason for attention, and then of their names, so a row moves
only when its reason changes.
"""

import heapq
import re
from collections import Counter
from http import HTTPStatus
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamer.model.results import STATUSES, Integers
from streamer.monitor.attention import REASONS
from streamer.monitor.observer import Monitor
from streamer.monitor.query import LOOP_PATIENCE, Json, Query, Refusal, chosen_target, page_size
from streamer.monitor.table import Sensors

FILTERS = tuple(dict.fromkeys(("attention", *REASONS, *STATUSES, "frozen")))
"""What `show=` may be."""
_PARAMETERS = ("search", "show", "target", "after", "before", "limit", "ids")


class _Place(NamedTuple):
    """Where a key comes in the list."""

    level: int
    """The index of its gravest reason in REASONS; past their end if it has none."""
    key: str
    target: str
    partition: int

    @property
    def id(self) -> str:
        return f"{self.partition}:{self.target}:{self.key}"

    @property
    def cursor(self) -> str:
        return f"{self.level}:{self.id}"

    @classmethod
    def parse(cls, cursor: str) -> "_Place":
        if not (parts := re.fullmatch("([0-9]{1,2}):([0-9]{1,9}):([^:]*):(.*)", cursor, re.DOTALL)):
            raise Refusal(HTTPStatus.BAD_REQUEST, "after and before take the next and previous of an answer")
        return cls(int(parts[1]), parts[4], parts[3], int(parts[2]))


def sensors(monitor: Monitor, query: Query) -> Json:
    own = _own_sensors(monitor, query)
    if "local" in query:
        return own
    parts, workers = [own], list(own["workers"])
    question = {name: query[name] for name in _PARAMETERS if name in query}
    for reply in monitor.others.ask(monitor.workers, monitor.url, "/api/sensors", question):
        if reply.status == HTTPStatus.OK and reply.body.get("name") == monitor.settings.name:
            parts.append(reply.body)
            workers += reply.body["workers"]
        else:
            problem = reply.body.get("error", "it serves another fleet; check its http.url")
            workers.append({"url": reply.url, "state": "unreachable", "problem": problem, "counted": False})

    listed = [sensor for part in parts for sensor in part["sensors"]]
    listed.sort(key=lambda sensor: _Place.parse(sensor["cursor"]))
    page = listed[-page_size(query) :] if "before" in query else listed[: page_size(query)]
    counts: Counter[str] = Counter()
    for part in parts:
        counts.update(part["counts"])
    matches = sum(part["matches"] for part in parts)
    skipped = sum(part["skipped"] for part in parts) + (len(listed) - len(page) if "before" in query else 0)
    return _answer(monitor, workers, counts, page, matches, skipped)


def condition(monitor: Monitor) -> Json:
    """This worker's `state`, and the `problem` that keeps its figures from being current, if any."""
    health, waited = monitor.health, monitor.clock() - monitor.last_turn
    lag = sum(monitor.store.lag.values())
    busy = f"it has been restoring or waiting for its store for {waited:.0f} s"
    problems = {
        "failing": health.why_failing(),
        "stuck": health.why_stuck(),
        "starting": health.why_not_ready() or (None if monitor.counted else "counting its sensors"),
        "waiting": busy if waited > LOOP_PATIENCE else None,
        "behind": None if monitor.listening.caught_up else f"{lag:,} messages are still to be read",
    }
    state = next((state for state, problem in problems.items() if problem), "running")
    # A worker that is behind has all its keys. In any other trouble it may lack some.
    counted = state in ("running", "behind")
    return {"url": monitor.url, "state": state, "problem": problems.get(state), "counted": counted}


def _answer(
    monitor: Monitor, workers: list[Json], counts: Any, page: list[Json], matches: int, skipped: int
) -> Json:
    return {
        "name": monitor.settings.name,
        "workers": workers,
        "counts": counts,
        "matches": matches,
        "skipped": skipped,
        "previous": page[0]["cursor"] if page and skipped else None,
        "next": page[-1]["cursor"] if page and skipped + len(page) < matches else None,
        "sensors": page,
    }


def _own_sensors(monitor: Monitor, query: Query) -> Json:
    census, store = monitor.census, monitor.store
    target = chosen_target(monitor, query) if query.get("target") else None
    chunks = [chunk for share in census.shares.values() for chunk in share.listed]
    page, matches, skipped = _page([each for each in chunks if target in (None, each.table.target)], query)

    keys = census.counts(target)
    counts = {**keys.statuses, **keys.reasons, "attention": keys.in_need, "frozen": keys.frozen}
    counts = dict.fromkeys(FILTERS, 0) | counts | {"keys": keys.statuses.total()}
    counts |= {
        "events": store.events,
        "rejects": sum(dict(store.rejects).values()),
        "lag": sum(store.lag.values()),
    }
    worker = {**condition(monitor), "census_age": monitor.wall_clock() - census.moment.wall_time}
    listed = [{**sensor, "worker": monitor.url} for sensor in page]
    return _answer(monitor, [worker], counts, listed, matches, skipped)


def _page(chunks: list[Sensors], query: Query) -> tuple[list[Json], int, int]:
    """The page that the query asks for, how many keys match, and how many of those come before the page."""
    size, backwards = page_size(query), "before" in query
    nearest = heapq.nlargest if backwards else heapq.nsmallest
    cursor = _Place.parse(text) if (text := query.get("before", query.get("after"))) is not None else None
    show, ids = _filter(query), _ids(query)
    candidates: list[tuple[_Place, Sensors, int]] = []
    matches = earlier = 0
    for chunk in chunks:
        rows = _matching_rows(chunk, show, query.get("search", ""), ids)
        matches += len(rows)
        target, partition = chunk.table.target, chunk.table.partition
        names = np.array(chunk.keys, object)[rows]
        levels = np.argmax(
            [*(chunk.columns[reason][rows] for reason in REASONS), np.ones(len(rows), bool)], 0
        )
        if cursor:
            # The cursor's own key is on neither page, so it is counted with the side that is left out.
            own, theirs = (target, partition), (cursor.target, cursor.partition)
            by_name = (
                names >= cursor.key if own > theirs or (own == theirs and backwards) else names > cursor.key
            )
            later = (levels > cursor.level) | ((levels == cursor.level) & by_name)
            earlier += len(rows) - int(np.count_nonzero(later))
            rows, names, levels = (column[later != backwards] for column in (rows, names, levels))
        best = nearest(size, zip(levels.tolist(), names.tolist(), rows.tolist(), strict=True))
        candidates += [(_Place(level, key, target, partition), chunk, row) for level, key, row in best]
    page = [
        {**chunk.records([row])[0], "id": place.id, "cursor": place.cursor}
        for place, chunk, row in sorted(nearest(size, candidates, key=itemgetter(0)), key=itemgetter(0))
    ]
    return page, matches, earlier - len(page) if backwards else earlier


def _matching_rows(chunk: Sensors, show: str, search: str, ids: set[str] | None) -> Integers:
    columns = chunk.columns
    if not show:
        wanted = np.ones(len(chunk.keys), bool)
    elif show == "attention":
        wanted = np.any([columns[reason] for reason in REASONS], axis=0)
    else:
        wanted = columns[show] if show in columns else columns["status"] == STATUSES.index(show)
    if part := search.strip().casefold():
        wanted = wanted & np.array([part in key.casefold() for key in chunk.keys], bool)
    if ids is not None:
        prefix = _Place(0, "", chunk.table.target, chunk.table.partition).id
        keys = {each.removeprefix(prefix) for each in ids if each.startswith(prefix)}
        wanted = wanted & np.array(list(map(keys.__contains__, chunk.keys)), bool)
    return np.flatnonzero(wanted)


def _filter(query: Query) -> str:
    show = query.get("show", "")
    if show and show not in FILTERS:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"show must be one of {', '.join(FILTERS)}")
    return show


def _ids(query: Query) -> set[str] | None:
    try:
        return msgspec.json.decode(query["ids"], type=set[str]) if "ids" in query else None
    except msgspec.DecodeError:
        raise Refusal(
            HTTPStatus.BAD_REQUEST, "ids must be a JSON list of the ids of an earlier answer"
        ) from None
