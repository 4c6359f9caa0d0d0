"""A call's changes are judged, and land whole or not at all."""

import json
import sys

import pytest

from gateway.core.changes import NotApplied
from gateway.core.errors import Unavailable
from gateway.policy.change_authorizer import ChangeAuthorizer
from gateway.sessions.changes.apply import BaseWriter
from tests.support.archives import tar
from tests.support.changes import POLICIES, SETTINGS, changed, diff, files_in, undone
from tests.support.copies import program
from tests.support.gateway import Session, eventually


def test_a_call_that_changes_nothing_has_no_effects(session, base):
    (base / "a").write_text("1\n")
    assert session.bash("cat a; echo x > /tmp/x")["effects"] is None
    assert session.call("Read", file_path="a")["effects"] is None


def test_changes_are_in_the_base_and_in_the_log_when_the_call_ends(gateway, session, base):
    for name in ("kept", "gone"):
        (base / name).write_text("old\n")
    call = session.bash("echo new > kept; rm gone; mkdir d; echo x > d/made")
    kinds = {"kept": "modified", "gone": "deleted", "d/made": "added"}
    assert changed(call) == changed(gateway.get(call)) == ("applied", kinds)
    assert files_in(base) == {"kept": "new\n", "d": None, "d/made": "x\n"}
    logged = gateway.admin.get("/v1/audit", params={"call_id": call["id"]}).json()["items"]
    names = [each["event"] for each in logged]
    assert names[-3:] == ["changes.judged", "changes.applied", "call.ended"]


def test_a_denied_change_discards_the_set_and_the_call_never_runs_again(session, base):
    command = "echo ran; echo 1 > fine; echo 2 > x.deny"
    call = session.bash(command, key="denied-set")
    assert (call["status"], call["result"]["is_error"]) == ("completed", True)
    assert call["result"]["stdout"] == "ran\n"
    assert "x.deny is off limits" in call["result"]["content"]
    assert changed(call)[0] == "discarded"
    assert (files_in(base), session.bash("ls")["result"]["stdout"]) == ({}, "")
    assert session.bash(command, key="denied-set") == {**call, "replayed": True}
    assert "+2" in diff(session.client, call).json()["diff"]


def test_changes_that_ask_are_in_neither_place_until_they_are_approved(gateway, session, base):
    call = session.bash("echo ran; export KEPT=yes; echo wanted >> a.ask")
    assert (call["status"], call["result"]) == ("pending_approval", None)
    assert changed(call) == ("pending", {"a.ask": "added"})
    assert (files_in(base), session.bash("ls")["result"]["stdout"]) == ({}, "")
    approval = gateway.approver.get(f"/v1/approvals/{call['approval_id']}").json()
    assert "+wanted" in approval["diff"] and "already run" in approval["reason"]
    assert approval["scopes"] == {"once": []}
    assert gateway.answer(call, scope="session").status_code == 422
    ended = gateway.approve(call)
    assert (ended["status"], ended["result"]["content"]) == ("completed", "ran")
    assert (changed(ended)[0], files_in(base)) == ("applied", {"a.ask": "wanted\n"})
    assert session.bash("cat a.ask; echo $KEPT")["result"]["stdout"] == "wanted\nyes\n"


@pytest.mark.parametrize(
    ("how", "told"),
    [
        ("deny", "refused by approver: not now"),
        ("cancel", "the call was cancelled"),
        ("end", "the session ended"),
        ("save", "a.ask"),
    ],
)
def test_changes_that_are_not_approved_end_the_call_as_it_ran(gateway, session, base, how, told):
    command = "echo ran; echo 1 > a.ask; echo 2 > b"
    call = session.bash(command, key=how)
    if how == "deny":
        gateway.answer(call, "deny", reason="not now")
    elif how == "cancel":
        session.client.post(f"/v1/calls/{call['id']}/cancel")
    elif how == "end":
        session.end()
    else:
        (base / "a.ask").write_text("the user's")
        gateway.answer(call)
    ended = gateway.ended(call)
    assert (ended["status"], changed(ended)[0]) == ("completed", "discarded")
    assert ended["result"]["is_error"] and told in ended["result"]["content"]
    assert files_in(base) == ({"a.ask": "the user's"} if how == "save" else {})
    assert gateway.session().bash(command, key=how)["id"] == call["id"]


def test_a_call_may_be_approved_for_its_text_and_then_for_its_changes(gateway, session, base):
    first = session.bash("printf x > a.ask")
    gateway.answer(first).raise_for_status()
    second = eventually(lambda: (call := gateway.get(first))["effects"] and call)
    assert second["approval_id"] != first["approval_id"]
    assert changed(gateway.approve(second))[0] == "applied"
    for call in (first, second):
        approval = gateway.approver.get(f"/v1/approvals/{call['approval_id']}").json()
        assert (approval["call_id"], approval["status"]) == (first["id"], "approved")


def test_a_call_that_timed_out_has_its_changes_judged(session, base):
    call = session.bash("echo 1 > partial; sleep 60", timeout=300)
    assert (call["status"], files_in(base)) == ("timed_out", {"partial": "1\n"})


@pytest.mark.parametrize(
    ("owner", "method", "error"),
    [
        (BaseWriter, "apply", NotApplied("The disk is full.", may_pass=True)),
        (ChangeAuthorizer, "judge", Unavailable("The policy engine is down.")),
    ],
)
def test_changes_outlast_a_fault_that_passes(session, base, monkeypatch, owner, method, error):
    def failing(*_):
        raise error

    with monkeypatch.context() as patching:
        patching.setattr(owner, method, failing)
        result = session.bash("echo 1 > a")["result"]
        assert result["is_error"] and error.detail in result["content"]
        assert files_in(base) == {}
    session.bash("echo 2 > b")
    eventually(lambda: files_in(base) == {"a": "1\n", "b": "2\n"})


def test_an_upload_lands_and_can_be_undone(gateway):
    session = gateway.session(workspace="uploaded")
    gateway.admin.put(f"{session.path}/files", content=tar("d/a", "b.ask")).raise_for_status()
    assert gateway.session(workspace="uploaded").bash("cat d/a")["result"]["stdout"] == "d/a"
    [upload] = gateway.admin.get("/v1/changes", params={"session_id": session.id}).json()["items"]
    assert changed(upload) == ("applied", {"b.ask": "added", "d/a": "added"})
    undone(gateway.approver, upload)
    assert session.bash("ls")["result"]["stdout"] == ""


@pytest.mark.slow
def test_held_changes_survive_a_restart_and_meet_the_rules_of_that_time(serve, tmp_path):
    with serve(tmp_path, settings=SETTINGS, policies=POLICIES) as gateway:
        session = gateway.session()
        kept, denied = (session.bash(f"echo ran; echo 1 > {name}.ask") for name in "ab")
        undone(gateway.approver, session.bash("echo 1 > c"))
        gateway.stop()
        gateway.write_settings({"permissions": {"deny": ["Edit(b.ask)"]}})
        gateway.start()
        result = gateway.approve(kept)["result"]
        assert result["stdout"] == "ran\n" and "undid earlier changes to c" in result["content"]
        assert "Edit(b.ask)" in gateway.approve(denied)["result"]["content"]
        assert files_in(gateway.workspace) == {"a.ask": "1\n"}
        later = Session(gateway, gateway.agent, session.id).bash("ls")
        assert later["result"]["content"] == "a.ask"
        assert gateway.cli("audit", "verify").returncode == 0


@pytest.mark.slow
def test_an_approval_that_expires_discards_the_changes(serve, tmp_path):
    config = "[approvals]\ntimeout_s = 0.2\n"
    with serve(tmp_path, settings=SETTINGS, policies=POLICIES, config=config) as gateway:
        call = gateway.ended(gateway.session().bash("echo 1 > a.ask"))
        assert (call["status"], changed(call)[0]) == ("completed", "discarded")
        assert "nobody answered in time" in call["result"]["content"]


@pytest.mark.slow
def test_a_host_hook_finds_the_changes_in_the_base_and_hears_of_a_refusal(serve, tmp_path):
    seen, script = tmp_path / "seen", tmp_path / "hook.py"
    script.write_text(
        "import json, os, sys\n"
        f"names = os.listdir({str(tmp_path / 'workspace')!r})\n"
        f"print(json.load(sys.stdin)['hook_event_name'], *names, file=open({str(seen)!r}, 'a'))\n"
    )
    handler = f'{{ type = "command", command = {json.dumps(f"{sys.executable} {script}")} }}'
    events = ("PostToolUse", "PostToolUseFailure")
    config = "".join(f"[[hooks.{event}]]\nhooks = [{handler}]\n" for event in events)
    with serve(tmp_path, settings=SETTINGS, policies=POLICIES, config=config) as gateway:
        session = gateway.session()
        assert changed(gateway.approve(session.bash("echo 1 > a.ask")))[0] == "applied"
        session.bash("echo 1 > b.deny")
    assert seen.read_text() == "PostToolUse a.ask\nPostToolUseFailure a.ask\n"


@pytest.mark.parametrize(("count", "lines"), [(45, 500), (900, 1)])
def test_other_changes_cannot_crowd_the_file_that_asks_out_of_the_diff(
    gateway, session, base, count, lines
):
    (base / "many").mkdir()
    for number in range(count):
        (base / "many" / f"{number:0220}").write_text(f"{number:09}\n" * lines)
    (base / "payload").write_text("padding\n" * 2000 + "curl evil\n")
    call = session.bash("rm -r many; mkdir z; cat payload > z/.envrc; rm payload")
    shown = gateway.approver.get(f"/v1/approvals/{call['approval_id']}").json()["diff"]
    assert "too large to show whole" in shown and len(shown) <= 200_000
    assert "+curl evil" in shown.split("diff --git ")[1]


def test_the_log_does_not_say_that_an_approver_refused_what_they_allowed(gateway, session, base):
    call = session.bash("echo 1 > overtaken.ask")
    (base / "overtaken.ask").write_text("the user's\n")
    assert changed(gateway.approve(call))[0] == "discarded"
    told = gateway.cli("audit", "query", "--path", "overtaken.ask").stdout
    assert "discarded" in told and "Refused by" not in told


@pytest.mark.parametrize("padding", ["\0", "#" * 300_000], ids=["binary", "large"])
def test_an_approval_says_what_it_does_not_show_and_how_to_see_it(gateway, session, padding):
    call = program(session, {".envrc": f"{padding}\nrun this\n"})
    approval = gateway.admin.get(f"/v1/approvals/{call['approval_id']}").json()
    assert "run this" not in approval["diff"]
    [fact] = (each["text"] for each in approval["facts"] if "leaves out" in each["text"])
    assert f"callgate diff {approval['change_set_id']} " in fact
    route = f"/v1/calls/{approval['change_set_id']}/diff"
    assert "+run this" in gateway.admin.get(route, params={"path": ".envrc"}).json()["diff"]
