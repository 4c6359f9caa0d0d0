import pytest

from tests.sandboxes.behaviour import SandboxBehaviour
from tests.support.gateway import running_gateway


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with running_gateway(tmp_path_factory.mktemp("kept"), bind=False) as gateway:
        yield gateway


class TestOnDocker(SandboxBehaviour):
    pass
