import pytest
import pytest_asyncio

from gateway.core.boundary import PathPattern
from gateway.core.sessions import ShellState
from tests.support.runner import started_box

SETUP = {
    "env": {"FROM_SETUP": "yes"},
    "files": {"ca.pem": b"public\n"},
    "read_denied": [
        PathPattern("Read(*.secret)", r"^/workspace/.*\.secret$", (r"^.*/sample\.secret$",))
    ],
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_box(tmp_path_factory):
    async with started_box(tmp_path_factory.mktemp("workspace"), setup=SETUP) as box:
        yield box


@pytest.fixture
def box(shared_box):
    shared_box.shell = ShellState()
    return shared_box


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_trial_box(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("workspace")
    setup = {"workspace_mount": "/srv/project", "workspace_link": "/tmp/project"}
    async with started_box(workspace, binds=[f"{workspace}:/srv/project"], setup=setup) as box:
        yield box


@pytest_asyncio.fixture(loop_scope="module")
async def trial_box(shared_trial_box):
    shared_trial_box.shell = ShellState()
    await shared_trial_box.configure(trial_writable=["/workspace", "/home/agent/.cache"])
    return shared_trial_box
