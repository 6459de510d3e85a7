"""A proxy between one worker and its brokers, which can hold up a chosen Kafka request or answer.

Faults at random times mostly find a worker idle. With this they find it at a named step of a
transaction or a restore, and the worker needs no hook for it.
"""

import math
import socket
import threading
import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from tests.harness import admin_client

# Request types, from https://kafka.apache.org/protocol
PRODUCE, FETCH, LIST_OFFSETS, METADATA, OFFSET_FETCH, SYNC_GROUP = 0, 1, 2, 3, 9, 14
INIT_PRODUCER_ID, ADD_PARTITIONS, ADD_OFFSETS, END_TRANSACTION, COMMIT_OFFSETS = 22, 24, 25, 26, 28
TRANSACTIONAL = (ADD_PARTITIONS, PRODUCE, ADD_OFFSETS, COMMIT_OFFSETS)


class Moment(NamedTuple):
    requests: tuple[int, ...]
    answered: bool = False
    """The broker has acted on the request, and the worker does not know it yet."""
    on_state: bool = False
    opening: bool = False
    """The broker has heard nothing of this transaction, so its timeout is not running."""


IN_TRANSACTION = {
    "before the first write": Moment(TRANSACTIONAL, opening=True),
    "before the state": Moment((PRODUCE,), on_state=True),
    "after the state": Moment((PRODUCE,), answered=True, on_state=True),
    "before the offsets": Moment((COMMIT_OFFSETS,)),
    "after the offsets": Moment((COMMIT_OFFSETS,), answered=True),
    "before the commit": Moment((END_TRANSACTION,)),
    "after the commit": Moment((END_TRANSACTION,), answered=True),
}
IN_RESTORE = {
    "on joining": Moment((SYNC_GROUP,), answered=True),
    "on reading offsets": Moment((OFFSET_FETCH,)),
    "on finding the end of the state": Moment((LIST_OFFSETS,), answered=True, on_state=True),
    "on reading the state": Moment((FETCH,), answered=True, on_state=True),
}
MOMENTS = IN_TRANSACTION | IN_RESTORE


class Connection(NamedTuple):
    worker: socket.socket
    broker_id: int
    asked: dict[bytes, int]
    """The type of each unanswered request, by its correlation id."""


class Trap:
    """Holds the next message of one moment, and all behind it on its connection."""

    def __init__(self, moment):
        self.moment = MOMENTS[moment]
        self.sprung = threading.Event()
        self.connection = None
        self._opened = threading.Event()
        self._deliver = False

    def release(self, deliver=True):
        """Let the message go on, or else lose it and break its connection."""
        self._deliver = deliver
        self._opened.set()
        return self

    def hang_up_on_worker(self):
        """The worker sees its connection break, while its request is still on the way."""
        _hang_up(self.connection.worker)

    def hold(self, connection):
        self.connection = connection
        self.sprung.set()
        self._opened.wait()
        return self._deliver


class Link:
    def __init__(self, bootstrap, state_topic):
        self._state_topic = state_topic.encode()
        self._state_id = self._state_topic
        self._lock = threading.Lock()
        self._trap = None
        self._traps = []
        self._in_transaction = False
        self.last_in_transaction = time.monotonic()
        self.bytes_per_second = math.inf
        """Towards the brokers, on each connection."""
        self.delay = 0.0
        """Of each request, in seconds."""
        self.refused = None
        """A topic to which no write gets through."""
        self._down = False
        self._sockets = set()
        self._listeners = []
        self._addresses = {}
        admin = admin_client(bootstrap)
        for broker in admin.list_topics(timeout=60).brokers.values():
            assert len(broker.host) == len("127.0.0.1"), "the brokers must advertise 127.0.0.1 or localhost"
            listener = socket.create_server(("127.0.0.1", 0))
            self._listeners.append(listener)
            self._addresses[_on_wire(broker.host, broker.port)] = _on_wire(*listener.getsockname())
            _in_background(self._accept, listener, broker)
        self.bootstrap = ",".join(f"127.0.0.1:{listener.getsockname()[1]}" for listener in self._listeners)

    def trap(self, moment):
        self._trap = Trap(moment)
        self._traps.append(self._trap)
        return self._trap

    def cut(self):
        """Break every connection, and each new one until `mend`."""
        self._down = True
        _hang_up(*self._sockets)

    def mend(self):
        self._down = False

    def close(self):
        self.cut()
        _hang_up(*self._listeners)
        for trap in self._traps:
            trap.release(deliver=False)

    def _accept(self, listener, broker):
        with listener, suppress(OSError):
            while True:
                _in_background(self._connect, listener.accept()[0], broker)

    def _connect(self, worker, node):
        with worker, suppress(OSError), socket.create_connection((node.host, node.port)) as broker:
            self._sockets |= {worker, broker}
            if not self._down:
                connection = Connection(worker, node.id, {})
                answers = _in_background(self._pump, broker, worker, partial(self._answer, connection))
                self._pump(worker, broker, partial(self._request, connection))
                answers.join()
            self._sockets -= {worker, broker}

    def _pump(self, source, sink, inspect):
        with suppress(OSError), source.makefile("rb") as stream:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while size := stream.read(4):
                frame = stream.read(int.from_bytes(size))
                if len(frame) < max(4, int.from_bytes(size)) or not (frame := inspect(frame)):
                    break
                sink.sendall(size + frame)
        _hang_up(source, sink)

    def _request(self, connection, frame):
        """A request starts with its type (2 bytes), version (2) and correlation id (4)."""
        request = connection.asked[frame[4:8]] = int.from_bytes(frame[:2])
        opening = request in TRANSACTIONAL and not self._in_transaction
        if request in (*TRANSACTIONAL, END_TRANSACTION, INIT_PRODUCER_ID):
            self._in_transaction = request in TRANSACTIONAL
            self.last_in_transaction = time.monotonic()
        if seconds := self.delay + len(frame) / self.bytes_per_second:
            time.sleep(seconds)
        if request == ADD_PARTITIONS and self.refused and self.refused.encode() in frame:
            return None
        return self._pass(connection, frame, request, answered=False, opening=opening)

    def _answer(self, connection, frame):
        request = connection.asked.pop(frame[:4])
        if request == METADATA and self._state_topic in frame:
            # Newer requests name a topic by its id, which follows its name here.
            topic_id = frame.partition(self._state_topic)[2][:16]
            self._state_id = topic_id if any(topic_id) else self._state_id
        for real, proxied in self._addresses.items():
            frame = frame.replace(real, proxied)
        return self._pass(connection, frame, request, answered=True, opening=False)

    def _pass(self, connection, frame, request, answered, opening):
        with self._lock:
            trap = self._trap
            if not (
                trap
                and request in trap.moment.requests
                and answered == trap.moment.answered
                and (opening or not trap.moment.opening)
                and (not trap.moment.on_state or self._state_topic in frame or self._state_id in frame)
            ):
                return frame
            self._trap = None
        return frame if trap.hold(connection) else None


def _on_wire(host, port):
    return host.encode() + port.to_bytes(4)


def _in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _hang_up(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
