"""Reading partitions to a known end."""

import logging
import time
from collections.abc import Iterator, Sequence

from streamer.backends.kafka.clients.base import Client, MessageBatch, Offsets, TopicPartition
from streamer.engine.checkpoint import Record
from streamer.runtime.ports import Fault

log = logging.getLogger(__name__)

_PATIENCE = 120.0
_REMINDER = 5.0
_SHORT_READ = 2.0
_MOST_PASSES = 4


def read_to_end(client: Client, places: Sequence[TopicPartition]) -> Iterator[list[MessageBatch]]:
    """All that is committed in these partitions now.

    A reader of committed data is told that the log ends where its oldest open transaction begins, but
    committed records may lie beyond that. So the target is the true end, and such a transaction is
    waited out.

    Beside a running worker, a read may stop inside a transaction, and during a long one compaction may
    drop a record in favour of one beyond the target. Either is followed by a read of what has come since.
    """
    reached = client.starts(places)
    for _ in range(_MOST_PASSES):
        began, ends = time.monotonic(), client.ends(places)
        ends_in_record = {}
        for batches in read_range(client, dict(reached), ends):
            for batch in batches:
                reached[batch.place] = batch.next_offset
                ends_in_record[batch.place] = (
                    bool(batch.messages) and batch.offset(-1) + 1 == batch.next_offset
                )
            yield batches
        if time.monotonic() - began < _SHORT_READ and not any(ends_in_record.values()):
            return


def read_range(client: Client, starts: Offsets, ends: Offsets) -> Iterator[list[MessageBatch]]:
    """Batches that reach these ends, and may pass them. An empty list comes now and then during a wait."""
    unread = {place for place, start in starts.items() if start < ends[place]}
    if not unread:
        return
    with client.reader({place: starts[place] for place in unread}) as reader:
        wait = Wait(client)
        while unread:
            batches = [batch for batch in reader.read(0.02) if batch.place in unread]
            # By position: a log may end in a marker, in aborted records or in a gap left by compaction.
            unread -= {batch.place for batch in batches if batch.next_offset >= ends[batch.place]}
            yield batches
            if batches:
                wait = Wait(client)
            else:
                wait.go_on(sorted(unread))


class Wait:
    """A wait for somebody's open transaction, which is neither silent nor endless."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._began = self._reminded = time.monotonic()

    def go_on(self, places: Sequence[TopicPartition]) -> None:
        if (now := time.monotonic()) - self._reminded < _REMINDER:
            return
        self._client.ends(places)  # Raises if the cause is that the brokers or the topic are gone.
        held = (
            f"an open transaction has held up {', '.join(map(str, places[:4]))} for {now - self._began:.0f} s"
        )
        if now - self._began > _PATIENCE:
            raise Fault(f'{held}: if it never ends, look for it with "kafka-transactions.sh find-hanging"')
        log.info("%s; waiting", held)
        self._reminded = now


def records(batch: MessageBatch) -> list[Record]:
    """A batch of the state topic, which is compacted, so that every message has a key."""
    return list(zip(batch.keys(), batch.values(), strict=True))  # type: ignore[arg-type]
