"""No weaker answer stands in for the approvers that an ask requires."""

import asyncio
import io
import json
import tarfile
from contextlib import contextmanager

import pytest

from gateway.calls.changes.journal import Journal
from tests.server.console.visitor import Visitor
from tests.support.changes import undo
from tests.support.gateway import eventually
from tests.support.requirements import POLICIES, People
from tests.support.staging import review

PRODUCTION = "deploy/production"
TWO_OF_PLATFORM = "2 approvers from the group platform"


@pytest.fixture
def file(gateway, request):
    """A new path in the production folder: its name in the workspace, and the host's path."""
    name = f"{PRODUCTION}/{request.node.originalname}.yaml"
    (gateway.workspace / PRODUCTION).mkdir(parents=True, exist_ok=True)
    return name, gateway.workspace / name


def unnamed_write(name):
    """The text of the command does not show which file it writes."""
    return f"export F={name}; sh -c 'echo new | tee $F$NONE'"


@contextmanager
def also(gateway, rule):
    path = gateway.policies / "more.rego"
    with gateway.changing_policy():
        path.write_text(f"package callgate.custom\n\n{rule}\n")
    yield
    with gateway.changing_policy():
        path.unlink()


def test_a_programs_changes_wait_for_the_group(gateway, people, session, file):
    name, path = file
    call = session.bash(unnamed_write(name))
    assert (call["effects"]["state"], call["waiting_for"]) == ("pending", TWO_OF_PLATFORM)
    assert people.answer("bob", call).status_code == 403
    assert people.allow(call, "alice") == ["pending"] and not path.exists()
    people.allow(call, "carol")
    assert gateway.ended(call)["effects"]["state"] == "applied" and path.read_text() == "new\n"


def test_a_named_write_asks_once(gateway, people, session, file):
    name, path = file
    call = session.call("Write", file_path=name, content="new")
    people.allow(call, "alice", "carol")
    assert gateway.ended(call)["status"] == "completed" and path.read_text() == "new"


def test_a_weakly_approved_call_does_not_answer_for_the_paths_it_names(gateway, people, session):
    rule = """ask contains {"reason": "tool", "group": "security"} if {
        input.tool == "Write"
        "/workspace/named" in input.writes
    }"""
    with also(gateway, rule):
        call = session.bash("echo plain > named")
        gateway.answer(call).raise_for_status()
        held = eventually(lambda: (now := gateway.get(call))["effects"] and now)
        assert held["waiting_for"] == "1 approver from the group security"
        assert not (gateway.workspace / "named").exists()


def test_a_strong_approval_of_the_text_survives_a_weak_one_of_other_changes(
    gateway, people, session, file
):
    name, path = file
    call = session.bash(f"echo new > {name}; {unnamed_write('.envrc')}")
    people.allow(call, "alice", "carol")
    held = eventually(lambda: (now := gateway.get(call))["effects"] and now)
    assert gateway.approve(held)["effects"]["state"] == "applied" and path.exists()


def test_a_policy_that_became_stricter_is_not_met_by_the_old_question(gateway, people, session):
    asked = session.bash("echo plain soon", key="k")
    changed = session.bash(unnamed_write(".mcp.json"))
    rule = """ask contains {"reason": "new", "approvers": 2} if "soon" in input.commands[_].argv
ask contains {"reason": "newer", "approvers": 2} if "/workspace/.mcp.json" in input.writes"""
    other = people.session()
    unasking = other.bash("echo plain soon")
    people.agent.patch(other.path, json={"mode": "dontAsk"}).raise_for_status()
    with also(gateway, rule):
        assert gateway.approve(unasking)["status"] == "denied"
        ended = gateway.approve(asked)
        assert ended["status"] == "denied" and "2 approvers" in ended["result"]["content"]
        assert session.bash("echo plain soon", key="k")["waiting_for"] == "2 approvers"
        ended = gateway.approve(changed)
        assert ended["effects"]["state"] == "discarded"
        assert "came to require 2 approvers" in ended["result"]["content"]


def test_the_bar_on_changes_covers_an_agent_that_joined_after_their_call(gateway, people, session):
    rule = """ask contains {"reason": "not yours", "self_approval": false} if {
        "/workspace/joint" in input.writes
    }"""
    with also(gateway, rule):
        call = session.bash(f"echo plain; {unnamed_write('joint')}")
        session.client = people.another("coder", "agent", acts_for="bob")
        session.bash("true")
        gateway.answer(call).raise_for_status()
        held = eventually(lambda: (now := gateway.get(call))["effects"] and now)
        assert people.answer("bob", held).status_code == 403


def test_no_mode_lifts_it(gateway, people, session):
    call = session.bash("echo security")
    gateway.approver.patch(session.path, json={"mode": "bypassPermissions"}).raise_for_status()
    assert gateway.get(call)["status"] == "pending_approval"
    assert session.bash("echo security")["waiting_for"] == call["waiting_for"]


def test_a_retry_asks_everyone_again(gateway, people, session):
    call = session.bash("echo two; sleep 30", timeout=50)
    people.allow(call, "bob", "dave")
    assert gateway.ended(call)["status"] == "timed_out"
    gateway.approver.post(f"/v1/calls/{call['id']}/resolve", json={"outcome": "retry"})
    again = eventually(lambda: (now := gateway.get(call)).get("waiting_for") and now)
    assert again["waiting_for"] == "2 approvers" and again["approval_id"] != call["approval_id"]


def test_a_file_enters_only_with_the_approval_that_its_own_ask_requires(gateway, people, session):
    (gateway.workspace / "customers").mkdir(exist_ok=True)
    (gateway.workspace / "customers/all.csv").write_text("rows")
    (gateway.workspace / "alias").symlink_to("customers/all.csv")
    unnamed = "export F=customers/all.csv; sh -c 'cat $F$NONE'"

    # Anyone may approve the folder, which the settings ask about.
    gateway.approve(session.bash("cat customers"))
    # Writing to it would let it in too.
    writing = session.bash("echo plain >> customers/all.csv")
    assert writing["waiting_for"] == "1 approver from the group security"
    assert session.bash(unnamed)["result"]["stdout"] == ""

    call = session.call("Read", file_path="alias")
    people.allow(call, "bob")
    assert "rows" in gateway.ended(call)["result"]["content"]
    assert session.bash(unnamed)["result"]["stdout"] == "rows"

    rule = """ask contains {"reason": "stricter", "approvers": 2} if {
        "/workspace/customers/all.csv" in input.reads
    }"""
    with also(gateway, rule):
        assert session.bash(unnamed)["result"]["stdout"] == ""


def test_not_even_an_admin_uploads_or_downloads_past_it(gateway, people):
    session, archive = people.session(workspace="kept"), io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo(f"{PRODUCTION}/app.yaml"))
    reply = gateway.admin.put(f"{session.path}/files", content=archive.getvalue())
    assert "this changes production" in reply.text

    session.bash("touch free")
    made = session.call("Write", file_path="customers/new.csv", content="rows")
    assert made["effects"]["state"] == "applied"
    content = gateway.admin.get(f"{session.path}/files").content
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        assert [each.name for each in tar if each.isfile()] == ["free"]


def test_applying_staged_work_takes_the_same_people(gateway, people, file):
    name, path = file
    session = people.session(staged=True)
    assert session.bash(unnamed_write(name))["effects"]["state"] == "staged"

    refused = review(people.client("dave"), session, "apply")
    assert refused.status_code == 403 and TWO_OF_PLATFORM in refused.json()["detail"]
    assert "+new" in people.seen_by("alice", refused.json())["diff"]
    counted = review(people.client("alice"), session, "apply")
    assert counted.status_code == 409
    assert counted.json()["approval_id"] == refused.json()["approval_id"]

    # Alice's approval was of other work.
    session.bash(unnamed_write(f"{name}.more"))
    second = review(people.client("carol"), session, "apply")
    assert second.status_code == 409 and not path.exists()
    assert people.allow(second.json(), "alice") == ["approved"]
    assert review(people.client("dave"), session, "apply").status_code == 200
    assert path.read_text() == "new\n"


def test_a_requirement_that_an_apply_would_miss_is_asked_at_once(gateway, people):
    rule = """ask contains {"reason": "by a script", "approvers": 2} if {
        input.tool == "Bash"
        "/workspace/scripted" in input.writes
    }"""
    with also(gateway, rule):
        call = people.session(staged=True).bash(unnamed_write("scripted"))
        assert call["waiting_for"] == "2 approvers"


def test_an_undo_and_a_redo_take_the_same_people_each_time(gateway, people, session, file):
    name, path = file
    call = session.bash(unnamed_write(name))
    people.allow(call, "alice", "carol")
    gateway.ended(call)
    assert undo(people.agent, call).status_code == undo(gateway.admin, call).status_code == 403

    def undone_by_two(what):
        assert undo(people.client("alice"), what).status_code == 409
        return undo(people.client("carol"), what).raise_for_status().json()

    undone = undone_by_two(call)
    assert not path.exists()
    undone_by_two(undone)
    assert path.exists()
    assert undo(people.client("alice"), call).status_code == 409 and path.exists()


def test_a_large_approval_can_be_read_after_an_undo_has_used_it(gateway, people, session, file):
    name, path = file
    call = session.call("Write", file_path=name, content="a line of text\n" * 5000)
    people.allow(call, "alice", "carol")
    gateway.ended(call)
    counted = undo(people.client("alice"), call).json()
    queue = gateway.approver.get("/v1/approvals", params={"session_id": session.id}).json()
    assert "details" in queue["items"][0]["cut"]
    with Visitor(gateway.url) as visitor:
        visitor.sign_in(gateway.token("approver"))
        assert visitor.page("/approvals").select_one(f"#{counted['approval_id']}")
    assert undo(people.client("carol"), call).status_code == 200 and not path.exists()
    assert len(people.seen_by("alice", counted)["diff"]) > 32_768


def test_an_undo_uses_its_approval_before_it_writes_and_gives_it_back_if_it_cannot(
    gateway, people, session, file, monkeypatch
):
    name, path = file
    call = session.bash(unnamed_write(name))
    people.allow(call, "alice", "carol")
    gateway.ended(call)
    counted, apply, seen = undo(people.client("alice"), call).json(), Journal.apply, []

    async def after_an_edit(journal, record):
        seen.append(await asyncio.to_thread(people.seen_by, "alice", counted))
        path.write_text("edited meanwhile")
        return await apply(journal, record)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "apply", after_an_edit)
        assert undo(people.client("carol"), call).status_code == 409
    # A crash at that moment would not have left it under the session's id, where it is looked for.
    assert [(each["status"], each["call_id"] == session.id) for each in seen] == [
        ("approved", False)
    ]
    path.write_text("new\n")
    assert undo(people.client("dave"), call).status_code == 200 and not path.exists()


def test_hooks_and_grants_do_not_answer_it(serve, tmp_path, receiver):
    allow = {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
    receiver.answer_with(200, content={"hookSpecificOutput": allow})
    hook = {"matcher": "Bash", "hooks": [{"type": "http", "url": f"{receiver.url}/hook"}]}
    (tmp_path / "workspace/.callgate/policies").mkdir(parents=True)
    own = json.dumps({"reason": "the project's own", "approvers": 2})
    (tmp_path / "workspace/.callgate/policies/own.rego").write_text(
        f'package callgate.custom\n\nask contains {own} if input.args.command == "true"\n'
    )
    settings = {"hooks": {"PermissionRequest": [hook]}}
    with serve(tmp_path, policies=POLICIES, settings=settings) as gateway:
        people = People(gateway)
        session = people.session()
        assert session.bash("echo plain")["status"] == "completed"
        assert session.bash("echo two")["waiting_for"] == "2 approvers"
        assert session.bash("true")["waiting_for"] == "2 approvers"

        gateway.change_settings({})
        gateway.approve(session.bash("touch b", trial=False), scope="workspace", wider=True)
        assert session.bash("touch c", trial=False)["status"] == "completed"
        assert session.bash("touch two", trial=False)["waiting_for"] == "2 approvers"
