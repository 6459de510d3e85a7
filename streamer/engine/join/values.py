"""Reference values that wait for readings."""

from bisect import bisect_left, bisect_right
from operator import attrgetter

import msgspec

from streamer.engine.checkpoint import REFERENCE, Record, seal

_END = attrgetter("end")
_PERIOD = attrgetter("end", "start")


class Value(msgspec.Struct, array_like=True, gc=False):
    """A site's mean over [start, end), in epoch milliseconds."""

    site: str
    start: float
    end: float
    y: float
    arrival: float
    matched: bool = False

    @property
    def name(self) -> bytes:
        return b"%b%r:%r/%b" % (REFERENCE, self.start, self.end, self.site.encode())


class Values:
    """Each site's values, sorted by their ends."""

    def __init__(self) -> None:
        self.by_site: dict[str, list[Value]] = {}
        self._unsaved: dict[bytes, Value | None] = {}

    def add(self, value: Value) -> bool:
        """Keep a value, unless its site already has one for that period."""
        values = self.by_site.setdefault(value.site, [])
        position = bisect_left(values, _PERIOD(value), key=_PERIOD)
        if position < len(values) and _PERIOD(values[position]) == _PERIOD(value):
            return False
        values.insert(position, value)
        self._unsaved[value.name] = value
        return True

    def mark_matched(self, value: Value) -> None:
        if not value.matched:
            value.matched = True
            self._unsaved[value.name] = value

    def ending(self, site: str, after: float, until: float) -> list[Value]:
        values = self.by_site.get(site, [])
        return values[bisect_right(values, after, key=_END) : bisect_right(values, until, key=_END)]

    def next_end(self, site: str, after: float) -> float:
        values = self.by_site.get(site, [])
        position = bisect_right(values, after, key=_END)
        return values[position].end if position < len(values) else float("inf")

    def drop(self, site: str, ended_before: float, arrived_before: float) -> list[Value]:
        """Drop a site's oldest values for as long as both limits hold."""
        values = self.by_site[site]
        count = 0
        while (
            count < len(values)
            and values[count].end < ended_before
            and values[count].arrival < arrived_before
        ):
            count += 1
        dropped = values[:count]
        del values[:count]
        self._unsaved.update((value.name, None) for value in dropped)
        return dropped

    def checkpoint(self) -> list[Record]:
        unsaved, self._unsaved = self._unsaved, {}
        return [
            (name, None) if value is None else seal(name, msgspec.msgpack.encode(value))
            for name, value in unsaved.items()
        ]

    def restore(self, values: list[Value]) -> None:
        for value in sorted(values, key=_PERIOD):
            self.by_site.setdefault(value.site, []).append(value)
