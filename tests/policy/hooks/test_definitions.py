import pytest

from gateway.core.errors import ConfigError
from gateway.policy.hooks import parse_hooks

COMMAND = {"type": "command", "command": "true"}


def parse(**group):
    return parse_hooks({"PreToolUse": [{"hooks": [COMMAND], **group}]}, "team.json")


@pytest.mark.parametrize(
    ("matcher", "tool", "matches"),
    [
        (None, "Bash", True),
        ("*", "Read", True),
        ("Bash", "BashOutput", False),
        ("Edit|Write", "Write", True),
        ("Edit, Write", "Write", True),
        ("Edit.*", "NotebookEdit", True),
        ("^mcp__git__.*", "mcp__web__get", False),
    ],
)
def test_a_matcher_is_a_list_of_names_or_an_unanchored_regex(matcher, tool, matches):
    [hook] = parse(matcher=matcher).hooks
    assert bool(hook.matcher.search(tool)) is matches


@pytest.mark.parametrize(
    ("group", "place"),
    [
        ({"matcher": "Bash("}, "0.matcher"),
        ({"hooks": COMMAND}, "0.hooks"),
        ({"hooks": [{"type": "command"}]}, "0.hooks.0.command"),
        ({"hooks": [{"type": "comand", "command": "x"}]}, "0.hooks.0.type"),
        ({"hooks": [{**COMMAND, "timeout": 0}]}, "0.hooks.0.timeout"),
        ({"hooks": [{"type": "http", "url": "file:///x"}]}, "0.hooks.0.url"),
    ],
)
def test_a_broken_hook_is_refused_with_its_place(group, place):
    with pytest.raises(ConfigError, match=f"team.json: hooks.PreToolUse.{place}: "):
        parse(**group)


def test_ignored_events_and_handlers_are_warnings():
    block = {
        "Stop": [{"hooks": [COMMAND]}],
        "preToolUse": [],
        "PreToolUse": [{"hooks": [{"type": "prompt", "prompt": "Safe?"}, COMMAND]}],
    }
    parsed = parse_hooks(block, "team.json")
    assert len(parsed.hooks) == 1
    assert parsed.warnings == (
        "team.json: hooks.Stop is ignored: the gateway has no such event",
        "team.json: hooks.preToolUse is ignored: did you mean PreToolUse?",
        "team.json: hooks.PreToolUse.0.hooks.0 is ignored: prompt handlers are not run",
    )


@pytest.mark.parametrize(
    ("matcher", "advice"),
    [
        *((matcher, "mean Bash") for matcher in ("bash", "bash|Edit", "Shell", "^(bash|Edit)$")),
        *((matcher, "`if`") for matcher in ("Bash(rm:*)", "Edit|Bash(git push:*)", "Bash:git")),
    ],
)
def test_a_guard_that_could_never_run_is_refused_and_another_hook_is_warned_of(matcher, advice):
    groups = [{"matcher": matcher, "hooks": [{"type": "command", "command": "true"}]}]
    with pytest.raises(ConfigError, match=advice):
        parse_hooks({"PreToolUse": groups}, "team.json")
    [warning] = parse_hooks({"PostToolUse": groups}, "team.json").warnings
    assert advice in warning


@pytest.mark.parametrize("event", ["preToolUse", "pre_tool_use", "PreTooluse", "PermissionReqest"])
def test_a_misspelt_event_that_would_lose_a_guard_is_refused(event):
    with pytest.raises(ConfigError, match="did you mean P"):
        parse_hooks({event: [{"hooks": [{"type": "command", "command": "true"}]}]}, "team.json")
