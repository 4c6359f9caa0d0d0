import pytest

from tests.sandboxes.egress.world import running_world


@pytest.fixture(scope="session")
def shared_world(tmp_path_factory):
    with running_world(tmp_path_factory.mktemp("egress")) as world:
        yield world


@pytest.fixture
def world(shared_world):
    shared_world.forget()
    return shared_world


@pytest.fixture(scope="session")
def shell(shared_world):
    """For tests that change nothing about their session."""
    return shared_world.shell()


@pytest.fixture
def own_shell(world):
    session = world.shell()
    yield session
    session.end()
