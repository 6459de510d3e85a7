"""Which partitions this worker owns, and how far each is committed.

    granted by the group -> earlier owners have ended -> restored -> transactions ... -> lost

A partition that is granted again, and that nobody else can have advanced, skips the restore.
"""

import logging
import time
from collections.abc import Collection, Iterable

from streamer.backends.kafka.clients.base import Assignment, Client, Offsets
from streamer.backends.kafka.log import Wait
from streamer.backends.kafka.membership import Membership
from streamer.backends.kafka.restore import restore
from streamer.backends.kafka.schema import raise_if_shown
from streamer.backends.kafka.topics import Topics
from streamer.engine.partition import Partition
from streamer.runtime.ports import Fault, Heartbeat
from streamer.settings import Settings

log = logging.getLogger(__name__)


class _Reassigned(Exception):
    """The partitions that were being restored are not all ours any more."""


class Ownership:
    """What the source and the store of one connection share. After a fault it is dropped whole."""

    def __init__(
        self,
        client: Client,
        settings: Settings,
        topics: Topics,
        membership: Membership,
        first_offsets: Offsets,
        heartbeat: Heartbeat,
    ) -> None:
        self.client, self.settings, self.topics, self.membership = client, settings, topics, membership
        self.heartbeat = heartbeat
        self.assignment: Assignment | None = None
        self.leases: dict[int, object] = {}
        self.partitions: dict[int, Partition] = {}
        """Those that are restored. Only the loop changes them."""
        self.positions: dict[int, Offsets] = {}
        """For each restored partition, the next offset in each partition that it reads."""
        self._first_offsets = first_offsets
        self._granted: frozenset[int] = frozenset()
        self._group_offsets: Offsets | None = None
        """As the earlier owners left them; None while one of those may still commit."""
        self._wait = Wait(client)

    @property
    def current(self) -> bool:
        """Whether every partition of the newest assignment is restored, so that work can go on."""
        return (
            self.assignment is self.membership.assignment
            and self._group_offsets is not None
            and self.positions.keys() == self._granted
        )

    @property
    def offsets(self) -> Offsets:
        return {place: offset for own in self.positions.values() for place, offset in own.items()}

    def follow_the_group(self) -> None:
        self.membership.raise_failure()
        if (newest := self.membership.assignment) is not self.assignment:
            numbers = range(self.topics.count(self.topics.state))
            self._granted = newest.partitions.intersection(numbers) if newest else frozenset()
            self._keep(newest.held_since(self.assignment) if newest and self.assignment else ())
            self.assignment, self._group_offsets, self._wait = newest, None, Wait(self.client)
            if newest:
                self.require_same_topics()
        if self.assignment and self._group_offsets is None:
            self._lease_once_settled()

    def _lease_once_settled(self) -> None:
        """Lease the granted partitions, unless an earlier owner of one of them can still commit.

        An owner whose offsets were accepted before the rebalance may commit after it, with state that is not
        yet in the log. Only its pending offsets show that, so this must come before the log's end is taken.
        """
        sources = [place for number in self._granted for place in self.topics.sources(number)]
        self._group_offsets = group = self.client.settled(sources)
        if group is None:
            self._wait.go_on(sources)
            return
        self._keep(number for number, own in self.positions.items() if own.items() <= group.items())
        self.leases = {number: self.leases.get(number) or object() for number in self._granted}
        restoring = len(self._granted - self.positions.keys())
        log.info("own partitions %s (%d to restore)", sorted(self._granted), restoring)

    def restore(self, numbers: Collection[int]) -> dict[int, Partition]:
        """These partitions; none if the group takes one of ours away meanwhile."""

        def heartbeat() -> None:
            self.heartbeat()
            self.membership.raise_failure()
            if (newest := self.membership.assignment) is None or not self._granted <= newest.partitions:
                raise _Reassigned

        assert self._group_offsets is not None
        started, group, first = time.monotonic(), self._group_offsets, self._first_offsets
        try:
            raise_if_shown(self.client, self.settings, self.topics, heartbeat)
            restored = restore(
                self.client, self.settings, self.topics, numbers, group, heartbeat, first=first, live=True
            )
        except _Reassigned:
            return {}
        if not all(each.vouches_for_settings for each in restored.values()):
            self.membership.require_one_configuration(self.client)
        self.positions |= {number: each.positions for number, each in restored.items()}
        keys = sum(each.partition.key_count for each in restored.values())
        log.info("restored %d keys in %.2f s", keys, time.monotonic() - started)
        self.partitions |= {number: each.partition for number, each in restored.items()}
        return {number: self.partitions[number] for number in restored}

    def require_same_topics(self) -> None:
        """The next connection will find out whether the change does harm."""
        before, now = self.topics.found, Topics.find(self.client, self.settings).found
        if changed := sorted(name for name in {*before, *now} if before.get(name) != now.get(name)):
            raise Fault(f"{', '.join(changed)} was created, deleted or given more partitions")

    def _keep(self, numbers: Iterable[int]) -> None:
        kept = self.positions.keys() & numbers
        self.positions = {number: self.positions[number] for number in kept}
        self.partitions = {number: self.partitions[number] for number in kept}
        self.leases = {number: self.leases[number] for number in kept}
