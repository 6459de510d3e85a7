"""A stream of bytes as blocks of whole lines."""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain, count, islice
from typing import NamedTuple

from streamer.formats.layout import MAX_MESSAGE_BYTES

BLOCK_BYTES = 1 << 20

_LINE = re.compile(".*\n")


class Block(NamedTuple):
    first_line: int
    text: str
    """Each line ends in a newline. A byte that is not text stands as a lone surrogate."""
    unterminated: bool = False
    """This is the last line alone, and its newline was not in the file."""

    def lines(self) -> list[str]:
        return self.text.split("\n")[:-1]

    def after(self, line: int) -> "Block":
        """Without that line of the file and those before it."""
        dropped = max(line + 1 - self.first_line, 0)
        return Block(self.first_line + dropped, self.text.split("\n", dropped)[-1], self.unterminated)


class Lookahead:
    """Reads the first lines of some blocks without using them up."""

    def __init__(self, blocks: Iterator[Block]) -> None:
        self._rest = blocks
        self.seen: list[Block] = []

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number, from the start."""
        for position in count():
            if position == len(self.seen):
                self.seen += islice(self._rest, 1)
                if position == len(self.seen):
                    return
            block = self.seen[position]
            yield from enumerate((line[0][:-1] for line in _LINE.finditer(block.text)), block.first_line)

    def blocks(self, after_line: int = 0) -> Iterator[Block]:
        seen, self.seen = [block.after(after_line) for block in self.seen], []
        return chain([block for block in seen if block.text], self._rest)


def read_blocks(
    stream: io.BufferedIOBase, encoding: str, longest_line: int = MAX_MESSAGE_BYTES
) -> Iterator[Block]:
    """Yield what has arrived without waiting for more, so that a pipe is live.

    Of a line that is over the size limit, only enough is kept to show that.
    """
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("surrogateescape"), True)
    line, partial = 1, ""
    while True:
        data = stream.read1(BLOCK_BYTES)
        text = decoder.decode(data, final=not data)
        if line == 1 and not partial:
            text = text.removeprefix("\N{BYTE ORDER MARK}")
        if end := text.rfind("\n") + 1:
            yield Block(line, partial + text[:end])
            line, partial = line + text.count("\n"), text[end:]
        elif len(partial) <= longest_line:
            partial += text
        if not data:
            break
    if partial:
        yield Block(line, partial + "\n", unterminated=True)
