"""What users give the library, as checked columns: numbers, arrays, and pandas, Polars or Arrow data."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.model.keys import CodedKeys
from streamer.model.results import KINDS, Curves, Floats
from streamer.model.spec import MAGNITUDE_LIMIT, ModelSpec

TIME_LIMIT = 1e11
"""In epoch seconds, the year 5138. A larger time is in the wrong unit."""
ONE_KEY = str, int, np.integer
_KIND_CODES = {kind: code for code, kind in enumerate(KINDS)} | {None: 0}


class Events(NamedTuple):
    time: Floats
    """In epoch milliseconds."""
    x: Floats
    y: Floats | None
    """None where the events are only to be predicted."""
    kind: NDArray[np.uint8] | None
    y_std: Floats | None
    single: bool
    """Whether one event was given, and not a batch that may hold only one."""


def events_of(spec: ModelSpec, x: Any, y: Any, time: Any, kind: Any = None, target_std: Any = None) -> Events:
    """Raises ValueError for any bad value, so that nothing of a bad call is learned."""
    names = column_names(x)
    if names is not None:
        time = "time" if time is None and "time" in names else time
        y, time, target_std = (
            column_of(x, each) if isinstance(each, str) else each for each in (y, time, target_std)
        )
        kind = column_of(x, kind) if isinstance(kind, str) and kind not in KINDS else kind
    elif isinstance(y, str):
        raise ValueError("give y, or None for events without a reference: only a table has a column to name")
    features = features_of(spec, x)
    size = len(features)
    y_std = None if target_std is None else for_each(target_std, size, "target_std", spec.target_limit)
    if y_std is not None and (y_std < 0).any():
        raise ValueError("target_std must not be negative")
    return Events(
        milliseconds(time, size),
        features,
        None if y is None else for_each(y, size, "y", spec.target_limit),
        None if kind is None else _kinds(kind, size),
        y_std,
        single=size == 1 and _is_single(spec, x),
    )


def _is_single(spec: ModelSpec, x: Any) -> bool:
    if isinstance(x, Mapping):
        return np.ndim(x[spec.features[0]]) == 0
    return column_names(x) is None and np.ndim(x) < min(len(spec.features), 2)


def curves_of(spec: ModelSpec, count: int, mean: Any, std_error: Any, noise_std: Any) -> Curves:
    """Weights for so many keys. One row stands for all."""

    def rows(values: Any, name: str) -> Floats:
        array, terms = floats(values, name), len(spec.terms)
        if array.shape not in ((terms,), (count, terms)) or not (np.abs(array) <= MAGNITUDE_LIMIT).all():
            raise ValueError(
                f"{name} must have a finite value for each of {spec.terms}, once or for each key"
            )
        return np.broadcast_to(array, (count, terms)).copy()

    weights, noise = rows(mean, "mean"), for_each(noise_std, count, "noise_std", spec.target_limit)
    errors = np.full(weights.shape, math.nan) if std_error is None else rows(std_error, "std_error")
    if (errors < 0).any() or (noise <= 0).any():
        raise ValueError("std_error must not be negative, and noise_std must be positive")
    return Curves(weights, errors[:, None] ** 2 * np.eye(len(spec.terms)), noise)


def column_names(table: Any) -> list[Any] | None:
    """None for anything but a table, which may also be a mapping of names to columns."""
    if isinstance(table, Mapping):
        return list(table)
    names = getattr(table, "column_names", None) or getattr(table, "columns", None)
    return None if names is None else list(names)


def column_of(table: Any, name: str) -> Any:
    if name not in (names := column_names(table) or []):
        raise ValueError(f"the table has no column {name!r}, only {names}")
    return table[name]


def features_of(spec: ModelSpec, x: Any) -> Floats:
    """Events by features. A table of just as many columns, with other names, is taken in order."""
    count, names = len(spec.features), column_names(x)
    if names is not None and (
        isinstance(x, Mapping) or len(names) != count or set(names) == set(spec.features)
    ):
        array = np.column_stack([floats(column_of(x, name), name) for name in spec.features])
    else:
        array = floats(x, "x")
    if array.ndim < 2 and (count == 1 or array.size == count):
        array = array.reshape(-1, count)
    if array.ndim != 2 or array.shape[1] != count:
        raise ValueError(f"x must have a column for each of {spec.features}, not shape {array.shape}")
    limit = spec.feature_limit
    if array.size and not -limit <= array.min() <= array.max() <= limit:
        row = np.flatnonzero(~(np.abs(array) <= limit).all(axis=1))[0]
        raise ValueError(f"x must be finite and within ±{limit:.3g}, but row {row} is {array[row]}")
    return array


def keys_of(keys: Any) -> Sequence[Any]:
    """A column of Arrow's kind is coded by Arrow, which makes a Python object only for each distinct key."""
    if isinstance(keys, ONE_KEY):
        return [keys]
    if (column := _as_arrow(keys)) is None:
        return keys.tolist() if hasattr(keys, "tolist") else keys  # type: ignore[no-any-return]
    if column.null_count:
        raise ValueError("a key must be a string or an integer, but one is missing")
    coded = column.dictionary_encode().combine_chunks()
    return CodedKeys(coded.dictionary.to_numpy(zero_copy_only=False).tolist(), coded.indices.to_numpy())


def milliseconds(time: Any, size: int) -> Floats:
    if (column := _as_arrow(time)) is not None:
        time = _times_of(column)
    elif isinstance(time, datetime) and time.tzinfo:
        time = time.timestamp()
    if (times := np.asarray(time)).dtype.kind == "M":
        time = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return 1000 * for_each(time, size, "time (epoch seconds)", TIME_LIMIT)


def _times_of(column: Any) -> Any:
    """Arrow gives a timestamp with a zone in UTC. Text is ISO 8601, and without a zone is taken as UTC."""
    import pyarrow

    if "string" not in str(column.type):
        return column.to_numpy()
    try:
        return column.cast(pyarrow.timestamp("us")).to_numpy()
    except pyarrow.ArrowInvalid:
        return column.cast(pyarrow.timestamp("us", "UTC")).to_numpy()


def floats(values: Any, name: str) -> Floats:
    """A masked or null value is NaN."""
    try:
        return np.ma.filled(np.asanyarray(values, np.float64), math.nan).view(np.ndarray)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers, or for times datetime64: {error}") from None


def for_each(values: Any, size: int, name: str, limit: float) -> Floats:
    """A column in which None and NaN mean absent; one value stands for all."""
    column = floats(values, name)
    if column.shape not in ((), (size,), (size, 1)):
        raise ValueError(f"{name} must have a value for each of the {size} events, not shape {column.shape}")
    if np.fmax.reduce(column, None, initial=0) > limit or np.fmin.reduce(column, None, initial=0) < -limit:
        raise ValueError(f"{name} must be within ±{limit:.3g}, or NaN where there is none")
    return column.reshape(size) if column.ndim else np.full(size, column)


def _kinds(kind: Any, size: int) -> NDArray[np.uint8]:
    if isinstance(kind, str):
        return _kinds([kind], 1).repeat(size)
    names = np.asarray(kind, object).ravel() if (column := _as_arrow(kind)) is None else column.to_pylist()
    if len(names) != size:
        raise ValueError(f"kind must have a value for each of the {size} events, not {len(names)}")
    try:
        return np.array([_KIND_CODES[name] if name == name else 0 for name in names], np.uint8)
    except KeyError as error:
        raise ValueError(f"kind must be one of {KINDS[1:]}, or empty, not {error}") from None


def _as_arrow(values: Any) -> Any:
    """A column of pandas, Polars or Arrow as a chunked array, and anything else as None."""
    if not (hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__")):
        return None
    import pyarrow  # It takes longer to load than the rest of the library.

    return pyarrow.chunked_array(values if hasattr(values, "__arrow_c_stream__") else [pyarrow.array(values)])
