"""How much goes into one transaction, so that it commits in time on any link and with any model."""

import math

_FIRST_INPUT_BYTES = 64 << 10
_MOST_INPUT_BYTES = 12 << 20
_MOST_OUTPUT_BYTES = 64 << 20
"""It is all in memory at once, and the row of a new key can be a hundred times its message."""
_SMALL_INPUT_BYTES = 16 << 10
"""A transaction of this size is slow for its round trips, so a smaller one would be no quicker."""
_WORK_SECONDS = 0.5
"""For decoding and learning. A rebalance waits only so long for a transaction under way."""
_FIRST_BYTES_PER_SECOND = 1e6
_LEAST_BYTES_PER_SECOND = 100.0
_LONGEST_TIMEOUT = 600.0
"""Brokers allow 15 minutes by default."""


class Pace:
    """It starts small, grows with each quick commit, and shrinks with each slow or failed one."""

    def __init__(self, timeout: float) -> None:
        self.input_bytes = _FIRST_INPUT_BYTES
        """How much input the next transaction may take. It always takes one message, however large."""
        self._timeout = timeout
        self._commit_seconds = timeout / 3
        self._bytes_per_second = _FIRST_BYTES_PER_SECOND
        """How fast output is known to reach the brokers."""

    def timeout_for(self, output_bytes: int) -> float:
        """The usual timeout, unless this output needs longer, as that of one command can."""
        needed = 2 * output_bytes / self._bytes_per_second
        if needed <= self._timeout:
            return self._timeout
        # Each change of timeout takes a new producer, so it goes in steps.
        steps = math.ceil(math.log2(needed / self._timeout))
        return min(self._timeout * 2.0**steps, max(self._timeout, _LONGEST_TIMEOUT))

    def committed(self, input_bytes: int, output_bytes: int, work_seconds: float, seconds: float) -> None:
        slow = seconds > self._commit_seconds
        self._bytes_per_second = max(
            output_bytes / seconds, self._bytes_per_second / (4 if slow else 1), _LEAST_BYTES_PER_SECOND
        )
        room = min(
            _WORK_SECONDS / work_seconds,
            self._commit_seconds / seconds,
            _MOST_OUTPUT_BYTES / max(output_bytes, 1),
        )
        fitting = int(input_bytes * room) if room < 1 else max(int(input_bytes * room), self.input_bytes)
        least = min(2 * self.input_bytes, _SMALL_INPUT_BYTES)
        self.input_bytes = min(max(fitting, least), _MOST_INPUT_BYTES)

    def failed(self, input_bytes: int) -> None:
        """The cause may have been its size, so the next is a quarter of that, and gets more time."""
        if input_bytes:
            self.input_bytes = max(min(input_bytes, self.input_bytes) // 4, 1)
        self._bytes_per_second = max(self._bytes_per_second / 4, _LEAST_BYTES_PER_SECOND)
