"""Stopping a loop on SIGTERM or SIGINT."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from streamer.runtime.loop import Loop, Stopped

GRACE_SECONDS = 4.0


@contextmanager
def stopped_by_signals(loop: Loop, grace: float = GRACE_SECONDS) -> Iterator[None]:
    """On a signal the loop commits the transaction in hand, or gives it up after `grace` seconds.

    Either way the block ends without an exception. Only the main thread can use this.
    """
    overdue = threading.Event()

    def give_up() -> None:
        # Only a signal's handler can raise in the main thread.
        overdue.set()
        signal.raise_signal(signal.SIGINT)

    timer = threading.Timer(grace, give_up)

    def stop(*_: object) -> None:
        if overdue.is_set():
            overdue.clear()
            raise Stopped
        if not loop.stopping:
            loop.stopping = True
            timer.start()

    earlier = {number: signal.signal(number, stop) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        with suppress(Stopped):
            try:
                yield
            finally:
                timer.cancel()
                if timer.is_alive():
                    timer.join()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
