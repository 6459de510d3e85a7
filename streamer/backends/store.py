"""Stored state as the state tools see it, whether it is in Kafka or in SQLite."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from streamer.engine.checkpoint import Record, key_of, stored_features
from streamer.engine.effects import Effects
from streamer.engine.partition import Partition
from streamer.errors import StreamerError
from streamer.formats.decoding import settle_schema
from streamer.formats.output import calibration_values
from streamer.settings import Settings

OBEY_SECONDS = 60


class StateStore(Protocol):
    def partitions(self) -> list[int]: ...

    def read(self, partition: int) -> Iterator[list[Record]]:
        """A partition's committed records, oldest first."""

    def history(self, keys: Collection[str]) -> Iterator[dict[str, Any]]:
        """The calibration records of these keys, each key's oldest first."""

    def positions(self, partition: int) -> dict[bytes, bytes]:
        """Records for a backup that say how far the input had been read, as of the last `read`."""

    def place(self, keys: Collection[str], partitioner: str | None, *, search: bool) -> dict[str, int]:
        """The partition of each of these keys, which have no state, so far as it can be known.

        `search` allows a look through the input, which may take long.
        """

    def tell_workers(self, commands: Mapping[int, Sequence[bytes]]) -> bool:
        """Have running workers obey each partition's commands. Returns False, doing nothing, if none runs."""

    def take_commands(self, partition: int) -> list[bytes]:
        """The commands that no worker has obeyed yet. The next `write` records them as obeyed."""

    def write(self, effects: Sequence[Effects]) -> None:
        """Commit all the effects or none. Refused while workers run."""


def with_stored_schema(settings: Settings, store: StateStore) -> Settings:
    """The settings with the list lengths of the stored model, if there is one."""
    for partition in store.partitions():
        if features := stored_features(store.read(partition)):
            return settle_schema(settings, features, list) or settings
    return settings


def load(
    settings: Settings,
    store: StateStore,
    number: int = 0,
    *,
    only: Collection[str] | None = None,
    mending: bool = False,
    live: bool = False,
) -> Partition:
    """A stored partition, or `only` some of its keys.

    With `mending`, damaged keys are no obstacle. `live` is for a worker, as in `Partition`.
    """
    partition = Partition(settings, number, len(store.partitions()), live=live)
    for records in store.read(number):
        partition.restore(records if only is None else _of_keys(records, only))
    partition.finish_restore(mending=mending)
    return partition


def latest(store: StateStore, partition: int, wanted: Callable[[bytes], bool]) -> dict[bytes, bytes]:
    """The current value of each wanted name, unchecked, so that damaged state can still be mended."""
    values: dict[bytes, bytes | None] = {}
    for records in store.read(partition):
        values.update(record for record in records if wanted(record[0]))
    return {name: value for name, value in values.items() if value is not None}


def calibration_rows(effects: Effects) -> Iterator[tuple[str, str]]:
    """The key and the JSON of each calibration record."""
    for target, keys, terms, records in effects.calibrations:
        yield from zip(keys, map(bytes.decode, calibration_values(keys, records, terms, target)), strict=True)


def await_workers(obeyed: Callable[[], bool], queue: str) -> None:
    deadline = time.monotonic() + OBEY_SECONDS
    while not obeyed():
        if time.monotonic() > deadline:
            raise StreamerError(
                f"no worker has obeyed in {OBEY_SECONDS} s. The command stays in {queue}, and is obeyed "
                "when a worker or a state tool next runs"
            )
        time.sleep(0.05)


def _of_keys(records: Iterable[Record], keys: Collection[str]) -> list[Record]:
    return [record for record in records if (key := key_of(record[0])) is None or key in keys]
