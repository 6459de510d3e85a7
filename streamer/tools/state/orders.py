"""The one way in which a tool changes state: it makes commands, and a `Partition` obeys them.

Running workers obey them if there are any. Otherwise the tool does, as a worker would.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from streamer.backends.store import StateStore, latest, load, with_stored_schema
from streamer.engine.checkpoint import POSTERIOR, key_of, split_target
from streamer.engine.commands import Command, encode_command
from streamer.engine.effects import Effects
from streamer.errors import ConfigurationError, StateError, StreamerError
from streamer.settings import Settings

T = TypeVar("T")
Orders = Mapping[int, Sequence[Command]]
"""The commands for each partition."""

_COMMAND_BYTES = 300_000
"""With room to spare, even as base64, in the megabyte that a Kafka broker accepts by default."""


def carry_out(settings: Settings, store: StateStore, orders: Orders) -> None:
    """Returns once the commands have been obeyed and committed."""
    encoded = {number: list(map(encode_command, commands)) for number, commands in orders.items() if commands}
    if not encoded:
        return
    # Workers pass over a command that does not fit their model, so refuse another model here.
    load(with_stored_schema(settings, store), store, min(encoded), only=(), mending=True)
    if not store.tell_workers(encoded):
        store.write(obey(settings, store, {number: orders[number] for number in encoded}))


def obey(settings: Settings, store: StateStore, orders: Orders) -> list[Effects]:
    """What the commands do to the stored partitions, after any that were waiting for a worker."""
    settings, effects = with_stored_schema(settings, store), []
    for number, commands in orders.items():
        partition = load(settings, store, number, mending=True)
        for command in [*store.take_commands(number), *commands]:
            partition.apply(command, arrival_ms=time.time() * 1000)
        effects.append(partition.flush("whole"))
    return effects


def in_parts(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """The items in groups that each fit in one command."""
    part: list[T] = []
    size = 0
    for item in items:
        part.append(item)
        if (size := size + size_of(item)) > _COMMAND_BYTES:
            yield part
            part, size = [], 0
    if part:
        yield part


class Whereabouts:
    """Which partitions have records of some keys. Nothing is unsealed, so a damaged key is found too."""

    def __init__(
        self, store: StateStore, keys: Collection[str] | None, targets: Collection[str] | None = None
    ) -> None:
        """None is every key, and every target."""
        self.holders: dict[str, set[int]] = defaultdict(set)
        """Where each key has a posterior."""
        self.traces: dict[str, set[int]] = defaultdict(set)
        """Where each key has any record: also a curve that waits for it, or what a reset left."""
        wanted = None if keys is None else set(keys)
        for number in store.partitions():
            for name in latest(store, number, lambda name: wanted is None or key_of(name) in wanted):
                if (key := key_of(name)) is not None:
                    self.traces[key].add(number)
                    if is_kind(name, POSTERIOR) and (targets is None or split_target(name)[0] in targets):
                        self.holders[key].add(number)

    def homes(self) -> dict[str, int]:
        """The partition of each key that is held, or that has left a trace in only one."""
        for key, numbers in self.holders.items():
            if len(numbers) > 1:
                raise split_key(key)
        found = {key: numbers for key, numbers in self.traces.items() if len(numbers) == 1} | self.holders
        return {key: min(numbers) for key, numbers in found.items()}


def chosen_targets(settings: Settings, target: str | None) -> list[str]:
    """The target that `--target` names, or else all."""
    if target is not None and target not in settings.targets:
        known = (
            f"its targets are {', '.join(settings.targets)}" if settings.targets else "it has no [targets]"
        )
        raise ConfigurationError(f"the configuration has no target {target!r}: {known}")
    return list(settings.by_target) if target is None else [target]


def require_known(keys: Iterable[str], known: Collection[str]) -> None:
    if unknown := [key for key in keys if key not in known]:
        others = f" (nor for {len(unknown) - 1} more)" if len(unknown) > 1 else ""
        raise StreamerError(
            f'there is no state for the key {unknown[0]!r}{others}; "streamer state list" shows the keys'
        )


def is_kind(name: bytes, *kinds: bytes) -> bool:
    """Whether a record, of whichever target, is of one of these kinds."""
    return split_target(name)[1].startswith(kinds)


def split_key(key: str) -> StateError:
    return StateError(f'the key {key!r} is in two partitions; "streamer check" gives the cure')
