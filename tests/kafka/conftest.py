import pytest

from tests.kafka.service import Service


@pytest.fixture
def service(tmp_path, broker, name):
    return Service(tmp_path, broker, name)
