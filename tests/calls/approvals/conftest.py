import pytest

SETTINGS = {"permissions": {"ask": ["Bash(git push:*)"]}}


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("approvals"), settings=SETTINGS) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def session(gateway):
    return gateway.session()
