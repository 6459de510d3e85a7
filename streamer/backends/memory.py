"""A source and a store that keep everything in memory, with the same promises as Kafka's.

It runs the loop with no broker, threads or clock, so a test can choose the exact moment of a crash, a
rebalance or a failed commit, and repeat it.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from streamer.engine.effects import Effects
from streamer.engine.partition import Batch, Partition
from streamer.runtime.ports import Delivery, Fault, Poll, Source, Status, Store
from streamer.settings import Settings


@dataclass
class MemoryPartition:
    """All that is durable about one partition."""

    input: list[Batch] = field(default_factory=list)
    position: int = 0
    """How many batches of the input are committed."""
    state: dict[bytes, bytes] = field(default_factory=dict)
    committed: list[Effects] = field(default_factory=list)
    owner: str | None = None
    lease: int = 0
    """Goes up with each change of owner."""


class MemoryCluster:
    """What outlives the workers."""

    def __init__(self, partition_count: int = 1) -> None:
        self.partitions = [MemoryPartition() for _ in range(partition_count)]

    def send(self, number: int, batch: Batch) -> None:
        self.partitions[number].input.append(batch)

    def assign(self, number: int, worker: str | None) -> None:
        partition = self.partitions[number]
        if partition.owner != worker:
            partition.owner, partition.lease = worker, partition.lease + 1


class Step(NamedTuple):
    """One partition's part in a transaction."""

    lease: int
    position: int


Receipt = dict[int, Step]


class MemoryBackend(Source[Receipt], Store[Receipt]):
    """One worker's connection to a cluster. A transaction takes up to `batches` from each partition."""

    def __init__(self, cluster: MemoryCluster, settings: Settings, worker: str, batches: int = 16) -> None:
        self._cluster, self._settings, self._worker, self._batches = cluster, settings, worker, batches
        self._leases: dict[int, int] = {}
        self._positions: defaultdict[int, int] = defaultdict(int)

    def leases(self) -> Mapping[int, int]:
        partitions = enumerate(self._cluster.partitions)
        self._leases = {number: each.lease for number, each in partitions if each.owner == self._worker}
        return self._leases

    def restore(self, numbers: Collection[int]) -> dict[int, Partition]:
        restored = {}
        for number in numbers:
            stored = self._cluster.partitions[number]
            restored[number] = partition = Partition(
                self._settings, number, len(self._cluster.partitions), live=True
            )
            partition.restore(stored.state.items())
            partition.finish_restore()
            self._positions[number] = stored.position
        return restored

    def poll(self) -> Poll[Receipt] | None:
        deliveries, receipt = {}, {}
        for number, lease in self._leases.items():
            start = self._positions[number]
            if batches := self._cluster.partitions[number].input[start : start + self._batches]:
                deliveries[number] = [Delivery(batch) for batch in batches]
                receipt[number] = Step(lease, start + len(batches))
        return Poll(deliveries, receipt) if deliveries else None

    def commit(self, effects: Sequence[Effects], receipt: Receipt) -> None:
        partitions = self._cluster.partitions
        if lost := [number for number, step in receipt.items() if partitions[number].lease != step.lease]:
            raise Fault(f"partition {lost[0]} has had another owner since it was read")
        for each in effects:
            stored = partitions[each.partition]
            stored.committed.append(each)
            stored.position = self._positions[each.partition] = receipt[each.partition].position
            for name, value in each.state:
                if value is None:
                    stored.state.pop(name, None)
                else:
                    stored.state[name] = value
            for receiver, command in each.messages:
                self._cluster.send(receiver, command)

    def status(self) -> Status:
        partitions = self._cluster.partitions
        return Status(
            lag={("input", at): len(partitions[at].input) - self._positions[at] for at in self._leases}
        )
