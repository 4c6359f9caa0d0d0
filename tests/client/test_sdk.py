"""The SDK against a real gateway."""

import asyncio
import inspect
import subprocess
import sys

import httpx
import pytest

from gateway import client
from gateway.client import AsyncCallgate, AsyncSession, Callgate, Session
from tests.support.gateway import eventually


def test_importing_it_loads_nothing_of_the_server():
    code = "import sys, gateway.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    ours = {name.split(".")[1] for name in loaded if name.startswith("gateway.")}
    assert ours <= {"client", "core", "archives"}
    assert not {"fastapi", "sqlalchemy", "docker", "uvicorn", "openai"} & set(loaded)


@pytest.mark.parametrize("pair", [(Callgate, AsyncCallgate), (Session, AsyncSession)])
def test_the_async_client_offers_the_same_methods(pair):
    def offered(kind):
        methods = inspect.getmembers(kind, inspect.isfunction)
        return {
            name: list(inspect.signature(f).parameters) for name, f in methods if name[0] != "_"
        }

    assert offered(pair[0]) == offered(pair[1])


def test_a_session_keeps_state_and_ends_with_its_block(gate):
    with gate.session() as session:
        session.bash("cd /tmp")
        first, second = session.bash("pwd"), session.bash("pwd")
        assert first.result.stdout == "/tmp\n"
        assert first.key and first.key != second.key
        assert gate.attach(session.id).describe().cwd == "/tmp"
        assert session.check("Bash", {"command": "git push"}).verdict == "deny"
        assert session.set_mode("plan").mode == "plan"
    with pytest.raises(client.NotFound):
        session.bash("pwd")


def test_it_waits_through_an_approval_and_calls_back_once(gate, approver, file):
    asked = []

    def answer(call):
        asked.append(approver.get_approval(call).input["command"])
        assert not file.exists()
        assert [each.call_id for each in approver.approvals(call.session_id)] == [call.id]
        approver.approve(call) if len(asked) == 1 else approver.deny(call, "Once is enough")

    with gate.session(on_approval=answer) as session:
        assert session.bash(f"touch {file.name}").status == "completed"
        file.unlink()
        refused = session.bash(f"touch {file.name}")
    assert refused.status == "denied" and "Once is enough" in refused.result.content
    assert asked == [f"touch {file.name}"] * 2


def test_a_submitted_call_is_waited_for_later(gate, session, approver, file):
    sent = session.submit("Bash", {"command": f"touch {file.name}"})
    assert not sent.ended
    assert gate.wait(sent, on_approval=approver.approve).status == "completed"
    assert file.exists()


async def test_a_call_that_nobody_waits_for_is_withdrawn(gateway):
    asked = asyncio.Queue()
    async with (
        AsyncCallgate(state_dir=gateway.state_dir) as gate,
        gate.session(on_approval=asked.put) as session,
    ):
        task = asyncio.create_task(session.bash("touch abandoned"))
        call = await asked.get()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (await gate.get_call(call.id)).status == "cancelled"


@pytest.mark.docker
async def test_async_calls_run_side_by_side(async_session, file):
    waiting = async_session.bash(f"until test -e {file.name}; do sleep 0.05; done; echo seen")
    calls = await asyncio.gather(waiting, async_session.bash(f"touch {file.name}"))
    assert calls[0].result.stdout == "seen\n"


@pytest.mark.parametrize("key", ["report 1", '"quoted"', " back\\slash "])
def test_a_key_replays_and_guards_its_input(gate, session, file, key):
    command = f"echo x | tee -a {file.name}"
    assert gate.find_call(key) is None
    first, again = session.bash(command, key=key), session.bash(command, key=key)
    assert (first.key, first.replayed, again.replayed, again.id) == (key, False, True, first.id)
    assert file.read_text() == "x\n"
    with pytest.raises(client.InvalidInput) as raised:
        session.bash("pwd", key=key)
    assert raised.value.context["call_id"] == first.id == gate.find_call(key).id


class Lossy(httpx.HTTPTransport):
    """Lets each call reach the gateway, and spoils the first replies."""

    def __init__(self, faults):
        super().__init__()
        self.faults = list(faults)

    def handle_request(self, request):
        reply = super().handle_request(request)
        if not (self.faults and "/calls" in request.url.path):
            return reply
        reply.close()
        if isinstance(fault := self.faults.pop(0), int):
            return httpx.Response(fault, text="<html>a proxy's page</html>")
        raise fault("the connection dropped")


def lossy_gate(gateway, faults, **options):
    http = httpx.Client(transport=Lossy(faults))
    return Callgate(state_dir=gateway.state_dir, http=http, **options)


def test_lost_replies_are_retried_and_the_call_runs_once(gateway, file):
    faults = [httpx.ReadError, 502, httpx.RemoteProtocolError]
    with lossy_gate(gateway, faults).session() as session:
        call = session.bash(f"echo x | tee -a {file.name}")
    assert (call.status, call.replayed, file.read_text()) == ("completed", True, "x\n")


def test_giving_up_on_a_sent_call_says_that_it_may_have_run(gateway, file):
    command = f"echo x | tee -a {file.name}"
    with lossy_gate(gateway, [httpx.ReadError], retry_s=0).session() as session:
        with pytest.raises(client.OutcomeUnknown) as raised:
            session.bash(command)
        assert session.bash(command, key=raised.value.context["key"]).replayed
    assert file.read_text() == "x\n"


@pytest.mark.docker
async def test_a_waiting_call_outlasts_a_restart(gateway, file):
    def restart_then_approve():
        (approval,) = eventually(lambda: gateway.approver.get("/v1/approvals").json()["items"])
        gateway.kill()
        gateway.start()
        gateway.answer({"approval_id": approval["id"]}).raise_for_status()

    async with (
        AsyncCallgate(state_dir=gateway.state_dir, retry_s=200) as gate,
        gate.session() as session,
    ):
        call, _ = await asyncio.gather(
            session.bash(f"touch {file.name}"), asyncio.to_thread(restart_then_approve)
        )
    assert call.status == "completed" and file.exists()


def test_problems_become_errors_of_one_family(gateway, gate, session):
    with pytest.raises(client.Unauthenticated), Callgate(gateway.url, "wrong") as stranger:
        stranger.session()
    with pytest.raises(client.Forbidden):
        gate.session(mode="bypassPermissions")
    with pytest.raises(client.Forbidden):
        gate.approvals()
    with pytest.raises(client.NotFound):
        gate.get_call("call_none")
    with pytest.raises(client.NotFound):
        gate.attach("../approvals")
    with pytest.raises(client.InvalidInput, match=r"^input\.file_path: Field required"):
        session.call("Read", {})
    with pytest.raises(client.InvalidInput, match="ASCII"):
        session.bash("pwd", key="clé")


def test_a_missing_gateway_is_reported_at_once():
    attempts = []

    def refuse(request):
        attempts.append(request)
        raise httpx.ConnectError("refused")

    with pytest.raises(client.Unavailable, match="callgate serve"):
        Callgate()
    with pytest.raises(client.InvalidInput, match="http://"):
        Callgate("localhost:8750", "token")
    http = httpx.Client(transport=httpx.MockTransport(refuse))
    with pytest.raises(client.Unavailable, match="does not answer"):
        Callgate("http://gateway.test", "token", http=http).session()
    assert len(attempts) == 1


def test_the_local_token_goes_to_the_local_gateway_alone(gateway, monkeypatch):
    with pytest.raises(client.Unauthenticated):
        Callgate("https://elsewhere.test", state_dir=gateway.state_dir)
    monkeypatch.setenv("CALLGATE_URL", f"{gateway.url}/")
    monkeypatch.setenv("CALLGATE_TOKEN", f"{gateway.token('agent')}\r\n")
    with Callgate() as gate, gate.session() as session:
        assert session.describe().principal == "agent"
