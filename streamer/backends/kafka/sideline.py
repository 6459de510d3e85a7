"""A second thread for the model, whose kernel needs no interpreter and so runs beside the loop."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from streamer.backends.kafka.clients.base import Closing

T = TypeVar("T")

_FEWEST_READINGS = 500
"""Fewer take less time than handing them over does."""
_MOST_JOBS = 4


class Sideline(Closing):
    """Jobs run one at a time and in order, so the state that they share needs no lock."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "model")
        self._jobs: deque[Future[Any]] = deque(maxlen=_MOST_JOBS)

    def submit(self, job: Callable[[], T], readings: int) -> Future[T]:
        if readings < _FEWEST_READINGS and (not self._jobs or self._jobs[-1].done()):
            done: Future[T] = Future()
            done.set_result(job())
            return done
        if len(self._jobs) == _MOST_JOBS:
            wait([self._jobs[0]])
        self._jobs.append(future := self._thread.submit(job))
        return future

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
