"""Which topics a worker reads and writes, and how a topic names a key."""

from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

from paho.mqtt.client import topic_matches_sub

from streamer.errors import ConfigurationError
from streamer.settings import Settings
from streamer.settings.mqtt import check_filter

_REMEMBERED_TOPICS = 50_000


class Origin(NamedTuple):
    """What a message's topic says of it."""

    is_reference: bool
    key: bytes
    """For a reference, this is the site."""


class Topics:
    def __init__(self, settings: Settings) -> None:
        assert settings.mqtt
        mqtt, self.name = settings.mqtt, settings.name
        self.readings = mqtt.topic
        self.reference = settings.reference.topic if settings.reference else None
        self.predictions = mqtt.output_topic
        self.calibrations = mqtt.calibration_topic or f"{settings.name}/calibrations/{{key}}"
        self.rejected = mqtt.rejected_topic or f"{settings.name}/rejected"
        # A key that is one field of a message must stay one level, whatever it holds.
        self._reserved = "+#/" if settings.input.key and len(settings.input.key) == 1 else "+#"
        self.origin = lru_cache(_REMEMBERED_TOPICS)(self._origin)
        self.for_key = lru_cache(_REMEMBERED_TOPICS)(self._for_key)
        self._check()

    @property
    def filters(self) -> list[str]:
        return [*filter(None, [self.reference]), *self.readings]

    def _origin(self, topic: str) -> Origin | None:
        """None for a topic that only an earlier configuration subscribed to."""
        for each in self.filters:
            if topic_matches_sub(each, topic):
                is_reference = each == self.reference
                # A reference with no site in its topic takes it from a field, or from reference.site_name.
                return Origin(
                    is_reference, (_key_in(topic, each) or ("" if is_reference else topic)).encode()
                )
        return None

    def _for_key(self, template: str, key: str) -> str:
        """Wildcards and control characters are escaped, since a broker drops a client that uses them."""
        text = "".join(
            each if each.isprintable() and each not in self._reserved else quote(each, safe="")
            for each in key
        )
        topic = template.replace("{key}", text or "-")
        return "%24" + topic[1:] if template.startswith("{key}") and topic.startswith("$") else topic

    def _check(self) -> None:
        try:
            check_filter(self.reference or "reference")
        except ValueError as error:
            raise ConfigurationError(f"reference.topic: {error}") from None
        if self.reference in self.readings:
            raise ConfigurationError("reference.topic is also mqtt.topic: references need their own topic")
        outputs = {"output": self.predictions, "calibration": self.calibrations, "rejected": self.rejected}
        for name, template in outputs.items():
            for each in self.filters:
                if topic_matches_sub(each, template):
                    raise ConfigurationError(
                        f"mqtt.{name}_topic is {template}, which {each} matches, so the worker would read "
                        "its own messages: choose a topic outside that filter"
                    )


def topic_matching(topic_filter: str, key: str) -> str:
    """The topic on which a sensor with this key would publish."""
    levels = topic_filter.split("/")
    wildcards = [at for at, level in enumerate(levels) if level == "+"] or [-1] * (levels[-1] == "#")
    parts = key.split("/", len(wildcards) - 1)
    if wildcards and (len(parts) < len(wildcards) or set(key) & set("+#") or not key.isprintable()):
        raise ConfigurationError(f"the key {key!r} cannot stand for the wildcards in {topic_filter}")
    for at, part in zip(wildcards, parts, strict=False):
        levels[at] = part
    return "/".join(levels).removesuffix("/#")


def _key_in(topic: str, topic_filter: str) -> str:
    """The levels under each +. Failing those, what # stands for."""
    levels, wanted = topic.split("/"), topic_filter.split("/")
    if "+" in wanted:
        return "/".join(level for level, each in zip(levels, wanted, strict=False) if each == "+")
    return "/".join(levels[len(wanted) - 1 :]) if wanted[-1] == "#" else ""
