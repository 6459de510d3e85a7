"""Reading a request's query, and refusing a request."""

import math
import re
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any, TypeVar

from streamer.monitor.observer import Monitor

Answer = TypeVar("Answer")
Query = Mapping[str, str]
Json = dict[str, Any]

MOST_KEYS_A_PAGE = 1000
LOOP_PATIENCE = 5.0


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Elsewhere(Refusal):
    """Another worker holds the key."""

    def __init__(self, key: str, worker: str) -> None:
        super().__init__(HTTPStatus.TEMPORARY_REDIRECT, f"the key {key!r} belongs to the worker at {worker}")
        self.worker = worker


def on_loop(monitor: Monitor, question: Callable[[], Answer]) -> Answer:
    """Have the loop's thread answer a question about its tables."""
    try:
        if monitor.clock() - monitor.last_turn > LOOP_PATIENCE:
            return monitor.ask(question, LOOP_PATIENCE / 10)  # It has been waited for already.
        return monitor.ask(question, LOOP_PATIENCE)
    except TimeoutError:
        cause = monitor.health.why_failing() or "it is restoring or stuck"
        raise Refusal(
            HTTPStatus.SERVICE_UNAVAILABLE, f"the worker does not answer ({cause}); try again"
        ) from None


def required(query: Query, name: str) -> str:
    if name not in query:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"the query needs {name}=")
    return query[name]


def number(text: str, name: str, limit: float) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) <= limit:
        raise Refusal(
            HTTPStatus.BAD_REQUEST, f"{name} must be a number no larger than {limit:g}, not {text!r}"
        )
    return value


def page_size(query: Query) -> int:
    limit = query.get("limit", str(MOST_KEYS_A_PAGE))
    if not re.fullmatch("[0-9]{1,4}", limit) or not 1 <= int(limit) <= MOST_KEYS_A_PAGE:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"limit must be a whole number from 1 to {MOST_KEYS_A_PAGE}")
    return int(limit)


def chosen_target(monitor: Monitor, query: Query) -> str:
    """The target that the query names, or else the first. It is "" in a configuration without targets."""
    targets = list(monitor.settings.by_target)
    target = query.get("target") or targets[0]
    if target not in targets:
        known = f"the targets are {', '.join(targets)}" if targets[0] else "this fleet has no [targets]"
        raise Refusal(HTTPStatus.BAD_REQUEST, f"there is no target {target!r}; {known}")
    return target
