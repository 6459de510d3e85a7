"""Short ways to decode, and to compare what was decoded."""

import json

import numpy as np

from streamer.formats.columns import as_list
from streamer.formats.decoding import MessageDecoder
from streamer.formats.files import read_file
from streamer.formats.layout import Layout
from streamer.settings import Settings


def layout_of(**options):
    return Layout.of_readings(Settings(name="test", input=options))


def encoded(message):
    return message if message is None or isinstance(message, bytes) else json.dumps(message).encode()


def decode(*messages, layout=None, keys=None, timestamps=None, **options):
    keys = [b"k"] * len(messages) if keys is None else keys
    decoder = MessageDecoder(layout or layout_of(**options))
    return decoder.decode(list(map(encoded, messages)), keys, lambda: timestamps or [-1] * len(messages))


def read(tmp_path, content, name="data.csv", layout=None, **options):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_file(path, layout or layout_of(**options)))


def rows(*batches):
    """(key, time, x, y) of each reading, with None for NaN."""
    return [
        (key, None if time != time else time, x, None if y != y else y)
        for readings in (batch.readings for batch in batches)
        for key, time, x, y in zip(
            readings.keys, readings.time.tolist(), readings.x.tolist(), readings.y.tolist(), strict=True
        )
    ]


def bits(*batches):
    """Equal only if every column is, to the sign of a zero."""

    def described(readings):
        columns = [readings.keys, readings.time, readings.x, readings.y, readings.y_std]
        columns += [readings.sites, readings.end, readings.kind]
        columns += [[plain(value) for value in as_list(kept)] for kept in (readings.kept or {}).values()]
        for target in (readings.targets or {}).values():
            usable = target.fault == 0
            columns += [target.fault, np.where(usable[:, None], target.x, 0), np.where(usable, target.y, 0)]
        lists = [
            each.tolist() if isinstance(each, np.ndarray) else each for each in columns if each is not None
        ]
        return map(repr, zip(*lists, strict=True))

    def plain(value):
        return float(value) + 0.0 if type(value) in (int, float) and abs(value) < 2**53 else value

    return [row for batch in batches for row in described(batch.readings)]


def reasons(*batches):
    return [(reject.origin, reject.reason) for batch in batches for reject in batch.rejects]
