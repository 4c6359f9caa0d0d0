import shutil

import pytest

from tests.support.changes import POLICIES, SETTINGS


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("staging"), settings=SETTINGS, policies=POLICIES) as gateway:
        yield gateway
        assert gateway.cli("audit", "verify").returncode == 0


@pytest.fixture
def base(gateway):
    """The workspace, emptied."""
    for path in gateway.workspace.iterdir():
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    return gateway.workspace


@pytest.fixture
def stage(gateway, base):
    """Opens staged sessions, which end with the test."""
    opened = []

    def open_one(**body):
        opened.append(gateway.session(staged=True, **body))
        return opened[-1]

    yield open_one
    for session in opened:
        gateway.admin.delete(session.path)
