"""Counts of work done, which the metrics take up once that work is committed."""

from collections import Counter
from dataclasses import dataclass, field

from streamer.formats.columns import Decoded


@dataclass(slots=True)
class Counts:
    events: int = 0
    """Readings that got a prediction."""
    skipped: int = 0
    rejects: Counter[str] = field(default_factory=Counter)
    """By reason."""
    references: Counter[str] = field(default_factory=Counter)
    """By outcome of the join: learned, sparse, unmatched, repeated or late."""

    def count_unused(self, decoded: Decoded) -> None:
        self.skipped += decoded.skipped
        self.rejects.update(reject.reason for reject in decoded.rejects)
