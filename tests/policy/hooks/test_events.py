"""Host and HTTP hooks. Those in the sandbox are tried through a whole gateway."""

import asyncio
import json
import shlex
import threading
from contextlib import AsyncExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gateway.core.sessions import Mode, Session, ShellState, Workspace
from gateway.core.tools.call import ToolCall, ToolResult
from gateway.policy.config import HooksConfig
from gateway.policy.hooks import open_hooks

SESSION = Session(
    "ses_1", "default", "agent", Workspace("w", "default"), Mode.DEFAULT,
    shell=ShellState(cwd="/workspace/docs"),
)  # fmt: skip
LS = ToolCall(tool="Bash", input={"command": "ls"})


def command(text, **fields):
    return {"type": "command", "command": text, **fields}


def says(**specific):
    return command(f"echo {shlex.quote(json.dumps({'hookSpecificOutput': specific}))}")


def rewrites(text, **specific):
    return says(updatedInput={"command": text}, **specific)


async def by_prefix(session, call, rules):
    return [rule for rule in rules if call.input["command"].startswith(rule)]


@pytest.fixture
async def hooks():
    async with AsyncExitStack() as stack:

        async def bind(matcher=None, **events):
            groups = {name: [{"matcher": matcher, "hooks": each}] for name, each in events.items()}
            runner = await stack.enter_async_context(open_hooks(HooksConfig(**groups)))
            return runner.bind((), by_prefix, sandboxes=None)

        yield bind


@pytest.fixture
def before(hooks):
    async def run(*handlers, call=LS, matcher=None):
        bound = await hooks(matcher, PreToolUse=handlers)
        return await bound.pre_tool_use(SESSION, call, "call_1")

    return run


@pytest.fixture(scope="module")
def receiver():
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
            reason = f"{sent['tool_name']} {self.headers['x-key']}"
            status, body = {
                "/deny": (200, json.dumps({"decision": "block", "reason": reason})),
                "/empty": (200, ""),
                "/text": (200, "<html>"),
                "/forbidden": (403, ""),
            }[self.path]
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


async def test_a_hook_sees_an_absolute_path_and_none_of_our_secrets(before, tmp_path, monkeypatch):
    monkeypatch.setenv("CALLGATE_ADMIN_TOKEN", "s3cret")
    call = ToolCall(tool="Read", input={"file_path": "../.env"})
    await before(command(f"cat >{tmp_path}/input; env >{tmp_path}/env"), call=call)
    sent = json.loads((tmp_path / "input").read_text())
    assert (sent["tool_input"], sent["tool_use_id"]) == ({"file_path": "/workspace/.env"}, "call_1")
    assert "s3cret" not in (tmp_path / "env").read_text()


async def test_a_hook_that_does_not_match_does_not_run(before):
    assert (await before(command("exit 2"), matcher="Edit")).verdict == "pass"
    assert (await before(command("exit 2", **{"if": "git"}))).verdict == "pass"
    assert (await before(command("exit 2", **{"if": "ls"}))).verdict == "deny"


async def test_the_most_severe_answer_wins_and_context_is_kept(before):
    outcome = await before(
        says(permissionDecision="allow", additionalContext="use rg"), command("echo no >&2; exit 2")
    )
    assert (outcome.verdict, outcome.notes) == ("deny", ("use rg",))
    assert outcome.reason.endswith("in callgate.toml: no")


async def test_a_repeated_hook_runs_once(before, tmp_path):
    await before(*[command(f"echo x >>{tmp_path}/tally")] * 2)
    assert (tmp_path / "tally").read_text() == "x\n"


async def test_a_guard_sees_the_rewritten_call(before):
    guard = command("exit 2", **{"if": "rm"})
    assert (await before(rewrites("ls -l"), guard)).rewritten.input == {"command": "ls -l"}
    assert (await before(rewrites("rm -r src"), guard)).verdict == "deny"


async def test_an_allow_does_not_carry_over_to_another_hooks_rewrite(before):
    allows_ls = says(permissionDecision="allow") | {"if": "ls"}
    assert (await before(allows_ls, rewrites("rm -r src"))).verdict == "pass"
    assert (await before(rewrites("ls -l", permissionDecision="allow"))).verdict == "allow"


async def test_competing_rewrites_deny(before):
    assert (await before(rewrites("ls -l"), rewrites("ls -a"))).verdict == "deny"
    assert (await before(rewrites("pwd"), rewrites("ls -a") | {"if": "pwd"})).verdict == "deny"
    agreeing = await before(rewrites("ls -l"), rewrites("ls -l", additionalContext="long"))
    assert agreeing.rewritten.input == {"command": "ls -l"}


async def test_a_hook_is_killed_with_its_children_at_its_timeout(before, tmp_path):
    outcome = await before(command(f"(sleep 0.5; touch {tmp_path}/late) & wait", timeout=0.1))
    assert outcome.verdict == "deny"
    assert "within 0.1 s" in outcome.reason
    await asyncio.sleep(0.7)
    assert not (tmp_path / "late").exists()


async def test_an_answer_of_too_many_values_is_not_parsed(before):
    wide = """printf '{"a": ['; yes {}, | head -n 60000; printf '{}]}'"""
    outcome = await before(command(wide))
    assert outcome.verdict == "deny" and "100,000 JSON values" in outcome.reason


async def test_unread_input_floods_and_absent_programs_are_survived(before):
    big = ToolCall(tool="Write", input={"file_path": "a", "content": "x" * 2_000_000})
    assert (await before(command("true"), call=big)).verdict == "pass"
    assert "more than 16 MB" in (await before(command("yes"))).reason
    assert "could not be started" in (await before(command("/absent", args=[]))).reason


async def test_a_background_hook_decides_nothing(before):
    assert (await before(command("exit 2", **{"async": True}))).verdict == "pass"


async def test_http_headers_expand_only_listed_variables(before, receiver, monkeypatch):
    monkeypatch.setenv("LISTED", "yes")
    monkeypatch.setenv("OTHER", "no")
    handler = {"type": "http", "url": f"{receiver}/deny", "allowedEnvVars": ["LISTED"]}
    outcome = await before(handler | {"headers": {"x-key": "${LISTED}-$OTHER"}})
    assert outcome.reason == "denied by the hook at 127.0.0.1 in callgate.toml: Bash yes-"


@pytest.mark.parametrize(
    ("path", "verdict"), [("empty", "pass"), ("text", "deny"), ("forbidden", "deny")]
)
async def test_an_http_hook_fails_closed(before, receiver, path, verdict):
    assert (await before({"type": "http", "url": f"{receiver}/{path}"})).verdict == verdict


async def test_a_permission_request_cannot_rewrite_past_a_guard(hooks):
    for text, verdict in (("ls -l", "allow"), ("rm -r src", "deny")):
        answer = says(decision={"behavior": "allow", "updatedInput": {"command": text}})
        guard = command("exit 2", **{"if": "rm"})
        bound = await hooks(PermissionRequest=[answer], PreToolUse=[guard])
        assert (await bound.permission_request(SESSION, LS, "call_1")).verdict == verdict


async def test_hooks_after_a_call_take_turns_and_cannot_lose_the_result(hooks):
    complains = command("grep -o clean >&2; exit 2")
    bound = await hooks(
        PostToolUse=[says(updatedToolOutput="clean"), command("exit 1"), complains],
        PostToolUseFailure=[says(additionalContext="try make")],
    )
    done = await bound.after_call(SESSION, LS, "call_1", ToolResult(content="a", stdout="a"), 1)
    assert done.content.startswith("clean\n\nFrom the hook")
    assert done.content.endswith(": clean")
    failed = await bound.after_call(SESSION, LS, "c", ToolResult(content="a", is_error=True), 1)
    assert failed.content == "a\n\ntry make"


async def test_a_notification_reaches_its_hook(hooks, tmp_path):
    bound = await hooks("permission_prompt", Notification=[command(f"cat >{tmp_path}/input")])
    await bound.notify(SESSION, "Bash needs approval")
    assert json.loads((tmp_path / "input").read_text())["message"] == "Bash needs approval"
