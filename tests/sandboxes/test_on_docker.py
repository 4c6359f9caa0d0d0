import pytest

from tests.sandboxes.behaviour import OPTIONS, SandboxBehaviour
from tests.support.gateway import running_gateway


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with running_gateway(tmp_path_factory.mktemp("kept"), **OPTIONS) as gateway:
        yield gateway


class TestOnDocker(SandboxBehaviour):
    pass
