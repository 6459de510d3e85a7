"""What a running worker shows the outside: metrics, health, a read-only API and a page.

`Monitor` observes the loop. On the loop's thread it keeps a `KeyTable` for each partition and target, and
counts them into an immutable `Census`. The HTTP threads read that census, and reach a calibrator only
through `Monitor.ask`.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from streamer.monitor.observer import Monitor
from streamer.monitor.server import serve
from streamer.settings import Settings

__all__ = ["Monitor", "monitoring"]


@contextmanager
def monitoring(settings: Settings) -> Iterator[Monitor]:
    """Serve a new monitor at `[http]` while the block runs. Give it to the loop as an observer."""
    monitor = Monitor(settings)
    with serve(monitor):
        yield monitor
