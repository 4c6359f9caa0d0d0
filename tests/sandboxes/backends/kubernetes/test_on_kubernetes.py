import pytest

from tests.sandboxes.behaviour import SandboxBehaviour
from tests.support.gateway import running_gateway

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def gateway(cluster, release, tmp_path_factory):
    with running_gateway(tmp_path_factory.mktemp("pods"), **release.gateway_options()) as gateway:
        yield gateway


class TestOnKubernetes(SandboxBehaviour):
    has_copy = False
