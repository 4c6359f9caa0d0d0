import json
import random

import pytest

from gateway.core.tools.call import ToolCall, ToolResult
from gateway.policy.config import HooksConfig
from gateway.policy.hooks import answers, parse_hooks
from gateway.policy.hooks.answers import HookReply

CALL = ToolCall(tool="Bash", input={"command": "ls"})


def hook(on_host=True, **fields):
    block = {"PreToolUse": [{"hooks": [{"type": "command", "command": "guard", **fields}]}]}
    return parse_hooks(block, "team.json", on_host=on_host).hooks[0]


def says(code=0, **specific):
    return HookReply(code, json.dumps({"hookSpecificOutput": specific}))


def verdict(reply, which=None, **config):
    return answers.read_pre_tool_use(which or hook(), reply, CALL, HooksConfig(**config)).verdict


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (HookReply(), "pass"),
        (HookReply(0, "all good\n"), "pass"),
        (says(permissionDecision="allow"), "allow"),
        (says(permissionDecision="defer"), "ask"),
        (says(1, permissionDecision="deny"), "deny"),
        (says(2, permissionDecision="allow"), "deny"),
        (says(permissionDecision="deny", updatedInput={"junk": 1}), "deny"),
        (HookReply(0, '{"decision": "approve"}'), "allow"),
        (HookReply(0, '\ufeff{"decision": "block"}\r\n'), "deny"),
        (HookReply(0, '{"decision": "approve", "continue": false}'), "deny"),
    ],
)
def test_a_clear_answer_holds_whatever_on_error_says(reply, expected):
    assert verdict(reply) == verdict(reply, on_error="ignore") == expected


@pytest.mark.parametrize(
    "reply",
    [
        HookReply(127, "", "guard: not found"),
        HookReply(None, failure="did not answer within 1 s"),
        HookReply(0, "{broken"),
        HookReply(0, '{"a":' * 100_000),
        HookReply(0, 'checking\n{"decision": "block"}'),
        HookReply(0, '{"permissionDecision": "deny"}'),
        says(permissionDecision="maybe"),
        says(decision={"behavior": "deny"}),
        says(1, permissionDecision="allow"),
        says(updatedInput={"comand": "ls"}),
    ],
)
def test_a_failure_denies_unless_the_operator_says_otherwise(reply):
    assert verdict(reply) == "deny"
    assert verdict(reply, on_error="ignore") == "pass"
    assert verdict(reply, hook(onFailure="block"), on_error="ignore") == "deny"


def test_an_allow_from_the_sandbox_counts_only_when_trusted():
    inside, allow = hook(on_host=False), says(permissionDecision="allow")
    assert verdict(allow, inside) == "pass"
    assert verdict(allow, inside, trust_sandbox_allow=True) == "allow"
    answer = says(decision={"behavior": "allow"})
    assert answers.read_permission_request(inside, answer, CALL, HooksConfig()).verdict == "pass"


def test_exit_two_leaves_a_permission_request_to_a_person():
    outcome = answers.read_permission_request(hook(), HookReply(2, "", "no"), CALL, HooksConfig())
    assert outcome.verdict == "pass"


def test_replaced_output_leaves_the_old_text_in_no_field():
    result = ToolResult(content="s3cret", stdout="s3cret", stderr="s3cret", exit_code=0)
    for output in ("***", {"stdout": "***"}):
        replaced, _ = answers.read_after_call(hook(), says(updatedToolOutput=output), result)
        assert replaced == ToolResult(content="***", stdout="***", exit_code=0)


def test_a_mangled_answer_never_raises_or_allows():
    rng = random.Random(7)
    text = says(permissionDecision="deny", permissionDecisionReason="\ud800 no").stdout
    for _ in range(500):
        start = rng.randrange(len(text))
        mangled = text[:start] + rng.choice(['"', "}", "[", "null", ""]) + text[start + 1 :]
        outcome = answers.read_pre_tool_use(hook(), HookReply(0, mangled), CALL, HooksConfig())
        assert outcome.verdict in ("deny", "pass")
        assert "\ud800" not in (outcome.reason or "")
