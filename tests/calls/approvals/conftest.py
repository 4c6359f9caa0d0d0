import pytest

from tests.support.gateway import running_gateway

SETTINGS = {"permissions": {"ask": ["Bash(git push:*)"]}}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with running_gateway(tmp_path_factory.mktemp("approvals"), settings=SETTINGS) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def session(gateway):
    return gateway.session()
