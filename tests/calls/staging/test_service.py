"""Staging, applying and discarding files, over HTTP."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.archives import tar
from tests.support.changes import POLICIES, SETTINGS, changed, files_in, undo, undone
from tests.support.gateway import eventually
from tests.support.staging import (
    applied,
    discarded,
    is_waiting,
    refused,
    review,
    staged_paths,
    stages_of,
    work_of,
)

LINES = "".join(f"{number}\n" for number in range(9))


def edit(session, path, old, new):
    session.call("Read", file_path=path)
    call = session.call("Edit", file_path=path, old_string=old, new_string=new)
    assert changed(call) == ("staged", {path: "modified"})
    return call


def state_of(gateway, call):
    return gateway.get(call)["effects"]["state"]


def history_of(gateway, session, path):
    found = gateway.approver.get("/v1/audit", params={"path": path, "session_id": session.id})
    return [(each["state"], each["approved_by"]) for each in found.json()["changes"]]


def test_nothing_reaches_the_workspace_until_an_approver_applies_it(gateway, stage, base):
    (base / "old").write_text("1\n")
    session = stage()
    assert session.get()["staged"] and not stages_of(session) and not is_waiting(session)
    call = session.bash("mkdir d; echo 2 > d/new; rm old")
    assert changed(call) == ("staged", {"d/new": "added", "old": "deleted"})
    assert session.bash("cat d/new")["result"]["stdout"] == "2\n"
    assert files_in(base) == {"old": "1\n"} and is_waiting(session)
    assert "+2\n" in work_of(session)["diff"]
    assert history_of(gateway, session, "old") == [("staged", None)]
    assert review(gateway.agent, session, "apply").status_code == 403

    done = applied(session)
    assert changed(done) == ("applied", {"d/new": "added", "old": "deleted"})
    assert files_in(base) == {"d": None, "d/new": "2\n"}
    assert (state_of(gateway, call), staged_paths(session)) == ("applied", {})
    assert not (done["waiting"] or is_waiting(session))
    assert history_of(gateway, session, "old") == [("staged", None), ("applied", "approver")]
    assert "no staged work" in refused(session)["detail"]


def test_an_apply_is_undone_and_redone_as_one_change(gateway, stage, base):
    session = stage()
    call = session.bash("echo 1 > a")
    done = applied(session)
    assert "Undo the apply" in undo(gateway.approver, call).json()["detail"]
    back = undone(gateway.approver, done)
    assert (files_in(base), state_of(gateway, call)) == ({}, "undone")
    undone(gateway.approver, back)
    assert (files_in(base), state_of(gateway, call)) == ({"a": "1\n"}, "applied")
    session.bash("echo 2 > b")
    undone(gateway.approver, session)
    assert (files_in(base), staged_paths(session)) == ({}, {"b": "added"})


def test_undoing_a_staged_call_changes_only_its_session(gateway, stage, base):
    session = stage()
    session.bash("echo 1 > a")
    second = session.bash("echo 2 > a; echo 2 > b")
    (base / "b").write_text("2\n")
    assert changed(undone(gateway.agent, second))[0] == "staged"
    assert session.bash("cat a")["result"]["stdout"] == "1\n"
    assert (files_in(base), staged_paths(session)) == ({"b": "2\n"}, {"a": "added"})


def test_a_session_does_not_see_the_users_later_edits_but_is_merged_with_them(stage, base):
    (base / "a").write_text(LINES)
    session = stage()
    edit(session, "a", "1", "one")
    (base / "a").write_text(LINES.replace("7", "seven"))
    assert "seven" not in session.bash("cat a")["result"]["stdout"]
    assert applied(session)["merged"] == ["a"]
    edit(session, "a", "one", "uno")
    applied(session)
    assert (base / "a").read_text() == LINES.replace("7", "seven").replace("1", "uno")


def test_a_conflict_names_its_files_and_changes_nothing(gateway, stage, base):
    (base / "a").write_text(LINES)
    session = stage()
    call = edit(session, "a", "1", "one")
    session.bash("echo fine > b")
    (base / "a").write_text(mine := LINES.replace("1", "mine"))
    assert work_of(session)["conflicts"] == refused(session)["paths"] == ["a"]
    assert (files_in(base), state_of(gateway, call)) == ({"a": mine}, "staged")
    assert applied(session, "b")["waiting"]
    assert (files_in(base), staged_paths(session)) == (
        {"a": mine, "b": "fine\n"},
        {"a": "modified"},
    )


def test_work_is_applied_and_discarded_by_file_and_by_folder(gateway, stage, base):
    session = stage()
    call = session.bash("mkdir d e; echo 1 > d/a; echo 2 > d/b; echo 3 > e/c; echo 4 > f")
    assert "nothing is staged at d/x" in refused(session, "d/a", "d/x", status=422)["detail"]
    applied(session, "d/a", "./e/")
    assert files_in(base) == {"d": None, "d/a": "1\n", "e": None, "e/c": "3\n"}
    discarded(session, "d")
    assert (state_of(gateway, call), staged_paths(session)) == ("staged", {"f": "added"})
    assert session.bash("ls d")["result"]["stdout"] == "a\n"
    assert not discarded(session, "f")["waiting"]
    assert state_of(gateway, call) == "applied"


def test_a_discard_reverts_the_sandbox_and_the_model_is_told(gateway, stage, base):
    (base / "a").write_text("old\n")
    session = stage()
    call = session.bash("echo new > a")
    assert changed(discarded(session)) == ("discarded", {"a": "modified"})
    result = session.bash("cat a")["result"]
    assert result["stdout"] == "old\n"
    assert "approver discarded your staged changes to a" in result["content"]
    assert (state_of(gateway, call), is_waiting(session)) == ("discarded", False)
    assert [state for state, _ in history_of(gateway, session, "a")] == ["staged", "discarded"]
    session.bash("echo again > a")
    applied(session)
    assert files_in(base) == {"a": "again\n"}


def test_an_agent_discards_only_its_own_work(gateway, stage):
    other = gateway.client_for("other", "agent")
    session = stage(client=gateway.admin, agents=["agent", "other"])
    session.client = gateway.agent
    session.bash("echo 1 > mine")
    session.client = other
    session.bash("echo 1 > theirs")
    assert review(gateway.agent, session, "discard").status_code == 403
    assert review(gateway.agent, session, "discard", "mine").status_code == 200
    assert staged_paths(session) == {"theirs": "added"}


def test_a_revision_binds_an_apply_to_what_was_read(stage, base):
    session = stage()
    session.bash("echo 1 > a")
    read = work_of(session)["revision"]
    session.bash("echo 2 > a")
    for verb in ("apply", "discard"):
        assert "has changed since" in refused(session, verb=verb, revision=read)["detail"]
    assert files_in(base) == {}
    applied(session, revision=work_of(session)["revision"])
    assert files_in(base) == {"a": "2\n"}


def test_work_outlives_its_session_and_its_stage(gateway, stage, base):
    session = stage()
    call = session.bash("echo 1 > a; echo 2 > b")
    assert stages_of(session)
    session.end()
    assert is_waiting(session) and not stages_of(session)
    assert "Discard them" in undo(gateway.approver, call).json()["detail"]
    discarded(session, "b")
    applied(session)
    assert files_in(base) == {"a": "1\n"} and not is_waiting(session)


def test_changes_that_cancel_out_do_not_wait_once_the_session_has_ended(stage):
    session = stage()
    session.bash("echo 1 > a")
    session.bash("rm a")
    session.end()
    assert not is_waiting(session)


def test_of_applies_sent_together_one_lands(gateway, stage, base):
    session = stage()
    session.bash("echo 1 > a")
    with ThreadPoolExecutor() as threads:
        replies = threads.map(lambda _: review(gateway.approver, session, "apply"), range(4))
    assert sorted(each.status_code for each in replies) == [200, 409, 409, 409]


def test_the_current_policy_judges_an_apply_and_the_diff_says_what_it_objects_to(
    gateway, stage, base
):
    session = stage()
    session.bash("echo 1 > asks; echo 1 > never; echo 1 > plain")
    rules = {"ask": ["Edit(asks)"], "deny": ["Edit(never)"], "allow": ["Bash"]}
    gateway.change_settings({"permissions": rules})
    try:
        objections = {each["path"]: each for each in work_of(session)["objections"]}
        assert {path: each["verdict"] for path, each in objections.items()} == {
            "never": "deny",
            "asks": "ask",
        }
        assert "Edit(asks)" in objections["asks"]["reason"]
        assert "Edit(never)" in refused(session, status=403)["detail"]
        assert files_in(base) == {}
        applied(session, "asks", "plain")
    finally:
        gateway.change_settings(SETTINGS)
    assert sorted(files_in(base)) == ["asks", "plain"]


def test_an_apply_is_judged_with_the_links_and_secrets_that_the_workspace_has_now(stage, base):
    for name in ("settings", "values"):
        (base / name).write_text(LINES)
    session = stage()
    edit(session, "settings", "1", "one")
    edit(session, "values", "1", "one")
    (base / ".claude").mkdir()
    (base / ".claude/settings.json").symlink_to("../settings")
    (base / ".env").symlink_to("values")
    (base / "values").write_text(f"{LINES}secret\n")
    for name, status in (("settings", 403), ("values", 409)):
        assert name in refused(session, name, status=status)["detail"]
        assert "one" not in (base / name).read_text()


def test_work_can_be_read_while_its_workspace_is_missing(stage, base):
    session = stage()
    session.bash("echo 1 > a")
    session.end()
    moved = base.rename(base.with_name("moved"))
    try:
        work = work_of(session)
        assert "+1\n" in work["diff"] and work["conflicts"] == ["/workspace"]
        assert "is missing" in refused(session, status=503)["detail"]
    finally:
        moved.rename(base)


def test_a_denied_change_is_not_staged(stage):
    session = stage()
    assert changed(session.bash("echo 1 > a.deny"))[0] == "discarded"
    assert not is_waiting(session)


def test_a_name_is_reopened_only_with_the_same_staging(gateway, stage):
    session = stage(name="staged")
    again = gateway.agent.post("/v1/sessions", json={"name": "staged", "staged": True})
    assert again.json()["id"] == session.id
    other = gateway.agent.post("/v1/sessions", json={"name": "staged", "staged": False})
    assert (other.status_code, other.json()["field"]) == (409, "staged")


def test_a_kept_workspace_gets_nothing_before_an_apply_not_even_scratch(gateway, stage):
    def listing():
        return gateway.session(workspace="kept").bash("ls")["result"]["stdout"].split()

    session = stage(workspace="kept")
    gateway.agent.put(f"{session.path}/files", content=tar("sent")).raise_for_status()
    session.bash("mkdir node_modules; echo 1 > node_modules/m; echo 1 > made")
    assert listing() == []
    applied(session)
    assert listing() == ["made", "sent"]


@pytest.mark.extended
def test_staged_work_outlasts_every_retention_and_then_is_freed(serve, tmp_path, database_url):
    config = (
        f'database_url = "{database_url}"\n'
        "[undo]\nretention_s = 0.01\n[calls]\nretention_s = 1\n"
        "[kept_workspaces]\nfresh_retention_s = 1\n"
    )
    with serve(
        tmp_path, settings=SETTINGS, policies=POLICIES, config=config, bind=False
    ) as gateway:
        session, control = gateway.session(staged=True), gateway.session()
        name = session.get()["workspace"]
        call, direct = session.bash("echo 1 > a"), control.bash("echo 2 > a")
        session.end()
        control.end()
        eventually(lambda: len(gateway.admin.get("/v1/workspaces").json()["items"]) == 1)
        eventually(lambda: gateway.admin.get(f"/v1/calls/{direct['id']}/diff").status_code == 404)
        assert "staged work" in gateway.admin.delete(f"/v1/workspaces/{name}").json()["detail"]
        gateway.stop()
        gateway.start()
        eventually(lambda: not any(gateway.state_dir.glob("sandboxes/*/*stages/*")))
        assert "+1\n" in work_of(session)["diff"]
        assert changed(applied(session)) == ("applied", {"a": "added"})
        eventually(lambda: gateway.admin.get(f"/v1/calls/{call['id']}/diff").status_code == 404)


def test_edits_and_asks_about_changes_do_not_prompt_and_the_model_is_told_why(gateway, stage):
    session = stage()
    assert changed(session.bash("echo 1 > a.ask; echo 1 > .envrc"))[0] == "staged"
    assert [each["path"] for each in work_of(session)["objections"]] == [".envrc", "a.ask"]
    assert "This session is staged" in gateway.agent.get(f"{session.path}/context").json()["text"]


def test_a_file_in_the_way_of_a_chosen_path_must_be_named_too(stage, base):
    (base / "d").write_text("file\n")
    session = stage()
    session.bash("rm d; mkdir d; echo 1 > d/a")
    assert "d must be named as a whole" in refused(session, "d/a", status=422)["detail"]
    applied(session, "d")
    assert files_in(base) == {"d": None, "d/a": "1\n"}


@pytest.mark.extended
def test_a_workspace_that_is_too_large_is_not_cloned(serve, tmp_path):
    with serve(tmp_path, settings=SETTINGS, config="[sandbox]\nmax_copy_mb = 1\n") as gateway:
        (gateway.workspace / "large").write_bytes(bytes(2 << 20))
        session = gateway.session(staged=True)
        assert "sandbox.max_copy_mb" in session.post("Bash", command="ls").text
        assert not stages_of(session)


@pytest.mark.extended
@pytest.mark.docker
@pytest.mark.parametrize("seed", range(int(os.environ.get("STAGING_SEEDS", "4"))))
def test_after_any_mix_of_calls_applies_and_discards_the_workspace_is_as_the_session_has_it(
    stage, base, seed
):
    chance, session = random.Random(seed), stage()
    for step in range(30):
        path = "/".join(chance.choices("ab", k=chance.randint(1, 3)))
        if chance.random() < 0.6:
            making = (f"mkdir -p {path}; rm -r {path}; echo {step} > {path}", f"mkdir -p {path}")
            session.bash(chance.choice((*making, making[0], f"rm -rf {path}")))
        elif staged := list(staged_paths(session)):
            verb, chosen = chance.choice(("apply", "discard")), chance.choice(staged)
            reply = review(session.gateway.approver, session, verb, chosen)
            assert reply.is_success or "as a whole" in reply.text, reply.text
            assert reply.is_error or chosen not in staged_paths(session)
            assert reply.is_error or reply.json()["revision"] == work_of(session)["revision"]
    if staged_paths(session):
        applied(session)
    session.bash("ls")
    assert files_in(base) == files_in(stages_of(session)[0] / "workspace")
