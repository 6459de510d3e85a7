import pytest

from tests.registry.stand_in import StandIn


@pytest.fixture
def registry():
    with StandIn() as server:
        yield server
        server.shutdown()
