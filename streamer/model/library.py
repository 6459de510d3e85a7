"""The model as a library: one calibration, or a fleet of them by key, in the service's own bank of keys."""

import math
from collections.abc import Sequence
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import poch

from streamer.model import inputs
from streamer.model.archive import damaged, read_archive, write_archive
from streamer.model.bank import UNKNOWN, Bank
from streamer.model.inputs import TIME_LIMIT, Events
from streamer.model.pool.estimate import FleetCurve
from streamer.model.pool.sample import anchor_ids
from streamer.model.results import STATUSES, Floats, Integers, Posterior
from streamer.model.spec import MAGNITUDE_LIMIT, ModelSpec

Key = Any
"""A string or an integer."""
Seed = int | np.random.Generator | None
_NUMBER = (float, int)
_new_tuple = tuple.__new__
_STATUS_NAMES = np.array(STATUSES)
_NAMELESS = "\0"
"""The key of slot 0. A Model learns there. A Fleet leaves it fresh, to answer for unknown keys."""


class Prediction(NamedTuple):
    """A predictive distribution: numbers for one event, arrays for a batch. NaN is not yet defined."""

    mean: Any
    variance: Any
    model_variance: Any
    lower: Any
    upper: Any
    reference_age: Any
    correction: Any
    """The mean, less the value of the posterior's weights at this x."""
    squared_scale: Any
    """With `mean` and `dof`, the Student-t itself; a Gaussian where `dof` is infinite."""
    dof: Any
    n: Any
    calibration: Any
    """Counts the key's calibration records, as the service numbers them; 0 before it has a curve."""
    status_code: Any

    @property
    def status(self) -> Any:
        """One of STATUSES for each event."""
        names = _STATUS_NAMES[self.status_code]
        return names if names.ndim else str(names)

    def as_dict(self) -> dict[str, Any]:
        """The fields that the service publishes. pandas, Polars and Arrow all make a table of this."""
        fields = self._asdict()
        del fields["squared_scale"], fields["dof"], fields["status_code"]
        return fields | {"status": self.status}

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
    """What a Model and a Fleet share."""

    def __init__(self, features: int | Sequence[str] = 1, **settings: Any) -> None:
        if isinstance(features, int):
            features = ["x"] if features == 1 else [f"x{number}" for number in range(1, features + 1)]
        names = (features,) if isinstance(features, str) else tuple(features)
        self.spec = ModelSpec(names, **{name: _frozen(value) for name, value in settings.items()})
        self._feature_count, self._feature_limit = len(names), self.spec.feature_limit
        self._bank = Bank(self.spec)
        self._bank.slots_of([_NAMELESS])
        self._posteriors, self._slots = self._bank.posteriors, self._bank.slots

    def basis(self, x: ArrayLike) -> Floats:
        """The terms at each x, so that `basis(x) @ weights` is the curve."""
        return self._posteriors.basis(inputs.features_of(self.spec, x))

    def save(self, path: str | PathLike[str]) -> None:
        """Write a NumPy archive. It replaces the file at `path` only once it is whole."""
        write_archive(path, type(self).__name__, self._bank)

    @classmethod
    def load(cls, path: str | PathLike[str], **changes: Any) -> Self:
        """Read what `save` wrote, in this release or an earlier one. No code in the file is ever run.

        Settings that do not alter the meaning of what was learned may be changed, such as `pool` and `level`.
        """
        archive = read_archive(path, cls.__name__)
        loaded = cls(**archive.settings | changes)
        if changes and loaded.spec.identity() != cls(**archive.settings).spec.identity():
            raise ValueError(f"what {path} has learned would mean something else under {changes}")
        try:
            archive.fill(loaded._bank)
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(path, cls.__name__, error) from error
        return loaded

    def _run_plain(self, slot: int, x: Any, y: Any, time: Any) -> Prediction | None:
        """The answer, if this is one event that is plainly valid. It spares making and checking arrays."""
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
        elif not (isinstance(time, _NUMBER) and -TIME_LIMIT <= time <= TIME_LIMIT):
            return None
        return _new_tuple(Prediction, self._posteriors.run_one(slot, time * 1000.0, x, y))

    def _run(self, slots: Integers, events: Events) -> Prediction:
        time, x, y, kind, y_std, single = events
        if y is None:
            made = self._bank.predict(slots, time, x)
        else:
            made = self._bank.step(slots, time, x, y, kind=kind, y_std=y_std, records=False)
        columns = [*(getattr(made, name) for name in Prediction._fields[:-1]), made.status]
        return Prediction._make([column.item() for column in columns] if single else columns)


class Model(_Calibrations):
    """One sensor's calibration. `features` is a count or names; the settings are those of `[model]`.

    >>> model = Model(adaptive=False)
    >>> _ = model.update([0, 1, 2, 3], [1.1, 2.9, 5.1, 6.9])
    >>> round(model.predict(4).mean, 2)
    8.9
    """

    def __init__(self, features: int | Sequence[str] = 1, **settings: Any) -> None:
        super().__init__(features, **settings)
        if self.spec.pool:
            raise ValueError("pool = True needs a Fleet: a Model has no other sensor to learn from")

    def update(
        self, x: Any, y: Any = "y", time: Any = None, kind: Any = None, target_std: Any = None
    ) -> Prediction:
        """Predict each event, then learn it unless its y is NaN. Times are epoch seconds or datetime64.

        If x is a table, a string among the other arguments names one of its columns.
        """
        y = math.nan if y is None else y
        if kind is None and target_std is None and (answer := self._run_plain(0, x, y, time)):
            return answer
        return self._answer(inputs.events_of(self.spec, x, y, time, kind, target_std))

    def predict(self, x: Any, time: Any = None) -> Prediction:
        """Change nothing. Without a time, predict for that of the last update."""
        return self._run_plain(0, x, None, time) or self._answer(inputs.events_of(self.spec, x, None, time))

    def posterior(self) -> Posterior:
        """The weights' mean and covariance, and the noise."""
        return self._posteriors.posterior(0)

    def draw(self, count: int, seed: Seed = None) -> Floats:
        """Weights drawn from the posterior, a row for each draw."""
        return self._posteriors.draw(0, count, seed)

    def log_evidence(self) -> float:
        """The log marginal likelihood of the references. Raises ValueError unless the prior is proper."""
        return self._posteriors.log_evidence(0)

    def set(self, mean: ArrayLike, *, std_error: Any = None, noise_std: Any = None, time: Any = None) -> None:
        """Replace the curve by weights from elsewhere, such as the factory's, that were right at `time`."""
        curves = inputs.curves_of(self.spec, 1, mean, std_error, noise_std)
        self._posteriors.adopt([0], curves, "set", inputs.milliseconds(time, 1))

    def freeze(self) -> None:
        """Stop learning. Predictions keep to the present curve, and still widen with time."""
        self._posteriors.freeze([0], math.nan)

    def thaw(self) -> None:
        """Learn again."""
        self._posteriors.thaw([0], math.nan)

    def _answer(self, events: Events) -> Prediction:
        return self._run(np.zeros(len(events.x), np.int64), events)


class Fleet(_Calibrations):
    """A Model for each key, a string or an integer. A key begins with its first update."""

    def __len__(self) -> int:
        return len(self._slots) - 1

    def __contains__(self, key: object) -> bool:
        return key in self._slots

    def keys(self) -> list[Key]:
        """In the order of their first update."""
        return list(self._slots)[1:]

    def update(
        self, keys: Any, x: Any = None, y: Any = "y", time: Any = None,
        kind: Any = None, target_std: Any = None, key: str = "key",
    ) -> Prediction:  # fmt: skip
        """As `Model.update`, after one key or a key for each event. A table alone has its keys in `key`."""
        y = math.nan if y is None else y
        if kind is None and target_std is None and (answer := self._run_one_key(keys, x, y, time)):
            return answer
        keys, x = _keys_and_features(keys, x, key)
        events = inputs.events_of(self.spec, x, y, time, kind, target_std)
        return self._run(self._for_each(events, keys, adding=True), events)

    def predict(self, keys: Any, x: Any = None, time: Any = None, key: str = "key") -> Prediction:
        """As `Model.predict`. An unknown key is answered from the prior, or from the pool."""
        if answer := self._run_one_key(keys, x, None, time):
            return answer
        keys, x = _keys_and_features(keys, x, key)
        events = inputs.events_of(self.spec, x, None, time)
        return self._run(self._for_each(events, keys, adding=False), events)

    def posterior(self, key: Key) -> Posterior:
        """As `Model.posterior`. This and the next two raise KeyError for an unknown key."""
        return self._bank.describe([self._slots[key]])[0]

    def draw(self, key: Key, count: int, seed: Seed = None) -> Floats:
        if "estimate" not in (posterior := self.posterior(key)).extras:
            return self._posteriors.draw(self._slots[key], count, seed)
        return np.random.default_rng(seed).multivariate_normal(posterior.mean, posterior.covariance, count)

    def log_evidence(self, key: Key) -> float:
        return self._posteriors.log_evidence(self._slots[key])

    def fleet_curve(self) -> FleetCurve | None:
        """The pool's curve, and the spread between units. None until it has enough references."""
        if not self.spec.pool:
            raise ValueError("only a Fleet with pool = True has a curve of its own")
        return self._bank.fleet_curve()

    def set(
        self, keys: Any, mean: ArrayLike, *, std_error: Any = None, noise_std: Any = None, time: Any = None
    ) -> None:
        """As `Model.set`, with one row of weights for all these keys or a row for each. They may be new."""
        keys = inputs.keys_of(keys)
        if len({*keys}) < len(keys):
            raise ValueError("each key may be set only once in a call")
        curves = inputs.curves_of(self.spec, len(keys), mean, std_error, noise_std)
        times = inputs.milliseconds(time, len(keys))
        self._bank.adopt(self._bank.slots_of(keys), curves, "set", times)

    def freeze(self, keys: Any) -> None:
        """As `Model.freeze`, for one key or many. This and the next two raise KeyError for an unknown key."""
        self._bank.freeze(self._known(keys), math.nan)

    def thaw(self, keys: Any) -> None:
        self._bank.thaw(self._known(keys), math.nan)

    def reset(self, keys: Any) -> None:
        """Forget these keys, and what they have taught the pool."""
        names = [self._bank.keys[slot] for slot in self._known(keys).tolist()]
        for name in names:
            self._bank.release(name)
        if self._bank.pool:
            self._bank.pool.forget(anchor_ids(names))

    def _run_one_key(self, key: Any, x: Any, y: Any, time: Any) -> Prediction | None:
        slots: dict[Key, int] = self._slots
        if isinstance(key, inputs.ONE_KEY) and key in slots and not self._bank.pool:
            return self._run_plain(slots[key], x, y, time)
        return None

    def _for_each(self, events: Events, keys: Any, *, adding: bool) -> Integers:
        """The slot of each event."""
        size, column = len(events.x), inputs.keys_of(keys)
        if not isinstance(keys, inputs.ONE_KEY) and len(column) != size:
            raise ValueError(f"there are {len(column)} keys for {size} events")
        slots = self._bank.slots_of(column) if adding else self._bank.find(column).clip(0)
        return slots if len(slots) == size else slots.repeat(size)

    def _known(self, keys: Any) -> Integers:
        slots = self._bank.find(column := inputs.keys_of(keys))
        if UNKNOWN in slots:
            raise KeyError(column[int(slots.argmin())])
        return np.unique(slots)


def _keys_and_features(keys: Any, x: Any, key: str) -> tuple[Any, Any]:
    if x is not None:
        return keys, x
    if inputs.column_names(keys) is None:
        raise ValueError("give the keys and then x, or one table that holds both")
    return inputs.column_of(keys, key), keys


def _frozen(value: Any) -> Any:
    """Arrays and lists as the tuples that a spec holds."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
