import pytest

from tests.support.remote_engine import running_remote_engine


@pytest.fixture(scope="session")
def remote_engine():
    with running_remote_engine() as engine:
        yield engine
