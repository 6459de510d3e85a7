"""The topics of one name: which they are, how they are made, and when they cannot be trusted."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from streamer.backends.kafka.clients.base import MAX_RECORD_BYTES, Client, Topic, TopicPartition, TopicRefused
from streamer.backends.kafka.clients.calls import DEADLINE
from streamer.errors import ConfigurationError, StateError, StreamerError
from streamer.runtime.ports import Fault
from streamer.settings import Settings

log = logging.getLogger(__name__)

Choices = Mapping[str, tuple[object, ...]]
"""Values for each setting of a topic, the best first. Managed clusters refuse some, or all."""

_EVERY_TOPIC: Choices = {
    "unclean.leader.election.enable": ("false",),
    "max.message.bytes": (MAX_RECORD_BYTES, 8 << 20, 2 << 20),
}
# A restore reads whatever is not yet compacted, which always includes the newest segment. It also reads
# the marker of every transaction, and those stay for as long as tombstones do.
_STATE: Choices = {
    "segment.bytes": (32 << 20, 50 << 20),
    "segment.ms": (10 * 60_000, 4 * 3_600_000),
    "min.cleanable.dirty.ratio": (0.3,),
    "min.compaction.lag.ms": (0,),
    "delete.retention.ms": (30 * 60_000,),
}
# Bounded by size alone, so that what was routed just before a stop is still there after any pause.
_EVENTS: Choices = {"retention.ms": (-1,), "retention.bytes": (8 << 30,), "segment.bytes": (256 << 20,)}
# A pool's messages keep coming, and are of no use once they are read.
_COMMANDS: Choices = {"retention.ms": (-1,), "retention.bytes": (1 << 30,), "segment.bytes": (128 << 20,)}
_FOR_EVER: Choices = {"retention.ms": (-1,), "retention.bytes": (-1,)}
_LEAST_RETENTION = {"retention.ms": 7 * 86_400_000, "retention.bytes": 256 << 20}


class NoInput(StreamerError):
    """The input topic does not exist, or not yet."""


@dataclass(frozen=True)
class Topics:
    """The names, and what the cluster held under them at one moment."""

    name: str
    readings: list[str]
    """The topics that `kafka.input_topic` names."""
    reference: str | None
    routed: bool
    scattered: bool
    """Whether the reference join needs readings in order that may lie in any partition."""
    found: Mapping[str, Topic]

    @classmethod
    def find(cls, client: Client, settings: Settings) -> Self:
        reference = settings.reference.topic if settings.reference else None
        scattered = reference is not None and settings.input.key is not None
        readings = list(settings.kafka.input_topics)
        named = cls(settings.name, readings, reference, settings.routed, scattered, {})
        names = [*named.inputs, *named.own]
        if len(set(names)) < len(names):
            raise ConfigurationError(f"the input, the reference and our own topics must all differ: {names}")
        return replace(named, found=client.topics(names))

    @property
    def predictions(self) -> str:
        return f"{self.name}.predictions"

    @property
    def rejected(self) -> str:
        return f"{self.name}.rejected"

    @property
    def state(self) -> str:
        return f"{self.name}.state"

    @property
    def commands(self) -> str:
        return f"{self.name}.commands"

    @property
    def events(self) -> str:
        return f"{self.name}.events"

    @property
    def calibrations(self) -> str:
        return f"{self.name}.calibrations"

    @property
    def input(self) -> str:
        """The topic of readings that has most partitions. Without routing it is the only one."""
        return max(self.readings, key=self.count)

    @property
    def inputs(self) -> list[str]:
        """The user's topics."""
        return [self.reference, *self.readings] if self.reference else self.readings

    @property
    def own(self) -> dict[str, Choices]:
        """Our topics, in the order of their making, with their settings."""
        own = {self.state: _STATE, self.commands: _COMMANDS, self.predictions: {}, self.rejected: {}}
        return own | {self.calibrations: _FOR_EVER} | ({self.events: _EVENTS} if self.routed else {})

    @property
    def shared_out(self) -> str:
        """The topic whose partition numbers the group shares out."""
        return self.input if len(self.readings) == 1 else self.commands

    def count(self, topic: str) -> int:
        """Its partitions; 0 if it does not exist."""
        return self.found[topic].partitions if topic in self.found else 0

    def places(self, *topics: str) -> list[TopicPartition]:
        return [
            TopicPartition(topic, partition) for topic in topics for partition in range(self.count(topic))
        ]

    def sources(self, partition: int) -> list[TopicPartition]:
        """What the owner of this state partition reads."""
        places = self.places(self.commands, *([self.events] if self.routed else []), *self.inputs)
        return [place for place in places if self.owner(place) == partition]

    def owner(self, source: TopicPartition) -> int:
        """The state partition whose owner reads this."""
        return 0 if self.merges(source) else source.partition % self.count(self.state)

    def merges(self, source: TopicPartition) -> bool:
        """Whether this is read abreast of the input's other partitions, and so by one worker."""
        return self.scattered and source.topic in self.readings and sum(map(self.count, self.readings)) > 1

    def output(self, topic: str, partition: int) -> TopicPartition:
        """Where the owner of this state partition writes."""
        return TopicPartition(topic, partition % self.count(topic))


def prepare(client: Client, settings: Settings) -> Topics:
    """Check the topics, and make those of ours that are missing."""
    topics = Topics.find(client, settings)
    verify(client, topics)
    if topics.reference and topics.reference not in topics.found:
        log.warning("the reference topic %s does not exist yet", topics.reference)
    pooled = any(each.spec.pool for each in settings.by_target.values())
    if pooled and topics.commands in topics.found:
        config = client.topic_config(topics.commands)
        if config.get("retention.ms") == config.get("retention.bytes") == "-1":
            log.warning(
                "the pool will make %s grow for ever: set retention.bytes=%d", topics.commands, 1 << 30
            )
    return create_missing(client, settings, topics)


def create_missing(client: Client, settings: Settings, topics: Topics) -> Topics:
    missing = {topic: choices for topic, choices in topics.own.items() if topic not in topics.found}
    for topic, choices in missing.items():
        partitions = topics.count(topics.state) or topics.count(topics.input)
        replicas = min(3, client.broker_count())
        essential = {"cleanup.policy": "compact" if topic == topics.state else "delete"}
        in_sync: Choices = {"min.insync.replicas": (2 if replicas == 3 else 1,)}
        _create(client, topic, partitions, replicas, essential, {**_EVERY_TOPIC, **in_sync, **choices})
        log.info("created %s (partitions: %d, replicas: %d)", topic, partitions, replicas)
    await_topics(client, list(missing))
    return Topics.find(client, settings) if missing else topics


def _create(
    client: Client, topic: str, partitions: int, replicas: int, essential: dict[str, str], choices: Choices
) -> None:
    """Create a topic with the best settings that the cluster allows, and its own defaults for the rest."""
    create = partial(client.create_topic, topic, partitions, replicas)
    with suppress(TopicRefused):
        create(essential | {name: str(values[0]) for name, values in choices.items()})
        return
    config = dict(essential)
    for name, values in choices.items():
        for value in map(str, values):
            with suppress(TopicRefused):
                create(config | {name: value}, dry_run=True)
                config[name] = value
                break
    create(config)
    if refused := [name for name in choices if name not in config]:
        log.warning("%s keeps the cluster's defaults for %s, which cannot be set", topic, ", ".join(refused))


def await_topics(client: Client, names: list[str]) -> dict[str, Topic]:
    """Brokers learn of a new topic a moment after it is made."""
    deadline = time.monotonic() + DEADLINE
    while len(found := client.topics(names) if names else {}) < len(names):
        if time.monotonic() > deadline:
            raise Fault(f"Kafka has not finished creating {', '.join(names)}")
        time.sleep(0.02)
    return found


def verify(client: Client, topics: Topics) -> None:
    """Raise if running on these topics could lose, reset or split a posterior."""
    if absent := [topic for topic in topics.readings if topic not in topics.found]:
        raise NoInput(f"the input topic {absent[0]} does not exist: create it, or correct kafka.input_topic")
    for topic in topics.commands, topics.events:
        if topic in topics.found:
            _require_safe_queue(topic, client.topic_config(topic))
    if topics.state not in topics.found:
        _require_first_run(client, topics)
        return
    _require_safe_state(topics.state, client.topic_config(topics.state))
    _require_matching_partitions(topics)


def state_lost(evidence: str) -> StateError:
    return StateError(
        f"{evidence}, so the state topic was deleted or emptied, and going on would reset posteriors. "
        'Bring back a backup with "streamer state import", or start afresh under a new name'
    )


def _require_first_run(client: Client, topics: Topics) -> None:
    if any(client.committed(topics.places(*topics.readings)).values()):
        evidence = f"the group {topics.name} has read the input before"
    elif any(client.ends(topics.places(topics.predictions)).values()):
        evidence = f"{topics.predictions} holds earlier work"
    else:
        return
    if client.topics([topics.state]):
        raise Fault(f"another worker has just created {topics.state}")
    raise state_lost(f"{topics.state} does not exist, but {evidence}")


def _require_safe_state(topic: str, config: Mapping[str, str]) -> None:
    policy = config["cleanup.policy"]
    expires = "delete" in policy and (config["retention.ms"], config["retention.bytes"]) != ("-1", "-1")
    if expires or "compact" not in policy:
        raise StateError(
            f"{topic} has cleanup.policy={policy}, under which Kafka could delete posteriors or keep every "
            "old one: set cleanup.policy=compact"
        )
    if config.get("unclean.leader.election.enable") == "true":
        raise StateError(
            f"{topic} has unclean.leader.election.enable=true, under which Kafka could lose committed "
            "posteriors: set it to false"
        )


def _require_safe_queue(topic: str, config: Mapping[str, str]) -> None:
    """What waits in the commands or the events topic while the workers are stopped is nowhere else."""
    if "compact" in config["cleanup.policy"]:
        raise StateError(f"{topic} is compacted, which would lose records: set cleanup.policy=delete")
    for name, least in _LEAST_RETENTION.items():
        if 0 <= int(config.get(name) or -1) < least:
            raise StateError(
                f"{topic} has {name}={config[name]}, under which Kafka could delete records before a worker "
                f"has read them: set it to -1, or to at least {least}"
            )
    if (retention := int(config.get("retention.ms") or -1)) >= 0:
        log.warning(
            "%s has retention.ms=%d, so what is unread in it is lost if all workers stop for %.0f days: set "
            "it to -1",
            topic,
            retention,
            retention / 86_400_000,
        )


def _require_matching_partitions(topics: Topics) -> None:
    partitions, inputs = topics.count(topics.state), topics.count(topics.input)
    mismatch = f"{topics.state} has {partitions} partitions but {topics.input} has {inputs}"
    if inputs < partitions and topics.shared_out == topics.input:
        raise StateError(f"{mismatch}: give {topics.input} {partitions} partitions, or take a new name")
    # A routed key's partition depends on the routed log alone, so there the input may grow freely.
    if inputs > partitions and not topics.routed:
        raise StateError(
            f"{mismatch}, so keys have moved away from their posteriors: stop every worker and run "
            '"streamer state repartition CONFIG"'
        )
    if 0 < topics.count(topics.commands) < partitions and not topics.routed:
        raise StateError(
            f"{topics.commands} has fewer partitions than {topics.state}, as an unfinished repartition "
            'leaves it: run "streamer state repartition CONFIG" again'
        )
    for topic in topics.commands, topics.events:
        if topics.count(topic) not in (0, partitions):
            raise StateError(
                f"{topic} has {topics.count(topic)} partitions but {topics.state} has {partitions}, and they "
                'must match: move to a new name with "streamer state export" and "import"'
            )
