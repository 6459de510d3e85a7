"""Loading the kernels before the first real reading needs them."""

import logging
import multiprocessing

import numpy as np
from numba.core.event import Listener, install_listener

from streamer.engine.partition import Partition
from streamer.formats.columns import Readings
from streamer.formats.json_rows import json_values
from streamer.formats.output import prediction_columns
from streamer.runtime.ports import Heartbeat
from streamer.settings import Settings

log = logging.getLogger(__name__)


def warm_up(settings: Settings) -> None:
    """Work on a reading that is thrown away, so that no real one waits for the compiler or its cache."""
    for single in settings.by_target.values():
        partition, zero = Partition(single), np.zeros(1)
        partition.apply(Readings([""], zero, np.zeros((1, len(single.spec.features))), zero, [""]))
        for readings, targets, _ in partition.flush().predicted:
            json_values(prediction_columns(single, readings, {"": (None, targets[""].predictions)}))


def warm_up_in_little_memory(settings: Settings, heartbeat: Heartbeat) -> None:
    """As `warm_up`, but another process does any compiling, since the compiler never gives memory back."""
    try:
        with install_listener("numba:compile", _RefuseToCompile()):
            return warm_up(settings)
    except _NotCompiled:
        log.info("compiling the model, which is done once and takes about half a minute")
    compiler = multiprocessing.get_context("spawn").Process(target=warm_up, args=[settings], daemon=True)
    compiler.start()
    try:
        while compiler.is_alive():
            heartbeat()
            compiler.join(0.2)
    finally:
        compiler.kill()
    return warm_up(settings)


class _NotCompiled(Exception):
    """A kernel is not in Numba's cache."""


class _RefuseToCompile(Listener):
    def on_start(self, event: object) -> None:
        raise _NotCompiled

    def on_end(self, event: object) -> None:
        pass
