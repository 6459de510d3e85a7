"""Questions to the fleet's other workers, so that any worker can answer for every sensor."""

import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

import msgspec

from streamer.errors import StreamerError

_PATIENCE = 2.0
_LIST_LIFETIME = 2.0
_MOST_AT_ONCE = 16
_LARGEST_REPLY = 16 << 20
_SAME_ADDRESS = "it has the same address as this worker; set http.host or http.url so that it can be reached"


class Reply(NamedTuple):
    url: str
    """The worker's address, or "" if the list of workers could not be read."""
    status: int
    body: dict[str, Any]
    """Holds "error" unless the status is 200."""


class OtherWorkers:
    """Any thread may use this."""

    def __init__(self) -> None:
        self._urls: Sequence[str] = ()
        self._problem: str | None = None
        self._listed = self._deadline = -math.inf
        self._listing = threading.Lock()

    def ask(
        self, workers: Callable[[], Sequence[str]], own: str, path: str, query: Mapping[str, str]
    ) -> list[Reply]:
        """Put one question about its own keys to every worker but this one."""
        self._renew(workers)
        urls = sorted(self._urls)
        if own in urls:
            urls.remove(own)

        def ask_one(url: str) -> Reply:
            return _failure(url, _SAME_ADDRESS) if url == own else ask_worker(url, path, query)

        with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
            replies = list(pool.map(ask_one, urls))
        return [*replies, _failure("", self._problem)] if self._problem else replies

    def _renew(self, workers: Callable[[], Sequence[str]]) -> None:
        """Read the list again if it is old. A broker that is slow to give it holds up no request for long."""

        def read() -> None:
            try:
                self._urls, self._problem = workers(), None
            except StreamerError as error:
                self._problem = str(error)
            finally:
                self._listed = time.monotonic()
                self._listing.release()

        if time.monotonic() - self._listed > _LIST_LIFETIME and self._listing.acquire(blocking=False):
            self._deadline = time.monotonic() + _PATIENCE
            threading.Thread(target=read, daemon=True).start()
        if self._listing.acquire(timeout=max(self._deadline - time.monotonic(), 0.01)):
            self._listing.release()
        else:
            self._problem = self._problem or "the broker is slow to answer"


def ask_worker(url: str, path: str, query: Mapping[str, str]) -> Reply:
    """Ask one worker about its own keys. No proxy is used, and no redirect is followed."""
    try:
        address = urlsplit(url)
        connect = HTTPSConnection if address.scheme == "https" else HTTPConnection
        connection = connect(address.netloc, timeout=_PATIENCE)
        try:
            connection.request("GET", f"{address.path}{path}?{urlencode({**query, 'local': 1})}")
            response = connection.getresponse()
            body = msgspec.json.decode(response.read(_LARGEST_REPLY), type=dict[str, Any])
        finally:
            connection.close()
    except (OSError, HTTPException, ValueError, msgspec.DecodeError) as error:
        return _failure(url, f"it does not answer ({error})")
    if response.status != HTTPStatus.OK and "error" not in body:
        return _failure(url, f"it answers with status {response.status}")
    return Reply(url, response.status, body)


def _failure(url: str, cause: str) -> Reply:
    return Reply(url, HTTPStatus.BAD_GATEWAY, {"error": cause})
