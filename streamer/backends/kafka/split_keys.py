"""Finding a key that producers put in two partitions, where it gets a calibration in each.

A worker compares each new key with its other partitions. It also names some of its new keys to the
partitions of other workers, through the commands topic, and their owners do the same.
"""

import logging
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import islice

import msgspec

from streamer.backends.kafka.clients.base import MessageBatch
from streamer.engine.partition import Partition
from streamer.runtime.ports import Commit, Observer

log = logging.getLogger(__name__)

NEW_KEYS = b"new keys"
"""The message key of a notice in the commands topic."""
_NOTICE_INTERVAL = 2.0
_KEYS_IN_A_NOTICE = 500
"""Two partitioners split most keys, so a sample shows that. A single stray key comes alone."""
_MOST_FOUND = 1000


class _Notice(msgspec.Struct):
    keys: dict[int, list[str]]
    """By the partition that has taken them in."""


def commands_in(batch: MessageBatch) -> list[bytes]:
    """The values in a batch of the commands topic, but for the notices."""
    return [
        value for key, value in zip(batch.keys(), batch.values(), strict=True) if value and key != NEW_KEYS
    ]


class SplitKeys(Observer):
    def __init__(self) -> None:
        self.found: frozenset[str] = frozenset()
        self._partitions: Mapping[int, Partition] = {}
        self._unannounced: dict[int, list[str]] = {}
        self._next_notice = 0.0

    def assigned(self, partitions: Mapping[int, Partition], restore_seconds: float) -> None:
        gained = [each for number, each in partitions.items() if self._partitions.get(number) is not each]
        self._partitions = {number: each for number, each in partitions.items() if each not in gained}
        self._unannounced = {at: keys for at, keys in self._unannounced.items() if at in self._partitions}
        for partition in gained:
            self._partitions = {**self._partitions, partition.number: partition}
            for calibrator in partition.calibrators.values():
                self._take_in(partition.number, calibrator.slots.keys())

    def committed(self, commit: Commit) -> None:
        for effects in commit.effects:
            if effects.new_keys:
                # One that was found before has been reset since, and may be in one partition now.
                self.found = self.found.difference(effects.new_keys)
                self._take_in(effects.partition, effects.new_keys)

    def hear(self, batch: MessageBatch) -> None:
        """Take any notices in a batch of the commands topic."""
        for key, value in zip(batch.keys(), batch.values(), strict=True):
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                if value and key == NEW_KEYS:
                    for holder, keys in msgspec.json.decode(value, type=_Notice).keys.items():
                        self._compare(keys, holder, batch.place.partition)

    def take_notices(self, partition_count: int) -> list[tuple[int, bytes]]:
        """When one is due, a notice for each partition that is not ours."""
        if time.monotonic() < self._next_notice:
            return []
        self._next_notice = time.monotonic() + _NOTICE_INTERVAL
        # An operator's cure is to reset the key.
        self.found = frozenset().union(*(self._held(self.found, number) for number in self._partitions))
        keys, self._unannounced = self._unannounced, {}
        others = [number for number in range(partition_count) if number not in self._partitions]
        return [(number, msgspec.json.encode(_Notice(keys))) for number in others] if keys else []

    def _take_in(self, number: int, keys: Collection[str]) -> None:
        if not keys or self._partitions[number].settings.routed:
            return
        for other in self._partitions.keys() - {number}:
            self._compare(keys, number, other)
        room = _KEYS_IN_A_NOTICE // len(self._partitions) + 1 - len(self._unannounced.get(number, ()))
        self._unannounced.setdefault(number, []).extend(islice(keys, max(room, 0)))

    def _compare(self, keys: Collection[str], holder: int, number: int) -> None:
        if len(self.found) < _MOST_FOUND and (split := self._held(keys, number) - self.found):
            log.error(
                "the key %r is in partitions %d and %d of the input, so it has two calibrations: give all "
                'producers one partitioner, or set input.key; "streamer check" lists such keys',
                min(split),
                *sorted((holder, number)),
            )
            self.found |= set(islice(split, _MOST_FOUND - len(self.found)))

    def _held(self, keys: Collection[str], number: int) -> set[str]:
        return set().union(
            *(each.slots.keys() & keys for each in self._partitions[number].calibrators.values())
        )
