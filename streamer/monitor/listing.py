"""`/api/sensors`: search, filter and page through the keys of every worker.

Each worker lists its own keys from its last census, without the loop, and the one that was asked merges the
lists. Keys are in the order of their gravest reason for attention, and then of their names, so a row moves
only when its reason changes.
"""

from __future__ import annotations

from collections import Counter
from http import HTTPStatus
from itertools import accumulate
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from streamer.model.results import STATUSES
from streamer.monitor.attention import REASONS
from streamer.monitor.census import Census
from streamer.monitor.observer import Monitor
from streamer.monitor.query import LOOP_PATIENCE, Json, Query, Refusal, chosen_target, page_size
from streamer.monitor.table import Sensors

if TYPE_CHECKING:
    import pyarrow as pa

FILTERS = tuple(dict.fromkeys(("attention", *REASONS, *STATUSES, "frozen")))
"""What `show=` may be."""
_PARAMETERS = ("search", "show", "target", "after", "before", "limit", "ids")

_indexes: WeakKeyDictionary[Census, pa.Table] = WeakKeyDictionary()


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

    listed = sorted((sensor for part in parts for sensor in part["sensors"]), key=lambda each: each["order"])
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
        "previous": page[0]["order"] if page and skipped else None,
        "next": page[-1]["order"] if page and skipped + len(page) < matches else None,
        "sensors": page,
    }


def _own_sensors(monitor: Monitor, query: Query) -> Json:
    import pyarrow.compute as pc  # It works on a million names without holding up the loop.

    census, store = monitor.census, monitor.store
    target = chosen_target(monitor, query) if query.get("target") else None
    chunks = [chunk for share in census.shares.values() for chunk in share.listed]
    if (index := _indexes.get(census)) is None:
        index = _indexes[census] = _index(chunks)

    if "ids" in query:
        found = window = index.filter(pc.is_in(index["id"], _ids(query["ids"])))
    else:
        found = window = index.filter(_wanted(chunks, query.get("show", ""), target))
        if query.get("search"):
            found = window = found.filter(pc.match_substring(found["key"], query["search"], ignore_case=True))
        if "before" in query:
            window = found.filter(pc.less(found["order"], query["before"]))
        elif "after" in query:
            window = found.filter(pc.greater(found["order"], query["after"]))
    page = window
    if len(window) > page_size(query):
        direction = "descending" if "before" in query else "ascending"
        page = window.take(pc.select_k_unstable(window, page_size(query), [("order", direction)]))
    skipped = len(window) - len(page) if "before" in query else len(found) - len(window)

    starts = list(accumulate((len(chunk.keys) for chunk in chunks), initial=0))
    listed = []
    for entry in page.sort_by("order").to_pylist():
        chunk = int(np.searchsorted(starts, entry["row"], "right")) - 1
        (record,) = chunks[chunk].records([entry["row"] - starts[chunk]])
        listed.append({**record, "id": entry["id"], "order": entry["order"], "worker": monitor.url})

    keys = census.counts(target)
    counts = {**keys.statuses, **keys.reasons, "attention": keys.in_need, "frozen": keys.frozen}
    counts = dict.fromkeys(FILTERS, 0) | counts | {"keys": keys.statuses.total()}
    counts |= {
        "events": store.events,
        "rejects": sum(dict(store.rejects).values()),
        "lag": sum(store.lag.values()),
    }
    worker = {**condition(monitor), "census_age": monitor.wall_clock() - census.moment.wall_time}
    return _answer(monitor, [worker], counts, listed, len(found), skipped)


def _index(chunks: list[Sensors]) -> pa.Table:
    """Each key's name, its `id` in the fleet, its place in the `order`, and its `row` in the chunks."""
    import pyarrow as pa
    import pyarrow.compute as pc

    letters = pa.array([chr(ord("a") + level) for level in range(len(REASONS) + 1)])
    keys, ids, orders = [], [], []
    for chunk in chunks:
        gravest = np.argmax(
            [*(chunk.columns[reason] for reason in REASONS), np.ones(len(chunk.keys), bool)], 0
        )
        keys.append(pa.array(chunk.keys, pa.string()))
        ids.append(
            pc.binary_join_element_wise(keys[-1], f"{chunk.table.target}:{chunk.table.partition}", " ")
        )
        orders.append(pc.binary_join_element_wise(letters.take(gravest), ids[-1], ""))
    texts = {"key": keys, "id": ids, "order": orders}
    columns = {name: pa.chunked_array(parts, pa.string()) for name, parts in texts.items()}
    return pa.table({**columns, "row": np.arange(sum(map(len, keys)))})


def _wanted(chunks: list[Sensors], show: str, target: str | None) -> Any:
    """Whether each key of the chunks passes the filter."""
    if show and show not in FILTERS:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"show must be one of {', '.join(FILTERS)}")

    def passes(chunk: Sensors) -> Any:
        if target not in (None, chunk.table.target) or not show:
            return np.full(len(chunk.keys), target in (None, chunk.table.target))
        if show == "attention":
            return np.any([chunk.columns[reason] for reason in REASONS], axis=0)
        return (
            chunk.columns[show] if show in chunk.columns else chunk.columns["status"] == STATUSES.index(show)
        )

    return np.concatenate([np.zeros(0, bool), *map(passes, chunks)])


def _ids(text: str) -> pa.Array:
    import pyarrow as pa

    try:
        return pa.array(msgspec.json.decode(text, type=list[str]), pa.string())
    except msgspec.DecodeError:
        raise Refusal(
            HTTPStatus.BAD_REQUEST, "ids must be a JSON list of the ids of an earlier answer"
        ) from None
