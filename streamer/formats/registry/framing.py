"""Sorts a batch of messages by their schemas, has each group decoded, and puts the records back in order."""

from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any, Protocol

import numpy as np

from streamer.formats.cells import longest
from streamer.formats.columns import Reject
from streamer.formats.layout import MAX_MESSAGE_BYTES, Layout
from streamer.formats.messages import JsonParser
from streamer.formats.table import Table, merged

MAGIC = b"\0"
FRAME_BYTES = 5

Decoder = Callable[[list[bytes]], Table]
"""The records in some payloads of one schema. Raises ValueError if any of them is damaged."""


class Undecodable(Exception):
    """Why no message with some schema can be read."""


class Schemas(Protocol):
    def frames(self, values: Sequence[bytes]) -> list[bytes]:
        """The bytes before each message's payload."""

    def decoder(self, schema_id: int, frame: bytes) -> Decoder:
        """Raises Undecodable, or Unavailable if the registry does not answer."""


class FramedJsonParser:
    """JSON describes itself, so its frame is dropped, and the registry is never asked."""

    def __init__(self, layout: Layout) -> None:
        self._parser = JsonParser(layout)

    def table(self, values: Sequence[bytes | None]) -> Table:
        table = self._parser.table([each[FRAME_BYTES:] if each and not each[0] else each for each in values])
        for place, reject in enumerate(table.rejects):
            if reject.reason == "bad_json" and (values[reject.origin] or b"").startswith(MAGIC):
                advice = 'it has a schema\'s id, so perhaps format should be "avro" or "protobuf"'
                table.rejects[place] = reject._replace(detail=f"{reject.detail}; {advice}")
        return table


class FramedParser:
    """Each message is read with the schema that wrote it, and its fields are then found by name."""

    def __init__(self, layout: Layout, schemas: Schemas) -> None:
        self._format, self._schemas, self._json = layout.options.format, schemas, JsonParser(layout)
        self._decoders: dict[bytes, Decoder] = {}

    def table(self, values: Sequence[Any]) -> Table:
        tables = []
        positions: Sequence[int] = range(len(values))
        if not values or None in values or longest(values) > MAX_MESSAGE_BYTES:
            # The JSON parser rejects these without reading them, in the usual words.
            unfit = {
                at: each for at, each in enumerate(values) if each is None or len(each) > MAX_MESSAGE_BYTES
            }
            tables.append(self._json.table(list(unfit.values())).numbered(list(unfit)))
            positions = [at for at in positions if at not in unfit]
            values = [values[at] for at in positions]
        for frame, rows in _groups(self._schemas.frames(values)):
            whole = len(rows) == len(values)
            payloads = map(
                itemgetter(slice(len(frame), None)), values if whole else map(values.__getitem__, rows)
            )
            origins = positions if whole else list(map(positions.__getitem__, rows))
            try:
                tables += self._decode(self._decoder(frame), list(payloads), origins)
            except Undecodable as cause:
                tables.append(self._rejected(origins, str(cause)))
        return tables[0] if len(tables) == 1 else merged(tables)

    def _decoder(self, frame: bytes) -> Decoder:
        if len(frame) < FRAME_BYTES or not frame.startswith(MAGIC):
            raise Undecodable(f"it does not begin with a zero byte and a schema's id, as {self._format} must")
        if frame not in self._decoders:
            schema_id = int.from_bytes(frame[1:FRAME_BYTES], signed=True)
            try:
                self._decoders[frame] = self._schemas.decoder(schema_id, frame)
            except Undecodable as cause:
                raise Undecodable(f"it names schema {schema_id}: {cause}") from None
        return self._decoders[frame]

    def _decode(self, decoder: Decoder, payloads: list[bytes], origins: Sequence[int]) -> Iterator[Table]:
        """A damaged message fails its whole group, which is then halved until that message is alone."""
        try:
            table = decoder(payloads)
        except ValueError as error:
            cause = f"it does not fit its {self._format} schema ({str(error)[:200]})"
        else:
            yield table.numbered(origins)
            return
        if half := len(payloads) // 2:
            yield from self._decode(decoder, payloads[:half], origins[:half])
            yield from self._decode(decoder, payloads[half:], origins[half:])
        else:
            yield self._rejected(origins, cause)

    def _rejected(self, origins: Sequence[int], cause: str) -> Table:
        table = self._json.table([])
        table.origins, table.rejects = [], [Reject(origin, "bad_encoding", cause) for origin in origins]
        return table


def _groups(frames: list[bytes]) -> list[tuple[bytes, Sequence[int]]]:
    """Each distinct frame, with the positions at which it occurs."""
    if frames and frames.count(frames[0]) == len(frames):
        return [(frames[0], range(len(frames)))]
    numbers = {frame: number for number, frame in enumerate(dict.fromkeys(frames))}
    groups = np.fromiter(map(numbers.__getitem__, frames), np.int64, len(frames))
    rows = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum())
    return [(frame, rows[number].tolist()) for frame, number in numbers.items()]
