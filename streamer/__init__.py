"""Real-time Bayesian sensor calibration. `Model` and `Fleet` are the library; they load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamer.model.library import Fleet, Model, Prediction
    from streamer.model.pool.estimate import FleetCurve
    from streamer.model.results import Posterior

__all__ = ["Fleet", "FleetCurve", "Model", "Posterior", "Prediction"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'streamer' has no attribute {name!r}")
    return getattr(import_module("streamer.model.library"), name)
