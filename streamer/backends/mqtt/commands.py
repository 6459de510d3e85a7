"""`streamer run`, `send` and `check` for a configuration with `[mqtt]`."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from streamer.backends.mqtt.connection import Connection
from streamer.backends.mqtt.gateway import Gateway
from streamer.backends.mqtt.topics import Topics, topic_matching
from streamer.backends.sqlite import SqliteStore, read_history
from streamer.backends.store import load, with_stored_schema
from streamer.errors import StreamerError
from streamer.formats.outgoing import Messages
from streamer.monitor import monitoring
from streamer.runtime.loop import Loop
from streamer.runtime.signals import stopped_by_signals
from streamer.settings import Settings

log = logging.getLogger(__name__)


def run(settings: Settings, drain: bool) -> None:
    assert settings.mqtt
    path = Path(settings.mqtt.state)
    with SqliteStore(path, "worker", creates=True) as database, monitoring(settings) as monitor:
        loop = Loop(monitor)

        @contextmanager
        def connect() -> Iterator[tuple[Gateway, Gateway]]:
            with Gateway(settings, database, loop.heartbeat, drain=drain) as gateway:
                yield gateway, gateway

        monitor.history = partial(read_history, path)
        with stopped_by_signals(loop):
            log.info("%s keeps its state in %s; metrics and page at %s", settings.name, path, monitor.url)
            loop.serve(connect)
    if drain and loop.stopping:
        raise StreamerError("stopped before the input was drained; another run will carry on from here")


def send(settings: Settings, batches: Iterable[Messages], *, references: bool) -> None:
    """Publish each message on the topic that its sensor, or its site, would use."""
    assert settings.mqtt
    topics, sent = Topics(settings), 0
    topic_filter = topics.reference if references and topics.reference else topics.readings[0]
    with Connection(settings.mqtt) as connection:
        for keys, values in batches:
            for number, (key, value) in enumerate(zip(keys, values, strict=True), 1):
                _await_answers(connection, number - connection.send_maximum)
                connection.publish(topic_matching(topic_filter, (key or b"default").decode()), value)
            _await_answers(connection, len(values))
            if refusal := next(filter(None, (refusal for _, refusal in connection.confirmed)), None):
                raise StreamerError(f"{connection} refuses messages to {topic_filter} ({refusal})")
            sent += len(values)
            connection.confirmed.clear()
    log.info("sent %d messages to %s", sent, topic_filter)


def _await_answers(connection: Connection, count: int) -> None:
    connection.wait_until(lambda: len(connection.confirmed) >= count)


def check(settings: Settings) -> None:
    """Try the settings, the state and the broker, and leave a running worker's session alone."""
    assert settings.mqtt
    topics, path = Topics(settings), Path(settings.mqtt.state)
    if path.exists():
        with SqliteStore(path) as database:
            print(f"{path} holds {load(with_stored_schema(settings, database), database).key_count} keys")
    with Connection(settings.mqtt) as connection:
        connection.subscribe(topics.filters)
        print(f"ok: {connection} accepts a subscription to {', '.join(topics.filters)}")
