"""Typos that switch a restriction off stop the start, and nothing else does."""

import json
import re

import pytest

from gateway.core.errors import ConfigError
from gateway.policy.opa.lint.linter import Linter
from gateway.policy.opa.programs import find_opa, run_opa

DATA = {"lists": {"hosts": ["a"], "unset": None}, "names": ["bash"]}
CALL = {
    "tool": "Bash",
    "args": {"command": "rm x"},
    "commands": [{"program": "rm", "argv": ["rm", "x"]}],
    "principal": "agent",
    "session": {"mode": "bypassPermissions"},
}
BASH, COMMAND, ABSENT = 'did you mean "Bash"', "did you mean `command`", "no file here sets data."

# The body of a `deny`, then any helpers, and the fix that is named. `@` makes a name unique.
SWITCHED_OFF = {
    'input.tool == "bash"': BASH,
    '"BASH" = input["tool"]': BASH,
    'input.tool == "Bash(rm:*)"': BASH,
    'input.tool in {"Read", "bash"}': BASH,
    'input.tool == "web_fetch"': 'did you mean "WebFetch"',
    'input.tool == "mcp_git__push"': 'did you mean "mcp__git__push"',
    'tool := input.tool; tool == "Bsah"': BASH,
    'some name in ["bash"]; input.tool == name': BASH,
    'shells@[input.tool] | shells@ := {"bash"}': BASH,
    'shell@ | default shell@ := false | shell@ if input.tool == "bash"': BASH,
    'risky@ | risky@ if input.tool == "Write" | risky@ if input.tool == "bash"': BASH,
    'is@("bash") | is@(name) if input.tool == name': BASH,
    'not exempt@ | exempt@ if input.tool != "bash"': BASH,
    'count(found@) > 0 | found@ contains 1 if input.tool == "bash"': BASH,
    "data.lib.is_shell": BASH,
    'input.session.mode == "bypasspermissions"': 'did you mean "bypassPermissions"',
    'input.args.comand == "rm x"': COMMAND,
    'contains(args["Command"], "rm")': COMMAND,
    'not startswith(input.args.comand, "ls")': COMMAND,
    'input.args.cmd; input.tool == "Bash"': COMMAND,
    'shell@; input.args.commands | shell@ if input.tool == "Bash"': COMMAND,
    'line@ == "rm x" | line@ := input.args.comand': COMMAND,
    'input.tool == "Write"; input.args.path': "did you mean `file_path`",
    'input.tool == "Bash"; input.args.url': "the fields are command, ",
    'some c in input.commands; f@(c) | f@(c) if c.progam == "rm"': "did you mean `program`",
    "input.principal in data.banned": f"{ABSENT}banned",
    "some _ in data.lists.hots": "did you mean `hosts`",
    "some _ in lists.unset.deeper": f"{ABSENT}lists.unset.deeper",
    'data["no-file"].hosts[_]': 'sets data["no-file"].hosts',
    "count([x|some x in data.gone]) != 0": f"{ABSENT}gone",
    "not input.principal in data.admins": f"{ABSENT}admins",
    "data.lib.is_shel": f"{ABSENT}lib.is_shel",
}
SOUND = [
    'input.tool in {"Bash", "bash"}',
    'input.tool in {"Edit", "MultiEdit", "NotebookEdit", "WebSearch", "TodoWrite", "Task", "LS"}',
    'shell@ | shell@ if input.tool == "Bash" | shell@ if input.tool == "bash"',
    'lower(input.tool) == "bash"',
    'input.tool != "bash"',
    'not input.tool == "bash"',
    'not exempt@ | exempt@ if input.tool == "bash"',
    'count(fine@) == 0 | fine@ contains 1 if input.tool == "bash"',
    'input.commands[_].program == "bash"',
    "input.tool in data.names",
    'input.tool == "bash" with input.tool as "bash"',
    'true | unused@ contains 1 if input.tool == "bash"',
    'true | allow contains "ok" if { input.tool == "bash"; input.args.comand; data.nowhere }',
    'input.tool == "mcp__ci__run"; input.args.comand',
    'input.args.filepath; startswith(input.tool, "mcp__")',
    'ours@; input.args.filePath | ours@ if regex.match("^mcp__fs", input.tool)',
    'input.tool == "mcp__fs__put"; odd@ | odd@ if input.args.filepath',
    'input.tool in {"Write", "mcp__fs__put"}; input.args.filepath',
    'server := split(input.tool, "__")[1]; server == "fs"; input.args.filepath',
    "data.lists[input.tool]; input.args.filepath",
    "input.args.repo; input.args.paths; input.args.patch; input.args.page; input.args.timeout_ms",
    "input.args.contents; input.args.comment; input.args.report; input.args.urls",
    'input.tool in {"Bash", "Write"}; input.args.command',
    'input.tool == "Grep"; input.args["-i"]',
    'input.tool == "Network"; input.args.host',
    'input.tool == "Write"; at@ | at@ := input.args.file_path | at@ := input.args.path',
    "at@ | at@ := input.args.file_path | at@ := input.args.filepath",
    'input.tool == "Bash"; not safe@ | safe@ if { not input.args.url; not input.args.command }',
    'object.get(input.args, "filepath", "") == ""',
    "not input.args.comand",
    "f@({}) | f@(c) if c.progam",
    'args := {"comand": 1}; args.comand',
    "not data.relaxed",
    "not data.trusted[input.principal]",
    'not data.stage == "test"',
    'input.principal in object.get(data.lists, "banned", [])',
    'input.principal in object.get(data.extra, "banned", [])',
    'object.get(data.lists, ["paused", "on"], false); data.lists.paused.why',
    'input.principal in data.guarded | deny contains "no list" if not data.guarded',
    "some _ in list@ | default list@ := [] | list@ := data.optional",
    "some _ in list@ | list@ := data.local if true else := data.lists.hosts",
    "some _ in all@ | all@ contains x if some x in data.names | all@ contains data.others[_]",
    "data.lists.hosts[0]; data.lists.unset == null; data.shell.read_only_commands",
    'every c in input.commands { c.program == "rm" }',
    '$"{input.tool}" == "bash"',
]


@pytest.fixture
def write(tmp_path):
    def run(cases):
        """A line for each case, after the header's three. Returns the policy."""
        lines = ["package callgate.custom", "import input.args", "import data.lists"]
        helpers = []
        for number, case in enumerate(cases):
            body, *rest = case.replace("@", str(number)).split(" | ")
            lines.append(f'deny contains "{number}" if {{ {body} }}')
            helpers += [f"{helper} # {number}" for helper in rest]
        (tmp_path / "p.rego").write_text("\n".join(lines + helpers))
        (tmp_path / "lib.rego").write_text('package lib\nis_shell if input.tool == "bash"')
        (tmp_path / "data.json").write_text(json.dumps(DATA))
        return lines + helpers

    return run


async def test_a_typo_that_switches_deny_off_is_refused_with_its_line_and_fix(write, tmp_path):
    lines = write(SWITCHED_OFF)
    with pytest.raises(ConfigError) as refusal:
        await Linter(()).lint(tmp_path)
    told = {}
    for problem in refusal.value.detail.splitlines():
        file, row = re.match(r".*/(\w+)\.rego:(\d+): this switches `deny` off", problem).groups()
        number = (
            int(re.search(r'(?:^deny contains "|# )(\d+)', lines[int(row) - 1])[1])
            if file == "p"
            else None
        )
        told["data.lib.is_shell" if number is None else list(SWITCHED_OFF)[number]] = problem
    assert {
        case: told.get(case) for case, fix in SWITCHED_OFF.items() if fix not in told.get(case, "")
    } == {}


async def test_opa_agrees_that_none_of_those_denies(write, tmp_path):
    write([*SWITCHED_OFF, 'input.tool == "Bash"'])
    query = f"data.callgate.custom.deny with input as {json.dumps(CALL)}"
    answer = await run_opa(await find_opa(), "eval", "-f", "raw", "-d", ".", query, cwd=tmp_path)
    assert json.loads(answer.stdout) == [str(len(SWITCHED_OFF))]


async def test_what_is_foreign_guarded_or_harmless_loads(write, tmp_path):
    write(SOUND)
    assert (await Linter(()).lint(tmp_path)).custom_rules == {"deny", "allow"}


async def test_ask_is_held_to_the_same_and_an_edit_is_seen(tmp_path):
    linter, policy = Linter(()), 'package callgate.custom\nask contains "x" if input.tool == "{}"'
    (tmp_path / "p.rego").write_text(policy.format("Bash"))
    await linter.lint(tmp_path)
    (tmp_path / "p.rego").write_text(policy.format("bash"))
    with pytest.raises(ConfigError, match=r"p\.rego:2: this switches `ask` off"):
        await linter.lint(tmp_path)


async def test_data_that_a_remote_server_may_hold_is_a_warning(write, tmp_path):
    write(["input.principal in data.banned"])
    linted = await Linter((), remote_data=True).lint(tmp_path)
    assert any("sets data.banned" in warning for warning in linted.warnings)
