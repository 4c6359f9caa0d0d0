import os
import signal
import tempfile

import pytest

from tests.support.conda import conda_prefix
from tests.support.gateway import running_gateway
from tests.support.images import ensure_image
from tests.support.memory.unsupported import fail_if_anything_was_unsupported
from tests.support.shared_opa import stop_shared_opa

pytest_plugins = ["tests.support.selection", "tests.support.scheduling"]


def pytest_addoption(parser):
    parser.addoption(
        "--watchdog", action="store_true", help="in-process gateways watch folders as on macOS"
    )


@pytest.fixture(scope="session", autouse=True)
def _chosen_watcher(pytestconfig):
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("watchdog"):
            from tests.support.watchers import watch_through_the_library

            watch_through_the_library(patch)
        yield


def pytest_configure(config):
    # Or the folders that tests bind would be noted in the user's own record of trust.
    data_home = tempfile.TemporaryDirectory(prefix="callgate-data-")
    config.add_cleanup(data_home.cleanup)
    config.add_cleanup(stop_shared_opa)
    os.environ["XDG_DATA_HOME"] = data_home.name
    # A script's background job ignores SIGINT, and the programs under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_generate_tests(metafunc):
    if "serve" in metafunc.fixturenames:
        real = metafunc.definition.get_closest_marker("docker")
        chosen = pytest.param(running_gateway if real else None, id=pytest.HIDDEN_PARAM)
        metafunc.parametrize("serve", [chosen], indirect=True, scope="module")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    finally:
        fail_if_anything_was_unsupported()


@pytest.fixture(scope="module")
def serve(request):
    """`with serve(folder, settings=..., config=..., policies=...) as gateway` starts a gateway.

    It runs in this process, with sandboxes in memory. For a test that is marked `docker`, it is
    a real `callgate serve` with real containers.
    """
    # Importing the server takes a second, which a run of unit tests is spared.
    from tests.support.in_process import in_process_gateway

    yield request.param or in_process_gateway
    fail_if_anything_was_unsupported()


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    """With the default config, shared by a module's tests. Open a session for each test."""
    with serve(tmp_path_factory.mktemp("gateway")) as gateway:
        yield gateway


@pytest.fixture(scope="session")
def sandbox_image():
    """A fixture that reaches Docker in its own way asks for this, which marks its tests."""
    return ensure_image()


@pytest.fixture
def git_lfs(tmp_path_factory, monkeypatch):
    """Puts it on the PATH, without the other programs of its prefix."""
    folder = tmp_path_factory.mktemp("git-lfs")
    (folder / "git-lfs").symlink_to(conda_prefix("git-lfs", "3") / "bin/git-lfs")
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import running_postgres

    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.postgres)])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/test.db"
    return request.getfixturevalue("postgres").new_database()
