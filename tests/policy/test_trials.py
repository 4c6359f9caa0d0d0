"""Which calls are tried, by the real Rego."""

from dataclasses import replace

import pytest
import pytest_asyncio

from gateway.core.errors import Forbidden, InvalidInput
from gateway.core.sessions import ShellState
from gateway.core.tools.call import ToolCall
from gateway.policy.settings.session_layer import read_session_layer
from tests.support.policy import open_checker

pytestmark = pytest.mark.asyncio(loop_scope="module")

OFF = {"sandbox": {"trials": False}}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def checker(tmp_path_factory):
    async with open_checker(tmp_path_factory.mktemp("trials")) as checker:
        checker.sandboxes.tries = True
        yield checker


def bash(command, **more):
    return ToolCall(tool="Bash", input={"command": command, **more})


async def outcome(checker, call, session):
    authorization = await checker.authorizer.check(session, call)
    assert authorization.decision.trial == (authorization.trial is not None)
    if authorization.trial:
        assert authorization.decision.verdict == "ask"
        return "alone" if authorization.trial.alone else "beside jobs"
    return authorization.decision.verdict


@pytest.mark.parametrize(
    ("command", "mode", "rules", "expected"),
    [
        ("python3 fix.py", "default", {}, "alone"),
        ("python3 fix.py", "acceptEdits", {}, "beside jobs"),
        ("python3 fix.py", "plan", {}, "deny"),
        ("python3 fix.py", "dontAsk", {}, "deny"),
        ("python3 fix.py", "bypassPermissions", {}, "allow"),
        ("ls", "default", {}, "allow"),
        ("python3 fix.py", "default", {"allow": ["Bash(python3:*)"]}, "allow"),
        ("python3 fix.py", "default", {"ask": ["Bash(python3:*)"]}, "ask"),
        ("python3 fix.py", "default", {"deny": ["Bash(python3:*)"]}, "deny"),
        ("$cmd", "acceptEdits", {}, "alone"),
        ("$cmd", "acceptEdits", {"ask": ["Bash(git push:*)"]}, "alone"),
        ("$cmd", "bypassPermissions", {"ask": ["Bash(git push:*)"]}, "ask"),
        ("$cmd; git push", "default", {"ask": ["Bash(git push:*)"]}, "ask"),
        ("$cmd", "default", {"ask": ["Bash"]}, "ask"),
        ("cat data.csv | python3 fix.py", "default", {"ask": ["Read(data.csv)"]}, "ask"),
        ("rm -rf .git", "acceptEdits", {}, "ask"),
    ],
)
async def test_a_call_is_tried_only_if_it_asks_for_want_of_a_rule(
    checker, command, mode, rules, expected
):
    assert await outcome(checker, bash(command), checker.session(mode, **rules)) == expected


@pytest.mark.parametrize("more", [{"trial": False}, {"run_in_background": True}])
async def test_a_call_that_needs_more_than_a_trial_asks_at_once(checker, more):
    assert await outcome(checker, bash("python3 fix.py", **more), checker.session()) == "ask"


async def test_nothing_is_tried_where_it_is_off_or_cannot_be_confined(checker):
    unable = replace(checker, sandboxes=replace(checker.sandboxes, tries=False))

    assert await outcome(checker, bash("make"), checker.session(settings=OFF)) == "ask"
    assert await outcome(unable, bash("make"), checker.session()) == "ask"


async def test_an_agent_may_send_only_a_well_formed_switch(checker):
    checker.policy.check_layer(OFF, trusted=False)
    with pytest.raises(InvalidInput, match="true or false"):
        read_session_layer({"sandbox": {"trials": "false"}})
    with pytest.raises(Forbidden):
        checker.policy.check_layer({"sandbox": {"hideSecrets": False}}, trusted=False)


@pytest.mark.parametrize(
    "misplaced",
    [
        {"sandbox": {"trial": False}},
        {"sandbox": {"disableTrials": True}},
        {"sandbox.trials": False},
    ],
)
async def test_a_misspelt_or_misplaced_switch_is_an_error(misplaced):
    with pytest.raises(InvalidInput, match=r"did you mean sandbox\.trials"):
        read_session_layer(misplaced)


@pytest.mark.parametrize(
    ("name", "mode", "allow", "expected"),
    [
        ("PATH", "default", ["Bash(ls:*)"], "alone"),
        ("LD_PRELOAD", "acceptEdits", [], "beside jobs"),
        ("NO_COLOR", "default", [], "allow"),
        ("PATH", "default", ["Bash"], "allow"),
        ("PATH", "bypassPermissions", [], "allow"),
    ],
)
async def test_a_variable_that_a_trial_set_counts_until_a_person_has_seen_it(
    checker, name, mode, allow, expected
):
    seen = replace(checker.session(mode, allow=allow), shell=ShellState(env={name: "/tmp"}))
    unseen = replace(seen, shell=ShellState(env={name: "/tmp"}, unapproved=(name,)))

    assert await outcome(checker, bash("ls"), seen) == "allow"
    assert await outcome(checker, bash("ls"), unseen) == expected


@pytest.mark.parametrize("mode", ["plan", "dontAsk"])
async def test_where_nobody_is_asked_a_command_runs_without_a_trials_variables(checker, mode):
    shell = ShellState(env={"PATH": "/tmp", "KEPT": "1"}, unapproved=("PATH",))
    session = replace(checker.session(mode), shell=shell)

    context = await checker.authorizer.context(session, bash("ls"), "call_1")

    assert context.session.shell == ShellState(env={"KEPT": "1"})
    assert (await checker.authorizer.authorize(context)).decision.verdict == "allow"


@pytest.mark.parametrize(
    ("path", "rules", "expected"),
    [
        ("a.py", {}, "allow"),
        ("a.py", {"ask": ["Edit(a.py)"]}, "allow"),
        ("a.py", {"ask": ["Edit"]}, "allow"),
        ("a.py", {"deny": ["Edit(a.py)"]}, "deny"),
        ("a.py", {"ask": ["Edit(a.py)", "Read(a.py)"]}, "ask"),
        ("/home/agent/.bashrc", {}, "ask"),
    ],
)
async def test_in_a_staged_session_an_edit_of_the_workspace_does_not_ask(
    checker, path, rules, expected
):
    write = ToolCall(tool="Write", input={"file_path": path, "content": ""})
    session = checker.session(**rules)

    assert await outcome(checker, write, session) != "allow"
    assert await outcome(checker, write, replace(session, staged=True)) == expected


async def test_a_staged_edit_is_not_said_to_only_read(checker):
    session = replace(checker.session(), staged=True)
    for command, reads in (("echo x >> f", False), ("echo x > /tmp/f", True)):
        call = ToolCall(tool="Bash", input={"command": command})
        decision = (await checker.authorizer.check(session, call)).decision
        assert (decision.verdict, "only reads" in decision.reason) == ("allow", reads)


@pytest.mark.parametrize(("disabled", "mode"), [(None, "acceptEdits"), ("disable", "default")])
async def test_claude_codes_auto_mode_accepts_edits_unless_it_is_disabled(checker, disabled, mode):
    layer = {"permissions": {"defaultMode": "auto", "disableAutoMode": disabled}}

    assert await checker.policy.default_mode(checker.session().workspace, layer, None) == mode
