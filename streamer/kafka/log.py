"""Reading partitions to a known end."""

import logging
import time
from collections.abc import Iterator, Sequence

from streamer.checkpoint import Record
from streamer.kafka.client import Batch, Client, Fault, Offsets, Place

log = logging.getLogger(__name__)

_PATIENCE = 120.0
_REMINDER = 5.0
_SHORT_READ = 2.0
_MOST_PASSES = 4


def read_to_end(client: Client, places: Sequence[Place]) -> Iterator[list[Batch]]:
    """All that is committed in these partitions now.

    A reader of committed data is told that the log ends where its oldest open transaction begins, but
    committed records may lie beyond that. So the target is the true end, and such a transaction is
    waited out.

    During a long read, compaction may drop a record in favour of one beyond the target. So such a read
    is followed by one of what has been written since.
    """
    reached = client.starts(places)
    for _ in range(_MOST_PASSES):
        began, ends = time.monotonic(), client.ends(places)
        for batches in read_range(client, dict(reached), ends):
            reached |= {batch.place: batch.next_offset for batch in batches}
            yield batches
        if time.monotonic() - began < _SHORT_READ:
            return


def read_range(client: Client, starts: Offsets, ends: Offsets) -> Iterator[list[Batch]]:
    """Batches that reach these ends, and may pass them. An empty list comes now and then during a wait."""
    unread = {place for place, start in starts.items() if start < ends[place]}
    if not unread:
        return
    with client.reader({place: starts[place] for place in unread}) as reader:
        moved = reminded = time.monotonic()
        while unread:
            batches = [batch for batch in reader.read(0.02) if batch.place in unread]
            # By position: a log may end in a marker, in aborted records or in a gap left by compaction.
            unread -= {batch.place for batch in batches if batch.next_offset >= ends[batch.place]}
            yield batches
            if batches:
                moved = reminded = time.monotonic()
            elif time.monotonic() - moved > _PATIENCE:
                raise Fault(f"a transaction has held {min(unread)} open for over {_PATIENCE:.0f} s")
            elif time.monotonic() - reminded > _REMINDER:
                client.ends(sorted(unread))  # Raises if the cause is that the brokers or the topic are gone.
                log.info("waiting for an open transaction in %s to end", min(unread))
                reminded = time.monotonic()


def records(batch: Batch) -> list[Record]:
    """A batch of the state topic, which is compacted, so that every message has a key."""
    return list(zip(batch.keys(), batch.values(), strict=True))  # type: ignore[arg-type]
