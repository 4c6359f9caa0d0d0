import pytest

from tests.sandboxes.dropping import DroppedSocket
from tests.support.engine_proxy import engine_proxy
from tests.support.gateway import running_gateway
from tests.support.sandboxes import open_session, output


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    with engine_proxy(tmp_path_factory.mktemp("proxy") / "socket") as proxy:
        yield proxy


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, proxy):
    folder = tmp_path_factory.mktemp("dropped")
    with running_gateway(folder, bind=False, env={"DOCKER_HOST": proxy.url}) as gateway:
        yield gateway


class TestOnDocker(DroppedSocket):
    pass


def test_a_sandbox_that_died_during_the_outage_is_replaced(gateway, proxy):
    session = open_session(gateway)
    call = session.start("sleep 400")
    (container,) = (x for x in gateway.containers() if session.id in x.attrs["Labels"].values())
    proxy.refusing = True
    proxy.cut()
    container.kill()
    proxy.refusing = False
    assert gateway.ended(call)["status"] == "needs_review"
    assert output(session, "echo again") == "again"
