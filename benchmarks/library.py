"""The library against River's BayesianLinearRegression, in CPU time: `python -m benchmarks.library`."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.table import TARGET_HEADER, Row, at_least, print_table
from streamer import Model

TERMS = (2, 4, 8, 16, 32)
BATCH_TARGETS = {(4, False): 100, (4, True): 30}
SINGLE_TARGET = 4
ROUNDS = 7
TIMES_RIVER = "{:.1f} times River"


def _events(count: int, terms: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A sensor that drifts, so that every part of the adaptive model is at work."""
    random = np.random.default_rng(0)
    x = random.normal(10, 3, (count, terms - 1))
    drift = np.cumsum(random.normal(0, 0.1, count))
    return x, x.sum(axis=1) + drift + random.normal(size=count), 1.7e9 + np.arange(count, dtype=float)


def _river(count: int, terms: int) -> Callable[[], object]:
    """River's fastest loop: it predicts a mean only, where Streamer also gives the interval."""
    from river.linear_model import BayesianLinearRegression

    x, y, _ = _events(count, terms)
    events = [
        (dict(enumerate([1.0, *row])), value) for row, value in zip(x.tolist(), y.tolist(), strict=True)
    ]

    def run() -> None:
        model = BayesianLinearRegression()
        for features, value in events:
            model.predict_one(features)
            model.learn_one(features, value)

    return run


def _batch(count: int, terms: int, adaptive: bool) -> Callable[[], object]:
    events = _events(count, terms)
    return lambda: Model(terms - 1, adaptive=adaptive).update(*events)


def _singly(count: int, terms: int) -> Callable[[], object]:
    events = list(zip(*(column.squeeze().tolist() for column in _events(count, terms)), strict=True))

    def run() -> None:
        model = Model(terms - 1)
        for x, y, moment in events:
            model.update(x, y, moment)

    return run


def _microseconds(counts: list[int], makers: list[Callable[[int], Callable[[], object]]]) -> list[float]:
    """The least time an event of each job. They take turns, so that a busy machine slows all alike."""
    jobs, seconds = [make(count) for make, count in zip(makers, counts, strict=True)], []
    for job in jobs * ROUNDS:
        start = time.thread_time()
        job()
        seconds.append(time.thread_time() - start)
    return list(1e6 * np.reshape(seconds, (ROUNDS, -1)).min(axis=0) / counts)


def rows(scale: float = 1.0) -> Iterator[Row]:
    """`scale` multiplies the numbers of events."""
    for terms in TERMS:
        loop, batch = max(int(4000 * scale), 100), max(int(50_000 * scale), 100)
        river, textbook, adaptive, singly = _microseconds(
            [loop, batch, batch, loop],
            [
                partial(_river, terms=terms),
                partial(_batch, terms=terms, adaptive=False),
                partial(_batch, terms=terms, adaptive=True),
                partial(_singly, terms=terms),
            ],
        )
        for work, ours, target in (
            ("batch, textbook", textbook, BATCH_TARGETS.get((terms, False))),
            ("batch, adaptive", adaptive, BATCH_TARGETS.get((terms, True))),
            ("one event a call", singly, SINGLE_TARGET),
        ):
            name, basis = f"library, {terms} terms, {work}", f"{ours:.3g} µs an event; River {river:.3g} µs"
            if target is None:
                yield Row(name, TIMES_RIVER.format(river / ours), "", None, basis)
            else:
                yield at_least(name, river / ours, target, TIMES_RIVER, basis)


if __name__ == "__main__":
    print_table("Library", TARGET_HEADER, (row.cells() for row in rows()))
