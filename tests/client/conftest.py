import uuid

import pytest

from gateway.client import AsyncCallgate, Callgate

SETTINGS = {
    "permissions": {
        "allow": ["Bash(sleep:*)", "Bash(exit:*)", "Bash(tee:*)", "Bash(printenv:*)", "Edit"],
        "ask": ["Bash(touch:*)"],
        "deny": ["Bash(git push:*)"],
    }
}


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("client"), settings=SETTINGS) as gateway:
        yield gateway


@pytest.fixture(autouse=True)
def only_our_gateway(monkeypatch, tmp_path):
    for name in ("URL", "TOKEN", "AGENT_TOKEN", "APPROVER_TOKEN"):
        monkeypatch.delenv(f"CALLGATE_{name}", raising=False)
    monkeypatch.setenv("CALLGATE_STATE_DIR", str(tmp_path / "no-state"))
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


@pytest.fixture
def gate(gateway):
    with Callgate(state_dir=gateway.state_dir) as gate:
        yield gate


@pytest.fixture
def approver(gateway):
    with Callgate(state_dir=gateway.state_dir, role="approver") as approver:
        yield approver


@pytest.fixture
def session(gate, approver):
    """Whatever asks in it is approved."""
    with gate.session(on_approval=approver.approve) as session:
        yield session


@pytest.fixture
async def async_session(gateway):
    async with (
        AsyncCallgate(state_dir=gateway.state_dir) as gate,
        AsyncCallgate(state_dir=gateway.state_dir, role="approver") as approver,
        gate.session(on_approval=approver.approve) as session,
    ):
        yield session


@pytest.fixture
def file(gateway):
    """A path in the workspace that no other test uses."""
    return gateway.workspace / uuid.uuid4().hex
