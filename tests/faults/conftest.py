"""The tests here mostly wait, for sessions and transactions to time out, so several run at a time.

When the first is reached, all that were selected start in threads, and each then reports its own
outcome. So they may take parameters and the fixtures of this file, but no fixture of a single test.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from inspect import signature
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.faults.forked import Forked
from tests.faults.secured import secured_broker
from tests.faults.trial import Trial, warm_up

AT_A_TIME = 8
LONGEST = "test_campaign.py"


class Lab(NamedTuple):
    bootstrap: str
    folder: Path

    def trial(self, *arguments, launch=Forked, **options):
        return Trial(*self, *arguments, launch=launch, **options)


@pytest.fixture(scope="package")
def lab(broker, tmp_path_factory):
    lab = Lab(broker, tmp_path_factory.mktemp("faults"))
    warm_up(*lab)
    return lab


@pytest.fixture(scope="package")
def secured(tmp_path_factory):
    with secured_broker(tmp_path_factory.mktemp("certificates")) as broker:
        yield broker


@pytest.fixture(scope="package", autouse=True)
def outcomes(request):
    def arguments(test):
        given = test.callspec.params if hasattr(test, "callspec") else {}
        names = signature(test.function).parameters
        return {name: given[name] if name in given else request.getfixturevalue(name) for name in names}

    started = {}
    with ThreadPoolExecutor(AT_A_TIME) as pool:
        for test in sorted(request.session.items, key=lambda test: test.path.name != LONGEST):
            if test.path.is_relative_to(Path(__file__).parent):
                # A fixture that skips or fails does so again when pytest sets up the test that needs it.
                with suppress(pytest.skip.Exception, pytest.fail.Exception):
                    started[test] = pool.submit(test.function, **arguments(test))
        yield started
        pool.shutdown(cancel_futures=True)


def pytest_pyfunc_call(pyfuncitem):
    pyfuncitem.funcargs["outcomes"][pyfuncitem].result()
    return True
