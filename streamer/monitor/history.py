"""Keys' calibration records, read from the store in the background, since a topic can be slow to scan."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from streamer.errors import StreamerError

Records = Sequence[dict[str, Any]]
ReadHistory = Callable[[str], Records]

_KEYS_KEPT = 32
_MOST_READERS = 4


@dataclass(slots=True)
class _Read:
    version: object
    result: Future[Records]
    earlier: Records | None
    """What the read before this one gave."""


class Histories:
    """Keeps the records of the keys last asked for, and reads a key again only when it has a new one."""

    def __init__(self) -> None:
        self._reads: dict[str, _Read] = {}
        self._lock = threading.Lock()

    def get(self, read: ReadHistory, key: str, version: object, patience: float) -> Records | None:
        """The key's records. If the store takes longer than `patience`, those known before, or None.

        `version` is anything that changes when the key gains a record. An error of the store is raised.
        """
        with self._lock:
            latest = self._reads.pop(key, None)
            if latest is None or (latest.result.done() and latest.version != version):
                if sum(not each.result.done() for each in self._reads.values()) >= _MOST_READERS:
                    return None
                succeeded = latest and not latest.result.exception()
                latest = _Read(version, Future(), latest.result.result() if latest and succeeded else None)
                threading.Thread(target=_fill, args=(latest.result, read, key), daemon=True).start()
            self._reads[key] = latest
            if len(self._reads) > _KEYS_KEPT:
                del self._reads[next(iter(self._reads))]
        try:
            with suppress(TimeoutError):
                return latest.result.result(patience)
        except StreamerError:
            latest.version = None  # The next request tries again.
            raise
        return latest.earlier


def _fill(result: Future[Records], read: ReadHistory, key: str) -> None:
    try:
        result.set_result(read(key))
    except Exception as error:  # It is raised again in whoever asks for the result.
        result.set_exception(error)
