"""Deadlines and common errors for the clients' blocking calls.

Both clients have calls that outlast their own timeouts, or take none, after a broker restarts. So each
such call runs on a thread of its own, which is abandoned at the deadline along with its client.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from typing import TypeVar

from streamer.backends.kafka.clients.base import Displaced, TopicRefused
from streamer.errors import ConfigurationError, StreamerError
from streamer.runtime.ports import Fault
from streamer.settings.kafka import KafkaSettings

T = TypeVar("T")

DEADLINE = 15.0
CONNECT_DEADLINE = 10.0
CLOSE_DEADLINE = 2.0

# Errors that no retry can mend, by kafka-python's names for them.
_CURES = {
    "TOPIC_AUTHORIZATION_FAILED": "grant this user access to the input and to the topics <name>.*",
    "GROUP_AUTHORIZATION_FAILED": "grant this user access to the group <name>",
    "TRANSACTIONAL_ID_AUTHORIZATION_FAILED": "grant this user the transactional ids <name>.*",
    "CLUSTER_AUTHORIZATION_FAILED": "grant this user idempotent writes",
    "INVALID_SESSION_TIMEOUT": "set kafka.session_timeout within the broker's limits",
    "INVALID_TRANSACTION_TIMEOUT": "set kafka.transaction_timeout within the broker's limit",
    "INCONSISTENT_GROUP_PROTOCOL": "another program uses this name as its consumer group",
    "MESSAGE_SIZE_TOO_LARGE": "raise the topic's max.message.bytes",
    "INVALID_RECORD": "a compacted topic takes no message without a key, so check its cleanup.policy",
    "INVALID_TIMESTAMP": 'widen the topic\'s message.timestamp limits, or set output.timestamp = "now"',
    "INVALID_TOPIC": "choose a topic name that the broker accepts",
}


def failure(name: str, detail: str) -> StreamerError:
    """Our error for one of Kafka's."""
    if name in ("POLICY_VIOLATION", "INVALID_CONFIG"):
        return TopicRefused(f"Kafka refused ({detail}): create the topics yourself, as the cluster allows")
    if name in _CURES:
        return StreamerError(f"Kafka refused ({detail}): {_CURES[name]}")
    return (Displaced if name == "FENCED_INSTANCE_ID" else Fault)(f"Kafka: {detail}")


def unreachable(settings: KafkaSettings, detail: str) -> Fault:
    return Fault(
        f"cannot reach Kafka at {settings.bootstrap_servers} ({detail}): "
        "check kafka.bootstrap_servers, and security.protocol in kafka.properties"
    )


def login_refused(detail: str) -> StreamerError:
    return StreamerError(
        f"authentication with Kafka failed ({detail}): "
        "check sasl.mechanism, sasl.username and sasl.password in kafka.properties"
    )


def certificate_refused(detail: str) -> StreamerError:
    return StreamerError(
        f"the TLS handshake with Kafka failed over a certificate ({detail}): "
        "check ssl.ca.location, ssl.certificate.location and ssl.key.location in kafka.properties"
    )


def bad_properties(detail: str) -> ConfigurationError:
    return ConfigurationError(f"kafka.properties: {detail}")


class Calls:
    """Makes one client's calls; `translated` turns that client's exceptions into ours."""

    def __init__(self, translated: Callable[[], AbstractContextManager[None]]) -> None:
        self._translated = translated

    def once(
        self, call: Callable[[], T], seconds: float = DEADLINE, watch: Callable[[], None] = lambda: None
    ) -> T:
        """`watch` is called now and then during the wait, and may end it by raising."""
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                with self._translated():
                    outcome.set_result(call())
            except Exception as error:
                outcome.set_exception(error)

        thread = threading.Thread(target=run, name="kafka-call", daemon=True)
        thread.start()
        deadline = time.monotonic() + seconds
        while True:
            thread.join(0.1)
            watch()
            if outcome.done():
                return outcome.result()
            if time.monotonic() > deadline:
                raise Fault("Kafka did not answer in time")

    def retried(self, call: Callable[[], T]) -> T:
        """For a call that is safe to repeat, while leaders are elected or new topics become known."""
        deadline = time.monotonic() + DEADLINE
        while True:
            try:
                return self.once(call, deadline - time.monotonic())
            except Fault:
                if time.monotonic() > deadline - 1:
                    raise
                time.sleep(0.05)

    def closing(self, call: Callable[[], object]) -> None:
        with suppress(StreamerError):
            self.once(call, CLOSE_DEADLINE)
