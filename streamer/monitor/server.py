"""The HTTP endpoints, served from threads of their own."""

import errno
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import msgspec

from streamer.errors import ConfigurationError
from streamer.monitor import api, exposition, page
from streamer.monitor.board import Board
from streamer.settings.http import HttpSettings

log = logging.getLogger(__name__)

_API = {
    "/api/fleet": api.fleet,
    "/api/keys": api.keys,
    "/api/posterior": api.posterior,
    "/api/predict": api.predict,
    "/api/readings": api.readings,
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
MOST_CONNECTIONS = 64


class _Response(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK


@contextmanager
def serve(board: Board, settings: HttpSettings) -> Iterator[str]:
    """Serve the board while the block runs, and give its address."""
    try:
        server = _Server(board, settings)
    except OSError as error:
        # On some other port Prometheus would not find this worker, and its alerts would never fire.
        cure = "check http.host and http.port"
        if error.errno == errno.EADDRINUSE:
            cure = (
                "give each worker on a host its own http.port, such as STREAMER_HTTP__PORT=9465 (0 takes any)"
            )
        raise ConfigurationError(
            f"cannot serve HTTP on {settings.host} port {settings.port}: {error.strerror}; {cure}"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="http", daemon=True).start()
        try:
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            yield f"http://{host}:{server.server_address[1]}"
        finally:
            server.shutdown()


def _respond(board: Board, path: str, query: api.Query) -> _Response:
    if path == "/metrics":
        return _Response(exposition.expose(board), exposition.CONTENT_TYPE)
    if path == "/healthz":
        return _probe(board.healthy, "the loop is stuck")
    if path == "/readyz":
        return _probe(board.ready, "joining the group or restoring state")
    if path in _API:
        return _Response(msgspec.json.encode(_API[path](board, query)), "application/json")
    if path == "/":
        return _Response(page.render(board, query).encode(), "text/html; charset=utf-8")
    if path in page.ASSETS:
        return _Response(page.asset(path), page.ASSETS[path])
    raise api.Refusal(
        HTTPStatus.NOT_FOUND, f"no such path; try /, /metrics, /healthz, /readyz, {', '.join(_API)}"
    )


def _probe(passed: bool, failure: str) -> _Response:
    return (
        _Response(b"ok\n")
        if passed
        else _Response(f"{failure}\n".encode(), status=HTTPStatus.SERVICE_UNAVAILABLE)
    )


def _error(status: HTTPStatus, message: str) -> _Response:
    return _Response(msgspec.json.encode({"error": message}), "application/json", status)


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MOST_CONNECTIONS

    def __init__(self, board: Board, settings: HttpSettings) -> None:
        self.board = board
        self.address_family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        self._places = threading.BoundedSemaphore(MOST_CONNECTIONS)
        super().__init__((settings.host, settings.port), _Handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """A connection over the limit is closed at once."""
        return self._places.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except ConnectionError:
            log.debug("%s hung up", client_address[0])
        finally:
            self._places.release()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10
    server_version = "Streamer"
    sys_version = ""

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        try:
            response = _respond(self.server.board, path, dict(parse_qsl(query, keep_blank_values=True)))
        except api.Refusal as refusal:
            response = _error(refusal.status, str(refusal))
        except Exception:
            log.exception("cannot answer %r", path)
            response = _error(
                HTTPStatus.INTERNAL_SERVER_ERROR, "internal error; the worker's log has the cause"
            )
        self._send(response)

    do_HEAD = do_GET

    def do_POST(self) -> None:
        self._send(_error(HTTPStatus.METHOD_NOT_ALLOWED, "this API is read-only"), Allow="GET, HEAD")

    do_PUT = do_PATCH = do_DELETE = do_POST

    def log_message(self, format: str, *args: Any) -> None:
        log.debug("%r", format % args)

    def _send(self, response: _Response, **extra: str) -> None:
        self.send_response(response.status)
        described = {"Content-Type": response.content_type, "Content-Length": str(len(response.body))}
        for name, value in (_HEADERS | described | extra).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)
