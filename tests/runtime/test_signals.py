"""Stopping on a signal, with only what Windows has too."""

import signal
import time

import pytest

from streamer.runtime.loop import Loop
from streamer.runtime.signals import stopped_by_signals


@pytest.fixture(autouse=True)
def no_alarms(monkeypatch):
    for name in "SIGALRM", "alarm", "setitimer":
        monkeypatch.delattr(signal, name, raising=False)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_the_work_in_hand_is_finished_however_often_the_signal_comes(number):
    loop, done, handler = Loop(), [], signal.getsignal(number)
    with stopped_by_signals(loop, grace=600):
        signal.raise_signal(number)
        signal.raise_signal(number)
        done.append("this transaction")
        loop.heartbeat()
        done.append("the next")
    assert done == ["this transaction"]
    assert signal.getsignal(number) is handler


def test_work_that_does_not_end_is_given_up():
    with stopped_by_signals(Loop(), grace=0.01):
        signal.raise_signal(signal.SIGTERM)
        for _ in range(6000):
            time.sleep(0.01)
        pytest.fail("the work was not given up")
