"""Diffs and undo, over HTTP."""

import random
import subprocess

import pytest

from tests.support.archives import tar
from tests.support.changes import POLICIES, SETTINGS, changed, diff, files_in, undo, undone
from tests.support.gateway import eventually


def test_a_call_is_undone_and_the_undo_is_undone_in_turn(gateway, session, base):
    (base / "a").write_text("old\n")
    call = session.bash("echo new > a; mkdir d; echo 1 > d/b")
    after = files_in(base)
    first = undone(gateway.approver, call)
    assert changed(first) == ("applied", {"a": "modified", "d/b": "deleted"})
    assert (files_in(base), changed(gateway.get(call))[0]) == ({"a": "old\n"}, "undone")
    assert "-new\n+old\n" in diff(gateway.approver, first).json()["diff"]
    again = undo(gateway.approver, call)
    assert again.status_code == 409 and "undone already" in again.json()["detail"]
    told = session.bash("cat a")["result"]
    assert told["stdout"] == "old\n" and "approver undid earlier changes to a" in told["content"]
    second = undone(gateway.approver, first)
    assert (files_in(base), changed(gateway.get(call))[0]) == (after, "applied")
    undone(gateway.approver, second)
    assert (files_in(base), changed(gateway.get(call))[0]) == ({"a": "old\n"}, "undone")


def test_globs_narrow_a_diff(gateway, session, base):
    call = session.bash("mkdir src; echo 1 > src/a.py; echo 2 > src/b.txt; echo 3 > c")
    for route in (f"/v1/calls/{call['id']}/diff", f"/v1/sessions/{session.id}/diff"):
        found = gateway.approver.get(route, params={"path": ["*.py", "./c"]}).json()
        assert [each["path"] for each in found["changes"]] == ["c", "src/a.py"]
        assert "+1\n" in found["diff"] and "b.txt" not in found["diff"]


def test_a_diff_takes_256_globs_and_no_more(gateway, session):
    route = f"/v1/sessions/{session.id}/diff"
    answers = [gateway.approver.get(route, params={"path": ["a"] * count}) for count in (256, 257)]
    assert [answer.status_code for answer in answers] == [200, 422]


def test_a_file_that_changed_since_stops_an_undo_unless_it_is_skipped(gateway, session, base):
    call = session.bash("mkdir d; echo 1 > d/a; echo 2 > b")
    (base / "d/a").write_text("the user's")
    before = files_in(base)
    refused = undo(gateway.approver, call)
    assert (refused.status_code, refused.json()["paths"], files_in(base)) == (409, ["d/a"], before)
    assert undone(gateway.approver, call, skip_changed=True)["skipped"] == ["d/a"]
    assert files_in(base) == {"d": None, "d/a": "the user's"}


def test_a_users_edit_between_two_calls_is_not_undone_with_the_session(gateway, session, base):
    session.bash("echo agent > a")
    (base / "a").write_text("user\n")
    session.bash("echo more >> a; echo 1 > b")
    assert undo(gateway.approver, session).json()["paths"] == ["a"]
    undone(gateway.approver, session, skip_changed=True)
    assert files_in(base) == {"a": "user\nmore\n"}


def test_an_ended_session_has_a_net_diff_and_is_undone_in_steps(gateway, session, base):
    first = session.bash("echo 1 > a")
    session.bash("echo 2 > a; echo 1 > passing")
    session.bash("rm passing; echo 3 > a")
    session.end()
    net = diff(gateway.agent, session).json()
    assert net["changes"] == [{"path": "a", "kind": "added"}] and "+3\n" in net["diff"]
    assert undo(gateway.approver, session, to="call_0").status_code == 422
    undone(gateway.approver, session, to=first["id"])
    assert files_in(base) == {"a": "1\n"}
    undone(gateway.approver, session)
    assert (files_in(base), diff(gateway.agent, session).json()["diff"]) == ({}, "")
    assert undone(gateway.approver, session)["effects"] is None


def test_an_agents_undo_is_judged(gateway, session, base):
    assert changed(undone(gateway.agent, session.bash("echo 1 > a")))[1] == {"a": "deleted"}
    denied = undo(gateway.agent, session.bash("echo 1 > a.precious"))
    assert denied.status_code == 403 and "nothing precious" in denied.json()["detail"]
    asks = undo(gateway.agent, gateway.approve(session.bash("echo 1 > a.ask")))
    assert asks.status_code == 403 and "An approver can" in asks.json()["detail"]
    assert set(files_in(base)) == {"a.precious", "a.ask"}
    undone(gateway.approver, session)
    assert files_in(base) == {}


def test_others_neither_see_nor_undo_a_sessions_changes(gateway, session, base):
    call = session.bash("echo 1 > a")
    strangers = gateway.client_for("rival", "agent"), gateway.client_for("far", "approver", "far")
    for client in strangers:
        replies = [act(client, of) for act in (diff, undo) for of in (call, session)]
        assert {reply.status_code for reply in replies} == {404}
        assert client.get("/v1/changes").json()["items"] == []
    auditor = gateway.client_for("reader", "auditor")
    assert (diff(auditor, call).status_code, undo(auditor, call).status_code) == (200, 403)
    assert files_in(base) == {"a": "1\n"}


def test_change_sets_are_listed_newest_first(gateway, session):
    calls = [session.bash(f"echo 1 > {name}") for name in "ab"]
    last = undone(gateway.agent, calls[1])
    wanted = {"session_id": session.id, "limit": 2}
    page = gateway.agent.get("/v1/changes", params=wanted).json()
    newest, second = page["items"]
    assert (newest["id"], newest["call_id"], newest["undoes"]) == (last["id"], None, [second["id"]])
    assert (second["call_id"], changed(second)[0]) == (calls[1]["id"], "undone")
    rest = gateway.agent.get("/v1/changes", params={**wanted, "after": page["next"]}).json()
    assert ([each["call_id"] for each in rest["items"]], rest["next"]) == ([calls[0]["id"]], None)


@pytest.mark.parametrize("seed", range(3))
def test_any_undo_of_the_latest_change_restores_the_files_exactly(gateway, session, base, seed):
    dice, latest, before = random.Random(seed), None, None
    for turn in range(12):
        now = files_in(base)
        if latest and dice.random() < 0.4:
            latest = undone(gateway.approver, latest)
            assert files_in(base) == before
        else:
            name = dice.choice("abc")
            made = dice.choice([f"echo {turn} > {name}", f"mkdir {name}; echo {turn} > {name}/x"])
            latest = session.bash(f"rm -rf {name}; {made}")
        before = now
    undone(gateway.approver, session)
    assert files_in(base) == {}


@pytest.mark.slow
def test_a_diff_withholds_what_its_reader_may_not_read(serve, tmp_path):
    with serve(tmp_path, settings=SETTINGS) as gateway:
        call = gateway.session().bash("echo one > denied; echo two > asked; echo three > open")
        gateway.change_settings({"permissions": {"deny": ["Read(denied)"], "ask": ["Read(asked)"]}})
        for client, words in ((gateway.agent, ["three"]), (gateway.admin, ["two", "three"])):
            shown = diff(client, call).json()
            assert len(shown["changes"]) == 3
            assert [
                each for each in ("one", "two", "three") if f"+{each}" in shown["diff"]
            ] == words


def test_a_deleted_workspace_takes_its_change_sets_with_it(gateway):
    session = gateway.session(workspace="short-lived")
    call = session.bash("echo 1 > a")
    session.end()
    gateway.admin.delete("/v1/workspaces/short-lived").raise_for_status()
    for reply in (diff(gateway.admin, call), undo(gateway.admin, session)):
        assert reply.status_code == 409 and "no longer kept" in reply.json()["detail"]


@pytest.mark.slow
def test_past_the_limit_the_oldest_sets_expire_but_never_a_pending_one(serve, tmp_path):
    config = "[undo]\nmax_mb = 1\n"
    with serve(tmp_path, settings=SETTINGS, policies=POLICIES, config=config) as gateway:
        session = gateway.session()
        pending = session.bash("echo 1 > a.ask")
        old, new = (session.call("Write", file_path=n, content=n * 600_000) for n in "ab")
        gateway.stop()
        gateway.start()
        eventually(lambda: diff(gateway.admin, old).status_code == 409)
        undone(gateway.admin, new)
        assert changed(gateway.approve(pending))[0] == "applied"


@pytest.mark.docker
@pytest.mark.extended
def test_undo_reverts_commits_but_never_one_that_the_user_made_between_them(serve, tmp_path):
    def git(*words):
        command = ["git", "-C", tmp_path / "workspace", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    (tmp_path / "workspace").mkdir()
    git("init", "-b", "main")
    for key, value in (("user.name", "Ann"), ("user.email", "ann@example.com")):
        git("config", key, value)
    git("commit", "--allow-empty", "-m", "first")
    with serve(tmp_path, settings=SETTINGS) as gateway:
        session = gateway.session()
        first = session.bash("echo 1 > a && git add a && git commit -qm agent")
        assert [ref["name"] for ref in first["effects"]["refs"]] == ["refs/heads/main"]
        undone(gateway.approver, undone(gateway.approver, first))
        git("commit", "--allow-empty", "-m", "user")
        session.bash("echo 2 > b && git add b && git commit -qm later")
        assert undo(gateway.approver, session).json()["paths"] == ["refs/heads/main"]
        assert undone(gateway.approver, session, to=first["id"])["effects"]["count"] == 1
        assert git("log", "--format=%s").split() == ["user", "agent", "first"]
        assert git("status", "--porcelain") == ""


def test_an_agents_undo_of_a_session_reverts_only_its_own_work(gateway):
    session = gateway.session(workspace="mixed")
    gateway.admin.put(f"{session.path}/files", content=tar("given")).raise_for_status()
    refused = session.bash("echo 1 > refused")
    undone(gateway.approver, refused)
    session.bash("echo 1 > own")
    assert changed(undone(gateway.agent, session, to=refused["id"]))[1] == {"own": "deleted"}
    assert undone(gateway.agent, session)["effects"] is None
    assert session.bash("ls")["result"]["stdout"] == "given\n"


@pytest.mark.extended
@pytest.mark.slow
@pytest.mark.parametrize("name", ["big", "big.deny", "big.ask"])
def test_one_large_set_does_not_take_undo_away_from_the_rest(serve, tmp_path, name):
    config = "[undo]\nmax_mb = 1\n"
    with serve(tmp_path, settings=SETTINGS, policies=POLICIES, config=config) as gateway:
        session = gateway.session()
        (gateway.workspace / "work").write_text("w" * 300_000)
        # Its expiry shows that the limit has been enforced.
        refused = session.call("Write", file_path="first.deny", content="f" * 900_000)
        removal = session.bash("rm work")
        size = 1_200_000 if name == "big" else 900_000
        large = session.call("Write", file_path=name, content="b" * size)
        gateway.stop()
        gateway.start()
        eventually(lambda: diff(gateway.admin, refused).status_code == 409)
        undone(gateway.admin, removal)
        assert (gateway.workspace / "work").read_text() == "w" * 300_000
        if name == "big":
            assert changed(undone(gateway.admin, large))[1] == {"big": "deleted"}
