"""A batch of messages to readings and rejects, in whichever format the configuration names."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from streamer.formats.cells import Unusable, checked_name, longest
from streamer.formats.columns import MAX_KEY_BYTES, Decoded, Floats, Headers, Readings, take
from streamer.formats.layout import Layout
from streamer.formats.messages import JsonParser
from streamer.formats.positions import refuse_shifting_positions
from streamer.formats.records import Names, RecordReader
from streamer.formats.table import Table
from streamer.model.keys import CodedKeys
from streamer.settings import Settings
from streamer.settings.output import OutputSettings

Values = Sequence[bytes | None]


class Parser(Protocol):
    def table(self, values: Values) -> Table:
        """The records in these messages. Origins are positions: a range if each message is one record."""


class MessageDecoder:
    """Each message is parsed alone, so none can affect how another is read."""

    def __init__(
        self, layout: Layout, parser: Parser | None = None, output: OutputSettings | None = None
    ) -> None:
        self._parser = parser or JsonParser(layout)
        self._reader = RecordReader(layout)
        self._output = output or OutputSettings()
        # Readings from several workers meet in one partition, where their messages must still differ.
        self._next_message = secrets.randbits(62)

    def decode(
        self,
        values: Values,
        keys: Sequence[bytes | None],
        timestamps: Callable[[], Sequence[int]],
        headers: Callable[[], Sequence[Headers | None]] | None = None,
    ) -> Decoded:
        """The two functions give an entry for each message, and are called only if it is needed.

        A negative timestamp is none.
        """
        table = self._parser.table(values)

        def message_keys() -> Names:
            names, causes = _key_names(keys)
            if isinstance(table.origins, range):
                return names, causes
            rows = enumerate(table.origin_array().tolist()) if causes else ()
            return CodedKeys(names, table.origin_array()), {
                row: causes[at] for row, at in rows if at in causes
            }

        def message_times() -> Floats:
            times = np.array(timestamps(), np.float64)
            times[times < 0] = np.nan
            return times[table.origin_array()]

        decoded = self._reader.read(table, message_keys, message_times)
        self._carry(decoded.readings, timestamps, headers)
        self._next_message += len(values)
        return decoded

    def list_lengths(self, values: Values) -> dict[str, int] | None:
        return self._reader.list_lengths(self._parser.table(values))

    def _carry(
        self,
        readings: Readings,
        timestamps: Callable[[], Sequence[int]],
        headers: Callable[[], Sequence[Headers | None]] | None,
    ) -> None:
        """Give the readings whatever `[output]` takes over from their messages."""
        output, origin = self._output, readings.origin
        assert origin is not None
        if output.batch:
            readings.message = origin + self._next_message
        if output.timestamp == "source":
            readings.timestamp = np.array(timestamps(), np.int64)[origin]
        if output.headers and headers:
            carried = list(headers())
            if not isinstance(output.headers, bool):
                carried = [each and [pair for pair in each if pair[0] in output.headers] for each in carried]
            readings.headers = take(carried, origin)


def decoder_for(settings: Settings, references: bool = False) -> MessageDecoder:
    """The decoder of the input's messages, or of the reference's."""
    layout = Layout.of_references(settings) if references else Layout.of_readings(settings)
    parser = None
    if settings.schema_registry or layout.options.format != "json":
        from streamer.formats.registry import parser_for

        parser = parser_for(settings, layout)
    return MessageDecoder(layout, parser, None if references else settings.output)


def settle_schema(
    settings: Settings, stored: Mapping[str, Sequence[str]], sample: Callable[[], Values]
) -> Settings | None:
    """The settings with the length of each list feature fixed, or None if nothing shows the lengths yet.

    `stored` has the feature names of each target's stored model, which decide. For a feature that no
    stored model has, the majority of the messages that `sample` gives decides.
    """
    if settings.lists is not None:
        return settings
    lists: dict[str, int] = {}
    known: set[str] = set()
    for name, single in settings.by_target.items():
        if name in stored:
            lists |= single.lists_in(stored[name])
            known.update(single.input.features)
    # The result of a formula is always a number.
    layout = Layout.of_readings(settings)
    unknown = [name for name in layout.features if name not in {*known, *settings.input.derived}]
    if unknown:
        values = sample()
        if not values or (sampled := decoder_for(settings).list_lengths(values)) is None:
            return None
        refuse_shifting_positions(values, layout)
        lists |= {name: length for name, length in sampled.items() if name in unknown}
    return settings.with_lists(lists)


def _key_names(keys: Sequence[Any]) -> Names:
    """Message keys as text, exactly as they are, with "" for none."""
    try:
        names = b"\n".join(keys).decode().split("\n")
        if len(names) == len(keys) and longest(keys) <= MAX_KEY_BYTES:
            return names, {}
    except TypeError:
        return _key_names([key or b"" for key in keys])
    except UnicodeDecodeError:
        pass
    names, causes = [], {}
    for position, key in enumerate(keys):
        try:
            names.append(checked_name(key.decode(errors="surrogateescape")))
        except Unusable as cause:
            names.append("")
            causes[position] = cause
    return names, causes
