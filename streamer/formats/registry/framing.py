"""Sorts a batch of messages by their schemas, has each group decoded, and puts the records back in order."""

from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any, Protocol

import numpy as np

from streamer.formats.cells import Cells, Instants, longest
from streamer.formats.columns import Reject, Rows
from streamer.formats.layout import MAX_MESSAGE_BYTES, Layout
from streamer.formats.messages import JsonParser
from streamer.formats.table import Table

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
        return tables[0] if len(tables) == 1 else _merge(tables)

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


def _merge(tables: list[Table]) -> Table:
    """One table of all their records, in the order of the messages."""
    filled = [table for table in tables if len(table)] or tables[:1]
    origins = np.concatenate([table.origin_array() for table in filled])
    order = np.argsort(origins, kind="stable")
    elements = [np.full(len(table), -1) if table.elements is None else table.elements for table in filled]
    return Table(
        {name: _merge_cells([table.columns[name] for table in filled], order) for name in filled[0].columns},
        origins[order].tolist(),
        np.concatenate(elements)[order],
        [reject for table in tables for reject in table.rejects],
        skipped=sum(table.skipped for table in tables),
        schemaless=True,
    )


def _merge_cells(parts: list[Any], order: Rows) -> Cells:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.asarray(np.concatenate(parts)[order], float)
    if all(isinstance(part, Instants) and not part.local for part in parts):
        return Instants(np.concatenate([part.times for part in parts])[order], local=False)
    cells: list[Any] = []
    for part in parts:
        cells += np.where(np.isnan(part), None, part).tolist() if isinstance(part, np.ndarray) else part  # type: ignore[call-overload]
    return list(map(cells.__getitem__, order.tolist()))
