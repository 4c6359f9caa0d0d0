"""An engine that cannot see the gateway's files."""

import pytest

from tests.sandboxes.behaviour import OPTIONS, SandboxBehaviour
from tests.support.gateway import running_gateway

pytestmark = [pytest.mark.docker, pytest.mark.extended]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, remote_engine):
    options = {**OPTIONS, "env": remote_engine.env}
    with running_gateway(tmp_path_factory.mktemp("remote"), **options) as gateway:
        yield gateway


class TestOnARemoteEngine(SandboxBehaviour):
    pass
