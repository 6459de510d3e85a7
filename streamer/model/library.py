"""The model as a library: one calibration, or a fleet of them by key, on the service's own kernel."""

import json
import math
import zipfile
from collections.abc import Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import poch

from streamer.model.posteriors import Posteriors
from streamer.model.results import STATUSES, Floats, Integers, Posterior
from streamer.model.spec import MAGNITUDE_LIMIT, STATE_VERSION, ModelSpec

Key = str | int
Seed = int | np.random.Generator | None
_NUMBER = (float, int)
_new_tuple = tuple.__new__
_STATUS_NAMES = np.array(STATUSES)
# In epoch seconds, the year 5138. A larger time is in the wrong unit.
_TIME_LIMIT = 1e11


class Prediction(NamedTuple):
    """A predictive distribution: numbers for one event, arrays for a batch. NaN is not yet defined."""

    mean: Any
    variance: Any
    model_variance: Any
    lower: Any
    upper: Any
    reference_age: Any
    squared_scale: Any
    """With `mean` and `dof`, the Student-t itself; a Gaussian where `dof` is infinite."""
    dof: Any
    n: Any
    status_code: Any

    @property
    def status(self) -> Any:
        """One of STATUSES for each event."""
        names = _STATUS_NAMES[self.status_code]
        return names if names.ndim else str(names)

    @np.errstate(all="ignore")
    def log_density(self, y: ArrayLike) -> Any:
        """The log of the predictive density at y, which broadcasts against the events."""
        dof = np.minimum(self.dof, 1e18)  # a Gaussian, to the last digit
        distance = (np.asarray(y) - self.mean) ** 2 / self.squared_scale
        height = poch(dof / 2, 0.5) / np.sqrt(math.pi * dof * self.squared_scale)
        return np.log(height) - (dof + 1) / 2 * np.log1p(distance / dof)

    def density(self, y: ArrayLike) -> Any:
        """The predictive density at y, which broadcasts against the events."""
        return np.exp(self.log_density(y))


class _Calibrations:
    """What a Model and a Fleet share. Slot 0 of a Fleet stays fresh, and answers for unknown keys."""

    def __init__(self, features: int | Sequence[str] = 1, **settings: Any) -> None:
        if isinstance(features, int):
            features = ["x"] if features == 1 else [f"x{number}" for number in range(1, features + 1)]
        names = (features,) if isinstance(features, str) else tuple(features)
        self.spec = ModelSpec(names, **{name: _frozen(value) for name, value in settings.items()})
        self._feature_count, self._feature_limit = len(names), self.spec.feature_limit
        self._posteriors = Posteriors(self.spec)
        self._posteriors.add(1)
        self._slots: dict[Key, int] = {}

    def basis(self, x: ArrayLike) -> Floats:
        """The terms at each x, so that `basis(x) @ weights` is the curve."""
        return self._posteriors.basis(self._features(x))

    def save(self, path: str | PathLike[str]) -> None:
        """Write a NumPy archive. It replaces the file at `path` only once it is whole."""
        header = {
            "kind": type(self).__name__,
            "version": STATE_VERSION,
            "spec": asdict(self.spec),
            "keys": list(self._slots),
        }
        rows = self._posteriors.read(np.arange(len(self._posteriors)))
        with TemporaryDirectory(dir=Path(path).parent) as folder:
            draft = Path(folder, "draft.npz")
            np.savez(draft, header=np.frombuffer(json.dumps(header).encode(), np.uint8), rows=rows)
            draft.replace(path)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read what `save` wrote. No code in the file is ever run."""
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                header, rows = json.loads(archive["header"].tobytes()), archive["rows"]
            kind, version, settings, keys = (header[name] for name in ("kind", "version", "spec", "keys"))
        except (zipfile.BadZipFile, KeyError, ValueError, TypeError, EOFError) as error:
            raise ValueError(f"{path} is damaged, or is not a saved {cls.__name__}: {error}") from error
        if (kind, version) != (cls.__name__, STATE_VERSION):
            raise ValueError(
                f"{path} holds a {kind} of version {version}, not a {cls.__name__} of version {STATE_VERSION}"
            )
        loaded = cls(**settings)
        loaded._slots = {key: slot for slot, key in enumerate(keys, start=1)}
        loaded._posteriors.add(len(keys))
        loaded._posteriors.write(np.arange(len(keys) + 1), rows)
        return loaded

    def _run_plain(self, slot: int, x: Any, y: Any, time: Any) -> Prediction | None:
        """The answer, if this is one event that is plainly valid: a short cut around `_columns`."""
        kind, count = type(x), self._feature_count
        if kind is np.ndarray and x.ndim == 1 and count > 1:
            x = x.tolist()
        elif count == 1 and isinstance(x, _NUMBER):
            x = (x,)
        elif count == 1 or (kind is not list and kind is not tuple):
            return None
        try:
            if len(x) != count or not math.hypot(*x) <= self._feature_limit:
                return None
        except TypeError:  # rows of a batch
            return None
        if y is not None and (not isinstance(y, _NUMBER) or y > MAGNITUDE_LIMIT or y < -MAGNITUDE_LIMIT):
            return None
        if time is None:
            time = math.nan
        elif not (isinstance(time, _NUMBER) and -_TIME_LIMIT <= time <= _TIME_LIMIT):
            return None
        return _new_tuple(Prediction, self._posteriors.run_one(slot, time * 1000.0, x, y))

    def _features(self, x: ArrayLike) -> Floats:
        count, array = len(self.spec.features), _floats(x)
        if array.ndim < 2 and (count == 1 or array.size == count):
            array = array.reshape(-1, count)
        if array.ndim != 2 or array.shape[1] != count:
            raise ValueError(
                f"x must have a column for each of {self.spec.features}, not shape {array.shape}"
            )
        limit = self.spec.feature_limit
        if array.size and not -limit <= array.min() <= array.max() <= limit:
            row = np.flatnonzero(~(np.abs(array) <= limit).all(axis=1))[0]
            raise ValueError(f"x must be finite and within ±{limit:.3g}, but row {row} is {array[row]}")
        return array

    def _columns(self, x: ArrayLike, y: ArrayLike | None, time: Any) -> tuple[Floats, Floats, Floats | None]:
        """Times in milliseconds, features and references, all checked before any is learned."""
        features = self._features(x)
        if np.asarray(time).dtype.kind == "M":
            time = (np.asarray(time) - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        seconds = _for_each(time, len(features), "time (epoch seconds)", _TIME_LIMIT)
        references = None if y is None else _for_each(y, len(features), "y", self.spec.target_limit)
        return seconds * 1000, features, references

    def _run(
        self, slots: Integers, columns: tuple[Floats, Floats, Floats | None], single: bool
    ) -> Prediction:
        figures, counts, statuses = self._posteriors.run(slots, *columns)
        answers = (*figures, counts, statuses)
        return Prediction._make([column.item() for column in answers] if single else answers)

    def _is_single(self, x: ArrayLike) -> bool:
        return np.ndim(x) < min(len(self.spec.features), 2)


class Model(_Calibrations):
    """One sensor's calibration. `features` is a count or names; the settings are those of `[model]`.

    >>> model = Model(adaptive=False)
    >>> _ = model.update([0, 1, 2, 3], [1.1, 2.9, 5.1, 6.9])
    >>> round(model.predict(4).mean, 2)
    8.9
    """

    def update(self, x: ArrayLike, y: ArrayLike | None, time: Any = None) -> Prediction:
        """Predict each event, then learn it unless its y is NaN. Times are epoch seconds or datetime64."""
        y = math.nan if y is None else y
        return self._run_plain(0, x, y, time) or self._answer(x, y, time)

    def predict(self, x: ArrayLike, time: Any = None) -> Prediction:
        """Change nothing. Without a time, predict for that of the last update."""
        return self._run_plain(0, x, None, time) or self._answer(x, None, time)

    def posterior(self) -> Posterior:
        """The weights' mean and covariance, and the noise."""
        return self._posteriors.posterior(0)

    def draw(self, count: int, seed: Seed = None) -> Floats:
        """Weights drawn from the posterior, a row for each draw."""
        return self._posteriors.draw(0, count, seed)

    def log_evidence(self) -> float:
        """The log marginal likelihood of the references. Raises ValueError unless the prior is proper."""
        return self._posteriors.log_evidence(0)

    def _answer(self, x: Any, y: Any, time: Any) -> Prediction:
        columns = self._columns(x, y, time)
        return self._run(np.zeros(len(columns[0]), np.int64), columns, self._is_single(x))


class Fleet(_Calibrations):
    """A Model for each key, a string or an integer. A key begins with its first update."""

    def __len__(self) -> int:
        return len(self._slots)

    def __contains__(self, key: object) -> bool:
        return key in self._slots

    def keys(self) -> list[Key]:
        """In the order of their first update."""
        return list(self._slots)

    def update(self, keys: Any, x: ArrayLike, y: ArrayLike | None, time: Any = None) -> Prediction:
        """As `Model.update`, with one key, or a key for each event."""
        return self._answer(keys, x, math.nan if y is None else y, time)

    def predict(self, keys: Any, x: ArrayLike, time: Any = None) -> Prediction:
        """As `Model.predict`. An unknown key is answered from the prior."""
        return self._answer(keys, x, None, time)

    def posterior(self, key: Key) -> Posterior:
        """As `Model.posterior`. This and the next two raise KeyError for an unknown key."""
        return self._posteriors.posterior(self._slots[key])

    def draw(self, key: Key, count: int, seed: Seed = None) -> Floats:
        return self._posteriors.draw(self._slots[key], count, seed)

    def log_evidence(self, key: Key) -> float:
        return self._posteriors.log_evidence(self._slots[key])

    def _answer(self, keys: Any, x: Any, y: Any, time: Any) -> Prediction:
        one_key = isinstance(keys, str | int | np.integer)
        if one_key and keys in self._slots and (answer := self._run_plain(self._slots[keys], x, y, time)):
            return answer
        columns = self._columns(x, y, time)
        size = len(columns[0])
        if not one_key and len(keys) != size:
            raise ValueError(f"there are {len(keys)} keys for {size} events")
        slots = self._slots_of([keys] if one_key else keys, adding=y is not None)
        return self._run(slots.repeat(size) if one_key else slots, columns, self._is_single(x))

    def _slots_of(self, keys: Any, adding: bool) -> Integers:
        keys = keys.tolist() if hasattr(keys, "tolist") else keys
        try:
            return np.fromiter(map(self._slots.__getitem__, keys), np.int64, len(keys))
        except KeyError:
            new = [key for key in dict.fromkeys(keys) if key not in self._slots]
        new = [key.item() if isinstance(key, np.generic) else key for key in new]
        if not all(isinstance(key, str | int) for key in new):
            raise ValueError("a key must be a string or an integer")
        if adding:
            self._slots.update((key, slot) for slot, key in enumerate(new, start=len(self._posteriors)))
            self._posteriors.add(len(new))
        return np.array([self._slots.get(key, 0) for key in keys], np.int64)


def _floats(values: Any) -> Floats:
    """A masked value is absent."""
    try:
        return np.ma.filled(np.asanyarray(values, np.float64), math.nan).view(np.ndarray)
    except TypeError as error:
        raise ValueError(f"give numbers, and times as epoch seconds or datetime64: {error}") from None


def _for_each(values: Any, size: int, name: str, limit: float) -> Floats:
    """A column in which None and NaN mean absent; one value stands for all."""
    column = _floats(values)
    if column.shape not in ((), (size,), (size, 1)):
        raise ValueError(f"{name} must have a value for each of the {size} events, not shape {column.shape}")
    if (np.abs(column) > limit).any():
        raise ValueError(f"{name} must be within ±{limit:.3g}, or NaN where there is none")
    return column.reshape(size) if column.ndim else np.full(size, column)


def _frozen(value: Any) -> Any:
    """Arrays and lists as the tuples that a spec holds."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
