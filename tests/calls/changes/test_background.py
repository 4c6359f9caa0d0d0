"""Changes that outlive their call, or that its hooks make, in real containers."""

import pytest

from tests.support.archives import tar
from tests.support.changes import POLICIES, SETTINGS, changed, files_in
from tests.support.gateway import eventually

pytestmark = pytest.mark.docker
FORMATTER = {"type": "command", "command": "echo formatted >> edited; echo 1 > log"}
HOOKS = {"PostToolUse": [{"matcher": "Write", "hooks": [FORMATTER]}]}


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    settings = {**SETTINGS, "hooks": HOOKS}
    with serve(tmp_path_factory.mktemp("jobs"), settings=settings, policies=POLICIES) as gateway:
        yield gateway
        assert gateway.cli("audit", "verify").returncode == 0


def job(session, base, then):
    """A job that runs `then` once its call, and a later one, have ended."""
    call = session.bash(f"until [ -e go ]; do sleep 0.05; done; {then}", run_in_background=True)
    assert session.bash("echo 1 > later")["status"] == "completed"
    (base / "go").touch()
    return call


def test_a_jobs_changes_land_under_the_call_that_started_it(gateway, session, base):
    call = job(session, base, "echo 1 > built")
    eventually(lambda: gateway.get(call)["effects"])
    assert changed(gateway.get(call)) == ("applied", {"built": "added"})
    assert (base / "built").read_text() == "1\n"


def test_a_jobs_refused_changes_are_told_once_with_the_next_result(gateway, session, base):
    call = job(session, base, "echo 1 > x.deny")
    eventually(lambda: gateway.get(call)["effects"])
    first, second = (session.bash("true")["result"] for _ in range(2))
    assert "x.deny is off limits" in first["content"] and not first["is_error"]
    assert "x.deny" not in second["content"] and not (base / "x.deny").exists()


def test_a_jobs_changes_ask_without_reopening_its_call(gateway, session, base):
    call = job(session, base, "echo 1 > x.ask")
    wanted = {"session_id": session.id, "wait": 60}
    [approval] = gateway.approver.get("/v1/approvals", params=wanted).json()["items"]
    assert (approval["call_id"], gateway.get(call)["status"]) == (call["id"], "completed")
    gateway.answer({"approval_id": approval["id"]}).raise_for_status()
    eventually(lambda: changed(gateway.get(call))[0] == "applied")
    result = session.bash("cat x.ask")["result"]
    assert result["stdout"] == "1\n" and "were approved by approver" in result["content"]


def test_a_busy_jobs_changes_land_when_the_session_ends(session, base):
    session.bash("sleep 0.5; while :; do echo 1 >> busy; sleep 0.05; done", run_in_background=True)
    eventually(lambda: not session.call("Read", file_path="busy")["result"]["is_error"])
    session.end()
    assert (base / "busy").read_text().startswith("1\n")


def test_what_a_sandbox_hook_changes_is_part_of_the_call(session, base):
    call = session.call("Write", file_path="edited", content="raw\n")
    assert changed(call) == ("applied", {"edited": "added", "log": "added"})
    assert files_in(base) == {"edited": "raw\nformatted\n", "log": "1\n"}


def test_a_call_that_lost_its_sandbox_has_its_changes_judged(gateway, session, base):
    call = session.start("echo 1 > partial; sleep 60")
    eventually(lambda: not session.call("Read", file_path="partial")["result"]["is_error"])
    for container in gateway.containers():
        if container.attrs["Labels"]["callgate.session"] == session.id:
            container.kill()
    ended = gateway.ended(call)
    assert (ended["status"], changed(ended)) == ("needs_review", ("applied", {"partial": "added"}))
    assert files_in(base) == {"partial": "1\n"}


def test_an_upload_is_judged_like_any_change_while_a_job_could_alter_it(gateway):
    session = gateway.session(workspace="raced")
    overwrite = "until [ -e x.deny ]; do :; done; echo job > x.deny"
    session.bash(overwrite, run_in_background=True)
    refused = gateway.admin.put(f"{session.path}/files", content=tar("x.deny"))
    assert refused.status_code == 409 and "x.deny is off limits" in refused.json()["detail"]
    session.bash("sleep 60", run_in_background=True)
    gateway.admin.put(f"{session.path}/files", content=tar("plain")).raise_for_status()
    assert session.bash("ls")["result"]["stdout"] == "plain\n"
    session.end()
