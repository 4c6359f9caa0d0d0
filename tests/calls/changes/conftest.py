import shutil

import pytest

from tests.support.changes import POLICIES, SETTINGS


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("changes")
    with serve(folder, settings=SETTINGS, policies=POLICIES) as gateway:
        yield gateway
        assert gateway.cli("audit", "verify").returncode == 0


@pytest.fixture
def base(gateway):
    """The workspace, emptied."""
    for path in gateway.workspace.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return gateway.workspace


@pytest.fixture
def session(gateway, base):
    session = gateway.session()
    yield session
    gateway.agent.delete(session.path)
