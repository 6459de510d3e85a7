"""The HTTP endpoints, served from threads of their own."""

import errno
import logging
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from ipaddress import ip_address
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec

from streamer.errors import ConfigurationError
from streamer.monitor import api, exposition, page
from streamer.monitor.observer import Monitor
from streamer.monitor.query import Elsewhere, Query, Refusal
from streamer.monitor.service import Health

log = logging.getLogger(__name__)

MOST_CONNECTIONS = 128
_PROBES: dict[str, Callable[[Health], str | None]] = {
    "/healthz": Health.why_unhealthy,
    "/readyz": Health.why_not_ready,
    "/livez": Health.why_stuck,
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


class _Response(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK
    headers: Mapping[str, str] = {}


@contextmanager
def serve(monitor: Monitor) -> Iterator[None]:
    """Serve the monitor while the block runs, and set its `url`."""
    http = monitor.settings.http
    try:
        server = _Server(monitor)
    except OSError as error:
        # On some other port Prometheus would not find this worker, and its alerts would never fire.
        cure = "check http.host and http.port"
        if error.errno == errno.EADDRINUSE:
            cure = (
                "give each worker on a host its own http.port, such as STREAMER_HTTP__PORT=9465 (0 takes any)"
            )
        raise ConfigurationError(
            f"cannot serve HTTP on {http.host} port {http.port}: {error.strerror}; {cure}"
        ) from None
    with server:
        host = socket.getfqdn() if server.address.is_unspecified else http.host
        own = f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}"
        monitor.url = (http.url or own).rstrip("/")
        threading.Thread(target=server.serve_forever, args=(0.1,), name="http", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _respond(monitor: Monitor, path: str, query: Query) -> _Response:
    if path == "/metrics":
        return _Response(exposition.expose(monitor), exposition.CONTENT_TYPE)
    if path in _PROBES:
        why = _PROBES[path](monitor.health)
        return (
            _Response(f"{why}\n".encode(), status=HTTPStatus.SERVICE_UNAVAILABLE)
            if why
            else _Response(b"ok\n")
        )
    if path in api.PATHS:
        return _json(api.PATHS[path](monitor, query))
    if path == "/":
        return _Response(page.render(monitor, query).encode(), "text/html; charset=utf-8")
    if path in page.ASSETS:
        return _Response(page.asset(path), page.ASSETS[path])
    raise Refusal(HTTPStatus.NOT_FOUND, f"no such path; try /, /metrics, {', '.join([*_PROBES, *api.PATHS])}")


def _json(body: object, status: HTTPStatus = HTTPStatus.OK, **headers: str) -> _Response:
    text = msgspec.json.encode(body, enc_hook=float)  # The hook is for NumPy's floats.
    return _Response(text, "application/json", status, headers)


class _Server(ThreadingTCPServer):
    """When it is full it closes its oldest connection, so slow clients cannot keep out a prompt one."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 4 * MOST_CONNECTIONS

    def __init__(self, monitor: Monitor) -> None:
        http = monitor.settings.http
        self.monitor = monitor
        self.address_family = socket.AF_INET6 if ":" in http.host else socket.AF_INET
        self._connections: dict[socket.socket, bool] = {}
        """Oldest first, each with whether its answer is being made."""
        self._lock = threading.Lock()
        super().__init__((http.host, http.port), _Handler)
        self.address = ip_address(self.socket.getsockname()[0])

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._lock:
            if len(self._connections) >= MOST_CONNECTIONS:
                oldest = min(self._connections, key=self._connections.__getitem__)
                del self._connections[oldest]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
            self._connections[request] = False
        super().process_request(request, client_address)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except ConnectionError:
            log.debug("%s hung up", client_address[0])
        finally:
            with self._lock:
                self._connections.pop(request, None)

    def mark(self, connection: socket.socket, *, answering: bool) -> None:
        """A connection that waits for the server is closed only after all that wait for their clients."""
        with self._lock:
            if connection in self._connections:
                self._connections[connection] = answering

    def check_host(self, header: str | None) -> None:
        """On loopback, refuse other names: a web site could point its own here, and so read the API."""
        if header is None or not self.address.is_loopback:
            return
        http = self.monitor.settings.http
        with suppress(ValueError):
            name = urlsplit(f"//{header}").hostname or ""
            if name in ("localhost", http.host.lower(), urlsplit(self.monitor.url).hostname):
                return
            if ip_address(name).is_loopback:
                return
        raise Refusal(
            HTTPStatus.FORBIDDEN, "this Host is not served; to reach the worker by that name, set http.url"
        )


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10
    server_version = "Streamer"
    sys_version = ""

    def do_GET(self) -> None:
        self.server.mark(self.connection, answering=True)
        path, _, text = self.path.partition("?")
        query = dict(parse_qsl(text, keep_blank_values=True))
        try:
            self.server.check_host(self.headers["Host"])
            response = _respond(self.server.monitor, path, query)
        except Elsewhere as elsewhere:
            body, location = (
                {"error": str(elsewhere), "worker": elsewhere.worker},
                f"{path}?{urlencode(query)}",
            )
            response = _json(body, elsewhere.status, Location=elsewhere.worker + location)
        except Refusal as refusal:
            response = _json({"error": str(refusal)}, refusal.status)
        except Exception:
            log.exception("cannot answer %r", path)
            body = {"error": "internal error; the worker's log has the cause"}
            response = _json(body, HTTPStatus.INTERNAL_SERVER_ERROR)
        self.server.mark(self.connection, answering=False)
        self._send(response)

    do_HEAD = do_GET

    def do_POST(self) -> None:
        self._send(
            _json({"error": "this API is read-only"}, HTTPStatus.METHOD_NOT_ALLOWED, Allow="GET, HEAD")
        )

    do_PUT = do_PATCH = do_DELETE = do_POST

    def log_message(self, format: str, *args: Any) -> None:
        log.debug("%r", format % args)

    def _send(self, response: _Response) -> None:
        self.send_response(response.status)
        described = {"Content-Type": response.content_type, "Content-Length": str(len(response.body))}
        for name, value in {**_HEADERS, **described, **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)
