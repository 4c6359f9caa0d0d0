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
