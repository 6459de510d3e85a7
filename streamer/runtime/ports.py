"""What the loop needs from the outside: a source of input, a store for results, and observers."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, TypeVar

from streamer.engine.effects import Effects
from streamer.engine.partition import Batch, Partition
from streamer.errors import StreamerError

Receipt = TypeVar("Receipt")
"""What a source and its store need to record that some input is done, such as offsets or message ids."""
_StoredReceipt = TypeVar("_StoredReceipt", contravariant=True)

Heartbeat = Callable[[], None]
"""A backend calls this often during a long wait. It ends the wait, by raising, when the loop must stop."""


class Fault(StreamerError):
    """A failure that may pass. The loop recovers from it; any other `StreamerError` stops the loop."""


class Delivery(NamedTuple):
    batch: Batch
    source: object = None
    """Comes back in `Effects` with the batch's predictions and rejects, so that a store can quote it."""


@dataclass(frozen=True, slots=True)
class Poll(Generic[Receipt]):
    """The input of one transaction."""

    deliveries: Mapping[int, Sequence[Delivery]]
    """What each partition must apply, in order. One that is named with nothing is still flushed."""
    receipt: Receipt
    oldest_ms: float | None = None
    """When its oldest message was published, in epoch milliseconds, if the source knows."""


@dataclass(frozen=True, slots=True)
class Status:
    ready: bool = True
    """Whether the source is delivering input, as it is not during a rebalance."""
    lag: Mapping[tuple[str, int], int] = field(default_factory=dict)
    """How many messages are unread, by topic and partition, if the source knows."""
    split_keys: frozenset[str] = frozenset()
    """Keys that this process holds, and that were also found in another partition."""


@dataclass(frozen=True, slots=True)
class Commit:
    """A transaction that has become durable."""

    effects: Sequence[Effects]
    seconds: float
    """How long the store took."""
    latency: float | None
    """The seconds from the publication of its oldest message until now."""


class Source(Protocol[Receipt]):
    """Where input comes from. A source of one partition need only subclass this and define `poll`."""

    def leases(self) -> Mapping[int, Hashable]:
        """The partitions that this process owns, each with a token of that ownership.

        The loop keeps a partition in memory while its token stays the same, and else restores it. So the
        token must change whenever another process may have advanced the partition.
        """
        return {0: None}

    def poll(self) -> Poll[Receipt] | None:
        """The next input; None if nothing came within a fraction of a second.

        It may raise `Unavailable` if it has consumed nothing, and is then asked again after a pause.
        """

    def acknowledge(self, receipt: Receipt) -> None:
        """The results of this input are committed."""
        return

    def status(self) -> Status:
        return Status()

    def exhausted(self) -> bool:
        """Whether all the input that there will be is committed, which ends the loop."""
        return False


class Store(Protocol[_StoredReceipt]):
    """Where results go. Only a store knows how to be atomic."""

    def restore(self, numbers: Collection[int]) -> dict[int, Partition]:
        """These partitions, as their last commit left them, but for any whose lease has ended meanwhile."""

    def flush(self, partition: Partition) -> Effects:
        """Take a partition's effects, with its state in the form that this store wants."""
        return partition.flush()

    def commit(self, effects: Sequence[Effects], receipt: _StoredReceipt) -> None:
        """Make the effects and the receipt durable together, or neither.

        After a `Fault` it is not known which happened, so the loop connects and restores again.
        """


class Observer:
    """Follows the loop, on the loop's thread. Override what you need.

    Except in `heartbeat` and `failed`, the partitions hold only committed state, and may be read.
    """

    def assigned(self, partitions: Mapping[int, Partition], restore_seconds: float) -> None:
        """These are now all the loop's partitions. One that was kept is the same object as before.

        Let go of every other, or its memory is not freed.
        """

    def committed(self, commit: Commit) -> None:
        """A transaction has become durable."""

    def turn(self, status: Status) -> None:
        """A moment for other work. It comes after each commit, and several times a second when idle."""

    def heartbeat(self) -> None:
        """The loop is alive, though it may be connecting, restoring or waiting."""

    def failed(self, cause: str, *, aborted: bool) -> None:
        """The loop cannot get on, and will try again. `aborted` says that a transaction was lost."""

    def recovered(self) -> None:
        """After a failure, the loop has committed input again, or has found that none is waiting."""
