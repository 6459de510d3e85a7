"""A key's stored row: a header that ties it to the journal, and then the model's fields."""

from collections.abc import Sequence
from typing import Any
from zlib import crc32

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.engine.checkpoint import LAYOUT, seal
from streamer.model.posteriors import Layout

ROW_HEADER = np.dtype(
    [
        ("layout", "<u4"),  # Names the `LAYOUT` record that describes the fields.
        ("number", "<u4"),  # Stands for the key in the journal. It is never 0.
        ("sequence", "<i8"),  # The row holds the effect of every journal record up to this one.
        ("arrival_ms", "<f8"),  # When the key's last reading arrived, by the worker's clock.
    ]
)
Headers = NDArray[np.void]


def layout_id(layout: Layout) -> int:
    return crc32(msgspec.json.encode(layout))


def layout_name(identifier: int) -> bytes:
    return b"%b%08x" % (LAYOUT, identifier)


def layout_record(layout: Layout) -> tuple[bytes, bytes]:
    return seal(layout_name(layout_id(layout)), msgspec.json.encode(layout))


def join_rows(headers: Headers, fields: Sequence[bytes]) -> list[bytes]:
    return list(map(bytes.__add__, headers.view(f"V{ROW_HEADER.itemsize}").tolist(), fields))


def split_rows(payloads: Sequence[bytes]) -> tuple[Headers, list[bytes]]:
    """Each payload must be at least as long as a header."""
    size = ROW_HEADER.itemsize
    headers: Any = np.frombuffer(b"".join([payload[:size] for payload in payloads]), ROW_HEADER)
    return headers, [payload[size:] for payload in payloads]
