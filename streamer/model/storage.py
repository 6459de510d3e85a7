"""Rows of state as named fields in bytes, which any later layout can read."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from streamer.model.curves import Rows
from streamer.model.layout import READINGS_PART

Layout = list[dict[str, Any]]
"""The fields of a stored row, in order, as JSON: each has a name, dtype, shape and part."""
Part = Literal["whole", "readings"]


def _fields(rows: Rows) -> Iterator[tuple[str, Rows]]:
    """A view of each field, by its full name."""
    for name in rows.dtype.names or ():
        if rows[name].dtype.names:
            yield from ((f"{name}.{inner}", view) for inner, view in _fields(rows[name]))
        else:
            yield name, rows[name]


def layout_of(rows: Rows) -> Layout:
    return [
        {
            "name": name,
            "dtype": view.dtype.str,
            "shape": list(view.shape[1:]),
            "part": "readings" if name.partition(".")[0] in READINGS_PART else "whole",
        }
        for name, view in _fields(rows)
    ]


def stored_type(layout: Layout, part: Part) -> np.dtype[Any]:
    """Raises ValueError for a layout that does not describe plain numbers."""
    try:
        fields = [field for field in layout if part in ("whole", field["part"])]
        kind = np.dtype([(field["name"], field["dtype"], tuple(field["shape"])) for field in fields])
    except (TypeError, KeyError) as error:
        raise ValueError(f"the layout of the stored rows is damaged: {error}") from error
    if any(kind[name].base.kind not in "if" for name in kind.names or ()):
        raise ValueError("the layout of the stored rows has a field that is not a number")
    return kind


def joined(payloads: Sequence[bytes], size: int) -> bytes:
    if set(map(len, payloads)) - {size}:
        raise ValueError(f"a stored row does not have the {size} bytes of its layout")
    return b"".join(payloads)


def fill(rows: Rows, stored: Rows) -> None:
    """Copy the fields that both have, by name."""
    for name, view in _fields(rows):
        if name in (stored.dtype.names or ()):
            if stored[name].shape != view.shape:
                raise ValueError(
                    f"the stored field {name} has shape {stored[name].shape[1:]}, not {view.shape[1:]}"
                )
            view[...] = stored[name]
