"""What is let through when something behind the proxy breaks: nothing."""

import pytest

from gateway.core.errors import Unavailable
from gateway.core.sessions import Mode, Session, Workspace
from gateway.sandboxes.egress import recorder
from gateway.sandboxes.egress.config import EgressConfig
from gateway.sandboxes.egress.service import open_egress
from tests.sandboxes.egress.pipes import Scripted
from tests.sandboxes.egress.servers import Server, Site


class Broken:
    def __init__(self, error):
        self.error = error
        self.events = []

    async def current(self, session_id):
        return Session(session_id, "default", "agent", Workspace("w", "default"), Mode.DEFAULT)

    async def judge_connection(self, session, destination):
        raise self.error

    async def record(self, *events):
        self.events += events


async def attempt(folder, broken):
    config = EgressConfig(hosts={"pkgs.test": "127.0.0.1"}, upstream_proxy="")
    with Server(Site) as site:
        client = Scripted(f"CONNECT pkgs.test:{site.port} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        async with open_egress(config, folder, broken, broken, broken) as egress:
            await egress.serve("ses_1", client)
    assert client.sent.startswith(b"HTTP/1.1 503") and site.connections == 0
    return client.sent.decode()


@pytest.mark.parametrize("error", [Unavailable("OPA is down"), KeyError("outcome")])
async def test_a_connection_that_cannot_be_judged_is_refused_and_recorded(tmp_path, error):
    assert "policy cannot be checked" in await attempt(tmp_path, broken := Broken(error))
    assert [event.details["verdict"] for event in broken.events] == ["deny"]


async def test_a_connection_that_cannot_be_recorded_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_BACKLOG", 0)
    assert "cannot write its audit record" in await attempt(tmp_path, Broken(AssertionError()))
