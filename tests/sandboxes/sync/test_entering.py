"""What enters a copy, and what never does."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import AsyncMock

import pytest

from gateway.core.errors import Unavailable
from gateway.policy.entry_rules import SessionEntryRules
from gateway.sandboxes.sync.inbound import Inbound
from tests.support.bases import Link
from tests.support.copies import changed, copy_of, hand_over, program, read, refusal, rules, write
from tests.support.gateway import PATIENCE_S, eventually

REGO = """package callgate.custom

deny contains "it is for the board" if {
	some path in input.reads
	endswith(path, ".board")
}
"""


def test_saves_enter_while_a_command_runs(projects):
    project = projects.new({"a": "1", "gone/b": "1"})
    copy = copy_of(session := project.open())
    call = session.start("sleep 600", timeout=600_000)
    project.write({"a": "2", "gone/b": None, "new/c": "3", ".env": "secret"})
    eventually(lambda: (copy / "new/c").exists() and (copy / "a").read_text() == "2")
    eventually(lambda: read(copy) == {"a": "2", "new/c": "3"})
    assert projects.gateway.get(call)["status"] == "running"


def test_names_that_are_not_utf8_and_large_files_travel_both_ways(projects):
    files = {"\udcff \n": "odd", "large": "0123456789" * 300_000, "empty": ""}
    project = projects.new(files)
    assert read(copy_of(session := project.open())) == files
    back = {f"back/{name}": text for name, text in files.items()}
    assert len(changed(program(session, back))) == 3
    assert project.read() == files | back


def test_a_file_under_an_ask_rule_enters_once_an_approved_call_names_it(projects):
    project = projects.new({"hr/pay": "1", "hr/reviews": "2", "open": "3"})
    session = project.open(**rules(ask=["Read(hr/**)"]))
    projects.gateway.answer(denied := session.bash("cat hr/reviews"), "deny")
    projects.gateway.ended(denied)
    assert read(copy_of(session)) == {"open": "3"}
    assert projects.gateway.approve(session.bash("cat hr/pay"))["result"]["stdout"] == "1"
    assert read(copy_of(session)) == {"hr/pay": "1", "open": "3"}


def test_making_a_file_under_an_ask_rule_lets_in_only_the_sandboxs_own_version(projects):
    project = projects.new({"hr/": None})
    session = project.open(**rules(ask=["Read(hr/**)"]))
    program(session, {"hr/pay": "mine", "hr/2030": "mine", "hr/notes": "mine"})
    program(session, {"hr/2030": None, "hr/notes": "mine again"})
    assert read(copy_of(session)) == {"hr/pay": "mine", "hr/notes": "mine again"}
    project.write({"hr/pay": "the user's", "hr/2030/pay": "the user's"})
    assert read(copy_of(session)) == {"hr/notes": "mine again"}


def test_an_editors_swap_and_backup_files_are_hidden_with_their_original(projects):
    forms = ("{}~", ".{}.swp", "#{}#", "{}.bak", "{}.~2~", "{}.tmp.41.1700", "{}___jb_tmp___")
    hidden = [f"a/{form.format(name)}" for form in forms for name in ("prod.env", "pay.csv")]
    others = {form.format("open"): "1" for form in forms}
    project = projects.new(dict.fromkeys([*hidden, ".npmrc.swp"], "secret") | others)
    assert read(copy_of(project.open(**rules(deny=["Read(pay.csv)"])))) == others


def test_what_another_sessions_listing_finds_is_judged_before_it_enters(projects, monkeypatch):
    project = projects.new({".env": "secret"})
    copy = copy_of(session := project.open())
    send, entered = Inbound.send, []

    def save_meanwhile(inbound, paths):
        project.write({".env": "new secret"})
        with (tree := inbound.view.trees[0]).lock:
            tree.scan()
        send(inbound, paths)
        entered.append(read(copy))

    monkeypatch.setattr(Inbound, "send", save_meanwhile)
    project.write({".env": None})
    copy_of(session)
    assert entered
    assert not any(entered)


@pytest.mark.slow
def test_rego_keeps_files_out_and_a_new_policy_takes_them_from_a_live_copy(serve, tmp_path):
    files = {"a.board": "1", "b.plan": "2", ".venv/c.plan": "3", ".venv/d.board": "", ".venv/e": ""}
    write(tmp_path / "workspace", files)
    with serve(tmp_path, policies={"board.rego": REGO}) as gateway:
        session = gateway.session(mode="bypassPermissions")
        assert read(copy_of(session)).keys() == {"b.plan", ".venv/c.plan", ".venv/e"}
        with gateway.changing_policy():
            (gateway.policies / "board.rego").write_text(REGO.replace(".board", ".plan"))
        assert read(copy_of(session)).keys() == {"a.board", ".venv/e"}
        session.end()
    assert read(tmp_path / "workspace") == files


@pytest.mark.slow
def test_a_rule_made_during_a_call_takes_seeded_files_too(serve, tmp_path):
    write(tmp_path / "workspace", {".venv/notes": "1", ".venv/lib": "2"})
    with serve(tmp_path) as gateway:

        def act(copy):
            write(copy, {"new": "3"})
            gateway.change_settings({"permissions": {"deny": ["Read(./.venv/notes)"]}})

        program(session := gateway.session(mode="bypassPermissions"), act)
        assert read(copy_of(session)).keys() == {"new", ".venv/lib"}


@pytest.mark.parametrize(
    "links",
    [
        {"secrets": "store"},
        {"secrets/key": "../store/key"},
        {"secrets": "middle", "middle": "store"},
        {"secrets": "middle", "middle/key": "../store/key"},
        {"secrets/key": "../middle/key", "middle": "store"},
    ],
    ids=str,
)
def test_a_file_is_hidden_if_any_of_its_names_is_and_its_links_must_stay(projects, links):
    project = projects.new({"store/key": "secret"} | {k: Link(v) for k, v in links.items()})
    copy = copy_of(session := project.open(**rules(deny=["Read(secrets/key)"])))
    for link in links.keys() & read(copy).keys():
        refusal(program(session, {link: None}))
    assert "secret" not in read(copy_of(session)).values()
    assert "secret" in read(copy_of(project.open())).values()


@pytest.mark.parametrize(
    ("links", "writes"),
    [
        ({".claude": "store"}, {"store/settings.json": "new"}),
        ({".claude": "a", "a/settings.json": "../store/other"}, {"store/other": ""}),
        ({".claude": "a", "a": "store"}, {"a": Link("own")}),
        ({".claude/settings.json": "../a/settings.json"}, {"a": Link("own")}),
        ({"locked": "store"}, {"store/new": "x"}),
        ({"locked": "store"}, {"locked": None}),
    ],
    ids=str,
)
def test_a_file_is_protected_if_any_of_its_names_is(projects, links, writes):
    files = {"store/settings.json": "{}", "store/other": "{}", "own/settings.json": "{}"}
    project = projects.new(files := files | {k: Link(v) for k, v in links.items()})
    session = project.open(**rules(deny=["Edit(locked/**)"]))
    refusal(program(session, writes))
    assert project.read() == files
    assert changed(program(session, {"own/settings.json": "new", "b": Link("own")}))


def test_a_link_made_while_the_policy_cannot_answer_still_hides_its_target(projects, monkeypatch):
    project = projects.new({"store/key": "secret"})
    session = project.open(**rules(deny=["Read(secrets/key)"]))
    assert read(copy_of(session)) == {"store/key": "secret"}
    with monkeypatch.context() as outage:
        outage.setattr(
            SessionEntryRules, "_hidden_by_name", AsyncMock(side_effect=Unavailable("Down."))
        )
        project.write({"secrets": Link("store")})
        assert session.post("Bash", command="true").status_code == 503
    assert read(copy_of(session)) == {"secrets": Link("store")}


def test_hard_links_neither_show_a_hidden_file_nor_change_a_protected_one(projects):
    project = projects.new({".env": "secret", "locked": "old", "later": "soon secret", "a/": None})
    os.link(project.path / ".env", project.path / "a/same")
    os.link(project.path / "locked", project.path / "free")
    session = project.open(**rules(deny=["Edit(locked)"]))
    assert read(copy_of(session)).keys() == {"locked", "free", "later"}
    os.link(project.path / "later", project.path / "a/.env")
    assert read(copy_of(session)).keys() == {"locked", "free"}
    assert changed(program(session, {"free": "new"})) == {"free": "modified"}
    assert project.read()["locked"] == "old"


@pytest.mark.slow
def test_the_gateways_state_in_the_workspace_never_enters(serve, tmp_path):
    write(tmp_path, {"workspace/state/": None, "state": Link("workspace/state")})
    with serve(tmp_path) as gateway:
        session, token = gateway.session(mode="bypassPermissions"), gateway.token("admin")
        links = {"token": Link("state/admin_token")}
        assert changed(program(session, links)).keys() == links.keys()
        assert read(copy_of(session)) == links
        program(session, {"state/admin_token": "mine", "state/new": "x"})
        assert gateway.token("admin") == token
        assert not (gateway.state_dir / "new").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can read what the folder's owner cannot")
def test_root_does_not_lend_its_right_to_read(projects):
    project = projects.new({"own": "1", ".venv/lib": "2"})
    hand_over(project.path)
    project.write({"shut/file": "3", "file": "4", ".venv/file": "5", "shared": "6"})
    for name in ("shut", "file", ".venv/file"):
        (project.path / name).chmod(0o700)
    session = project.open()
    assert changed(program(session, {"link": Link("file")}))
    assert read(copy_of(session)).keys() == {"own", ".venv/lib", "shared", "link"}
    refusal(program(session, {"file": "mine"}))
    refusal(program(session, {"shut/file": "mine"}))
    (project.path / "file").chmod(0o644)
    assert read(copy_of(session))["file"] == "4"


def test_the_first_copy_shows_its_progress(projects, monkeypatch):
    project = projects.new({f"{number // 100}/{number}": "x" for number in range(1000)})
    send, seen = Inbound.send, threading.Event()
    monkeypatch.setattr(Inbound, "send", lambda *given: (send(*given), seen.wait(PATIENCE_S)))
    session = project.open()
    with ThreadPoolExecutor() as threads:
        call = threads.submit(session.bash, "true")
        progress = eventually(lambda: session.get()["copy"])
        seen.set()
    assert progress["total_files"] == progress["total_bytes"] == 1000
    assert 0 < progress["files"] == progress["bytes"] <= 1000
    assert call.result()["status"] == "completed"
    assert session.get()["copy"] is None
