import pytest

from tests.sandboxes.behaviour import OPTIONS, SandboxBehaviour
from tests.support.gateway import running_gateway

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def gateway(cluster, release, tmp_path_factory):
    options = release.gateway_options() | OPTIONS
    with running_gateway(tmp_path_factory.mktemp("pods"), **options) as gateway:
        yield gateway


class TestOnKubernetes(SandboxBehaviour):
    pass
