import pytest

SETTINGS = {"permissions": {"allow": ["Bash"], "ask": ["Bash(touch:*)"], "deny": ["Bash(rm:*)"]}}


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    config = "[calls]\nmax_open_per_session = 5\n"
    with serve(folder, settings=SETTINGS, config=config) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def session(gateway):
    return gateway.session()
