"""What is published: predictions and calibration records, as columns and as messages."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamer.formats.columns import FAULTS, SKIPPED, Floats, Headers, Readings, Rows, take
from streamer.formats.json_rows import Column, Columns, Whole, json_values
from streamer.model.keys import CodedKeys
from streamer.model.results import REASONS, STATUSES, Predictions, Records
from streamer.settings import Settings

MAX_BATCH_BYTES = 500_000
"""Of a message that `output.batch` makes: half of what a broker accepts by default."""

Answers = Mapping[str, tuple[Rows | None, Predictions]]
"""For each target, the readings that it could use (None for all), and its predictions for those."""

_FIGURES = ("mean", "variance", "model_variance", "lower", "upper")
_HELD_AT_MINIMUM = ("mean", "lower", "upper")
_STATUSES_AND_FAULTS = (*STATUSES, *FAULTS)


def prediction_columns(settings: Settings, readings: Readings, answers: Answers) -> Columns:
    """The fields of a prediction for each reading, in the order in which they are published."""
    keys = readings.keys if isinstance(readings.keys, list | CodedKeys) else list(readings.keys)
    columns: dict[tuple[str, ...], Column] = {("key",): keys, ("time",): Whole(readings.time)}
    for name, single in settings.by_target.items():
        fields = _target_fields(readings, name, *answers[name], single.output.minimum)
        columns |= {("targets", name, field) if name else (field,): each for field, each in fields.items()}
    for name in settings.output.keep:
        # Readings that were routed before the field was configured do not have it.
        kept = (readings.kept or {}).get(name, [None] * len(readings))
        columns["input", name] = Whole(kept) if isinstance(kept, np.ndarray) else _without_points(kept)
    return columns


def _target_fields(
    readings: Readings, name: str, rows: Rows | None, predictions: Predictions, minimum: float | None
) -> dict[str, Column]:
    """Where the target could not use a reading, its figures are NaN and its status names the fault."""

    def spread(values: Any) -> Floats:
        if rows is None:
            return np.asarray(values, np.float64)
        column = np.full(len(readings), np.nan)
        column[rows] = values
        return column

    figures = {figure: spread(getattr(predictions, figure)) for figure in _FIGURES}
    if minimum is not None:
        figures |= {figure: np.maximum(figures[figure], minimum) for figure in _HELD_AT_MINIMUM}
    own = (readings.targets or {}).get(name)
    y, status = own.y if own else readings.y, predictions.status
    if rows is not None:
        y = spread(y[rows])
        status = len(STATUSES) + (own.fault if own else np.full(len(readings), SKIPPED, np.uint8))
        status[rows] = predictions.status
    return {
        **figures,
        "y": y,
        "n": Whole(spread(predictions.n)),
        "reference_age": spread(predictions.reference_age),
        "status": CodedKeys(_STATUSES_AND_FAULTS, status),
        "correction": spread(predictions.correction),
        "calibration": Whole(spread(np.where(predictions.calibration, predictions.calibration, np.nan))),
    }


def _without_points(values: list[Any]) -> list[Any]:
    """Numbers as `Whole` writes them, so that a value's text does not depend on the others in its batch."""
    if float not in set(map(type, values)):
        return values
    return [
        int(each) if type(each) is float and each.is_integer() and abs(each) < 1e15 else each
        for each in values
    ]


class Outgoing(NamedTuple):
    """Messages, as a column for each of their parts."""

    keys: Sequence[str]
    values: list[bytes]
    headers: list[Headers | None] | None = None
    timestamps: list[int] | None = None
    """Epoch milliseconds; negative where the input message had none."""


class PredictionEncoder:
    def __init__(self, settings: Settings, encode: Callable[[Columns], list[bytes]] = json_values) -> None:
        self._settings, self._encode = settings, encode

    def messages(self, readings: Readings, answers: Answers) -> Outgoing:
        """A message for each reading, or with `output.batch` an array for each input message."""
        values = self._encode(prediction_columns(self._settings, readings, answers))
        keys, headers, timestamps = readings.keys, readings.headers, readings.timestamp
        if self._settings.output.batch and values:
            firsts = _first_rows(readings, values)
            bounds = pairwise([*firsts.tolist(), len(values)])
            values = [b"[%b]" % b",".join(values[start:stop]) for start, stop in bounds]
            keys, headers, timestamps = (take(column, firsts) for column in (keys, headers, timestamps))
        return Outgoing(keys, values, headers, None if timestamps is None else timestamps.tolist())


def _first_rows(readings: Readings, values: list[bytes]) -> Rows:
    """Where each array begins: at a new input message, and wherever one would otherwise grow too large."""
    message = np.arange(len(values)) if readings.message is None else readings.message
    begins = np.concatenate(([True], message[1:] != message[:-1]))
    sizes = np.fromiter(map(len, values), np.int64, len(values)) + 1
    offsets = sizes.cumsum() - sizes
    part = (offsets - np.maximum.accumulate(np.where(begins, offsets, 0))) // MAX_BATCH_BYTES
    begins[1:] |= part[1:] != part[:-1]
    return begins.nonzero()[0]


def encoder_for(settings: Settings) -> PredictionEncoder:
    if settings.output.format == "json":
        return PredictionEncoder(settings)
    from streamer.formats.registry import value_encoder

    return PredictionEncoder(settings, value_encoder(settings))


def calibration_values(
    keys: Sequence[str], records: Records, terms: Sequence[str], target: str = ""
) -> list[bytes]:
    """Each calibration record as JSON. `keys` has the key of each record."""
    columns: dict[str, Column] = {
        "key": list(keys),
        **({"target": [target] * len(records)} if target else {}),
        "id": Whole(records.id.astype(np.float64)),
        "time": Whole(records.time),
        "reason": CodedKeys(REASONS, records.reason),
        "n": Whole(records.n.astype(np.float64)),
        "terms": [terms] * len(records),
        "mean": records.mean,
        "covariance": records.covariance,
        "noise_std": records.noise_std,
    }
    return json_values({(name,): column for name, column in columns.items()})
