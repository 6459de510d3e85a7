"""`kafka.properties`, which has librdkafka's names and only text, as kafka-python's keyword arguments."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer

from streamer.backends.kafka.clients.calls import bad_properties
from streamer.settings.kafka import PYTHON_NAMES

_DEFAULTS = KafkaAdminClient.DEFAULT_CONFIG | KafkaConsumer.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG
_DEFAULTS |= {"receive_buffer_bytes": 0, "send_buffer_bytes": 0}
# The client takes any other protocol for PLAINTEXT.
_CHOICES = {
    "security.protocol": ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "sasl.mechanism": ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "GSSAPI", "AWS_MSK_IAM"),
}


def options_for(kind: Any, properties: Mapping[str, str]) -> dict[str, Any]:
    """Those that this class of client takes."""
    options = dict(_option(name, text) for name, text in properties.items())
    return {option: value for option, value in options.items() if option in kind.DEFAULT_CONFIG}


def _option(name: str, text: str) -> tuple[str, Any]:
    option = PYTHON_NAMES.get(name, name.replace(".", "_"))
    if name == "ssl.endpoint.identification.algorithm":
        return "ssl_check_hostname", text.lower() not in ("none", "")
    if name in _CHOICES:
        if text.upper() not in _CHOICES[name]:
            raise bad_properties(f"{name} must be one of {', '.join(_CHOICES[name])}")
        return option, text.upper()
    if name.endswith(".location") and not Path(text).is_file():
        raise bad_properties(f"{name} names no file: {text}")
    if name == "compression.type":
        return option, None if text == "none" else text
    if option not in _DEFAULTS:
        raise bad_properties(f"kafka-python has no property {name}")
    if isinstance(_DEFAULTS[option], bool):
        if text.lower() not in ("true", "false"):
            raise bad_properties(f"{name} must be true or false")
        return option, text.lower() == "true"
    if isinstance(_DEFAULTS[option], int):
        if not text.isdecimal():
            raise bad_properties(f"{name} must be a whole number")
        return option, int(text)
    return option, text
