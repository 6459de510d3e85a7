"""How the worker itself is doing: its health, and totals of its committed work."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from streamer.monitor import metrics
from streamer.runtime.ports import Commit

FAILURE_GRACE = 30.0
"""Seconds for which a healthy worker may fail to commit, as it can in a rebalance or a broker's restart."""


class Failure(NamedTuple):
    cause: str
    """Of the latest attempt."""
    since: float
    """When the first attempt failed."""


class Health:
    """The loop's thread sets the attributes, and any thread may read the verdicts."""

    def __init__(self, stuck_after: float, clock: Callable[[], float]) -> None:
        self.last_heartbeat = clock()
        self.failure: Failure | None = None
        self.receiving = False
        """Whether the partitions are restored and their source is delivering."""
        self._stuck_after = stuck_after
        self._clock = clock

    def fail(self, cause: str) -> None:
        self.failure = Failure(cause, self.failure.since if self.failure else self._clock())

    @property
    def failing_seconds(self) -> float:
        failure = self.failure
        return self._clock() - failure.since if failure else 0.0

    def why_stuck(self) -> str | None:
        quiet = self._clock() - self.last_heartbeat
        return f"the loop is stuck: no sign of life for {quiet:.0f} s" if quiet >= self._stuck_after else None

    def why_failing(self) -> str | None:
        failure = self.failure
        return f"cannot commit for {self.failing_seconds:.0f} s: {failure.cause}" if failure else None

    def why_unhealthy(self) -> str | None:
        overdue = self.failing_seconds >= min(FAILURE_GRACE, self._stuck_after)
        return self.why_failing() if overdue else self.why_stuck()

    def why_not_ready(self) -> str | None:
        return self.why_failing() or (None if self.receiving else "joining the group or restoring state")


@dataclass(slots=True)
class Histogram:
    bounds: tuple[float, ...]
    counts: Counter[int] = field(default_factory=Counter)
    """By the index of the bucket."""
    total: float = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class MetricsStore:
    """The figures behind `metrics.SERVICE`."""

    def __init__(self) -> None:
        self.events = self.skipped = self.aborts = 0
        self.rejects: Counter[str] = Counter()
        self.references: Counter[str] = Counter()
        self.lag: Mapping[tuple[str, int], int] = {}
        self.latency = Histogram(metrics.LATENCY.bounds)
        self.commit_time = Histogram(metrics.COMMIT_TIME.bounds)
        self.restore_time = Histogram(metrics.RESTORE_TIME.bounds)
        self.census_seconds = 0.0

    def add(self, commit: Commit) -> None:
        for effects in commit.effects:
            self.events += effects.counts.events
            self.skipped += effects.counts.skipped
            self.rejects.update(effects.counts.rejects)
            self.references.update(effects.counts.references)
        self.commit_time.observe(commit.seconds)
        if commit.latency is not None:
            self.latency.observe(max(commit.latency, 0.0))  # A producer's clock may run ahead.
