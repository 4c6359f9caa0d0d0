"""A later session gets an earlier one's copy and caches, if it could have made them itself."""

import os

import pytest

from tests.support.bases import Link
from tests.support.copies import changed, copy_of, program, read, rules, write
from tests.support.sandboxes import output

CACHED = "/var/cache/callgate/wheel"


def leave_cache(session):
    output(session, f"echo x > {CACHED}")
    session.end()


def has_cache(session):
    return session.bash(f"cat {CACHED}")["result"]["exit_code"] == 0


def test_the_next_session_inherits_the_copy_and_sees_what_changed_since(projects):
    project = projects.new({"same": "1", "edited": "1", "gone/a": "1", ".venv/a": "1"})
    written = (copy_of(first := project.open()) / "same").stat().st_ctime_ns
    leave_cache(first)
    project.write({"edited": "2", "gone/a": None, "new": "3", ".venv/b": "4"})
    assert has_cache(second := project.open())
    assert read(copy_of(second)) == project.read()
    assert (copy_of(second) / "same").stat().st_ctime_ns == written


def test_it_inherits_none_of_the_last_sessions_leftovers(projects):
    project = projects.new({"src/a": "1"})

    def litter(copy):
        write(copy, {".env": "mine", "new/.env": "mine", "out": Link("/etc")})
        write(copy, {".callgate-staged-x/note": "mine", "src/CACHEDIR.TAG": ""})
        os.mkfifo(copy / "pipe")

    program(first := project.open(), litter)
    leave_cache(first)
    assert has_cache(second := project.open())
    assert read(copy := copy_of(second)) == {"src/a": "1"}
    assert not (copy / "pipe").exists()
    assert changed(program(second, {"src/b": "2"})) == {"src/b": "added"}


def test_it_gets_the_bases_version_of_what_was_replaced_only_in_the_sandbox(projects):
    project = projects.new({"file": "1", "link": Link("file"), "folder": "2"})
    outside = dict.fromkeys(["file", "link"], Link("/etc"))
    program(first := project.open(), outside | {"folder": None, "folder/CACHEDIR.TAG": ""})
    leave_cache(first)
    assert has_cache(second := project.open())
    assert read(copy_of(second)) == project.read()


@pytest.mark.slow
def test_a_session_to_which_rego_gives_other_answers_inherits_nothing(serve, tmp_path):
    rego = """package callgate.custom

deny contains "not in this mode" if {
	input.session.mode == "default"
	some path in input.reads
	endswith(path, ".board")
}
"""
    write(tmp_path / "workspace", {".venv/a.board": "1"})
    with serve(tmp_path, policies={"board.rego": rego}) as gateway:
        first = gateway.session(mode="bypassPermissions")
        assert read(copy_of(first))
        first.end()
        assert read(copy_of(gateway.session(mode="default"))) == {}


def test_other_rules_and_other_workspaces_inherit_nothing(projects):
    project = projects.new()
    leave_cache(project.open())
    assert not has_cache(projects.new().open())
    assert not has_cache(project.open(**rules(deny=["Read(notes)"])))
    assert has_cache(project.open())


def test_another_principal_inherits_nothing(projects):
    project, other = projects.new(), projects.gateway.client_for("other-admin", "admin")
    leave_cache(project.open())
    assert not has_cache(project.open(client=other))
    assert has_cache(project.open())


@pytest.mark.parametrize("approved", [True, False])
def test_a_copy_that_held_a_file_under_an_ask_rule_is_not_inherited(projects, approved):
    project, asking = projects.new({"pay": "1"}), rules(ask=["Read(pay)"])
    call = (first := project.open(**asking)).bash("cat pay")
    projects.gateway.answer(call, "allow" if approved else "deny")
    projects.gateway.ended(call)
    leave_cache(first)
    assert has_cache(second := project.open(**asking)) is not approved
    assert read(copy_of(second)) == {}


@pytest.mark.slow
def test_a_copy_whose_rules_were_relaxed_for_a_while_is_not_inherited(serve, tmp_path):
    strict = {"permissions": {"deny": ["Read(notes)"]}}
    with serve(tmp_path, settings=strict) as gateway:

        def relax(copy):
            write(copy, {"new": ""})
            gateway.change_settings({})

        program(first := gateway.session(mode="bypassPermissions"), relax)
        leave_cache(first)
        gateway.change_settings(strict)
        assert not has_cache(gateway.session(mode="bypassPermissions"))
