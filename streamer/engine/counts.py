"""Counts of work done, which the metrics take up once that work is committed."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(slots=True)
class Counts:
    events: int = 0
    """Readings that got a prediction."""
    skipped: int = 0
    rejects: Counter[str] = field(default_factory=Counter)
    """By reason."""
    references: Counter[str] = field(default_factory=Counter)
    """By outcome of the join, such as learned, sparse or late."""
