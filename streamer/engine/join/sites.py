"""Where a sensor stood when it took a reading."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.engine.join.kernel.records import NO_SITE
from streamer.formats.columns import Readings
from streamer.model.keys import CodedKeys
from streamer.model.results import Floats
from streamer.settings import Settings


class Sites:
    def __init__(self, settings: Settings) -> None:
        assert settings.reference
        self._reference = settings.reference
        stays = settings.reference.stays(settings.input.zone)
        self._numbers = {key: number for number, key in enumerate(stays, 1)}
        # The first stay, at no site, stands for every reading that the table does not place.
        rows = [(0, 0.0, 0.0, "")] + [
            (self._numbers[key], *stay) for key in stays for stay in sorted(stays[key])
        ]
        keys, since, until, self._names = zip(*rows, strict=True)
        self._stays = np.array(list(map(complex, keys, since)))
        """Each stay's key and start. NumPy orders complex numbers by one part and then the other."""
        self._until = np.array(until)

    def of(self, readings: Readings) -> Sequence[str]:
        """Each reading's site; "" where it had none."""
        if self._reference.sites is not None:
            return self._look_up(readings)
        if self._reference.site is not None and readings.sites is not None:
            return readings.sites
        if self._reference.shared:
            return CodedKeys([self._reference.site_name or ""], np.zeros(len(readings), np.int64))
        return readings.keys

    def _look_up(self, readings: Readings) -> CodedKeys:
        keys = for_each_name(
            lambda names: np.fromiter(map(self._numbers.get, names, repeat(0)), float), readings.keys
        )
        stays = np.maximum(self._stays.searchsorted(keys + 1j * readings.time, "right") - 1, 0)
        within = (self._stays.real[stays] == keys) & (readings.time < self._until[stays])
        return CodedKeys(self._names, np.where(within, stays, 0))


def for_each_name(function: Callable[[Sequence[str]], NDArray[Any]], names: Sequence[str]) -> NDArray[Any]:
    """Apply a function to a column of names. Where they are coded, it sees each one once."""
    if not isinstance(names, CodedKeys) or len(names.names) > len(names):
        return function(list(names))
    used = names.used_codes()
    results = function([names.names[code] for code in used.tolist()])
    by_code = np.empty(len(names.names), results.dtype)
    by_code[used] = results
    return by_code.take(names.codes)


def site_numbers(sites: Sequence[str]) -> Floats:
    return for_each_name(lambda names: np.fromiter(map(site_number, names), float, len(names)), sites)


@lru_cache(maxsize=1 << 18)
def site_number(site: str) -> float:
    """What stands for a site in arrays and in stored state, so this can never change.

    It is a hash of 53 bits, which a float holds exactly. Of 10,000 sites, two share one with odds of 1e-8.
    """
    return float(int.from_bytes(blake2b(site.encode(), digest_size=7).digest()) >> 3) if site else NO_SITE
