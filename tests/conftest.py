import pytest
from hypothesis import settings

from tests.broker import shared_broker
from tests.harness import CLIENTS, delete_topics, unique_name

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def broker():
    """The address of a real broker."""
    with shared_broker() as bootstrap:
        yield bootstrap


@pytest.fixture
def name(broker):
    """A fresh name for a configuration. The topics that begin with it are deleted afterwards."""
    name = unique_name()
    yield name
    delete_topics(broker, name)


@pytest.fixture(params=CLIENTS)
def client(request):
    """Each value of `kafka.client` in turn."""
    return request.param
