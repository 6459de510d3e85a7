"""Where the state tools find state."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from streamer.engine.calibrator import Calibrator
from streamer.engine.checkpoint import Record, features_of, first_model, key_of
from streamer.errors import StreamerError
from streamer.settings import Settings


class Store(Protocol):
    def partitions(self) -> list[int]: ...

    def read(self, partition: int) -> Iterator[list[Record]]:
        """A partition's committed records, oldest first."""

    def place(self, keys: list[str], partitioner: str | None) -> dict[str, int]:
        """The partition that each key's state belongs in."""

    def write(self, records_by_partition: Iterable[tuple[int, list[Record]]]) -> None:
        """Commit all the records or none. Refused while workers run."""

    def tell_workers(self, partitions: list[int], command: bytes) -> bool:
        """Have running workers obey a command. Returns False, and does nothing, if none runs."""


def with_stored_lists(settings: Settings, store: Store) -> Settings:
    model = first_model(records for partition in store.partitions() for records in store.read(partition))
    return settings.with_features(features_of(model)) if model else settings


def load(settings: Settings, store: Store, partition: int, only: str | None = None) -> Calibrator:
    """A partition's keys, or only one of them."""
    calibrator = Calibrator(settings)
    for records in store.read(partition):
        calibrator.restore(records if only is None else [r for r in records if key_of(r[0]) in (None, only)])
    calibrator.finish_restore()
    return calibrator


def latest(store: Store, partition: int, wanted: Callable[[bytes], bool]) -> dict[bytes, bytes]:
    """The current value of each wanted name, unchecked, so that damaged state can still be mended."""
    values: dict[bytes, bytes | None] = {}
    for records in store.read(partition):
        values.update(record for record in records if wanted(record[0]))
    return {name: value for name, value in values.items() if value is not None}


def unknown_key(key: str) -> StreamerError:
    return StreamerError(f'there is no state for the key {key!r}; "streamer state list" shows the keys')
