"""Quix Streams with a River model for each key, exactly once, in Quix's state store.

Usage: quix_river.py BOOTSTRAP GROUP INPUT OUTPUT. Its state goes in the working directory.
"""

import gc
import sys

import numpy as np
from quixstreams import Application
from river.linear_model import BayesianLinearRegression

# Pickling a model for each event takes longer than the mathematics. So there is one model, whose arrays
# are views of one buffer, and a key's state is that buffer's bytes.
model = BayesianLinearRegression()
model._ensure_features(["one", "x0", "x1", "x2"])
size = model._cap
FRESH = np.concatenate([model._ss_arr.ravel(), model._ss_inv_arr.ravel(), model._eta_arr]).tobytes()
buffer = bytearray(FRESH)
precision, covariance, model._eta_arr = np.split(np.frombuffer(buffer), [size**2, 2 * size**2])
covariance, basis = covariance.reshape(size, size).T, np.zeros(size)
model._ss_arr, model._ss_inv_arr = precision.reshape(size, size), covariance


def calibrate(event, state):
    buffer[:] = state.get_bytes(b"model") or FRESH
    model._m_dirty = True
    x = {"one": 1.0, "x0": event["x0"], "x1": event["x1"], "x2": event["x2"]}
    # `predict_dist_one` gives the same, but also seeds a random generator for the distribution.
    basis[:4] = tuple(x.values())
    mean, variance = model.predict_one(x), 1 / model.beta + float(covariance.dot(basis).dot(basis))
    model.learn_one(x, event["y"])
    state.set_bytes(b"model", bytes(buffer))
    deviation = variance**0.5
    return {
        "time": event["time"],
        "mean": mean,
        "variance": variance,
        "lower": mean - 1.96 * deviation,
        "upper": mean + 1.96 * deviation,
        "y": event["y"],
    }


def run(bootstrap: str, group: str, source: str, target: str) -> None:
    app = Application(
        bootstrap,
        consumer_group=group,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        producer_extra_config={"retry.backoff.ms": 10, "linger.ms": 100, "queue.buffering.max.messages": 0},
        broker_availability_timeout=0,
        loglevel="WARNING",
    )
    app.dataframe(app.topic(source)).apply(calibrate, stateful=True).to_topic(app.topic(target))
    gc.freeze()
    gc.set_threshold(500_000)
    app.run()


if __name__ == "__main__":
    run(*sys.argv[1:])
