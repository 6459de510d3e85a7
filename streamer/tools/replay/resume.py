"""`replay --state`: a store that keeps the state in SQLite, so that a later run can carry on."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from streamer.backends.files import FileStore, Receipt
from streamer.backends.sqlite import SqliteStore
from streamer.backends.store import calibration_rows, load
from streamer.engine.checkpoint import REPLAYED
from streamer.engine.effects import Effects
from streamer.formats.columns import Decoded
from streamer.formats.writers import Writer
from streamer.settings import Settings
from streamer.tools.replay.last_line import undo_record, unlearn_if_half_written
from streamer.tools.replay.seen import SeenRows


class ResumingStore(FileStore):
    """Output comes before state: after a kill, a prediction may be written again, but none is lost."""

    def __init__(
        self, settings: Settings, database: SqliteStore, writer: Writer, path: Path, *, streams: bool
    ) -> None:
        """Unless the output `streams`, it is of no use before it is whole, so only `save` commits."""
        unlearn_if_half_written(database, path)
        super().__init__(load(settings, database), writer)
        self.passed_over = 0
        """How many readings an earlier run had taken."""
        self._database, self._path, self._streams = database, path, streams
        self._seen = SeenRows(database.named(REPLAYED), self.partition)
        self._file_size = path.stat().st_size if path.is_file() else None
        self._save_due = 0.0
        self._last_line_records: list[str] | None = None
        """Once an unterminated last line is in hand: the calibration records that it has given rise to."""
        for command in database.take_commands():
            self.partition.apply(command, arrival_ms=time.time() * 1000)

    def unseen(self, batches: Iterable[Decoded]) -> Iterator[Decoded]:
        """The batches, with the readings that an earlier run has taken marked as skipped."""
        for batch in batches:
            if batch.unterminated and self._file_size is not None:
                if self._path.stat().st_size != self._file_size:
                    return  # The line is being written now, and the next run will find it whole.
                self._stage_state()
            new = self._seen.take_new(batch.readings)
            if batch.unterminated and self._file_size is not None and new.any():
                self._last_line_records = []
            self.passed_over += int((~new).sum())
            yield batch if new.all() else _only(batch, new)

    def commit(self, effects: Sequence[Effects], receipt: Receipt) -> None:
        super().commit(effects, receipt)
        self._database.stage(effects)
        if self._last_line_records is not None:
            self._last_line_records += [text for _, text in calibration_rows(effects[0])]
        # A pipe cannot be read again, so each batch is saved. A file's saves take a tenth of the time.
        elif self._streams and (self._file_size is None or time.monotonic() >= self._save_due):
            self.wait()
            started = time.monotonic()
            self.save()
            self._save_due = started + 10 * (time.monotonic() - started)

    def save(self) -> None:
        self._stage_state()
        self._database.commit()

    def _stage_state(self) -> None:
        effects = self.partition.flush("whole")
        effects.state += self._seen.checkpoint()
        if self._last_line_records is not None and self._file_size:
            undo = undo_record(
                self._database, self._path, self._file_size, effects.state, self._last_line_records
            )
            effects.state.append(undo)
        self._database.stage([effects])


def _only(batch: Decoded, rows: np.ndarray) -> Decoded:
    assert batch.readings.origin is not None
    skipped = [
        batch.readings.origin[~rows],
        *([] if batch.skipped_origins is None else [batch.skipped_origins]),
    ]
    return replace(
        batch, readings=batch.readings.take(np.flatnonzero(rows)), skipped_origins=np.concatenate(skipped)
    )
