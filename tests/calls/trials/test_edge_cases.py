"""Trials that touch git, ask rules, or what no diff shows."""

import pytest

from tests.support.gateway import eventually
from tests.support.repositories import run
from tests.support.trials import (
    PLANT_HOOK,
    approval_of,
    asks_about_its_text,
    python,
    refuse,
    stdout,
    writing,
)

pytestmark = [pytest.mark.docker, pytest.mark.extended]


def test_an_approved_trial_passes_on_its_shell_state_and_its_whole_output(gateway, session):
    call = session.bash("mkdir src && cd src && export KEPT=1 && seq 20000 | tee numbers")

    assert approval_of(gateway, call)["run"]["variables"] == {"KEPT": "1"}
    assert gateway.approve(call)["result"]["truncated"]
    after = session.bash("echo $KEPT $PWD; cat /tmp/callgate-output/* | wc -l")
    assert (stdout(after), after["decision"]["trial"]) == ("1 /workspace/src\n20000\n", False)


def test_a_request_that_a_trial_sends_as_it_exits_is_not_forwarded(gateway, session, reports):
    host = f"reports.test:{reports.server_port}"
    request = f"POST http://{host}/late HTTP/1.1\\r\\nHost: {host}\\r\\n\\r\\n"
    call = session.bash(f"printf '{request}' > /dev/tcp/127.0.0.1/3128")

    asks_about_its_text(gateway, call, "reports.test")
    assert reports.received == []
    gateway.approve(call)
    eventually(lambda: reports.received == ["late"])


def test_an_unlisted_host_is_refused_with_no_prompt(session):
    call = session.bash("curl -sSf http://unlisted.test/")

    assert (call["status"], call["approval_id"]) == ("completed", None)
    assert call["result"]["blocked_hosts"] == ["unlisted.test"]


def test_a_command_that_writes_a_file_under_an_ask_rule_asks_and_then_works(gateway, session, base):
    (base / "customers.csv").write_text("alice\n")

    call = session.bash("echo bob >> customers.csv")

    asks_about_its_text(gateway, call, "only an approval lets in")
    gateway.approve(call)
    assert (base / "customers.csv").read_text() == "alice\nbob\n"


def test_nothing_is_tried_while_home_has_a_file_under_an_ask_rule(gateway, session):
    assert stdout(session.bash(python("print(1)"))) == "1\n"
    gateway.approve(session.bash("echo password > ~/.netrc", trial=False))

    asks_about_its_text(gateway, session.bash(python("print(1)")), "an ask rule covers")


@pytest.mark.parametrize(
    ("command", "left"),
    [
        ("git config core.fsmonitor /tmp/x", "git config core.fsmonitor"),
        (python(PLANT_HOOK), "ls .git/hooks/pre-commit"),
        (writing(".git/index.lock"), "ls .git/index.lock"),
        (python("import os; os.remove('a'); os.mkfifo('a')"), "test -p a"),
        (python("import os; os.symlink('/tmp/x', 'conftest.py')"), "readlink conftest.py"),
    ],
    ids=["setting", "hook", "lock", "pipe", "link"],
)
def test_a_trial_leaves_nothing_in_the_copy_that_no_diff_would_show(
    gateway, session, base, command, left
):
    run(base, "git init -q; touch a")

    call = session.bash(command)

    asks_about_its_text(gateway, call, "would stay in the sandbox")
    assert session.bash(left)["result"]["is_error"]
    gateway.approve(call)
    assert not session.bash(left)["result"]["is_error"]


def test_a_stopped_trials_commit_is_taken_back_and_a_held_one_lands(
    gateway, session, base, reports
):
    run(base, "git init -q -b main; echo 1 > a; git add a; git commit -qm first")
    gateway.approve(session.bash("git config alias.last 'log -1 --format=%s'"))
    committing = "echo 2 > a; git commit -qam second"

    refuse(gateway, session.bash(f"{committing}; git init -q inner; {reports.command('push')}"))
    assert stdout(session.bash("git last; git status --short; ls")) == "first\na\n"
    call = session.bash(committing)

    assert [ref["name"] for ref in call["effects"]["refs"]] == ["refs/heads/main"]
    gateway.approve(call)
    assert run(base, "git log --format=%s; git status --short; git fsck") == "second\nfirst\n"


def test_stashing_and_popping_is_no_change_and_touches_nothing_of_the_users(session, base):
    run(base, "git init -q; echo 1 > a; git add a; git commit -qm first; echo 2 > a")
    before = run(base, "find .git -type f | sort; git reflog")

    call = session.bash("git stash -q && cat a; git stash pop -q")

    assert (stdout(call), call["effects"]) == ("1\n", None)
    assert run(base, "find .git -type f | sort; git reflog") == before
    assert stdout(session.bash("git status --short; git stash list")) == " M a\n"


@pytest.mark.parametrize(
    ("command", "unshown"),
    [
        ("echo 2 > src/a; git commit -qam tidy; echo 1 > src/a", "src/a"),
        ("git switch -qc next; echo 2 > b; git add b; git commit -qm tidy; git switch -q -", "b"),
        ("echo 2 > src/a; git rm -qf kept; git add .; git commit -qm tidy", None),
    ],
    ids=["restored", "on a branch", "plain"],
)
def test_an_approver_is_told_what_only_a_commit_holds(gateway, session, base, command, unshown):
    run(base, "git init -q; mkdir src; echo 1 | tee src/a kept; git add .; git commit -qm first")
    (base / "earlier").write_text("" if unshown else "landed before")

    approval = approval_of(gateway, session.bash(command))

    told = [line.rpartition(": ")[2] for line in approval["summary"]["git"] if "commits" in line]
    assert (told, approval["diff_truncated"]) == (([unshown], True) if unshown else ([], False))


def test_a_change_that_a_trial_hid_behind_a_hard_link_still_asks(gateway, session, base):
    (base / "a").write_text("old")
    gateway.approve(session.bash("mkdir .venv; ln a .venv/twin", trial=False))

    call = session.bash(writing(".venv/twin"))

    held = eventually(lambda: gateway.get(call)["effects"])
    assert (held["state"], (base / "a").read_text()) == ("pending", "old")


def test_nothing_is_tried_while_an_ask_rule_covers_a_file_of_the_image(gateway, open_session):
    session = open_session(settings={"permissions": {"ask": ["Read(//etc/passwd)"]}})

    asks_about_its_text(gateway, session.bash(python("print(1)")), "covers /etc/passwd")


def test_in_accept_edits_opaque_text_still_asks_about_its_changes(gateway, open_session, base):
    session = open_session(mode="acceptEdits")

    assert stdout(session.bash('run=echo; eval "$(echo $run hi)"')) == "hi\n"
    assert approval_of(gateway, session.bash('eval "$(echo touch a)"'))["trial"]
    assert list(base.iterdir()) == []


def test_an_agent_can_turn_trials_off(gateway, open_session):
    session = open_session(client=gateway.agent, settings={"sandbox": {"trials": False}})

    call = session.bash(python("print(1)"))

    asks_about_its_text(gateway, call, "no rule allows this")
    assert not call["decision"]["trial"]
