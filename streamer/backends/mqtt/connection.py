"""One connection to the broker. It has no thread: packets move only when `exchange` is called."""

import socket
import ssl
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from paho.mqtt.client import Client, ConnectFlags, MQTTMessage, MQTTv5, MQTTv311, error_string
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from streamer.errors import ConfigurationError, Unavailable
from streamer.settings.mqtt import MqttSettings

RECEIVE_MAXIMUM = 2000
"""How many messages the broker may send ahead of their acknowledgements, and so the size of a commit."""
_SEND_MAXIMUM = 1000
_SEND_MAXIMUM_311 = 20
"""MQTT 3.1.1 has no way to ask a broker for its limit, so this is the usual one."""
_KEEPALIVE_SECONDS = 60
_ANSWER_SECONDS = 10
_SESSION_NEVER_EXPIRES = 0xFFFFFFFF
_PASSING_REFUSALS = ("Server unavailable", "Server busy", "Quota exceeded", "Connection rate exceeded")


class Refused(ConfigurationError):
    """The broker is there, but it will not take this client as it is configured."""


class Message(NamedTuple):
    topic: str
    payload: bytes
    packet_id: int
    qos: int
    retained: bool
    """Whether the broker had kept it from before the subscription."""
    arrival_ms: int


class Connection:
    """Raises `Unavailable` when the broker is out of reach. The connection is then of no more use."""

    def __init__(self, settings: MqttSettings, session: str = "") -> None:
        """`session` is the client id of a persistent session. Without one, the broker keeps nothing."""
        self.received: list[Message] = []
        self.confirmed: list[tuple[int, str | None]] = []
        """The packet id of each message that the broker has answered, and its reason if it refused it."""
        self.session_present = False
        self.send_maximum = _SEND_MAXIMUM_311
        self._settings, self._session = settings, session
        self._answers: list[ReasonCode] = []
        self._farewell = ""
        self._version_5 = settings.protocol == "5"
        self._client = client = Client(
            CallbackAPIVersion.VERSION2,
            session,
            clean_session=None if self._version_5 else not session,
            protocol=MQTTv5 if self._version_5 else MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.max_inflight_messages = 0
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_subscribe = lambda _client, _data, _id, reasons, _properties: self._answers.extend(reasons)
        client.on_message = self._on_message
        client.on_publish = self._on_publish
        client.on_socket_open = lambda _client, _data, opened: _send_at_once(opened)
        if settings.username is not None:
            password = settings.password.get_secret_value() if settings.password else None
            client.username_pw_set(settings.username, password)
        if settings.uses_tls:
            client.tls_set_context(_tls_context(settings))

    def __enter__(self) -> Self:
        options: dict[str, Any] = {}
        if self._version_5:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.ReceiveMaximum = RECEIVE_MAXIMUM
            properties.SessionExpiryInterval = _SESSION_NEVER_EXPIRES if self._session else 0
            options = {"clean_start": not self._session, "properties": properties}
        try:
            self._client.connect(
                self._settings.host, self._settings.effective_port, _KEEPALIVE_SECONDS, **options
            )
        except ssl.SSLCertVerificationError as error:
            raise Refused(
                f"the certificate of {self} is not trusted ({error.verify_message}): check mqtt.host and "
                "mqtt.ca_file"
            ) from None
        except OSError as error:
            raise Unavailable(f"cannot reach {self}: {error.strerror or error}") from None
        try:
            self._await_connection()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._client.disconnect()
        if opened := self._client.socket():
            opened.close()

    def __str__(self) -> str:
        return f"the MQTT broker at {self._settings.address}"

    def subscribe(self, filters: Sequence[str]) -> None:
        if self._version_5:
            once = SubscribeOptions.RETAIN_SEND_IF_NEW_SUB
            self._client.subscribe([(each, SubscribeOptions(1, retainHandling=once)) for each in filters])
        else:
            self._client.subscribe([(each, 1) for each in filters])
        self.wait_until(lambda: bool(self._answers))
        for each, answer in zip(filters, self._answers, strict=True):
            if answer.is_failure:
                raise Refused(f"{self} refuses the subscription to {each} ({answer})")

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> int:
        """Returns the packet id that will appear in `confirmed`. Keep within `send_maximum`."""
        return self._client.publish(topic, payload, qos=1, retain=retain).mid

    def acknowledge(self, messages: Sequence[Message]) -> None:
        for message in messages:
            self._client.ack(message.packet_id, message.qos)

    def exchange(self, timeout: float) -> bool:
        """Send what is waiting, and take what comes within the timeout. Returns whether anything came."""
        before = len(self.received), len(self.confirmed)
        if (code := self._client.loop(timeout)) or self._farewell:
            raise Unavailable(f"lost the connection to {self} ({self._farewell or error_string(code)})")
        return before != (len(self.received), len(self.confirmed))

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _ANSWER_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise Unavailable(f"{self} has not answered in {_ANSWER_SECONDS} s")
            self.exchange(0.1)

    def _await_connection(self) -> None:
        try:
            self.wait_until(lambda: bool(self._answers))
        except Unavailable as cause:
            if not self._answers:
                raise Unavailable(f"{cause}; check mqtt.port, mqtt.tls and any client certificate") from None
        answer = self._answers.pop()
        if str(answer) in _PASSING_REFUSALS:
            raise Unavailable(f"{self} refuses the connection for now ({answer})")
        if answer.is_failure:
            old = str(answer) == "Unsupported protocol version"
            cure = 'set mqtt.protocol = "3.1.1"' if old else "check mqtt.username and mqtt.password"
            raise Refused(f"{self} refuses the connection ({answer}): {cure}")

    def _on_connect(
        self,
        _client: Client,
        _data: Any,
        flags: ConnectFlags,
        answer: ReasonCode,
        properties: Properties | None,
    ) -> None:
        self._answers.append(answer)
        self.session_present = flags.session_present
        if self._version_5:
            self.send_maximum = min(getattr(properties, "ReceiveMaximum", _SEND_MAXIMUM), _SEND_MAXIMUM)

    def _on_disconnect(self, _client: Client, _data: Any, flags: Any, reason: ReasonCode, _: object) -> None:
        self._farewell = str(reason) if flags.is_disconnect_packet_from_server else "it was closed"

    def _on_message(self, _client: Client, _data: Any, got: MQTTMessage) -> None:
        now = time.time_ns() // 1_000_000
        self.received.append(Message(got.topic, bytes(got.payload), got.mid, got.qos, got.retain, now))

    def _on_publish(self, _client: Client, _data: Any, packet_id: int, answer: ReasonCode, _: object) -> None:
        self.confirmed.append((packet_id, str(answer) if answer.is_failure else None))


def _send_at_once(opened: Any) -> None:
    """Nagle's algorithm would hold each short burst of packets back for 40 ms."""
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)


def _tls_context(settings: MqttSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file)
    except OSError as error:
        raise ConfigurationError(
            f"cannot load mqtt.ca_file, mqtt.cert_file or mqtt.key_file: {error.strerror or error}"
        ) from None
    return context
