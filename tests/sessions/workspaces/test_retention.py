"""Deletion through a real gateway: the files, the standing approvals and the record."""

import pytest

from tests.support.archives import tar
from tests.support.gateway import eventually

CONFIG = "kept_workspaces.fresh_retention_s = 0.5\ntransfers.agent_uploads = false\n"


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("gateway"), config=CONFIG, bind=False) as gateway:
        yield gateway


def on_disk(gateway, name):
    return any(gateway.state_dir.glob(f"sandboxes/*/workspaces/*/{name}"))


def test_a_fresh_workspace_goes_after_its_session_and_a_named_one_stays(gateway):
    sessions = {"named": gateway.session(workspace="named"), "fresh": gateway.session()}
    fresh = sessions["fresh"].get()["workspace"]
    for name, session in sessions.items():
        gateway.admin.put(f"{session.path}/files", content=tar(name)).raise_for_status()
        assert on_disk(gateway, name)
        session.end()
    eventually(lambda: not on_disk(gateway, "fresh"))
    listed = [item["name"] for item in gateway.agent.get("/v1/workspaces").json()["items"]]
    assert on_disk(gateway, "named") and "named" in listed and fresh not in listed
    [event] = eventually(lambda: gateway.events(event="workspace.deleted", principal=None))
    assert event["details"]["workspace"] == fresh


def test_a_deleted_workspace_leaves_nothing_to_its_namesake(gateway):
    session = gateway.session(workspace="reused")
    gateway.approve(session.bash("touch made"), scope="workspace")
    assert session.check("Bash", command="touch made")["verdict"] == "allow"
    assert gateway.agent.delete("/v1/workspaces/reused").status_code == 409
    session.end()
    assert on_disk(gateway, "made")
    assert gateway.agent.delete("/v1/workspaces/reused").status_code == 204
    assert not on_disk(gateway, "made")
    again = gateway.session(workspace="reused")
    assert again.check("Bash", command="touch made")["verdict"] == "ask"


def test_the_operator_can_keep_uploads_from_agents(gateway):
    reply = gateway.agent.put(f"{gateway.session().path}/files", content=tar("a"))
    assert reply.status_code == 403 and "agent_uploads" in reply.text
