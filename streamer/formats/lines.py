"""A stream of bytes as blocks of whole lines."""

import codecs
import io
from collections.abc import Iterator
from typing import NamedTuple

from streamer.formats.layout import MAX_MESSAGE_BYTES

BLOCK_BYTES = 1 << 20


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


def read_blocks(stream: io.BufferedIOBase, encoding: str) -> Iterator[Block]:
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
        elif len(partial) <= MAX_MESSAGE_BYTES:
            partial += text
        if not data:
            break
    if partial:
        yield Block(line, partial + "\n", unterminated=True)
