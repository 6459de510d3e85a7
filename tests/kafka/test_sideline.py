import threading

import pytest

from streamer.backends.kafka.sideline import Sideline


def test_a_small_job_does_not_overtake_a_large_one():
    order, go = [], threading.Event()
    with Sideline() as sideline:
        sideline.submit(lambda: order.append(go.wait() and "large"), 10_000)
        small = sideline.submit(lambda: order.append("small"), 1)
        go.set()
        small.result()
    assert order == ["large", "small"]


def test_a_jobs_error_reaches_whoever_asks_for_its_result():
    with Sideline() as sideline, pytest.raises(ZeroDivisionError):
        sideline.submit(lambda: 1 / 0, 10_000).result()
