"""One sensor's readings that wait for a reference."""

from bisect import bisect_left, bisect_right
from math import floor, inf
from operator import itemgetter, sub
from statistics import median_high, median_low

import msgspec

BLOCK_ROWS = 64
"""A new reading rewrites one block in the checkpoint, never all that waits."""
_PERIODS_REMEMBERED = 5
_OLD_SPANS_REMEMBERED = 8


class Block(msgspec.Struct, array_like=True, gc=False):
    """Some readings from one site, sorted by time."""

    site: str
    times: list[float] = []
    features: bytearray = bytearray()
    """A row of float64 for each time."""

    def insert(self, time: float, row: bytes) -> None:
        position = bisect_right(self.times, time)
        self.times.insert(position, time)
        self.features[position * len(row) : position * len(row)] = row

    def span(self, start: float, end: float) -> slice:
        return slice(bisect_left(self.times, start), bisect_left(self.times, end))

    def remove(self, span: slice) -> bytearray:
        row_size = len(self.features) // len(self.times)
        cut = slice(span.start * row_size, span.stop * row_size)
        features = self.features[cut]
        del self.times[span], self.features[cut]
        return features


class Habits(msgspec.Struct, array_like=True, gc=False):
    """What is known of a sensor's timing. Times are in epoch milliseconds."""

    clock: float
    """The latest time that is believed."""
    last_time: float
    site: str = ""
    next_block: int = 0
    gaps: list[float] = []
    """The usual time between readings, in each of the last few periods."""
    rates: list[float] = []
    """Readings a millisecond, in the same periods."""
    learned: list[tuple[float, float]] = []
    """The spans of time whose values it has learned, apart and in order."""


class Sensor:
    __slots__ = ("blocks", "due", "habits", "open_block", "sites", "unsaved")

    def __init__(self, habits: Habits) -> None:
        self.habits = habits
        self.blocks: dict[int, Block] = {}
        self.sites: dict[str, int] = {}
        """How many blocks each site has."""
        self.unsaved: set[int] = set()
        self.open_block = Block("")
        self.due = -inf
        """Until this time, a reading that is in order need only be appended to `open_block`."""

    def is_at(self, site: str) -> bool:
        return site == self.habits.site or site in self.sites

    def advance_clock(self, time: float, period: float) -> None:
        """Believe a jump of over two periods, either way, only as far as the reading before it agrees."""
        habits = self.habits
        if abs(time - habits.clock) <= 2 * max([period, *habits.gaps]):
            habits.clock = max(habits.clock, time)
        else:
            habits.clock = sorted((habits.clock, habits.last_time, time))[1]
        habits.last_time = time

    def hold(self, site: str, time: float, row: bytes, oldest: float) -> None:
        """Keep a reading, and now and then drop the blocks that end before `oldest`."""
        habits = self.habits
        block = self.blocks.get(habits.next_block - 1)
        if block is None or block.site != site or len(block.times) == BLOCK_ROWS:
            # The search visits every block, so it is spaced out in proportion to their number.
            if habits.next_block % (1 << (len(self.blocks) // 32).bit_length()) == 0:
                for number in [number for number, each in self.blocks.items() if each.times[-1] < oldest]:
                    self._remove_block(number)
            block = Block(site)
            self.add_block(habits.next_block, block)
            habits.next_block += 1
        block.insert(time, row)
        self.open_block = block
        self.unsaved.add(habits.next_block - 1)

    def add_block(self, number: int, block: Block) -> None:
        self.blocks[number] = block
        self.sites[block.site] = self.sites.get(block.site, 0) + 1

    def _remove_block(self, number: int) -> None:
        site = self.blocks.pop(number).site
        self.sites[site] -= 1
        if not self.sites[site]:
            del self.sites[site]
        self.unsaved.add(number)
        self.due = -inf

    def take(self, site: str, start: float, end: float) -> tuple[list[float], bytes]:
        """Remove a period's readings, so that none is learned twice: their distinct times, and features."""
        times: list[float] = []
        features = bytearray()
        for number, block in list(self.blocks.items()):
            if block.times[0] < end and block.times[-1] >= start and block.site == site:
                span = block.span(start, end)
                times += block.times[span]
                features += block.remove(span)
                self.unsaved.add(number)
                if not block.times:
                    self._remove_block(number)
        return sorted(set(times)), bytes(features)

    def has_learned(self, start: float, end: float) -> bool:
        spans = self.habits.learned
        before = bisect_right(spans, (start, inf))
        return before > 0 and end <= spans[before - 1][1]

    def note_learned(self, start: float, end: float, oldest: float) -> None:
        """Of the gaps that end before `oldest`, and that only a backfill could fill, the shortest close."""
        spans = self.habits.learned
        first = bisect_left(spans, start, key=itemgetter(1))
        last = bisect_right(spans, end, key=itemgetter(0))
        if first < last:
            start, end = min(start, spans[first][0]), max(end, spans[last - 1][1])
        spans[first:last] = [(start, end)]
        while (old := bisect_left(spans, (oldest,))) > _OLD_SPANS_REMEMBERED:
            at = min(range(1, old), key=lambda at: spans[at][0] - spans[at - 1][1])
            spans[at - 1 : at + 1] = [(spans[at - 1][0], spans[at][1])]

    def covers(self, times: list[float], start: float, end: float, share: float) -> bool:
        """Whether these readings are that share of what the sensor's own cadence gives in the period."""
        habits, length = self.habits, end - start
        gaps = list(map(sub, times[1:], times))
        longest_hole = max(times[0] - start, end - times[-1], *gaps)
        # A lone reading shows its cadence only by the distance to the next.
        gaps = gaps or [later - times[0] for later in self._first_time_from(end)]
        if gaps:
            habits.gaps = [*habits.gaps[1 - _PERIODS_REMEMBERED :], median_low(gaps)]
        expected = length / median_low(habits.gaps) if habits.gaps else 1.0
        if habits.rates and (longest_hole <= (1 - share) * length or _irregular(gaps)):
            # Readings in bursts, or at random times, are never as many as their usual gap suggests.
            expected = min(expected, median_high(habits.rates) * length)
        habits.rates = [*habits.rates[1 - _PERIODS_REMEMBERED :], len(times) / length]
        return len(times) >= share * floor(expected + 1e-6)

    def _first_time_from(self, start: float) -> list[float]:
        later = (b.times[bisect_left(b.times, start)] for b in self.blocks.values() if b.times[-1] >= start)
        return sorted(later)[:1]


def _irregular(gaps: list[float]) -> bool:
    """Whether most gaps are over a fifth away from their median."""
    usual = median_low(gaps) if gaps else 0.0
    return 2 * sum(abs(gap - usual) > usual / 5 for gap in gaps) > len(gaps)
