"""The limit on nesting, checked before a parser recurses."""

import numpy as np
from numpy.typing import NDArray

from streamer.formats.compiled import helper, kernel
from streamer.formats.layout import MAX_NESTING

_QUOTE, _BACKSLASH, _OPEN, _CLOSE, _COMMA, _SPACE = b'"\\{}, '
_SQUARE_TO_CURLY = 0x20


def too_deep(values: list[bytes], sizes: NDArray[np.int64]) -> list[int]:
    """The positions of the messages whose arrays and objects nest beyond the limit."""
    text = np.frombuffer(b"".join(values), np.uint8)
    positions: list[int] = _flag_too_deep(text, sizes, MAX_NESTING).nonzero()[0].tolist()
    return positions


@helper
def _neighbours(message: NDArray[np.uint8]) -> int:
    """How often an object opens just after one has closed, and so lies no deeper than that one."""
    count = 0
    for index in range(len(message) - 3):
        parted = (message[index] == _CLOSE) & (message[index + 1] == _COMMA)
        spaced = (message[index + 2] == _SPACE) & (message[index + 3] == _OPEN)
        count += parted & ((message[index + 2] == _OPEN) | spaced)
    return count


@kernel
def _flag_too_deep(text: NDArray[np.uint8], sizes: NDArray[np.int64], limit: int) -> NDArray[np.bool_]:
    flags = np.zeros(len(sizes), np.bool_)
    start = 0
    for position in range(len(sizes)):
        message = text[start : start + sizes[position]]
        start += sizes[position]
        # Counting is vectorised, and clears most messages at a tenth of the cost of following them.
        opened = 0
        for index in range(len(message)):
            opened += (message[index] | _SQUARE_TO_CURLY) == _OPEN
        if opened <= limit or len(message) <= 2 * limit or opened - _neighbours(message) <= limit:
            continue
        depth, in_string, escaped = 0, False, False
        for byte in message:
            if escaped:
                escaped = False
            elif byte == _QUOTE:
                in_string = not in_string
            elif in_string:
                escaped = byte == _BACKSLASH
            elif byte | _SQUARE_TO_CURLY == _CLOSE:
                depth -= 1
            elif byte | _SQUARE_TO_CURLY == _OPEN:
                depth += 1
                if depth > limit:
                    flags[position] = True
                    break
    return flags
