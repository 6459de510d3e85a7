"""Files as the loop's source, and a file of predictions as its store.

Reading, the model and writing each have a thread. Most of their work is in NumPy, Numba and Arrow, which
release the interpreter, so the three overlap.
"""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Self, TypeVar

from streamer.engine.effects import Effects
from streamer.engine.partition import Partition, References
from streamer.formats.columns import Decoded
from streamer.formats.writers import Writer
from streamer.runtime.ports import Delivery, Poll, Source, Store

log = logging.getLogger(__name__)

T = TypeVar("T")
STDIN = Path("-")

Receipt = Decoded | None
"""The batch of readings that a poll holds; None for references."""


def read_ahead(batches: Iterator[T]) -> Iterator[T]:
    """The same batches, each read while the one before is in use. Not for a pipe, whose read may not end."""
    with ThreadPoolExecutor(1, "reader") as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch


class FileSource(Source[Receipt]):
    """All the references, and then the readings. The source of each delivery is its path."""

    def __init__(
        self,
        path: Path,
        readings: Iterable[Decoded],
        reference_path: Path | None = None,
        references: Iterable[Decoded] = (),
    ) -> None:
        # With no time of arrival, a value that waits for readings does not age between two runs.
        self._polls: Iterator[Poll[Receipt]] = chain(
            (Poll({0: [Delivery(References(each, 0), reference_path)]}, None) for each in references),
            (Poll({0: [Delivery(each, path)]}, each) for each in readings),
        )
        self._exhausted = False

    def poll(self) -> Poll[Receipt] | None:
        poll = next(self._polls, None)
        self._exhausted = poll is None
        return poll

    def exhausted(self) -> bool:
        return self._exhausted


class FileStore(Store[Receipt]):
    """Writes the predictions of one partition and logs its rejects. It keeps none of its state."""

    def __init__(self, partition: Partition, writer: Writer) -> None:
        self.partition = partition
        self._writer = writer
        self._thread = ThreadPoolExecutor(1, "writer")
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._thread.shutdown()
        if kind is None:
            self.wait()

    def restore(self, numbers: Collection[int]) -> dict[int, Partition]:
        return {0: self.partition}

    def flush(self, partition: Partition) -> Effects:
        return partition.flush("later")

    def commit(self, effects: Sequence[Effects], receipt: Receipt) -> None:
        self.wait()
        self._writing = self._thread.submit(self._write, effects[0], receipt)

    def wait(self) -> None:
        """Until all the predictions so far have been handed to the system."""
        if self._writing:
            self._writing.result()

    def _write(self, effects: Effects, batch: Receipt) -> None:
        for path, rejects in effects.rejects:
            name = "standard input" if path == STDIN else path
            log.warning(
                "\n".join(
                    f"{name} line {each.origin}: rejected ({each.reason}): {each.detail}" for each in rejects
                )
            )
        if batch is not None:
            # The partition may have rejected rows too.
            rejects = [reject for each in effects.rejects for reject in each.rejects]
            self._writer.account_for(replace(batch, rejects=rejects))
        for readings, targets, _ in effects.predicted:
            self._writer.write(
                readings, {name: (each.rows, each.predictions) for name, each in targets.items()}
            )
        self._writer.flush()
